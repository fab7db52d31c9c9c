"""A real etcd and kube-apiserver on loopback. No kubelet and no controller runs."""

import base64
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from mcm.api.crds import own_crds
from mcm.errors import Failure
from mcm.kube.api import Client, Conflict, Named, Resource
from mcm.kube.documents import parse_documents
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.resources import CRDS
from mcm.kube.server import ApiServer
from mcm.runtime.clock import SystemClock
from mcm.testing.binaries import find_program
from mcm.testing.machine_crds import machine_crds

_START_TIMEOUT = 180


def free_port() -> int:
    """Pick a free port below the ephemeral range, so that no outgoing connection takes it meanwhile."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port := 12000 + secrets.randbelow(20000)))
            except OSError:
                continue
            return port


class ControlPlane:
    """A context manager that runs both servers, with mcm's CRDs and stand-ins for the machine APIs' CRDs.

    The CRDs in the folder MCM_TEST_CRDS, if that is set, replace those of the same name.
    """

    client: Client

    def __init__(self, *, crds: bool = True) -> None:
        self._crds = crds
        self._folder = Path(tempfile.mkdtemp(prefix="mcm-control-plane-"))
        self._port, self._etcd_port = free_port(), free_port()
        self._token = secrets.token_hex(16)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.kubeconfig = self._folder / "kubeconfig"
        self.url = f"https://127.0.0.1:{self._port}"

    def __enter__(self) -> Self:
        try:
            self._write_credentials()
            self._start_etcd()
            self.start_api_server()
            if self._crds:
                self.install(_crds_for_tests())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        for name in list(self._processes):
            self._kill(name)
        shutil.rmtree(self._folder, ignore_errors=True)

    def kubeconfig_text(self, token: str = "", namespace: str = "default", url: str = "") -> str:
        """A kubeconfig that refers to no file. It is the administrator's, unless another token is given."""
        authority = base64.b64encode((self._folder / "apiserver.crt").read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [
                {
                    "name": "local",
                    "cluster": {"server": url or self.url, "certificate-authority-data": authority},
                }
            ],
            "users": [{"name": "local", "user": {"token": token or self._token}}],
            "contexts": [
                {"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}
            ],
        }
        return json.dumps(config)

    def install(self, crds: Iterable[dict[str, Any]]) -> None:
        served = []
        for crd in crds:
            try:
                self.client.create(CRDS, crd)
            except Conflict:
                continue
            spec = crd["spec"]
            version = next(each["name"] for each in spec["versions"] if each["storage"])
            served.append(Resource(spec["group"], version, spec["names"]["plural"], spec["names"]["kind"]))
        for each in served:
            self._await(lambda r=each: self.client.find(r.group, r.kind) and self.client.list(r, Named))  # type: ignore[misc]

    def stop_api_server(self) -> None:
        self._kill("kube-apiserver")

    def start_api_server(self) -> None:
        """Start the API server. After a stop it comes back on the same port, with the same data."""
        key = self._folder / "service-accounts.key"
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            f"--cert-dir={self._folder}",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self._folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.96.0.0/16",
            # These plugins wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        self._await(self._connect)

    def _connect(self) -> bool:
        self.kubeconfig.write_text(self.kubeconfig_text())
        connector = Kubeconfig(str(self.kubeconfig))
        self.client = ApiServer(connector, SystemClock())
        self.client.ping()
        connection = connector.connect(renew=False)
        headers = {"Authorization": connection.authorization()}
        return connection.pool.request("GET", f"{self.url}/readyz", headers=headers, timeout=10).status == 200

    def _write_credentials(self) -> None:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self._folder / "service-accounts.key").write_bytes(key)
        (self._folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")

    def _start_etcd(self) -> None:
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{free_port()}"
        self._start(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            # As kubeadm sets it. This etcd is too old for the API server to ask it for progress.
            "--experimental-watch-progress-notify-interval=5s",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )

    def _start(self, name: str, *arguments: str) -> None:
        with open(self._folder / f"{name}.log", "ab") as log:
            command = [str(find_program(name)), *arguments]
            self._processes[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _await(self, condition: Callable[[], object]) -> None:
        deadline, last = time.monotonic() + _START_TIMEOUT, ""
        while time.monotonic() < deadline:
            for name, process in self._processes.items():
                if process.poll() is not None:
                    log_tail = " ".join((self._folder / f"{name}.log").read_text().splitlines()[-2:])
                    raise Failure(name, f"exited with {process.returncode}: {log_tail}")
            try:
                if condition():
                    return
            except (Failure, OSError) as error:
                last = str(error)
            time.sleep(0.1)
        raise Failure("the local control plane", f"was not ready within {_START_TIMEOUT}s: {last}")


def _crds_for_tests() -> list[dict[str, Any]]:
    crds = [*machine_crds(), *own_crds()]
    if folder := os.environ.get("MCM_TEST_CRDS"):
        files = sorted(Path(folder).rglob("*.yaml"))
        if not files:
            raise Failure("MCM_TEST_CRDS", f"{folder} holds no .yaml file; correct or unset the variable")
        crds += [crd for file in files for crd in parse_documents(file.read_bytes(), str(file))]
    return list({crd["metadata"]["name"]: crd for crd in crds}.values())
