"""All that a driver author imports."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

import pluggy

__all__ = [
    "KEEP_TAG",
    "VM",
    "ConfigurationError",
    "Driver",
    "DriverError",
    "FirewallRule",
    "HealthCheck",
    "HealthCheckDriver",
    "InUseError",
    "InfraCluster",
    "MachineClass",
    "PermissionDeniedError",
    "References",
    "RefusedError",
    "ThrottledError",
    "UnavailableError",
    "confirm_deletion",
    "hookimpl",
    "only_tag",
    "require_extra",
    "secret_text",
]

hookimpl = pluggy.HookimplMarker("mcm")
_hookspec = pluggy.HookspecMarker("mcm")

KEEP_TAG = "mcm-safety-keep"
"""A VM with this tag or label, whatever its value, is `protected`."""


class DriverError(Exception):
    """A failure whose message gives the cause and the fix. mcm adds the name of the class."""


class ConfigurationError(DriverError):
    """The class, its Secret or the installation is wrong."""


class PermissionDeniedError(DriverError):
    """The cloud rejected the credentials, or they lack a permission."""


class ThrottledError(DriverError):
    """The cloud asked for fewer calls."""


class RefusedError(DriverError):
    """This VM may not be deleted now: it is protected or locked, or changed since it was listed."""


class InUseError(RefusedError):
    """The cloud keeps this resource because another refers to it."""


class UnavailableError(DriverError):
    """The cloud gave no answer, or one that cannot be trusted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class VM:
    provider_id: str
    """As a Machine would spell it."""
    machine_name: str
    """The Machine it was made for; empty if unknown."""
    uid: str = ""
    """Tells a re-created VM from the earlier one of its name."""
    node_names: tuple[str, ...] = ()
    """The names its Node may have."""
    created: datetime | None = None
    size: str = ""
    """The machine type, for reports."""
    owner: str = ""
    """Another manager, such as an Auto Scaling group."""
    protected: bool = False
    """It has the keep tag or deletion protection, or is not a worker."""
    deleting: bool = False


@runtime_checkable
class Driver(Protocol):
    """One place in a cloud, one tag selector and one set of credentials. Used from several threads."""

    @property
    def scope(self) -> str:
        """Readable, free of secrets, and equal only where listings are equal.

        The text before the first space names the cloud account: scopes that share it share a rate limit.
        """

    def list_vms(self) -> Iterable[VM]:
        """Every VM of the scope, or an exception. Never a part."""

    def delete_vm(self, vm: VM) -> None:
        """Delete this very VM. One that is already gone is a success. Does not sleep to retry."""

    def vm_id(self, provider_id: str) -> str | None:
        """One ID for all spellings of a provider ID; None if it is not this driver's. Does no I/O."""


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


class References(Protocol):
    """Reads what an infrastructure cluster refers to. What is missing or forbidden is a DriverError."""

    def identity(self, kind: str, name: str, namespace: str = "") -> Mapping[str, Any]:
        """The `spec` of an identity, if its `allowedNamespaces` admit the cluster.

        `namespace` is empty for a cluster-scoped kind.
        """

    def secret(self, name: str, namespace: str) -> Mapping[str, bytes]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class HealthCheck:
    """An HTTP probe of the cluster's nodes. Times are in seconds."""

    name: str
    description: str
    regional: bool
    port: int
    path: str
    interval: int
    timeout: int
    healthy_after: int
    unhealthy_after: int
    altered: bool = False
    """It differs from what the driver writes in a way that the other fields do not show."""
    link: str = field(default="", compare=False)
    """How a load balancer refers to it. Set by a read."""
    original: object = field(default=None, compare=False, repr=False)
    """Whatever the driver wants back from its read, so that an update keeps what mcm does not manage."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FirewallRule:
    """Lets the cloud's probers, and nobody else, reach one TCP port of the cluster's nodes."""

    name: str
    description: str
    port: int
    altered: bool = False
    """As in HealthCheck."""
    original: object = field(default=None, compare=False, repr=False)
    """As in HealthCheck."""


class HealthCheckDriver(Protocol):
    """Health checks and firewall rules of one cluster. Used from several threads.

    A read gives None only if the cloud says that there is none. A change returns once it is done.
    """

    @property
    def scope(self) -> str:
        """The account, region and cluster. Names in the cloud derive from it: it may never be respelled."""

    def read_check(self, name: str, *, regional: bool) -> HealthCheck | None: ...

    def read_rule(self, name: str) -> FirewallRule | None: ...

    def create(self, resource: HealthCheck | FirewallRule) -> None:
        """Fails if the name is taken."""

    def update(self, resource: HealthCheck | FirewallRule) -> None: ...

    def delete(self, resource: HealthCheck | FirewallRule) -> None:
        """One that is already gone is a success. Raises InUseError if a load balancer refers to it."""


@_hookspec
def mcm_driver(machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool) -> Driver | None:
    """Build the driver of a Gardener MachineClass; None for another provider's class.

    Does no I/O and imports no SDK. The SDK's default credential chain may be used only if `ambient`.
    """


@_hookspec
def mcm_cluster_api_driver(cluster: InfraCluster, references: References, ambient: bool) -> Driver | None:
    """Optional: build the driver of a Cluster API cluster; None for another kind.

    Does no I/O but through `references`.
    """


@_hookspec
def mcm_health_check_driver(
    machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool
) -> HealthCheckDriver | None:
    """Optional: build what `l4-health-checks` calls, under the rules of `mcm_driver`."""


deletion_refusal: ContextVar[Callable[[], str]] = ContextVar("deletion_refusal")
"""Not for drivers: mcm sets it for the thread of one `delete_vm` call."""


def confirm_deletion() -> None:
    """Call it in `delete_vm`'s own thread, just before the first request that destroys anything.

    A last look can stall. This raises RefusedError if mcm has meanwhile given the call up, lost its lease or
    changed its verdict. Outside mcm it does nothing.
    """
    if refusal := deletion_refusal.get(lambda: "")():
        raise RefusedError(f"the deletion was called off, as {refusal}; the next pass judges the VM afresh")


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
    """The one tag of a class that starts with `prefix`. With none or several, its scope is unclear."""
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
