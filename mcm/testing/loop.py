"""The real Operator over a cluster client and drivers of your choice, driven by hand."""

from collections.abc import Mapping

from mcm.cloud.plugins import Plugins
from mcm.driver import Driver, InfraCluster, MachineClass, hookimpl
from mcm.errors import Failure
from mcm.kube.api import Client
from mcm.operator.config import ORPHAN_VMS, Config
from mcm.operator.operator import Operator
from mcm.orphans.collector import Settings
from mcm.orphans.controller import OrphanVMs
from mcm.orphans.outcome import Outcome
from mcm.orphans.policy import Deletion
from mcm.runtime.clock import Clock
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing.manual_runner import ManualRunner


class FixedDrivers:
    """A plugin that gives each class, and each Cluster API cluster, the driver under its name."""

    def __init__(self, drivers: Mapping[str, Driver]) -> None:
        self._drivers = drivers

    @hookimpl
    def mcm_driver(self, machine_class: MachineClass) -> Driver | None:
        return self._drivers.get(machine_class.name)

    @hookimpl
    def mcm_cluster_api_driver(self, cluster: InfraCluster) -> Driver | None:
        # Without a name, mcm is only asking whether any driver takes the kind.
        return self._drivers.get(cluster.cluster_name or next(iter(self._drivers), ""))


class ManualOperator:
    """An Operator whose tasks run only when they are told to, in the calling thread."""

    def __init__(
        self,
        control: Client,
        clock: Clock,
        plugins: Plugins,
        config: Config,
        options: ConnectionOptions,
        *,
        target: Client | None = None,
        runner: ManualRunner | None = None,
    ) -> None:
        self.runner = runner or ManualRunner(clock)
        self.connection = Connection(
            options,
            control=control,
            target_of=lambda _: target or control,
            clock=clock,
            plugins=plugins,
            runner=self.runner,
        )
        self.operator = Operator(config, self.connection)
        self.operator.start()

    def orphan_vms(self, cluster: str) -> OrphanVMs:
        """A cluster's collector. Looks for clusters if it is not running yet, which can raise Failure."""
        if not self.operator.controller(cluster, ORPHAN_VMS) and self.operator.supervisor:
            self.operator.supervisor.sync()
        controller = self.operator.controller(cluster, ORPHAN_VMS)
        if not isinstance(controller, OrphanVMs):
            raise Failure(f"cluster {cluster}", "was not found; add it, and a driver under its name")
        return controller

    def run_workers(self) -> None:
        """Carry out the deletions, stops and starts that passes have ordered."""
        self.runner.run_due(lambda name: name.endswith(" deletions"))

    def run_pass(self, cluster: str) -> Outcome:
        outcome = self.orphan_vms(cluster).run_pass()
        self.run_workers()
        return outcome


class ManualCollector:
    """Each `run_pass` is one pass of `mcm run`, including its deletions, in the calling thread.

    `drivers` maps MachineClass names to drivers. Without it, the installed plugins build them.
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
        config = Config(
            deletion=Deletion.AUTO, orphans=Settings(cache_check_period=0, grace=grace), cloud_qps=1_000_000
        )
        options = ConnectionOptions(namespace=namespace, machine_api="gardener")
        self._operator, self._name = ManualOperator(cluster, clock, plugins, config, options), namespace

    def run_pass(self) -> dict[str, str]:
        """Return each VM's reason, by provider ID. Raises AssertionError if a listing or a read failed."""
        try:
            outcome = self._operator.run_pass(self._name)
        except Failure as failure:
            raise AssertionError(str(failure)) from None
        if outcome.problems:
            raise AssertionError("; ".join(map(str, outcome.problems)))
        return {
            each.vm.provider_id: each.verdict.reason.value for each in outcome.assessment.findings.values()
        }
