"""The VM record, and the four members that every driver has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from types import MappingProxyType
from typing import Protocol, runtime_checkable

KEEP_TAG = "mcm-safety-keep"
"""A VM with this tag or label, whatever its value, is `protected`."""

_NO_TAGS: Mapping[str, str] = MappingProxyType({})


class PowerState(StrEnum):
    UNKNOWN = ""
    RUNNING = "running"
    """Running or starting."""
    STOPPING = "stopping"
    STOPPED = "stopped"


class Protection(StrEnum):
    """Why a VM is `protected`."""

    UNSPECIFIED = ""
    KEEP_TAG = "keep-tag"
    DELETION_PROTECTION = "deletion-protection"
    """The cloud's own protection, set by somebody other than mcm."""
    NOT_A_WORKER = "not-a-worker"
    """A control-plane VM or a bastion."""


@dataclass(frozen=True, slots=True, kw_only=True)
class VM:
    provider_id: str
    """The provider ID, as a Machine would spell it."""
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
    protection: Protection = field(default=Protection.UNSPECIFIED, compare=False)
    """Which cause of `protected` applies. It only chooses the message."""
    tags: Mapping[str, str] = field(default_factory=lambda: _NO_TAGS, compare=False)
    """All its tags or labels, read-only."""
    network: str = field(default="", compare=False)
    """Its VPC or virtual network, spelled the same for every VM in it; empty if unknown."""
    zone: str = field(default="", compare=False)
    state: PowerState = field(default=PowerState.UNKNOWN, compare=False)
    other_names: tuple[str, ...] = field(default=(), compare=False)
    """Further names that its Machine may have, where the cloud records more than one."""
    parts_only: bool = field(default=False, compare=False)
    """No VM exists, only NICs, disks or addresses that were made for one."""
    original: object = field(default=None, compare=False, repr=False)
    """Anything immutable that the driver wants back when mcm passes this VM to it."""


@runtime_checkable
class Driver(Protocol):
    """One place in a cloud, one tag selector and one set of credentials. Used from several threads."""

    @property
    def scope(self) -> str:
        """Readable, free of secrets, and equal only where listings are equal.

        Unless the driver has a `location`, the text before the first space names the cloud account, and a
        later word `cluster=NAME`, if there is one, names the cluster.
        """

    def list_vms(self) -> Iterable[VM]:
        """List every VM of the scope, stopped ones included, or raise. Never return a partial list."""

    def delete_vm(self, vm: VM) -> None:
        """Delete this very VM. One that is already gone is a success. Does not sleep to retry."""

    def vm_id(self, provider_id: str) -> str | None:
        """One ID for all spellings of a provider ID; None if it is not this driver's. Does no I/O."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Location:
    """The parts of a scope."""

    account: str
    """The account, project or subscription. A provider's scopes in one account share a rate limit."""
    region: str = ""
    cluster: str = ""
    """The cluster's name as the tags spell it."""
    tags: tuple[str, ...] = ()
    """The tags or labels that select the VMs, for people to read."""


@runtime_checkable
class LocatedDriver(Protocol):
    """Optional: a driver that states the parts of its scope."""

    @property
    def location(self) -> Location:
        """Where the scope is. Does no I/O."""
