"""Unlocks the VMs of terminating Machines and, under `--vm-locks=kept`, those whose keep has ended.

The watches' caches only say where to look. An unlock must pass the gate (`mcm/safety/`), on a consistent read
that shows the Machine terminating or the keep ended. Its log line and its Event come before the call.
"""

import threading
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

import structlog

from mcm.cloud.calls import CallFailed
from mcm.controllers.base import Context
from mcm.controllers.locks.evidence import EvidenceReader
from mcm.controllers.locks.rules import ClusterState, LockMode
from mcm.controllers.locks.table import OURS_OR_MAYBE, LockTable
from mcm.controllers.locks.watched import REUSE_FOR, WatchedCluster
from mcm.driver import Lock
from mcm.errors import Failure, Problem
from mcm.kube.api import Identity, Resource
from mcm.kube.events import Events
from mcm.kube.resources import MACHINES, ORPHAN_VMS
from mcm.model import Key, ListedVM
from mcm.runtime.retries import Retries
from mcm.safety.executor import Executor
from mcm.safety.gate import Gate, Permit, Refused
from mcm.safety.paths import RELEASE, RELEASE_AFTER_KEEP, Path

LONGEST_BACKOFF = 30.0


class _Reason(NamedTuple):
    path: Path
    cause: str
    resource: Resource
    about: Identity
    """The Machine or the record that gets the Event."""


