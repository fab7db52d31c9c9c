"""The real collector over a cluster client and drivers of your choice, driven by hand."""

from collections.abc import Callable, Mapping

from mcm.cloud.plugins import Plugins
from mcm.controller import Context
from mcm.driver import Driver, MachineClass, hookimpl
from mcm.errors import Problem
from mcm.kube.api import Client
from mcm.orphans.collector import Collector, Settings
from mcm.orphans.deleter import Workers
from mcm.runtime.clock import Clock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources.base import Access
from mcm.sources.gardener import Gardener


class FixedDrivers:
    """A plugin that gives each class the driver under its name."""

    def __init__(self, drivers: Mapping[str, Driver]) -> None:
        self._drivers = drivers

    @hookimpl
    def mcm_driver(self, machine_class: MachineClass) -> Driver | None:
        return self._drivers.get(machine_class.name)


def build_collector(
    cluster: Client,
    clock: Clock,
    plugins: Plugins,
    settings: Settings,
    *,
    namespace: str = "default",
    workers: Workers | None = None,
    metrics: MetricSet | None = None,
    refusal: Callable[[], str] = lambda: "",
) -> Collector:
    source = Gardener(Access(control=cluster, plugins=plugins, namespace=namespace))
    context = Context(
        cluster=namespace,
        namespace=namespace,
        control=cluster,
        target=cluster,
        clock=clock,
        metrics=metrics or MetricSet(),
        refusal=refusal,
    )
    opened = source.cluster(namespace).open(cluster)
    return Collector(opened, context, settings, RateLimits(clock, 1_000_000), workers or Workers())


class ManualCollector:
    """Each `run_pass` is one pass of `mcm run`, deletions included, in the calling thread.

    `drivers` maps MachineClass names to drivers; without it the installed plugins build them.
    """

    def __init__(
        self,
        cluster: Client,
        clock: Clock,
        drivers: Mapping[str, Driver] | None = None,
        *,
        namespace: str = "default",
        grace: float = 600,
    ) -> None:
        plugins = Plugins.discover() if drivers is None else Plugins({"fixed": FixedDrivers(drivers)})
        self._collector = build_collector(cluster, clock, plugins, Settings(grace=grace), namespace=namespace)

    def run_pass(self) -> dict[str, str]:
        """Each VM's reason, by provider ID. Raises AssertionError if a class, a listing or a read failed."""
        outcome = self._collector.run_pass()
        problems: tuple[Problem, ...] = outcome.problems
        if problems:
            raise AssertionError("; ".join(map(str, problems)))
        return {each.vm.provider_id: each.verdict.reason.value for each in outcome.survey.findings.values()}
