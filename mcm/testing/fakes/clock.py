"""A clock that moves only when it is told to."""

import threading
from datetime import UTC, datetime, timedelta


class FakeClock:
    def __init__(self, start: datetime = datetime(2026, 1, 1, tzinfo=UTC)) -> None:
        self._wall = start
        self._elapsed = 0.0
        self._lock = threading.Lock()

    def now(self) -> datetime:
        return self._wall

    def monotonic(self) -> float:
        return self._elapsed

    def sleep(self, seconds: float) -> None:
        self.advance(seconds)

    def advance(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError("time cannot pass backwards; use jump() to set the wall clock back")
        with self._lock:
            self._wall += timedelta(seconds=seconds)
            self._elapsed += seconds

    def jump(self, seconds: float) -> None:
        """Set the wall clock forwards or back while no time passes."""
        with self._lock:
            self._wall += timedelta(seconds=seconds)
