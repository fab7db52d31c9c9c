"""mcm unlock"""

from dataclasses import replace
from typing import Annotated

import typer

from mcm.cli import flags
from mcm.cli.output import ask, complain, progress, say, table
from mcm.cli.requests import name_place
from mcm.cloud.calls import Timeouts
from mcm.commands.unlock import Selection, Unlock
from mcm.driver import Lock
from mcm.errors import Failure
from mcm.sources.connection import ConnectionOptions, FileConnection, LiveConnection
from mcm.text import count

_CONTROLLER = "Finding a running controller"


@flags.connecting("machine_api", "selector", "target", "ambient")
def unlock(
    vms: Annotated[
        list[str] | None,
        typer.Argument(metavar="[VM]...", help="A provider ID, its last part, or a Machine."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every VM with mcm's lock, unless it is kept or quarantined.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --all, do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be unlocked.")] = False,
    ignore_not_found: Annotated[
        bool, typer.Option("--ignore-not-found", help="Succeed if the namespace has no Gardener cluster.")
    ] = False,
    from_file: flags.FromFile = None,
    wait: Annotated[
        float,
        flags.duration_option(
            "--wait",
            section=_CONTROLLER,
            zero=True,
            help="Wait this long for a controller that runs vm-locks to stop, and fail if it does not.",
        ),
    ] = flags.default("0s"),
    lease_name: Annotated[
        str,
        flags.lease_name_option(
            _CONTROLLER, "Its Lease. Default: as for `mcm run`, and the one that each cluster's status names."
        ),
    ] = "",
    lease_namespace: Annotated[str, flags.lease_namespace_option(_CONTROLLER)] = "",
    *,
    options: ConnectionOptions,
    list_timeout: flags.ListTimeout = flags.default("2m"),
    cloud_qps: flags.CloudQps = 20,
) -> None:
    """Lift the deletion locks that the controller vm-locks has set.

    It needs no controller, works during a pause, and never lifts a lock that somebody else set. Gardener's
    own collector can then delete any of these VMs that no Machine claims. A kept or quarantined VM is
    unlocked only if you name it.

    \b
    Examples:
      mcm unlock i-0123456789abcdef0 -n shoot--dev--web
      mcm unlock --all --yes -A --wait=2m
      mcm unlock --all --from-file class.yaml --from-file secret.yaml
    """
    if bool(vms) == everything:
        raise typer.BadParameter("name the VMs or pass --all" + (", not both" if vms else ""))
    if from_file and wait:
        raise typer.BadParameter("files do not show a controller; drop --wait or --from-file")
    if everything and "-" in (from_file or ()) and not (yes or dry_run):
        raise typer.BadParameter("standard input holds the files, so it cannot answer a question; pass --yes")
    options = replace(options, build_timeout=list_timeout)
    connection: FileConnection | LiveConnection
    if from_file:
        connection, lease = FileConnection(options, from_file), None
    else:
        connection = LiveConnection(options)
        name_place(connection)
        lease = flags.choose_lease(connection, lease_name, lease_namespace)
    job = Unlock(
        connection, Timeouts(listing=list_timeout), cloud_qps, lease, ignore_not_found=ignore_not_found
    )
    if wait and not dry_run:
        job.wait_for_controller(wait)
    selection = job.select(vms or (), dry_run=dry_run)
    _show(job, selection, as_table=everything)
    running = _warn_of_controller(job)
    if from_file and selection.ours:
        complain("warning", "files do not show whether a controller runs vm-locks; one would lock them again")
    problems = list(selection.problems)
    if dry_run:
        say(f"Dry run: would unlock {count(len(selection.ours), 'VM')}.")
    elif selection.ours:
        if everything and not yes:
            _confirm(len(selection.ours))
        with progress(("Unlocking", len(selection.ours))) as (advance,):
            failed = job.unlock(selection, advance)
        problems += failed
        say(f"Unlocked {count(len(selection.ours) - len(failed), 'VM')}.")
    if wait and not dry_run and (controller := job.locking_controller()):  # one has started meanwhile
        problems.append(controller)
    for problem in problems:
        complain("error", problem)
    if problems:
        raise typer.Exit(1)
    if everything and not (dry_run or running):
        try:
            job.clear_status()
        except Failure as failure:
            complain("warning", f"`mcm status` still shows the old counts of locks ({failure})")


def _show(job: Unlock, selection: Selection, *, as_table: bool) -> None:
    for each in selection.others:
        whose = (
            "has somebody else's lock, which mcm never lifts"
            if each.lock is Lock.FOREIGN
            else "has no lock of mcm's"
        )
        say(f"{each.listed.vm.provider_id} {whose}.")
    for each, cause in selection.spared:
        say(f"{each.listed.vm.provider_id} stays locked, as {cause}. To unlock it, name it instead of --all.")
    if as_table and selection.ours:
        rows = [
            (each.cluster, each.listed.vm.provider_id, each.listed.vm.machine_name) for each in selection.ours
        ]
        table(("CLUSTER", "VM", "MACHINE"), rows)
    elif as_table and not (selection.problems or selection.spared):
        say(f"Nothing to unlock in {count(len(job.clusters), 'Gardener cluster')}.")


def _warn_of_controller(job: Unlock) -> bool:
    """Returns whether a controller may be locking VMs."""
    try:
        warning = job.locking_controller()
    except Failure as failure:
        complain("warning", f"it is not known whether a controller will lock VMs again ({failure})")
        return True
    if warning:
        complain("warning", warning)
    return warning is not None


def _confirm(number: int) -> None:
    question = f"Gardener can then delete those that no Machine claims. Unlock {count(number, 'VM')}? [y/N] "
    if ask(question).lower() not in ("y", "yes"):
        raise Failure("the unlock", "was not confirmed, so nothing was changed; answer y, or pass --yes")
