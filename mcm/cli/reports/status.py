"""Prints the state of clusters, and the history of VMs."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

import msgspec

from mcm.api.orphan_vm import State, Stop
from mcm.cli.output import is_wide, say, table
from mcm.commands.status.history import HistoryEntry, Request
from mcm.commands.status.next_steps import NextStep, steps_for_cluster, steps_for_vm
from mcm.commands.status.overview import Presence
from mcm.commands.status.summary import ClusterState, OpenVM
from mcm.controllers.orphans.judging.assessment import LEFT_STOPPED
from mcm.controllers.orphans.policy import PolicyValues
from mcm.text import count

_MAX_ALIKE = 10
"""A report shows this many clusters in one state. Of more clusters than this, it shows none that is ok."""
_MAX_VMS = 30
_MAX_NAMES = 3
_HEADLINES = (
    (Presence.ABSENT, "No controller is running"),
    (Presence.UNKNOWN, "A controller may or may not be running"),
    (Presence.RUNNING, "A controller is running"),
)


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"


def print_json(document: object) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=2))


def print_fleet(clusters: Sequence[ClusterState], flags: Sequence[str]) -> None:
    """`flags` go into each suggested command."""
    brief = len(clusters) > _MAX_ALIKE and not is_wide()
    _print_controllers(clusters, brief)
    policies = _group((str(PolicyValues.of(each)), each) for each in clusters if each.mode)
    for policy, members in policies.items():
        say(f"Policy{_for(members, clusters)}: {policy}.")
    say()
    shown = _choose(clusters) if brief else clusters
    _print_clusters(shown)
    if hidden := Counter(map(_describe_state, clusters)) - Counter(map(_describe_state, shown)):
        numbers = "; ".join(f"{number} {state}" for state, number in hidden.most_common())
        say(f"Clusters not shown: {numbers}. `-o wide` shows all.")
    _print_remarks(clusters, shown)
    _print_vms(clusters, brief)
    _print_next_steps(clusters, flags)


def _group(pairs: Iterable[tuple[str, ClusterState]]) -> dict[str, list[ClusterState]]:
    groups = defaultdict(list)
    for text, cluster in pairs:
        groups[text].append(cluster)
    return groups


def _name(members: Sequence[ClusterState]) -> str:
    few = len(members) <= _MAX_NAMES
    return ", ".join(each.cluster for each in members) if few else count(len(members), "cluster")


def _for(members: Sequence[ClusterState], clusters: Sequence[ClusterState]) -> str:
    return "" if len(members) == len(clusters) else f" for {_name(members)}"


def _print_controllers(clusters: Sequence[ClusterState], brief: bool) -> None:
    for presence, headline in _HEADLINES:
        alike = [each for each in clusters if each.controller.presence == presence]
        groups = _group((each.controller.message, each) for each in alike)
        if brief and len(groups) > _MAX_NAMES:  # each has a release of its own
            groups = {"`-o wide` names each Lease": alike}
        for message, members in groups.items():
            say(f"{headline}{_for(members, clusters)}: {message}.")


def _describe_state(cluster: ClusterState) -> str:
    return ", ".join(cluster.attention) or "ok"


def _choose(clusters: Sequence[ClusterState]) -> list[ClusterState]:
    """A few clusters of each state that needs attention, the rarest state first."""
    groups = _group((_describe_state(each), each) for each in clusters if each.attention)
    return [each for members in sorted(groups.values(), key=len) for each in members[:_MAX_ALIKE]]


def _print_clusters(clusters: Sequence[ClusterState]) -> None:
    rows, with_locks = [], is_wide() or any(each.locks for each in clusters)
    for each in clusters:
        row: dict[str, object] = {
            "CLUSTER": each.cluster,
            "STATE": _describe_state(each),
            "MODE": each.mode,
            "VMS": "" if each.vms is None else each.vms,
            "SUSPECTS": "" if each.suspects is None else each.suspects,
        }
        if with_locks:
            row |= {
                name.upper(): getattr(each.locks, name, "") for name in ("locked", "unlocked", "unlockable")
            }
        if is_wide():
            row |= {"GRACE": each.grace_period, "QUARANTINE": each.quarantine}
            row |= {"CONTROLLER": each.controller.presence, "LEASE": each.controller.lease}
        rows.append(row)
    _table(rows)


def _print_remarks(clusters: Sequence[ClusterState], shown: Sequence[ClusterState]) -> None:
    """Each remark on a cluster that is shown, once for all clusters that share it."""
    remarks = _group((remark, each) for each in clusters for remark in _remarks(each))
    wanted = dict.fromkeys(remark for each in shown for remark in _remarks(each))
    if wanted:
        say()
    for remark in wanted:
        say(f"{_name(remarks[remark])}: {remark}")


def _remarks(cluster: ClusterState) -> Iterator[str]:
    if cluster.conflict:
        yield cluster.conflict
    if cluster.pause:
        yield f"Nothing is deleted, because {cluster.pause}."
    elif cluster.resumed:
        yield "Its pause has ended. Its VMs may show as Held until the next pass."
    if cluster.blocked:
        yield f"Nothing is deleted: {cluster.blocked}."
    if cluster.pause and cluster.locks and (held_up := cluster.locks.describe_pause()):
        yield f"No VM is unlocked, so {held_up}."
    if cluster.breaker:
        yield cluster.breaker
    if cluster.error and cluster.error != cluster.blocked:
        yield f"The last pass had an error: {cluster.error}."
    if cluster.unrecorded:
        yield f"There are too many records, which leaves {count(cluster.unrecorded, 'suspect')} without one."
    yield from (f"{each}: {LEFT_STOPPED}." for each in cluster.stopped_vms)
    for vm in (each for each in cluster.records if each.power_failure):
        what = "was not started again" if vm.state in (State.KEPT, State.RECLAIMED) else "still runs"
        yield f"{vm.provider_id} {what}: {vm.power_failure}."


def _print_vms(clusters: Sequence[ClusterState], brief: bool) -> None:
    say()
    vms = shown = [(cluster, vm) for cluster in clusters for vm in cluster.records]
    if not vms:
        say("No VM waits.")
    if brief:
        waiting = (each for each in vms if each[1].state != State.KEPT)
        shown = sorted(waiting, key=lambda each: not each[1].needs_attention)[:_MAX_VMS]
    rows = []
    for cluster, vm in shown:
        row: dict[str, object] = {"CLUSTER": cluster.cluster} if len(clusters) > 1 else {}
        row |= {
            "VM": vm.provider_id,
            "MACHINE": vm.machine,
            "STATE": f"{vm.state} (running)" if vm.stop == Stop.IMPOSSIBLE else vm.state,
            "REASON": vm.reason,
            "DUE": vm.due_at or "",
            "REQUEST": _describe_request(vm),
        }
        if is_wide():
            row |= {"SIZE": vm.size, "SINCE": vm.since or "", "RECORD": vm.record, "MESSAGE": vm.message}
        rows.append(row)
    _table(rows)
    if hidden := Counter(vm.state for _, vm in vms) - Counter(vm.state for _, vm in shown):
        say(f"VMs not shown: {', '.join(f'{number} {state}' for state, number in hidden.most_common())}.")


def _describe_request(vm: OpenVM) -> str:
    if vm.keep:
        return f"kept{f' until {vm.keep_until}' if vm.keep_until else ''} {_by(vm.keep)}{_why(vm.keep)}"
    return f"approved {_by(vm.approval)}{_why(vm.approval)}" if vm.approval else ""


def _by(request: Request) -> str:
    return f"by {request.user}" if request.signed else "(unsigned)"


def _why(request: Request) -> str:
    return f": {request.reason}" if request.reason else ""


def _print_next_steps(clusters: Sequence[ClusterState], flags: Sequence[str]) -> None:
    """One example of each kind of step, so that a fleet's list stays short."""
    steps: dict[str, NextStep] = {}
    for cluster in clusters:
        for_vms = (step for vm in cluster.records for step in steps_for_vm(vm, cluster, flags))
        for step in (*steps_for_cluster(cluster, flags), *for_vms):
            steps.setdefault(step.purpose, step)
    if steps:
        say()
    for step in steps.values():
        say(str(step))


