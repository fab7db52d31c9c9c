"""The kinds of credential in the operator's own kubeconfig."""

import base64
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from mcm.errors import Failure
from mcm.kube.api import Unreachable
from mcm.kube.kubeconfig import IN_CLUSTER, Kubeconfig, context, exec_plugin
from mcm.kube.server import ApiServer
from mcm.testing import FakeClock
from mcm.testing.binaries import find_program
from tests.support.kubeconfigs import Target, encoded
from tests.support.waiting import eventually

VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def target():
    with Target() as server:
        yield server


@pytest.fixture
def connect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def connect(text):
        (tmp_path / "config").write_text(text)
        return ApiServer(Kubeconfig(str(tmp_path / "config")), FakeClock())

    return connect


def sent(target):
    return [each.headers["Authorization"] for each in target.requests]


def plugin(script, **fields):
    return {"exec": {"apiVersion": VERSION, "command": "sh", "args": ["-c", script], **fields}}


def credential(**status):
    return json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})


def test_files_are_found_beside_the_kubeconfig_and_a_rotated_token_is_used(target, connect, tmp_path):
    target.ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("first\n")
    authority = {"certificate-authority-data": None, "certificate-authority": "ca.crt"}
    client = connect(target.kubeconfig({"tokenFile": "token"}, authority))

    client.ping()
    (tmp_path / "token").write_text("second\n")
    client.ping()
    (tmp_path / "token").write_text("")
    with pytest.raises(Unreachable, match="token is empty"):
        client.ping()

    assert sent(target) == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize("key", ["tokenFile", "client-certificate"])
def test_a_missing_file_is_named_at_once(target, connect, key):
    with pytest.raises(Failure, match="typo: No such file"):
        connect(target.kubeconfig({key: "typo"}))


@pytest.mark.parametrize("source", ["inline", "files", "mixed", "plugin"])
def test_a_client_certificate_is_presented_and_no_copy_of_its_key_is_left(
    connect, tmp_path, monkeypatch, source
):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    with Target(wants_certificate=True) as target:
        issued = target.ca.issue_cert("admin")
        certificate, key = issued.cert_chain_pems[0], issued.private_key_pem
        certificate.write_to_path(tmp_path / "crt")
        key.write_to_path(tmp_path / "key")
        pems = {"clientCertificateData": certificate.bytes().decode(), "clientKeyData": key.bytes().decode()}
        (tmp_path / "output").write_text(credential(**pems))
        users = {
            "inline": {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)},
            "files": {"client-certificate": "crt", "client-key": "key"},
            "mixed": {"client-certificate": "crt", "client-key-data": encoded(key)},
            "plugin": plugin("cat output"),
        }

        connect(target.kubeconfig(users[source])).ping()
        with pytest.raises(Unreachable):
            connect(target.kubeconfig({})).ping()
        with pytest.raises(Unreachable, match="certificate"):
            connect(target.kubeconfig(users[source], {"certificate-authority-data": None})).ping()

        assert sent(target) == [None]
        assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_an_unknown_authority_is_accepted_only_if_verification_is_off(target, connect):
    unknown = {"certificate-authority-data": None}

    with pytest.raises(Unreachable, match="certificate"):
        connect(target.kubeconfig({"token": "first"}, unknown)).ping()
    connect(target.kubeconfig({"token": "second"}, unknown | {"insecure-skip-tls-verify": True})).ping()

    assert sent(target) == ["Bearer second"]


def test_a_password_and_an_oidc_provider_work(target, connect):
    claims = base64.urlsafe_b64encode(b'{"exp": 99999999999}').decode().rstrip("=")
    token = f"e30.{claims}.c2ln"

    connect(target.kubeconfig({"username": "me", "password": "p@ss"})).ping()
    connect(target.kubeconfig({"auth-provider": {"name": "oidc", "config": {"id-token": token}}})).ping()
    with pytest.raises(Unreachable, match="auth-provider plugin gave no credentials"):
        connect(target.kubeconfig({"auth-provider": {"name": "unknown"}})).ping()

    assert sent(target) == ["Basic bWU6cEBzcw==", f"Bearer {token}"]


def test_a_pod_uses_its_service_account(target, tmp_path, monkeypatch):
    target.ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("of-the-pod")
    (tmp_path / "namespace").write_text("garden")
    monkeypatch.setattr(context, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(target.url).port))

    config = Kubeconfig(IN_CLUSTER)
    ApiServer(config, FakeClock()).ping()

    assert (config.namespace, sent(target)) == ("garden", ["Bearer of-the-pod"])


