"""mcm approve"""

from datetime import datetime
from typing import Annotated

import typer

from mcm.cli import flags
from mcm.cli.handles import Handles
from mcm.cli.output import ask, complain, say, table
from mcm.errors import Failure
from mcm.kube.api import Conflict
from mcm.kube.resources import ORPHAN_VMS
from mcm.orphans.verdicts import Reason
from mcm.records import Record, State
from mcm.sources.connection import NONE, ConnectionOptions, LiveConnection
from mcm.text import count, format_time


def approve(
    vms: Annotated[
        list[str] | None,
        typer.Argument(metavar="[VM]...", help="Provider IDs or OrphanVM names.", show_default=False),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="All that are waiting now, after showing them.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --all: do not ask.")] = False,
    namespace: flags.Namespace = "",
    all_namespaces: flags.AllNamespaces = False,
    machine_api: flags.Api = flags.MachineApi.AUTO,
    kubeconfig: flags.KubeconfigPath = "",
    context: flags.ContextName = "",
    control_kubeconfig: flags.ControlKubeconfig = "",
    ambient: flags.Ambient = False,
) -> None:
    """Approve the deletion of VMs.

    An approval lifts the grace period and the breaker, and LiveNode once the Node is cordoned. It ends after
    a day, or as soon as anything claims the VM. The running controller does the deleting.

    \b
    Examples:
      mcm approve aws:///eu-west-1/i-0123456789abcdef0
      mcm approve --all -n shoot--dev--web
    """
    if bool(vms) == everything:
        raise typer.BadParameter("name the VMs or pass --all, one of the two")
    live = LiveConnection(
        flags.check_connection(
            ConnectionOptions(
                namespace=namespace,
                all_namespaces=all_namespaces,
                machine_api=machine_api,
                kubeconfig=kubeconfig,
                context=context,
                control=control_kubeconfig,
                target=NONE,
                ambient=ambient,
            )
        )
    )
    handles, now = Handles(live), live.clock.now()
    # All names first: a typo in the last must not leave the others half done.
    chosen = [_named(handles, name, now) for name in vms] if vms else _waiting(handles, now, asking=not yes)
    failed = False
    for record in dict.fromkeys(chosen):
        try:
            say(f"{record.spec.provider_id}: approved; {_outlook(_approve(live, record))}")
        except Failure as failure:
            complain("error", failure)
            failed = True
    if failed:
        raise typer.Exit(1)


def _named(handles: Handles, name: str, now: datetime) -> Record:
    record = handles.record(name, lambda each: not each.closed)
    if record is None:
        if closed := handles.matching(name):
            raise Failure(f"VM {name}", f"needs no approval: it is {closed[0].status.state}")
        raise Failure(
            f"VM {name}",
            f"has no OrphanVM in {handles.place}; `mcm run` records suspects, `mcm scan` shows its verdict",
        )
    if record.is_kept(now):
        raise Failure(f"VM {name}", f"is kept; end that first with `mcm keep --undo {record.metadata.name}`")
    if not record.suspect:
        raise Failure(
            f"VM {name}", f"cannot be approved while it is {record.status.state}: {record.status.message}"
        )
    return record


def _waiting(handles: Handles, now: datetime, *, asking: bool) -> list[Record]:
    waiting = [
        each
        for each in handles.records
        if each.suspect
        and each.status.state != State.DELETING
        and not each.is_kept(now)
        and not each.is_approved(now)
    ]
    if not waiting:
        say(f"Nothing in {handles.place} waits for approval.")
        return []
    rows = [
        (
            r.spec.cluster,
            r.spec.provider_id,
            r.status.machine,
            r.status.state,
            r.status.reason,
            r.status.message,
        )
        for r in waiting
    ]
    table(("CLUSTER", "VM", "MACHINE", "STATE", "REASON", "WHY"), rows)
    if asking and ask(f"Approve the deletion of {count(len(waiting), 'VM')}? [y/N] ").lower() not in (
        "y",
        "yes",
    ):
        raise Failure(
            "approval", "was not confirmed, so nothing changed; answer y, or pass --yes in a script"
        )
    return waiting


def _approve(live: LiveConnection, record: Record) -> Record:
    """Of the record as the person saw it, unless it has only moved from one kind of waiting to another."""
    meta = record.metadata
    patch = {"spec": {"approvedAt": format_time(live.clock.now())}}
    try:
        live.control.patch(ORPHAN_VMS, meta.name, patch, meta.namespace, version=meta.resource_version)
    except Conflict:
        record = live.control.get(ORPHAN_VMS, Record, meta.name, meta.namespace)
        if not record.suspect or record.is_kept(live.clock.now()):
            raise Failure(
                f"VM {record.spec.provider_id}", "was kept or closed meanwhile, so it is not approved"
            ) from None
        live.control.patch(
            ORPHAN_VMS, meta.name, patch, meta.namespace, version=record.metadata.resource_version
        )
    return record


def _outlook(record: Record) -> str:
    status = record.status
    if status.reason == Reason.LIVE_NODE:
        return f"held until its Node is cordoned ({status.message}); `kubectl drain` that Node within a day"
    if status.reason == Reason.UNKNOWN_PROVIDER_ID:
        return f"still held, as {status.message}; correct or delete that Machine"
    if record.notes.blocked or status.reason == Reason.DELETING:
        return f"still held ({status.message}); it goes once that is over"
    if status.state == State.DELETE_FAILED:
        return f"it is tried again, but the last attempt failed: {status.message}"
    return "the controller deletes it in its next pass, unless something claims it first"
