"""Token buckets, and exponential backoff."""

import threading
from collections.abc import MutableMapping
from weakref import WeakValueDictionary

from mcm.runtime.clock import Clock


class RateLimit:
    def __init__(self, clock: Clock, per_second: float, burst: int) -> None:
        self._clock, self._rate, self._burst = clock, per_second, burst
        self._tokens = float(burst)
        self._counted = clock.monotonic()
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = self._clock.monotonic()
            self._tokens = min(self._burst, self._tokens + (now - self._counted) * self._rate) - 1
            self._counted = now
            debt = -self._tokens
        if debt > 0:
            self._clock.sleep(debt / self._rate)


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
