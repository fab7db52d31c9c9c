"""A world, the processes of `mcm run` and the oracle, in one thread.

Threads are played by nesting: while a process is inside a call, anything else may run, its own other
threads included.
"""

import contextlib
import logging
from collections import defaultdict
from datetime import timedelta

import structlog

from mcm.cloud.plugins import Plugins
from tests.simulation.cloud import Plugin
from tests.simulation.facts import Violation
from tests.simulation.lock_oracle import LockOracle
from tests.simulation.looks import Look
from tests.simulation.oracle import Oracle
from tests.simulation.people import People
from tests.simulation.progress import Progress
from tests.simulation.replica import LEASE, Death, Replica, custody_role
from tests.simulation.unlock_command import UnlockCommand
from tests.simulation.world import World

TAKEOVER = int(LEASE.duration) + 1
_MOST_TICKS = 300


class Crash(BaseException):
    """The product met an error that it did not expect. It is no Exception, so that no handler hides it."""


@contextlib.contextmanager
def only_crashes_logged():
    def raise_if_unexpected(logger, level, event):
        if "unexpected" in str(event.get("error")):
            raise Crash(event)
        raise structlog.DropEvent

    before = structlog.get_config()
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR), processors=[raise_if_unexpected]
    )
    try:
        yield
    finally:
        structlog.configure(**before)


class _Broken(BaseException):
    """Carries a failed check past the product's own handlers."""


