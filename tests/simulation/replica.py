"""One process of `mcm run`: a real elector and, for each term, a real collector.

Each call that it makes passes `simulation.reach` before and after it takes effect. That is where the world
changes, other threads run, and the call fails or the process dies.
"""

import contextlib
import math
from datetime import timedelta

from mcm.cloud.plugins import Plugins
from mcm.driver import RefusedError, UnavailableError
from mcm.errors import Failure
from mcm.kube.api import Conflict, NotFound, Unreachable
from mcm.kube.fenced import FencedClient
from mcm.kube.lease import Elector, LeaseSettings
from mcm.orphans.deleter import Workers
from mcm.testing.loop import FixedDrivers, build_collector
from tests.simulation.oracle import View
from tests.simulation.world import NAMESPACE, SCOPES

LEASE = LeaseSettings(namespace=NAMESPACE)


class Death(BaseException):
    pass


class _Clock:
    """Its monotonic time has an origin of its own, and its wall clock can be wrong."""

    def __init__(self, true, origin):
        self._true, self._origin = true, origin
        self.error = timedelta()

    def now(self):
        return self._true.now() + self.error

    def monotonic(self):
        return self._true.monotonic() + self._origin

    def sleep(self, seconds):
        self._true.sleep(seconds)


class Replica:
    def __init__(self, simulation, number, settings):
        self.simulation, self.settings = simulation, settings
        self.identity = f"replica-{number}"
        self.clock = _Clock(simulation.world.clock, number * 7919 % 5 * 100_000)
        self.elector = Elector(_Api(self, None), self.clock, self.identity, LEASE)
        self.dead = self.stopping = self._electing = False
        self.leader = None
        self.thread = "pass"

    def elect(self):
        if self.dead or self._electing:
            return
        self._electing = True
        with contextlib.suppress(Failure, Death):
            self.elector.step()
        self._electing = False
        term = self.elector.term
        if not term:
            self.leader = None
        elif not self.leader or self.leader.term is not term:
            self.leader = Leader(self, term)

    def stop(self):
        self.stopping = True
        if not self.dead and not self._electing:
            self._electing = True
            with contextlib.suppress(Failure, Death):
                self.elector.release()
        self.dead = True


class Leader:
    """The collector of one term, scheduled as the controller does it."""

    def __init__(self, replica, term):
        self.replica, self.term = replica, term
        simulation = self._simulation = replica.simulation
        self.view = View(replica.identity, once=replica.settings.trust_ledger)
        self.workers, self._working = [], 0
        self.pass_at = simulation.world.now
        self.shown = {}
        self.ledger_at_attempt = {}
        drivers = FixedDrivers({scope: _Cloud(self, scope) for scope in SCOPES})
        self.collector = build_collector(
            FencedClient(_Api(replica, self), self._refusal, dry_run=False),
            replica.clock,
            Plugins({"fixed": drivers}),
            replica.settings,
            workers=Workers(most=2, spawn=self.workers.append, wake=self._wake),
            refusal=self._refusal,
        )

    def run_pass(self):
        if self.view.current or self.replica.dead:
            return
        if self._refusal():
            self.collector.restart_clocks()
            return
        oracle = self._simulation.oracle
        self.pass_at = self._simulation.world.now + self.replica.settings.period
        oracle.pass_begins(self.view)
        self.view.current.disturbed = self._working > 0
        with self._as("pass"):
            outcome = self.collector.run_pass()
            self._wake(outcome.next_in)
            oracle.seen["breaker tripped"] += bool(outcome.survey.breaker and outcome.survey.breaker.tripped)
        self.view.current.disturbed |= self.replica.dead
        oracle.pass_ends(self.view)

    def work(self):
        while self.workers and not self.replica.dead:
            # What a worker has in hand, the pass leaves unwritten.
            self.disturb()
            self._working += 1
            with self._as("worker"):
                self.workers.pop()()
            self._working -= 1
        for problem in self.collector.deleter.problems():
            assert "unexpected" not in problem.message, problem

    def disturb(self):
        if self.view.current:
            self.view.current.disturbed = True

    @contextlib.contextmanager
    def _as(self, thread):
        outer, self.replica.thread = self.replica.thread, thread
        try:
            yield
        except Death:
            pass
        finally:
            self.replica.thread = outer

    def _wake(self, delay):
        self.pass_at = min(self.pass_at, self._simulation.world.now + math.ceil(delay))

    def _refusal(self):
        refusal = "mcm is stopping" if self.replica.stopping else self.term.refusal()
        if refusal:
            self.disturb()
        return refusal


