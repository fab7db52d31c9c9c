"""A person pauses clusters, or resumes them.

A cluster's own pause is in its GuardedCluster. The pause of the whole fleet is in one OrphanPolicy, so that
it covers clusters that come later, and neither replaces nor lifts any cluster's own.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from mcm.api.guarded_cluster import LockCounts, guarded_name, namespace_of
from mcm.api.orphan_policy import FLEET_PAUSE
from mcm.api.orphan_vm import OrphanVM, State
from mcm.api.pause import Pause, PolicyPause
from mcm.commands.requests.lookup import describe_place
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview, read_guarded_clusters
from mcm.errors import Failure, Problem
from mcm.kube.api import Conflict, Identity, NotFound, NotInstalled, Resource, Wire
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_POLICIES, ORPHAN_VMS
from mcm.kube.retry import retry_on_conflict
from mcm.sources.connection import Connection, no_cluster_found
from mcm.text import count, format_time, parse_time, round_up

ALL_CLUSTERS = "all clusters"
"""Stands for the fleet where a cluster's name is expected. No name has a space."""
_MAX_ALIKE = 10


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
    still_paused: Mapping[str, Sequence[Pause]] = field(default_factory=dict)
    """The pauses that a resume has left in force, by cluster."""
    warnings: Sequence[Problem] = ()


class _Spec(Wire, frozen=True):
    pause: Pause | None = None


class _Holder(Wire, frozen=True):
    """A GuardedCluster or an OrphanPolicy."""

    metadata: Identity
    spec: _Spec


def pause(requester: Requester, names: Sequence[str] = (), seconds: float | None = None) -> PauseResult:
    """Pause the named clusters, or all in reach. One that fails does not stop the others. Raises Failure."""
    if not requester.reason:
        raise Failure("the pause", "needs a reason; say why, for whoever finds the cluster paused")
    connection, now = requester.connection, requester.connection.clock.now()
    until = format_time(round_up(now + timedelta(seconds=seconds))) if seconds else None
    wanted = Pause(requester.reason, requester.user or None, format_time(now), until)
    changes: list[PauseChange] = []
    problems: list[Problem] = []
    if names or connection.namespace:
        clusters = _find_clusters(connection, names, problems)
    else:
        clusters = _pause_fleet(requester, wanted, now, changes, problems)
    for cluster in clusters:
        try:
            changes.append(_write_pause(requester, cluster, wanted, now))
        except Failure as failure:
            problems.append(failure.problem)

    paused = {each.cluster for each in changes}
    under_way = [each for each in _read_records(connection, paused) if each.status.state == State.DELETING]
    return PauseResult(changes, _merge(problems), under_way, warnings=_warn_of_locks(connection, paused))


def resume(requester: Requester, names: Sequence[str] = (), *, every_pause: bool = False) -> PauseResult:
    """End the own pause of the named clusters or of a namespace's, or else the pause of the fleet.

    With `every_pause`, the end of the fleet's pause also ends each cluster's own. Raises Failure.
    """
    connection = requester.connection
    overview, now = Overview(connection), connection.clock.now()
    if overview.problem:
        raise Failure(overview.problem.object, overview.problem.message)
    fleet = not (names or connection.namespace)
    clusters = _choose(connection, sorted(overview.guarded), names)
    records, changes, problems = _read_records(connection, set(clusters)), [], []
    for cluster in (*[ALL_CLUSTERS] * fleet, *(clusters if every_pause or not fleet else ())):
        try:
            changes.append(_end_pause(requester, cluster, now))
        except Failure as failure:
            problems.append(failure.problem)

    ended = {each.cluster for each in changes if each.changed}

    def has_ended(cluster: str, pause: Pause) -> bool:
        if isinstance(pause, PolicyPause):
            return pause.policy == FLEET_PAUSE and ALL_CLUSTERS in ended
        return cluster in ended

    left = {name: [each for each in overview.pauses(name) if not has_ended(name, each)] for name in clusters}
    resumed = {name for name in clusters if ended & {name, ALL_CLUSTERS} and not left[name]}
    return PauseResult(
        changes,
        _merge(problems),
        approved=[
            r for r in records if r.spec.cluster in resumed and r.is_approved(now) and not r.is_kept(now)
        ],
        still_paused={name: pauses for name, pauses in left.items() if pauses},
        warnings=[overview.policy_problem] if overview.policy_problem else [],
    )


def _merge(problems: Iterable[Problem]) -> list[Problem]:
    """Report a cause once if many clusters share it, as a missing right fails on each of a fleet."""
    by_cause: dict[str, list[Problem]] = {}
    for each in problems:
        by_cause.setdefault(each.message, []).append(each)
    merged = []
    for cause, same in by_cause.items():
        many = len(same) > _MAX_ALIKE
        merged += [Problem(f"{same[0].object} and {len(same) - 1} more", cause)] if many else same
    return merged


