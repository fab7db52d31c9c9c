"""The real collector over the fakes."""

from mcm.api.orphan_vm import OrphanVM
from mcm.cloud.plugins import Plugins
from mcm.controllers.orphans.collector import Settings
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.kube.resources import EVENTS, ORPHAN_VMS
from mcm.operator.config import Config
from mcm.runtime.runner import ThreadRunner
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCluster, FakeDriver
from mcm.testing.loop import FixedDrivers, ManualOperator
from mcm.testing.manual_runner import ManualRunner
from mcm.text import format_time

GRACE = 600
NO_BREAKER = Limits(count=10**6, limit=10**6)


def once(action, when=lambda *_: True):
    """A callback that runs `action` the first time that `when` holds for its arguments."""
    pending = [action]
    return lambda *arguments: pending and when(*arguments) and pending.pop()(*arguments)


def deliver_events(manual):
    for job in manual.runner.jobs:
        if job.name.startswith("watch "):
            manual.runner.run(job)


class Runner(ManualRunner):
    """With `threads`, driver calls and deletions get real threads, so that they can hang."""

    def __init__(self, clock, threads):
        super().__init__(clock)
        self._threads = ThreadRunner(idle_seconds=0) if threads else None

    def submit(self, call):
        return (self._threads or super()).submit(call)

    def schedule(self, name, call, delay=0):
        threaded = self._threads and name.endswith(" deletions")
        return (self._threads if threaded else super()).schedule(name, call, delay)


class Control:
    """The cluster as mcm sees it. Its faults are spared while mcm starts, and its watches never block."""

    def __init__(self, cluster):
        self._cluster, self.starting = cluster, False

    def __getattr__(self, name):
        return getattr(self._cluster._store if self.starting else self._cluster, name)

    def watch(self, resource, namespace, since, seconds):
        return self._cluster.watch(resource, namespace, since, 0)


class World:
    """It starts with one healthy Machine and its VM, as a cluster without Machines trips the breaker."""

    def __init__(self, driver=None, *, own_target=False, **options):
        self.clock = FakeClock()
        self.cluster = FakeCluster(self.clock)
        self.target = FakeCluster(self.clock) if own_target else None
        self.drivers = {}
        self.plugins = Plugins({"fixed": FixedDrivers(self.drivers)})
        self.driver = self.add_class("pool", driver or FakeDriver())
        self.healthy("anchor")
        self.restart(**options)

    def restart(
        self,
        *,
        approval_only=False,
        trust_ledger=False,
        threads=False,
        connection=None,
        grace=GRACE,
        quarantine=0,
        rules=None,
        **settings,
    ):
        """Start a new process. With `trust_ledger`, its first pass counts grace as `--once` does."""
        config = Config(
            rules=rules
            or Rules(
                deletion=Deletion.APPROVED if approval_only else Deletion.AUTO,
                grace=grace,
                quarantine=quarantine,
            ),
            orphans=Settings(**{"cache_check_period": 0} | settings),
            cloud_qps=1e6,
        )
        control = Control(self.cluster)
        options = ConnectionOptions(
            **{"namespace": "default", "machine_api": "gardener"} | (connection or {})
        )
        control.starting = True
        self.manual = ManualOperator(
            control,
            self.clock,
            self.plugins,
            config,
            options,
            target=self.target,
            runner=Runner(self.clock, threads),
        )
        self.controller = self.manual.orphan_vms("default")
        control.starting = False
        self.collector, self._resume = self.controller.collector, trust_ledger

    def add_class(self, name, driver, **options):
        self.drivers[name] = driver
        self.cluster.add_class(name, **{"provider_spec": {"place": driver.scope}} | options)
        return driver

    def vm(self, name, machine=None, driver=None, **fields):
        return (driver or self.driver).add_machine(
            f"fake:///{name}", name if machine is None else machine, **fields
        )

    def healthy(self, name, driver=None):
        self.cluster.add_machine(name, provider_id=f"fake:///{name}")
        return self.vm(name, driver=driver)

    def run(self, after=0, *, wait=True):
        self.clock.advance(after)
        self.outcome = self.controller.run_pass(resume_grace=self._resume)
        self._resume = False
        if wait:
            self.finish()
        return self.outcome

    def finish(self):
        """Let the workers do what the passes have ordered."""
        self.manual.run_workers()
        self.collector.workers.wait_until_idle()

    def deliver_events(self):
        deliver_events(self.manual)

    def probe(self, *, down=False):
        """Probe the API server. While it is down, mcm refuses to change anything in the cloud."""
        if down:
            self.cluster.fail("ping")
        (job,) = (each for each in self.manual.runner.jobs if each.name == "default API server probe")
        self.manual.runner.run(job)

    def run_past_grace(self):
        self.run()
        return self.run(after=GRACE)

    def reason(self, name):
        (finding,) = (each for each in self.outcome.assessment.findings.values() if each.key.vm_id == name)
        return finding.verdict.reason

    @property
    def deleted(self):
        drivers = {id(each): each for each in self.drivers.values()}.values()
        return sorted(vm.provider_id.removeprefix("fake:///") for each in drivers for vm in each.deleted)

    @property
    def records(self):
        return self.cluster.list(ORPHAN_VMS, OrphanVM).items

    def record(self, name):
        if isinstance(name, OrphanVM):
            return name
        (record,) = (
            each
            for each in self.cluster.list(ORPHAN_VMS, OrphanVM, "default").items
            if each.spec.vm_id == name
        )
        return record

    def state(self, name):
        return self.record(name).status.state

    def edit(self, name, **patch):
        self.cluster.patch(ORPHAN_VMS, self.record(name).metadata.name, patch, "default")

    def approve(self, *names):
        for name in names:
            self.edit(name, spec={"approvedAt": format_time(self.clock.now()), "endedApproval": None})

    @property
    def waiting(self):
        """The VMs that lack only an approval."""
        return sorted(each.spec.vm_id for each in self.records if each.status.state == "AwaitingApproval")

    @property
    def events(self):
        events = self.cluster.list(EVENTS, dict).items
        return [
            each["reason"] for each in sorted(events, key=lambda e: int(e["metadata"]["resourceVersion"]))
        ]

    def series(self, name, **labels):
        samples = (sample for family in self.manual.operator.metrics.collect() for sample in family.samples)
        return [
            s.value for s in samples if s.name == f"mcm_safety_{name}" and labels.items() <= s.labels.items()
        ]
