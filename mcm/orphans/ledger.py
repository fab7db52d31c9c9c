"""Reads and writes a cluster's OrphanVM objects."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import msgspec
import structlog

from mcm.errors import Failure, Problem
from mcm.immutable import digest
from mcm.kube.api import Client, Conflict, Forbidden, Identity, NotInstalled, Reader, Unreachable
from mcm.kube.events import Events
from mcm.kube.resources import ORPHAN_VMS
from mcm.orphans.plan import Entry
from mcm.orphans.records import Key, Record, State, Status
from mcm.runtime.clock import Clock

CLUSTER_LABEL = "safety.mcm.internal/cluster"
_MOST_PROBLEMS = 10
_WARNINGS = frozenset((State.HELD, State.DELETE_FAILED, State.UNREACHABLE))


def read_records(reader: Reader, cluster: str, namespace: str) -> dict[Key, Record]:
    records = reader.list(ORPHAN_VMS, Record, namespace, labels=f"{CLUSTER_LABEL}={_label(cluster)}").items
    # Only a person can make a second record of one VM. If either says keep, that one counts.
    ranked = sorted(records, key=lambda each: bool(each.spec.keep or each.spec.keep_until))
    return {record.key: record for record in ranked}


class Ledger:
    def __init__(
        self, client: Client, clock: Clock, cluster: str, namespace: str, *, required: bool = True
    ) -> None:
        """Unless it is `required`, a cluster without our CRD has an empty ledger."""
        self._required = required
        self._client, self._cluster, self._namespace = client, cluster, namespace
        self._events = Events(client, clock)

    def read(self) -> dict[Key, Record]:
        try:
            return read_records(self._client, self._cluster, self._namespace)
        except NotInstalled:
            if self._required:
                raise
            return {}

    def spared_anywhere(self, now: datetime) -> dict[Key, Record]:
        """Two clusters with the same tags each have a record of the VM, and a person keeps it in one."""
        try:
            records = self._client.list(ORPHAN_VMS, Record).items
        except (Forbidden, NotInstalled):
            return {}
        return {record.key: record for record in records if record.spared(now)}

    def create(
        self, key: Key, provider_id: str, status: Status, spec: Mapping[str, Any] | None = None
    ) -> Record:
        identity = {"provider": key.provider, "providerID": provider_id, "vmID": key.vm_id, "uid": key.uid}
        body = {
            "metadata": {"name": key.record_name, "labels": {CLUSTER_LABEL: _label(self._cluster)}},
            "spec": {"cluster": self._cluster, **identity, **(spec or {})},
            "status": {
                name: value for name, value in msgspec.to_builtins(status).items() if value is not None
            },
        }
        return msgspec.convert(self._client.create(ORPHAN_VMS, body, self._namespace), Record)

    def update(
        self, record: Record, status: Status, *, end_approval: bool = False, force: bool = False
    ) -> Record:
        """Unless `force`, raises Conflict if anybody has edited the record since it was read."""
        patch = {"status": status} | ({"spec": {"approvedAt": None}} if end_approval else {})
        version = "" if force else record.metadata.resource_version
        stored = self._client.patch(ORPHAN_VMS, record.metadata.name, patch, self._namespace, version=version)
        return msgspec.convert(stored, Record)

    def remove(self, record: Record) -> None:
        version = record.metadata.resource_version
        self._client.delete(ORPHAN_VMS, record.metadata.name, self._namespace, version=version)

    def apply(self, entries: Iterable[Entry]) -> tuple[dict[Key, Record], list[Problem]]:
        """The records that were written, and what failed."""
        written: dict[Key, Record] = {}
        problems: list[Problem] = []
        may_create = True
        for entry in (each for each in entries if each.changes):
            key, record, status = entry.key, entry.record, entry.status
            # While a false alarm is open it restarts all clocks, also those that we failed to restart.
            if problems and record and status and status.state == State.RECLAIMED:
                status = msgspec.structs.replace(record.status, orphan_since=None, due_at=None)
            try:
                if record and status:
                    written[key] = self.update(record, status, end_approval=entry.end_approval)
                elif status and may_create:
                    written[key] = self.create(key, entry.provider_id, status)
                elif record:
                    self.remove(record)
            except Failure as failure:
                problems.append(failure.problem)
                if isinstance(failure, Unreachable):  # so would the rest be, each after its time-out
                    break
                may_create &= record is not None or isinstance(failure, Conflict)  # say, a full quota
        return written, problems[:_MOST_PROBLEMS]

    def announce(self, record: Record, note: str = "") -> bool:
        """Logs the record's new state and emits its Event; False if that failed."""
        status, about = record.status, msgspec.convert(record.metadata, Identity, from_attributes=True)
        structlog.get_logger().info(
            "recorded",
            vm=record.spec.provider_id,
            machine=status.machine,
            state=status.state,
            reason=status.reason,
            message=status.message,
        )
        message = f"{record.spec.provider_id}: {status.message}" + (f" ({note})" if note else "")
        return self._events.emit(ORPHAN_VMS, about, status.state, message, warning=status.state in _WARNINGS)


def _label(cluster: str) -> str:
    # A namespace has no dot, so `a/b` cannot collide with one.
    value = cluster.replace("/", ".")
    return value if len(value) <= 63 else f"{value[:52]}-{digest(cluster)[:10]}"