class Simulation:
    def __init__(self, setup):
        self.setup, self._mode, self._watches = setup, setup.mode, setup.watches
        self.world = World(setup)
        self.people = People(self.world, setup)
        self.oracle = Oracle(self.world, self.people, setup)
        self.locks = LockOracle(self.world, self.people, self.oracle, setup)
        self.unlocks = UnlockCommand(self.world, self.people, self.locks, self.oracle.seen)
        self.plugins = Plugins({"simulation": Plugin(self)})
        self.replicas, self.threads = [], []
        self._armed = defaultdict(list)
        self._started = self.failures = 0
        self._broken, self._paused, self._cron_clock_error = None, (), timedelta()

    # Between the calls

    @property
    def thread(self):
        return self.threads[-1]

    def at(self, point, action):
        """Run `action` once, when a process next reaches this point."""
        self._armed[point].append(action)

    def reach(self, point):
        """Whether the running thread's call fails here."""
        thread = self.thread
        thread.fails = False
        if thread.view and thread.view.collector:
            point = f"locks: {point}"
        if point in self._armed and not thread.replica.dead:
            with self.own_code():
                for action in self._armed.pop(point):
                    action()
                    self.after_step()
            self.oracle.seen[f"at {point}"] += 1
        if thread.replica.dead:
            raise Death
        self.failures += thread.fails
        return thread.fails

    def reader(self):
        """The running thread's view, if it gathers evidence. A look begins with its first read or listing."""
        role, view = self.thread.role, self.thread.view
        if role not in ("pass", "releaser"):
            return None
        if not view.current and role == "pass":
            self.oracle.of[view.cluster].pass_begins(view)
        elif not view.current:
            view.current = Look(self.world.now)
            view.earlier = [
                *(each for each in view.earlier if self.world.now - each.started < 60),
                view.current,
            ]
        return view

    def after_step(self):
        if self._watches == "prompt":
            self.deliver_events()

    @contextlib.contextmanager
    def own_code(self):
        try:
            yield
        except Exception as error:
            self._broken = self._broken or error
            raise _Broken from None

    def raise_if_broken(self):
        if self._broken:
            raise _Broken

    @contextlib.contextmanager
    def checked(self):
        """Put this around everything that is done to a simulation."""
        try:
            with custody_role(self):
                yield self
        except _Broken:
            raise self._broken from None
        except Crash as crash:
            raise RuntimeError(f"the product crashed: {crash}") from crash

    def fail(self):
        if self.threads:
            self.thread.fails = True

    # Processes

    @property
    def leader(self):
        """The process that was last to take the lease, if it lives and knows."""
        holder = next((each for each in self.replicas if each.identity == self.world.lease_holder), None)
        return holder if holder and not holder.dead and (holder.once or holder in self.believers()) else None

    def believers(self):
        """The long-running processes that have not noticed the end of their term."""
        busy = [each.replica for each in self.threads if each.role == "discovery"]
        return [each for each in self.replicas if each.jobs("discovery") or each in busy]

    def _caller(self):
        return self.thread.replica if self.threads else self.leader

    def _start(self):
        self._started += 1
        once = self._mode == "once" or (self._mode == "mixed" and self._started % 3 != 1)
        self.replicas.append(replica := Replica(self, self._started, once=once))
        if once:
            replica.clock.error = self._cron_clock_error
        return replica

    def renew(self):
        """Each process makes one step of its leader election, the leader first."""
        for replica in sorted(self.replicas, key=lambda each: each.identity != self.world.lease_holder):
            if replica not in self._paused:
                replica.elect()

    def elect(self):
        self.replicas = [each for each in self.replicas if not each.dead]
        while self._mode == "run" and len(self.replicas) < 2:
            self._start()
        self.renew()

    def kill(self):
        if replica := self._caller():
            replica.dead = True

    def stop(self):
        if replica := self._caller():
            replica.stop()

    def take_over(self):
        """The caller is paused until its lease has run out, and has not noticed when it goes on."""
        paused, holder = self._caller(), self.world.lease_holder
        outer, self._paused = self._paused, (*self._paused, paused)
        if self._mode != "run" and len(self._paused) < 3 and (successor := self._start()).once:
            successor.run_once()
            self.oracle.seen["takeover"] += bool(holder)
        else:
            self.elect()
            self.world.clock.advance(TAKEOVER)
            self.elect()
            self.oracle.seen["takeover"] += holder != self.world.lease_holder
        self._paused = outer

    def set_clock_off(self, seconds):
        self.oracle.clock_is_off(seconds)
        self.world.unusual.add("restart")  # a stop can seem overdue
        self._cron_clock_error = timedelta(seconds=seconds)
        if replica := self._caller():
            replica.clock.error = timedelta(seconds=seconds)

    def lose_ledger(self):
        self.people.lose_ledger()
        self.oracle.ledger_lost()
        for thread in self.threads:
            if thread.view:
                thread.view.disturb()

    def restore_backup(self):
        if self.people.backup:
            self.lose_ledger()
            self.people.restore_backup()

    def lose_pause(self, cluster):
        if cluster in self.people.pauses:
            self.people.lose_pause(cluster)
            self.oracle.of[cluster].stored.doubts_target = set()

    def remove_cluster(self, cluster):
        self.world.remove_cluster(cluster)
        self.people.policies.cluster_removed(cluster)
        for thread in self.threads:
            if thread.view and thread.view.cluster is cluster:
                self.oracle.of[cluster].forget_if_gone(thread.view)

    def end_faults(self):
        """End all lasting faults and pauses."""
        self.world.end_faults()
        self.people.policies.end_pauses()
        for cluster in self.world.clusters:
            self.people.resume(cluster)

    def elapse(self, seconds):
        """The lease is renewed meanwhile, but no pass runs."""
        self.world.clock.advance(seconds)
        self.elect()

    def run_pass(self, cluster=None):
        """Each process that believes it leads makes a pass. Its deletions wait for `work`."""
        for replica in self.believers():
            replica.run_pass(cluster)

    def work(self):
        for replica in list(self.replicas):
            replica.work()

    def run_locks(self, *tasks):
        for replica in self.believers():
            replica.run_locks(*tasks)

    def deliver_events(self):
        for replica in self.believers():
            replica.deliver_events()

    def probe(self):
        for replica in self.believers():
            replica.probe()

    def discover(self):
        for replica in self.believers():
            replica.discover()

    def find_leader(self):
        """A long-running leader, if there can be one. If it is the turn of `--once`, that runs now."""
        if not (self.leader and self.leader.leading):
            self.elect()
        if not self.replicas and (replica := self._start()).once:
            replica.run_once()
            return None
        if not self.leader and self._mode == "mixed":
            self.elect()
        if not self.leader:
            self.elapse(TAKEOVER)
        return self.leader if self.leader and not self.leader.once else None

    def tick(self):
        """The next pass and its deletions, at the time that the collector asked for or cron chose."""
        leader = self.leader
        passes = leader.jobs(" pass") if leader else ()
        wait = passes[0].due - leader.runner.now() if passes else self.setup.period
        if wait > 0:
            self.elapse(wait)
        self.cycle(only_if_due=True)

    def cycle(self, cluster=None, *, only_if_due=False):
        """A pass of each cluster and its deletions, now. For `--once` that is the life of a process."""
        if leader := self.find_leader():
            leader.discover(only_if_due=True)
            leader.probe(only_if_due=True)
            self.after_step()
            leader.run_pass(cluster, only_if_due=only_if_due)
            self.after_step()
            leader.work()
            if self.setup.locks:
                leader.run_locks(within=5)

    # The end of a run

    def settle(self):
        """Faults stop and the world stands still. Then every orphan must go in time."""
        world, setup, progress = (
            self.world,
            self.setup,
            Progress(self.world, self.people, self.oracle, self.setup),
        )
        self._calm_down()
        orphans, owed = progress.orphans(), progress.owed_a_start()
        may_wait = [vm for vm in orphans if progress.may_need_approval(vm)]
        backoff = min(setup.period, 2 ** min(self.failures, 16))
        to_act = setup.period + backoff + TAKEOVER
        if self._watches != "prompt" and self._mode == "run":  # the watches stay stalled to the end
            to_act += setup.cache_check
        grace, quarantine = self.people.policies.longest_grace, self.people.policies.longest_quarantine
        to_remove = to_act + (quarantine and quarantine + 2 * setup.period + TAKEOVER)
        if left := self._outlast(owed, lambda vm: not world.runs(vm), to_act + setup.period):
            raise Violation("start again", f"at {world.now:g} s {left} are still stopped")
        left = self._outlast(orphans, world.exists, to_remove + setup.period + grace)
        if left and set(left) <= set(may_wait):
            self.elapse(1)
            for vm in left:
                for cluster in world.listing_it(vm):
                    self.people.approve(vm, cluster)
            left = self._outlast(left, world.exists, to_remove)
        elif orphans:
            self.oracle.seen["gone in time"] += 1
        if left:
            raise Violation("progress", f"at {world.now:g} s {left} still exist")
        self.oracle.check_audit_trail()
        if setup.locks:
            self._settle_locks(3 * setup.period + to_act)

    def _settle_locks(self, seconds):
        locks = self.locks
        if left := self._outlast(locks.to_be_unlocked(), locks.is_locked, seconds):
            raise Violation("release", f"at {self.world.now:g} s {left} are still locked")
        if left := self._outlast(locks.to_be_locked(), lambda vm: not locks.is_locked(vm), seconds):
            raise Violation("lock", f"at {self.world.now:g} s {left} are still not locked")

    def _calm_down(self):
        world = self.world
        self._armed.clear()
        self.locks.end_peoples_locks()
        self.end_faults()
        if "node" in world.unusual:  # a doubt about a target lifts only when it shows a Machine's Node
            for cluster in world.clusters:
                world.add_healthy(cluster, cluster.scopes[0], node=True)
        self.work()
        if self.setup.locks:  # it learns of Machines only from the watches
            self._watches = "prompt"
        if self._mode == "mixed":
            self._mode = "run"  # or each change from `--once` to it would start the clocks again
        self._cron_clock_error = timedelta()
        for replica in self.replicas:
            replica.clock.error = timedelta()
        self.elapse(self.oracle.clock_error + 1)  # until the times that a fast clock wrote have passed
        self.discover()
        self.probe()

    def _outlast(self, vms, waits, seconds):
        deadline = self.world.now + seconds
        for _ in range(_MOST_TICKS):
            left = [vm for vm in vms if waits(vm)]
            if not left:
                return left
            self.tick()
            if self.world.now > deadline:
                return left
        raise Violation("progress", f"{_MOST_TICKS} passes ran within {seconds} s")
