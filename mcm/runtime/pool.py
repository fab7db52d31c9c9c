"""Bounds how many steps of a fleet's loops run at once."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from mcm.runtime.runner import Call

_SLOW = 8.0
"""A step that took more seconds than this uses the slow lane next time."""


@dataclass(slots=True)
class _Lane:
    size: int
    running: int = 0
    waiting: deque[tuple[str, Call]] = field(default_factory=deque)


class Pool:
    """A step that has to wait holds no thread: the thread of an earlier step runs it afterwards.

    Steps that were slow last time have a lane of their own, so that hanging clusters do not delay the rest.
    """

    def __init__(self, size: int, slow_size: int, now: Callable[[], float]) -> None:
        self._quick, self._slow, self._now = _Lane(size), _Lane(slow_size), now
        self._lock = threading.Lock()
        self._were_slow: set[str] = set()

    def run(self, name: str, step: Call) -> None:
        """Run `step` in this thread if its lane has room, and otherwise queue it."""
        with self._lock:
            lane = self._slow if name in self._were_slow else self._quick
            self._were_slow.discard(name)
            lane.waiting.append((name, step))
            if lane.running == lane.size:
                return
            lane.running += 1
        try:
            while taken := self._take(lane):
                began = self._now()
                taken[1]()
                if self._now() - began > _SLOW:
                    with self._lock:
                        self._were_slow.add(taken[0])
        except BaseException:
            with self._lock:
                lane.running -= 1
            raise

    def _take(self, lane: _Lane) -> tuple[str, Call] | None:
        with self._lock:
            if lane.waiting:
                return lane.waiting.popleft()
            lane.running -= 1
            return None
