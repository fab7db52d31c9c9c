"""One cluster's Machines and records as the watches have them. They justify a lock, but never an unlock."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from mcm.api.orphan_vm import PREFIX, Metadata, OrphanVM
from mcm.controllers.base import Context
from mcm.controllers.locks.rules import ClusterState
from mcm.controllers.locks.table import OURS_OR_MAYBE, LockTable
from mcm.kube.api import Conflict, Identity, NotFound, NotInstalled
from mcm.kube.resources import MACHINES, ORPHAN_VMS
from mcm.kube.watches import View
from mcm.model import Snapshot
from mcm.runtime.tasks import Tasks
from mcm.safety.vetoes import Evidence
from mcm.sources.gardener import WireMachine, to_machine

KEEP_LABEL = PREFIX + "locked-for-keep"
"""Under `--vm-locks=kept`, marks a record while its VM is locked for its keep.

A record with the label and without a keep shows that the keep has ended. One that was created anew, or
restored from before the keep, has no label and so shows nothing.
"""
REUSE_FOR = 1.0


class _LabelledMetadata(Metadata, frozen=True):
    labels: Mapping[str, str] = {}


class LabelledRecord(OrphanVM, frozen=True):
    metadata: _LabelledMetadata

    @property
    def locked_for_keep(self) -> bool:
        return KEEP_LABEL in self.metadata.labels


class WatchedCluster:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._machines: Callable[[], Sequence[WireMachine]] = tuple
        self._records: Callable[[], Sequence[LabelledRecord]] = tuple
        self._machine_view: View[WireMachine] | None = None
        self._synced: list[threading.Event] = []
        self._lock = threading.Lock()
        self._latest: tuple[float, ClusterState] | None = None

    def watch(self, tasks: Tasks, on_change: Callable[[OrphanVM | None], object]) -> None:
        """Follow the watches. `on_change` gets the record if it is one that was created or changed."""
        context, watches = self._context, self._context.control_watches

        def machine_changed(old: WireMachine | None, new: WireMachine | None) -> None:
            if old is None or new is None or to_machine(old) != to_machine(new):
                self._forget_state()
                on_change(None)

        def record_changed(old: OrphanVM | None, new: OrphanVM | None) -> None:
            self._forget_state()
            on_change(new)

        machines = watches.subscribe(tasks, MACHINES, WireMachine, machine_changed, context.namespace)
        self._machine_view, self._machines, self._synced = machines, machines.items, [machines.synced]
        if not context.dry_run or context.control.find(ORPHAN_VMS.group, ORPHAN_VMS.kind):
            into: type[Any] = LabelledRecord  # its metadata has an Identity's fields, but is none
            records = watches.subscribe(tasks, ORPHAN_VMS, into, record_changed, context.namespace)
            self._records = records.items
            self._synced.append(records.synced)
        self._forget_state()

    def read(self) -> None:
        """Read the cluster in place of the watches, for a single run. Raises Failure."""
        control, namespace = self._context.control, self._context.namespace
        machines = control.list(MACHINES, WireMachine, namespace).items
        self._machines, self._latest = lambda: machines, None
        try:
            records = control.list(ORPHAN_VMS, LabelledRecord, namespace).items
            self._records = lambda: records
        except NotInstalled:
            if not self._context.dry_run:
                raise

    @property
    def synced(self) -> bool:
        return all(each.is_set() for each in self._synced)

    @property
    def has_machines(self) -> bool:
        """Whether the first list of Machines has arrived."""
        return self._machine_view is None or self._machine_view.synced.is_set()

    def records(self) -> list[LabelledRecord]:
        return [each for each in self._records() if each.spec.cluster == self._context.cluster]

    def update_keep_labels(self, table: LockTable) -> None:
        """Label the kept records, and unlabel those whose VM has been unlocked. Raises Failure."""
        now, control = self._context.clock.now(), self._context.control
        for record in self.records():
            kept, entry = record.is_kept(now), table.get(record.key)
            if entry is None or kept == record.locked_for_keep or (not kept and entry.lock in OURS_OR_MAYBE):
                continue
            patch, meta = {"metadata": {"labels": {KEEP_LABEL: "true" if kept else None}}}, record.metadata
            with suppress(Conflict, NotFound):  # the watch brings the change, and with it another try
                control.patch(ORPHAN_VMS, meta.name, patch, meta.namespace, version=meta.resource_version)

    def identity_of(self, machine: str) -> Identity:
        namespace = self._context.namespace
        stored = self._machine_view.get(machine, namespace) if self._machine_view else None
        return stored.metadata if stored else Identity(machine, namespace)

    def state(self) -> ClusterState:
        """The latest state. It is reused briefly, because every lock call asks for it."""
        clock = self._context.clock
        with self._lock:
            now = clock.monotonic()
            if self._latest is None or now - self._latest[0] >= REUSE_FOR:
                snapshot = Snapshot(machines=tuple(map(to_machine, self._machines())), nodes=None)
                self._latest = (
                    now,
                    ClusterState(Evidence(now=clock.now(), snapshot=snapshot, records=self.records())),
                )
            return self._latest[1]

    def _forget_state(self) -> None:
        with self._lock:
            self._latest = None
