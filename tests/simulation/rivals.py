"""Controllers with different Leases and flags on one cluster, and the oracle that lets one act at a time.

As in the main simulation, threads are played by nesting: inside a call, the other processes may run.
"""

import contextlib
import math
import random
import threading

from mcm.api.orphan_vm import OrphanVM
from mcm.cloud.plugins import Plugins
from mcm.controllers.orphans.collector import Settings
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.errors import Failure
from mcm.kube import resources
from mcm.kube.api import Forbidden, NotFound
from mcm.kube.lease import LeaseSettings
from mcm.kube.resources import GUARDED_CLUSTERS, NAMESPACES
from mcm.operator.config import ORPHAN_VMS, VM_LOCKS, Config
from mcm.operator.operator import Operator
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing import FakeClock, FakeCloudDriver, FakeCluster
from mcm.testing.loop import FixedDrivers
from mcm.testing.manual_runner import ManualRunner
from tests.simulation.facts import Violation

CLUSTER = "default"
PERIOD = 30
RULE = "one controller"
_ENTRIES = {"controller", "rival", "lease"}


class _Cloud(FakeCloudDriver):
    def __init__(self, seed):
        super().__init__()
        self._seed = seed

    def delete_vm(self, vm):
        self._seed.reach("delete VM")
        super().delete_vm(vm)
        self._seed.acts("deletes a VM")

    def lock_vm(self, vm):
        self._seed.acts("locks a VM")
        lock = super().lock_vm(vm)
        self._seed.reach("VM locked")
        return lock


class _Server:
    """One process's way to the API server."""

    def __init__(self, seed, process):
        self._seed, self._process = seed, process

    def __getattr__(self, name):
        if name in ("ping", "find", "list"):
            return getattr(self._seed.cluster, name)
        raise AttributeError(name)

    def watch(self, resource, namespace, since, seconds):
        return self._seed.cluster.watch(resource, namespace, since, 0)

    def get(self, resource, into, name, namespace=""):
        if resource.kind == "Lease" and name != self._process.lease and self._seed.hides_leases:
            raise Forbidden(resource.describe(name, namespace), "access is denied")
        self._seed.calls.append(("get", resource.kind))
        try:
            return self._seed.cluster.get(resource, into, name, namespace)
        finally:
            self._seed.reach(f"{resource.kind} read")

    def create(self, resource, body, namespace=""):
        self._write(resource, body)
        return self._seed.cluster.create(resource, body, namespace)

    def patch(self, resource, name, patch, namespace="", **options):
        self._write(resource, patch)
        return self._seed.cluster.patch(resource, name, patch, namespace, **options)

    def delete(self, resource, name, namespace="", **options):
        self._write(resource, {})
        self._seed.cluster.delete(resource, name, namespace, **options)

    def _write(self, resource, body):
        self._seed.calls.append(("write", resource.kind))
        status = body.get("status", {})
        if resource.kind == "OrphanVM" or (resource == GUARDED_CLUSTERS and status.keys() - _ENTRIES):
            self._seed.acts(f"writes a {resource.kind}")


class _Clock:
    def __init__(self, seed, origin, sleep):
        self.now, self.sleep, self._seed, self._origin = seed.clock.now, sleep, seed, origin

    def monotonic(self):
        return self._seed.clock.monotonic() + self._origin


class Process:
    def __init__(self, seed, name, lease, *, auto=False, selector="", locks=False):
        self.name, self.lease, self.watching, self.stopped = name, lease, True, False
        clock = _Clock(seed, 1000 * len(seed.processes), self._sleep)
        self._seed, self.runner = seed, ManualRunner(clock)
        config = Config(
            controllers=(ORPHAN_VMS, VM_LOCKS) if locks else (ORPHAN_VMS,),
            lease=LeaseSettings(name=lease, namespace="home") if lease else None,
            rules=Rules(deletion=Deletion.AUTO if auto else Deletion.APPROVED, grace=0, quarantine=0),
            orphans=Settings(period=PERIOD, limits=Limits(count=500, percent=100, limit=500)),
            cloud_qps=1e6,
        )
        server = _Server(seed, self)
        connection = Connection(
            ConnectionOptions(all_namespaces=True, machine_api="gardener", selector=selector),
            control=server,
            target_of=lambda _: server,
            clock=clock,
            plugins=Plugins({"fixed": FixedDrivers({"pool": seed.cloud})}),
            runner=self.runner,
        )
        self.operator = Operator(config, connection, identity=name)

    def _sleep(self, seconds):
        self._seed.run(seconds)
        self.runner.run_due(lambda name: name == "leader election")

    def step(self):
        for job in self.runner.jobs if self.watching else ():
            if job.name.startswith("watch "):
                self.runner.run(job)
        self.runner.run_due(lambda name: not name.startswith("watch "))


