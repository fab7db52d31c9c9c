"""Works out what the records should say after an assessment. It does no I/O."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from datetime import datetime
from types import MappingProxyType

from msgspec.structs import replace

from mcm.api.orphan_vm import (
    CLOSED,
    RETENTION,
    STOPPED_BY_MCM,
    Action,
    OrphanVM,
    OrphanVMStatus,
    State,
    Stop,
    Wait,
)
from mcm.controllers.orphans.grace import GracePeriod
from mcm.controllers.orphans.judging.assessment import Assessment
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.controllers.orphans.policy import Policy
from mcm.controllers.orphans.quarantine import describe_quarantine, lengthen, observe_stop, start_has_failed
from mcm.controllers.orphans.recording.status import describe, moved, shorten
from mcm.driver import VM, PowerState
from mcm.model import Key
from mcm.text import format_time

MAX_OPEN = 1000
"""The most records of suspects in one cluster."""
MAX_CLOSED = 1000
"""The most closed records in one cluster, and also the most Unreachable ones."""
_NOT_COUNTED = CLOSED | {State.KEPT, State.UNREACHABLE}
BLOCKED_NOTE = "; nothing is deleted: "
"""In the message of a record, it stands between the verdict and what blocks the cluster."""
WHY_IT_WAITS: Mapping[str | None, str] = MappingProxyType(
    {
        Wait.APPROVAL_REQUIRED: "it has been waiting for one",
        Wait.LOOKALIKE: "it has looked like another cluster's",
        Wait.RESTARTED: "somebody has started it during a quarantine",
        Wait.OTHER_CLUSTER: "another cluster that lists it has kept or held it",
        Wait.WRONG_TARGET: "the target cluster was in doubt",
        Wait.RECORD_LOST: "what was recorded of it may have been lost",
    }
)


@dataclass(frozen=True, slots=True)
class Entry:
    """What one record should say."""

    key: Key
    record: OrphanVM | None
    """None if it is to be created."""
    status: OrphanVMStatus | None
    """None if it is to be removed."""
    provider_id: str = ""
    end_approval: bool = False

    @property
    def changes(self) -> bool:
        old = self.record
        if old is None or self.status is None or old.unconverted:
            return True
        spec = old.spec_after(self.status, end_approval=self.end_approval)
        return (spec, self.status) != (old.spec, old.status)


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanInput:
    assessment: Assessment
    policy: Policy
    grace: Mapping[Key, GracePeriod]
    permitted: Set[Key]
    """The VMs that are about to be deleted or stopped."""
    busy: Set[Key]
    """The VMs that a worker has handled since the listing began. What the pass saw of them is stale."""
    scope_of: Mapping[Key, str]


@dataclass(frozen=True, slots=True)
class Plan:
    entries: Sequence[Entry]
    unrecorded: int
    """How many suspects get no record, because there are MAX_OPEN already."""
    evicted: int
    """How many records are removed early, because there are more than MAX_CLOSED of their sort."""


def plan(given: PlanInput) -> Plan:
    """Plan every record of the cluster, in the order in which to write them.

    Closings come last, because the open record of a claimed VM restarts the next process's grace periods.
    """
    assessment, records = given.assessment, given.assessment.records
    suspects = [
        finding
        for key, finding in assessment.findings.items()
        if finding.suspect and key not in given.busy and not _goes_unrecorded_in_pause(key, assessment)
    ]
    others, evicted = _evict_oldest(_plan_others(given), assessment.now)

    room = _count_room(given, others)
    suspects.sort(key=lambda finding: _priority(finding, records.get(finding.key)))
    crowded_out = [(each, records.get(each.key)) for each in suspects[room:]]
    removals = [
        Entry(finding.key, record, None)
        for finding, record in crowded_out
        if record and _dispensable(finding, record)
    ]
    unrecorded = len(removals) + sum(1 for _, record in crowded_out if not record or record.closed)
    recorded = [_plan_suspect(finding, given) for finding in suspects[:room]]
    others.sort(key=lambda entry: entry.status is None or entry.status.state in CLOSED)
    entries = [_with_last_signed(each, assessment.now) for each in (*removals, *recorded, *others)]
    return Plan(entries, unrecorded, evicted)


def _with_last_signed(entry: Entry, now: datetime) -> Entry:
    """Keep kubectl's table from showing a name beside somebody else's request."""
    if entry.status and entry.record and entry.record.has_unsigned_request(now):
        return replace_fields(entry, status=replace(entry.status, last_signed=None))
    return entry


def _count_room(given: PlanInput, others: Sequence[Entry]) -> int:
    """How many of the listed suspects may have a record, beside the `others` and those of busy VMs."""
    records = given.assessment.records
    taken = sum(1 for entry in others if entry.status and entry.status.state not in _NOT_COUNTED)
    taken += sum(1 for key in given.busy if key in records and records[key].suspect)
    return max(0, MAX_OPEN - taken)


def _goes_unrecorded_in_pause(key: Key, assessment: Assessment) -> bool:
    """A paused Cluster opens no records: in a move all its Machines go, and their VMs live on elsewhere."""
    return bool(assessment.paused) and (key not in assessment.records or assessment.records[key].closed)


def _priority(finding: Finding, record: OrphanVM | None) -> tuple[bool, bool, bool, Key]:
    """The sort key for scarce records: approved or stopped VMs first, then orphans, then recorded ones."""
    acted_on = finding.approved or bool(record and record.status.stop)
    return not acted_on, not finding.orphan, not record or record.closed, finding.key


def _dispensable(finding: Finding, record: OrphanVM) -> bool:
    """Whether a record holds nothing that the next pass could not work out again."""
    status = record.status
    return not (record.closed or finding.approved or status.attempts or status.stop or status.needs_approval)


def _plan_suspect(finding: Finding, given: PlanInput) -> Entry:
    key, assessment, policy = finding.key, given.assessment, given.policy
    record, now = assessment.records.get(key), assessment.now
    old = record.status if record else OrphanVMStatus()
    status = replace(
        _with_power_state(old, finding.vm, now),
        suspect_since=old.suspect_since or format_time(now),
        missing_since=None,
        needs_approval=assessment.need_approval.get(key),
    )
    # Both waits are stored at their longest, so that no looser policy or later process shortens them.
    quarantine = policy.quarantine_for(approved=finding.approved or bool(status.needs_approval))
    status = lengthen(status, quarantine, asked_for=bool(policy.rules.quarantine))
    if grace := given.grace.get(key):
        status = replace(status, grace_seconds=grace.seconds)
    if key in given.permitted and grace and record and record.suspect:
        # The worker rewrites the rest in a moment. Until then, the last attempt's failure stays visible.
        if old.orphan_since:
            status = replace(status, orphan_since=format_time(grace.since))
        if old.due_at and not status.quarantined_at:
            status = replace(status, due_at=format_time(grace.until))
    else:
        state, message = _waiting_state(finding, status, given), finding.verdict.message
        if status.quarantined_at:
            message += f"; {describe_quarantine(status)}"
        unexplained = finding.orphan and not (finding.approved or policy.approval_only)
        if unexplained and (cause := WHY_IT_WAITS.get(status.needs_approval)):
            message += f"; it needs an approval, because {cause}"
        if policy.blocked:
            message += BLOCKED_NOTE + policy.blocked
        due = status.quarantined_until if state == State.QUARANTINED else None
        status = replace(
            describe(status, finding, state, now, message),
            last_approval=record.spec.approved_at if record and finding.approved else old.last_approval,
            orphan_since=format_time(grace.since) if grace else None,
            due_at=format_time(grace.until) if grace and state == State.PENDING else due,
        )
    end_approval = record is not None and record.spec.approved_at is not None and not finding.approved
    return Entry(key, record, status, shorten(finding.vm.provider_id), end_approval)


def _waiting_state(finding: Finding, status: OrphanVMStatus, given: PlanInput) -> State:
    if status.quarantined_at and status.stop != Stop.REQUESTED:
        return State.QUARANTINED
    if given.policy.blocked:
        return State.HELD
    if finding.orphan:
        waits = status.needs_approval and not finding.approved
        return State.AWAITING_APPROVAL if waits else State.PENDING
    held_earlier = finding.verdict.reason == Reason.MASS_DELETION and not given.assessment.breaker_cause(
        finding
    )
    return State.AWAITING_APPROVAL if held_earlier else State.HELD


def _with_power_state(old: OrphanVMStatus, vm: VM, now: datetime) -> OrphanVMStatus:
    """The status after what a listing shows of mcm's stop or start."""
    status = replace(old, stop=observe_stop(old, vm, now))
    if status.stop != old.stop:
        status = replace(status, power_failure=None, start_accepted_at=None)
    if status.stop == Stop.UNDONE:
        return replace(status, quarantined_at=None, quarantined_until=None)
    if start_has_failed(old, vm, now):
        return replace(
            status, power_failure=old.power_failure or "the cloud accepted its start, but it is stopped"
        )
    if old.stop == Stop.STARTING and vm.state == PowerState.RUNNING:
        status = replace(status, power_failure=None)
        if not (old.actions and old.actions[-1].action == "Started"):
            return status.with_action(Action(format_time(now), "Started"))
    return status


