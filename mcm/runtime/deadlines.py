"""Deadlines for calls that cannot be interrupted. A late call is left behind in its thread."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


class Overdue(Exception):
    pass


def in_background(call: Callable[[], T]) -> "Future[T]":
    """Not a ThreadPoolExecutor, whose threads would keep the process from exiting while one hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def in_parallel(calls: Sequence[Callable[[], T]], most: int) -> list[T]:
    """The results in order. At most `most` calls run at once."""
    slots = threading.Semaphore(most)
    futures = []
    for call in calls:
        slots.acquire()
        futures.append(in_background(call))
        futures[-1].add_done_callback(lambda _: slots.release())
    wait(futures)
    return [future.result() for future in futures]


class Deadline:
    """Refuses new calls while `most_hung` earlier ones still hang, so that threads stay bounded."""

    def __init__(self, seconds: float, most_hung: int) -> None:
        self._seconds, self._most_hung = seconds, most_hung
        self._hung: list[Callable[[], bool]] = []
        self._lock = threading.Lock()

    def call(self, call: Callable[[], T]) -> T:
        with self._lock:
            self._hung = [done for done in self._hung if not done()]
            if len(self._hung) >= self._most_hung:
                raise Overdue(f"{len(self._hung)} earlier calls still hang")
        future = in_background(call)
        if not wait([future], self._seconds).done:
            with self._lock:
                self._hung.append(future.done)
            raise Overdue(f"no answer within {self._seconds:g}s")
        return future.result()
