"""A person keeps a VM, ends a keep, or restores a quarantined VM.

A keep is written first, and then all clusters' records of the VM are read. A worker records its attempt
first and then reads the keeps. So at least one of the two sees the other.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from typing import Any

import msgspec

from mcm.api.orphan_vm import STOPPED_BY_MCM, OrphanVM, OrphanVMStatus, Signature, State, record_name
from mcm.api.signatures import FOREVER, SignedRecord, Verb
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview, Presence
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.judging.verdicts import KEPT_MESSAGE, Reason
from mcm.controllers.orphans.recording.status import describe
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.driver import PowerState
from mcm.errors import Failure, Problem
from mcm.kube.api import Conflict, Forbidden
from mcm.kube.resources import ORPHAN_VMS
from mcm.safety.executor import Executor
from mcm.sources.base import Cluster
from mcm.sources.vm_records import read_records_of
from mcm.text import format_time, parse_time, round_up


@dataclass(frozen=True, slots=True)
class Kept:
    records: Sequence[SignedRecord]
    """One for each cluster in which the keep was written."""
    until: str | None
    stopped_by: Sequence[str]
    """The clusters whose controller has stopped the VM, and has not been asked to start it."""
    warnings: Sequence[Problem]

    @property
    def provider_id(self) -> str:
        return self.records[0].spec.provider_id


class Start(Enum):
    NOT_STOPPED_HERE = auto()
    """No record in reach says that mcm stopped the VM, and mcm starts no other VMs."""
    LEFT_TO_CONTROLLER = auto()
    DONE = auto()
    ACCEPTED = auto()
    """The cloud has accepted the start, but no listing shows the VM running yet."""
    FAILED = auto()
    """The request is stored, and the next controller that runs starts the VM."""


@dataclass(frozen=True, slots=True)
class Restored:
    kept: Kept
    start: Start
    problem: Problem | None = None
    """Why the start failed."""


def keep(requester: Requester, finder: RecordFinder, name: str, seconds: float | None = None) -> Kept:
    """Keep a VM, for good without `seconds`. Raises Failure if its deletion has begun in any cluster."""
    return _keep(requester, finder, name, seconds, Verb.KEEP)


def undo_keep(requester: Requester, finder: RecordFinder, name: str) -> list[SignedRecord]:
    def has_keep(record: OrphanVM) -> bool:
        return bool(record.spec.keep or record.spec.keep_until)

    records = finder.records_of(name, lambda each: has_keep(each) and not each.closed)
    if not (records := records or finder.records_of(name, has_keep)):
        raise Failure(f"VM {name}", f"is not kept in {finder.place}; `mcm status` shows what is")
    patch = {"keep": None, "keepUntil": None, "approvedAt": None}
    return [requester.write(each, requester.signature(Verb.UNDO_KEEP), lambda _: patch) for each in records]


def restore(
    requester: Requester, finder: RecordFinder, overview: Overview, name: str, seconds: float | None = None
) -> Restored:
    """Keep a VM, and have it started if mcm stopped it. Without a running controller, start it here."""
    kept = _keep(requester, finder, name, seconds, Verb.RESTORE)
    stopped = [each for each in kept.records if each.status.stop in STOPPED_BY_MCM]
    if not stopped:
        return Restored(kept, Start.NOT_STOPPED_HERE)
    if any(overview.controller(each.spec.cluster).presence == Presence.RUNNING for each in stopped):
        return Restored(kept, Start.LEFT_TO_CONTROLLER)
    try:
        _start(requester, finder, stopped[0])
    except Failure as failure:
        return Restored(kept, Start.FAILED, failure.problem)
    # The record goes on owing the start, so that a controller or a second restore repeats one that fails.
    for each in stopped:
        requester.write(each, requester.signature(Verb.START), lambda _: {})
    with suppress(Failure):
        states = {each.vm.state for _, each in finder.listed(kept.provider_id)}
        if requester.dry_run or states == {PowerState.RUNNING}:
            return Restored(kept, Start.DONE)
    return Restored(kept, Start.ACCEPTED)


def _start(requester: Requester, finder: RecordFinder, record: OrphanVM) -> None:
    listed = (each for _, each in finder.listed(record.spec.provider_id))
    finding = next((each for each in listed if each.key == record.key and not each.vm.deleting), None)
    if finding is None:
        raise Failure(f"VM {record.spec.provider_id}", "is being deleted or was re-created; check the cloud")
    if not requester.dry_run:
        finder.calls.admit(finding.binding)
        Executor(finder.calls).start(finding.listed)


def _keep(requester: Requester, finder: RecordFinder, name: str, seconds: float | None, verb: Verb) -> Kept:
    now = requester.connection.clock.now()
    until = format_time(round_up(now + timedelta(seconds=seconds))) if seconds else None
    signature = requester.signature(verb, until or FOREVER)

    before = finder.records_of(name, lambda each: not each.closed)
    warnings = [warning for each in before if (warning := _shortened_keep(each, until))]
    records = [_write(requester, each, signature) for each in before]
    if not records:
        records = [_create(requester, *each, signature) for each in finder.listed(name)]
        if deleted := [each for each in finder.deleted(name) if each.key != records[0].key]:
            other = f"{deleted[-1].spec.provider_id} was deleted at {deleted[-1].status.since}"
            warnings.append(Problem(f"VM {name}", f"{other}; the keep is for another VM of this name"))
    elif (first := records[0]).spec.uid not in first.spec.vm_id and name != first.metadata.name:
        # The record may be of an earlier VM of this name, and the person means the one that runs now.
        try:
            listed = finder.listed(first.spec.provider_id)
        except Failure as failure:
            doubt = f"{failure.problem.message}. If the VM was re-created lately, the new one is not kept"
            warnings.append(Problem(failure.problem.object, doubt))
        else:
            have = {(each.spec.cluster, each.key) for each in records}
            records += [
                _create(requester, c, each, signature) for c, each in listed if (c.name, each.key) not in have
            ]
            records = [each for each in records if any(each.key == vm.key for _, vm in listed)]

    vm, keys = f"VM {records[0].spec.provider_id}", {each.key for each in records}
    others, unseen = _read_other_records(requester, records)
    everywhere = [*records, *(each for each in others if each.key in keys or not each.closed)]
    for each in everywhere:
        if each.status.state in (State.DELETING, State.DELETED):
            marked = "cannot be kept, because" if requester.dry_run else "is marked as kept, but"
            raise Failure(
                vm, f"{marked} its deletion had begun in cluster {each.spec.cluster}; check the cloud"
            )
    if any(each.attempted_lately(now) for each in everywhere):
        warnings.append(Problem(vm, "a deletion that failed may still take effect; check the cloud"))
    if unseen:
        warnings.append(Problem(vm, f"another namespace may list it too, and may be deleting it ({unseen})"))
    not_restored = everywhere[len(records) :] if verb == Verb.RESTORE else everywhere
    stopped_by = {
        each.spec.cluster
        for each in not_restored
        if each.status.stop in STOPPED_BY_MCM and not each.spec.restore_at
    }
    return Kept(records, until, sorted(stopped_by), warnings)


def _shortened_keep(record: SignedRecord, until: str | None) -> Problem | None:
    """A warning if the new keep ends before the one that it replaces, which may be somebody else's."""
    if (end := parse_time(until)) is None or not record.is_kept(end):
        return None
    keeper = record.keeper()
    length = "for good" if record.spec.keep else f"until {record.spec.keep_until}"
    who = f" by {keeper.user}" if keeper and keeper.user else ""
    why = f" ({keeper.reason})" if keeper and keeper.reason else ""
    return Problem(f"VM {record.spec.provider_id}", f"it was kept {length}{who}{why}; this keep ends sooner")


