"""What `mcm status` shows. It reads GuardedClusters, OrphanVMs and Leases: no cloud, and no Secret."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from msgspec import field

from mcm.api.guarded_cluster import Condition, ConditionType, LockCounts, namespace_of
from mcm.api.orphan_vm import State
from mcm.api.pause import Pause
from mcm.api.signatures import SignedRecord
from mcm.commands.status.history import HistoryEntry, Request, describe_request, history_of
from mcm.commands.status.overview import ControllerState, Overview, Presence
from mcm.errors import Failure
from mcm.kube.api import Wire
from mcm.kube.resources import ORPHAN_VMS
from mcm.sources.connection import Connection

_STUCK = frozenset(
    (State.AWAITING_APPROVAL, State.HELD, State.STOP_FAILED, State.DELETE_FAILED, State.UNREACHABLE)
)


class OpenVM(Wire, frozen=True):
    provider_id: str = field(name="providerID")
    record: str
    machine: str
    size: str
    state: str
    reason: str
    message: str
    since: str | None
    due_at: str | None
    approval: Request | None
    keep: Request | None
    keep_until: str | None
    stop: str | None
    power_failure: str | None

    @property
    def needs_attention(self) -> bool:
        """Whether it may stay as it is until a person acts."""
        return self.state in _STUCK or bool(self.power_failure)


class ClusterState(Wire, frozen=True):
    cluster: str
    namespace: str
    attention: Sequence[str]
    """A word for each thing that is not in order."""
    controller: ControllerState
    conflict: str
    mode: str
    mode_source: str
    grace_period: str
    grace_period_source: str
    quarantine: str
    quarantine_source: str
    vms: int | None
    suspects: int | None
    unrecorded: int
    stopped_vms: Sequence[str] = field(name="stoppedVMs")
    breaker: str
    """The breaker's message if it has tripped."""
    blocked: str
    error: str
    pause: Pause | None
    resumed: bool
    """The last pass was made in a pause that has ended since."""
    locks: LockCounts | None
    conditions: Sequence[Condition]
    records: Sequence[OpenVM]


class FleetState(Wire, frozen=True):
    clusters: Sequence[ClusterState]
    warnings: Sequence[str]


def read_status(connection: Connection) -> FleetState:
    """Raises Failure if the records cannot be read. Anything else that is missing becomes a warning."""
    records, overview, now = _read_records(connection), Overview(connection), connection.clock.now()
    if not records:
        _require_a_cluster(connection, overview)
    vms: dict[str, list[OpenVM]] = defaultdict(list)
    for record in records:
        if not record.closed or (record.status.state == State.RECLAIMED and record.status.power_failure):
            vms[record.spec.cluster].append(describe_vm(record, overview, now))
    return FleetState(
        [describe_cluster(each, overview, vms[each]) for each in sorted({*overview.guarded, *vms})],
        [str(each) for each in (overview.problem, overview.policy_problem) if each],
    )


def read_history(connection: Connection) -> list[HistoryEntry]:
    """What people asked for and what mcm did, oldest first, as far as the records reach. Raises Failure."""
    if not (records := _read_records(connection)):
        _require_a_cluster(connection, Overview(connection))
    return sorted((entry for record in records for entry in history_of(record)), key=lambda each: each.at)


def _read_records(connection: Connection) -> Sequence[SignedRecord]:
    return connection.control.list(ORPHAN_VMS, SignedRecord, connection.namespace).items


def _require_a_cluster(connection: Connection, overview: Overview) -> None:
    """Raise Failure unless the namespace is known to have a cluster. A mistyped one must not look clean."""
    if connection.namespace and not overview.guarded and not connection.finder.find().clusters:
        cause = overview.problem or "no controller has reported on a cluster there"
        raise Failure(f"namespace {connection.namespace}", f"{cause}; name another with -n, or pass -A")


def describe_cluster(cluster: str, overview: Overview, vms: Sequence[OpenVM]) -> ClusterState:
    status, controller = overview.status(cluster), overview.controller(cluster)
    ready = status.condition(ConditionType.READY)
    error = ready.message if ready and ready.status == "False" else ""
    conflict, breaker, blocked = (
        overview.conflict(cluster),
        overview.breaker(cluster),
        overview.blocked(cluster),
    )
    signs = {
        "conflict": conflict,
        "no controller": controller.presence == Presence.ABSENT and not status.once,
        "no report": ready is None,
        "paused": overview.pause(cluster),
        "blocked": blocked,
        "breaker tripped": breaker,
        "failing": error and error != blocked,
        "scale-down waits": overview.pause(cluster) and status.locks and status.locks.terminating,
        "VMs stopped": status.stopped_vms,
        "VMs wait": status.unrecorded or any(each.needs_attention for each in vms),
    }
    return ClusterState(
        cluster=cluster,
        namespace=namespace_of(cluster),
        attention=[word for word, applies in signs.items() if applies],
        controller=controller,
        conflict=conflict,
        mode=status.mode,
        mode_source=status.mode_source,
        grace_period=status.grace_period,
        grace_period_source=status.grace_period_source,
        quarantine=status.quarantine,
        quarantine_source=status.quarantine_source,
        vms=status.vms,
        suspects=status.suspects,
        unrecorded=status.unrecorded,
        stopped_vms=status.stopped_vms,
        breaker=breaker,
        blocked=blocked,
        error=error,
        pause=overview.pause(cluster),
        resumed=overview.has_resumed(cluster),
        locks=status.locks,
        conditions=status.conditions,
        records=vms,
    )


def describe_vm(record: SignedRecord, overview: Overview, now: datetime) -> OpenVM:
    status, kept = record.status, record.is_kept(now)
    return OpenVM(
        provider_id=record.spec.provider_id,
        record=record.metadata.name,
        machine=status.machine,
        size=status.size,
        state=status.state,
        reason=status.reason,
        message=overview.message_of(record),
        since=status.since,
        due_at=status.due_at,
        approval=describe_request(record.approver()) if record.is_approved(now) else None,
        keep=describe_request(record.keeper()) if kept else None,
        keep_until=record.spec.keep_until if kept and not record.spec.keep else None,
        stop=status.stop,
        power_failure=status.power_failure,
    )
