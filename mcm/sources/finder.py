"""Finds the clusters of whichever machine APIs are asked for and installed."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcm.errors import Failure, Problem
from mcm.kube.api import Forbidden, NotInstalled, Wire
from mcm.kube.resources import ORPHAN_VMS
from mcm.sources.base import Access, Found, Source
from mcm.sources.cluster_api import ClusterApi
from mcm.sources.gardener import Gardener

AUTO = "auto"


class _Spec(Wire, frozen=True):
    cluster: str = ""


class _Home(Wire, frozen=True):
    namespace: str = ""


class _Record(Wire, frozen=True):
    metadata: _Home
    spec: _Spec = _Spec()


@dataclass(frozen=True, slots=True)
class Fleet:
    clusters: Sequence[Found]
    skipped: Sequence[Problem]
    problems: Sequence[Problem]
    sources: Sequence[Source]
    """Those that answered."""
    unknown: frozenset[str]
    """The APIs that did not: their clusters may still be there."""


class Finder:
    def __init__(self, access: Access, api: str = AUTO) -> None:
        self.access, self._api = access, api
        self.gardener = Gardener(access)
        everything: tuple[Source, ...] = (self.gardener, ClusterApi(access))
        self.sources = [source for source in everything if api in (AUTO, source.api)]

    def find(self) -> Fleet:
        """Raises Failure if the API server cannot be reached at all."""
        recorded = self._recorded()
        clusters: list[Found] = []
        skipped: list[Problem] = []
        problems, answered, unknown = [], [], set()
        for source in self.sources:
            try:
                if self._api == AUTO and not source.installed():
                    continue
                discovery = source.discover(recorded)
            except Failure as failure:
                way_out = (
                    ", or leave this API out with --machine-api"
                    if isinstance(failure, Forbidden) and self._api == AUTO
                    else ""
                )
                problems.append(Problem(failure.problem.object, failure.problem.message + way_out))
                unknown.add(source.api)
            else:
                answered.append(source)
                clusters += discovery.clusters
                skipped += discovery.skipped
        if not answered and not problems:
            message = (
                "neither Gardener's nor Cluster API's CRDs are installed; "
                "use the kubeconfig of the cluster that holds the Machines"
            )
            problems.append(Problem("the control cluster", message))
        return Fleet(clusters, skipped, problems, answered, frozenset(unknown))

    def _recorded(self) -> set[str]:
        try:
            records = self.access.control.list(ORPHAN_VMS, _Record, self.access.namespace).items
        except (Forbidden, NotInstalled):  # whoever needs the ledger says so
            return set()
        # A record speaks only for its own namespace.
        return {
            each.spec.cluster
            for each in records
            if each.spec.cluster.partition("/")[0] == each.metadata.namespace
        }
