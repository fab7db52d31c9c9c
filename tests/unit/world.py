"""The real collector over the fakes."""

from mcm.cloud.plugins import Plugins
from mcm.kube.resources import EVENTS, ORPHAN_VMS
from mcm.orphans.breaker import Limits
from mcm.orphans.collector import Settings
from mcm.orphans.records import Record
from mcm.runtime.metrics import MetricSet
from mcm.testing import FakeClock, FakeCluster, FakeDriver
from mcm.testing.loop import FixedDrivers, build_collector
from mcm.text import format_time

GRACE = 600
NO_BREAKER = Limits(count=10**6, limit=10**6)


class World:
    """It starts with one healthy Machine and its VM, as a cluster without Machines trips the breaker."""

    def __init__(self, **options):
        self.clock = FakeClock()
        self.cluster = FakeCluster(self.clock)
        self.drivers = {}
        self.driver = self.add_class("pool", FakeDriver())
        self.healthy("anchor")
        self.refusal = ""
        self.restart(**options)

    def restart(self, workers=None, **settings):
        self.metrics = MetricSet()
        self.collector = build_collector(
            self.cluster,
            self.clock,
            Plugins({"fixed": FixedDrivers(self.drivers)}),
            Settings(**{"grace": GRACE} | settings),
            workers=workers,
            metrics=self.metrics,
            refusal=lambda: self.refusal,
        )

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

    def run(self, after=0):
        self.clock.advance(after)
        self.outcome = self.collector.run_pass()
        return self.outcome

    def run_past_grace(self):
        self.run()
        return self.run(after=GRACE)

    def reason(self, name):
        (finding,) = (each for each in self.outcome.survey.findings.values() if each.key.vm_id == name)
        return finding.verdict.reason

    @property
    def deleted(self):
        drivers = {id(each): each for each in self.drivers.values()}.values()
        return sorted(vm.provider_id.removeprefix("fake:///") for each in drivers for vm in each.deleted)

    @property
    def records(self):
        return self.cluster.list(ORPHAN_VMS, Record).items

    def record(self, name):
        (record,) = (each for each in self.records if each.spec.vm_id == name)
        return record

    def state(self, name):
        return self.record(name).status.state

    def edit(self, name, **patch):
        self.cluster.patch(ORPHAN_VMS, self.record(name).metadata.name, patch, "default")

    def approve(self, name):
        self.edit(name, spec={"approvedAt": format_time(self.clock.now())})

    @property
    def events(self):
        events = self.cluster.list(EVENTS, dict).items
        return [
            each["reason"] for each in sorted(events, key=lambda e: int(e["metadata"]["resourceVersion"]))
        ]

    def series(self, name, **labels):
        samples = (sample for family in self.metrics.collect() for sample in family.samples)
        return [
            s.value for s in samples if s.name == f"mcm_safety_{name}" and labels.items() <= s.labels.items()
        ]
