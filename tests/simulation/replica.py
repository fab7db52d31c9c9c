"""One process of `mcm run`: a real Operator, whose tasks run only when the simulation says so."""

import contextlib
import math
import threading
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from unittest.mock import patch

from mcm.controllers.locks.controller import VMLocks
from mcm.controllers.locks.releaser import Releaser
from mcm.controllers.locks.rules import LockMode
from mcm.controllers.orphans.collector import Settings
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.controllers.orphans.workers import Workers
from mcm.errors import Failure
from mcm.kube.lease import LeaseSettings
from mcm.operator.config import ORPHAN_VMS, VM_LOCKS, Config
from mcm.operator.custody import Custody
from mcm.operator.operator import Operator
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing.manual_runner import ManualRunner
from tests.simulation.facts import MAIN
from tests.simulation.looks import View
from tests.simulation.oracle import LONGEST_STALL
from tests.simulation.servers import EVERYBODY, ControlServer, TargetServer

LEASE = LeaseSettings(namespace=MAIN.namespace)
LOCK_TASKS = ("lock listing", "release decisions", "releases", "lock decisions", "locks", "lock report")
_RUN_LOCKS, _DECIDE_RELEASES = VMLocks.run_once, Releaser.decide
_SETTLE = Custody._settle


class Death(BaseException):
    """Unwinds a thread of a process that has died."""


@dataclass(eq=False)
class Thread:
    """A task that is under way."""

    replica: "Replica"
    role: str
    view: View | None = None
    began: float = 0
    fails: bool = False
    """The call that it is making now is to fail."""
    failed: bool = False
    exclusive: bool | str = False
    """It is in a shared read, for which a second thread of its role would have to wait."""
    stalled_for: float = 0
    sized: tuple | None = None
    """The kind whose size it has just read, and the claims that it had seen before."""


class _Clock:
    """Its monotonic time has an origin of its own, and its wall clock can be wrong."""

    def __init__(self, true, origin, sleep):
        self._true, self._origin, self.sleep = true, origin, sleep
        self.error = timedelta()

    def now(self):
        return self._true.now() + self.error

    def monotonic(self):
        return self._true.monotonic() + self._origin


class _Runner(ManualRunner):
    """Notes which cluster a task is for, where the name of its job does not say so."""

    def __init__(self, replica):
        super().__init__(replica.clock)
        self._replica = replica

    def named(self, ending):
        return sorted(job for job in self._queued.values() if job.name.endswith(ending))

    def schedule(self, name, call, delay=0):
        if name.endswith(" deletions"):
            call = partial(self._replica.run_worker, self._replica.simulation.thread.view, call)
        return super().schedule(name, call, delay)

    def submit(self, call):
        if self._replica.once and isinstance(getattr(call, "__self__", None), Workers):
            call = partial(self._replica.run_worker, self._replica.simulation.thread.view, call)
        return super().submit(call)


class _Connection(Connection):
    def __init__(self, replica, options, **collaborators):
        super().__init__(options, **collaborators)
        self._replica = replica

    def target(self, found):
        if self._replica.once:
            self._replica.enter_cluster(found.name)
        return super().target(found)


@contextlib.contextmanager
def _lock_roles(simulation):
    """`--once` does the work of `vm-locks` in its main thread, so no job's name says which work it is."""

    def run_locks(controller):
        thread, collector = simulation.thread, simulation.thread.replica.entered
        thread.replica.leave_cluster()
        thread.role, thread.view = (
            "lock run",
            View(collector.identity, True, collector.cluster, collector=collector),
        )
        try:
            return _RUN_LOCKS(controller)
        finally:
            thread.role, thread.view = "main", None

    def decide_releases(releaser):
        thread = simulation.thread
        role, thread.role = thread.role, "releaser"
        try:
            return _DECIDE_RELEASES(releaser)
        finally:
            thread.role, thread.view.current = role, None

    with patch.object(VMLocks, "run_once", run_locks), patch.object(Releaser, "decide", decide_releases):
        yield


