"""The records that the layers pass to each other. They hold nothing of a machine API's wire format."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec

from mcm.driver import VM, Driver, Location, MachineClass
from mcm.errors import Problem
from mcm.redaction import Redactor

T = TypeVar("T")

RUNNING = "Running"
UNKNOWN = "Unknown"
FAILED = "Failed"
CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"


class Key(NamedTuple):
    """The identity of one VM. A VM that is re-created under the same name gets another key."""

    provider: str
    vm_id: str
    uid: str

    @property
    def without_uid(self) -> tuple[str, str]:
        """What a VM has in common with one that is re-created under its name."""
        return self.provider, self.vm_id


def short_id(id: str) -> str:
    """The last part of an ID, which all its spellings share.

    Without a class there is no driver to read the ID. Two resources can share this part, so use it only
    to spare one, and never to select one.
    """
    return id.strip().rstrip("/.").rpartition("/")[2].lower()


class Machine(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A Struct, as a frozen dataclass takes ten times as long to build, and one read can have 50,000."""

    name: str
    """The name that its VM carries."""
    provider_id: str = ""
    phase: str = ""
    node_name: str = ""
    failed: bool = False
    """Its controller has given up on it."""
    terminating: bool = False
    """It has a deletion timestamp."""
    infrastructure_only: bool = False
    """It is an infrastructure machine of Cluster API, to which no Machine refers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str
    provider_id: str = ""
    ready: bool = False
    unready_since: datetime | None = None
    """None if the Node is Ready, or does not say since when it is not."""
    cordoned: bool = False


class Neighbours:
    """A group of Machines of other clusters."""

    def __init__(self, machines: Iterable[Machine]) -> None:
        self.machines = tuple(machines)

    def derive(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return `build()`. A group that clusters share may return an earlier result for an equal key."""
        return build()


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """One consistent read of a cluster."""

    machines: tuple[Machine, ...]
    nodes: tuple[Node, ...] | None
    """None if there is no target cluster, or it could not be read."""
    neighbours: tuple[Neighbours, ...] = ()
    """Other clusters' Machines. They can claim a VM, but never make it `Superseded`.

    They may include the cluster's own, which changes no verdict.
    """
    complete: bool = True
    """False if other clusters' Machines were not read. It then cannot show that a VM is unclaimed."""
    paused: str = ""
    """Why the machine API wants the cluster left alone; empty if it does not."""
    problem: Problem | None = None
    """A fault that allows a report but no deletion."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CloudAccess:
    """What `mcm.cloud` must know about any kind of driver in order to call it."""

    object: str
    """The object that the driver was built from, as errors name it."""
    provider: str
    scope: str
    location: Location
    redactor: Redactor = field(default_factory=Redactor, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Binding(CloudAccess):
    """The VM driver of one class."""

    fingerprint: str
    """A hash of the configured place and tags. Unlike `scope`, it stays the same with new credentials."""
    vm_id: Callable[[str], str | None] = field(repr=False)
    """The driver's `vm_id`. It raises Failure if the driver does. Equal ones read provider IDs alike."""
    driver: Driver = field(repr=False)
    """Only `mcm.cloud` and the executor call it."""


@dataclass(frozen=True, slots=True)
class ListedVM:
    key: Key
    vm: VM
    binding: Binding
    nodes: tuple[Node, ...] = ()
    """Its Nodes, if they were read. A Machine can claim the VM by naming one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassWithSecret:
    object: str
    machine_class: MachineClass
    secret: Mapping[str, bytes] = field(repr=False)


@dataclass(frozen=True, slots=True)
class ScopeListing:
    """All the VMs of one scope."""

    binding: Binding
    fingerprints: tuple[str, ...]
    """Those of all the classes that share the scope."""
    vms: Sequence[tuple[Key, VM]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterListing:
    """The result of listing all of a cluster's scopes."""

    scopes: tuple[ScopeListing, ...] = ()
    failed: tuple[str, ...] = ()
    """The scopes that no class could list."""
    problems: tuple[Problem, ...] = ()
    complete: bool
    """Every class has a scope, and every scope was listed."""

    def not_renewed(self, earlier: Iterable[ScopeListing]) -> tuple[ScopeListing, ...]:
        """The earlier listings that have no successor in this one because of a fault."""
        troubled = {problem.object for problem in self.problems}
        listed = {each.binding.scope for each in self.scopes}
        covered = {fingerprint for each in self.scopes for fingerprint in each.fingerprints}
        return tuple(
            each
            for each in earlier
            if (each.binding.scope in self.failed or each.binding.object in troubled)
            and each.binding.scope not in listed
            and covered.isdisjoint(each.fingerprints)
        )
