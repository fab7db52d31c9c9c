"""A world, two replicas and the oracle, in one thread.

Threads are played by nesting: while a replica is inside a call, anything else may run, its own other
threads included.
"""

import contextlib
import logging
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import timedelta
from unittest import mock

import structlog

from mcm.orphans.breaker import Limits
from mcm.orphans.collector import Settings
from mcm.runtime import deadlines
from tests.simulation.oracle import Oracle, Violation
from tests.simulation.replica import LEASE, Death, Replica
from tests.simulation.world import SCOPES, World

TAKEOVER = int(LEASE.duration) + 1


@dataclass(frozen=True)
class Setup:
    mode: str = "run"
    """`run`, `once`, or `mixed` for processes of either kind."""
    grace: int = 600
    period: int = 300
    limits: tuple = (3, 20, 50)
    approval_only: bool = False
    machines: int = 4


@contextlib.contextmanager
def single_threaded():
    """Driver calls run in the caller's thread, so that a seed decides everything; and nothing is logged."""

    def at_once(call):
        future = Future()
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
        return future

    before = structlog.get_config()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    try:
        with mock.patch.object(deadlines, "in_background", at_once):
            yield
    finally:
        structlog.configure(**before)


class _Broken(BaseException):
    """Carries a failed check past the collector's own handlers."""


class Simulation:
    def __init__(self, setup):
        count, percent, limit = setup.limits
        self.setup, self._mode = setup, setup.mode
        self.settings = Settings(
            period=setup.period,
            grace=setup.grace,
            limits=Limits(count=count, percent=percent, limit=limit),
            approval_only=setup.approval_only,
        )
        self.world = World()
        self.oracle = Oracle(self.world, self.settings)
        self._armed = defaultdict(list)
        self._calls = []
        self._started = self.failures = 0
        self.replicas = [self._start(), self._start()]
        for number in range(setup.machines):
            name = self.world.new_name()
            self.world.claim(name, self.world.launch(name, SCOPES[number % 2]))

    # Between the calls

    def at(self, point, action):
        """Runs `action` once, when a replica next reaches this point."""
        self._armed[point].append(action)

    def reach(self, point, replica):
        """Whether the call fails here."""
        failing = False
        if point in self._armed and not replica.dead:
            self._calls.append(call := {"replica": replica, "fails": False})
            with self.own_code():
                for action in self._armed.pop(point):
                    action()
            self._calls.pop()
            failing = call["fails"]
            self.oracle.seen[f"at {point}"] += 1
        if replica.dead:
            raise Death
        self.failures += failing
        return failing

    @contextlib.contextmanager
    def own_code(self):
        try:
            yield
        except Exception as error:
            raise _Broken from error

    @contextlib.contextmanager
    def checked(self):
        """Around everything that is done to a simulation."""
        try:
            yield self
        except _Broken as broken:
            raise broken.__cause__ from None

    def fail(self):
        if self._calls:
            self._calls[-1]["fails"] = True

    # Processes

    @property
    def leader(self):
        """The replica that was last to take the lease, if it lives and knows."""
        for replica in self.replicas:
            if replica.identity == self.world.lease_holder and not replica.dead:
                return replica.leader
        return None

    def _caller(self):
        return self._calls[-1]["replica"] if self._calls else self.leader and self.leader.replica

    def _start(self):
        self._started += 1
        once = self._mode == "once" or (self._mode == "mixed" and self._started % 3 != 1)
        return Replica(self, self._started, replace(self.settings, trust_ledger=once))

    def elect(self, paused=None):
        self.replicas = [self._start() if each.dead else each for each in self.replicas]
        for replica in sorted(self.replicas, key=lambda each: each.identity != self.world.lease_holder):
            if replica is not paused:
                replica.elect()

    def kill(self):
        if replica := self._caller():
            replica.dead = True

    def stop(self):
        if replica := self._caller():
            replica.stop()

    def take_over(self):
        """The caller is paused until its lease has run out, and has not noticed when it goes on."""
        paused, holder = self._caller(), self.world.lease_holder
        self.elect(paused)
        self.world.clock.advance(TAKEOVER)
        self.elect(paused)
        self.oracle.seen["takeover"] += holder != self.world.lease_holder

    def set_clock_off(self, seconds):
        if replica := self._caller():
            replica.clock.error = timedelta(seconds=seconds)
            self.oracle.clock_is_off(seconds)

    def lose_ledger(self):
        self.world.lose_ledger()
        self.oracle.ledger_lost()
        for replica in self.replicas:
            if replica.leader:
                replica.leader.disturb()

    def elapse(self, seconds):
        """The lease is renewed meanwhile, but no pass runs."""
        self.world.clock.advance(seconds)
        self.elect()

    def run_pass(self):
        """Of each replica that believes it leads. Its deletions wait for `work`."""
        for leader in self.believers():
            leader.run_pass()

    def work(self):
        for leader in self.believers():
            leader.work()

    def believers(self):
        return [each.leader for each in self.replicas if each.leader and not each.dead]

    def find_leader(self):
        if not self.leader or self.leader.term.refusal():
            self.elect()
        if not self.leader:
            self.elapse(TAKEOVER)
        return self.leader

    def tick(self):
        """The next pass and its deletions, at the time that the collector asked for or cron chose."""
        leader = self.leader
        once = self._mode == "once" or (leader and leader.view.once)
        wait = self.setup.period if once or not leader else leader.pass_at - self.world.now
        if wait > 0:
            self.elapse(wait)
        self.cycle()

    def cycle(self):
        """A pass and its deletions, now. For `--once` that is the life of the process."""
        if not (leader := self.find_leader()):
            return
        for _ in range(3 if leader.view.once else 1):
            leader.run_pass()
            leader.work()
            if not leader.collector.deleter.unfinished:
                break
        if leader.view.once:
            leader.replica.stop()

    # The end of a run

    def settle(self):
        """Faults stop and the world stands still. Then every orphan must go in time."""
        world, setup = self.world, self.setup
        self._armed.clear()
        world.catch_up()
        self.work()
        if self._mode == "mixed":
            self._mode = "run"  # or each change from `--once` to it would start the clocks again
        for replica in self.replicas:
            replica.clock.error = timedelta()
            if self._mode == "run" and replica.settings.trust_ledger:
                replica.stop()
        self.elapse(self.oracle.clock_error + 1)  # until the times that a fast clock wrote have passed
        orphans, may_be_held = self.oracle.orphans()
        backoff = min(setup.period, 2 ** min(self.failures, 16))
        left = self._outlast(orphans, 2 * setup.period + setup.grace + backoff + TAKEOVER)
        if left and may_be_held:
            self.elapse(1)
            for vm in left:
                world.approve(vm)
            left = self._outlast(left, setup.period + backoff + TAKEOVER)
        elif orphans:
            self.oracle.seen["gone in time"] += 1
        if left:
            raise Violation("progress", f"at {world.now:g} s {left} still exist")
        self.oracle.check_audit_trail()

    def _outlast(self, orphans, seconds):
        deadline = self.world.now + seconds
        for _ in range(200):
            left = [vm for vm in orphans if self.world.exists(vm)]
            if not left:
                return left
            self.tick()
            if self.world.now > deadline:
                return left
        raise Violation("progress", f"200 passes ran within {seconds} s")
