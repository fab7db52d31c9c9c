"""Builds one cluster's controllers. A new controller is a folder and a line in `_BUILDERS`."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType

import structlog

from mcm.cli.connect import NONE, Live
from mcm.controller import Context, Controller
from mcm.guards.overshooting import Overshooting
from mcm.guards.unmanaged_nodes import UnmanagedNodes
from mcm.healthchecks.controller import L4HealthChecks
from mcm.kube.fenced import FencedClient
from mcm.operator.probe import Freeze
from mcm.orphans.collector import Settings
from mcm.orphans.controller import OrphanVMs
from mcm.readiness.controller import NodeReadiness
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources import gardener
from mcm.sources.base import Found

ORPHAN_VMS, NODE_READINESS, HEALTH_CHECKS = "orphan-vms", "node-readiness", "l4-health-checks"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    controllers: tuple[str, ...]
    dry_run: bool
    deletion: str | None
    """None for each machine API's default."""
    orphans: Settings
    deletions: int
    probe_period: float
    probe_timeout: float
    guard_period: float
    safety_up: int
    safety_down: int
    creation_timeout: float
    node_workers: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    """What all clusters of this process share."""

    live: Live
    options: Options
    cloud_rates: RateLimits
    shared_resources: threading.Lock = field(default_factory=threading.Lock)


class Wired:
    def __init__(
        self,
        process: Process,
        found: Found,
        metrics: MetricSet,
        lease: Callable[[], str],
        stopping: threading.Event,
    ) -> None:
        live, options = process.live, process.options
        target = live.target(found)
        servers = {"control": live.control} | (
            {"target": target} if target and target is not live.control else {}
        )
        self.freeze = Freeze(
            servers,
            live.clock,
            metrics,
            period=options.probe_period,
            timeout=options.probe_timeout,
            on_thaw=lambda: self.orphans.restart_clocks() if self.orphans else None,
        )
        context = Context(
            cluster=found.name,
            namespace=found.namespace,
            control=FencedClient(live.control, lease, dry_run=options.dry_run),
            target=target and FencedClient(target, lease, dry_run=options.dry_run),
            clock=live.clock,
            metrics=metrics,
            dry_run=options.dry_run,
            leading=lambda: not stopping.is_set() and not lease(),
            refusal=lambda: "mcm is stopping" if stopping.is_set() else lease() or self.freeze.refusal(),
        )
        self.controllers: list[Controller] = []
        for name in options.controllers:
            builder = _BUILDERS[name]
            if (builder.gardener_only and found.api != gardener.API) or (found.gone and builder.needs_target):
                continue
            if builder.needs_target and not target:
                structlog.get_logger().warning("no target cluster", cluster=found.name, off=name)
                continue
            self.controllers.append(builder.build(process, found, context))
        self.orphans = next((each for each in self.controllers if isinstance(each, OrphanVMs)), None)


def _orphan_vms(process: Process, found: Found, context: Context) -> Controller:
    options, where = process.options, process.live.where
    approval_only = options.deletion == "approved" if options.deletion else found.api != gardener.API
    # Without Nodes there is no LiveNode hold. Only a person who says so, of one namespace, can waive it.
    if not context.target and not found.gone and (where.all_namespaces or where.target != NONE):
        structlog.get_logger().warning(
            "no target cluster, so only approved VMs are deleted", cluster=found.name
        )
        approval_only = True
    settings = replace(options.orphans, approval_only=approval_only)
    return OrphanVMs(
        context, found.open(context.target), settings, process.cloud_rates, workers=options.deletions
    )


def _overshooting(process: Process, found: Found, context: Context) -> Controller:
    options = process.options
    return Overshooting(context, period=options.guard_period, up=options.safety_up, down=options.safety_down)


def _unmanaged_nodes(process: Process, found: Found, context: Context) -> Controller:
    options = process.options
    return UnmanagedNodes(context, period=options.guard_period, creation_timeout=options.creation_timeout)


def _node_readiness(process: Process, found: Found, context: Context) -> Controller:
    return NodeReadiness(context, workers=process.options.node_workers)


def _health_checks(process: Process, found: Found, context: Context) -> Controller:
    live = process.live
    return L4HealthChecks(
        context,
        plugins=live.plugins,
        classes=partial(gardener.read_classes, live.finder.access, found.namespace),
        ambient=live.where.ambient,
        lock=process.shared_resources,
        period=process.options.orphans.period,
    )


@dataclass(frozen=True, slots=True)
class _Builder:
    build: Callable[[Process, Found, Context], Controller]
    needs_target: bool = False
    gardener_only: bool = False


_BUILDERS: Mapping[str, _Builder] = MappingProxyType(
    {
        ORPHAN_VMS: _Builder(_orphan_vms),
        "overshooting": _Builder(_overshooting, gardener_only=True),
        "unmanaged-nodes": _Builder(_unmanaged_nodes, needs_target=True, gardener_only=True),
        NODE_READINESS: _Builder(_node_readiness, needs_target=True),
        HEALTH_CHECKS: _Builder(_health_checks, needs_target=True, gardener_only=True),
    }
)
CONTROLLERS = tuple(_BUILDERS)
