"""Reading Secrets, and connecting with a kubeconfig that is stored in one."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any
from urllib.parse import urlsplit

from mcm.errors import OUT_OF_FILES, Failure
from mcm.kube.api import ApiError, NotFound, NotInstalled, Object, Reader, Resource, Unreachable, Wire
from mcm.kube.documents import parse_documents
from mcm.kube.kubeconfig.context import Context, Entry, Incomplete
from mcm.kube.resources import SECRETS
from mcm.kube.transport import Connection
from mcm.runtime.clock import Clock
from mcm.runtime.descriptors import is_out_of_files

_REREAD_AFTER = 60.0
_PROBES_REREAD_AFTER = 600.0
_KEYS = ("value", "kubeconfig")
_GARDENER_CLUSTERS = Resource(
    "extensions.gardener.cloud", "v1alpha1", "clusters", "Cluster", namespaced=False
)
_GENERIC = "generic-token-kubeconfig"
_GENERIC_ANNOTATION = "generic-token-kubeconfig.secret.gardener.cloud/name"
_SHOOT_SERVICE = "https://kube-apiserver"
_INLINE_CLUSTER = frozenset(
    (
        "server",
        "certificate-authority-data",
        "tls-server-name",
        "insecure-skip-tls-verify",
        "disable-compression",
    )
)
_INLINE_USER = frozenset(("token", "client-certificate-data", "client-key-data"))


class _Secret(Wire, frozen=True):
    data: dict[str, bytes | None] | None = None


def read_secret(reader: Reader, name: str, namespace: str) -> Mapping[str, bytes]:
    try:
        data = reader.get(SECRETS, _Secret, name, namespace).data or {}
    except NotFound as error:
        cause = error.problem.message
        raise NotFound(
            SECRETS.describe(name, namespace), f"{cause}; provide it or correct the reference"
        ) from None
    return MappingProxyType({key: value or b"" for key, value in data.items()})


@dataclass(frozen=True, slots=True)
class _Stored:
    name: str
    """The Secret that holds the kubeconfig."""
    kubeconfig: bytes = field(repr=False)
    token: bytes = field(default=b"", repr=False)
    """It replaces the kubeconfig's user, unless it is empty."""


class SecretKubeconfig:
    """Connects with the kubeconfig in a Secret, which is read again once it is a minute old.

    A Secret with only a token is one of Gardener's token requestor. The server and its CA then come from
    the shoot's generic token kubeconfig.

    Only inline credentials are accepted. Otherwise whoever can write the Secret could run a command in
    this process, or have it send one of its files. The proxy is that of this process's environment.
    """

    def __init__(self, control: Reader, clock: Clock, name: str, namespace: str) -> None:
        self._control, self._clock, self._secret, self._namespace = control, clock, name, namespace
        self._lock = threading.Lock()
        self._current: tuple[_Stored, Connection] | None = None
        self._expires = 0.0

    def connect(self, *, renew: bool) -> Connection:
        with self._lock:
            if renew or not self._current or self._clock.monotonic() >= self._expires:
                known, self._current = self._current, None
                stored = self._read()
                self._current = known if known and known[0] == stored else (stored, self._parse(stored))
                self._expires = self._clock.monotonic() + _REREAD_AFTER
            return self._current[1]

    def _read(self) -> _Stored:
        secret = read_secret(self._control, self._secret, self._namespace)
        if text := next((secret[key] for key in _KEYS if secret.get(key)), b""):
            return _Stored(self._secret, text)
        if not (token := secret.get("token", b"").strip()):
            raise Unreachable(
                SECRETS.describe(self._secret, self._namespace),
                "has no key `value` or `kubeconfig`, and no `token`; store the kubeconfig under one of the "
                "first two, or check that Gardener's token requestor serves this Secret",
            )
        name = self._find_generic_kubeconfig()
        return _Stored(name, read_secret(self._control, name, self._namespace).get("kubeconfig", b""), token)

    def _find_generic_kubeconfig(self) -> str:
        """The name changes with the shoot's CA and the old Secret stays, so ask the shoot's Cluster."""
        try:
            cluster = self._control.get(_GARDENER_CLUSTERS, Object, self._namespace)
        except (NotFound, NotInstalled):
            return _GENERIC
        return cluster.metadata.annotations.get(_GENERIC_ANNOTATION) or _GENERIC

    def _parse(self, stored: _Stored) -> Connection:
        name = SECRETS.describe(stored.name, self._namespace)
        try:
            (config,) = parse_documents(stored.kubeconfig, name)
            current = config.get("current-context") or _only(config["contexts"])["name"]
            context = _named(config, "context", current)
            cluster = _named(config, "cluster", context["cluster"])
            user = _named(config, "user", context["user"])
            if stored.token:
                user = {"token": stored.token.decode("ascii")}
                if cluster["server"] == _SHOOT_SERVICE:  # that name resolves only in the shoot's namespace
                    cluster["server"] += f".{self._namespace}.svc"
            others = {key for key in cluster.keys() - _INLINE_CLUSTER if cluster[key]}
            others |= {key for key in user.keys() - _INLINE_USER if user[key]}
            if others := others - {"extensions"}:
                raise Unreachable(
                    name,
                    f"the kubeconfig uses {', '.join(sorted(others))}, which is refused; "
                    "use only an inline token or inline certificates",
                )
            server = urlsplit(cluster["server"])
            if server.scheme != "https" or not server.hostname or "@" in server.netloc:
                raise ValueError("server")
            connection, _ = Context(cluster=Entry(cluster), user=Entry(user)).connect(sockets=4)
            return replace(connection, probes_reuse_for=_PROBES_REREAD_AFTER)
        except ApiError:
            raise
        except (Failure, Incomplete, LookupError, TypeError, ValueError, AttributeError, OSError) as error:
            if is_out_of_files(error):
                raise Unreachable(name, f"cannot be used: {OUT_OF_FILES}") from None
            raise Unreachable(name, "does not hold a valid kubeconfig for https; replace it") from None


def _only(items: list[Any]) -> Any:
    (item,) = items
    return item


def _named(config: dict[str, Any], kind: str, name: str) -> dict[str, Any]:
    return dict(_only([each for each in config[kind + "s"] if each["name"] == name])[kind])
