"""The GuardedCluster as it is stored, and how to read it. Its spec holds a person's pause of one cluster.

Users carry these objects from release to release: add fields, but never rename or reinterpret one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import msgspec

from mcm.api.crds import require_crds
from mcm.api.orphan_policy import OrphanPolicy
from mcm.api.pause import Pause
from mcm.errors import Failure, Problem
from mcm.immutable import digest
from mcm.kube.api import Identity, NotFound, Reader, Resource, Wire
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_POLICIES
from mcm.text import count, parse_time, printable

_LONGEST_NAME = 253
NOT_THE_COLLECTORS = ("locks", "controller", "rival")
"""The fields of the status that a pass does not write."""


def namespace_of(cluster: str) -> str:
    return cluster.partition("/")[0]


def guarded_name(cluster: str) -> str:
    """The name of a cluster's object. A namespace has no dot, so `a/b` cannot collide with one."""
    name = cluster.replace("/", ".")
    return name if len(name) <= _LONGEST_NAME else f"{name[:240].rstrip('.-')}-{digest(cluster)[:10]}"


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
    terminating: int = 0
    """Terminating Machines whose VM is still locked."""

    def describe_pause(self) -> str:
        """What a pause holds up, since it also stops unlocking; empty if nothing."""
        if self.terminating:
            machines = count(self.terminating, "terminating Machine")
            return f"Gardener cannot delete {machines} until the pause ends"
        locked = count(self.locked, "locked VM")
        return f"a scale-down or update of {locked} waits until the pause ends" if self.locked else ""


def describe_process(identity: str, lease: str) -> str:
    with_lease = f"with Lease {lease}" if lease else "without a Lease"
    return printable(f"{identity or 'one'} {with_lease}")


class ControllerEntry(Wire, frozen=True):
    """The one process that may act on the cluster. operator/custody.py says how it changes hands."""

    identity: str = ""
    lease: str = ""
    answer_seconds: int = 0
    answers: int = 0
    asked: bool = False


class RivalEntry(Wire, frozen=True):
    """A process that also selects the cluster, and waits for it."""

    identity: str = ""
    lease: str = ""
    until: str = ""

    def is_current(self, now: datetime) -> bool:
        return now < (parse_time(self.until) or now)


class GuardedStatus(Wire, frozen=True):
    """It holds no time of the last pass, so that a pass over an unchanged cluster writes nothing."""

    mode: str = ""
    mode_source: str = ""
    grace_period: str = ""
    grace_period_source: str = ""
    quarantine: str = ""
    quarantine_source: str = ""
    default_quarantine: bool = False
    lease: str = ""
    """The controller's Lease as namespace/name; empty if it runs without leader election."""
    once: bool = False
    """Whether `mcm run --once` wrote this."""
    vms: int | None = None
    suspects: int | None = None
    unrecorded: int = 0
    unrecorded_waits: bool = False
    has_target: bool = False
    wrong_target: bool = False
    stopped_vms: tuple[str, ...] = msgspec.field(name="stoppedVMs", default=())
    conditions: tuple[Condition, ...] = ()
    locks: LockCounts | None = None
    controller: ControllerEntry | None = None
    rival: RivalEntry | None = None

    @property
    def holder(self) -> ControllerEntry | None:
        """Who has the cluster. Release 0.2.0 writes only `lease`, so its entry has no identity."""
        if self.lease and not (self.controller and self.controller.lease == self.lease):
            return ControllerEntry(lease=self.lease)
        return self.controller

    def of_collector(self) -> "GuardedStatus":
        """Without the fields that others write."""
        return msgspec.structs.replace(self, **dict.fromkeys(NOT_THE_COLLECTORS))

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
    """One read of a cluster's object, and of the policies that select the cluster."""

    now: datetime
    stored: GuardedCluster | None = None
    policies: Sequence[OrphanPolicy] | None = None
    """None if they are not known."""
    problem: Problem | None = None
    """Why it is not known whether there is a pause."""

    @property
    def status(self) -> GuardedStatus:
        return self.stored.status if self.stored else GuardedStatus()

    @property
    def pause(self) -> Pause | None:
        """A pause that is in force: the cluster's own, or else a policy's."""
        holders = (self.stored, *sorted(self.policies or (), key=lambda each: each.metadata.name))
        return next((pause for each in holders if each and (pause := each.pause_in_force(self.now))), None)

    @property
    def refusal(self) -> str:
        """Why nothing may be deleted, stopped or unlocked; empty if this read allows it."""
        if self.problem:
            return f"it is not known whether the cluster is paused ({self.problem})"
        return "" if self.pause is None else str(self.pause)


def read_guarded_cluster(reader: Reader, cluster: str) -> GuardedCluster | None:
    """Raises Failure."""
    try:
        return reader.get(GUARDED_CLUSTERS, GuardedCluster, guarded_name(cluster), namespace_of(cluster))
    except NotFound:
        return None


def read_pause(
    reader: Reader,
    cluster: str,
    read_policies: Callable[[], Sequence[OrphanPolicy]],
    now: datetime,
    *,
    dry_run: bool = False,
) -> PauseReading:
    """Read a cluster's object and policies, after checking that mcm's CRDs are current.

    A dry run needs no CRD, and reads whichever of the two kinds is installed.
    """

    def served(kind: Resource) -> bool:
        return not dry_run or reader.find(kind.group, kind.kind) is not None

    stored = None
    try:
        if not dry_run:
            require_crds(reader)
        if served(GUARDED_CLUSTERS):
            stored = read_guarded_cluster(reader, cluster)
        return PauseReading(
            now=now, stored=stored, policies=read_policies() if served(ORPHAN_POLICIES) else ()
        )
    except Failure as failure:
        return PauseReading(now=now, stored=stored, problem=failure.problem)
