"""Measures how long each VM has been an orphan without a break."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from mcm.model import Key
from mcm.runtime.clock import Clock
from mcm.text import round_up


@dataclass(frozen=True, slots=True)
class GracePeriod:
    since: datetime
    seconds: float
    left: float
    """Seconds on the monotonic clock, which alone decides. The two times are for people and for `--once`."""

    @property
    def until(self) -> datetime:
        return self.since + timedelta(seconds=self.seconds)


class GraceClocks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._started: dict[Key, tuple[float, datetime]] = {}
        self._lengths: dict[Key, float] = {}
        self._lock = threading.Lock()

    def restart(self) -> None:
        with self._lock:
            self._started = {}

    def resume(self, sightings: Mapping[Key, datetime]) -> None:
        """Continue the grace periods that an earlier process began at these times."""
        elapsed, now = self._clock.monotonic(), self._clock.now()
        with self._lock:
            self._started = {key: (elapsed - (now - at).total_seconds(), at) for key, at in sightings.items()}

    def observe(self, periods: Mapping[Key, float], read_began: float) -> dict[Key, GracePeriod]:
        """Start or continue these orphans' grace periods, and drop those of all other VMs.

        A period that has begun can grow, but it never shrinks.
        """
        fresh = (self._clock.monotonic(), round_up(self._clock.now()))
        with self._lock:
            started = self._started = {key: self._started.get(key, fresh) for key in periods}
        self._lengths = {key: max(period, self._lengths.get(key, 0)) for key, period in periods.items()}
        return {
            key: GracePeriod(started[key][1], period, started[key][0] + period - read_began if period else 0)
            for key, period in self._lengths.items()
        }
