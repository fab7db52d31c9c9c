"""Finds the clusters of whichever machine APIs are asked for and installed."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from mcm.api.orphan_vm import OrphanVM
from mcm.errors import Failure, Problem
from mcm.kube.api import Forbidden, NotInstalled, Reader
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Snapshot
from mcm.sources.base import Access, Cluster, DiscoveredCluster, Source
from mcm.sources.by_cluster import SharedNeighbours
from mcm.sources.policies import Policies
from mcm.sources.registry import MACHINE_APIS
from mcm.sources.shared_read import SharedRead
from mcm.sources.strict_readers import KnownKinds, WidestReader

AUTO = "auto"


@dataclass(frozen=True, slots=True)
class Fleet:
    clusters: Sequence[DiscoveredCluster]
    skipped: Sequence[Problem] = ()
    problems: Sequence[Problem] = ()
    sources: Sequence[Source] = ()
    """The sources that answered."""
    unknown: frozenset[str] = frozenset()
    """The APIs that did not answer. Their clusters may still be there."""


class _ForeignMachines:
    """One API's Machines, read for the clusters of the others. A VM can be adopted with its old tags."""

    def __init__(self, source: Source) -> None:
        self.api = source.api
        self.installed = False
        """As of the last search for clusters."""
        self.read = SharedRead(
            lambda: (SharedNeighbours(each for _, each in source.machines()),) if source.installed() else ()
        )


class _WithForeignMachines:
    """A Cluster whose wide snapshots also have another API's Machines as neighbours."""

    def __init__(
        self, opener: Callable[[Reader | None], Cluster], foreign: _ForeignMachines, target: Reader | None
    ) -> None:
        self._cluster, self._foreign = opener(target), foreign
        self.name, self.namespace = self._cluster.name, self._cluster.namespace
        self.bindings, self.is_watched = self._cluster.bindings, self._cluster.is_watched
        self.watched_snapshot = self._cluster.watched_snapshot
        self.cheap_snapshot = self._cluster.cheap_snapshot

    def snapshot(self, *, wide: bool) -> Snapshot:
        own = self._cluster.snapshot(wide=wide)
        if not wide:
            return replace(own, complete=own.complete and not self._foreign.installed)
        return replace(own, neighbours=own.neighbours + self._foreign.read.get())


class Finder:
    def __init__(self, access: Access, api: str = AUTO) -> None:
        access = replace(access, control=KnownKinds(access.control))
        self.access, self._api = access, api
        self.sources = [build(access) for name, build in MACHINE_APIS.items() if api in (AUTO, name)]
        self.everywhere = WidestReader(access)
        """Reads all namespaces, as far as RBAC allows."""
        self.policies = Policies(access)
        widest = replace(access, control=WidestReader(access, optional=True))
        self._foreign = [_ForeignMachines(build(widest)) for build in MACHINE_APIS.values() if api == AUTO]

    def cluster_of_namespace(self, name: str, sources: Iterable[Source]) -> DiscoveredCluster | None:
        """The cluster of this namespace, even without a class, if a source's clusters are namespaces."""
        for source in sources:
            if found := source.cluster_of_namespace(name):
                return self._with_foreign_machines(found)
        return None

    def find(self, records: Iterable[OrphanVM] = ()) -> Fleet:
        """Find the clusters. A cluster that exists only in `records` is returned as `gone`."""
        # A record speaks only for its own namespace.
        recorded: Set[str] = {
            each.spec.cluster
            for each in records
            if each.spec.cluster.partition("/")[0] == each.metadata.namespace
        }
        clusters: list[DiscoveredCluster] = []
        skipped: list[Problem] = []
        problems, answered, unknown = [], [], set()
        for source in self.sources:
            try:
                if self._api == AUTO and not source.installed():
                    continue
                discovery = source.discover(recorded)
            except Failure as failure:
                optional = isinstance(failure, Forbidden) and self._api == AUTO
                way_out = ", or leave this API out with --machine-api" if optional else ""
                problems.append(Problem(failure.problem.object, failure.problem.message + way_out))
                unknown.add(source.api)
            else:
                answered.append(source)
                clusters += map(self._with_foreign_machines, discovery.clusters)
                skipped += discovery.skipped
        for foreign in self._foreign:
            foreign.installed = foreign.api in unknown or any(each.api == foreign.api for each in answered)
        if not answered and not problems:
            message = (
                "neither Gardener's nor Cluster API's CRDs are installed; "
                "use the kubeconfig of the cluster that holds the Machines"
            )
            problems.append(Problem("the control cluster", message))
        return Fleet(clusters, skipped, problems, answered, frozenset(unknown))

    def read_records(self) -> Sequence[OrphanVM]:
        """Read the records for `find`. A missing CRD or permission is left for the collector to report."""
        try:
            return self.access.control.list(ORPHAN_VMS, OrphanVM, self.access.namespace).items
        except (Forbidden, NotInstalled):
            return ()

    def _with_foreign_machines(self, found: DiscoveredCluster) -> DiscoveredCluster:
        for foreign in self._foreign:
            if foreign.api != found.api:
                found = replace(found, open=partial(_WithForeignMachines, found.open, foreign))
        return found
