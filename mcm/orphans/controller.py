"""Runs a cluster's collector: when its passes happen."""

import threading
from collections.abc import Sequence

import structlog

from mcm.controller import Context
from mcm.errors import Problem
from mcm.model import Cluster
from mcm.orphans.collector import Collector, Settings
from mcm.orphans.deleter import Workers
from mcm.runtime.deadlines import in_background
from mcm.runtime.ratelimit import RateLimits
from mcm.runtime.tasks import Loop, Tasks

_SPARING_GAP = 30.0
_IDLE_ROUNDS = 3


class OrphanVMs:
    def __init__(
        self, context: Context, cluster: Cluster, settings: Settings, limits: RateLimits, *, workers: int
    ) -> None:
        self._context = context
        self._loop = Loop("pass", self._step, settings.period, gap=1)
        pool = Workers(most=workers, spawn=in_background, wake=self._loop.wake)
        self._collector = Collector(cluster, context, settings, limits, pool)
        self._sparing_pass_at = float("-inf")
        self._sparing_asked = False
        self._lock = threading.Lock()

    def start(self, tasks: Tasks) -> None:
        def drain() -> None:
            tasks.stopping.wait()
            self._collector.restart_clocks()
            self._collector.deleter.wait_until_idle()

        # Nobody waits for a pass: once we stop it can change nothing. A begun deletion gets to record itself.
        tasks.start(self._loop, join=False)
        tasks.spawn("deletions", drain)

    def run_once(self) -> Sequence[Problem]:
        """Passes until all that was due is begun, since a long queue outlasts the read that it rests on."""
        deleter, idle = self._collector.deleter, 0
        while True:
            begun = deleter.begun
            problems = self._collector.run_pass().problems
            deleter.wait_until_idle()
            problems = (*problems, *deleter.problems())
            if not deleter.unfinished or not self._context.leading():
                return (*problems, self._left_over()) if deleter.unfinished else problems
            idle = idle + 1 if deleter.begun == begun or deleter.problems() else 0
            if idle == _IDLE_ROUNDS:
                return (*problems, self._left_over())

    def _left_over(self) -> Problem:
        problem = Problem(f"cluster {self._context.cluster}", "some due VMs were not deleted; run again")
        structlog.get_logger().error("pass error", error=str(problem))
        return problem

    def wake(self) -> None:
        self._loop.wake()

    def wake_sparingly(self) -> None:
        """A scale-down deletes many Machines, and must not cost a listing each."""
        with self._lock:
            self._sparing_asked = True
            wait = self._sparing_pass_at + _SPARING_GAP - self._context.clock.monotonic()
        self._loop.wake(max(0, wait))

    def restart_clocks(self) -> None:
        self._collector.restart_clocks()
        self.wake()

    def _step(self) -> None:
        if not self._context.leading():
            self._collector.restart_clocks()
            self._loop.wake(1)
            return
        with self._lock:
            if self._sparing_asked:
                self._sparing_asked, self._sparing_pass_at = False, self._context.clock.monotonic()
        self._loop.wake(self._collector.run_pass().next_in)
