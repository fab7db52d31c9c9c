"""Bounds how many steps of a fleet's loops run at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

from mcm.runtime.runner import Call, QueuedStep, Runner

_SLOW = 8.0
"""A step that took more seconds than this uses the slow lane next time."""
_lend_place: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar("lend_place")


def lending_place() -> AbstractContextManager[None]:
    """Let another step of the pool run while this one waits for work that many clusters share.

    The wait does not make the step count as slow. Outside a pool's step this does nothing.
    """
    return _lend_place.get(nullcontext)()


@dataclass(slots=True)
class _Lane:
    size: int
    running: int = 0
    lent: int = 0
    waiting: deque[tuple[str, Call]] = field(default_factory=deque)

    @property
    def room(self) -> int:
        """Each place is lent at most once, so a lane never has more than twice its size in threads."""
        return self.size + min(self.lent, self.size) - self.running


class Pool:
    """A step that has to wait for its turn holds no thread: the thread of an earlier step runs it afterwards.

    Steps that were slow last time have a lane of their own, so that hanging clusters do not delay the rest.
    """

    def __init__(self, size: int, slow_size: int, runner: Runner) -> None:
        self._quick, self._slow, self._runner = _Lane(size), _Lane(slow_size), runner
        self._lock = threading.Lock()
        self._were_slow: set[str] = set()

    def turn(self, name: str, step: Call) -> QueuedStep:
        """Return a call that runs `step` if its lane has room, and otherwise queues it."""
        return QueuedStep(partial(self._admit, name, step))

    def _admit(self, name: str, step: Call) -> Call | None:
        with self._lock:
            lane = self._slow if name in self._were_slow else self._quick
            self._were_slow.discard(name)
            lane.waiting.append((name, step))
            return self._claim_place(lane)

    def _claim_place(self, lane: _Lane) -> Call | None:
        """Return the work for one more thread, if the lane has room and a step for it. Needs the lock."""
        if lane.room <= 0 or not lane.waiting:
            return None
        lane.running += 1
        return partial(self._drain, lane)

    def _drain(self, lane: _Lane) -> None:
        try:
            while taken := self._take(lane):
                self._run(lane, *taken)
        except BaseException:
            with self._lock:
                lane.running -= 1
            raise

    def _take(self, lane: _Lane) -> tuple[str, Call] | None:
        with self._lock:
            if lane.waiting and lane.room >= 0:
                return lane.waiting.popleft()
            lane.running -= 1
            return None

    def _run(self, lane: _Lane, name: str, step: Call) -> None:
        began, waits = self._runner.now(), list[float]()
        token = _lend_place.set(partial(self._lend, lane, waits))
        try:
            step()
        finally:
            _lend_place.reset(token)
        if self._runner.now() - began - sum(waits) > _SLOW:
            with self._lock:
                self._were_slow.add(name)

    @contextmanager
    def _lend(self, lane: _Lane, waits: list[float]) -> Iterator[None]:
        began = self._runner.now()
        with self._lock:
            lane.lent += 1
            drain = self._claim_place(lane)
        try:
            if drain:
                self._runner.schedule("pool", drain)
            yield
        finally:
            with self._lock:
                lane.lent -= 1
            waits.append(self._runner.now() - began)
