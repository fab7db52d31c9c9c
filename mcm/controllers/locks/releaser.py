"""Unlocks the VMs of terminating Machines and, under `--vm-locks=kept`, those whose keep has ended.

The watches' caches only say where to look. An unlock needs all of these:

1. A consistent read, at most 30 s old, shows the Machine terminating or the keep ended.
2. That read shows no pause, no keep or quarantine in any cluster, and no other Machine that claims the VM.
3. No watch has reported one of those since, and this replica leads when the driver confirms.
4. The attempt has been logged, and its Event sent.
"""

import threading
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

import structlog

from mcm.cloud.calls import CallFailed, CloudCalls
from mcm.controllers.base import Context
from mcm.controllers.locks.evidence import Evidence, EvidenceReader
from mcm.controllers.locks.retries import Retries
from mcm.controllers.locks.rules import ClusterState, LockMode
from mcm.controllers.locks.table import OURS_OR_MAYBE, LockTable
from mcm.controllers.locks.watched import REUSE_FOR, WatchedCluster
from mcm.driver import Lock
from mcm.errors import Failure, Problem
from mcm.kube.api import Identity, Resource
from mcm.kube.events import Events
from mcm.kube.resources import MACHINES, ORPHAN_VMS
from mcm.model import Key, ListedVM

_LONGEST_BACKOFF = 30.0


@dataclass(frozen=True, slots=True, kw_only=True)
class _Order:
    listed: ListedVM
    evidence: Evidence
    cause: str
    resource: Resource
    about: Identity
    """The Machine or the record that gets the Event."""


class Releaser:
    def __init__(
        self,
        context: Context,
        calls: CloudCalls,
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
        self._context, self._calls, self._table, self._watched = context, calls, table, watched
        self._reader, self._mode, self._locking = reader, mode, locking
        self._on_result, self._on_first_failure = on_result, on_first_failure
        self._events = Events(context.control, context.clock)
        self.retries = Retries(context.clock, _LONGEST_BACKOFF)
        self._lock = threading.Lock()
        self._orders: dict[Key, _Order] = {}
        self._obstacles: dict[Key, str] = {}
        self._announced: set[Key] = set()
        counter = context.metrics.counter
        self._unlocks = counter("unlocks_total", "Locks lifted for a terminating Machine or an ended keep.")
        self._failures = counter("unlock_failures_total", "Locks that could not be lifted.")

    def decide(self) -> tuple[list[Key], float | None]:
        """Return the VMs to `release` now, and the seconds until the next retry. Raises Failure."""
        with self._lock:
            taken = {*self._orders, *self._announced}
        state = self._watched.state()
        candidates = self._candidates(state)
        self.retries.retain(candidates)
        due = {
            key: listed
            for key, listed in candidates.items()
            if key not in taken and key not in self._locking and not self.retries.wait_left(key)
        }
        orders = {}
        if due:
            evidence = self._reader.read(due, keeps_ended=self._mode is LockMode.KEPT)
            orders = {key: order for key in sorted(due) if (order := self._order(due[key], evidence))}
        with self._lock:
            self._orders |= orders
        waiting = candidates.keys() - taken - orders.keys()
        waits = [self.retries.wait_left(key) for key in waiting if key not in self._locking]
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
            self._carry_out(order)
        except Failure as failure:
            self._fail(order.listed, failure)
        finally:
            with self._lock:
                del self._orders[key]
            self._on_result()

    def _candidates(self, state: ClusterState) -> dict[Key, ListedVM]:
        """The locked VMs that the caches show to be due. A keep that they show needs no read to be obeyed."""
        kept_mode = self._mode is LockMode.KEPT
        labelled = {each.key for each in self._watched.records() if kept_mode and each.locked_for_keep}
        candidates, blocked = {}, set()
        for key, entry in self._table.entries().items():
            if entry.lock not in OURS_OR_MAYBE:
                continue
            if key in labelled and not state.hold_on(entry.listed):
                candidates[key] = entry.listed
            elif state.terminating_machine(entry.listed):
                if obstacle := state.obstacle_to_release(entry.listed):
                    blocked.add(key)
                    self._report_obstacle(entry.listed, obstacle)
                else:
                    candidates[key] = entry.listed
        self._obstacles = {k: each for k, each in self._obstacles.items() if k in candidates or k in blocked}
        with self._lock:
            self._announced &= candidates.keys()
        return candidates

    def _order(self, listed: ListedVM, evidence: Evidence) -> _Order | None:
        """The order to unlock this VM, if the evidence allows it."""
        state, order = evidence.state, partial(_Order, listed=listed, evidence=evidence)
        decision: _Order | str
        if obstacle := evidence.obstacle or state.hold_on(listed):
            decision = obstacle
        elif machine := state.terminating_machine(listed):
            cause, about = f"Machine {machine.name} is being deleted", self._watched.identity_of(machine.name)
            decision = state.obstacle_to_release(listed) or order(cause=cause, resource=MACHINES, about=about)
        elif record := evidence.labelled.get(listed.key):
            decision = order(cause="its keep has ended", resource=ORPHAN_VMS, about=record)
        else:
            decision = "a fresh read shows neither a terminating Machine nor an ended keep"
        if isinstance(decision, str):
            self._report_obstacle(listed, decision)
            self.retries.postpone(listed.key)
            return None
        return decision

    def _report_obstacle(self, listed: ListedVM, obstacle: str) -> None:
        if self._obstacles.get(listed.key) != obstacle:
            self._obstacles[listed.key] = obstacle
            structlog.get_logger().warning(
                "stays locked, so Gardener cannot delete it",
                vm=listed.vm.provider_id,
                machine=listed.vm.machine_name,
                cause=obstacle,
            )

    def _carry_out(self, order: _Order) -> None:
        listed, log = order.listed, structlog.get_logger().bind(vm=order.listed.vm.provider_id)
        if self._context.dry_run:
            log.info("dry run: would unlock", cause=order.cause)
            with self._lock:
                self._announced.add(listed.key)
            return
        refusal = partial(self._reader.refusal, order.evidence, listed, by_claims=order.resource == MACHINES)
        if not (cause := refusal(begun=False)):
            self._calls.admit(listed.binding, urgent=True)
            log.info(
                "unlocking",
                uid=listed.vm.uid,
                machine=listed.vm.machine_name,
                scope=listed.binding.scope,
                cause=order.cause,
                readAgeSeconds=round(self._reader.age(order.evidence), 3),
            )
            self._events.emit(
                order.resource, order.about, "Unlocking", f"{listed.vm.provider_id}: {order.cause}"
            )
            cause = refusal(begun=False)
        if cause:
            log.info("unlock called off", cause=cause)
            self.retries.postpone(listed.key)
            return
        try:
            self._calls.unlock(listed.binding, listed.vm, partial(refusal, begun=True))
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
