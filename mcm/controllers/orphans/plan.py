"""Works out what the records should say after an assessment. It does no I/O."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from datetime import datetime

from msgspec.structs import replace

from mcm.api.orphan_vm import CLOSED, RETENTION, STOPPED_BY_MCM, Action, Notes, OrphanVM, State, Status, Stop
from mcm.controllers.orphans.grace import GracePeriod
from mcm.controllers.orphans.judging.assessment import Assessment
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.controllers.orphans.policy import Policy
from mcm.controllers.orphans.quarantine import describe_quarantine, observe_stop
from mcm.model import Key
from mcm.text import format_time, parse_time, printable

MAX_OPEN = 1000
"""The most records of suspects in one cluster."""
MAX_CLOSED = 1000
"""The most closed records in one cluster, and also the most Unreachable ones."""
_NOT_COUNTED = CLOSED | {State.KEPT, State.UNREACHABLE}
_MAX_FINGERPRINTS = 5
_MAX_TEXT = 1500


@dataclass(frozen=True, slots=True)
class Entry:
    """What one record should say."""

    key: Key
    record: OrphanVM | None
    """None if it is to be created."""
    status: Status | None
    """None if it is to be removed."""
    notes: Notes
    provider_id: str = ""
    end_approval: bool = False

    @property
    def changes(self) -> bool:
        old = self.record
        return old is None or self.end_approval or (self.status, self.notes) != (old.status, old.notes)

    @property
    def starts_waiting(self) -> bool:
        """Whether it is the first to say that the VM needs an approval of its own."""
        return bool(self.notes.needs_approval) and not (self.record and self.record.notes.needs_approval)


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

    room = _count_room(given, others, len(suspects))
    suspects.sort(key=lambda finding: _priority(finding, records.get(finding.key)))
    crowded_out = [(each, records.get(each.key)) for each in suspects[room:]]
    removals = [
        Entry(finding.key, record, None, record.notes)
        for finding, record in crowded_out
        if record and _dispensable(finding, record)
    ]
    unrecorded = len(removals) + sum(1 for _, record in crowded_out if not record or record.closed)
    recorded = [_plan_suspect(finding, given) for finding in suspects[:room]]
    if unrecorded and recorded:
        recorded[-1] = replace_fields(
            recorded[-1], notes=replace(recorded[-1].notes, unrecorded=str(unrecorded))
        )
    others.sort(key=lambda entry: entry.status is None or entry.status.state in CLOSED)
    entries = [_with_last_signed(each, assessment.now) for each in (*removals, *recorded, *others)]
    return Plan(entries, unrecorded, evicted)


def _with_last_signed(entry: Entry, now: datetime) -> Entry:
    """Carry the note over, unless kubectl's table would show its name beside somebody else's request."""
    record = entry.record
    if not (record and record.notes.last_signed):
        return entry
    note = None if record.has_unsigned_request(now) else record.notes.last_signed
    return replace_fields(entry, notes=replace(entry.notes, last_signed=note))


def _count_room(given: PlanInput, others: Sequence[Entry], suspects: int) -> int:
    """How many of the listed suspects may have a record, beside the `others` and those of busy VMs."""
    assessment, records = given.assessment, given.assessment.records
    taken = sum(1 for entry in others if entry.status and entry.status.state not in _NOT_COUNTED)
    taken += sum(1 for key in given.busy if key in records and records[key].suspect)
    room = max(0, MAX_OPEN - taken)
    if assessment.need_approval and assessment.breaker:
        # If those left without a record are too few to trip the breaker, a restart would release them.
        limit = assessment.breaker.limits.limit
        if suspects - room <= limit:
            room += min(limit + 1, MAX_OPEN)
    return room


def describe(old: Status, finding: Finding, state: State, now: datetime, message: str = "") -> Status:
    """The status of a listed VM in this state."""
    fingerprints = finding.listing.fingerprints
    still_covered = old.covered_by and set(old.covered_by) <= set(fingerprints)
    return replace(
        moved(old, state, message or finding.verdict.message, now, finding.verdict.reason.value),
        machine=_text(finding.vm.machine_name),
        size=_text(finding.vm.size),
        covered_by=old.covered_by if still_covered else fingerprints[:_MAX_FINGERPRINTS],
    )


def moved(old: Status, state: State, message: str, now: datetime, reason: str = "") -> Status:
    """The status after a move to this state. It has no grace period."""
    reason = reason or old.reason
    since = old.since if (old.state, old.reason) == (state, reason) and old.since else format_time(now)
    return replace(
        old,
        state=state.value,
        reason=reason,
        message=_text(message),
        since=since,
        orphan_since=None,
        due_at=None,
    )


def _text(text: str) -> str:
    """Anybody who can tag a VM chooses some of this text."""
    return printable(text[:_MAX_TEXT])


def _goes_unrecorded_in_pause(key: Key, assessment: Assessment) -> bool:
    """A paused Cluster opens no records: in a move all its Machines go, and their VMs live on elsewhere."""
    return bool(assessment.paused) and (key not in assessment.records or assessment.records[key].closed)


def _priority(finding: Finding, record: OrphanVM | None) -> tuple[bool, bool, bool, Key]:
    """The sort key for scarce records: approved or stopped VMs first, then orphans, then recorded ones."""
    acted_on = finding.approved or bool(record and record.notes.stop)
    return not acted_on, not finding.orphan, not record or record.closed, finding.key


def _dispensable(finding: Finding, record: OrphanVM) -> bool:
    """Whether a record holds nothing that the next pass could not work out again."""
    notes = record.notes
    return not (
        record.closed or finding.approved or record.status.attempts or notes.stop or notes.needs_approval
    )


def _plan_suspect(finding: Finding, given: PlanInput) -> Entry:
    key, now, policy = finding.key, given.assessment.now, given.policy
    record = given.assessment.records.get(key)
    old, notes = record.status if record else Status(), _suspect_notes(finding, record, given)
    grace, message = given.grace.get(key), finding.verdict.message
    if notes.quarantined_at:
        message += f"; {describe_quarantine(notes)}"
    if policy.blocked:
        message += f"; nothing is deleted: {policy.blocked}"

    if key in given.permitted and grace and record and record.suspect:
        # The worker rewrites the rest in a moment. Until then, the last attempt's failure stays visible.
        status = replace(old, orphan_since=format_time(grace.since)) if old.orphan_since else old
        if old.due_at and not notes.quarantined_at:
            status = replace(status, due_at=format_time(grace.until))
    else:
        state = _waiting_state(finding, notes, given)
        status = describe(old, finding, state, now, message)
        # The API server would refuse the whole record for a note that somebody has made unreadable.
        due = grace.until if grace and state == State.PENDING else parse_time(notes.quarantined_until)
        due_at = format_time(due) if due else None
        status = replace(status, orphan_since=format_time(grace.since) if grace else None, due_at=due_at)
    end_approval = record is not None and record.spec.approved_at is not None and not finding.approved
    return Entry(key, record, status, notes, _text(finding.vm.provider_id), end_approval)


def _waiting_state(finding: Finding, notes: Notes, given: PlanInput) -> State:
    if notes.quarantined_at:
        return State.QUARANTINED
    if given.policy.blocked:
        return State.HELD
    if finding.orphan:
        return (
            State.AWAITING_APPROVAL if given.policy.approval_only and not finding.approved else State.PENDING
        )
    only_a_person_is_missing = finding.verdict.reason == Reason.MASS_DELETION and not notes.breaker
    return State.AWAITING_APPROVAL if only_a_person_is_missing else State.HELD


def _suspect_notes(finding: Finding, record: OrphanVM | None, given: PlanInput) -> Notes:
    assessment, old = given.assessment, record.notes if record else Notes()
    stop = observe_stop(old, finding.vm, assessment.now)
    if stop == Stop.UNDONE:
        old = replace(old, quarantined_at=None, quarantined_until=None)
    first_seen = record.status.since if record and record.suspect else None  # for a record of 0.1.0
    return replace(
        old,
        suspect_since=old.suspect_since or first_seen or format_time(assessment.now),
        missing_since=None,
        needs_approval=_flag(finding.key in assessment.need_approval),
        breaker=assessment.breaker_cause(finding) or None,
        blocked=_text(given.policy.blocked) or None,
        wrong_target=_flag(assessment.wrong_target),
        parts_only=_flag(finding.vm.parts_only),
        unrecorded=None,
        stop=stop,
        restore=None,
    )


def _flag(value: bool) -> str | None:
    return "true" if value else None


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
            status, notes = _plan_accounted_for(record, finding, assessment.now)
        else:
            listed = given.scope_of.get(key) in scopes or not fingerprints.isdisjoint(
                record.status.covered_by
            )
            status, notes = _plan_unlisted(record, assessment, listed, successors.get(key.without_uid))
        ends = status is not None and (finding is not None or status.state in CLOSED)
        entries.append(
            Entry(key, record, status, notes, end_approval=ends and record.spec.approved_at is not None)
        )
    return entries


def _plan_accounted_for(record: OrphanVM, finding: Finding, now: datetime) -> tuple[Status | None, Notes]:
    if finding.verdict.reason == Reason.DELETING and not record.closed:
        if _deleted_by_us(record, now):
            return _close_vanished(record, now)
        return describe(record.status, finding, State.HELD, now), record.notes
    # The suspicion is over. What remains is the history, and a start that mcm may still owe.
    stop = observe_stop(record.notes, finding.vm, now)
    notes = Notes(actions=record.notes.actions, parts_only=record.notes.parts_only)
    if stop in STOPPED_BY_MCM and record.status.state != State.DELETED:
        notes = replace(notes, stop=stop, restore=record.notes.restore)
    if record.is_kept(now):
        return describe(record.status, finding, State.KEPT, now), notes
    if record.closed:
        return _until_expired(record, now), record.notes if record.status.state == State.DELETED else notes
    return describe(record.status, finding, State.RECLAIMED, now), notes


def _plan_unlisted(
    record: OrphanVM, assessment: Assessment, scope_was_listed: bool, successor: Finding | None
) -> tuple[Status | None, Notes]:
    """`successor` is a listed VM that has the same ID and another uid."""
    now, notes = assessment.now, replace(record.notes, unrecorded=None)
    if record.closed:
        return _until_expired(record, now), notes
    if record.suspect and record.key in assessment.need_approval:
        notes = replace(notes, needs_approval=_flag(True))
    waiting = replace(record.status, orphan_since=None, due_at=None)
    if successor and successor.vm.parts_only and record.is_kept(now):
        # The keep goes on covering what is left of the machine.
        return describe(record.status, successor, State.KEPT, now), Notes(actions=notes.actions)
    if scope_was_listed:
        if successor or notes.missing_since or _deleted_by_us(record, now):
            return _close_vanished(record, now)
        return waiting, replace(notes, missing_since=format_time(now))  # a listing can omit a VM
    if not assessment.listing.complete:
        return waiting, notes
    message = "no class covers it any more; delete the VM yourself unless its cluster moved, then this record"
    return moved(record.status, State.UNREACHABLE, message, now), notes


def _deleted_by_us(record: OrphanVM, now: datetime) -> bool:
    return record.status.state == State.DELETING or record.attempted_lately(now)


def _close_vanished(record: OrphanVM, now: datetime) -> tuple[Status, Notes]:
    notes = replace(record.notes, missing_since=None, unrecorded=None)
    if not _deleted_by_us(record, now):
        return moved(record.status, State.GONE, "something else deleted it", now), notes
    status = moved(
        record.status, State.DELETED, "it went after a deletion whose success was not recorded", now
    )
    approval = record.spec.approved_at if record.status.approved else None
    return status, notes.with_action(
        Action(record.status.attempted_at or format_time(now), State.DELETED, approval)
    )


def _until_expired(record: OrphanVM, now: datetime) -> Status | None:
    """A closed record goes after RETENTION, unless it holds a keep: its VM may be listed again."""
    expired = record.unchanged_for(RETENTION, now) and not record.is_kept(now)
    return None if expired else record.status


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
