"""What a driver is built from, and functions that read it."""

import importlib.util
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Protocol

from mcm.driver.errors import ConfigurationError


@dataclass(frozen=True, slots=True, kw_only=True)
class MachineClass:
    name: str
    namespace: str
    provider: str
    provider_spec: Mapping[str, Any]
    """Read-only all the way down: objects are Mappings and arrays are tuples."""


@dataclass(frozen=True, slots=True, kw_only=True)
class InfraCluster:
    """A Cluster API infrastructure cluster, such as an AWSCluster."""

    kind: str
    name: str
    namespace: str
    cluster_name: str
    """The name of the Cluster that refers to it."""
    spec: Mapping[str, Any]
    """Read-only, like `MachineClass.provider_spec`."""
    status: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}))
    """Read-only too. It is empty for a while after a move or a restore."""


class References(Protocol):
    """Reads what an infrastructure cluster refers to. What is missing or forbidden is a DriverError."""

    def identity(
        self, kind: str, name: str, namespace: str = "", *, admitted_by: str = ""
    ) -> Mapping[str, Any]:
        """The `spec` of an identity, if its `allowedNamespaces` admit the cluster.

        `namespace` is empty for a cluster-scoped kind. For a kind that has a plain label selector of
        namespaces instead, `admitted_by` names that field. If it is absent, all are admitted.
        """

    def secret(self, name: str, namespace: str) -> Mapping[str, bytes]: ...

    def parse_yaml(self, data: bytes) -> Any:
        """Parse a file that a tenant may have written, within mcm's limits. Raises ValueError."""


def secret_text(secret: Mapping[str, bytes], *keys: str) -> str:
    """The first of these keys that has a value, without its trailing newline; empty if none has."""
    for key in keys:
        try:
            value = secret.get(key, b"").decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise ConfigurationError(f"the Secret's key {key} is not UTF-8 text; store it again") from None
        if value:
            return value
    return ""


def only_tag(tags: Iterable[str], prefix: str) -> str:
    """The one tag of a class that starts with `prefix`. Raises ConfigurationError for none or several."""
    found = sorted({tag for tag in tags if isinstance(tag, str) and tag.startswith(prefix)} - {prefix})
    if not found:
        raise ConfigurationError(
            f"providerSpec.tags has no {prefix}<name> key; add one so its VMs can be told from others"
        )
    if len(found) > 1:
        raise ConfigurationError(
            f"providerSpec.tags has several {prefix}<name> keys ({', '.join(found)}); keep exactly one"
        )
    return found[0]


def require_extra(extra: str, *modules: str) -> None:
    """Check that an SDK is installed, without importing it."""
    for module in modules:
        try:
            found = importlib.util.find_spec(module) is not None
        except ImportError:
            found = False
        if not found:
            raise ConfigurationError(f"{module} is not installed; install mcm with the extra {extra}")