def print_history(entries: Sequence[HistoryEntry], *, one_vm: bool = False) -> None:
    several = is_wide() or len({each.cluster for each in entries}) > 1
    _table(
        [
            {"TIME": each.at}
            | ({"CLUSTER": each.cluster} if several and not one_vm else {})
            | ({} if one_vm else {"VM": each.provider_id, "MACHINE": each.machine})
            | {"ACTION": each.action, "BY": _actor(each), "REASON": _reason(each)}
            for each in entries
        ]
    )


def _actor(entry: HistoryEntry) -> str:
    if entry.request is None:
        return "mcm"
    return (
        f"mcm, approved {_by(entry.request)}" if entry.by_controller else entry.request.user or "(unsigned)"
    )


def _reason(entry: HistoryEntry) -> str:
    """A person's reason, or else the controller's grounds. `-o wide` shows both."""
    parts = [entry.request.reason] if entry.request else []
    if (grounds := entry.grounds) and (is_wide() or not any(parts)):
        parts.append(grounds.reason)
    if grounds and grounds.policy and (is_wide() or entry.request is None):
        parts += [f"policy: {grounds.policy}", f"controller: {grounds.controller}"]
    return "; ".join(filter(None, parts))


def _table(rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        table(tuple(rows[0]), [tuple(row.values()) for row in rows])
