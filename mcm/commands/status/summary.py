"""What `mcm status` shows. It reads GuardedClusters, OrphanVMs and Leases: no cloud, and no Secret."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import field

from mcm.api.guarded_cluster import Condition, LockCounts, namespace_of
from mcm.api.orphan_vm import Action, Signature, State
from mcm.api.pause import Pause
from mcm.api.signatures import SignedRecord, Verb
from mcm.commands.requests.approvals import describe_breaker
from mcm.commands.status.overview import ControllerState, Overview
from mcm.kube.api import Wire
from mcm.kube.resources import ORPHAN_VMS
from mcm.sources.connection import Connection


class Request(Wire, frozen=True):
    """An approval or a keep."""

    signed: bool
    user: str = ""
    reason: str = ""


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


class ClusterState(Wire, frozen=True):
    cluster: str
    namespace: str
    controller: ControllerState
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
    pause: Pause | None
    locks: LockCounts | None
    conditions: Sequence[Condition]
    records: Sequence[OpenVM]


class FleetState(Wire, frozen=True):
    clusters: Sequence[ClusterState]
    warnings: Sequence[str]


class HistoryEntry(Wire, frozen=True):
    at: str
    cluster: str
    provider_id: str = field(name="providerID")
    machine: str
    action: str
    """A person's request in lower case, or what mcm did: Quarantined, Started or Deleted."""
    by_controller: bool
    request: Request | None
    """The request itself, or the approval that mcm acted on; None if it acted without one."""


def read_status(connection: Connection) -> FleetState:
    """Raises Failure if the records cannot be read. Anything else that is missing becomes a warning."""
    by_cluster: dict[str, list[SignedRecord]] = defaultdict(list)
    for record in _read_records(connection):
        if not record.closed or (record.status.state == State.RECLAIMED and record.status.power_failure):
            by_cluster[record.spec.cluster].append(record)
    overview, now = Overview(connection), connection.clock.now()
    clusters = []
    for cluster in sorted({*overview.guarded, *by_cluster}):
        status, records = overview.status(cluster), by_cluster[cluster]
        state = ClusterState(
            cluster=cluster,
            namespace=namespace_of(cluster),
            controller=overview.controller(cluster),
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
            breaker=describe_breaker(cluster, overview),
            pause=overview.pause(cluster),
            locks=status.locks,
            conditions=status.conditions,
            records=[_describe_vm(each, now) for each in records],
        )
        clusters.append(state)
    problems = (overview.problem, overview.policy_problem, *overview.conflicts())
    return FleetState(clusters, [str(each) for each in problems if each])


def read_history(connection: Connection) -> list[HistoryEntry]:
    """What people asked for and what mcm did, oldest first, as far as the records reach. Raises Failure."""
    entries = [entry for record in _read_records(connection) for entry in _history_of(record)]
    return sorted(entries, key=lambda each: each.at)


def _read_records(connection: Connection) -> Sequence[SignedRecord]:
    return connection.control.list(ORPHAN_VMS, SignedRecord, connection.namespace).items


def _request(signature: Signature | None) -> Request:
    if signature is None:
        return Request(signed=False)
    return Request(bool(signature.user), signature.user, signature.reason)


def _describe_vm(record: SignedRecord, now: datetime) -> OpenVM:
    status, kept = record.status, record.is_kept(now)
    return OpenVM(
        provider_id=record.spec.provider_id,
        record=record.metadata.name,
        machine=status.machine,
        size=status.size,
        state=status.state,
        reason=status.reason,
        message=status.message,
        since=status.since,
        due_at=status.due_at,
        approval=_request(record.approver()) if record.is_approved(now) else None,
        keep=_request(record.keeper()) if kept else None,
        keep_until=record.spec.keep_until if kept and not record.spec.keep else None,
        stop=status.stop,
        power_failure=status.power_failure,
    )


def _history_of(record: SignedRecord) -> Iterator[HistoryEntry]:
    spec, status = record.spec, record.status

    def entry(at: str, action: str, request: Request | None, *, by_controller: bool = True) -> HistoryEntry:
        return HistoryEntry(
            at, spec.cluster, spec.provider_id, status.machine, action, by_controller, request
        )

    for each in _in_order(spec.requests, status.actions):
        if isinstance(each, Signature):
            yield entry(each.at, each.verb, _request(each), by_controller=False)
        else:
            approval = _request(record.approver_of(each)) if each.approved_at else None
            yield entry(each.at, each.action, approval)


def _in_order(signatures: Sequence[Signature], actions: Sequence[Action]) -> list[Signature | Action]:
    """Merge the two by time.

    Times are whole seconds. Within one, a stop follows the request that allowed it, and precedes later ones.
    """
    allowing = (Verb.APPROVE, Verb.UNDO_KEEP)
    allowed = {each.at: index for index, each in enumerate(signatures) if each.verb in allowing}
    places: list[tuple[str, float, Signature | Action]] = [
        (each.at, index, each) for index, each in enumerate(signatures)
    ]
    for each in actions:
        place = allowed.get(each.at, -1) if each.action == State.QUARANTINED else len(signatures)
        places.append((each.at, place + 0.5, each))
    return [each for _, _, each in sorted(places, key=lambda each: each[:2])]
