"""Finds the OrphanPolicies that select a cluster.

A selector applies to the labels of a Cluster, or of a Gardener cluster's Namespace.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from mcm.api.orphan_policy import OrphanPolicy
from mcm.api.pause import PolicyPause
from mcm.errors import Failure
from mcm.kube.api import NotFound, NotInstalled, Object, Reader, Resource
from mcm.kube.resources import NAMESPACES, ORPHAN_POLICIES
from mcm.sources.base import Access, DiscoveredCluster, Watch
from mcm.sources.cluster_api.clusters import ClusterObject
from mcm.sources.cluster_api.machines import CORE, require
from mcm.sources.events import Event, PauseChanged, PolicyChanged, PolicyEdited, Relabelled
from mcm.sources.shared_read import SharedRead

Labels = Mapping[str, str]


class Labelled(Object, frozen=True):
    """A Namespace or a Cluster, when only its labels matter."""


@dataclass(frozen=True, slots=True)
class ClusterPolicies:
    """The ways to the policies that select one cluster."""

    read: Callable[[], Sequence[OrphanPolicy]]
    """A consistent read. Raises Failure if a policy or the cluster's labels cannot be read."""
    watched: Callable[[], Sequence[OrphanPolicy] | None]
    """What the watches last saw, which can lag; None if they cannot tell."""


class Policies:
    """All policies of a control cluster. Its clusters share each list and the one watch."""

    def __init__(self, access: Access) -> None:
        self._control, self._caches = access.control, access.caches
        self._all = SharedRead(lambda: self._control.list(ORPHAN_POLICIES, OrphanPolicy).items)
        self._namespaces = replace(NAMESPACES, only=access.namespace)

    def of(self, found: DiscoveredCluster) -> ClusterPolicies:
        def read() -> Sequence[OrphanPolicy]:
            policies = self._all.get()
            try:
                return _select(policies, partial(_read_labels, self._control, found.name))
            except _Unlabelled:
                if not found.gone:  # the collector of one that is gone changes no VM
                    raise
                return [each for each in policies if each.selects_all]

        def watched() -> Sequence[OrphanPolicy] | None:
            policies, labels = self._watched(), self._watched_labels(found.name)
            if policies is None or (labels is None and _need_labels(policies)):
                return None
            return _select(policies, lambda: labels or {})

        return ClusterPolicies(read, watched)

    def watches(self, *, namespaces: bool) -> list[Watch]:
        """The labels of Clusters need no watch here, because their source has one."""
        policies = Watch(ORPHAN_POLICIES, OrphanPolicy, _policy_events)
        return [policies, Watch(self._namespaces, Labelled, _namespace_events)] if namespaces else [policies]

    def explain(
        self, event: PolicyEdited | Relabelled, clusters: Iterable[str]
    ) -> Iterator[PauseChanged | PolicyChanged]:
        """What an edit means for each cluster. One whose labels are not known counts as selected."""
        if isinstance(event, Relabelled):
            policies = self._watched()
            if policies is None:
                yield PolicyChanged(event.cluster)
            else:
                before, after = ([p for p in policies if p.selects(each)] for each in (event.old, event.new))
                yield from _compare(event.cluster, before, after)
            return
        for cluster in clusters:
            labels = self._watched_labels(cluster)
            before, after = (
                [each] if each and (labels is None or each.selects(labels)) else []
                for each in (event.old, event.new)
            )
            yield from _compare(cluster, before, after)

    def _watched(self) -> Sequence[OrphanPolicy] | None:
        return self._caches.watched(ORPHAN_POLICIES, OrphanPolicy, "")

    def _watched_labels(self, cluster: str) -> Labels | None:
        namespace, _, name = cluster.partition("/")
        watches = self._caches.watches
        found: Object | None = None
        if watches and name:
            found = watches.cached_object(CORE, "Cluster", ClusterObject, name, namespace)
        elif watches:
            found = watches.cached_object(NAMESPACES.group, NAMESPACES.kind, Labelled, namespace)
        return found.metadata.labels if found else None


def read_policy_pauses(
    control: Reader, clusters: Iterable[str], now: datetime
) -> dict[str, list[PolicyPause]]:
    """The pauses that policies put on these clusters. Raises Failure.

    A cluster that is gone has no labels to rule a selector out, so every pause covers it.
    """
    try:
        stored = control.list(ORPHAN_POLICIES, OrphanPolicy).items
    except NotInstalled:
        stored = ()
    pausing, pauses = [each for each in stored if each.pause_in_force(now)], {}
    for cluster in clusters:
        try:
            selected = _select(pausing, partial(_read_labels, control, cluster))
        except _Unlabelled:
            selected = pausing
        pauses[cluster] = [pause for each in selected if (pause := each.pause_in_force(now))]
    return pauses


class _Unlabelled(Failure):
    """The Namespace or the Cluster does not exist."""


def _need_labels(policies: Iterable[OrphanPolicy]) -> bool:
    return not all(each.selects_all for each in policies)


def _select(policies: Sequence[OrphanPolicy], read_labels: Callable[[], Labels]) -> list[OrphanPolicy]:
    labels = read_labels() if _need_labels(policies) else {}
    return [each for each in policies if each.selects(labels)]


def _read_labels(control: Reader, cluster: str) -> Labels:
    namespace, _, name = cluster.partition("/")
    try:
        resource: Resource = require(control, CORE, "Cluster") if name else NAMESPACES
        return control.get(resource, Labelled, name or namespace, namespace).metadata.labels
    except (NotFound, NotInstalled) as failure:
        cause = f"{failure.problem.message}, so it is not known which OrphanPolicies select it"
        raise _Unlabelled(failure.problem.object, cause) from None


def _compare(
    cluster: str, before: Sequence[OrphanPolicy], after: Sequence[OrphanPolicy]
) -> Iterator[PauseChanged | PolicyChanged]:
    old, new = ([each.spec for each in policies] for policies in (before, after))
    if [each.pause for each in old if each.pause] != [each.pause for each in new if each.pause]:
        yield PauseChanged(cluster)
    elif old != new:
        yield PolicyChanged(cluster)


def _policy_events(old: OrphanPolicy | None, new: OrphanPolicy | None) -> Iterator[Event]:
    if (old and old.spec) != (new and new.spec):
        yield PolicyEdited(old, new)


def _namespace_events(old: Labelled | None, new: Labelled | None) -> Iterator[Event]:
    if old and new and old.metadata.labels != new.metadata.labels:
        yield Relabelled(new.metadata.name, old.metadata.labels, new.metadata.labels)
