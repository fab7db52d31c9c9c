"""The controller `orphan-vms`: schedules a cluster's passes, and hands watch events to its gate."""

import threading
from collections.abc import Sequence
from functools import partial

import structlog

from mcm.controllers.base import Context
from mcm.controllers.orphans.collector import Collector, Settings
from mcm.controllers.orphans.policy import ClusterSetup
from mcm.controllers.orphans.recording.outcome import Outcome
from mcm.controllers.orphans.workers import Spawn
from mcm.errors import Problem
from mcm.kube.api import Reader
from mcm.runtime.runner import Runner
from mcm.runtime.tasks import Loop, Tasks
from mcm.safety.executor import Executor
from mcm.sources import events
from mcm.sources.base import Cluster

_MIN_GAP = 30.0
"""The least time between two passes that were brought forward by deleted Machines or edited classes."""
_MAX_IDLE_ROUNDS = 3
_REQUEST_DELAY = 0.5
"""Seconds from a person's request to the pass, in which a burst of requests can show itself."""
_BURST = 5
"""If this many requests came since the last step, a person is still approving.

The pass then waits for the rest, unless the workers could begin with those that are there.
"""
_MAX_POSTPONED_STEPS = 60


class OrphanController:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        settings: Settings,
        setup: ClusterSetup,
        executor: Executor,
        everywhere: Reader,
        runner: Runner,
    ) -> None:
        self._context = context
        self._loop = Loop("pass", self._step, settings.period, gap=1)
        self.collector = Collector(cluster, context, settings, setup, executor, everywhere, self._loop.wake)
        self._spawn: Spawn = runner.submit
        self._lock = threading.Lock()
        self._last_early_pass = float("-inf")
        self._early_pass_asked = False
        self._new_requests = self._postponed_steps = 0

    def start(self, tasks: Tasks) -> None:
        # A shutdown waits for begun deletions to record their result, but not for a pass.
        self._spawn = partial(tasks.spawn, "deletions")
        tasks.on_stop(self.collector.restart_clocks)
        tasks.start(self._loop, join=False)

    def run_pass(self, *, resume_grace: bool = False, once: bool = False) -> Outcome:
        """Make one pass now."""
        return self.collector.run_pass(self._spawn, resume_grace=resume_grace, once=once)

    def run_once(self) -> Sequence[Problem]:
        """Make passes until all that was due has been begun. A long queue outlasts the read behind it."""
        workers, idle_rounds, first = self.collector.workers, 0, True
        while True:
            begun = workers.begun
            problems = self.run_pass(resume_grace=first, once=True).problems
            workers.wait_until_idle()
            problems, first = (*problems, *workers.problems()), False
            if not workers.unfinished:
                return problems
            idle_rounds = idle_rounds + 1 if workers.begun == begun or workers.problems() else 0
            if idle_rounds == _MAX_IDLE_ROUNDS or not self._context.leading():
                left_over = Problem(
                    f"cluster {self._context.cluster}", "some due VMs were not deleted; run again"
                )
                structlog.get_logger().error("pass error", error=str(left_over))
                return (*problems, left_over)

    def notify(self, event: events.Event) -> None:
        gate = self.collector.gate
        match event:
            case events.MachineSeen(cluster, machines):
                gate.notice_machines(machines, own=cluster == self._context.cluster)
            case events.RequestChanged(cluster, record):
                now = self._context.clock.now()
                if record.is_kept(now) or not record.is_approved(now):
                    gate.call_off_vm(record.key, "a person has kept it, or no longer approves it")
                if cluster == self._context.cluster:
                    self._new_requests += 1
                    self._loop.wake(_REQUEST_DELAY)
            case events.PauseChanged() | events.OutageEnded():
                self.collector.restart_clocks()
                self._loop.wake()
            case events.PolicyChanged():
                gate.call_off_everything("the cluster's policy has changed")
                self._loop.wake()
            case events.MachineDeleted() | events.ClusterEdited():
                self._ask_for_early_pass()

    def _ask_for_early_pass(self) -> None:
        """Bring the next pass forward, but not so often that a scale-down costs a listing per Machine."""
        with self._lock:
            self._early_pass_asked = True
            wait = self._last_early_pass + _MIN_GAP - self._context.clock.monotonic()
        self._loop.wake(max(0, wait))

    def _step(self) -> None:
        if not self._context.leading():
            self.collector.restart_clocks()
            self._loop.wake(1)
            return
        requests, self._new_requests = self._new_requests, 0
        busy = self.collector.workers.has_queue()
        if requests >= _BURST and busy and self._postponed_steps < _MAX_POSTPONED_STEPS:
            self._postponed_steps += 1
            self._loop.wake(1)
            return
        self._postponed_steps = 0
        with self._lock:
            if self._early_pass_asked:
                self._early_pass_asked, self._last_early_pass = False, self._context.clock.monotonic()
        self._loop.wake(self.run_pass().next_in)
