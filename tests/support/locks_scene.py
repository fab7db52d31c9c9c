"""The real Operator with the controller vm-locks, over the fakes."""

from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_vm import OrphanVMStatus, record_name
from mcm.cloud.plugins import Plugins
from mcm.controllers.locks.rules import LockMode
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.driver import Lock
from mcm.kube.resources import EVENTS, GUARDED_CLUSTERS, MACHINES, ORPHAN_VMS
from mcm.model import Key
from mcm.operator.config import VM_LOCKS, Config
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCloudDriver, FakeCluster
from mcm.testing.loop import FixedDrivers, ManualOperator
from mcm.text import format_time
from tests.support.world import Control


class Scene:
    def __init__(self, *names, driver=None):
        self.clock = FakeClock()
        self.cluster = FakeCluster(self.clock)
        self.driver = driver or FakeCloudDriver()
        self.cluster.add_class("pool")
        self.manual = None
        self.watching = True
        for name in names:
            self.healthy(name)

    def start(self, mode=LockMode.ALL, *, settle=True, everywhere=False, **config):
        """Start a new process, and let it run for a few seconds."""
        if self.manual:
            self.manual.operator.stop(0)
        config = Config(**{"controllers": (VM_LOCKS,), "vm_locks": mode, "cloud_qps": 1e6} | config)
        options = ConnectionOptions(namespace="default", all_namespaces=everywhere, machine_api="gardener")
        plugins = Plugins({"fixed": FixedDrivers({"pool": self.driver})})
        self.manual = ManualOperator(Control(self.cluster), self.clock, plugins, config, options)
        if settle:
            self.run(8)
        return self

    def run(self, seconds=2, step=0.25):
        """Let time pass. Unless `watching` is off, the watches deliver their events at each step."""
        runner, end = self.manual.runner, self.clock.monotonic() + seconds
        while self.clock.monotonic() < end:
            if self.watching:
                self.deliver_events()
            runner.run_due(lambda name: not name.startswith("watch "))
            self.clock.advance(step)

    def deliver_events(self):
        for job in self.manual.runner.jobs:
            if job.name.startswith("watch "):
                self.manual.runner.run(job)

    def vm(self, name, machine=None, **fields):
        return self.driver.add_machine(f"fake:///{name}", machine or name, uid=name, **fields)

    def healthy(self, name, **fields):
        self.cluster.add_machine(name, provider_id=f"fake:///{name}")
        return self.vm(name, **fields)

    def terminate(self, name):
        """Delete a Machine that has a finalizer, as Gardener's have."""
        self.cluster.patch(MACHINES, name, {"metadata": {"finalizers": ["gardener"]}}, "default")
        self.cluster.remove_machine(name)

    def record(self, name, *, namespace="default", state="Kept", **spec):
        ledger = OrphanVMStore(self.cluster, self.clock, namespace, namespace)
        began = format_time(self.clock.now()) if state == "Quarantined" else None
        return ledger.create(
            Key("fake", name, name),
            f"fake:///{name}",
            OrphanVMStatus(state=state, quarantined_at=began),
            spec,
        )

    def edit_record(self, name, **patch):
        self.cluster.patch(ORPHAN_VMS, record_name(Key("fake", name, name)), patch, "default")

    def remove_record(self, name):
        self.cluster.delete(ORPHAN_VMS, record_name(Key("fake", name, name)), "default")

    def pause(self, pause):
        self.cluster.put(GUARDED_CLUSTERS, "default", {"spec": {"cluster": "default", "pause": pause}})

    @property
    def locked(self):
        vms = self.driver.list_vms()
        return {vm.uid for vm in vms if self.driver.lock_of(vm.provider_id) is Lock.OURS}

    @property
    def status(self):
        return self.cluster.get(GUARDED_CLUSTERS, GuardedCluster, "default", "default").status

    @property
    def events(self):
        return [each for each in self.cluster.list(EVENTS, dict).items if each["reason"] == "Unlocking"]

    def metric(self, name, **labels):
        samples = (sample for family in self.manual.operator.metrics.collect() for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == f"mcm_safety_{name}" and labels.items() <= s.labels.items()
        )

    def calls(self, call):
        return self.metric("driver_calls_total", call=call)