def _read_other_records(
    requester: Requester, ours: Sequence[OrphanVM]
) -> tuple[list[OrphanVM], Problem | None]:
    """Other clusters' records of the VM, and why those of other namespaces could not be read."""
    control, keys = requester.connection.control, {each.key for each in ours}
    refused = None
    try:
        try:
            found = read_records_of(control, keys)
        except Forbidden as refusal:
            refused, names = refusal.problem, {key[:2] for key in keys}
            in_namespace = control.list(ORPHAN_VMS, OrphanVM, requester.connection.namespace).items
            found = [each for each in in_namespace if each.key[:2] in names]
    except Failure as failure:
        cause = f"is marked as kept, but it is not known whether its deletion had begun ({failure})"
        raise Failure(f"VM {ours[0].spec.provider_id}", f"{cause}; run the command again") from None
    written = {(each.spec.cluster, each.key) for each in ours}
    return [each for each in found if (each.spec.cluster, each.key) not in written], refused


def _spec(signature: Signature) -> dict[str, Any]:
    until = None if signature.value == FOREVER else signature.value
    return {"keep": None if until else True, "keepUntil": until, "approvedAt": None}


def _write(requester: Requester, record: SignedRecord, signature: Signature) -> SignedRecord:
    def change(current: SignedRecord) -> dict[str, Any]:
        start = signature.verb == Verb.RESTORE and current.status.stop in STOPPED_BY_MCM
        return {**_spec(signature), "restoreAt": signature.at} if start else _spec(signature)

    return requester.write(record, signature, change)


def _create(requester: Requester, cluster: Cluster, finding: Finding, signature: Signature) -> SignedRecord:
    """Write the keep of a VM that had no open record."""
    clock, client, name = requester.connection.clock, requester.client, record_name(finding.key)
    status = describe(OrphanVMStatus(), finding, State.KEPT, clock.now(), KEPT_MESSAGE)
    status = msgspec.structs.replace(status, reason=Reason.PROTECTED.value, last_signed=str(signature))
    store = OrphanVMStore(client, clock, cluster.name, cluster.namespace)
    try:
        spec = {name: value for name, value in _spec(signature).items() if value} | {"requests": [signature]}
        created = store.create(finding.key, finding.vm.provider_id, status, spec)
    except Conflict:
        return _write(requester, client.get(ORPHAN_VMS, SignedRecord, name, cluster.namespace), signature)
    record = msgspec.convert(msgspec.to_builtins(created), SignedRecord)
    requester.announce_request(record, signature)
    return record
