"""Reads and writes a cluster's OrphanVM objects."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog

from mcm.api.orphan_vm import (
    CLUSTER_LABEL,
    VM_LABEL,
    Notes,
    OrphanVM,
    State,
    Status,
    cluster_label,
    record_name,
    vm_label,
)
from mcm.controllers.orphans.plan import Entry
from mcm.errors import Failure, Problem
from mcm.kube.api import Client, Conflict, Identity, NotInstalled, Reader, Unreachable
from mcm.kube.events import Events
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Key
from mcm.runtime.clock import Clock
from mcm.sources.vm_records import read_records_of

EVENT_BURST = 100
"""Beyond this, a mass leak's changes of state are in the records and the log, but not all are Events."""
_MAX_PROBLEMS = 10
_MAX_FAILED_CREATES = 10
_MAX_OUTAGES = 3
_WARNINGS = frozenset((State.HELD, State.DELETE_FAILED, State.UNREACHABLE))


def read_records(reader: Reader, cluster: str, namespace: str) -> dict[Key, OrphanVM]:
    labels = f"{CLUSTER_LABEL}={cluster_label(cluster)}"
    records = reader.list(ORPHAN_VMS, OrphanVM, namespace, labels=labels).items
    # Only a person can make a second record of one VM. If either holds a keep, that one counts.
    ranked = sorted(records, key=lambda each: bool(each.spec.keep or each.spec.keep_until))
    return {record.key: record for record in ranked}


@dataclass(frozen=True, slots=True)
class Written:
    """The result of applying a plan."""

    records: Mapping[Key, OrphanVM]
    problems: tuple[Problem, ...] = ()
    withheld: Set[Key] = frozenset()
    """VMs that a person acted on, and that must wait because the others' wait could not be recorded."""


class OrphanVMStore:
    def __init__(
        self, client: Client, clock: Clock, cluster: str, namespace: str, *, required: bool = True
    ) -> None:
        """Unless the ledger is `required`, a cluster without our CRD has an empty one."""
        self._required = required
        self._client, self._cluster, self._namespace = client, cluster, namespace
        self._events = Events(client, clock, burst=EVENT_BURST)

    def read(self) -> dict[Key, OrphanVM]:
        try:
            return read_records(self._client, self._cluster, self._namespace)
        except NotInstalled:
            if self._required:
                raise
            return {}

    def read_everywhere(self, everywhere: Reader, keys: Collection[Key]) -> list[OrphanVM]:
        """Read every cluster's records of these VMs."""
        try:
            return read_records_of(everywhere, keys)
        except NotInstalled:
            if self._required:
                raise
            return []

    def create(
        self,
        key: Key,
        provider_id: str,
        status: Status,
        spec: Mapping[str, Any] | None = None,
        annotations: Mapping[str, str | None] | None = None,
    ) -> OrphanVM:
        identity = {"provider": key.provider, "providerID": provider_id, "vmID": key.vm_id, "uid": key.uid}
        body = {
            "metadata": {
                "name": record_name(key),
                "labels": {CLUSTER_LABEL: cluster_label(self._cluster), VM_LABEL: vm_label(key)},
                "annotations": _without_none(annotations or {}),
            },
            "spec": {"cluster": self._cluster, **identity, **_without_none(spec or {})},
            "status": _without_none(msgspec.to_builtins(status)),
        }
        return msgspec.convert(self._client.create(ORPHAN_VMS, body, self._namespace), OrphanVM)

    def update(
        self,
        record: OrphanVM,
        status: Status | None,
        notes: Notes,
        *,
        end_approval: bool = False,
        force: bool = False,
    ) -> OrphanVM:
        """Write the status, if given, and the notes that differ from the record's.

        Unless `force` is set, it raises Conflict if anybody has edited the record since it was read.
        """
        before = msgspec.to_builtins(record.notes)
        changed = {name: value for name, value in msgspec.to_builtins(notes).items() if value != before[name]}
        patch: dict[str, Any] = {
            "metadata": {"labels": {VM_LABEL: vm_label(record.key)}, "annotations": changed}
        }
        if status:
            patch["status"] = status
        if end_approval:
            patch["spec"] = {"approvedAt": None}
        version = "" if force else record.metadata.resource_version
        stored = self._client.patch(ORPHAN_VMS, record.metadata.name, patch, self._namespace, version=version)
        return msgspec.convert(stored, OrphanVM)

    def apply(self, entries: Iterable[Entry], acted_on: Set[Key] = frozenset()) -> Written:
        """Write the entries that change something. One that fails does not stop the others.

        The records in `acted_on` are written only once all VMs that start to wait for a person say so.
        Until then, a later process must be able to see that a person acted.
        """
        changes = [each for each in entries if each.changes]
        unwritten_waits = {each.key for each in changes if each.starts_waiting} - acted_on
        changes.sort(key=lambda each: each.key not in unwritten_waits)
        written: dict[Key, OrphanVM] = {}
        problems: list[Problem] = []
        failed_creates = outages = 0
        for entry in changes:
            key, record, status, notes = entry.key, entry.record, entry.status, entry.notes
            if key in acted_on and unwritten_waits:
                continue
            if not record and failed_creates >= _MAX_FAILED_CREATES:
                continue
            if problems and record and record.suspect and status and status.state == State.RECLAIMED:
                # While this record is open it restarts all grace periods, including those not written.
                status = msgspec.structs.replace(record.status, orphan_since=None, due_at=None)
            try:
                if record and status:
                    written[key] = self.update(record, status, notes, end_approval=entry.end_approval)
                elif status:
                    written[key] = self.create(
                        key, entry.provider_id, status, None, msgspec.to_builtins(notes)
                    )
                    failed_creates = 0
                elif record:
                    version = record.metadata.resource_version
                    self._client.delete(ORPHAN_VMS, record.metadata.name, self._namespace, version=version)
            except Failure as failure:
                problems.append(failure.problem)
                failed_creates += record is None and not isinstance(failure, Conflict)  # as with a full quota
                outages += isinstance(failure, Unreachable)
                if outages == _MAX_OUTAGES:  # the rest would fail too, each after its time-out
                    break
            else:
                unwritten_waits.discard(key)
        withheld = acted_on if unwritten_waits else frozenset()
        return Written(written, tuple(problems[:_MAX_PROBLEMS]), withheld)

    def announce(self, record: OrphanVM, note: str = "") -> bool:
        """Log the record's new state and emit its Event. Returns False if the Event failed."""
        status = record.status
        structlog.get_logger().info(
            "recorded",
            vm=record.spec.provider_id,
            machine=status.machine,
            state=status.state,
            reason=status.reason,
            message=status.message,
        )
        return self.emit(record, status.state, status.message + (f" ({note})" if note else ""))

    def emit(self, record: OrphanVM, reason: str, message: str) -> bool:
        about = msgspec.convert(record.metadata, Identity, from_attributes=True)
        message = f"{record.spec.provider_id}: {message}"
        return self._events.emit(ORPHAN_VMS, about, reason, message, warning=reason in _WARNINGS)


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
