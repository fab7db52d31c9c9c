"""mcm status"""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from mcm.api.guarded_cluster import Condition, ConditionType
from mcm.api.orphan_vm import STOPPED_BY_MCM, State, Stop
from mcm.api.pause import PolicyPause
from mcm.cli import flags, requests
from mcm.cli.output import complain, say, table
from mcm.commands.requests.lookup import describe_place
from mcm.commands.status.overview import ControllerState, Presence
from mcm.commands.status.summary import ClusterState, HistoryEntry, OpenVM, Request, read_history, read_status
from mcm.controllers.orphans.judging.assessment import LEFT_STOPPED
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.sources.connection import ConnectionOptions
from mcm.text import count


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"


@flags.connecting()
def status(
    options: ConnectionOptions,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="wide adds records and messages.")
    ] = Format.TABLE,
    history: Annotated[
        bool,
        typer.Option("--history", help="List who asked for what, and what mcm stopped, started and deleted."),
    ] = False,
) -> None:
    """Show each cluster's state and the VMs that wait.

    It reads only what the controller has stored in the cluster, and needs no cloud credentials.

    \b
    Examples:
      mcm status -A
      mcm status -n shoot--dev--web --history
    """
    connection = requests.connect(options)
    place, wide = describe_place(connection), output == Format.WIDE
    if history:
        entries = read_history(connection)
        if output == Format.JSON:
            _print_json({"history": entries})
        else:
            _print_history(entries, place, wide)
        return
    fleet = read_status(connection)
    for warning in fleet.warnings:
        complain("warning", warning)
    if output == Format.JSON:
        _print_json(fleet)
    elif not fleet.clusters:
        what = "No VM waits" if fleet.warnings else "No controller has reported on a cluster"
        say(f"{what} in {place}.{'' if options.all_namespaces else ' Try -A, or another namespace with -n.'}")
    else:
        _print_controllers(fleet.clusters)
        _print_clusters(fleet.clusters, wide)
        _print_vms(fleet.clusters, wide)
        given = {
            "--kubeconfig": options.kubeconfig,
            "--context": options.context,
            "--control-kubeconfig": options.control,
        }
        _print_next_steps(fleet.clusters, [f"{flag}={value}" for flag, value in given.items() if value])


def _print_json(document: object) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=2))


def _print_controllers(clusters: Sequence[ClusterState]) -> None:
    groups: dict[ControllerState, list[str]] = defaultdict(list)
    for each in clusters:
        groups[each.controller].append(each.cluster)
    for controller, names in groups.items():
        headline = {
            Presence.RUNNING: "A controller is running",
            Presence.ABSENT: "No controller is running",
            Presence.UNKNOWN: "A controller may or may not be running",
        }[controller.presence]
        whose = (
            f" for {names[0] if len(names) == 1 else count(len(names), 'cluster')}" if len(groups) > 1 else ""
        )
        say(f"{headline}{whose}: {controller.message}.")
    say()


def _condition(cluster: ClusterState, type: ConditionType) -> Condition:
    return next((each for each in cluster.conditions if each.type == type), Condition(type, "Unknown"))


def _print_clusters(clusters: Sequence[ClusterState], wide: bool) -> None:
    columns = [
        {
            "CLUSTER": each.cluster,
            "MODE": each.mode,
            "VMS": "" if each.vms is None else each.vms,
            "SUSPECTS": "" if each.suspects is None else each.suspects,
            "BREAKER": "tripped"
            if each.breaker
            else "ok"
            if _condition(each, ConditionType.BREAKER_TRIPPED).status == "False"
            else "",
            "PAUSED": "yes" if each.pause else "no",
        }
        | (_lock_columns(each) if wide or any(c.locks for c in clusters) else {})
        | (
            {
                "QUARANTINE": each.quarantine,
                "CONTROLLER": each.controller.presence,
                "LEASE": each.controller.lease,
            }
            if wide
            else {}
        )
        for each in clusters
    ]
    _table(columns)
    if remarks := [f"{each.cluster}: {remark}" for each in clusters for remark in _remarks(each)]:
        say()
        for remark in remarks:
            say(remark)


def _lock_columns(cluster: ClusterState) -> dict[str, object]:
    counts = msgspec.structs.astuple(cluster.locks) if cluster.locks else ("", "", "")
    return dict(zip(("LOCKED", "UNLOCKED", "UNLOCKABLE"), counts, strict=True))


