"""Lets callers share one expensive read. Each gets the result of a read that began after it asked."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from mcm.runtime.pool import lending_place

T = TypeVar("T")


class SharedRead(Generic[T]):
    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._counting, self._reading = threading.Lock(), threading.Lock()
        self._begun = self._waiting = 0
        self._last: tuple[int, T | Exception] | None = None

    def get(self) -> T:
        """Wait for a read that begins after this call, and return its result."""
        with self._counting:
            asked_after = self._begun
            self._waiting += 1
        try:
            with lending_place(), self._reading:
                if self._last is None or self._last[0] <= asked_after:
                    with self._counting:
                        self._begun += 1
                    try:
                        self._last = (self._begun, self._read())
                    except Exception as error:  # shared too, so that waiters do not time out one by one
                        self._last = (self._begun, error)
                result = self._last[1]
        finally:
            with self._counting:
                self._waiting -= 1
                if not self._waiting:
                    self._last = None
        if isinstance(result, Exception):
            raise result
        return result
