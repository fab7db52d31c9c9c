"""What the ledger should say after a survey. Pure."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from mcm.orphans.assessment import Finding
from mcm.orphans.grace import Wait
from mcm.orphans.records import CLOSED, RETENTION, Key, Record, State, Status
from mcm.orphans.verdicts import KEEP, ORPHAN, Reason
from mcm.text import format_time

MOST_OPEN = 1000
BLOCKED = "; nothing is deleted: "
_MOST_FINGERPRINTS = 5


@dataclass(frozen=True, slots=True)
class Entry:
    key: Key
    record: Record | None
    """None if it is to be created."""
    status: Status | None
    """None if it is to be removed."""
    provider_id: str = ""
    end_approval: bool = False

    @property
    def changes(self) -> bool:
        return self.record is None or self.end_approval or self.status != self.record.status


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    now: datetime
    findings: Mapping[Key, Finding]
    records: Mapping[Key, Record]
    waits: Mapping[Key, Wait]
    due: Set[Key]
    """Orphans that only a free worker or their backoff keeps from being deleted."""
    busy: Set[Key]
    """A deletion has touched them since the listing began, so what we saw of them is stale."""
    gone: Set[Key]
    """In no listing, although the scope that had them was listed."""
    all_listed: bool
    blocked: str
    paused: bool
    approval_only: bool


def plan(situation: Situation) -> list[Entry]:
    """Closings come last: while a false alarm is open, it restarts the next process's clocks too."""
    suspects, others = [], []
    for key, finding in situation.findings.items():
        # A pause is no suspicion: in a move all Machines go, and their VMs live on with another manager.
        excused = situation.paused and (key not in situation.records or situation.records[key].closed)
        if finding.verdict.kind != KEEP and key not in situation.busy and not excused:
            suspects.append(finding)
    for key, record in situation.records.items():
        seen = situation.findings.get(key)
        if key not in situation.busy and (seen is None or seen.verdict.kind == KEEP):
            status = _kept(record, seen, situation.now) if seen else _absent(record, situation)
            ends = status is not None and (seen is not None or status.state in CLOSED)
            others.append(
                Entry(key, record, status, end_approval=ends and record.spec.approved_at is not None)
            )

    taken = sum(1 for entry in others if entry.status and entry.status.state not in (*CLOSED, State.KEPT))
    taken += sum(
        1 for key in situation.busy if key in situation.records and not situation.records[key].closed
    )
    room = max(0, MOST_OPEN - taken)
    suspects.sort(key=lambda finding: _priority(finding, situation))
    crowded_out = [(each, situation.records.get(each.key)) for each in suspects[room:]]
    return [
        *(Entry(f.key, record, None) for f, record in crowded_out if record and _dispensable(f, record)),
        *(_suspect(finding, situation) for finding in suspects[:room]),
        *sorted(others, key=lambda entry: entry.status is None or entry.status.state in CLOSED),
    ]


def describe(old: Status, finding: Finding, state: State, now: datetime, message: str = "") -> Status:
    fingerprints = finding.scope.fingerprints
    still_covered = old.covered_by and set(old.covered_by) <= set(fingerprints)
    return replace(
        moved(old, state, message or finding.verdict.message, now, finding.verdict.reason.value),
        machine=finding.vm.machine_name,
        size=finding.vm.size,
        covered_by=old.covered_by if still_covered else fingerprints[:_MOST_FINGERPRINTS],
    )


def moved(old: Status, state: State, message: str, now: datetime, reason: str = "") -> Status:
    reason = reason or old.reason
    since = old.since if (old.state, old.reason) == (state, reason) and old.since else format_time(now)
    return replace(
        old, state=state.value, reason=reason, message=message, since=since, orphan_since=None, due_at=None
    )


def _priority(finding: Finding, situation: Situation) -> tuple[bool, bool, bool, Key]:
    record = situation.records.get(finding.key)
    return not finding.approved, finding.verdict.kind != ORPHAN, not record or record.closed, finding.key


def _dispensable(finding: Finding, record: Record) -> bool:
    return not record.closed and not finding.approved and not record.status.attempts


def _suspect(finding: Finding, situation: Situation) -> Entry:
    key, now = finding.key, situation.now
    record = situation.records.get(key)
    old = record.status if record else Status()
    end_approval = record is not None and record.spec.approved_at is not None and not finding.approved
    if key in situation.due and record and record.suspect:
        # The deletion rewrites the rest in a moment, or its failure is the news.
        status = _timed(old, situation.waits[key], due=old.due_at is not None) if old.orphan_since else old
    elif situation.blocked:
        status = describe(
            old, finding, State.HELD, now, f"{finding.verdict.message}{BLOCKED}{situation.blocked}"
        )
    elif finding.verdict.kind != ORPHAN:
        status = describe(old, finding, State.HELD, now)
    else:
        waiting = situation.approval_only and not finding.approved
        status = describe(old, finding, State.AWAITING_APPROVAL if waiting else State.PENDING, now)
        status = _timed(status, situation.waits[key], due=not waiting)
    return Entry(key, record, status, finding.vm.provider_id, end_approval)


def _timed(status: Status, wait: Wait, *, due: bool) -> Status:
    return replace(
        status, orphan_since=format_time(wait.since), due_at=format_time(wait.until) if due else None
    )


def _kept(record: Record, finding: Finding, now: datetime) -> Status | None:
    if finding.verdict.reason == Reason.DELETING and not record.closed:
        if _by_us(record, now):
            return _vanished(record, now)
        return describe(record.status, finding, State.HELD, now)  # on some clouds a stop looks the same
    if record.spared(now):
        return describe(record.status, finding, State.KEPT, now)
    if record.closed:
        return _until_expired(record, now)
    return describe(record.status, finding, State.RECLAIMED, now)


def _absent(record: Record, situation: Situation) -> Status | None:
    if record.closed:
        # With a failed scope we cannot tell that a spared VM is still gone.
        unsure = record.spared(situation.now) and not situation.all_listed
        return record.status if unsure else _until_expired(record, situation.now)
    if record.key in situation.gone:
        return _vanished(record, situation.now)
    if not situation.all_listed:
        return replace(record.status, orphan_since=None, due_at=None)
    message = "no class covers it any more; delete the VM yourself unless its cluster moved, then this record"
    return moved(record.status, State.UNREACHABLE, message, situation.now)


def _by_us(record: Record, now: datetime) -> bool:
    return record.status.state == State.DELETING or record.attempted_lately(now)


def _vanished(record: Record, now: datetime) -> Status:
    if _by_us(record, now):
        return moved(
            record.status, State.DELETED, "it went after a deletion whose success was not recorded", now
        )
    return moved(record.status, State.GONE, "something else deleted it", now)


def _until_expired(record: Record, now: datetime) -> Status | None:
    return None if record.unchanged_for(RETENTION, now) else record.status
