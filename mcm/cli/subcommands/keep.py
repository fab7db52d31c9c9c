"""mcm keep and mcm restore"""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Annotated

import typer

from mcm.api.guarded_cluster import namespace_of
from mcm.cli import flags, requests
from mcm.cli.output import complain, say
from mcm.commands.requests import keeps
from mcm.commands.requests.keep_cover import Cover, KeepCover
from mcm.commands.requests.keeps import Kept, Start
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview
from mcm.errors import Failure
from mcm.sources.connection import ConnectionOptions

_Duration = Annotated[
    float | None, flags.duration_option("--for", help="How long to keep it. Default: for good.")
]
_ONCE_LOCKED = (
    "The keep holds against Gardener's own collector once vm-locks has locked it, which takes seconds. "
    "`mcm scan -o wide` shows the lock."
)
_WITHOUT_LOCK = MappingProxyType(
    {
        Cover.UNLOCKABLE: "it cannot be locked, so Gardener's own collector does not honour this keep.",
        Cover.NOT_YET: f"it is not locked yet. {_ONCE_LOCKED}",
        Cover.UNKNOWN: f"its lock could not be read. {_ONCE_LOCKED}",
    }
)


@flags.connecting("machine_api", "ambient")
def keep(
    vms: requests.VMs,
    seconds: _Duration = None,
    undo: Annotated[bool, typer.Option("--undo", help="End the keep. A new grace period starts.")] = False,
    reason: requests.Reason = "",
    dry_run: requests.DryRun = False,
    *,
    options: ConnectionOptions,
) -> None:
    """Keep VMs from deletion, for a time or for good.

    A quarantined VM stays stopped. `mcm restore` starts it too.

    \b
    Examples:
      mcm keep aws:///eu-west-1/i-0123456789abcdef0 --for 48h --reason "reading its logs"
      mcm keep --undo aws:///eu-west-1/i-0123456789abcdef0
    """
    if undo and seconds:
        raise typer.BadParameter("pass --for or --undo, not both")
    connection = requests.connect(options)
    finder, requester = RecordFinder(connection), requests.identify(connection, reason, dry_run)
    kept, failed = [], False
    for name in vms:
        try:
            if undo:
                record = keeps.undo_keep(requester, finder, name)[0]
                requests.report(
                    requester, record.spec.provider_id, "no longer kept; the next pass judges it afresh"
                )
            else:
                kept.append(keeps.keep(requester, finder, name, seconds))
                _report(requester, kept[-1])
        except Failure as failure:  # the others are still worth keeping
            complain("error", failure)
            failed = True
    if kept:
        overview, clusters = Overview(connection), (r.spec.cluster for each in kept for r in each.records)
        requests.warn_without_controller(overview, clusters, "The keep is stored, and holds when one starts.")
        _report_cover(kept, overview, KeepCover(connection))
    if failed:
        raise typer.Exit(1)


@flags.connecting("machine_api", "ambient")
def restore(
    vms: requests.VMs,
    seconds: _Duration = None,
    reason: requests.Reason = "",
    dry_run: requests.DryRun = False,
    *,
    options: ConnectionOptions,
) -> None:
    """Start quarantined VMs again, and keep them.

    The controller starts them. If none is running, this command does, with the cluster's cloud credentials.

    \b
    Examples:
      mcm restore aws:///eu-west-1/i-0123456789abcdef0 --reason "it runs the build cache"
    """
    connection = requests.connect(options)
    finder, overview = RecordFinder(connection), Overview(connection)
    requester = requests.identify(connection, reason, dry_run)
    kept, failed = [], False
    for name in vms:
        try:
            restored = keeps.restore(requester, finder, overview, name, seconds)
        except Failure as failure:
            complain("error", failure)
            failed = True
            continue
        kept.append(restored.kept)
        start = {
            Start.NOT_STOPPED_HERE: ""
            if restored.kept.stopped_by
            else "; mcm has not stopped it, so it does not start it",
            Start.LEFT_TO_CONTROLLER: "; the controller starts it in its next pass",
            Start.DONE: " and started",
            Start.ACCEPTED: "; the cloud accepted its start, so run this again if it stays stopped",
            Start.FAILED: "; it is still stopped",
        }[restored.start]
        _report(requester, restored.kept, start)
        if restored.problem:
            cause = "no controller is known to run, and this command could not start it"
            advice = "The next controller that runs starts it, or start it in the cloud yourself."
            complain("error", f"{cause}: {restored.problem}. {advice}")
        failed |= bool(restored.problem or restored.kept.stopped_by)
    _report_cover(kept, overview, KeepCover(connection))
    if failed:
        raise typer.Exit(1)


def _report(requester: Requester, kept: Kept, start: str = "") -> None:
    result = f"kept {f'until {kept.until}' if kept.until else 'for good'}{start}"
    for cluster in kept.stopped_by:
        result += f"; it stays stopped until `mcm restore -n {namespace_of(cluster)} {kept.provider_id}`"
    requests.report(requester, kept.provider_id, result)
    for warning in kept.warnings:
        complain("warning", warning)


def _report_cover(kept: Sequence[Kept], overview: Overview, covers: KeepCover) -> None:
    """Say whether the keeps hold against Gardener's own collector. A Gardener cluster is a namespace."""
    uncovered = False
    for record in (record for each in kept for record in each.records):
        cluster, vm = record.spec.cluster, record.spec.provider_id
        if cluster != namespace_of(cluster):
            continue
        cover = covers.of(record, overview.status(cluster), overview.controller(cluster).lease)
        if cover is Cover.NO_CONTROLLER:
            uncovered = True
        elif cover is Cover.LOCKED:
            say(f"{vm}: it is locked, so the keep holds against Gardener's own collector too")
        else:
            complain("warning", f"VM {vm}: {_WITHOUT_LOCK[cover]}")
    if uncovered:
        complain(
            "warning",
            "Gardener's own machine controller has a collector that does not honour this keep. "
            "Run the controller vm-locks to make it hold.",
        )
