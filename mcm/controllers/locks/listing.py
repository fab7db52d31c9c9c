"""Lists the cloud into the table: each period, and sooner for a Machine or a keep whose VM is not in it."""

from collections.abc import Callable, Hashable, Iterable

import structlog

from mcm.cloud.calls import CloudCalls
from mcm.cloud.listing import list_cloud
from mcm.cloud.locks import can_lock, list_vms_with_locks
from mcm.controllers.locks.rules import ClusterState, LockMode
from mcm.controllers.locks.table import Entry, LockTable
from mcm.errors import Problem
from mcm.model import CRASH_LOOP_BACK_OFF, ClusterListing
from mcm.runtime.clock import Clock
from mcm.sources.base import Cluster

LISTING_GAP = 5.0
"""The least time between two listings. All Machines that appear in it share one."""


class Lister:
    def __init__(
        self,
        cluster: Cluster,
        calls: CloudCalls,
        table: LockTable,
        clock: Clock,
        on_uncovered: Callable[[Iterable[Entry]], object],
    ) -> None:
        """`on_uncovered` gets the VMs that a listing lacks because no class covers their scope any more."""
        self._on_uncovered = on_uncovered
        self._cluster, self._calls, self._table, self._clock = cluster, calls, table, clock
        self._began = float("-inf")
        self._under_way = False
        self._missing_since: dict[Hashable, float] = {}
        self._without_locks: set[str] = set()
        self.complete = False
        """Whether the last listing showed every VM with its lock."""
        self.has_scopes = False

    def list(self) -> tuple[Problem, ...]:
        """Make one listing. Returns what failed."""
        self._began, self._under_way = self._clock.monotonic(), True
        try:
            return self._list()
        finally:
            self._under_way = False

    def _list(self) -> tuple[Problem, ...]:
        self._table.begin_listing()
        listing = list_cloud(self._cluster.bindings, self._calls)
        found, problems = list_vms_with_locks(self._calls, listing)
        now = self._clock.now().timestamp()
        removed = self._table.store_listing(found, now, complete=listing.complete)
        covered = {fingerprint for scope in listing.scopes for fingerprint in scope.fingerprints}
        self._on_uncovered(each for each in removed if each.listed.binding.fingerprint not in covered)
        self.complete = listing.complete and not problems
        self.has_scopes = bool(listing.scopes)
        self._warn_of_drivers_without_locks(listing)
        return (*listing.problems, *problems)

    def next_in(self, state: ClusterState, mode: LockMode) -> float | None:
        """In how many seconds to list again for a VM that is missing; None if none is, or during a listing.

        The wait grows with the time for which it has been missing, because some Machines never get a VM.
        """
        now = self._clock.monotonic()
        self._missing_since = {
            each: self._missing_since.get(each, now) for each in self._missing(state, mode)
        }
        if not self._missing_since or self._under_way:
            return None
        searched_for = self._began - max(self._missing_since.values())
        return max(0, self._began + searched_for - now) if searched_for >= 0 else 0

    def _missing(self, state: ClusterState, mode: LockMode) -> set[Hashable]:
        entries = self._table.entries()
        vms = [each.listed for each in entries.values() if not each.listed.vm.parts_only]
        bindings = {each.binding.scope: each.binding for each in vms}.values()
        ids, names = {each.key.vm_id for each in vms}, {each.vm.machine_name.lower() for each in vms}
        missing: set[Hashable] = {
            each.key
            for each in state.evidence.records
            if each.key not in entries and (each.quarantined or each.is_kept(state.evidence.now))
        }
        for machine in state.evidence.snapshot.machines:
            if mode is LockMode.KEPT and not machine.terminating:
                continue
            if machine.provider_id:
                if all(each.vm_id(machine.provider_id) not in ids for each in bindings):
                    missing.add((machine.provider_id, machine.terminating))
            elif machine.phase == CRASH_LOOP_BACK_OFF and machine.name.lower() not in names:
                missing.add((machine.name, machine.terminating))
        return missing

    def _warn_of_drivers_without_locks(self, listing: ClusterListing) -> None:
        unable = {each.binding.object for each in listing.scopes if not can_lock(each.binding)}
        for name in sorted(unable - self._without_locks):
            structlog.get_logger().warning("its driver cannot lock VMs", object=name)
        self._without_locks = unable
