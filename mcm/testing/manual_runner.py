"""A runner without threads, so that a test decides what runs and in which order."""

import contextvars
import itertools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

from mcm.runtime.clock import Clock
from mcm.runtime.runner import Call, Cancel, resolve

T = TypeVar("T")


@dataclass(frozen=True, slots=True, order=True)
class Job:
    due: float
    number: int
    name: str = field(compare=False)
    call: Call = field(compare=False, repr=False)


class ManualRunner:
    """Runs submitted calls inline, and queues scheduled ones. A job may run other jobs."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queued: dict[int, Job] = {}
        self._numbers = itertools.count()

    def now(self) -> float:
        return self._clock.monotonic()

    def submit(self, call: Callable[[], T]) -> "Future[T]":
        future: Future[T] = Future()
        contextvars.copy_context().run(resolve, future, call)
        return future

    def schedule(self, name: str, call: Call, delay: float = 0) -> Cancel:
        job = Job(self.now() + delay, next(self._numbers), name, call)
        self._queued[job.number] = job

        def cancel() -> None:
            self._queued.pop(job.number, None)

        return cancel

    @property
    def jobs(self) -> list[Job]:
        """The queued jobs, by due time and then in the order in which they were scheduled."""
        return sorted(self._queued.values())

    def run(self, job: Job) -> None:
        """Run a job now, due or not. A job that has been cancelled or run meanwhile is skipped."""
        if self._queued.pop(job.number, None):
            contextvars.Context().run(job.call)

    def run_due(self, match: Callable[[str], bool] = lambda name: True) -> None:
        """Run the due jobs whose names match, and those that become due, until none is left."""
        while due := [job for job in self._queued.values() if job.due <= self.now() and match(job.name)]:
            self.run(min(due))