def _plan_others(given: PlanInput) -> list[Entry]:
    """The entries of the recorded VMs that are claimed, protected or not listed."""
    assessment, entries = given.assessment, []
    scopes = {each.binding.scope for each in assessment.listing.scopes}
    fingerprints = {fingerprint for each in assessment.listing.scopes for fingerprint in each.fingerprints}
    unlisted = assessment.records.keys() - assessment.findings.keys()
    successors = {key.without_uid: each for key, each in assessment.findings.items()} if unlisted else {}
    for key, record in assessment.records.items():
        finding = assessment.findings.get(key)
        if key in given.busy or (finding and finding.suspect):
            continue
        if finding:
            status = _plan_accounted_for(record, finding, assessment)
        else:
            listed = given.scope_of.get(key) in scopes or not fingerprints.isdisjoint(
                record.status.covered_by
            )
            if record.status.reason == Wait.RECORD_LOST:  # nothing says any more which class listed it
                listed = bool(scopes) and assessment.listing.complete
            status = _plan_unlisted(record, assessment, listed, successors.get(key.without_uid))
        status = status and replace(status, needs_approval=assessment.need_approval.get(key))
        ends = status is not None and (finding is not None or status.state in CLOSED)
        entries.append(Entry(key, record, status, end_approval=ends))
    return entries


