"""One context of a kubeconfig: its server, and the credentials for it.

The `kubernetes` package merges the files, and serves a password or an `auth-provider`. It does not get
the other credentials: it copies inline keys to temporary files, never reads a `tokenFile` again, and
ignores impersonation. A pod needs none of it, and is spared the import.
"""

import base64
import os
import ssl
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import urllib3

from mcm.kube.kubeconfig.exec_plugin import PluginFailed, run_plugin
from mcm.kube.kubeconfig.proxies import open_pool
from mcm.kube.transport import Connection

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LEFT_TO_THE_PACKAGE = ("auth-provider", "username", "password")


class Incomplete(Exception):
    """The kubeconfig lacks something. Unlike those of other errors, the message quotes no secret."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A cluster, user or context, and the folder that its paths are relative to."""

    values: Mapping[str, Any] = field(repr=False)
    folder: Path = Path()

    def path(self, key: str) -> Path | None:
        return self.folder / self.values[key] if self.values.get(key) else None

    def inline(self, key: str) -> bytes:
        return base64.b64decode(self.values.get(f"{key}-data") or "")

    def content(self, key: str) -> bytes:
        return self.inline(key) or (path.read_bytes() if (path := self.path(key)) else b"")


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    name: str = ""
    namespace: str = "default"
    cluster: Entry
    user: Entry

    @property
    def host(self) -> str:
        """The server's URL without a user and password, which errors would otherwise print."""
        url = urlsplit(self.cluster.values["server"])
        host = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl().rstrip("/")
        if "@" in host:
            raise Incomplete("its server is not a valid URL")
        return str(host)

    @property
    def plugin(self) -> str:
        """The kind of plugin that gives the credentials; empty if the kubeconfig has them itself."""
        user = self.user.values
        if user.get("token") or user.get("tokenFile"):
            return ""
        return next((kind for kind in ("exec", "auth-provider") if user.get(kind)), "")

    def connect(self, sockets: int = 32) -> tuple[Connection, datetime | None]:
        """Return a new connection, and when its credentials expire. Raises PluginFailed."""
        user, issued = self.user.values, None
        if self.plugin == "exec":
            issued = run_plugin(user["exec"], self.cluster.values, self.user.folder)
            authorization: Callable[[], str] = partial(_bearer, issued.token)
        elif user.get("token") or user.get("tokenFile") or not (self.plugin or user.get("username")):
            authorization = self._read_token
        else:
            authorization = self._load_other_credentials()
        if not authorization() and self.plugin == "auth-provider":
            raise PluginFailed("it has no valid token")
        key = issued.certificate_and_key if issued else b""
        tls = self._tls_options(key) if self.host.startswith("https") else {}
        pool = open_pool(self.host, self.cluster.values.get("proxy-url") or "", maxsize=sockets, **tls)
        connection = Connection(self.host, pool, authorization, self._impersonation())
        return connection, issued.expires if issued else None

    def _read_token(self) -> str:
        """Read a `tokenFile` for each request, as it is rotated. As in kubectl, it comes before `token`."""
        inline, path = self.user.values.get("token") or "", self.user.path("tokenFile")
        if not path or (inline and not path.exists()):
            return _bearer(inline)
        if not (token := path.read_text().strip() or inline):
            raise Incomplete(f"{path} is empty")
        return _bearer(token)

    def _load_other_credentials(self) -> Callable[[], str]:
        from kubernetes.client import Configuration
        from kubernetes.config.kube_config import KubeConfigLoader

        user = {key: value for key, value in self.user.values.items() if key in _LEFT_TO_THE_PACKAGE}
        config = {
            "contexts": [{"name": "this", "context": {"cluster": "this", "user": "this"}}],
            "clusters": [{"name": "this", "cluster": {}}],
            "users": [{"name": "this", "user": user}],
        }
        settings = Configuration()
        KubeConfigLoader(config, "this", config_base_path=str(self.user.folder)).load_and_set(settings)
        return lambda: "".join(each["value"] or "" for each in settings.auth_settings().values()).strip()

    def _impersonation(self) -> tuple[tuple[str, str], ...]:
        user = self.user.values
        headers = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
        headers += [("Group", group) for group in user.get("as-groups") or ()]
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
        # http.client sends headers as Latin-1, and the server reads them as UTF-8.
        return tuple(
            (f"Impersonate-{name}", text.encode().decode("latin-1")) for name, text in headers if text
        )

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
        with _as_file(certificate_and_key) as name:
            tls.load_cert_chain(name, password="")
        return options | {"ssl_context": tls}


def _bearer(token: str) -> str:
    return f"Bearer {token.strip()}" if token else ""


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """Offer a key as a file, as ssl requires. On Linux it stays in memory and needs no writable folder."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("client-key"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name


def merge_files(paths: Sequence[str]) -> tuple[Any, str]:
    """Return the package's ConfigNode for these files, and the name of their current context."""
    from kubernetes.config.kube_config import KubeConfigMerger

    merger = KubeConfigMerger("")
    for path in paths:
        merger.load_config(path)
    # As in kubectl, the first file that names one wins. The package would take the last.
    named = (each.get("current-context") for each in merger.config_files.values())
    return merger.config, next(filter(None, named), "")


def read_context(paths: Sequence[str], name: str) -> Context:
    """Read the context of this name, or else the current one."""
    config, current = merge_files(paths)
    name = name or current

    def find(kind: str, name: str | None) -> Entry:
        found = config[f"{kind}s"].get_with_name(name, safe=True)
        return Entry(found.safe_get(kind) or {}, Path(found.path).absolute().parent) if found else Entry({})

    if not name:
        raise Incomplete("it has no current context, so pass --context")
    if not (chosen := find("context", name).values):
        raise Incomplete(f"it has no context {name}")
    cluster, user = find("cluster", chosen.get("cluster")), find("user", chosen.get("user"))
    if not cluster.values.get("server"):
        raise Incomplete(f"the context {name} has no cluster with a server")
    return Context(name=name, namespace=str(chosen.get("namespace") or "default"), cluster=cluster, user=user)


def pod_context() -> Context:
    """The context of the pod's service account."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{name}") for name in ("HOST", "PORT"))
    if not host or not port:
        raise Incomplete("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = SERVICE_ACCOUNT / "namespace"
    return Context(
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        cluster=Entry({"server": server, "certificate-authority": "ca.crt"}, SERVICE_ACCOUNT),
        user=Entry({"tokenFile": "token"}, SERVICE_ACCOUNT),
    )