def test_a_plugin_gets_its_input_and_runs_again_only_when_its_token_has_expired(target, connect, tmp_path):
    script = 'echo "$KUBERNETES_EXEC_INFO" > "$NOTES"; cat output'
    user = plugin(script, env=[{"name": "NOTES", "value": "info"}], provideClusterInfo=True)
    client = connect(target.kubeconfig(user))

    for token, year in (("expired", 2001), ("lasting", 2999), ("unused", 2999)):
        (tmp_path / "output").write_text(
            credential(token=token, expirationTimestamp=f"{year}-01-01T00:00:00Z")
        )
        client.ping()

    assert sent(target) == ["Bearer expired", "Bearer lasting", "Bearer lasting"]
    assert json.loads((tmp_path / "info").read_text())["spec"]["cluster"]["server"] == target.url


@pytest.mark.parametrize("output", ["hunter2", credential(), credential(token="hunter2").replace("v1", "v2")])
def test_a_plugins_bad_output_is_refused_and_never_quoted(target, connect, tmp_path, output):
    (tmp_path / "output").write_text(output)

    with pytest.raises(Unreachable, match="its output") as raised:
        connect(target.kubeconfig(plugin("cat output"))).ping()

    assert "hunter2" not in str(raised.value)
    assert not target.requests


def test_a_hanging_plugin_is_ended_once_for_all_who_wait(target, connect, tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIMEOUT", 2)
    client = connect(target.kubeconfig(plugin("cat output || { sleep 600 & echo $! >> children; wait; }")))

    with ThreadPoolExecutor(3) as pool:
        errors = [each.exception() for each in [pool.submit(client.ping) for _ in range(3)]]
    (tmp_path / "output").write_text(credential(token="at-last"))
    client.ping()

    assert all(isinstance(each, Unreachable) and "did not end within 2s" in str(each) for each in errors)
    (child,) = map(int, (tmp_path / "children").read_text().split())
    eventually(lambda: has_ended(child))
    assert sent(target) == ["Bearer at-last"]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_pod_does_not_import_the_kubernetes_package(target, tmp_path, monkeypatch):
    target.ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("of-the-pod")
    script = (
        "import pathlib, sys; from mcm.kube.kubeconfig import IN_CLUSTER, Kubeconfig, context; "
        "context.SERVICE_ACCOUNT = pathlib.Path(sys.argv[1]); "
        "print(Kubeconfig(IN_CLUSTER).connect(renew=False).host, 'kubernetes' in sys.modules)"
    )
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "9"}

    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=env, text=True)

    assert output.split() == ["https://127.0.0.1:9", "False"]


IMPERSONATING = {
    "token": "t",
    "as": "zoë",
    "as-uid": "7",
    "as-groups": ["readers", "on-call"],
    "as-user-extra": {"example.com/scope": ["a", "b"]},
}


@pytest.mark.parametrize(
    ("user", "token"),
    [
        (IMPERSONATING, "t"),
        ({"token": "stale", "tokenFile": "token"}, "of-the-file"),
        ({"token": "inline", "tokenFile": "missing"}, "inline"),
        (plugin("", command="./plugin", args=["output"], interactiveMode="Never"), "of-the-current-folder"),
    ],
    ids=["impersonation", "tokenFile before token", "token without its file", "a plugin's relative argument"],
)
def test_the_server_sees_the_same_user_as_with_kubectl(target, tmp_path, monkeypatch, user, token):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.chdir(tmp_path)
    (home / "config").write_text(target.kubeconfig(user))
    (home / "token").write_text("of-the-file")
    (home / "plugin").write_text('#!/bin/sh\ncat "$1"\n')
    (home / "plugin").chmod(0o755)
    (home / "output").write_text(credential(token="beside-the-kubeconfig"))
    (tmp_path / "output").write_text(credential(token="of-the-current-folder"))

    subprocess.run([find_program("kubectl"), "--kubeconfig=home/config", "get", "--raw=/readyz"], check=True)
    ApiServer(Kubeconfig("home/config"), FakeClock()).ping()

    def identity(request):
        headers = ((name.lower(), value) for name, value in request.headers.items())
        return sorted(each for each in headers if each[0].startswith(("authorization", "impersonate")))

    kubectl, mcm = map(identity, target.requests)
    assert mcm == kubectl
    assert (mcm[0][1], len(mcm) > 1) == (f"Bearer {token}", "as" in user)
