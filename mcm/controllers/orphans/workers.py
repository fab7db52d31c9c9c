"""Runs a cluster's deletions, stops and starts on a bounded number of workers, with backoff."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Set
from types import MappingProxyType

import structlog

from mcm.controllers.orphans.actions import Actions, CalledOff, Order
from mcm.controllers.orphans.quarantine import TIME_TO_START
from mcm.errors import Failure, Problem, explain
from mcm.model import Key
from mcm.runtime.clock import Clock
from mcm.runtime.retries import Retries
from mcm.safety.paths import Step

Spawn = Callable[[Callable[[], None]], object]
_PAST = MappingProxyType({Step.DELETE: "deleted", Step.STOP: "stopped", Step.START: "started"})


class Workers:
    def __init__(
        self,
        actions: Actions,
        clock: Clock,
        wake: Callable[[float], object],
        *,
        most: int,
        longest_backoff: float,
    ) -> None:
        """`wake` asks for a pass in so many seconds."""
        self._actions, self._wake, self._most = actions, wake, most
        self._changed = threading.Condition()
        self._queue: deque[Order] = deque()
        self._running = self._preparing = 0
        self._active: set[Key] = set()
        """The VMs that a worker has in hand."""
        self._touched: set[Key] = set()
        """Those that were active at any time since `start_tracking`."""
        self._retries = Retries(clock, longest_backoff)
        self.unfinished = False
        """Something that was due has not been begun, and needs a fresh verdict."""
        self.begun = 0
        """How many orders have passed their checks."""

    def start_tracking(self) -> None:
        """Begin a pass: from now on, note which VMs the workers handle."""
        with self._changed:
            self._touched = set(self._active)
            self.unfinished = False

    def has_queue(self) -> bool:
        return bool(self._queue)

    def drop_queue(self) -> frozenset[Key]:
        """Drop the orders that have not been taken. Returns the VMs handled since `start_tracking`."""
        with self._changed:
            self._queue.clear()
            return frozenset(self._touched)

    def backoffs(self, wanted: Set[Key]) -> dict[Key, float]:
        """The seconds until each failed order may be tried again. Forgets those that are no longer wanted."""
        self._retries.retain(wanted)
        return {key: wait for key in wanted if (wait := self._retries.wait_left(key))}

    def problems(self) -> list[Problem]:
        return self._retries.problems()

    def submit(self, orders: Iterable[Order], spawn: Spawn, *, more_to_come: bool) -> None:
        """Queue the orders and start workers. With `more_to_come`, a pass follows when the queue is empty."""
        with self._changed:
            self._queue.extend(orders)
            self.unfinished |= more_to_come
            needed = min(len(self._queue), self._most - self._running)
        for _ in range(needed):
            with self._changed:
                self._running += 1
            try:
                spawn(self._work)
            except Failure:  # no thread could be started
                self._retire()
                raise

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    def _work(self) -> None:
        try:
            while order := self._take():
                try:
                    self._carry_out(order)
                except CalledOff:
                    self.unfinished = True
                except Exception as error:
                    self._set_back(order, explain(error))
                finally:
                    with self._changed:
                        self._active.discard(order.finding.key)
        except BaseException:
            self._retire()
            raise

    def _take(self) -> Order | None:
        with self._changed:
            if not self._queue:
                self._retire()
                # Not while another worker prepares, or the pass would void its permit again and again.
                if self.unfinished and not self._preparing:
                    self._wake(0)
                return None
            order = self._queue.popleft()
            self._active.add(order.finding.key)
            self._touched.add(order.finding.key)
            self._preparing += 1
            return order

    def _retire(self) -> None:
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

    def _carry_out(self, order: Order) -> None:
        try:
            call = self._actions.prepare(order)
        finally:
            with self._changed:
                self._preparing -= 1
        with self._changed:
            self.begun += 1
        call()
        self._retries.forget(order.finding.key)
        if order.step == Step.START:  # to see whether the VM runs
            self._wake(TIME_TO_START.total_seconds())

    def _set_back(self, order: Order, cause: str) -> None:
        problem = Problem(f"VM {order.finding.vm.provider_id}", f"was not {_PAST[order.step]}: {cause}")
        delay = self._retries.postpone(order.finding.key, problem)
        self._actions.count_failure()
        event = "deletion failed" if order.step == Step.DELETE else f"{order.step} failed"
        structlog.get_logger().error(event, error=str(problem), retryInSeconds=delay)
        self._wake(delay)
