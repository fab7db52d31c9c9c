"""Token buckets, and exponential backoff."""

import threading
from collections.abc import MutableMapping
from weakref import WeakValueDictionary

from mcm.runtime.clock import Clock


class _Bucket:
    def __init__(self, per_second: float, burst: int, now: float) -> None:
        self._rate, self._burst = per_second, burst
        self._tokens, self._counted = float(burst), now

    def take(self, now: float) -> float:
        """Take a token, and return in how many seconds it may be used."""
        self._tokens = min(self._burst, self._tokens + (now - self._counted) * self._rate) - 1
        self._counted = now
        return max(0, -self._tokens / self._rate)


class RateLimit:
    """Urgent callers wait only for each other, and each one delays all other callers by one turn.

    The rate holds for both together, except that urgent callers have a burst of their own.
    """

    def __init__(self, clock: Clock, per_second: float, burst: int) -> None:
        self._clock, self._rate = clock, per_second
        self._all, self._urgent = (_Bucket(per_second, burst, clock.monotonic()) for _ in range(2))
        self._urgent_turns = 0
        self._lock = threading.Lock()

    def wait(self, *, urgent: bool = False) -> None:
        with self._lock:
            now = self._clock.monotonic()
            delay = self._all.take(now)
            if urgent:
                delay = self._urgent.take(now)
                self._urgent_turns += 1
            counted = self._urgent_turns
        while delay > 0:
            self._clock.sleep(delay)
            overtaken = 0 if urgent else self._urgent_turns - counted
            delay, counted = overtaken / self._rate, counted + overtaken


class RateLimits:
    """One bucket for each key, with a burst of two seconds. A bucket that nobody refers to is freed."""

    def __init__(self, clock: Clock, per_second: float) -> None:
        self._clock, self._rate, self._burst = clock, per_second, max(1, round(2 * per_second))
        self._buckets: MutableMapping[str, RateLimit] = WeakValueDictionary()
        self._lock = threading.Lock()

    def of(self, key: str) -> RateLimit:
        with self._lock:
            return self._buckets.setdefault(key, RateLimit(self._clock, self._rate, self._burst))


def backoff(failures: int, first: float, longest: float) -> float:
    return min(longest, first * 2.0 ** min(failures - 1, 40))