class Seed:
    """The world. A process that is inside a call stands still while the others run."""

    def __init__(self, *, hides_leases=False):
        self.clock, self.hides_leases = FakeClock(), hides_leases
        self.cluster, self.cloud = FakeCluster(self.clock), _Cloud(self)
        self.cluster.put(NAMESPACES, CLUSTER, {"metadata": {"labels": {"shard": "a"}}})
        self.cluster.add_class("pool")
        self.cluster.add_machine("worker", provider_id="fake:///worker")
        self.cloud.add_machine("fake:///worker", "worker", uid="worker")
        self.processes, self.actors, self.calls = [], [], []
        self._inside, self._armed, self._broken, self._leaks = [], {}, None, 0
        self._silent_until = {}

    # The oracle

    def acts(self, what):
        """Only the process that the cluster names may act, and none may displace one that is at work."""
        actor, now = self._inside[-1], self.clock.monotonic()
        entry = self.status().get("controller") or {}
        if not (entry.get("identity") == actor.name or (actor.lease and entry.get("lease") == actor.lease)):
            self._break(f"at {now:g} s {actor.name} {what}, but the cluster names {entry}")
        last = self.actors[-1] if self.actors else actor
        if last is not actor and not last.stopped and now > self._silent_until.get(last, -math.inf):
            self._break(f"at {now:g} s {actor.name} {what}, but {last.name} is at work")
        if last is not actor or not self.actors:
            self.actors.append(actor)

    def expect_an_actor(self):
        """Within two periods, somebody must record a new leak."""
        vm = self.leak()
        self.run(2 * PERIOD)
        if not any(each.spec.provider_id == vm.provider_id for each in self.records()):
            raise Violation(RULE, f"nobody has looked after the cluster for two periods: {self.status()}")

    def excuse(self, process, seconds):
        """The process may lose the cluster, as it is silent for a time or no longer selects it."""
        until = self.clock.monotonic() + seconds + 2 * PERIOD
        self._silent_until[process] = max(until, self._silent_until.get(process, 0))

    def _break(self, detail):
        self._broken = self._broken or Violation(RULE, detail)

    # Processes

    def start(self, name, lease, **flags):
        self.processes.append(process := Process(self, name, lease, **flags))
        with self._as(process):
            process.operator.start()
        return process

    def run_once(self, name, lease, **flags):
        """Returns whether `mcm run --once` succeeded."""
        process = Process(self, name, lease, **flags)
        self.excuse(process, math.inf)  # it stands still whenever the others run
        with self._as(process), contextlib.suppress(Failure):
            return process.operator.run_once(threading.Event())
        return False

    def stop(self, process):
        process.stopped = True
        with self._as(process):
            process.operator.stop(0)

    def run(self, seconds):
        for _ in range(math.ceil(seconds)):
            for process in self.processes:
                if not process.stopped and process not in self._inside:
                    with self._as(process):
                        process.step()
            self.clock.advance(1)

    def stall_at(self, point, seconds, first=str):
        """The next process that reaches this point stands still there, while `first` and the others run."""
        self._armed[point] = seconds, first

    def reach(self, point):
        if point in self._armed:
            seconds, first = self._armed.pop(point)
            self.excuse(self._inside[-1], seconds)
            first()
            self.run(seconds)
            self.excuse(self._inside[-1], 0)

    @contextlib.contextmanager
    def _as(self, process):
        self._inside.append(process)
        try:
            yield
        finally:
            self._inside.pop()
        if self._broken and not self._inside:
            raise self._broken

    # The world

    def leak(self):
        self._leaks += 1
        return self.cloud.add_machine(f"fake:///{self._leaks}", f"leak-{self._leaks}", uid=str(self._leaks))

    def relabel(self, shard):
        for process in self.processes:
            self.excuse(process, PERIOD)
        self.cluster.patch(NAMESPACES, CLUSTER, {"metadata": {"labels": {"shard": shard}}})

    def status(self):
        with contextlib.suppress(NotFound):
            return self.cluster.get(GUARDED_CLUSTERS, dict, CLUSTER, CLUSTER).get("status", {})
        return {}

    def records(self):
        return self.cluster.list(resources.ORPHAN_VMS, OrphanVM, CLUSTER).items


def walk(number):
    """A seeded run in which processes come, go, crash and stall."""
    rng = random.Random(number)
    seed = Seed(hides_leases=rng.random() < 0.5)
    for step in range(12):
        name, alive = f"process-{step}", [each for each in seed.processes if not each.stopped]
        lease = rng.choice((f"lease-{step}", f"lease-{step}", ""))
        flags = {"auto": rng.random() < 0.6, "locks": rng.random() < 0.2}
        match rng.choice(("start", "once", "stop", "crash", "stall", "stall")) if alive[1:] else "start":
            case "start":
                seed.start(name, lease, **flags)
            case "once":
                seed.run_once(name, lease, **flags)
            case "stop":
                seed.stop(rng.choice(alive))
            case "crash":
                rng.choice(alive).stopped = True
            case "stall":
                seed.stall_at(rng.choice(("GuardedCluster read", "delete VM")), rng.choice((3, 20, 50)))
        seed.leak()
        seed.run(rng.choice((0, 2, 20, 45)))
    return seed