class Releaser:
    def __init__(
        self,
        context: Context,
        executor: Executor,
        table: LockTable,
        watched: WatchedCluster,
        reader: EvidenceReader,
        *,
        mode: LockMode,
        locking: Container[Key],
        on_result: Callable[[], object],
        on_first_failure: Callable[[], object],
    ) -> None:
        """`locking` has the VMs that are being locked right now."""
        self._context, self._executor, self._table, self._watched = context, executor, table, watched
        self._reader, self._mode, self._locking = reader, mode, locking
        self._on_result, self._on_first_failure = on_result, on_first_failure
        self._events = Events(context.control, context.clock)
        self.gate = Gate(context.clock, refusal=context.refusal)
        self.retries = Retries(context.clock, LONGEST_BACKOFF)
        self._lock = threading.Lock()
        self._orders: dict[Key, tuple[Permit[ListedVM], _Reason]] = {}
        self._obstacles: dict[Key, str] = {}
        counter = context.metrics.counter
        self._unlocks = counter("unlocks_total", "Locks lifted for a terminating Machine or an ended keep.")
        self._failures = counter("unlock_failures_total", "Locks that could not be lifted.")

    def decide(self) -> tuple[list[Key], float | None]:
        """Return the VMs to `release` now, and the seconds until the next retry. Raises Failure."""
        with self._lock:
            taken = set(self._orders)
        state = self._watched.state()
        candidates = self._candidates(state)
        self.retries.retain(candidates)
        idle = [key for key in candidates if key not in taken and key not in self._locking]
        due = {key: candidates[key] for key in sorted(idle) if not self.retries.wait_left(key)}
        orders = self._order(due) if due else {}
        with self._lock:
            self._orders |= orders
        waits = [self.retries.wait_left(key) for key in idle if key not in orders]
        # The state is reused for a moment, so it may not show the end of a keep at once.
        waits += [left + REUSE_FOR for left in state.seconds_until_keeps_end()]
        return list(orders), min(waits, default=None)

    def release(self, key: Key) -> None:
        """Carry out one VM's order."""
        with self._lock:
            order = self._orders.get(key)
        if order is None:
            return
        try:
            self._carry_out(*order)
        except Refused as refusal:
            structlog.get_logger().info("unlock called off", cause=str(refusal))
            self.retries.postpone(key)
        except Failure as failure:
            self._fail(order[0].target, failure)
        finally:
            with self._lock:
                del self._orders[key]
            self._on_result()

    def _candidates(self, state: ClusterState) -> dict[Key, ListedVM]:
        """The locked VMs that the caches show to be due. A veto that they show needs no read to be obeyed."""
        kept_mode = self._mode is LockMode.KEPT
        labelled = {each.key for each in self._watched.records() if kept_mode and each.locked_for_keep}
        candidates, blocked = {}, set()
        for key, entry in self._table.entries().items():
            if entry.lock not in OURS_OR_MAYBE:
                continue
            if key in labelled and not state.evidence.objection(entry.listed, RELEASE_AFTER_KEEP.overrides):
                candidates[key] = entry.listed
            elif state.terminating_machine(entry.listed):
                if objection := state.evidence.objection(entry.listed, RELEASE.overrides):
                    blocked.add(key)
                    self._report_obstacle(entry.listed, objection.cause)
                else:
                    candidates[key] = entry.listed
        self._obstacles = {k: each for k, each in self._obstacles.items() if k in candidates or k in blocked}
        return candidates

    def _order(self, due: Mapping[Key, ListedVM]) -> dict[Key, tuple[Permit[ListedVM], _Reason]]:
        """Read the cluster, and get a permit for each VM that it still shows to be due."""
        read = self.gate.begin_read(partial=True)
        evidence, labelled = self._reader.read(due, keeps_ended=self._mode is LockMode.KEPT)
        state, reasons = ClusterState(evidence), {}
        for key, listed in due.items():
            if machine := state.terminating_machine(listed):
                about = self._watched.identity_of(machine.name)
                reasons[key] = _Reason(RELEASE, f"Machine {machine.name} is being deleted", MACHINES, about)
            elif key in labelled:
                reasons[key] = _Reason(RELEASE_AFTER_KEEP, "its keep has ended", ORPHAN_VMS, labelled[key])
            else:
                nothing = "a fresh read shows neither a terminating Machine nor an ended keep"
                self._report_obstacle(listed, evidence.paused or nothing)
        permits, objections = read.decide(evidence, [(due[key], each.path) for key, each in reasons.items()])
        for listed, objection in objections:
            self._report_obstacle(listed, objection.cause)
        orders = {each.target.key: (each, reasons[each.target.key]) for each in permits}
        for key in due.keys() - orders.keys():
            self.retries.postpone(key)
        return orders

    def _report_obstacle(self, listed: ListedVM, obstacle: str) -> None:
        if self._obstacles.get(listed.key) != obstacle:
            self._obstacles[listed.key] = obstacle
            structlog.get_logger().warning(
                "stays locked, so Gardener cannot delete it",
                vm=listed.vm.provider_id,
                machine=listed.vm.machine_name,
                cause=obstacle,
            )

    def _carry_out(self, permit: Permit[ListedVM], reason: _Reason) -> None:
        listed, log = permit.target, structlog.get_logger().bind(vm=permit.target.vm.provider_id)
        if self._context.dry_run:
            log.info("dry run: would unlock", cause=reason.cause)
            self.retries.suspend(listed.key)
            return
        if refusal := permit.refusal_to_begin():
            raise Refused(listed, refusal)
        self._executor.calls.admit(listed.binding, urgent=True)
        log.info(
            "unlocking",
            uid=listed.vm.uid,
            machine=listed.vm.machine_name,
            scope=listed.binding.scope,
            cause=reason.cause,
            readAgeSeconds=round(permit.read.age, 3),
        )
        self._events.emit(
            reason.resource, reason.about, "Unlocking", f"{listed.vm.provider_id}: {reason.cause}"
        )
        try:
            self._executor.unlock(permit)
        except CallFailed:
            self._table.store_result(listed.key, Lock.INCOMPLETE, self._context.clock.now().timestamp())
            raise
        self._table.store_result(listed.key, Lock.NONE, self._context.clock.now().timestamp())
        self.retries.forget(listed.key)
        self._unlocks.inc()
        log.info("unlocked")

    def _fail(self, listed: ListedVM, failure: Failure) -> None:
        problem = Problem(f"VM {listed.vm.provider_id}", f"was not unlocked: {failure}")
        if not self.retries.failures(listed.key):
            self._on_first_failure()
        delay = self.retries.postpone(listed.key, problem)
        self._failures.inc()
        structlog.get_logger().error("unlock failed", error=str(problem), retryInSeconds=delay)
