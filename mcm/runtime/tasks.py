"""Threads that start and stop together, and say when one of them is stuck."""

import math
import threading
import time
from collections.abc import Callable

import structlog

from mcm.errors import explain
from mcm.runtime.clock import Clock
from mcm.runtime.ratelimit import backoff

STUCK_AFTER = 900.0
"""Every call has a far shorter deadline, so a step this long is a fault that only a restart cures."""


def log_failure(event: str, error: Exception, **fields: object) -> None:
    structlog.get_logger().error(event, error=explain(error), **fields)


class Loop:
    """Runs a step at once, then each period and when woken. Steps never overlap, and wakes coalesce."""

    def __init__(self, name: str, step: Callable[[], object], period: float, *, gap: float = 0) -> None:
        """`gap` is the least time between the end of a step and the start of a woken one."""
        self.name, self._step, self._period, self._gap = name, step, period, min(gap, period)
        self._due = self._earliest = -math.inf
        self._stopped = False
        self._changed = threading.Condition()

    def wake(self, delay: float = 0) -> None:
        with self._changed:
            self._due = min(self._due, time.monotonic() + delay)
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def run(self, tasks: "Tasks") -> None:
        failures = 0
        while self._wait():
            succeeded = tasks.attempt(self.name, self._step)
            failures = 0 if succeeded else failures + 1
            if failures:
                self.wake(backoff(failures, 1, self._period))
            self._earliest = time.monotonic() + self._gap

    def _wait(self) -> bool:
        with self._changed:
            while not self._stopped and (left := max(self._due, self._earliest) - time.monotonic()) > 0:
                self._changed.wait(min(left, 3600))
            self._due = time.monotonic() + self._period
            return not self._stopped


class Tasks:
    def __init__(self, clock: Clock, **log_fields: str) -> None:
        self._clock, self._log_fields = clock, log_fields
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._joined: list[threading.Thread] = []
        self._children: list[Tasks] = []
        self._on_stop: list[Callable[[], object]] = []
        self._busy: dict[object, tuple[str, float]] = {}

    def child(self, **log_fields: str) -> "Tasks":
        """Tasks that stop with these, or earlier."""
        child = Tasks(self._clock, **self._log_fields | log_fields)
        with self._lock:
            self._children = [*(each for each in self._children if not each.stopping.is_set()), child]
        if self.stopping.is_set():
            child.stop()
        return child

    def on_stop(self, action: Callable[[], object]) -> None:
        """`action` must not block."""
        with self._lock:
            if not self.stopping.is_set():
                self._on_stop.append(action)
                return
        action()

    def spawn(self, name: str, run: Callable[[], object], *, join: bool = True) -> None:
        """`run` returns once `stopping` is set. Without `join` nobody waits for that, as suits a watch."""

        def guarded() -> None:
            structlog.contextvars.bind_contextvars(**self._log_fields)
            try:
                run()
            except Exception as error:
                log_failure("task died", error, task=name)
                with self._lock:
                    self._busy[object()] = (name, -math.inf)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        with self._lock:
            thread.start()
            if join:
                self._joined = [*(each for each in self._joined if each.is_alive()), thread]

    def start(self, loop: Loop, *, join: bool = True) -> None:
        self.on_stop(loop.stop)
        self.spawn(loop.name, lambda: loop.run(self), join=join)

    def attempt(self, name: str, step: Callable[[], object]) -> bool:
        """Runs one piece of work under the eye of /healthz. A failure is logged, and ends nothing else."""
        token = object()
        with self._lock:
            self._busy[token] = (name, self._clock.monotonic())
        try:
            step()
        except Exception as error:
            if not self.stopping.is_set():
                log_failure(f"{name} failed", error)
            return False
        finally:
            with self._lock:
                del self._busy[token]
        return True

    def stuck(self) -> list[str]:
        with self._lock:
            busy, children = list(self._busy.values()), list(self._children)
        now = self._clock.monotonic()
        own = [
            " ".join((*self._log_fields.values(), name)) for name, since in busy if now - since > STUCK_AFTER
        ]
        return own + [name for child in children if not child.stopping.is_set() for name in child.stuck()]

    def stop(self) -> None:
        with self._lock:
            self.stopping.set()
            actions, self._on_stop, children = self._on_stop, [], list(self._children)
        for action in actions:
            action()
        for child in children:
            child.stop()

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._lock:
            threads, children = list(self._joined), list(self._children)
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        for child in children:
            child.join(deadline - time.monotonic())
