"""The real Operator over a cluster client and drivers of your choice, driven by hand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from mcm.cloud.plugins import Plugins
from mcm.commands.requests import approvals, keeps, pauses
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview
from mcm.controllers.orphans.collector import Settings
from mcm.controllers.orphans.controller import OrphanController
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.policy import Deletion, Rules
from mcm.controllers.orphans.recording.outcome import Outcome
from mcm.driver import Driver, InfraCluster, MachineClass, hookimpl
from mcm.errors import Failure
from mcm.kube.api import Client
from mcm.operator.config import ORPHAN_VMS, Config
from mcm.operator.operator import Operator
from mcm.runtime.clock import Clock
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing.manual_runner import ManualRunner

_LIMITS = Limits()


class OrphanRecord(NamedTuple):
    """What an OrphanVM's status says."""

    state: str
    reason: str
    message: str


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
        # Without a Lease, only the identity shows that a test's next operator is a restart and no rival.
        self.operator = Operator(config, self.connection, identity="" if config.lease else "manual")
        self.operator.start()

    def orphan_vms(self, cluster: str) -> OrphanController:
        """A cluster's collector. Looks for clusters if it is not running yet, which can raise Failure."""
        if not self.operator.controller(cluster, ORPHAN_VMS) and self.operator.supervisor:
            self.operator.supervisor.sync()
        controller = self.operator.controller(cluster, ORPHAN_VMS)
        if not isinstance(controller, OrphanController):
            raise Failure(f"cluster {cluster}", "was not found; add it, and a driver under its name")
        return controller

    def find_clusters(self) -> list[str]:
        """Look for clusters, and return the names of those that have controllers. Raises Failure."""
        supervisor = self.operator.supervisor
        if supervisor is None:
            return []
        supervisor.sync()
        return sorted(supervisor.clusters)

    def run_workers(self) -> None:
        """Carry out the deletions, stops and starts that passes have ordered."""
        self.runner.run_due(lambda name: name.endswith(" deletions"))

    def run_pass(self, cluster: str) -> Outcome:
        outcome = self.orphan_vms(cluster).run_pass()
        self.run_workers()
        return outcome


class ManualCollector:
    """Each `run_pass` is one pass of `mcm run`, including its deletions, in the calling thread.

    `drivers` maps the names of MachineClasses and of Cluster API clusters to drivers. Without it, the
    installed plugins build them. The other methods do what the commands of the same names do.
    Whatever fails or is refused raises AssertionError.
    """

    def __init__(
        self,
        cluster: Client,
        clock: Clock,
        drivers: Mapping[str, Driver] | None = None,
        *,
        namespace: str = "default",
        grace: float = 600,
        quarantine: float | None = 0,
        deletion: str = "auto",
        mass_deletion_count: int = _LIMITS.count,
        mass_deletion_percent: float = _LIMITS.percent,
        mass_deletion_limit: int = _LIMITS.limit,
        user: str = "tester",
    ) -> None:
        plugins = Plugins.discover() if drivers is None else Plugins({"fixed": FixedDrivers(drivers)})
        limits = Limits(count=mass_deletion_count, percent=mass_deletion_percent, limit=mass_deletion_limit)
        settings = Settings(cache_check_period=0, limits=limits)
        rules = Rules(deletion=Deletion(deletion), grace=grace, quarantine=quarantine)
        config = Config(rules=rules, orphans=settings, cloud_qps=1_000_000)
        self._operator = ManualOperator(
            cluster, clock, plugins, config, ConnectionOptions(namespace=namespace)
        )
        self._connection, self._user = self._operator.connection, user
        self._is_gardener_cluster = False

    def run_pass(self) -> dict[str, str]:
        """Make a pass over each cluster of the namespace, and return each VM's reason by provider ID."""
        namespace = self._connection.namespace
        with _as_assertion():
            # No search is made for a known Gardener cluster, as it would use up faults meant for the pass.
            names = [namespace] if self._is_gardener_cluster else self._operator.find_clusters()
            outcomes = [self._operator.run_pass(name) for name in names]
        self._is_gardener_cluster |= names == [namespace] and bool(outcomes[0].assessment.listing.scopes)
        if problems := [problem for each in outcomes for problem in each.problems]:
            raise AssertionError("; ".join(map(str, problems)))
        findings = (finding for each in outcomes for finding in each.assessment.findings.values())
        return {each.vm.provider_id: each.verdict.reason.value for each in findings}

    def records(self) -> dict[str, OrphanRecord]:
        """The OrphanVMs by provider ID. Of a VM that was re-created, it is the open record."""
        with _as_assertion():
            stored = sorted(RecordFinder(self._connection).records, key=lambda each: not each.closed)
        return {
            each.spec.provider_id: OrphanRecord(each.status.state, each.status.reason, each.status.message)
            for each in stored
        }

    def approve(self, vm: str, *, reason: str = "", undo: bool = False) -> None:
        with _as_assertion():
            requester, finder = self._requester(reason), RecordFinder(self._connection)
            if undo:
                approvals.undo_approval(requester, finder, vm)
                return
            overview = Overview(self._connection)
            for record in approvals.select(finder, overview, [vm], self._connection.clock.now()).records:
                approvals.approve(requester, overview, record)

    def keep(self, vm: str, *, seconds: float | None = None, reason: str = "", undo: bool = False) -> None:
        with _as_assertion():
            requester, finder = self._requester(reason), RecordFinder(self._connection)
            if undo:
                keeps.undo_keep(requester, finder, vm)
            else:
                keeps.keep(requester, finder, vm, seconds)

    def restore(self, vm: str, *, seconds: float | None = None, reason: str = "") -> None:
        """Keep a quarantined VM and start it at once, as the command does while no controller runs."""
        with _as_assertion():
            finder, overview = RecordFinder(self._connection), Overview(self._connection)
            if problem := keeps.restore(self._requester(reason), finder, overview, vm, seconds).problem:
                raise AssertionError(str(problem))

    def pause(self, reason: str = "a test", *, seconds: float | None = None) -> None:
        with _as_assertion():
            if problems := pauses.pause(self._requester(reason), seconds=seconds).problems:
                raise AssertionError(str(problems[0]))

    def resume(self) -> None:
        with _as_assertion():
            if problems := pauses.resume(self._requester("")).problems:
                raise AssertionError(str(problems[0]))

    def _requester(self, reason: str) -> Requester:
        return Requester(connection=self._connection, user=self._user, reason=reason)


@contextmanager
def _as_assertion() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise AssertionError(str(failure)) from None
