"""Which kubeconfig is read, its credential plugin, and its proxy."""

import contextlib
import json
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading

import pytest

from mcm.errors import Failure
from mcm.kube.api import Absent, Unreachable
from mcm.kube.kubeconfig import Kubeconfig, NoKubeconfig
from mcm.kube.server import ApiServer
from mcm.testing import FakeClock
from tests.support.clouds.server import Reply
from tests.support.kubeconfigs import Target, connect_by_secret


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def shared_target():
    with Target() as server:
        yield server


@pytest.fixture
def target(shared_target):
    shared_target.requests.clear()
    return shared_target


def client_of(text):
    with open("config", "w") as file:
        file.write(text)
    return ApiServer(Kubeconfig("config"), FakeClock())


@pytest.mark.parametrize("in_pod", [False, True])
@pytest.mark.parametrize("listed", ["typo", "typo:config", "config:typo", "/dev/null:typo", ".", "empty"])
def test_a_wrong_path_in_kubeconfig_is_an_error(target, tmp_path, monkeypatch, listed, in_pod):
    (tmp_path / "config").write_text(target.kubeconfig({}))
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", listed)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1" if in_pod else "")

    with pytest.raises(Failure, match=r"kubeconfig (typo|\.|empty): .*correct the path") as raised:
        Kubeconfig()

    assert not isinstance(raised.value, NoKubeconfig)


@pytest.mark.parametrize(("listed", "path"), [("", ""), ("/dev/null", ""), ("typo", "/dev/null")])
def test_no_kubeconfig_and_dev_null_are_told_from_a_wrong_path(monkeypatch, listed, path):
    monkeypatch.setenv("KUBECONFIG", listed)

    with pytest.raises(NoKubeconfig):
        Kubeconfig(path)


def test_a_list_of_no_paths_is_a_mistake(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", ":")  # as from `KUBECONFIG=$UNSET:$ALSO_UNSET`

    with pytest.raises(Failure, match="is missing or empty") as raised:
        Kubeconfig()

    assert not isinstance(raised.value, NoKubeconfig)


def test_a_broken_link_in_the_default_place_is_a_wrong_path(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG")
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").symlink_to("unmounted")

    with pytest.raises(Failure, match="correct the path"):
        Kubeconfig()


@pytest.mark.parametrize("server", ["https://me:hunter2@{}", "https://me:a/hunter2@{}", "me:hunter2@{}"])
def test_a_password_in_the_servers_url_is_never_printed(target, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = {"server": server.format(f"127.0.0.1:{closed.getsockname()[1]}")}

        with pytest.raises(Failure, match=r"API server https://127\.0\.0\.1:|not a valid URL") as raised:
            client_of(target.kubeconfig({"token": "t"}, cluster)).ping()

    assert "hunter2" not in str(raised.value)


def test_a_failed_exec_plugin_is_run_again_and_nothing_is_sent_anonymously(target, tmp_path):
    version, output = "client.authentication.k8s.io/v1", tmp_path / "credential"
    client = client_of(
        target.kubeconfig({"exec": {"apiVersion": version, "command": "cat", "args": [str(output)]}})
    )

    for token in ("first", "second"):
        with pytest.raises(Unreachable, match="exec plugin gave no credentials"):
            client.ping()
        output.write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
        )
        client.ping()
        output.unlink()
        target.fail(Reply(401), times=int(token == "first"))

    sent = [each.headers["Authorization"] for each in target.requests]
    assert sent == ["Bearer first", "Bearer first", "Bearer second"]


class Tunnel(socketserver.StreamRequestHandler):
    """A SOCKS5 and HTTP CONNECT proxy. Whatever host is asked for, it connects to that port on loopback."""

    rbufsize = 0

    def handle(self):
        read = self.rfile.read
        if read(1) == b"\x05":
            read(read(1)[0])
            self.wfile.write(b"\x05\x00")
            by_name = read(4)[3] == 3
            host = read(read(1)[0]).decode() if by_name else socket.inet_ntoa(read(4))
            port, established = int.from_bytes(read(2)), b"\x05\x00\x00\x01" + bytes(6)
        else:
            first, *self.server.headers = iter(lambda: self.rfile.readline().decode().strip(), "")
            (host, port), established = first.split()[1].split(":"), b"HTTP/1.1 200 OK\r\n\r\n"
        self.server.hosts.append(host)
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port))) as far:
            self.wfile.write(established)
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, (), ())[0][0]).recv(2**16):
                other[ready].sendall(data)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.hosts = True, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_a_proxy_url_is_used_and_the_proxy_resolves_the_name(target, proxy, monkeypatch, scheme):
    monkeypatch.setenv("NO_PROXY", "*")
    cluster = {
        "server": target.url.replace("127.0.0.1", "localhost"),
        "tls-server-name": "127.0.0.1",
        "proxy-url": f"{scheme}://{proxy.address}",
    }

    client_of(target.kubeconfig({"token": "t"}, cluster)).ping()

    assert (proxy.hosts, len(target.requests)) == (["localhost"], 1)


@pytest.mark.parametrize("source", ["file", "Secret"])
@pytest.mark.parametrize(("no_proxy", "hosts"), [("", ["127.0.0.1"]), ("a.test,127.0.0.0/8", [])])
def test_https_proxy_and_no_proxy_apply(target, proxy, monkeypatch, source, no_proxy, hosts):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{proxy.address}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    text = target.kubeconfig({"token": "t"})

    (client_of(text) if source == "file" else connect_by_secret(text)[0]).ping()

    assert (proxy.hosts, len(target.requests)) == (hosts, 1)
    assert not hosts or "proxy-authorization: Basic bWU6cEBzcw==" in proxy.headers


@pytest.mark.parametrize("scheme", ["socks5", "http", "ftp"])
def test_a_bad_proxy_is_named_and_does_not_make_the_server_absent(target, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = {"proxy-url": f"{scheme}://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"}

        with pytest.raises(Unreachable, match="proxy") as raised:
            client_of(target.kubeconfig({"token": "t"}, cluster)).ping()

    assert not isinstance(raised.value, Absent)
    assert "hunter2" not in str(raised.value)


WITHOUT_DESCRIPTORS = """
import resource, socket
from mcm.errors import explain
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.manifests import load_manifests
from mcm.kube.server import ApiServer
from mcm.redaction import Redactor
from mcm.runtime.clock import SystemClock

client = ApiServer(Kubeconfig("config"), SystemClock())
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
calls = [client.ping, lambda: Kubeconfig("config"), lambda: load_manifests(["config"])]
for call in (*calls, lambda: open("x")):
    try:
        call()
    except Exception as error:
        print(type(error).__name__, explain(error))
try:
    try:
        socket.socket()
    except OSError:
        raise ConnectionError("no route to the cloud") from None
except ConnectionError as error:
    print("Driver", Redactor().describe(error))
"""


def test_running_out_of_file_descriptors_is_named_as_the_cause(target, tmp_path):
    (tmp_path / "config").write_text(target.kubeconfig({"token": "t"}))

    result = subprocess.run([sys.executable, "-c", WITHOUT_DESCRIPTORS], capture_output=True, text=True)

    lines = result.stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["Unreachable", "Failure", "Failure", "OSError", "Driver"]
    assert all("run out of file descriptors" in line for line in lines), lines
