"""Sets the locks that are due, and checks each lock for drift on a slow rotation."""

import zlib
from collections.abc import Callable

import structlog

from mcm.cloud.calls import CallFailed
from mcm.cloud.locks import can_lock
from mcm.controllers.base import Context
from mcm.controllers.locks.rules import ClusterState, LockMode
from mcm.controllers.locks.table import Entry, LockTable
from mcm.controllers.locks.watched import WatchedCluster
from mcm.driver import Lock, PermissionDeniedError, ThrottledError
from mcm.errors import Problem
from mcm.model import Key
from mcm.runtime.ratelimit import backoff
from mcm.runtime.retries import Retries
from mcm.safety.executor import Executor

DRIFT_ROTATION = 6 * 3600
"""Each VM's lock is read once in this many seconds. On AWS, no listing shows that one was lifted."""
_LONGEST_HOLD = 60.0


class Locker:
    def __init__(
        self,
        context: Context,
        executor: Executor,
        table: LockTable,
        watched: WatchedCluster,
        *,
        mode: LockMode,
        period: float,
        on_result: Callable[[], object],
    ) -> None:
        self._context, self._executor, self._table, self._watched = context, executor, table, watched
        self._clock, self._mode, self._on_result = context.clock, mode, on_result
        self.retries = Retries(context.clock, period)
        self.under_way: set[Key] = set()
        # Missing permissions and throttling concern all VMs, so they must not cost a call for each.
        self._holds, self._held_until = 0, float("-inf")
        self._failures = context.metrics.counter("lock_failures_total", "Locks that could not be set.")

    def due(self, state: ClusterState) -> tuple[list[Key], float | None]:
        """The VMs to lock now, and the seconds until the next of those that have to wait."""
        entries = self._table.entries()
        wanted = {key for key, entry in entries.items() if self._cause(entry, state)}
        self.retries.retain(wanted)
        held_for = self._held_until - self._clock.monotonic()
        waits = {key: max(held_for, self.retries.wait_left(key)) for key in wanted}
        ready = [key for key, wait in waits.items() if wait <= 0]
        ready.sort(key=lambda key: (not _lacks_lock(entries[key]), self.retries.failures(key), key))
        return ready, min((wait for wait in waits.values() if wait > 0), default=None)

    def lock(self, key: Key) -> None:
        """Lock one VM, if that is still due."""
        entry = self._table.get(key)
        if entry is None or not self._cause_now(key):
            return
        if not self._context.has_custody():
            self.retries.postpone(key, Problem(f"cluster {self._context.cluster}", self._context.refusal()))
            return
        self._executor.calls.admit(entry.listed.binding)
        self.under_way.add(key)  # before the last check, so that a release that it misses waits for the call
        try:
            if self._context.has_custody() and (cause := self._cause_now(key)):
                self._call(entry, cause)
        finally:
            self.under_way.discard(key)
            self._on_result()

    def _call(self, entry: Entry, cause: str) -> None:
        key, vm, log = entry.listed.key, entry.listed.vm, structlog.get_logger()
        if self._context.dry_run:
            self.retries.suspend(key)
            if _lacks_lock(entry):
                log.info("dry run: would lock", vm=vm.provider_id, cause=cause)
            return
        try:
            lock = self._executor.lock(entry.listed)
        except CallFailed as failure:
            self._fail(entry, failure)
            return
        self._holds = 0
        self._table.store_result(key, lock, self._clock.now().timestamp())
        if lock in (Lock.NONE, Lock.INCOMPLETE):  # it is gone, or the cloud does not show it everywhere yet
            self.retries.postpone(key)
            return
        self.retries.forget(key)
        if lock is Lock.OURS and entry.lock is not lock:
            log.info("locked", vm=vm.provider_id, machine=vm.machine_name, cause=cause)
        elif lock is Lock.FOREIGN and entry.lock is not lock:
            log.info("somebody else has locked it", vm=vm.provider_id, machine=vm.machine_name)

    def _fail(self, entry: Entry, failure: CallFailed) -> None:
        key, now = entry.listed.key, self._clock.monotonic()
        if failure.caused_by(PermissionDeniedError, ThrottledError) and now >= self._held_until:
            self._holds += 1
            self._held_until = now + backoff(self._holds, 1, _LONGEST_HOLD)
        if entry.lock is Lock.NONE and not failure.caused_by(PermissionDeniedError):
            self._table.store_result(key, Lock.INCOMPLETE, entry.checked)  # it may have taken effect
        problem = Problem(f"VM {entry.listed.vm.provider_id}", f"was not locked: {failure}")
        delay = self.retries.postpone(key, problem)
        self._failures.inc()
        structlog.get_logger().error("lock failed", error=str(problem), retryInSeconds=delay)

    def _cause_now(self, key: Key) -> str:
        entry = self._table.get(key)
        waiting = self._clock.monotonic() < self._held_until or self.retries.wait_left(key)
        if entry is None or waiting or not self._context.leading():
            return ""
        return self._cause(entry, self._watched.state())

    def _cause(self, entry: Entry, state: ClusterState) -> str:
        """Why this VM needs a call; empty if it does not."""
        if not (_lacks_lock(entry) or _is_due_for_check(entry, state.evidence.now.timestamp())):
            return ""
        return state.cause_to_lock(entry.listed, self._mode) if can_lock(entry.listed.binding) else ""


def _lacks_lock(entry: Entry) -> bool:
    return entry.lock in (Lock.NONE, Lock.INCOMPLETE)


def _is_due_for_check(entry: Entry, now: float) -> bool:
    """Each VM has a fixed moment in the rotation. That spreads the calls, and a restart does not reset it."""
    moment = zlib.crc32(entry.listed.key.vm_id.encode()) % DRIFT_ROTATION
    passed = (now - moment) // DRIFT_ROTATION != (entry.checked - moment) // DRIFT_ROTATION
    return passed and entry.shown is not Lock.UNSUPPORTED
