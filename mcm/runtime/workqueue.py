"""A keyed work queue: a key waits in it once, is handled by one worker at a time, and backs off."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from mcm.runtime.ratelimit import backoff
from mcm.runtime.tasks import Tasks

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    def __init__(self, name: str, handle: Callable[[K], object], *, longest_backoff: float = 60) -> None:
        """A key whose `handle` raises is logged and tried again later."""
        self._name, self._handle, self._longest = name, handle, longest_backoff
        self._changed = threading.Condition()
        self._due: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._order = itertools.count()
        self._active: set[K] = set()
        self._failures: dict[K, int] = {}
        self._stopped = False

    def add(self, key: K, delay: float = 0) -> None:
        """A key that is added while it is handled is handled again afterwards."""
        due = time.monotonic() + delay
        with self._changed:
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                self._schedule(key)

    def start(self, tasks: Tasks, workers: int) -> None:
        tasks.on_stop(self._stop)
        for _ in range(workers):
            tasks.spawn(self._name, lambda: self._work(tasks))

    def _schedule(self, key: K) -> None:
        if key in self._due and key not in self._active:
            heapq.heappush(self._heap, (self._due[key], next(self._order), key))
            self._changed.notify()

    def _stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _work(self, tasks: Tasks) -> None:
        while taken := self._take():
            (key,) = taken
            succeeded = tasks.attempt(self._name, partial(self._handle, key))
            with self._changed:
                failures = self._failures.pop(key, 0) + 1
                if not succeeded:
                    self._failures[key] = failures
                    self.add(key, backoff(failures, 0.1, self._longest))
                self._active.remove(key)
                self._schedule(key)

    def _take(self) -> tuple[K] | None:
        with self._changed:
            while not self._stopped:
                left = self._heap[0][0] - time.monotonic() if self._heap else None
                if left is None or left > 0:
                    self._changed.wait(left)
                    continue
                due, _, key = heapq.heappop(self._heap)
                if self._due.get(key) == due and key not in self._active:
                    del self._due[key]
                    self._active.add(key)
                    if self._heap:  # somebody must take over the wait for the next one
                        self._changed.notify()
                    return (key,)
            return None
