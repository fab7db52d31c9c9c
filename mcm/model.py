"""What the collector knows of a cluster, with nothing of any machine API's wire format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from mcm.driver import Driver, MachineClass
from mcm.errors import Problem
from mcm.redaction import Redactor

RUNNING = "Running"
CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    name: str
    """The name that its VM carries."""
    provider_id: str = ""
    phase: str = ""
    node_name: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str
    provider_id: str = ""
    ready: bool = False
    unready_since: datetime | None = None
    """None on a Node that is not Ready means that nobody knows."""
    cordoned: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """One consistent read of a cluster."""

    machines: tuple[Machine, ...]
    nodes: tuple[Node, ...] | None
    """None if there is no target cluster, or it could not be read."""
    neighbours: tuple[Machine, ...] = ()
    """Other clusters' Machines. They can keep a VM, never condemn one."""
    complete: bool = True
    """If not, it may only say "keep": anything else needs the wide read."""
    paused: str = ""
    """Why the cluster's owner wants it left alone."""
    problem: Problem | None = None
    """A fault that allows a report but no deletion."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Binding:
    """A driver and the object it was built from."""

    object: str
    provider: str
    scope: str
    fingerprint: str
    """Of the place and tags as they are configured; unlike `scope`, it outlasts a change of credentials."""
    driver: Driver = field(repr=False)
    redactor: Redactor = field(default_factory=Redactor, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassWithSecret:
    object: str
    machine_class: MachineClass
    secret: Mapping[str, bytes] = field(repr=False)


class Cluster(Protocol):
    @property
    def name(self) -> str:
        """Unique among all clusters of all machine APIs."""

    @property
    def namespace(self) -> str: ...

    def bindings(self) -> list[Binding | Problem]:
        """A driver for each class, or why it has none. Raises Failure if the classes cannot be read."""

    def snapshot(self, *, wide: bool) -> Snapshot:
        """A read that begins now. With `wide` it is complete. Raises Failure."""