@contextlib.contextmanager
def custody_role(simulation):
    """A look at who has the cluster happens inside other work, but is no part of that work's evidence."""

    def settle(custody, *, create):
        outer = simulation.thread
        simulation.threads.append(Thread(outer.replica, "custody", began=simulation.world.now))
        try:
            _SETTLE(custody, create=create)
        except Failure:
            if outer.view:
                outer.view.disturb()
            raise
        finally:
            simulation.threads.pop()

    with patch.object(Custody, "_settle", settle):
        yield


class Replica:
    def __init__(self, simulation, number, *, once):
        self.simulation, self.once, self.identity = simulation, once, f"replica-{number}"
        setup, world = simulation.setup, simulation.world
        self._world, self._oracle = world, simulation.oracle
        self._clusters = {each.name: each for each in world.clusters}
        self.clock = _Clock(world.clock, number * 7919 % 5 * 100_000, self._sleep)
        self.runner, self.control = _Runner(self), ControlServer(self)
        self.dead = False
        self.entered = None
        """The view of the cluster whose turn it is, under `--once`."""
        self._views, self._lock_views, self._stop = {}, {}, threading.Event()
        count, percent, limit = setup.limits
        config = Config(
            controllers=(ORPHAN_VMS, VM_LOCKS) if setup.locks else (ORPHAN_VMS,),
            vm_locks=LockMode(setup.locks or "all"),
            lease=LEASE,
            rules=Rules(
                deletion=Deletion(setup.deletion) if setup.deletion else None,
                grace=setup.grace,
                quarantine=setup.quarantine,
            ),
            orphans=Settings(
                period=setup.period,
                limits=Limits(count=count, percent=percent, limit=limit),
                workers=2,
                cache_check_period=setup.cache_check,
            ),
            cloud_qps=1e6,
        )
        connection = _Connection(
            self,
            ConnectionOptions(
                all_namespaces=setup.fleet != "one",
                require_all=setup.require_all,
                large_list=1 if setup.catch_up else 2000,
            ),
            control=self.control,
            target_of=lambda found: TargetServer(self, self._clusters[found.name]) if setup.target else None,
            clock=self.clock,
            plugins=simulation.plugins,
            runner=self.runner,
        )
        self.operator = Operator(config, connection, identity=self.identity)
        if not once:
            self.operator.start()

    @property
    def views(self):
        return [*(view for _, view in self._views.values()), *self._lock_views.values()]

    @property
    def leading(self):
        """Whether it holds the lease, and has renewed it in time."""
        renewed = self._world.now - self.control.renewed_at < LEASE.renew_deadline
        return renewed and self._world.lease_holder == self.identity and not self.dead

    def jobs(self, ending):
        return [] if self.dead else self.runner.named(ending)

    # Tasks

    def run_once(self):
        """The whole life of `mcm run --once`."""
        with self._thread("main"), _lock_roles(self.simulation), contextlib.suppress(Failure):
            self.operator.run_once(self._stop)
        self.dead = True
        for view in self.views:
            self._end_pass(view)

    def elect(self):
        supervisor = self.operator.supervisor
        for job in () if self._stop.is_set() else self.jobs("leader election"):
            stalled_for = self._stalled_for()
            with self._thread("election") as thread:
                thread.stalled_for = stalled_for
                self.runner.run(job)
        if self.operator.supervisor is not supervisor and not self.once:
            self.control.caught_up.clear()
            self.discover()
            self.deliver_events()

    def discover(self, *, only_if_due=False):
        for job in self.jobs("discovery"):
            if not only_if_due or job.due <= self.runner.now():
                with self._thread("discovery"):
                    self.runner.run(job)

    def deliver_events(self):
        for job in () if self.dead else self.runner.jobs:
            if job.name.startswith("watch ") and self.control.is_behind(job.name.removeprefix("watch ")):
                with self._thread("watch"):
                    self.runner.run(job)

    def probe(self, *, only_if_due=False):
        for job in self.jobs(" API server probe"):
            if not only_if_due or job.due <= self.runner.now():
                view = self._view(job.name.split()[0])
                with self._thread("probe", view) as thread:
                    self.runner.run(job)
                    if view:
                        self._oracle.of[view.cluster].probed(view, thread.began, answered=not thread.failed)

    def run_pass(self, cluster=None, *, only_if_due=False):
        """Make a pass for one cluster or for each. Its deletions wait for `work`."""
        for job in self.jobs(f"{cluster} pass" if cluster else " pass"):
            if (only_if_due and job.due > self.runner.now()) or self._must_wait("pass"):
                continue
            if job in self.jobs(" pass"):  # a nested step may have run it
                with self._thread("pass", view := self._view(job.name.split()[0])):
                    self.runner.run(job)
                self._end_pass(view)

    def work(self):
        while (jobs := self.jobs(" deletions")) and not self._must_wait("worker"):
            self.runner.run(jobs[0])

    def run_worker(self, view, call):
        if self.once:
            self._end_pass(view)
        view.disturb()  # what a worker has in hand, the pass leaves unwritten
        view.working += 1
        with self._thread("worker", view):
            call()
        view.working -= 1

    def enter_cluster(self, name):
        """`--once` takes its clusters in turn. From now on, its main thread makes this one's passes."""
        self.leave_cluster()
        self._views[name] = (None, view := View(self.identity, True, self._clusters[name]))
        self.entered = view
        self.simulation.thread.role, self.simulation.thread.view = "pass", view

    def leave_cluster(self):
        thread = self.simulation.thread
        if self.once and thread.role == "pass":
            self._end_pass(thread.view)
            thread.role, thread.view = "main", None

    def run_locks(self, *tasks, within=math.inf):
        """Run these tasks of `vm-locks`, or all, if they are due `within` so many seconds."""
        for task in tasks or LOCK_TASKS:
            role = "releaser" if task == "release decisions" else task
            for job in self.jobs(f" {task}"):
                if job.due - self.runner.now() <= within and not self._must_wait(role):
                    view = self._lock_view(job.name.split()[0])
                    with self._thread(role, view):
                        self.runner.run(job)
                    if role == "releaser":
                        view.current = None

    def _lock_view(self, name):
        collector = self._view(name)
        if name not in self._lock_views or self._lock_views[name].collector is not collector:
            self._lock_views[name] = View(self.identity, False, collector.cluster, collector=collector)
        return self._lock_views[name]

    def stop(self):
        """SIGTERM. What is under way when the Operator has stopped dies with the process."""
        electing = any(each.replica is self and each.role == "election" for each in self.simulation.threads)
        if not self.dead and not electing:
            with self._thread("election"):
                self.operator.stop(0)
        self.dead = True

    def _end_pass(self, view):
        if view.current:
            self._oracle.of[view.cluster].pass_ends(view, leading=self.leading)

    def _view(self, name):
        """The view of the cluster's collector. Of the collector itself it uses only the identity."""
        collector = self.operator.controller(name, ORPHAN_VMS)
        if name not in self._views or self._views[name][0] is not collector:
            self._views[name] = (collector, View(self.identity, False, self._clusters[name]))
        return self._views[name][1]

    def _stalled_for(self):
        """For how long a pass has hung, if this is the first renewal since that became too long."""
        stalled_for = 0
        for each in self.simulation.threads:
            hung = self._world.now - each.began
            if each.replica is self and each.role == "pass" and hung > LONGEST_STALL and not each.stalled_for:
                each.stalled_for = hung
                name = each.view.cluster.name
                if not self.once and self.jobs("discovery") and self._view(name) is each.view:
                    stalled_for = hung
        return stalled_for

    def _must_wait(self, role):
        """Whether a thread of this role could block on a shared read that an outer thread is making."""
        rivals = ("pass", "releaser") if role in ("pass", "releaser") else (role,)
        return any(
            each.replica is self and ((each.role in rivals and each.exclusive) or each.exclusive == EVERYBODY)
            for each in self.simulation.threads
        )

    def _sleep(self, seconds):
        self._world.clock.advance(seconds)
        self.simulation.renew()

    @contextlib.contextmanager
    def _thread(self, role, view=None):
        self.simulation.threads.append(thread := Thread(self, role, view, self._world.now))
        try:
            yield thread
        except Death:
            pass
        finally:
            self.simulation.threads.pop()
        self.simulation.raise_if_broken()
