"""A person pauses clusters, or resumes them."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from mcm.api.guarded_cluster import GuardedCluster, Pause, guarded_name, namespace_of
from mcm.api.orphan_vm import OrphanVM, State
from mcm.commands.requests.lookup import describe_place
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import read_guarded_clusters
from mcm.errors import Failure, Problem
from mcm.kube.api import Conflict, NotFound
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_VMS
from mcm.kube.retry import retry_on_conflict
from mcm.sources.connection import Connection, no_cluster_found
from mcm.text import format_time, parse_time, round_up


@dataclass(frozen=True, slots=True)
class PauseChange:
    cluster: str
    pause: Pause | None
    """The pause that is now in force, or the one that was ended."""
    changed: bool
    """False if a longer pause was in force already, or if there was none to end."""


@dataclass(frozen=True, slots=True)
class PauseResult:
    changes: Sequence[PauseChange]
    problems: Sequence[Problem]
    """The clusters that were not changed, and searches that may have missed some."""
    under_way: Sequence[OrphanVM] = ()
    """The deletions that had begun, and that the cloud may still carry out."""
    approved: Sequence[OrphanVM] = ()
    """The VMs whose approval takes effect now that the pause has ended."""


def pause(requester: Requester, names: Sequence[str] = (), seconds: float | None = None) -> PauseResult:
    """Pause the named clusters, or all in reach. One that fails does not stop the others. Raises Failure."""
    if not requester.reason:
        raise Failure("the pause", "needs a reason; say why, for whoever finds the cluster paused")
    connection = requester.connection
    stored, now = read_guarded_clusters(connection), connection.clock.now()
    # Clusters are searched for as well, because one that no controller has seen has no object yet.
    fleet = connection.finder.find()
    known = sorted({*stored, *(each.name for each in fleet.clusters)})
    if not known:
        problem = (*fleet.problems, *fleet.skipped, no_cluster_found(connection.finder))[0]
        raise Failure(problem.object, problem.message)
    until = format_time(round_up(now + timedelta(seconds=seconds))) if seconds else None
    wanted = Pause(requester.reason, requester.user or None, format_time(now), until)
    changes, problems = [], []
    if not names:
        problems += [
            Problem(each.object, f"{each.message}. Clusters that no controller has seen may not be paused")
            for each in fleet.problems
        ]
    for cluster in _choose(connection, known, names):
        try:
            changes.append(_pause_one(requester, cluster, wanted, now))
        except Failure as failure:
            problems.append(failure.problem)

    records = _read_records(connection, {each.cluster for each in changes})
    return PauseResult(changes, problems, [each for each in records if each.status.state == State.DELETING])


def resume(requester: Requester, names: Sequence[str] = ()) -> PauseResult:
    """End the pause of the named clusters, or of all in reach. Raises Failure."""
    connection = requester.connection
    stored, now = read_guarded_clusters(connection), connection.clock.now()
    records, changes, problems = _read_records(connection, stored.keys()), [], []
    for cluster in _choose(connection, sorted(stored), names):
        meta, ended = stored[cluster].metadata, stored[cluster].pause_in_force(now)
        try:
            if ended:
                requester.client.patch(GUARDED_CLUSTERS, meta.name, {"spec": {"pause": None}}, meta.namespace)
                requester.announce(GUARDED_CLUSTERS, meta, "Resumed", "resumed")
            changes.append(PauseChange(cluster, ended, changed=ended is not None))
        except Failure as failure:
            problems.append(failure.problem)
    resumed = {each.cluster for each in changes if each.changed}
    approved = [r for r in records if r.spec.cluster in resumed and r.is_approved(now) and not r.is_kept(now)]
    return PauseResult(changes, problems, approved=approved)


def _read_records(connection: Connection, clusters: Set[str]) -> list[OrphanVM]:
    """They only add warnings, so a pause or its end does not depend on reading them."""
    try:
        records = connection.control.list(ORPHAN_VMS, OrphanVM, connection.namespace).items
    except Failure:
        return []
    return [each for each in records if each.spec.cluster in clusters]


def _choose(connection: Connection, known: Sequence[str], names: Sequence[str]) -> list[str]:
    """A cluster is named in full, by its GuardedCluster, or by a Cluster's own name."""
    chosen = []
    for name in names:
        found = [each for each in known if name in (each, guarded_name(each))]
        found = found or [each for each in known if name == each.partition("/")[2]]
        if len(found) > 1:
            raise Failure(f"cluster {name}", f"could be {' or '.join(found[:5])}; name it in full")
        if not found:
            raise Failure(
                f"cluster {name}", f"is not in {describe_place(connection)}; `mcm status` lists the clusters"
            )
        chosen += found
    return list(dict.fromkeys(chosen if names else known))


def _pause_one(requester: Requester, cluster: str, wanted: Pause, now: datetime) -> PauseChange:
    client, name, namespace = requester.client, guarded_name(cluster), namespace_of(cluster)

    def read() -> GuardedCluster | None:
        try:
            return client.get(GUARDED_CLUSTERS, GuardedCluster, name, namespace)
        except NotFound:
            return None

    def write(stored: GuardedCluster | None) -> PauseChange:
        pause = wanted
        if stored is None:
            fields = {key: value for key, value in msgspec.to_builtins(pause).items() if value}
            body = {"metadata": {"name": name}, "spec": {"cluster": cluster, "pause": fields}}
            written = client.create(GUARDED_CLUSTERS, body, namespace)
        else:
            if earlier := stored.pause_in_force(now):
                if _outlasts(earlier, pause):
                    return PauseChange(cluster, earlier, changed=False)
                pause = msgspec.structs.replace(pause, at=earlier.at or pause.at)  # it has been paused since
            version = stored.metadata.resource_version
            written = client.patch(
                GUARDED_CLUSTERS, name, {"spec": {"pause": pause}}, namespace, version=version
            )
        what = f"paused until {pause.until}" if pause.until else "paused"
        requester.announce(
            GUARDED_CLUSTERS, msgspec.convert(written, GuardedCluster).metadata, "Paused", what
        )
        return PauseChange(cluster, pause, changed=True)

    try:
        return retry_on_conflict(read(), write, read)
    except Conflict:
        cause = "is not paused, because its GuardedCluster keeps changing; try again"
        raise Failure(f"cluster {cluster}", cause) from None


def _outlasts(earlier: Pause, wanted: Pause) -> bool:
    """A short pause of the whole fleet must not end somebody's longer pause of one cluster."""
    end = parse_time(wanted.until)
    return end is not None and earlier.in_force(end)
