"""One context of a kubeconfig: its server, and the credentials for it.

The `kubernetes` package has a loader too. It takes half a second to import and runs exec plugins without a
time-out, so only a legacy `auth-provider` goes through it.
"""

import base64
import os
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import urllib3

from mcm.kube.documents import parse_documents
from mcm.kube.exec_plugin import PluginFailed, run_plugin
from mcm.kube.proxies import open_pool
from mcm.kube.secrets import as_file
from mcm.kube.server import Connection

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Incomplete(Exception):
    """The kubeconfig lacks something. Unlike those of other errors, the message quotes no secret."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A cluster, user or context, and the folder that its paths are relative to."""

    values: Mapping[str, Any] = field(repr=False)
    folder: Path

    def path(self, key: str) -> Path | None:
        return self.folder / self.values[key] if self.values.get(key) else None

    def inline(self, key: str) -> bytes:
        return base64.b64decode(self.values.get(f"{key}-data") or "")

    def content(self, key: str) -> bytes:
        return self.inline(key) or (path.read_bytes() if (path := self.path(key)) else b"")


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    name: str
    namespace: str
    cluster: Entry
    user: Entry

    @property
    def host(self) -> str:
        return str(self.cluster.values["server"]).rstrip("/")

    @property
    def plugin(self) -> str:
        """The kind of plugin that gives the credentials; empty if the kubeconfig has them itself."""
        user = self.user.values
        if user.get("token") or user.get("tokenFile"):
            return ""
        return next((kind for kind in ("exec", "auth-provider") if user.get(kind)), "")

    def connect(self) -> tuple[Connection, datetime | None]:
        """Return a new connection, and when its credentials expire. Raises PluginFailed."""
        if self.plugin == "exec":
            issued = run_plugin(self.user.values["exec"], self.cluster.values, self.user.folder)
            header = f"Bearer {issued.token.strip()}" if issued.token else ""
            pool = self._open_pool(issued.certificate_and_key)
            return Connection(self.host, pool, lambda: header), issued.expires
        authorization = self._auth_provider() if self.plugin else self._authorization
        if not authorization() and self.plugin:
            raise PluginFailed("it has no valid token")
        return Connection(self.host, self._open_pool(b""), authorization), None

    def _authorization(self) -> str:
        user = self.user.values
        if user.get("token"):
            return f"Bearer {str(user['token']).strip()}"
        if path := self.user.path("tokenFile"):  # read for each request, because a pod's token is rotated
            if not (token := path.read_text().strip()):
                raise Incomplete(f"{path} is empty")
            return f"Bearer {token}"
        if "username" in user and "password" in user:
            return urllib3.make_headers(basic_auth=f"{user['username']}:{user['password']}")["authorization"]
        return ""

    def _auth_provider(self) -> Callable[[], str]:
        from kubernetes.client import Configuration
        from kubernetes.config.kube_config import KubeConfigLoader

        config = {
            "contexts": [{"name": "this", "context": {"cluster": "this", "user": "this"}}],
            "clusters": [{"name": "this", "cluster": {"server": self.host}}],
            "users": [{"name": "this", "user": {"auth-provider": self.user.values["auth-provider"]}}],
        }
        settings = Configuration()
        KubeConfigLoader(config, "this", config_base_path=str(self.user.folder)).load_and_set(settings)
        return lambda: "".join(each["value"] or "" for each in settings.auth_settings().values()).strip()

    def _open_pool(self, certificate_and_key: bytes) -> urllib3.PoolManager:
        options = self._tls_options(certificate_and_key) if self.host.startswith("https") else {}
        return open_pool(self.host, self.cluster.values.get("proxy-url") or "", maxsize=32, **options)

    def _tls_options(self, certificate_and_key: bytes) -> dict[str, Any]:
        """Files are passed as paths, so that each new socket gets their current content."""
        cluster, user = self.cluster, self.user
        verify = (
            ssl.CERT_NONE if cluster.values.get("insecure-skip-tls-verify") is True else ssl.CERT_REQUIRED
        )
        options = {"cert_reqs": verify, "server_hostname": cluster.values.get("tls-server-name") or None}
        authority = cluster.content("certificate-authority")
        if cluster.inline("certificate-authority"):
            options["ca_cert_data"] = authority.decode("ascii", "ignore")
        elif path := cluster.path("certificate-authority"):
            options["ca_certs"] = str(path)

        keys = ("client-certificate", "client-key")
        if not certificate_and_key:
            parts = [user.content(key) for key in keys]  # also reports a missing file now
            if not any(map(user.inline, keys)):
                certificate, key = (path and str(path) for path in map(user.path, keys))
                return options | {"cert_file": certificate, "key_file": key}
            certificate_and_key = b"\n".join(parts)
        tls = urllib3.util.create_urllib3_context(cert_reqs=verify)
        if not authority:
            tls.load_default_certs()
        with as_file(certificate_and_key) as name:
            tls.load_cert_chain(name, password="")
        return options | {"ssl_context": tls}


def read_context(paths: Sequence[str], name: str) -> Context:
    """Read the context of this name, or else the current one. As in kubectl, the first file wins."""
    entries: dict[tuple[str, str], Entry] = {}
    for path in map(Path, paths):
        (config,) = parse_documents(path.read_bytes(), str(path)) or [{}]
        name = name or str(config.get("current-context") or "")
        for kind in ("cluster", "context", "user"):
            for each in config.get(f"{kind}s") or ():
                entry = Entry(each.get(kind) or {}, path.absolute().parent)
                entries.setdefault((kind, str(each["name"])), entry)
    if not name:
        raise Incomplete("it has no current context, so pass --context")
    if ("context", name) not in entries:
        raise Incomplete(f"it has no context {name}")
    chosen = entries["context", name].values
    cluster = entries.get(("cluster", str(chosen.get("cluster"))))
    if not cluster or not cluster.values.get("server"):
        raise Incomplete(f"the context {name} has no cluster with a server")
    user = entries.get(("user", str(chosen.get("user")))) or Entry({}, Path())
    return Context(name=name, namespace=str(chosen.get("namespace") or "default"), cluster=cluster, user=user)


def pod_context() -> Context:
    """The context of the pod's service account."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{name}") for name in ("HOST", "PORT"))
    if not host or not port:
        raise Incomplete("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = SERVICE_ACCOUNT / "namespace"
    return Context(
        name="",
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        cluster=Entry({"server": server, "certificate-authority": "ca.crt"}, SERVICE_ACCOUNT),
        user=Entry({"tokenFile": "token"}, SERVICE_ACCOUNT),
    )