def _remarks(cluster: ClusterState) -> Iterator[str]:
    deletion, ready = (
        _condition(cluster, ConditionType.AUTO_DELETION),
        _condition(cluster, ConditionType.READY),
    )
    if cluster.pause:
        yield f"Nothing is deleted, because {cluster.pause}."
    elif deletion.reason in ("Blocked", "NotJudged"):
        yield f"Nothing is deleted: {deletion.message}."
    if cluster.breaker:
        yield cluster.breaker
    if ready.status == "False" and ready.message != deletion.message:
        yield f"The last pass had an error: {ready.message}."
    if cluster.unrecorded:
        yield f"There are too many records, which leaves {count(cluster.unrecorded, 'suspect')} without one."
    yield from (f"{each}: {LEFT_STOPPED}." for each in cluster.stopped_vms)
    for vm in (each for each in cluster.records if each.power_failure):
        what = "was not started again" if vm.state in (State.KEPT, State.RECLAIMED) else "still runs"
        yield f"{vm.provider_id} {what}: {vm.power_failure}."


def _print_vms(clusters: Sequence[ClusterState], wide: bool) -> None:
    say()
    columns = [
        ({"CLUSTER": cluster.cluster} if len(clusters) > 1 else {})
        | {
            "VM": vm.provider_id,
            "MACHINE": vm.machine,
            "STATE": f"{vm.state} (running)" if vm.stop == Stop.IMPOSSIBLE else vm.state,
            "REASON": vm.reason,
            "DUE": vm.due_at or "",
            "REQUEST": _describe_request(vm),
        }
        | (
            {"SIZE": vm.size, "SINCE": vm.since or "", "RECORD": vm.record, "MESSAGE": vm.message}
            if wide
            else {}
        )
        for cluster in clusters
        for vm in cluster.records
    ]
    if columns:
        _table(columns)
    else:
        say("No VM waits.")


def _describe_request(vm: OpenVM) -> str:
    if vm.keep:
        return f"kept{f' until {vm.keep_until}' if vm.keep_until else ''} {_by(vm.keep)}{_why(vm.keep)}"
    return f"approved {_by(vm.approval)}{_why(vm.approval)}" if vm.approval else ""


def _by(request: Request) -> str:
    return f"by {request.user}" if request.signed else "(unsigned)"


def _why(request: Request) -> str:
    return f": {request.reason}" if request.reason else ""


def _print_next_steps(clusters: Sequence[ClusterState], connection_flags: Sequence[str]) -> None:
    """One example of each kind of step, so that a fleet's list stays short."""
    steps: dict[str, str] = {}
    for cluster in clusters:
        for purpose, words in _next_steps(cluster):
            steps.setdefault(purpose, shlex.join(["mcm", *words, "-n", cluster.namespace, *connection_flags]))
    if steps:
        say()
    for purpose, command in steps.items():
        say(f"To {purpose}: {command}")


def _next_steps(cluster: ClusterState) -> Iterator[tuple[str, Sequence[str]]]:
    if cluster.pause and not isinstance(cluster.pause, PolicyPause):  # its remark names the policy
        yield "end the pause", ("resume", cluster.cluster)
    if cluster.breaker or _condition(cluster, ConditionType.READY).status == "False":
        yield "see what the cloud and the Machines show", ("scan",)
    for vm in cluster.records:
        if vm.keep or vm.state in (State.UNREACHABLE, State.RECLAIMED):
            continue
        if vm.state == State.QUARANTINED and vm.stop in STOPPED_BY_MCM:
            yield "start a quarantined VM again", ("restore", vm.provider_id)
            continue
        held_for_a_person = vm.reason in (Reason.LOOKALIKE, Reason.RESTARTED, Reason.MASS_DELETION)
        if (vm.state == State.AWAITING_APPROVAL or held_for_a_person) and not (
            vm.approval or cluster.breaker
        ):
            yield "delete a VM", ("approve", vm.provider_id)
        yield "keep a VM", ("keep", vm.provider_id)


def _print_history(entries: Sequence[HistoryEntry], place: str, wide: bool) -> None:
    if not entries:
        say(f"No record in {place} has a history. Records are removed 7 days after they close.")
        return
    several = wide or len({each.cluster for each in entries}) > 1
    _table(
        [
            {"TIME": each.at}
            | ({"CLUSTER": each.cluster} if several else {})
            | {
                "VM": each.provider_id,
                "MACHINE": each.machine,
                "ACTION": each.action,
                "BY": _actor(each),
                "REASON": each.request.reason if each.request else "",
            }
            for each in entries
        ]
    )


def _actor(entry: HistoryEntry) -> str:
    if entry.request is None:
        return "mcm"
    return (
        f"mcm, approved {_by(entry.request)}" if entry.by_controller else entry.request.user or "(unsigned)"
    )


def _table(rows: Sequence[Mapping[str, object]]) -> None:
    table(tuple(rows[0]), [tuple(row.values()) for row in rows])
