"""Starts and stops each cluster's controllers as clusters come and go, and passes watch events on to them."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import structlog

from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_vm import OrphanVM
from mcm.controllers.base import Controller
from mcm.controllers.orphans.recording.cluster_status import remove_guarded_cluster
from mcm.errors import Failure, Problem
from mcm.kube import resources
from mcm.kube.api import Client, Forbidden, NotInstalled, Resource
from mcm.kube.fenced import FencedClient
from mcm.kube.watches import View, Watches
from mcm.operator.config import ORPHAN_VMS
from mcm.operator.controllers import CONTROLLERS, ClusterControllers, Shared
from mcm.operator.custody import Custody, release
from mcm.operator.leadership import Refusal
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.metrics import Metrics, MetricSet
from mcm.runtime.tasks import Loop, Tasks
from mcm.sources import events, gardener
from mcm.sources.base import DiscoveredCluster, Watch
from mcm.sources.connection import no_cluster_found
from mcm.sources.finder import Fleet

_DISCOVERY_PERIOD = 60.0
_PARALLEL_CLUSTERS = 16
_RELEASE_WITHIN = 10.0


class Supervisor:
    """Does the work of one term as leader."""

    def __init__(self, shared: Shared, metrics: Metrics, tasks: Tasks, lease: Refusal) -> None:
        self._shared, self._metrics, self._tasks, self._lease = shared, metrics, tasks, lease
        self._connection, self._config = shared.connection, shared.config
        self._loop = Loop("discovery", self.sync, min(_DISCOVERY_PERIOD, self._config.orphans.period), gap=1)
        self.clusters: Mapping[str, ClusterControllers] = {}
        """Replaced and never changed, so that the watches' threads can read it without a lock."""
        self._dropped: dict[str, ClusterControllers] = {}
        self._custodies: dict[str, Custody] = {}
        """Those of a single run."""
        self._client = FencedClient(self._connection.control, lease, dry_run=self._config.dry_run)
        self._control_watches = Watches(self._connection.control, tasks, self._connection.namespace)
        self._connection.use_watches(self._control_watches)
        self._target_watches: Watches | None = None
        self._subscriptions: dict[Resource, tuple[View[Any], Tasks]] = {}
        self._reported: set[Problem] = set()
        self._answered = threading.Event()
        own = self._metric_set(tasks)
        self._cluster_count = own.gauge("clusters", "Clusters that this replica looks after.")
        self._errors = own.gauge("discovery_errors", "Failures in the last search for clusters.")

    def start(self) -> None:
        self._tasks.start(self._loop, join=False)

    def stop(self) -> None:
        self._tasks.stop()

    def release_clusters(self) -> None:
        """Call it after `stop`. A cluster that is not released in time is taken over a little later."""
        running = (each.custody for each in self.clusters.values() if each.custody)
        releases = [each.release for each in (*running, *self._custodies.values())]
        with suppress(Failure):
            all_of_them = partial(in_parallel, releases, _PARALLEL_CLUSTERS, self._shared.runner)
            wait([self._shared.runner.submit(all_of_them)], _RELEASE_WITHIN)

    def unready(self) -> str:
        if not self._answered.is_set():
            return "no machine API has answered yet"
        waiting = [
            each.qualified for each, (view, _) in self._subscriptions.items() if not view.synced.is_set()
        ]
        return f"cannot watch {', '.join(waiting)} yet" if waiting else ""

    def run_once(self) -> Sequence[Problem]:
        """Run each cluster's controllers once, without watches."""
        fleet = self._find()
        for problem in fleet.problems:
            structlog.get_logger().error("discovery failed", error=str(problem))
        self._custodies = {
            each.name: custody for each in fleet.clusters if (custody := self._custody_of(each, once=True))
        }
        self._wait_for_custody()
        runs = [partial(self._run_cluster_once, each) for each in fleet.clusters]
        results = in_parallel(runs, _PARALLEL_CLUSTERS, self._shared.runner)
        leftovers = self._remove_leftovers(fleet)
        for problem in leftovers:
            structlog.get_logger().error("run failed", error=str(problem))
        return [*fleet.problems, *(problem for problems in results for problem in problems), *leftovers]

    def sync(self) -> None:
        """Look for clusters, and start or stop controllers and watches to match. Raises Failure."""
        self._errors.set(1)
        fleet = self._find()
        wanted = {each.name: each for each in fleet.clusters}
        for name, each in self.clusters.items():
            if each.found.api not in fleet.unknown and wanted.get(name) != each.found:
                each.drop()
                self._dropped[name] = each
                structlog.get_logger().info("cluster dropped", cluster=name)
        self.clusters = {
            name: each for name, each in self.clusters.items() if not each.tasks.stopping.is_set()
        }
        self._forget_dropped()
        problems = [*fleet.problems, *self._update_watches(fleet)]
        for name in sorted(wanted.keys() - self.clusters.keys()):
            self._start_cluster(wanted[name])
        problems += self._remove_leftovers(fleet)
        for reader in (
            self._connection.control_reader,
            *(each.node_reader for each in self.clusters.values()),
        ):
            if reader:
                reader.drop_copies()
        self._cluster_count.set(len(self.clusters))
        self._errors.set(len(problems))
        if fleet.sources or not fleet.problems:
            self._answered.set()
        if problems:
            raise Failure(problems[0].object, problems[0].message)

    def _find(self) -> Fleet:
        finder, namespace = self._connection.finder, self._connection.namespace
        needs_api = any(CONTROLLERS[name].needs_machine_api for name in self._config.controllers)
        if namespace and not needs_api and (home := finder.cluster_of_namespace(namespace, finder.sources)):
            return Fleet([home])  # no controller reads Machines, so no machine API need be installed
        fleet = finder.find(self._records())
        self._report_once(fleet)
        return self._with_home_cluster(fleet)

    def _with_home_cluster(self, fleet: Fleet) -> Fleet:
        """Treat the one namespace that was asked for as a live cluster, even while it has no class.

        It still has Nodes and MachineSets to guard. That does not apply if it holds only other clusters.
        """
        finder, namespace = self._connection.finder, self._connection.namespace
        others = [each for each in fleet.clusters if each.name != namespace]
        found_itself = len(others) < len(fleet.clusters)
        found_nothing = not (others or fleet.skipped or self._connection.options.selector)
        home = finder.cluster_of_namespace(namespace, fleet.sources) if namespace else None
        return replace(fleet, clusters=[home, *others]) if home and (found_itself or found_nothing) else fleet

    def _view(self, resource: Resource) -> View[Any] | None:
        subscription = self._subscriptions.get(resource)
        return subscription[0] if subscription else None

    def _records(self) -> Iterable[OrphanVM]:
        """The records only show which clusters have gone, so the watch's cache is good enough."""
        view = self._view(resources.ORPHAN_VMS)
        return view.items() if view and view.synced.is_set() else self._connection.finder.read_records()

    def _remove_leftovers(self, fleet: Fleet) -> list[Problem]:
        """Give up the GuardedClusters of the clusters that are gone or no longer selected."""
        config, connection = self._config, self._connection
        takes_custody = any(CONTROLLERS[name].needs_custody for name in config.controllers)
        if not takes_custody or config.dry_run or fleet.problems:
            return []
        try:
            if view := self._view(resources.GUARDED_CLUSTERS):
                stored = view.items()
            else:
                stored = connection.control.list(
                    resources.GUARDED_CLUSTERS, GuardedCluster, connection.namespace
                ).items
        except (Forbidden, NotInstalled):  # the collectors report that
            return []
        except Failure as failure:
            return [failure.problem]
        served, problems = {each.name for each in fleet.clusters} | self._dropped.keys(), []
        selects = bool(connection.options.selector)
        for each in (each for each in stored if each.spec.cluster not in served):
            status, ours = each.status, self._shared.process.is_named_in(each.status)
            # What a selector leaves out may be another release's, which needs what the status remembers.
            remembers = status.unrecorded_waits or status.wrong_target or status.stopped_vms
            needed = each.pause_in_force(connection.clock.now()) or (selects and remembers)
            unused = status.holder is None and not (selects and status.conditions)
            try:
                if (ours or unused) and not needed and ORPHAN_VMS in config.controllers:
                    remove_guarded_cluster(self._client, each)
                elif ours:
                    release(self._client, each)
            except Failure as failure:
                problems.append(failure.problem)
        return problems

    def _forget_dropped(self) -> None:
        """A dropped cluster stays ours until its begun deletions have recorded their result."""
        for name, each in list(self._dropped.items()):
            self._loop.wake(1)  # also afterwards: a watch that lags makes the first removal miss
            if not each.tasks.has_ended():
                continue
            del self._dropped[name]
            if each.custody:
                each.custody.close()

    def _custody_of(self, found: DiscoveredCluster, *, once: bool = False) -> Custody | None:
        served = (CONTROLLERS[name] for name in self._config.controllers)
        if self._config.dry_run or not any(
            each.needs_custody and each.machine_api in ("", found.api) for each in served
        ):
            return None
        return Custody(found.name, self._client, self._connection.clock, self._shared.process, once=once)

    def _wait_for_custody(self) -> None:
        """Wait until each cluster of a single run is ours, or has shown a live controller."""
        open = list(self._custodies.values())
        while not self._tasks.stopping.is_set():
            in_parallel([each.look for each in open], _PARALLEL_CLUSTERS, self._shared.runner)
            if not (open := [each for each in open if each.is_undecided]):
                return
            self._connection.clock.sleep(0.5)

    def _report_once(self, fleet: Fleet) -> None:
        """Log what was skipped or is unusable, unless the last search logged it already."""
        notes = dict.fromkeys(fleet.skipped, "skipped")
        notes |= dict.fromkeys(self._connection.plugins.problems, "driver unusable")
        if not (fleet.clusters or fleet.skipped or fleet.problems):
            notes[no_cluster_found(self._connection.finder)] = "no cluster"
        for problem in notes.keys() - self._reported:
            structlog.get_logger().warning(notes[problem], object=problem.object, cause=problem.message)
        self._reported = set(notes)

    def _run_cluster_once(self, found: DiscoveredCluster) -> list[Problem]:
        structlog.contextvars.bind_contextvars(cluster=found.name)
        problems: list[Problem] = []

        def run(name: str, controller: Controller) -> None:
            failed = controller.run_once()
            problems.extend(failed)
            if name == ORPHAN_VMS:  # the collector logs its own problems
                return
            for problem in failed:
                structlog.get_logger().error("run failed", error=str(problem))

        custody, answering = self._custodies.get(found.name), self._tasks.child()
        if custody and custody.other:
            problem = Problem(f"cluster {found.name}", f"{custody.other}; stop that one, or use --dry-run")
            structlog.get_logger().error("run failed", error=str(problem))
            return [problem]
        if custody:
            custody.start(answering, str)
        cluster = ClusterControllers(
            self._shared, found, self._tasks, MetricSet(), self._lease, custody, self._watches_on
        )
        for name, controller in cluster.controllers.items():
            # A run lasts as long as its deletions do, so its length is no sign of a stall.
            if not self._tasks.attempt("run", partial(run, name, controller), timed=False):
                problems.append(Problem(f"cluster {found.name}", "a controller failed; see the log"))
        answering.stop()
        return problems

    def _start_cluster(self, found: DiscoveredCluster) -> None:
        tasks = self._tasks.child(cluster=found.name)
        try:
            metrics = self._metric_set(tasks, cluster=found.name)
            cluster = ClusterControllers(
                self._shared, found, tasks, metrics, self._lease, self._custody_of(found), self._watches_on
            )
            self.clusters = {**self.clusters, found.name: cluster}  # first, so that it misses no event
            cluster.start()
        except BaseException:
            tasks.stop()  # the next search starts it again, and it must not run twice
            raise
        structlog.get_logger().info("cluster added", cluster=found.name, api=found.api)

    def _metric_set(self, tasks: Tasks, **labels: str) -> MetricSet:
        added = self._metrics.add(**labels)
        tasks.on_stop(partial(self._metrics.remove, added))
        return added

    def _watches_on(self, client: Client, tasks: Tasks) -> Watches:
        """The watches on a client's server. Those on a target that is one cluster's own end with `tasks`."""
        if client is self._connection.control:
            return self._control_watches
        if not self._connection.is_shared_target(client):
            return Watches(client, tasks)
        self._target_watches = self._target_watches or Watches(client, self._tasks)
        return self._target_watches

    def _choose_watches(self, fleet: Fleet) -> tuple[dict[Resource, Watch], list[Problem]]:
        watches_machines = any(CONTROLLERS[name].watches_machines for name in self._config.controllers)
        wanted: dict[Resource, Watch] = {}
        problems = []
        for source in fleet.sources:
            try:
                wanted |= {
                    each.resource: each
                    for each in source.watches()
                    if watches_machines or not each.of_machines
                }
            except Failure as failure:  # it must not prevent the other API's clusters from starting
                problems.append(failure.problem)
        if watches_machines and fleet.sources and not self._config.dry_run:
            wanted[resources.ORPHAN_VMS] = Watch(resources.ORPHAN_VMS, OrphanVM, events.record_events)
            guarded = resources.GUARDED_CLUSTERS
            wanted[guarded] = Watch(guarded, GuardedCluster, events.pause_events)
            has_shoots = any(each.api == gardener.API for each in fleet.sources)
            for watch in self._connection.finder.policies.watches(namespaces=has_shoots):
                wanted[watch.resource] = watch
        return wanted, problems

    def _update_watches(self, fleet: Fleet) -> list[Problem]:
        wanted, problems = self._choose_watches(fleet)
        if not (fleet.unknown or problems):  # after a failure, a watch that is needed may be missing here
            for resource in self._subscriptions.keys() - wanted.keys():
                self._subscriptions[resource][1].stop()
        self._subscriptions = {
            key: each for key, each in self._subscriptions.items() if not each[1].stopping.is_set()
        }
        for resource, watch in wanted.items():
            if resource not in self._subscriptions:
                tasks = self._tasks.child()
                view = self._control_watches.subscribe(
                    tasks, resource, watch.into, partial(self._dispatch, watch)
                )
                self._subscriptions = {**self._subscriptions, resource: (view, tasks)}
        return problems

    def _dispatch(self, watch: Watch, old: object, new: object) -> None:
        """Pass each event to its cluster.

        A Machine or a request may concern any cluster's VMs, so all are told, except of a watch's first list.
        """
        view = self._view(watch.resource)
        is_news = view is not None and view.synced.is_set()
        for event in watch.translate(old, new):
            if is_news and isinstance(event, events.Relabelled) and self._connection.options.selector:
                self._loop.wake()  # the cluster may have to change hands
            if isinstance(event, events.FleetChanged):
                self._loop.wake()
            elif isinstance(event, events.PolicyEdited | events.Relabelled):
                clusters = self.clusters
                for meant in self._connection.finder.policies.explain(event, clusters) if is_news else ():
                    if meant.cluster in clusters:
                        clusters[meant.cluster].notify(meant)
            elif is_news and isinstance(event, events.MachineSeen | events.RequestChanged):
                for each in self.clusters.values():
                    each.notify(event)
            elif cluster := self.clusters.get(event.cluster):
                cluster.notify(event)
