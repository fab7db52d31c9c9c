"""Reads and writes a cluster's OrphanVM objects."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog

from mcm.api import migration
from mcm.api.orphan_vm import (
    CLUSTER_LABEL,
    VM_LABEL,
    OrphanVM,
    OrphanVMStatus,
    State,
    cluster_label,
    record_name,
    vm_label,
)
from mcm.controllers.orphans.recording.plan import Entry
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
_WARNINGS = frozenset((State.HELD, State.STOP_FAILED, State.DELETE_FAILED, State.UNREACHABLE))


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


class OrphanVMStore:
    def __init__(
        self, client: Client, clock: Clock, cluster: str, namespace: str, *, required: bool = True
    ) -> None:
        """Unless the store is `required`, a cluster without our CRD has an empty one."""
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

    def read_everywhere(self, everywhere: Reader, keys: Collection[Key] | None) -> list[OrphanVM]:
        """Read every cluster's records of these VMs; with None, of all VMs."""
        try:
            if keys is None:
                return list(everywhere.list(ORPHAN_VMS, OrphanVM).items)
            return read_records_of(everywhere, keys)
        except NotInstalled:
            if self._required:
                raise
            return []

    def create(
        self, key: Key, provider_id: str, status: OrphanVMStatus, spec: Mapping[str, Any] | None = None
    ) -> OrphanVM:
        identity = {"provider": key.provider, "providerID": provider_id, "vmID": key.vm_id, "uid": key.uid}
        body = {
            "metadata": {
                "name": record_name(key),
                "labels": {CLUSTER_LABEL: cluster_label(self._cluster), VM_LABEL: vm_label(key)},
            },
            "spec": {"cluster": self._cluster, **identity, **(spec or {})},
            "status": _changes(OrphanVMStatus(), status),
        }
        return msgspec.convert(self._client.create(ORPHAN_VMS, body, self._namespace), OrphanVM)

    def update(
        self, record: OrphanVM, status: OrphanVMStatus, *, end_approval: bool = False, force: bool = False
    ) -> OrphanVM:
        """Write the fields that differ from the record's, and with them a conversion that is not stored yet.

        Unless `force` is set, it raises Conflict if anybody has edited the record since it was read.
        """
        approval = None if end_approval else record.spec.approved_at
        status = msgspec.structs.replace(
            status, record_uid=record.metadata.uid, last_approval=approval or status.last_approval
        )
        patch = {
            "metadata": {"labels": {VM_LABEL: vm_label(record.key)}},
            "spec": _changes(record.stored.spec, record.spec_after(status, end_approval=end_approval)),
            "status": _changes(record.stored.status, status),
        }
        if record.unconverted:
            patch["metadata"]["annotations"] = dict.fromkeys(migration.ANNOTATIONS)
        version = "" if force else record.metadata.resource_version
        stored = self._client.patch(ORPHAN_VMS, record.metadata.name, patch, self._namespace, version=version)
        return msgspec.convert(stored, OrphanVM)

    def apply(self, entries: Iterable[Entry]) -> Written:
        """Write the entries that change something. One that fails does not stop the others."""
        written: dict[Key, OrphanVM] = {}
        problems: list[Problem] = []
        failed_creates = outages = 0
        for entry in (each for each in entries if each.changes):
            key, record, status = entry.key, entry.record, entry.status
            if not record and failed_creates >= _MAX_FAILED_CREATES:
                continue
            if problems and record and record.suspect and status and status.state == State.RECLAIMED:
                # While this record is open it restarts all grace periods, including those not written.
                status = msgspec.structs.replace(record.status, orphan_since=None, due_at=None)
            try:
                if record and status:
                    written[key] = self.update(record, status, end_approval=entry.end_approval)
                elif status:
                    written[key] = self.create(key, entry.provider_id, status)
                    failed_creates = 0
                elif record:
                    version = record.metadata.resource_version
                    self._client.delete(ORPHAN_VMS, record.metadata.name, self._namespace, version=version)
            except Failure as failure:
                problems.append(failure.problem)
                failed_creates += record is None and not isinstance(failure, Conflict)  # as with a full quota
                outages += isinstance(failure, Unreachable)
                if outages == _MAX_OUTAGES or isinstance(failure, NotInstalled):  # the rest would fail too
                    break
        return Written(written, tuple(problems[:_MAX_PROBLEMS]))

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


def _changes(old: msgspec.Struct, new: msgspec.Struct) -> dict[str, Any]:
    before = msgspec.to_builtins(old)
    return {name: value for name, value in msgspec.to_builtins(new).items() if value != before[name]}
