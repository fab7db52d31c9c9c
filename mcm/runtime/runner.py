"""Runs calls in the background. The runner is passed in, so that a test can run them one by one."""

import contextlib
import contextvars
import heapq
import itertools
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from mcm.errors import Failure
from mcm.runtime.logs import log_failure

T = TypeVar("T")
Call = Callable[[], object]
Cancel = Callable[[], None]
_RETRY_SECONDS = 0.5
_REPORT_EVERY = 30.0


@dataclass(frozen=True, slots=True)
class QueuedStep:
    """A call that may only join a queue. A runner can find that out without starting a thread for it."""

    admit: Callable[[], Call | None]
    """Joins the queue without blocking. If that gives a thread work to do, it returns that work."""

    def __call__(self) -> None:
        if work := self.admit():
            work()


class Runner(Protocol):
    def submit(self, call: Callable[[], T]) -> "Future[T]":
        """Begin `call` at once, with the caller's context variables. The caller may wait for it."""

    def schedule(self, name: str, call: Call, delay: float = 0) -> Cancel:
        """Run `call` in the background after `delay` seconds, and return a function that cancels it.

        It never runs `call` before it returns, so the caller may hold a lock. Cancelling a call
        that has begun does nothing.
        """

    def now(self) -> float:
        """The time in seconds, on the clock that delays are measured on."""


def resolve(future: "Future[T]", call: Callable[[], T]) -> None:
    """Run `call`, and put its result or whatever it raises into `future`."""
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


class ThreadRunner:
    """Runs calls in real time, on daemon threads that start on demand and end when idle.

    ThreadPoolExecutor does not fit: one hung call would stop the process from exiting.
    """

    def __init__(self, idle_seconds: float = 5) -> None:
        self._idle_seconds = idle_seconds
        self._changed = threading.Condition()
        self._idle_workers: list[queue.SimpleQueue[tuple[str, Call]]] = []
        self._scheduled: dict[int, tuple[str, Call]] = {}
        self._due_times: list[tuple[float, int]] = []
        self._ids = itertools.count()
        self._running_jobs = 0
        self._has_timer = False
        self._next_report = 0.0

    def now(self) -> float:
        return time.monotonic()

    def submit(self, call: Callable[[], T]) -> "Future[T]":
        """Raises Failure if no thread can be started."""
        future: Future[T] = Future()
        self._hand_to_worker("call", partial(contextvars.copy_context().run, resolve, future, call))
        return future

    def schedule(self, name: str, call: Call, delay: float = 0) -> Cancel:
        """Raises Failure only if the timer thread is not running and cannot be started."""
        with self._changed:
            if not self._has_timer:
                start_thread("timer", self._run_timer)
                self._has_timer = True
            job = next(self._ids)
            self._enqueue(job, name, call, delay)
        return partial(self._cancel, job)

    def _enqueue(self, job: int, name: str, call: Call, delay: float) -> None:
        self._scheduled[job] = (name, call)
        heapq.heappush(self._due_times, (self.now() + delay, job))
        if self._due_times[0][1] == job:
            self._changed.notify()

    def _cancel(self, job: int) -> None:
        with self._changed:
            self._scheduled.pop(job, None)
            if len(self._due_times) > 2 * len(self._scheduled):
                self._due_times = sorted(each for each in self._due_times if each[1] in self._scheduled)
                self._changed.notify()

    def _run_timer(self) -> None:
        while due := self._wait_for_due_job():
            self._begin(*due)
            del due  # do not hold on to a finished job while waiting

    def _wait_for_due_job(self) -> tuple[int, str, Call] | None:
        with self._changed:
            while True:
                if not self._due_times:
                    # The timer outlives running jobs, so that they can always schedule their next run.
                    self._changed.wait(self._idle_seconds)
                    if not self._due_times and not self._running_jobs:
                        self._has_timer = False
                        return None
                elif (left := self._due_times[0][0] - self.now()) > 0:
                    self._changed.wait(min(left, 3600))
                elif (job := heapq.heappop(self._due_times)[1]) in self._scheduled:
                    name, call = self._scheduled[job]
                    if not isinstance(call, QueuedStep):
                        self._running_jobs += 1
                        return job, name, call
                    del self._scheduled[job]
                    if work := call.admit():  # as a new job, which nobody can cancel
                        self._enqueue(next(self._ids), name, work, 0)

    def _begin(self, job: int, name: str, call: Call) -> None:
        try:
            self._hand_to_worker(name, partial(contextvars.Context().run, self._run_job, job))
        except Exception as error:  # the timer must survive, or nothing would ever run again
            with self._changed:
                self._running_jobs -= 1
                if job in self._scheduled:
                    self._enqueue(job, name, call, _RETRY_SECONDS)
            if self.now() >= self._next_report:
                self._next_report = self.now() + _REPORT_EVERY
                log_failure("task delayed", error, task=name)

    def _run_job(self, job: int) -> None:
        with self._changed:
            scheduled = self._scheduled.pop(job, None)
        try:
            if scheduled:
                scheduled[1]()
        except BaseException as error:
            log_failure("task died", error, task=threading.current_thread().name)
        finally:
            with self._changed:
                self._running_jobs -= 1

    def _hand_to_worker(self, name: str, call: Call) -> None:
        with self._changed:
            if self._idle_workers:  # the most recently used one, so that spare workers time out
                self._idle_workers.pop().put((name, call))
                return
        inbox: queue.SimpleQueue[tuple[str, Call]] = queue.SimpleQueue()
        inbox.put((name, call))
        start_thread(name, partial(self._run_worker, inbox))

    def _run_worker(self, inbox: "queue.SimpleQueue[tuple[str, Call]]") -> None:
        thread = threading.current_thread()
        while True:
            with contextlib.suppress(queue.Empty):
                thread.name, call = inbox.get(timeout=self._idle_seconds)
                call()
                del call  # an idle worker must not hold on to the result
                thread.name = "idle worker"
                with self._changed:
                    self._idle_workers.append(inbox)
                continue
            with self._changed:
                if inbox in self._idle_workers:  # otherwise a call has just been handed over
                    self._idle_workers.remove(inbox)
                    return


def start_thread(name: str, run: Call) -> None:
    """Start a daemon thread, or raise a Failure that says why that is not possible."""
    try:
        threading.Thread(target=run, name=name, daemon=True).start()
    except (RuntimeError, MemoryError) as error:
        cause = str(error) or "out of memory"
        raise Failure(
            "this process",
            f"cannot start a thread ({cause}); raise its limit on processes or memory",
        ) from None
