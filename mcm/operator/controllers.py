"""The registry of controllers, and the set of them that one cluster gets."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from types import MappingProxyType

import structlog
from prometheus_client import Counter

from mcm.api.guarded_cluster import describe_process
from mcm.cloud.calls import CloudCalls
from mcm.cloud.health_checks import HEALTH_CHECK_TIMEOUTS, HealthCheckBinder
from mcm.controllers.base import Context, Controller
from mcm.controllers.guards.overshooting import Overshooting
from mcm.controllers.guards.unmanaged_nodes import UnmanagedNodes
from mcm.controllers.healthchecks.controller import L4HealthChecks
from mcm.controllers.locks.controller import LockSettings, VMLocks
from mcm.controllers.orphans.controller import OrphanController
from mcm.controllers.orphans.policy import ClusterSetup
from mcm.controllers.readiness.controller import NodeReadiness
from mcm.kube.api import Client
from mcm.kube.fenced import FencedClient
from mcm.kube.watches import Watches
from mcm.operator.config import HEALTH_CHECKS, NODE_READINESS, ORPHAN_VMS, VM_LOCKS, Config
from mcm.operator.custody import Custody, Process
from mcm.operator.leadership import Refusal
from mcm.operator.probe import ApiServerProbe
from mcm.runtime.metrics import MetricSet
from mcm.runtime.pool import Pool
from mcm.runtime.ratelimit import RateLimits
from mcm.runtime.runner import Runner
from mcm.runtime.tasks import Tasks
from mcm.safety.executor import Executor
from mcm.safety.vm_mutex import VMMutex
from mcm.sources import gardener
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import Connection
from mcm.sources.events import Event, HolderChanged, Listener, OutageEnded


@dataclass(frozen=True, slots=True, kw_only=True)
class Shared:
    """What all clusters of one Operator share."""

    config: Config
    connection: Connection
    process: Process
    runner: Runner
    cloud_rates: RateLimits
    passes: Pool
    guards: Pool
    """Apart from the passes, so that a guard with a silent target delays no other cluster's pass."""
    probes: Pool
    """Apart from the passes, so that slow clouds do not delay noticing an outage."""
    custody: Pool
    """Apart from all others, because a holder that answers late loses its cluster."""
    locks_left_behind: Counter
    vm_mutex: VMMutex = field(default_factory=VMMutex)
    cloud_resources_lock: threading.Lock = field(default_factory=threading.Lock)
    """Held while a controller changes a cloud resource that several clusters may use."""

    def executor(self, context: Context) -> Executor:
        timeouts = self.config.orphans.timeouts
        calls = CloudCalls(context.clock, self.cloud_rates, context.metrics, timeouts, self.runner)
        return Executor(calls, self.vm_mutex)


@dataclass(frozen=True, slots=True)
class Registration:
    build: Callable[[Shared, DiscoveredCluster, Context], Controller]
    needs_target: bool = False
    machine_api: str = ""
    """The one machine API whose clusters get this controller; empty for all."""
    needs_machine_api: bool = True
    watches_machines: bool = False
    """It wants the events of Machines and OrphanVMs."""
    needs_custody: bool = False
    """It changes VMs, so only one process may run it for a cluster."""
    pool: Callable[[Shared], Pool] | None = None
    """Where its loops take turns with other clusters'. That suits periodic work, but not urgent work."""


def _orphan_vms(shared: Shared, found: DiscoveredCluster, context: Context) -> Controller:
    connection = shared.connection
    setup = ClusterSetup(
        flags=shared.config.rules,
        hidden=connection.finder.access.describe_hidden,
        has_target=context.target is not None,
        target_waived=connection.options.target_waived,
        gone=found.gone,
        lease=shared.process.lease_name,
        controller=describe_process(shared.process.identity, shared.process.lease_name),
    )
    if not (setup.has_target or setup.target_waived or setup.gone):
        structlog.get_logger().warning(
            "no target cluster, so only approved VMs are deleted", cluster=found.name
        )
    return OrphanController(
        context,
        found.open(context.node_reader),
        shared.config.orphans,
        setup,
        shared.executor(context),
        connection.finder.everywhere,
        shared.runner,
    )


def _vm_locks(shared: Shared, found: DiscoveredCluster, context: Context) -> Controller:
    config, everywhere = shared.config, shared.connection.finder.everywhere
    settings = LockSettings(
        mode=config.vm_locks,
        period=config.orphans.period,
        release_workers=config.orphans.workers,
        lease=config.lease,
    )
    return VMLocks(
        context,
        found.open(None),
        settings,
        shared.executor(context),
        everywhere,
        shared.passes,
        shared.locks_left_behind,
    )


def _overshooting(shared: Shared, found: DiscoveredCluster, context: Context) -> Controller:
    config = shared.config
    return Overshooting(context, period=config.guard_period, up=config.safety_up, down=config.safety_down)


def _unmanaged_nodes(shared: Shared, found: DiscoveredCluster, context: Context) -> Controller:
    config = shared.config
    return UnmanagedNodes(context, period=config.guard_period, creation_timeout=config.creation_timeout)


