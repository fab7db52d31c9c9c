"""Reading Secrets, and connecting with a kubeconfig that is stored in one."""

import threading
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any
from urllib.parse import urlsplit

from mcm.errors import OUT_OF_FILES, Failure
from mcm.kube.api import ApiError, NotFound, Reader, Unreachable, Wire
from mcm.kube.documents import parse_documents
from mcm.kube.kubeconfig.context import Context, Entry, Incomplete
from mcm.kube.resources import SECRETS
from mcm.kube.server import Connection
from mcm.runtime.clock import Clock
from mcm.runtime.descriptors import is_out_of_files

_REREAD_AFTER = 60.0
_KEYS = ("value", "kubeconfig")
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


class SecretKubeconfig:
    """Connects with the kubeconfig in a Secret, which is read again every minute.

    Only inline credentials are accepted. Otherwise whoever can write the Secret could run a command in
    this process, or have it send one of its files. The proxy is that of this process's environment.
    """

    def __init__(self, control: Reader, clock: Clock, name: str, namespace: str) -> None:
        self._control, self._clock, self._secret, self._namespace = control, clock, name, namespace
        self._name = SECRETS.describe(name, namespace)
        self._lock = threading.Lock()
        self._current: tuple[bytes, Connection] | None = None
        self._expires = 0.0

    def connect(self, *, renew: bool) -> Connection:
        with self._lock:
            if renew or not self._current or self._clock.monotonic() >= self._expires:
                known, self._current = self._current, None
                secret = read_secret(self._control, self._secret, self._namespace)
                text = next((secret[key] for key in _KEYS if secret.get(key)), b"")
                self._current = known if known and known[0] == text else (text, self._parse(text))
                self._expires = self._clock.monotonic() + _REREAD_AFTER
            return self._current[1]

    def _parse(self, text: bytes) -> Connection:
        if not text:
            raise Unreachable(
                self._name, "has no key `value` or `kubeconfig`; store the kubeconfig under one"
            )
        try:
            (config,) = parse_documents(text, self._name)
            current = config.get("current-context") or _only(config["contexts"])["name"]
            context = _named(config, "context", current)
            cluster, user = (
                _named(config, "cluster", context["cluster"]),
                _named(config, "user", context["user"]),
            )
            others = {key for key in cluster.keys() - _INLINE_CLUSTER if cluster[key]}
            others |= {key for key in user.keys() - _INLINE_USER if user[key]}
            if others := others - {"extensions"}:
                raise Unreachable(
                    self._name,
                    f"the kubeconfig uses {', '.join(sorted(others))}, which is refused; "
                    "use only an inline token or inline certificates",
                )
            server = urlsplit(cluster["server"])
            if server.scheme != "https" or not server.hostname or "@" in server.netloc:
                raise ValueError("server")
            return Context(cluster=Entry(cluster), user=Entry(user)).connect(sockets=4)[0]
        except ApiError:
            raise
        except (Failure, Incomplete, LookupError, TypeError, ValueError, AttributeError, OSError) as error:
            if is_out_of_files(error):
                raise Unreachable(self._name, f"cannot be used: {OUT_OF_FILES}") from None
            raise Unreachable(self._name, "does not hold a valid kubeconfig for https; replace it") from None


def _only(items: list[Any]) -> Any:
    (item,) = items
    return item


def _named(config: dict[str, Any], kind: str, name: str) -> dict[str, Any]:
    return dict(_only([each for each in config[kind + "s"] if each["name"] == name])[kind])
