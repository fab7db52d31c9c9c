"""mcm keep"""

from datetime import timedelta
from typing import Annotated, Any

import msgspec
import typer

from mcm.cli import flags
from mcm.cli.handles import Handles
from mcm.cli.output import complain, say
from mcm.errors import Failure
from mcm.kube.api import Conflict
from mcm.kube.resources import ORPHAN_VMS
from mcm.orphans.findings import Finding
from mcm.orphans.ledger import Ledger
from mcm.orphans.plan import describe
from mcm.orphans.verdicts import KEPT_MESSAGE, Reason
from mcm.records import Record, State, Status, record_name
from mcm.sources.base import Cluster
from mcm.sources.connection import NONE, ConnectionOptions, LiveConnection
from mcm.text import format_time, round_up


def keep(
    vms: Annotated[list[str], typer.Argument(metavar="VM...", help="Provider IDs or OrphanVM names.")],
    seconds: Annotated[float | None, flags.duration_option("--for", help="Default: for good.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="End the keep. A new grace period starts.")] = False,
    namespace: flags.Namespace = "",
    all_namespaces: flags.AllNamespaces = False,
    machine_api: flags.Api = flags.MachineApi.AUTO,
    kubeconfig: flags.KubeconfigPath = "",
    context: flags.ContextName = "",
    control_kubeconfig: flags.ControlKubeconfig = "",
    ambient: flags.Ambient = False,
) -> None:
    """Spare VMs, for a time or for good.

    \b
    Examples:
      mcm keep aws:///eu-west-1/i-0123456789abcdef0 --for 48h
      mcm keep --undo aws:///eu-west-1/i-0123456789abcdef0
    """
    if undo and seconds:
        raise typer.BadParameter("pass --for or --undo, not both")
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
    until = format_time(round_up(live.clock.now() + timedelta(seconds=seconds))) if seconds else None
    handles, kept, failed = Handles(live), [], False
    for name in vms:
        try:
            if undo:
                _undo(live, handles, name)
            else:
                kept.append(_keep(live, handles, name, until))
        except Failure as failure:  # the others are still worth sparing
            complain("error", failure)
            failed = True
    if any(record.spec.cluster == record.metadata.namespace for record in kept):
        complain(
            "warning", "Gardener's own machine controller has a collector that does not honour this keep"
        )
    if failed:
        raise typer.Exit(1)


def _keep(live: LiveConnection, handles: Handles, name: str, until: str | None) -> Record:
    spec = {"keep": None if until else True, "keepUntil": until, "approvedAt": None}
    if record := handles.record(name, lambda each: not each.closed):
        record = _patch(live, record.metadata.name, record.metadata.namespace, spec)
        # The record may be of an earlier VM of this name, and the person means the one that runs now.
        if record.spec.uid not in record.spec.vm_id and name != record.metadata.name:
            try:
                cluster, finding = handles.vm(record.spec.provider_id)
            except Failure as failure:
                complain("warning", f"{failure}. If the VM was re-created lately, the new one is not kept")
            else:
                record = record if finding.key == record.key else _record(live, cluster, finding, spec)
    else:
        record = _record(live, *handles.vm(name), spec)
    if record.status.state in (State.DELETING, State.DELETED):
        raise Failure(
            f"VM {record.spec.provider_id}", "is marked as kept, but its deletion had begun; check the cloud"
        )
    if record.attempted_lately(live.clock.now()):
        complain(
            "warning",
            f"VM {record.spec.provider_id}: a deletion that failed may still take effect; check the cloud",
        )
    say(f"{record.spec.provider_id}: kept {f'until {until}' if until else 'for good'}")
    return record


def _record(live: LiveConnection, cluster: Cluster, finding: Finding, spec: dict[str, Any]) -> Record:
    status = describe(Status(), finding, State.KEPT, live.clock.now(), KEPT_MESSAGE)
    status = msgspec.structs.replace(status, reason=Reason.PROTECTED.value)
    ledger = Ledger(live.control, live.clock, cluster.name, cluster.namespace)
    try:
        return ledger.create(
            finding.key, finding.vm.provider_id, status, {k: v for k, v in spec.items() if v}
        )
    except Conflict:
        return _patch(live, record_name(finding.key), cluster.namespace, spec)


def _undo(live: LiveConnection, handles: Handles, name: str) -> None:
    def kept(record: Record) -> bool:
        return bool(record.spec.keep or record.spec.keep_until)

    record = handles.record(name, lambda each: kept(each) and not each.closed) or handles.record(name, kept)
    if record is None:
        raise Failure(f"VM {name}", f"is not kept in {handles.place}; `kubectl get orphanvms` shows what is")
    _patch(
        live,
        record.metadata.name,
        record.metadata.namespace,
        {"keep": None, "keepUntil": None, "approvedAt": None},
    )
    say(f"{record.spec.provider_id}: no longer kept; the next pass judges it afresh")


def _patch(live: LiveConnection, name: str, namespace: str, spec: dict[str, Any]) -> Record:
    return msgspec.convert(live.control.patch(ORPHAN_VMS, name, {"spec": spec}, namespace), Record)