def _pause_fleet(
    requester: Requester, wanted: Pause, now: datetime, changes: list[PauseChange], problems: list[Problem]
) -> list[str]:
    """Write the fleet's pause. Returns the clusters that it misses, which must be paused one by one."""
    connection, missed = requester.connection, None
    try:
        changes.append(_write_pause(requester, ALL_CLUSTERS, wanted, now))
    except Failure as failure:
        cause = f"{failure.problem.message}. Only the clusters that exist now are paused, one by one"
        problems.append(Problem(failure.problem.object, cause))
        missed = _find_clusters(connection, (), problems)
    try:
        stored = read_guarded_clusters(connection)
    except Failure as failure:
        problems.append(failure.problem)
        return missed or []
    if missed is None:  # In an upgrade, a controller may still run that knows nothing of policies.
        missed = [name for name, each in stored.items() if each.status.mode and not each.status.mode_source]
    own = {name: each.pause_in_force(now) for name, each in stored.items()}
    return sorted(name for name in missed if not ((earlier := own.get(name)) and earlier.until is None))


def _find_clusters(connection: Connection, names: Sequence[str], problems: list[Problem]) -> list[str]:
    """Clusters are searched for as well, because one that no controller has seen has no object yet."""
    stored, fleet = read_guarded_clusters(connection), connection.finder.find()
    known = sorted({*stored, *(each.name for each in fleet.clusters)})
    if not known:
        problem = (*problems, *fleet.problems, *fleet.skipped, no_cluster_found(connection.finder))[0]
        raise Failure(problem.object, problem.message)
    if not names:
        problems += [
            Problem(each.object, f"{each.message}. Clusters that no controller has seen may not be paused")
            for each in fleet.problems
        ]
    return _choose(connection, known, names)


def _read_records(connection: Connection, clusters: Set[str]) -> list[OrphanVM]:
    """They only add warnings, so a pause or its end does not depend on reading them."""
    try:
        records = connection.control.list(ORPHAN_VMS, OrphanVM, connection.namespace).items
    except Failure:
        return []
    return [each for each in records if clusters & {each.spec.cluster, ALL_CLUSTERS}]


def _warn_of_locks(connection: Connection, paused: Set[str]) -> list[Problem]:
    """One warning for all clusters with locks, since a pause also stops unlocking."""
    try:
        stored = read_guarded_clusters(connection)
    except Failure:
        return []
    locks = {name: each.status.locks for name, each in stored.items() if paused & {name, ALL_CLUSTERS}}
    locked = {name: each for name, each in locks.items() if each and each.describe_pause()}
    if not locked:
        return []
    total = LockCounts(*map(sum, zip(*map(msgspec.structs.astuple, locked.values()), strict=True)))
    which = f"cluster {next(iter(locked))}" if len(locked) == 1 else count(len(locked), "cluster")
    return [Problem(which, f"no VM is unlocked, so {total.describe_pause()}")]


def _choose(connection: Connection, known: Sequence[str], names: Iterable[str]) -> list[str]:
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
    return list(dict.fromkeys(chosen or known))


def _locate(cluster: str) -> tuple[Resource, str, str]:
    """The kind, name and namespace of the object that holds this pause."""
    if cluster == ALL_CLUSTERS:
        return ORPHAN_POLICIES, FLEET_PAUSE, ""
    return GUARDED_CLUSTERS, guarded_name(cluster), namespace_of(cluster)


def _read_holder(requester: Requester, cluster: str) -> _Holder | None:
    resource, name, namespace = _locate(cluster)
    try:
        return requester.client.get(resource, _Holder, name, namespace)
    except (NotFound, NotInstalled):
        return None


def _write_pause(requester: Requester, cluster: str, wanted: Pause, now: datetime) -> PauseChange:
    client, (resource, name, namespace) = requester.client, _locate(cluster)

    def write(stored: _Holder | None) -> PauseChange:
        pause = wanted
        if stored is None:
            fields = {key: value for key, value in msgspec.to_builtins(pause).items() if value}
            spec = {"cluster": cluster, "pause": fields} if namespace else {"pause": fields}
            written = client.create(resource, {"metadata": {"name": name}, "spec": spec}, namespace)
        else:
            if (earlier := stored.spec.pause) and earlier.in_force(now):
                if _outlasts(earlier, pause):
                    return PauseChange(cluster, earlier, changed=False)
                pause = msgspec.structs.replace(pause, at=earlier.at or pause.at)  # it has been paused since
            version = stored.metadata.resource_version
            written = client.patch(resource, name, {"spec": {"pause": pause}}, namespace, version=version)
        what = f"paused until {pause.until}" if pause.until else "paused"
        requester.announce(resource, msgspec.convert(written, _Holder).metadata, "Paused", what)
        return PauseChange(cluster, pause, changed=True)

    try:
        return retry_on_conflict(
            _read_holder(requester, cluster), write, lambda: _read_holder(requester, cluster)
        )
    except Conflict:
        cause = "keeps changing, so the pause was not written; try again"
        raise Failure(resource.describe(name, namespace), cause) from None


def _end_pause(requester: Requester, cluster: str, now: datetime) -> PauseChange:
    stored, (resource, name, namespace) = _read_holder(requester, cluster), _locate(cluster)
    ended = stored.spec.pause if stored and stored.spec.pause and stored.spec.pause.in_force(now) else None
    if stored and ended:  # the object stays, or a controller would take the pause for lost in a restore
        requester.client.patch(resource, name, {"spec": {"pause": None}}, namespace)
        requester.announce(resource, stored.metadata, "Resumed", "resumed")
    return PauseChange(cluster, ended, changed=ended is not None)


def _outlasts(earlier: Pause, wanted: Pause) -> bool:
    """A short pause must not end somebody's longer one."""
    end = parse_time(wanted.until)
    return end is not None and earlier.in_force(end)
