"""A person approves the deletion of VMs, or takes that back. The controller does the deleting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any

import msgspec

from mcm.api.orphan_vm import OrphanVM, State
from mcm.api.signatures import SignedRecord, Verb
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.errors import Failure

_NEW_DOUBTS = (Reason.LOOKALIKE, Reason.RESTARTED)
"""An approval lifts these holds, so the person must have seen them."""


class Outlook(Enum):
    """What an approved VM still waits for."""

    NOTHING = auto()
    CORDON = auto()
    READABLE_PROVIDER_ID = auto()
    RESUME = auto()
    END_OF_BLOCK = auto()
    RETRY = auto()
    QUARANTINE = auto()
    END_OF_QUARANTINE = auto()


@dataclass(frozen=True, slots=True)
class Selection:
    """The records to approve, and what the person should know first."""

    records: Sequence[SignedRecord]
    breakers: Mapping[str, str]
    """The breaker's message, for each of their clusters in which it has tripped."""
    unrecorded: Mapping[str, int]
    """For each cluster, how many suspects have no record and so cannot be approved yet."""
    ends_quarantine: Sequence[SignedRecord]
    """The records whose quarantine nobody asked for, so that the approval ends it."""


@dataclass(frozen=True, slots=True)
class Approved:
    record: SignedRecord
    outlook: Outlook
    lifted: Reason | None
    """The Lookalike or Restarted hold that the approval lifts."""


def needs_approval(record: OrphanVM, now: datetime) -> bool:
    """Whether `mcm approve --all` would take this record.

    It leaves out an orphan that goes by itself, whose grace period and quarantine an approval would skip.
    """
    status = record.status
    goes_by_itself = status.reason in (Reason.NO_MACHINE, Reason.SUPERSEDED) and not status.needs_approval
    waiting = record.suspect and status.state != State.DELETING and not goes_by_itself
    return waiting and not record.is_kept(now) and not record.is_approved(now)


def select(finder: RecordFinder, overview: Overview, names: Sequence[str], now: datetime) -> Selection:
    """Find the named VMs, or without names all that wait. Raises Failure if any name cannot be approved."""
    if names:
        named = (record for name in names for record in _find_named(finder, name, now))
        records = list({each.metadata.uid: each for each in named}.values())
    else:
        records = [each for each in finder.records if needs_approval(each, now)]
    clusters = sorted({each.spec.cluster for each in records})
    breakers = {cluster: overview.breaker(cluster) for cluster in clusters}
    unrecorded = {} if names else {c: n for c in overview.guarded if (n := overview.status(c).unrecorded)}
    tripped = {cluster: text for cluster, text in breakers.items() if text}
    ends = [each for each in records if each.quarantined and not _stays_quarantined(each, overview)]
    return Selection(records, tripped, unrecorded, ends)


def approve(requester: Requester, overview: Overview, seen: SignedRecord) -> Approved:
    """Approve a record as the person saw it. Raises Failure if it has changed in a way that matters."""
    now, vm = requester.connection.clock.now(), f"VM {seen.spec.provider_id}"
    signature = requester.signature(Verb.APPROVE)
    signature = msgspec.structs.replace(signature, value=signature.at)

    def change(current: SignedRecord) -> dict[str, Any]:
        if not current.suspect or current.is_kept(now):
            raise Failure(vm, "was kept or closed meanwhile, so it is not approved")
        if current.status.reason in _NEW_DOUBTS and current.status.reason != seen.status.reason:
            raise Failure(vm, f"is not approved, because of a new hold: {current.status.message}")
        if current.restored:
            raise Failure(vm, "has a record from a backup; approve it after the controller's next pass")
        return {"approvedAt": signature.at}

    record = requester.write(seen, signature, change)
    lifted = Reason(record.status.reason) if record.status.reason in _NEW_DOUBTS else None
    return Approved(record, _outlook(record, overview), lifted)


def undo_approval(requester: Requester, finder: RecordFinder, name: str) -> list[SignedRecord]:
    """Take a VM's approval back. Raises Failure if it has none, or if its deletion has begun."""
    records = finder.records_of(name, lambda each: each.spec.approved_at is not None and not each.closed)
    if not records:
        states = sorted({each.status.state for each in finder.matching(name)})
        now = f"it is {' and '.join(states)}" if states else "`mcm status` shows which VMs have one"
        raise Failure(f"VM {name}", f"has no approval in {finder.place}; {now}")
    signature = requester.signature(Verb.UNDO_APPROVE)
    undone = [requester.write(each, signature, lambda _: {"approvedAt": None}) for each in records]
    if any(each.status.state in (State.DELETING, State.DELETED) for each in undone):
        raise Failure(f"VM {name}", "is no longer approved, but its deletion had begun; check the cloud")
    return undone


def _find_named(finder: RecordFinder, name: str, now: datetime) -> list[SignedRecord]:
    vm, records = f"VM {name}", finder.records_of(name, lambda each: not each.closed)
    if not records:
        if closed := finder.matching(name):
            raise Failure(vm, f"needs no approval: it is {closed[0].status.state}")
        advice = "only suspects have one, so check the name and the namespace with `mcm status -A`"
        raise Failure(vm, f"has no OrphanVM in {finder.place}; {advice}")
    if len(records) > 1:
        choices = " or ".join(f"{each.metadata.name} in {each.spec.cluster}" for each in records[:5])
        raise Failure(vm, f"could be {choices}; name one record, and its namespace with -n")
    (record,) = records
    if record.is_kept(now):
        raise Failure(vm, f"is kept; end that first with `mcm keep --undo {record.metadata.name}`")
    if not record.suspect:
        raise Failure(vm, f"cannot be approved while it is {record.status.state}: {record.status.message}")
    return records


def _quarantines_approved_vms(cluster: str, overview: Overview) -> bool:
    guarded = overview.status(cluster)
    return bool(guarded.quarantine) and not guarded.default_quarantine


def _stays_quarantined(record: OrphanVM, overview: Overview) -> bool:
    return _quarantines_approved_vms(record.spec.cluster, overview) or not record.status.default_quarantine


def _outlook(record: OrphanVM, overview: Overview) -> Outlook:
    status, cluster = record.status, record.spec.cluster
    quarantine = _quarantines_approved_vms(cluster, overview)
    in_quarantine = status.state == State.QUARANTINED and _stays_quarantined(record, overview)
    waits = (
        (Outlook.RESUME, overview.pause(cluster)),
        (Outlook.CORDON, status.reason == Reason.LIVE_NODE),
        (Outlook.READABLE_PROVIDER_ID, status.reason == Reason.UNKNOWN_PROVIDER_ID),
        (Outlook.END_OF_BLOCK, overview.blocked(cluster) or status.reason == Reason.DELETING),
        (
            Outlook.RETRY,
            status.state == State.DELETE_FAILED or (quarantine and status.state == State.STOP_FAILED),
        ),
        (Outlook.END_OF_QUARANTINE, in_quarantine),
        (Outlook.QUARANTINE, quarantine),
    )
    return next((outlook for outlook, applies in waits if applies), Outlook.NOTHING)
