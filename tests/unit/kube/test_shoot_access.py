"""A Secret of Gardener's token requestor as the way to a shoot."""

from contextlib import suppress

import pytest

from mcm.kube.api import ApiError, Forbidden, Named, Unreachable
from mcm.kube.resources import NODES
from mcm.kube.secrets import SecretKubeconfig
from mcm.kube.server import ApiServer
from mcm.testing import FakeClock, FakeCluster
from tests.support.clouds.server import Reply
from tests.support.kubeconfigs import Target
from tests.support.seed import GARDENER_CLUSTERS, TOKEN_FILE, publish_generic_kubeconfig


class Shoot:
    def __init__(self, server):
        self.server, self.clock = server, FakeClock()
        self.seed = FakeCluster(self.clock, "shoot--dev--web")
        self.seed.install(GARDENER_CLUSTERS)
        self.seed.add_secret("access", {"token": "first"})
        self.connector = SecretKubeconfig(self.seed, self.clock, "access", self.seed.namespace)

    def publish(self, suffix, text):
        publish_generic_kubeconfig(self.seed, self.seed, suffix, text)

    def ping(self):
        ApiServer(self.connector, self.clock).ping()
        return self.server.requests[-1].headers["Authorization"]


@pytest.fixture
def shoot():
    with Target() as server:
        yield Shoot(server)


def test_a_new_token_is_used_within_a_minute(shoot):
    shoot.publish("a", shoot.server.kubeconfig(TOKEN_FILE))
    assert shoot.ping() == "Bearer first"

    shoot.seed.add_secret("access", {"token": "second"})
    shoot.clock.advance(60)

    assert shoot.ping() == "Bearer second"


def test_a_probe_reads_the_secret_only_after_a_failure_a_request_or_ten_minutes(shoot):
    shoot.publish("a", shoot.server.kubeconfig(TOKEN_FILE))
    client = ApiServer(shoot.connector, shoot.clock)
    client.ping()

    def probe_after(seconds, token, *, meanwhile=str):
        shoot.seed.add_secret("access", {"token": token})
        shoot.clock.advance(seconds)
        with suppress(ApiError):
            meanwhile()
        client.ping()
        return shoot.server.requests[-1].headers["Authorization"].removeprefix("Bearer ")

    def fail_once(status):
        shoot.server.fail(Reply(status, "{}"))

    assert probe_after(599, "second") == "first"
    assert probe_after(1, "second") == "second"
    assert probe_after(60, "third", meanwhile=lambda: client.list(NODES, Named)) == "third"
    assert probe_after(60, "fourth", meanwhile=lambda: fail_once(401)) == "fourth"
    assert probe_after(60, "fifth", meanwhile=lambda: (fail_once(500), client.ping())) == "fifth"


def test_a_new_ca_is_trusted_within_a_minute_though_the_old_kubeconfig_stays(shoot):
    with Target() as earlier:
        shoot.publish("a", earlier.kubeconfig(TOKEN_FILE, {"server": shoot.server.url}))
    with pytest.raises(Unreachable, match="certificate"):
        shoot.ping()

    shoot.publish("b", shoot.server.kubeconfig(TOKEN_FILE))
    shoot.clock.advance(60)

    assert shoot.ping() == "Bearer first"


def test_the_shoots_service_is_named_so_that_it_resolves_in_any_namespace(shoot):
    shoot.publish("a", shoot.server.kubeconfig(TOKEN_FILE, {"server": "https://kube-apiserver"}))

    assert shoot.connector.connect(renew=False).host == "https://kube-apiserver.shoot--dev--web.svc"


def test_the_generic_kubeconfig_cannot_make_mcm_read_a_file_or_run_a_program(shoot, tmp_path):
    (file := tmp_path / "file").write_text("private")
    command = {"command": "touch", "args": [str(tmp_path / "ran")]}
    shoot.publish("a", shoot.server.kubeconfig({"tokenFile": str(file), "exec": command}))
    assert shoot.ping() == "Bearer first"
    assert not (tmp_path / "ran").exists()

    shoot.publish("b", shoot.server.kubeconfig(TOKEN_FILE, {"certificate-authority": str(file)}))
    shoot.clock.advance(60)
    with pytest.raises(Unreachable, match=r"kubeconfig-b.*uses certificate-authority, which is refused"):
        shoot.ping()


def test_a_secret_that_gardener_has_not_filled_is_named(shoot):
    shoot.seed.add_secret("access", {"token": ""})

    with pytest.raises(Unreachable, match=r"shoot--dev--web/access.*token requestor"):
        shoot.ping()


def test_a_cluster_that_may_not_be_read_is_an_error(shoot):
    shoot.seed.add_secret("generic-token-kubeconfig", {"kubeconfig": shoot.server.kubeconfig(TOKEN_FILE)})
    shoot.seed.fail("get", "Cluster", Forbidden("Cluster", "access is denied"))

    with pytest.raises(Forbidden):
        shoot.connector.connect(renew=False)
