"""The GuardedCluster as it is stored, and how to read it. Its spec holds a person's pause of one cluster.

Users carry these objects from release to release: add fields, but never rename or reinterpret one.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import msgspec

from mcm.api.crds import require_crds
from mcm.api.orphan_vm import MAX_REASON
from mcm.errors import Failure, Problem
from mcm.immutable import digest
from mcm.kube.api import Identity, NotFound, Reader, Wire
from mcm.kube.resources import GUARDED_CLUSTERS
from mcm.text import parse_time, printable

_LONGEST_NAME = 253


def namespace_of(cluster: str) -> str:
    return cluster.partition("/")[0]


def guarded_name(cluster: str) -> str:
    """The name of a cluster's object. A namespace has no dot, so `a/b` cannot collide with one."""
    name = cluster.replace("/", ".")
    return name if len(name) <= _LONGEST_NAME else f"{name[:240].rstrip('.-')}-{digest(cluster)[:10]}"


class Pause(Wire, frozen=True):
    reason: str = ""
    by: str | None = None
    at: str | None = None
    until: str | None = None

    def in_force(self, now: datetime) -> bool:
        """An unreadable `until` counts as paused, to be safe."""
        until = parse_time(self.until)
        return until is None or now < until

    def __str__(self) -> str:
        who = f" by {self.by[:MAX_REASON]}" if self.by else ""
        until = f" until {self.until}" if self.until else ""
        return printable(f"it is paused{who}{until} ({self.reason[:MAX_REASON] or 'no reason given'})")


class GuardedSpec(Wire, frozen=True):
    cluster: str
    pause: Pause | None = None


class ConditionType(StrEnum):
    READY = "Ready"
    PAUSED = "Paused"
    BREAKER_TRIPPED = "BreakerTripped"
    AUTO_DELETION = "AutoDeletion"


class Condition(Wire, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""
    observed_generation: int = 0


class LockCounts(Wire, frozen=True):
    locked: int = 0
    unlocked: int = 0
    unlockable: int = 0


class GuardedStatus(Wire, frozen=True):
    """It holds no time of the last pass, so that a pass over an unchanged cluster writes nothing."""

    mode: str = ""
    quarantine: str = ""
    default_quarantine: bool = False
    lease: str = ""
    """The controller's Lease as namespace/name; empty if it runs without leader election."""
    once: bool = False
    """Whether `mcm run --once` wrote this."""
    vms: int | None = None
    suspects: int | None = None
    unrecorded: int = 0
    unrecorded_waits: bool = False
    wrong_target: bool = False
    stopped_vms: tuple[str, ...] = msgspec.field(name="stoppedVMs", default=())
    conditions: tuple[Condition, ...] = ()
    locks: LockCounts | None = None
    """The controller `vm-locks` writes this field, and the collector all others."""

    def condition(self, type: ConditionType) -> Condition | None:
        return next((each for each in self.conditions if each.type == type), None)


class GuardedMeta(Identity, frozen=True):
    generation: int = 0


class GuardedCluster(Wire, frozen=True):
    metadata: GuardedMeta
    spec: GuardedSpec
    status: GuardedStatus = msgspec.field(default_factory=GuardedStatus)

    def pause_in_force(self, now: datetime) -> Pause | None:
        pause = self.spec.pause
        return pause if pause is not None and pause.in_force(now) else None


@dataclass(frozen=True, slots=True, kw_only=True)
class PauseReading:
    """One consistent read of a cluster's object."""

    stored: GuardedCluster | None = None
    pause: Pause | None = None
    """The pause that is in force."""
    problem: Problem | None = None
    """Why it is not known whether there is a pause."""

    @property
    def status(self) -> GuardedStatus:
        return self.stored.status if self.stored else GuardedStatus()

    @property
    def refusal(self) -> str:
        """Why nothing may be deleted, stopped or unlocked; empty if this read allows it."""
        if self.problem:
            return f"it is not known whether the cluster is paused ({self.problem})"
        return "" if self.pause is None else str(self.pause)


def read_pause(reader: Reader, cluster: str, now: datetime, *, dry_run: bool = False) -> PauseReading:
    """Read a cluster's object, after checking that mcm's CRDs are current. A dry run needs no CRD."""
    try:
        if not dry_run:
            require_crds(reader)
        elif not reader.find(GUARDED_CLUSTERS.group, GUARDED_CLUSTERS.kind):
            return PauseReading()
        stored = reader.get(GUARDED_CLUSTERS, GuardedCluster, guarded_name(cluster), namespace_of(cluster))
    except NotFound:
        return PauseReading()
    except Failure as failure:
        return PauseReading(problem=failure.problem)
    return PauseReading(stored=stored, pause=stored.pause_in_force(now))
