"""Finds the clusters of whichever machine APIs are asked for and installed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mcm.errors import Failure, Problem
from mcm.kube.api import Forbidden, NotInstalled, Reader, Wire
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Binding, Cluster, Machine, Snapshot
from mcm.sources.base import Access, Found, Source
from mcm.sources.cluster_api import ClusterApi
from mcm.sources.gardener import Gardener
from mcm.sources.shared_read import SharedRead
from mcm.sources.widest import WidestReader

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


class _OtherClaims:
    """The Machines of one API, for the clusters of the other. A VM can be adopted and keep its old tags."""

    def __init__(self, source: Source) -> None:
        self.api = source.api
        self.installed = False
        """When clusters were last looked for."""
        self.read = SharedRead(lambda: tuple(source.machines()) if source.installed() else ())


class _WithOtherClaims:
    def __init__(
        self, opener: Callable[[Reader | None], Cluster], claims: _OtherClaims, target: Reader | None
    ) -> None:
        self._cluster, self._claims = opener(target), claims
        self.name, self.namespace = self._cluster.name, self._cluster.namespace

    def bindings(self) -> list[Binding | Problem]:
        return self._cluster.bindings()

    def snapshot(self, *, wide: bool) -> Snapshot:
        own = self._cluster.snapshot(wide=wide)
        if not wide:
            return replace(own, complete=own.complete and not self._claims.installed)
        others: tuple[Machine, ...] = self._claims.read.get()
        return replace(own, neighbours=own.neighbours + others)


class Finder:
    def __init__(self, access: Access, api: str = AUTO) -> None:
        self.access, self._api = access, api
        self.gardener = Gardener(access)
        everything: tuple[Source, ...] = (self.gardener, ClusterApi(access))
        self.sources = [source for source in everything if api in (AUTO, source.api)]
        widest = replace(access, control=WidestReader(access, optional=True))
        others: tuple[Source, ...] = (Gardener(widest), ClusterApi(widest)) if api == AUTO else ()
        self._claims = {source.api: _OtherClaims(source) for source in others}

    def namespace(self, name: str) -> Found:
        """A Gardener cluster, whether or not it has a class."""
        return self._with_other_claims(self.gardener.cluster(name))

    def _with_other_claims(self, found: Found) -> Found:
        for claims in self._claims.values():
            if claims.api != found.api:
                found = replace(found, open=partial(_WithOtherClaims, found.open, claims))
        return found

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
                clusters += map(self._with_other_claims, discovery.clusters)
                skipped += discovery.skipped
        for api, claims in self._claims.items():
            claims.installed = api in unknown or any(source.api == api for source in answered)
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
