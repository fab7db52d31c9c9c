"""Keeps each cluster's controllers running as clusters come and go, and tells them what the watches see."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import structlog

from mcm.cli.connect import nothing_found
from mcm.cli.wiring import NODE_READINESS, ORPHAN_VMS, Process, Wired
from mcm.controller import Controller
from mcm.errors import Failure, Problem
from mcm.kube import resources
from mcm.kube.api import Named, Resource, Wire
from mcm.kube.informer import Informer
from mcm.orphans.controller import OrphanVMs
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.metrics import Metrics, MetricSet
from mcm.runtime.tasks import Loop, Tasks
from mcm.sources.base import Found
from mcm.sources.cluster_api_clusters import ClusterObject
from mcm.sources.finder import Fleet

_LOOK_EVERY = 60.0
_PARALLEL_CLUSTERS = 16


class _Wishes(Wire, frozen=True):
    cluster: str = ""
    approved_at: str | None = None
    keep: bool | None = None
    keep_until: str | None = None


class _Record(Named, frozen=True):
    spec: _Wishes = _Wishes()


class _MachineSpec(Wire, frozen=True):
    cluster_name: str = ""


class _Machine(Named, frozen=True):
    spec: _MachineSpec = _MachineSpec()


@dataclass(frozen=True, slots=True)
class _Running:
    found: Found
    wired: Wired
    tasks: Tasks


class Supervisor:
    def __init__(self, process: Process, metrics: Metrics, tasks: Tasks, lease: Callable[[], str]) -> None:
        self._process, self._metrics, self._tasks, self._lease = process, metrics, tasks, lease
        self._live, self._options = process.live, process.options
        self._loop = Loop("discovery", self._sync, min(_LOOK_EVERY, self._options.orphans.period), gap=1)
        self._running: dict[str, _Running] = {}
        self._watches: dict[Resource, tuple[Informer[Any], Tasks]] = {}
        self._said: set[Problem] = set()
        self._found = threading.Event()
        own = self._metric_set(tasks)
        self._clusters = own.gauge("clusters", "Clusters that this replica looks after.")
        self._errors = own.gauge("discovery_errors", "Failures in the last search for clusters.")

    def start(self) -> None:
        self._tasks.start(self._loop, join=False)

    def unready(self) -> str:
        if not self._found.is_set():
            return "no machine API has answered yet"
        waiting = [each.qualified for each, (watch, _) in self._watches.items() if not watch.synced.is_set()]
        return f"cannot watch {', '.join(waiting)} yet" if waiting else ""

    def run_once(self) -> Sequence[Problem]:
        fleet = self._find()
        for problem in fleet.problems:
            structlog.get_logger().error("discovery failed", error=str(problem))
        results = in_parallel([partial(self._once, each) for each in fleet.clusters], _PARALLEL_CLUSTERS)
        return [*fleet.problems, *(problem for problems in results for problem in problems)]

    def _once(self, found: Found) -> list[Problem]:
        structlog.contextvars.bind_contextvars(cluster=found.name)
        problems: list[Problem] = []

        def run(controller: Controller) -> None:
            failed = controller.run_once()
            problems.extend(failed)
            for problem in () if controller is wired.orphans else failed:  # the collector logs its own
                structlog.get_logger().error("run failed", error=str(problem))

        wired = Wired(self._process, found, MetricSet(), self._lease, self._tasks.stopping)
        for controller in wired.controllers:
            if not self._tasks.attempt("run", partial(run, controller)):
                problems.append(Problem(f"cluster {found.name}", "a controller failed; see the log"))
        return problems

    def _find(self) -> Fleet:
        live, controllers = self._live, self._options.controllers
        gardener = live.finder.gardener
        if controllers == (NODE_READINESS,) and live.namespace and live.where.machine_api != "cluster-api":
            # It needs no machine API.
            return Fleet([gardener.cluster(live.namespace)], [], [], [], frozenset())
        fleet = live.finder.find()
        notes = dict.fromkeys(fleet.skipped, "skipped") | dict.fromkeys(
            live.plugins.problems, "driver unusable"
        )
        if not (fleet.clusters or fleet.skipped or fleet.problems):
            notes[Problem(*nothing_found(live))] = "no cluster"
        for problem in notes.keys() - self._said:
            structlog.get_logger().warning(notes[problem], object=problem.object, cause=problem.message)
        self._said = set(notes)
        # The one namespace that was asked for has its Nodes and MachineSets while it has no class, too.
        others = [each for each in fleet.clusters if each.name != live.namespace]
        home = len(others) < len(fleet.clusters) or not (others or fleet.skipped or live.where.selector)
        if live.namespace and home and gardener in fleet.sources:
            return replace(fleet, clusters=[live.finder.namespace(live.namespace), *others])
        return fleet

    def _sync(self) -> None:
        self._errors.set(1)
        fleet = self._find()
        wanted = {each.name: each for each in fleet.clusters}
        for name, each in list(self._running.items()):
            if each.found.api not in fleet.unknown and wanted.get(name) != each.found:
                self._running.pop(name).tasks.stop()
                structlog.get_logger().info("cluster dropped", cluster=name)
        problems = [*fleet.problems, *self._watch(fleet)]
        for name in sorted(wanted.keys() - self._running.keys()):
            self._running[name] = self._start(wanted[name])
        self._clusters.set(len(self._running))
        self._errors.set(len(problems))
        if fleet.sources or not fleet.problems:
            self._found.set()
        for problem in problems[:1]:
            raise Failure(problem.object, problem.message)

    def _start(self, found: Found) -> _Running:
        tasks = self._tasks.child(cluster=found.name)
        wired = Wired(
            self._process, found, self._metric_set(tasks, cluster=found.name), self._lease, tasks.stopping
        )
        structlog.get_logger().info("cluster added", cluster=found.name, api=found.api)
        wired.freeze.start(tasks)
        for controller in wired.controllers:
            controller.start(tasks)
        return _Running(found, wired, tasks)

    def _metric_set(self, tasks: Tasks, **labels: str) -> MetricSet:
        added = self._metrics.add(**labels)
        tasks.on_stop(partial(self._metrics.remove, added))
        return added

    def _watch(self, fleet: Fleet) -> list[Problem]:
        """One watch a kind serves all clusters."""
        wanted: dict[Resource, tuple[type[Any], Callable[[Any, Any], None]]] = {}
        collects = ORPHAN_VMS in self._options.controllers
        problems = []
        for source in fleet.sources:
            try:
                clusters, machines = source.watched()
            except Failure as failure:  # it must not keep the other API's clusters from starting
                problems.append(failure.problem)
                continue
            wanted[clusters] = (ClusterObject, self._on_cluster)
            if collects:
                wanted[machines] = (_Machine, self._on_machine)
        if collects and fleet.sources and not self._options.dry_run:
            wanted[resources.ORPHAN_VMS] = (_Record, self._on_record)
        watches = dict(self._watches)
        for resource in () if fleet.unknown or problems else watches.keys() - wanted.keys():
            watches.pop(resource)[1].stop()
        for resource in wanted.keys() - watches.keys():
            into, on_change = wanted[resource]
            informer, tasks = (
                Informer(self._live.control, resource, into, self._live.namespace, on_change),
                self._tasks.child(),
            )
            tasks.spawn(f"watch {resource.qualified}", partial(informer.run, tasks.stopping), join=False)
            watches[resource] = (informer, tasks)
        self._watches = watches
        return problems

    def _collector(self, cluster: str) -> OrphanVMs | None:
        running = self._running.get(cluster)
        return running.wired.orphans if running else None

    def _on_cluster(self, old: ClusterObject | None, new: ClusterObject | None) -> None:
        """Of a Cluster or a MachineClass."""
        if old is None or new is None:
            self._loop.wake()
            return
        was, now = old.metadata, new.metadata
        if (was.uid, was.labels, old.spec.infrastructure_ref) != (
            now.uid,
            now.labels,
            new.spec.infrastructure_ref,
        ):
            self._loop.wake()
        collector = self._collector(f"{now.namespace}/{now.name}") or self._collector(now.namespace)
        if collector and old.paused != new.paused:
            collector.restart_clocks()  # also calls off the deletions that wait for a worker
        elif collector and (was.generation, was.annotations) != (now.generation, now.annotations):
            collector.wake_sparingly()

    def _on_machine(self, old: _Machine | None, new: _Machine | None) -> None:
        if old and not new:
            name = "/".join(filter(None, (old.metadata.namespace, old.spec.cluster_name)))
            if collector := self._collector(name):
                collector.wake_sparingly()

    def _on_record(self, old: _Record | None, new: _Record | None) -> None:
        if new is None or not (collector := self._collector(new.spec.cluster)):
            return
        before, now = old.spec if old else _Wishes(), new.spec
        approved = now.approved_at not in (None, before.approved_at)
        if approved or (before.keep, before.keep_until) != (now.keep, now.keep_until):
            collector.wake()