def _plan_accounted_for(record: OrphanVM, finding: Finding, assessment: Assessment) -> OrphanVMStatus | None:
    now = assessment.now
    if finding.verdict.reason == Reason.DELETING and not record.closed:
        if _deleted_by_us(record, now):
            return _close_vanished(record, now)
        return describe(record.status, finding, State.HELD, now)
    if record.status.state == State.DELETED and not record.is_kept(now):
        return None if _has_expired(record, now) else record.status
    status = _end_suspicion(_with_power_state(record.status, finding.vm, now))
    if record.is_kept(now):
        return describe(status, finding, State.KEPT, now)
    if not record.closed:
        return describe(status, finding, State.RECLAIMED, now)
    still_needed = status.stop or finding.key in assessment.need_approval
    return None if _has_expired(record, now) and not still_needed else status


def _end_suspicion(old: OrphanVMStatus) -> OrphanVMStatus:
    """What remains is the history, and a start that mcm may still owe."""
    status = replace(
        old,
        suspect_since=None,
        missing_since=None,
        grace_seconds=None,
        quarantined_at=None,
        quarantined_until=None,
    )
    if old.stop in STOPPED_BY_MCM and old.state != State.DELETED:
        return replace(status, power_failure=None) if old.quarantined_at else status
    return replace(status, stop=None, power_failure=None)


def _plan_unlisted(
    record: OrphanVM, assessment: Assessment, scope_was_listed: bool, successor: Finding | None
) -> OrphanVMStatus | None:
    """`successor` is a listed VM that has the same ID and another uid."""
    now, status = assessment.now, record.status
    if record.closed:
        return None if _has_expired(record, now) else status
    waiting = replace(status, orphan_since=None, due_at=None)
    if successor and successor.vm.parts_only and record.is_kept(now):
        # The keep goes on covering what is left of the machine.
        return describe(_end_suspicion(replace(status, stop=None)), successor, State.KEPT, now)
    if scope_was_listed:
        if successor or status.missing_since or _deleted_by_us(record, now):
            return _close_vanished(record, now)
        return replace(waiting, missing_since=format_time(now))  # a listing can omit a VM
    if not assessment.listing.complete:
        return waiting
    message = "no class covers it any more; delete the VM yourself unless its cluster moved, then this record"
    return moved(status, State.UNREACHABLE, message, now)


def _deleted_by_us(record: OrphanVM, now: datetime) -> bool:
    return record.status.state == State.DELETING or record.attempted_lately(now)


def _close_vanished(record: OrphanVM, now: datetime) -> OrphanVMStatus:
    old = replace(record.status, missing_since=None)
    if not _deleted_by_us(record, now):
        lost = old.reason == Wait.RECORD_LOST
        return moved(old, State.GONE, "no class lists it" if lost else "something else deleted it", now)
    status = moved(old, State.DELETED, "it went after a deletion whose success was not recorded", now)
    approval = record.spec.approved_at if old.approved else None
    return status.with_action(
        Action(old.attempted_at or format_time(now), State.DELETED, approval, old.grounds)
    )


def _has_expired(record: OrphanVM, now: datetime) -> bool:
    """A closed record goes after RETENTION, unless it holds a keep: its VM may be listed again."""
    return record.unchanged_for(RETENTION, now) and not record.is_kept(now)


def _evict_oldest(entries: list[Entry], now: datetime) -> tuple[list[Entry], int]:
    """Remove the oldest closed and Unreachable records beyond MAX_CLOSED, unless a guard needs them."""
    evicted: set[Key] = set()
    for states in (CLOSED, {State.UNREACHABLE}):
        group = [e.record for e in entries if e.record and e.status and e.status.state in states]
        spare = [
            each
            for each in group
            if each.status.state in states and not (each.is_kept(now) or each.unapproved_lately(now))
        ]
        spare.sort(key=lambda each: each.status.since or "")
        evicted |= {each.key for each in spare[: max(0, len(group) - MAX_CLOSED)]}
    remaining = [replace_fields(each, status=None) if each.key in evicted else each for each in entries]
    return remaining, len(evicted)
