"""Says what the locks cover, in metrics and in `status.locks` of the cluster's GuardedCluster."""

from contextlib import suppress

from mcm.api.guarded_cluster import LockCounts, guarded_name, read_guarded_cluster
from mcm.controllers.base import Context
from mcm.controllers.locks.rules import ClusterState, LockMode
from mcm.controllers.locks.table import LOCKED, OURS_OR_MAYBE, LockTable
from mcm.driver import Lock
from mcm.kube.api import Conflict
from mcm.kube.resources import GUARDED_CLUSTERS


class Coverage:
    def __init__(self, context: Context, table: LockTable, mode: LockMode) -> None:
        self._context, self._table, self._mode = context, table, mode
        self._published: LockCounts | None = None
        gauge = context.metrics.gauge
        self._vms = gauge("vm_locks", "VMs that are locked, or should be and are not.", ("state",))
        self._waiting = gauge("terminating_machines_locked", "Terminating Machines whose VM is still locked.")
        self.listing_errors = gauge("lock_listing_errors", "Failures in the last listing of VMs and locks.")

    def measure(self, state: ClusterState) -> LockCounts:
        """Count the VMs, and set the metrics. A person's lock counts, as it holds against Gardener too."""
        locked = unlocked = unlockable = 0
        waiting = set()
        for entry in self._table.entries().values():
            if entry.lock in LOCKED | OURS_OR_MAYBE and (machine := state.terminating_machine(entry.listed)):
                waiting.add(machine.name)
            if entry.lock in LOCKED:
                locked += 1
            elif state.cause_to_lock(entry.listed, self._mode):
                unlockable += entry.lock is Lock.UNSUPPORTED
                unlocked += entry.lock is not Lock.UNSUPPORTED
        for name, number in (("locked", locked), ("unlocked", unlocked), ("unlockable", unlockable)):
            self._vms.labels(name).set(number)
        self._waiting.set(len(waiting))
        return LockCounts(locked=locked, unlocked=unlocked, unlockable=unlockable, terminating=len(waiting))

    def doubt_status(self) -> None:
        """Have the next `publish` compare with the stored object, which a restore may have replaced."""
        self._published = None

    def publish(self, counts: LockCounts) -> None:
        """Write the counts if they differ from the stored ones. Raises Failure."""
        context, name = self._context, guarded_name(self._context.cluster)
        if counts == self._published or context.dry_run:
            return
        stored = read_guarded_cluster(context.control, context.cluster)
        if not stored:
            with suppress(Conflict):  # the collector has just created it
                body = {"metadata": {"name": name}, "spec": {"cluster": context.cluster}}
                context.control.create(GUARDED_CLUSTERS, body, context.namespace)
        if not stored or counts != stored.status.locks:
            patch = {"status": {"locks": counts}}
            context.control.patch(GUARDED_CLUSTERS, name, patch, context.namespace, status=True)
        self._published = counts
