"""mcm approve"""

from collections.abc import Sequence
from typing import Annotated

import typer

from mcm.api.orphan_vm import Stop
from mcm.cli import flags, requests
from mcm.cli.output import ask, complain, say, table
from mcm.commands.requests import approvals
from mcm.commands.requests.approvals import Approved, Outlook, Selection
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview
from mcm.errors import Failure
from mcm.sources.connection import ConnectionOptions
from mcm.text import count


@flags.connecting("machine_api", "ambient")
def approve(
    vms: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VM]...", help="Provider IDs, or names of Machines or OrphanVMs.", show_default=False
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="All that wait for a person, after showing them.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --all: do not ask.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take the approval back.")] = False,
    reason: requests.Reason = "",
    dry_run: requests.DryRun = False,
    *,
    options: ConnectionOptions,
) -> None:
    """Approve the deletion of VMs.

    An approval lifts the grace period, the breaker, the holds Lookalike and Restarted, and LiveNode once the
    Node is cordoned. It does not lift a pause, or a quarantine that was asked for. It ends after a day, or
    as soon as anything claims the VM. The running controller does the deleting.

    \b
    Examples:
      mcm approve aws:///eu-west-1/i-0123456789abcdef0 --reason "left by a failed join"
      mcm approve --all -n shoot--dev--web
      mcm approve --undo i-0123456789abcdef0
    """
    if bool(vms) == everything:
        raise typer.BadParameter("name the VMs or pass --all, one of the two")
    if undo and everything:
        raise typer.BadParameter("--undo needs the VMs' names; `mcm pause` stops all deletions at once")
    connection = requests.connect(options)
    finder, overview = RecordFinder(connection), Overview(connection)
    requester = requests.identify(connection, reason, dry_run)
    if undo:
        succeeded = _undo(requester, finder, vms or ())
    else:
        selection = approvals.select(finder, overview, vms or (), connection.clock.now())
        if everything:
            _show(selection, overview, finder.place)
        _warn(selection)
        if everything and selection.records and not (yes or dry_run):
            _confirm(selection)
        succeeded = _approve(requester, overview, selection)
    if not succeeded:
        raise typer.Exit(1)


def _show(selection: Selection, overview: Overview, place: str) -> None:
    if not selection.records:
        say(f"Nothing in {place} waits for approval.")
        return
    rows = [
        (
            r.spec.cluster,
            r.spec.provider_id,
            r.status.machine,
            r.status.state,
            r.status.reason,
            overview.message_of(r),
        )
        for r in selection.records
    ]
    table(("CLUSTER", "VM", "MACHINE", "STATE", "REASON", "WHY"), rows)


def _warn(selection: Selection) -> None:
    for cluster, message in selection.breakers.items():
        complain("warning", f"cluster {cluster}: {message}")
    for record in selection.ends_quarantine:
        until = record.status.quarantined_until
        cause = f"the approval ends its quarantine, so it can be deleted before {until}"
        complain("warning", f"VM {record.spec.provider_id}: {cause}")
    for cluster, number in selection.unrecorded.items():
        advice = "Run the command again once these are deleted."
        complain(
            "warning",
            f"cluster {cluster}: --all leaves out {count(number, 'suspect')} without a record. {advice}",
        )


def _confirm(selection: Selection) -> None:
    answer = ask(f"Approve the deletion of {count(len(selection.records), 'VM')}? [y/N] ")
    if answer.lower() not in ("y", "yes"):
        raise Failure(
            "approval", "was not confirmed, so nothing changed; answer y, or pass --yes in a script"
        )


def _approve(requester: Requester, overview: Overview, selection: Selection) -> bool:
    clusters = []
    for record in selection.records:
        try:
            approved = approvals.approve(requester, overview, record)
        except Failure as failure:
            complain("error", failure)
        else:
            lifted = f", which lifts the hold {approved.lifted}" if approved.lifted else ""
            requests.report(
                requester, record.spec.provider_id, f"approved{lifted}; {_describe(approved, overview)}"
            )
            clusters.append(record.spec.cluster)
    requests.warn_without_controller(overview, clusters, "Nothing is deleted until one runs.")
    return len(clusters) == len(selection.records)


def _undo(requester: Requester, finder: RecordFinder, names: Sequence[str]) -> bool:
    succeeded = True
    for name in names:
        try:
            record = approvals.undo_approval(requester, finder, name)[0]
        except Failure as failure:  # the others are still worth sparing
            complain("error", failure)
            succeeded = False
        else:
            advice = (
                "`mcm restore` starts it again"
                if record.status.stop in (Stop.ACCEPTED, Stop.CONFIRMED)
                else "only `mcm keep` also prevents an automatic deletion"
            )
            requests.report(requester, record.spec.provider_id, f"no longer approved; {advice}")
    return succeeded


def _describe(approved: Approved, overview: Overview) -> str:
    record = approved.record
    message, cluster = overview.message_of(record), record.spec.cluster
    quarantine, until = overview.status(cluster).quarantine, record.status.quarantined_until
    blocked = overview.blocked(cluster)
    held = f"in the last pass, {blocked}" if blocked else message
    return {
        Outlook.NOTHING: "the controller deletes it in its next pass, unless something claims it first",
        Outlook.CORDON: f"held until its Node is cordoned ({message}); `kubectl drain` it within a day",
        Outlook.READABLE_PROVIDER_ID: f"still held, as {message}; correct or delete that Machine",
        Outlook.RESUME: f"nothing is deleted in cluster {cluster} while {overview.pause(cluster)}",
        Outlook.END_OF_BLOCK: f"still held ({held}); it goes once that is over",
        Outlook.RETRY: f"it is tried again, but the last attempt failed: {message}",
        Outlook.QUARANTINE: f"the controller stops it, and deletes it {quarantine} later",
        Outlook.END_OF_QUARANTINE: f"it is deleted when its quarantine ends at {until}",
    }[approved.outlook]
