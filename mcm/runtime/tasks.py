"""Background work that starts and stops together, and reports when it is stuck or has died."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

import structlog

from mcm.errors import Failure
from mcm.runtime.clock import Clock
from mcm.runtime.logs import log_failure
from mcm.runtime.pool import Pool
from mcm.runtime.ratelimit import backoff
from mcm.runtime.runner import Call, Cancel, Runner, ThreadRunner

__all__ = ["STUCK_AFTER", "Alarm", "Loop", "Tasks", "log_failure"]

STUCK_AFTER = 900.0
"""Every call has a far shorter deadline, so a step this long is a fault that only a restart cures."""


class Tasks:
    """A group of background tasks. Its log fields are added to every line that they log."""

    def __init__(self, clock: Clock, runner: Runner | None = None, **log_fields: str) -> None:
        self._clock, self._log_fields = clock, log_fields
        self._pool: Pool | None = None
        self.runner = runner or ThreadRunner()
        self.stopping = threading.Event()
        self._changed = threading.Condition()
        self._children: list[Tasks] = []
        self._on_stop: list[Call] = []
        self._steps: dict[object, tuple[str, float]] = {}
        self._dead: set[str] = set()
        # What `join` waits for: spawned tasks that have not begun, and the threads of running ones.
        self._not_begun: dict[Call, Cancel] = {}
        self._running: dict[object, int] = {}

    def child(self, **log_fields: str) -> "Tasks":
        """Return a group that stops when this one does, and can be stopped earlier."""
        child = Tasks(self._clock, self.runner, **self._log_fields | log_fields)
        with self._changed:
            self._children = [*(each for each in self._children if not each.has_ended()), child]
        if self.stopping.is_set():
            child.stop()
        return child

    def pooled(self, pool: Pool) -> "Tasks":
        """Return a child group whose loops take turns in `pool`. What it spawns does not."""
        child = self.child()
        child._pool = pool
        return child

    def on_stop(self, action: Call) -> None:
        """Call `action` when the group stops, or now if it has stopped. `action` must not block."""
        with self._changed:
            if not self.stopping.is_set():
                self._on_stop.append(action)
                return
        action()

    def spawn(self, name: str, run: Call) -> None:
        """Call `run` once in the background, even if the group is stopping. It should end soon after."""

        def begin() -> None:
            with self._changed:
                if not self._not_begun.pop(begin, None):
                    return
                token = self._enter(join=True)
            self._run(name, run, token)

        with self._changed:
            self._not_begun[begin] = self._schedule(name, begin, 0)

    def schedule(self, name: str, run: Call, delay: float = 0, *, join: bool = True) -> Cancel:
        """Call `run` in the background after `delay` seconds, unless the group has stopped by then."""

        def begin() -> None:
            with self._changed:
                if self.stopping.is_set():
                    return
                token = self._enter(join)
            self._run(name, run, token)

        pooled = self._pool and self._pool.turn(self._full_name(name), begin)
        return self._schedule(name, pooled or begin, delay)

    def start(self, loop: "Loop", *, join: bool = True) -> None:
        self.on_stop(loop.stop)
        loop.start(self, join=join)

    def attempt(self, name: str, step: Call, *, timed: bool = True) -> bool:
        """Run one step here, and return whether it succeeded. A failure is logged and ends nothing else.

        If `timed`, a step that takes too long counts as stuck.
        """
        token = object()
        if timed:
            with self._changed:
                self._steps[token] = (name, self._clock.monotonic())
        try:
            step()
        except Exception as error:
            if not self.stopping.is_set():
                log_failure(f"{name} failed", error)
            return False
        finally:
            with self._changed:
                self._steps.pop(token, None)
        return True

    def stuck(self, after: float = STUCK_AFTER) -> list[str]:
        """Name the tasks that have died, and those whose step has run for more than `after` seconds."""
        now = self._clock.monotonic()
        with self._changed:
            slow = [name for name, since in self._steps.values() if now - since > after]
            own = [self._full_name(name) for name in (*sorted(self._dead), *slow)]
            children = [child for child in self._children if not child.stopping.is_set()]
        return own + [name for child in children for name in child.stuck(after)]

    def stop(self) -> None:
        with self._changed:
            self.stopping.set()
            actions, self._on_stop, children = self._on_stop, [], list(self._children)
        for action in actions:
            action()
        for child in children:
            child.stop()

    def join(self, seconds: float) -> None:
        """Wait at most `seconds` for the running tasks to end, except those started with `join=False`."""
        deadline, this_thread = time.monotonic() + seconds, threading.get_ident()
        with self._changed:
            not_begun, children = dict(self._not_begun), list(self._children)
        for begin, cancel in not_begun.items():  # not every runner would begin them while we wait
            with contextlib.suppress(Failure):
                self.runner.submit(begin)
                cancel()
        with self._changed:
            self._changed.wait_for(
                lambda: not self._not_begun and set(self._running.values()) <= {this_thread},
                deadline - time.monotonic(),
            )
        for child in children:
            child.join(deadline - time.monotonic())

    def _schedule(self, name: str, begin: Call, delay: float) -> Cancel:
        with self._fatal_to(name):
            return self.runner.schedule(self._full_name(name), begin, delay)

    def _enter(self, join: bool) -> object:
        token = object()
        if join:
            self._running[token] = threading.get_ident()
        return token

    def _run(self, name: str, run: Call, token: object) -> None:
        try:
            structlog.contextvars.bind_contextvars(**self._log_fields)
            with self._fatal_to(name):
                run()
        except Exception as error:
            log_failure("task died", error, task=name)
        finally:
            with self._changed:
                self._running.pop(token, None)
                self._changed.notify_all()

    @contextlib.contextmanager
    def _fatal_to(self, name: str) -> Iterator[None]:
        """Record the task as dead if the block raises, so that /healthz fails."""
        try:
            yield
        except BaseException:
            with self._changed:
                self._dead.add(name)
            raise

    def has_ended(self) -> bool:
        """Whether the group has stopped, and `join` would have nothing to wait for."""
        if not self.stopping.is_set() or self._running or self._not_begun:
            return False
        return all(child.has_ended() for child in self._children)

    def _full_name(self, name: str) -> str:
        return " ".join((*self._log_fields.values(), name))


class Alarm:
    """At most one scheduled call of `ring`, which can be moved to an earlier time.

    `lock` must be held to call its methods. It is not held while `ring` runs.
    """

    def __init__(
        self, tasks: Tasks, name: str, ring: Call, lock: contextlib.AbstractContextManager[object], join: bool
    ) -> None:
        self._schedule = partial(tasks.schedule, name, join=join)
        self.now: Callable[[], float] = tasks.runner.now
        self._ring, self._lock = ring, lock
        self._pending: tuple[object, float, Cancel] | None = None
        self.ringing = 0
        """How many calls of `ring` are under way. The owner lowers it when one ends."""

    def set(self, due: float) -> None:
        """Ring at the time `due`, unless the alarm is set to ring no later than that already."""
        now = self.now()
        if self._pending and self._pending[1] <= max(due, now):
            return
        token = object()
        cancel = self._schedule(partial(self._fire, token), max(0, due - now))
        self.cancel()
        self._pending = (token, due, cancel)

    def cancel(self) -> None:
        if self._pending:
            self._pending[2]()
            self._pending = None

    def _fire(self, token: object) -> None:
        with self._lock:
            if not self._pending or self._pending[0] is not token:  # cancelled just as it began
                return
            self._pending = None
            self.ringing += 1
        self._ring()


class Loop:
    """Runs a step at once, then each period and when woken. Steps never overlap, and wakes coalesce.

    A step that fails is tried again before the period is over. A waiting loop holds no thread.
    """

    def __init__(self, name: str, step: Call, period: float, gap: float = 0, *, timed: bool = True) -> None:
        """`gap` is the least time between two steps. Set `timed=False` for a step that is meant to block."""
        self.name, self._step, self._period, self._gap = name, step, period, min(gap, period)
        self._timed = timed
        self._lock = threading.Lock()
        self._alarm: Alarm | None = None
        self._due = self._earliest = -math.inf
        self._failures = 0
        self._stopped = False

    def start(self, tasks: Tasks, *, join: bool) -> None:
        """Called by `Tasks.start`, which also arranges for the loop to stop."""
        with self._lock:
            self._alarm = Alarm(tasks, self.name, partial(self._run_step, tasks), self._lock, join)
            self._set_alarm()

    def wake(self, delay: float = 0) -> None:
        """Run the next step no later than `delay` seconds from now."""
        with self._lock:
            if self._alarm:
                self._due = min(self._due, self._alarm.now() + delay)
                self._set_alarm()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._alarm:
                self._alarm.cancel()

    def _set_alarm(self) -> None:
        if self._alarm and not self._alarm.ringing and not self._stopped:
            self._alarm.set(max(self._due, self._earliest))

    def _run_step(self, tasks: Tasks) -> None:
        assert self._alarm
        with self._lock:
            self._due = self._alarm.now() + self._period
        succeeded = tasks.attempt(self.name, self._step, timed=self._timed)
        self._failures = 0 if succeeded else self._failures + 1
        if self._failures:
            self.wake(backoff(self._failures, 1, self._period))
        with self._lock:
            self._earliest = self._alarm.now() + self._gap
            self._alarm.ringing -= 1
            self._set_alarm()
