from unittest.mock import Mock

import pytest
import urllib3

from mcm.kube import api, server, transport
from mcm.kube.api import Named
from mcm.kube.resources import MACHINES
from mcm.kube.watches.catch_up import CatchingUpReader
from mcm.runtime.clock import SystemClock
from mcm.sources.caches import Caches
from mcm.testing import FakeClock
from tests.support.clouds.server import Reply, Server
from tests.support.cluster_contract import ClusterContract
from tests.support.waiting import eventually


class TestReal(ClusterContract):
    @pytest.fixture
    def client(self, plane):
        return plane.client

    @pytest.fixture
    def other_scene(self, new_scene):
        return new_scene()


def test_a_list_has_every_page(plane, scene, monkeypatch):
    monkeypatch.setattr(server, "_PAGE", 2)
    for name in "abcde":
        scene.add_machine(name)

    found = plane.client.list(MACHINES, Named, scene.namespace).items

    assert "".join(each.metadata.name for each in found) == "abcde"


def test_only_the_first_page_of_a_list_queues_behind_other_calls():
    replies, limit = [Reply(200, EMPTY_PAGE), Reply(200, FIRST_PAGE)], Mock()
    with Middlebox() as box:
        box.handle = lambda request: replies.pop()
        server.ApiServer(box, FakeClock(), limit).list(MACHINES, Named)

    assert [call.kwargs["urgent"] for call in limit.wait.call_args_list] == [False, True]


class Middlebox(Server):
    """Whatever stands where the API server should be."""

    def connect(self, *, renew):
        return transport.Connection(self.url, urllib3.PoolManager(), str)


EMPTY_PAGE = '{"kind": "MachineList", "metadata": {}, "items": []}'
FIRST_PAGE = '{"kind": "MachineList", "metadata": {"continue": "x"}, "items": [{"metadata": {"name": "a"}}]}'


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(200, "<html>Sign in</html>"), api.Undecodable),
        (Reply(200, '{"metadata": {}}'), api.Undecodable),
        (Reply(200, '{"metadata": {}, "items": []}'), api.Undecodable),
        (Reply(200, EMPTY_PAGE.replace("Machine", "Pod")), api.Undecodable),
        (Reply(200, '{"kind": "Status", "metadata": {}, "code": 500}'), api.Undecodable),
        (Reply(200, FIRST_PAGE[:30], {"Content-Length": "99"}), api.Unreachable),
        (Reply(302, "", {"Location": "/"}), api.ApiError),
        (Reply(410, "{}"), api.Expired),
        (Reply(503, "no upstream"), api.Unreachable),
        (None, api.Unreachable),
    ],
)
def test_a_bad_second_page_fails_the_whole_list(reply, error):
    with Middlebox() as box:
        box.fail(Reply(200, FIRST_PAGE))
        box.fail(reply, times=None)

        with pytest.raises(error):
            server.ApiServer(box, SystemClock()).list(MACHINES, Named)

    assert "resourceVersion" not in box.requests[0].query  # which would allow an answer from a cache


def test_a_410_in_a_watch_is_expired():
    with Middlebox() as box:
        box.fail(Reply(200, '{"type": "ERROR", "object": {"kind": "Status", "code": 410}}\n'))

        with pytest.raises(api.Expired):
            next(server.ApiServer(box, SystemClock()).watch(MACHINES, "", "1", 60))


class Hurried(FakeClock):
    def monotonic(self):
        self.advance(10)
        return super().monotonic()


@pytest.mark.parametrize("reply", [FIRST_PAGE, " " * 20_000_000], ids=["pages", "one body"])
def test_a_list_that_does_not_end_is_given_up(reply):
    with Middlebox() as box:
        box.fail(Reply(200, reply), times=None)

        with pytest.raises(api.Unreachable, match="does not end"):
            server.ApiServer(box, Hurried()).list(MACHINES, Named)


def test_catching_up_gives_what_a_list_gives_without_listing(plane, scene):
    for name in "abc":
        scene.add_machine(name)
    client = Mock(wraps=plane.client, spec=plane.client)
    reader = CatchingUpReader(client, SystemClock(), large=3)
    reader.list(MACHINES, Named, scene.namespace)
    scene.add_machine("new"), scene.add_machine("a", phase="Failed"), scene.remove_machine("b")
    scene.add_secret("another-kind", {})  # so that only a bookmark can confirm the version

    caught_up = reader.list(MACHINES, Named, scene.namespace).items

    assert set(caught_up) == set(plane.client.list(MACHINES, Named, scene.namespace).items)
    assert client.list.call_count == 1


def test_provider_ids_can_be_read_from_the_servers_cache(plane, scene):
    scene.add_machine("running", provider_id="fake:///1"), scene.add_machine("pending", phase="Pending")

    snapshot = eventually(lambda: Caches(plane.client).claims_by_id(MACHINES, scene.namespace))

    assert [(each.name, each.provider_id) for each in snapshot.machines] == [("running", "fake:///1")]