def _node_readiness(shared: Shared, found: DiscoveredCluster, context: Context) -> Controller:
    return NodeReadiness(context, workers=shared.config.node_workers)


def _health_checks(shared: Shared, found: DiscoveredCluster, context: Context) -> Controller:
    connection = shared.connection
    calls = CloudCalls(
        context.clock, shared.cloud_rates, context.metrics, HEALTH_CHECK_TIMEOUTS, shared.runner
    )
    return L4HealthChecks(
        context,
        binder=HealthCheckBinder(calls, connection.plugins, ambient=connection.options.ambient),
        classes=partial(gardener.read_classes, connection.finder.access, found.namespace),
        lock=shared.cloud_resources_lock,
        period=shared.config.orphans.period,
    )


CONTROLLERS: Mapping[str, Registration] = MappingProxyType(
    {
        ORPHAN_VMS: Registration(
            _orphan_vms, watches_machines=True, needs_custody=True, pool=attrgetter("passes")
        ),
        VM_LOCKS: Registration(
            _vm_locks, machine_api=gardener.API, watches_machines=True, needs_custody=True
        ),
        "overshooting": Registration(_overshooting, machine_api=gardener.API, pool=attrgetter("guards")),
        "unmanaged-nodes": Registration(
            _unmanaged_nodes, needs_target=True, machine_api=gardener.API, pool=attrgetter("guards")
        ),
        NODE_READINESS: Registration(_node_readiness, needs_target=True, needs_machine_api=False),
        HEALTH_CHECKS: Registration(_health_checks, needs_target=True, machine_api=gardener.API),
    }
)


class ClusterControllers:
    """One cluster's controllers, and the probe of its API servers."""

    def __init__(
        self,
        shared: Shared,
        found: DiscoveredCluster,
        tasks: Tasks,
        metrics: MetricSet,
        lease: Refusal,
        custody: Custody | None,
        watches_on: Callable[[Client, Tasks], Watches],
    ) -> None:
        connection, config = shared.connection, shared.config
        self.found, self.tasks, self._shared = found, tasks, shared
        self.custody = custody
        control, target = connection.control, connection.target(found)
        self.node_reader = connection.reader_for(target) if target else None
        self._probe = ApiServerProbe(
            {"control": control} | ({"target": target} if target and target is not control else {}),
            connection.clock,
            metrics,
            period=config.probe_period,
            timeout=config.probe_timeout,
            on_outage_end=partial(self.notify, OutageEnded(found.name)),
        )

        def fence() -> str:
            return lease() or (custody.other if custody else "")

        def refusal() -> str:
            return "mcm is stopping" if tasks.stopping.is_set() else fence() or self._probe.refusal()

        context = Context(
            cluster=found.name,
            namespace=found.namespace,
            control=FencedClient(control, fence, dry_run=config.dry_run),
            target=target and FencedClient(target, fence, dry_run=config.dry_run),
            control_watches=watches_on(control, tasks),
            target_watches=watches_on(target, tasks) if target else None,
            node_reader=self.node_reader,
            policies=connection.finder.policies.of(found),
            clock=connection.clock,
            metrics=metrics,
            dry_run=config.dry_run,
            leading=lambda: not (tasks.stopping.is_set() or lease() or (custody and custody.is_anothers())),
            refusal=refusal,
            known_refusal=refusal,
        )
        in_custody = context
        if custody:
            conflict = metrics.gauge("controller_conflict", "1 while another controller has the cluster.")
            conflict.set_function(lambda: custody.other_lives)
            # `confirm` can take long, so the other reasons are asked for after it as well.
            in_custody = replace(
                context,
                control=FencedClient(control, lambda: lease() or custody.confirm() or lease(), dry_run=False),
                refusal=lambda: refusal() or custody.confirm() or refusal(),
                has_custody=lambda: not custody.confirm(),
            )
        self.controllers: dict[str, Controller] = {}
        for name in config.controllers:
            registration = CONTROLLERS[name]
            if registration.machine_api not in ("", found.api):
                continue
            if target or not registration.needs_target:
                self.controllers[name] = registration.build(
                    shared, found, in_custody if registration.needs_custody else context
                )
            elif not found.gone:
                structlog.get_logger().warning("no target cluster", cluster=found.name, off=name)
        self._listeners = [each for each in self.controllers.values() if isinstance(each, Listener)]

    def start(self) -> None:
        self._probe.start(self.tasks.pooled(self._shared.probes))
        if self.custody:
            taken_over = partial(self.notify, OutageEnded(self.found.name))
            self.custody.start(self.tasks.pooled(self._shared.custody), taken_over)
        for name, controller in self.controllers.items():
            pool = CONTROLLERS[name].pool
            controller.start(self.tasks.pooled(pool(self._shared)) if pool else self.tasks)

    def drop(self) -> None:
        """Stop because the cluster has gone, or is no longer selected."""
        self.tasks.stop()
        if isinstance(locks := self.controllers.get(VM_LOCKS), VMLocks):
            locks.leave()

    def notify(self, event: Event) -> None:
        if isinstance(event, HolderChanged) and self.custody:
            self.custody.notice(event.status)
        for listener in self._listeners:
            listener.notify(event)