class _Api:
    """The replica's way to the API server."""

    def __init__(self, replica, leader):
        self._replica, self._leader = replica, leader
        self._simulation = replica.simulation
        self._world, self._oracle = replica.simulation.world, replica.simulation.oracle

    def list(self, resource, into, namespace="", *, labels=""):
        # The records of all namespaces are read only for their keeps, and are not the ledger.
        kind = "keeps" if resource.kind == "OrphanVM" and not namespace else resource.kind
        self._oracle.read_begins(self._leader.view, kind)
        self._reach(f"list {kind}")
        listing = self._world.cluster.list(resource, into, namespace, labels=labels)
        answered = self._oracle.read(self._leader.view, kind)
        self._reach(f"list {kind} done")
        answered()
        return listing

    def get(self, resource, into, name, namespace=""):
        self._reach(f"get {resource.kind}")
        found = self._world.cluster.get(resource, into, name, namespace)
        self._reach(f"get {resource.kind} done")
        return found

    def create(self, resource, body, namespace=""):
        return self._write(resource, "", body, lambda cluster: cluster.create(resource, body, namespace))

    def patch(self, resource, name, patch, namespace="", **options):
        return self._write(
            resource, name, patch, lambda cluster: cluster.patch(resource, name, patch, namespace, **options)
        )

    def delete(self, resource, name, namespace="", **options):
        self._write(resource, name, {}, lambda cluster: cluster.delete(resource, name, namespace, **options))

    def _write(self, resource, name, body, write):
        kind, leader, world = resource.kind, self._leader, self._world
        point = f"{self._replica.thread} writes {kind}" if leader else f"write {kind}"
        if leader and self._replica.thread == "pass":
            self._oracle.conclude(leader.view)
        self._reach(point)
        try:
            stored = None if kind == "Event" else write(world.cluster)  # nothing reads Events
        except (Conflict, NotFound):
            if leader and leader.view.current:
                name = name or body["metadata"]["name"]
                clashed = {k for k, v in world.records().items() if v.metadata.name == name}
                leader.view.current.unwritten |= clashed
            raise
        if kind == "Lease":
            with self._simulation.own_code():
                self._oracle.lease_written(self._replica.identity, stored["spec"].get("holderIdentity"))
        elif stored and self._replica.thread == "worker" and stored["status"]["state"] == "Deleting":
            serial = int(stored["spec"]["uid"] or 0)
            self._oracle.attempts[serial] = world.now
            leader.ledger_at_attempt[serial] = world.ledger_losses
        self._reach(f"{point} done")
        return stored

    def _reach(self, point):
        if self._simulation.reach(point, self._replica):
            if "OrphanVM" in point:
                self._leader.disturb()
            raise Unreachable("API server", "no answer")


class _Cloud:
    """The replica's way to one scope."""

    def __init__(self, leader, scope):
        self._leader, self.scope = leader, scope
        self._simulation = leader.replica.simulation
        self._world, self._oracle = self._simulation.world, self._simulation.oracle

    def vm_id(self, provider_id):
        return self._world.drivers[self.scope].vm_id(provider_id)

    def list_vms(self):
        self._reach(f"list {self.scope}")
        listing = self._world.listing(self.scope)
        self._leader.shown |= {shown: vm for vm, shown in listing}
        yield from (shown for _, shown in listing[: len(listing) // 2])
        self._reach(f"list {self.scope} done")  # a failure here is that of the second page
        yield from (shown for _, shown in listing[len(listing) // 2 :])
        self._oracle.listed(self._leader.view, self.scope, [vm for vm, _ in listing])

    def delete_vm(self, shown):
        world, leader = self._world, self._leader
        if leader.replica.dead:
            raise Death
        vm = leader.shown[shown]
        with self._simulation.own_code():
            ledger = leader.ledger_at_attempt.get(vm.serial, world.ledger_losses)
            went = self._oracle.deletion_begins(leader.view, vm, ledger)
        self._reach("delete VM")  # the driver's last look
        existed = world.exists(vm)
        try:
            world.drivers[self.scope].delete_vm(shown)
        except RefusedError:
            self._simulation.failures += 1
            raise
        with self._simulation.own_code():
            self._oracle.check_deletion(leader.view, vm)
        if existed:
            world.vanish(vm)
            went()
        self._reach("delete VM done")

    def _reach(self, point):
        if self._simulation.reach(point, self._leader.replica):
            raise UnavailableError("the cloud does not answer")
