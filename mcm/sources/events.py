"""What the watches tell the controllers. An event may call a deletion off, but it never starts one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from mcm.api.guarded_cluster import GuardedCluster, GuardedStatus, namespace_of
from mcm.api.orphan_policy import OrphanPolicy
from mcm.api.orphan_vm import OrphanVM
from mcm.model import Machine


@dataclass(frozen=True, slots=True)
class FleetChanged:
    """A cluster may have come or gone."""


@dataclass(frozen=True, slots=True)
class ClusterEdited:
    cluster: str


@dataclass(frozen=True, slots=True)
class PauseChanged:
    cluster: str


@dataclass(frozen=True, slots=True)
class PolicyChanged:
    """Other values, or other policies, apply to a cluster. Its pause is as it was."""

    cluster: str


@dataclass(frozen=True, slots=True)
class PolicyEdited:
    """The supervisor turns this, and `Relabelled`, into what it means for each cluster."""

    old: OrphanPolicy | None
    new: OrphanPolicy | None


@dataclass(frozen=True, slots=True)
class Relabelled:
    cluster: str
    old: Mapping[str, str]
    new: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class HolderChanged:
    """Another process, or none, has the cluster; or a rival asks whether the holder lives."""

    cluster: str
    status: GuardedStatus


@dataclass(frozen=True, slots=True)
class OutageEnded:
    """A cluster's API servers answer again, or this process has taken it over. No watch sends it."""

    cluster: str


@dataclass(frozen=True, slots=True)
class MachineSeen:
    """A Machine was created or changed. Every cluster is told, as it may claim another cluster's VM."""

    cluster: str
    machines: tuple[Machine, ...]
    """One record for each name that its VM may have."""


@dataclass(frozen=True, slots=True)
class MachineDeleted:
    cluster: str


@dataclass(frozen=True, slots=True)
class RequestChanged:
    """A person approved, kept or restored a VM, or took that back. Every cluster is told."""

    cluster: str
    record: OrphanVM


Event = (
    FleetChanged
    | ClusterEdited
    | PauseChanged
    | PolicyChanged
    | PolicyEdited
    | Relabelled
    | HolderChanged
    | OutageEnded
    | MachineSeen
    | MachineDeleted
    | RequestChanged
)


@runtime_checkable
class Listener(Protocol):
    """A controller that wants events."""

    def notify(self, event: Event) -> None:
        """Called from a watch's thread, so it must not block."""


def pause_events(old: GuardedCluster | None, new: GuardedCluster | None) -> Iterator[Event]:
    """Translate a change of a GuardedCluster. An object speaks only for its own namespace."""
    changed = new or old
    if not changed or namespace_of(changed.spec.cluster) != changed.metadata.namespace:
        return
    if (old and old.spec.pause) != (new and new.spec.pause):
        yield PauseChanged(changed.spec.cluster)
    elif not new and (changed.status.wrong_target or changed.status.unrecorded_waits):
        yield PolicyChanged(changed.spec.cluster)  # a pass stores these doubts again
    if (old and old.status.holder) != (new and new.status.holder):
        yield HolderChanged(changed.spec.cluster, new.status if new else GuardedStatus())


def record_events(old: OrphanVM | None, new: OrphanVM | None) -> Iterator[Event]:
    """Translate a change of an OrphanVM. What the controller itself writes is no event."""
    # Only this process still knows of a lost keep or wait, so a pass must record it before a restart.
    lost = None if old and new and new.metadata.uid == old.metadata.uid else old
    if lost and (lost.spec.keep or lost.spec.keep_until or (lost.status.needs_approval and not lost.closed)):
        yield RequestChanged(lost.spec.cluster, lost)
    if new is None:
        return
    before = (old.spec.keep, old.spec.keep_until) if old else (None, None)
    approval_changed = new.spec.approved_at != (old and old.spec.approved_at) and not new.closed
    restore_asked = new.spec.restore_at not in (None, old and old.spec.restore_at)
    if approval_changed or restore_asked or before != (new.spec.keep, new.spec.keep_until):
        yield RequestChanged(new.spec.cluster, new)
