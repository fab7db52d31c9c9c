"""Remembers which VMs' calls failed, and when each may be tried again."""

import math
import threading
from collections.abc import Container
from dataclasses import dataclass

from mcm.errors import Problem
from mcm.model import Key
from mcm.runtime.clock import Clock
from mcm.runtime.ratelimit import backoff


@dataclass(frozen=True, slots=True)
class _Setback:
    failures: int
    retry_at: float
    problem: Problem | None


class Retries:
    def __init__(self, clock: Clock, longest: float) -> None:
        self._clock, self._longest = clock, longest
        self._lock = threading.Lock()
        self._setbacks: dict[Key, _Setback] = {}

    def postpone(self, key: Key, problem: Problem | None = None) -> float:
        """Count a failure, and return the seconds until the next try."""
        with self._lock:
            failures = self.failures(key) + 1
            delay = backoff(failures, 1, self._longest)
            self._setbacks[key] = _Setback(failures, self._clock.monotonic() + delay, problem)
        return delay

    def suspend(self, key: Key) -> None:
        """Make no further try while the VM is retained. A dry run thus announces each change once."""
        with self._lock:
            self._setbacks[key] = _Setback(0, math.inf, None)

    def failures(self, key: Key) -> int:
        setback = self._setbacks.get(key)
        return setback.failures if setback else 0

    def wait_left(self, key: Key) -> float:
        setback = self._setbacks.get(key)
        return max(0, setback.retry_at - self._clock.monotonic()) if setback else 0

    def problems(self) -> list[Problem]:
        with self._lock:
            return [each.problem for each in self._setbacks.values() if each.problem]

    def forget(self, key: Key) -> None:
        with self._lock:
            self._setbacks.pop(key, None)

    def retain(self, keys: Container[Key]) -> None:
        with self._lock:
            self._setbacks = {key: each for key, each in self._setbacks.items() if key in keys}
