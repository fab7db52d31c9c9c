"""A keyed work queue: a key waits in it once, is handled by one worker at a time, and backs off."""

import heapq
import itertools
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from mcm.runtime.ratelimit import backoff
from mcm.runtime.tasks import Alarm, Tasks

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Holds threads only while it has keys that are due."""

    def __init__(self, name: str, handle: Callable[[K], object], *, longest_backoff: float = 60) -> None:
        """If `handle` raises, the error is logged and the key is tried again later."""
        self._name, self._handle, self._longest = name, handle, longest_backoff
        self._lock = threading.RLock()
        self._due: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._order = itertools.count()
        self._active: set[K] = set()
        self._failures: dict[K, int] = {}
        self._alarm: Alarm | None = None
        self._workers = 0

    def add(self, key: K, delay: float = 0) -> None:
        """Queue a key. One that is being handled is handled again afterwards.

        Before the queue is started, `delay` counts from its start.
        """
        with self._lock:
            due = delay + (self._alarm.now() if self._alarm else 0)
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                self._push(key)

    def start(self, tasks: Tasks, workers: int) -> None:
        """Handle keys until `tasks` stop, at most `workers` at a time."""
        with self._lock:
            self._workers = workers
            self._alarm = Alarm(tasks, self._name, partial(self._work, tasks), self._lock, join=True)
            early, self._due, self._heap = self._due, {}, []
            for key, delay in early.items():
                self.add(key, delay)
        tasks.on_stop(self._stop)

    def _stop(self) -> None:
        with self._lock:
            self._workers = 0
            if self._alarm:
                self._alarm.cancel()

    def _push(self, key: K) -> None:
        if key in self._due and key not in self._active:
            heapq.heappush(self._heap, (self._due[key], next(self._order), key))
            self._call_worker()

    def _call_worker(self) -> None:
        """Have one more worker begin when the next key is due, if there is room for one."""
        if self._alarm and self._heap and self._alarm.ringing < self._workers:
            self._alarm.set(self._heap[0][0])

    def _work(self, tasks: Tasks) -> None:
        while taken := self._take_or_retire():
            (key,) = taken
            succeeded = tasks.attempt(self._name, partial(self._handle, key))
            with self._lock:
                failures = self._failures.pop(key, 0) + 1
                if not succeeded:
                    self._failures[key] = failures
                    self.add(key, backoff(failures, 0.1, self._longest))
                self._active.remove(key)
                self._push(key)

    def _take_or_retire(self) -> tuple[K] | None:
        """Take the next due key. If there is none, give up this worker's slot."""
        assert self._alarm
        with self._lock:
            while self._workers and self._heap and self._heap[0][0] <= self._alarm.now():
                due, _, key = heapq.heappop(self._heap)
                if self._due.get(key) == due and key not in self._active:
                    del self._due[key]
                    self._active.add(key)
                    self._call_worker()
                    return (key,)
            self._alarm.ringing -= 1
            self._call_worker()
            return None
