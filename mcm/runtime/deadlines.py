"""Parallel calls, and deadlines for calls that cannot be interrupted."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

from mcm.errors import Failure
from mcm.runtime.logs import log_failure
from mcm.runtime.runner import Runner, ThreadRunner, resolve

T = TypeVar("T")


class Overdue(Exception):
    """A call did not end by its deadline, or was refused because too many earlier ones still hang."""


def in_parallel(calls: Sequence[Callable[[], T]], most: int, runner: Runner | None = None) -> list[T]:
    """Run at most `most` calls at a time, and return their results in order once all have ended.

    If no thread can be started for a call, that is logged and the call runs in the caller's thread.
    """
    if len(calls) == 1:
        return [contextvars.copy_context().run(calls[0])]
    runner = runner or ThreadRunner(idle_seconds=0.1)
    slots = threading.Semaphore(most)
    futures: list[Future[T]] = []
    reported = False
    for call in calls:
        slots.acquire()
        try:
            future = runner.submit(call)
        except Failure as failure:
            if not reported:
                log_failure("running calls one by one", failure)
            future, reported = Future(), True
            contextvars.copy_context().run(resolve, future, call)
        future.add_done_callback(lambda _: slots.release())
        futures.append(future)
    wait(futures)
    return [future.result() for future in futures]


class Deadline:
    """Stops waiting for a call after `seconds`, and leaves it behind in its thread.

    To bound the number of threads, it refuses new calls while `most_hung` late ones still run.
    """

    def __init__(self, seconds: float, most_hung: int, runner: Runner | None = None) -> None:
        self._seconds, self._most_hung = seconds, most_hung
        self._runner = runner or ThreadRunner(idle_seconds=0.1)
        self._hung: list[Callable[[], bool]] = []
        self._lock = threading.Lock()

    def call(self, call: Callable[[], T]) -> T:
        """Raises Overdue, or Failure if no thread can be started."""
        with self._lock:
            self._hung = [done for done in self._hung if not done()]
            if len(self._hung) >= self._most_hung:
                raise Overdue(f"{len(self._hung)} earlier calls still hang")
        future = self._runner.submit(call)
        if not wait([future], self._seconds).done:
            with self._lock:
                self._hung.append(future.done)
            raise Overdue(f"no answer within {self._seconds:g}s")
        return future.result()
