"""mcm sweep"""

from collections.abc import Sequence
from typing import Annotated

import typer

from mcm.cli import flags
from mcm.cli.output import ask, complain, progress, say, table
from mcm.cli.report import age, in_order
from mcm.cli.signs_of_life import Witnesses
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.errors import Failure
from mcm.orphans.findings import Finding
from mcm.orphans.sweep import Sweep, spared
from mcm.orphans.verdicts import Kind
from mcm.runtime.clock import SystemClock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.ratelimit import RateLimits
from mcm.sources.base import DiscoveredCluster
from mcm.sources.connection import ConnectionOptions, FileConnection, no_cluster_found
from mcm.text import count


def sweep(
    from_file: flags.FromFile = None,
    confirm: Annotated[
        str, typer.Option(metavar="NAME", help="The cluster's name, for scripts.", show_default=False)
    ] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be deleted.")] = False,
    wait: Annotated[
        float, flags.duration_option("--timeout", zero=True, help="How long to wait for the VMs to go.")
    ] = flags.default("10m"),
    namespace: flags.Namespace = "",
    machine_api: flags.Api = flags.MachineApi.AUTO,
    kubeconfig: flags.KubeconfigPath = "",
    context: flags.ContextName = "",
    ambient: flags.Ambient = False,
    deletions: flags.Deletions = 32,
    list_timeout: flags.ListTimeout = flags.default("2m"),
    delete_timeout: flags.DeleteTimeout = flags.default("10m"),
    cloud_qps: flags.CloudQps = 20,
) -> None:
    """Delete all VMs of a cluster that is gone.

    It spares what the cloud marks as protected or as another owner's, and refuses if the current kubeconfig
    shows the cluster alive. There is no grace period and no breaker.

    \b
    Examples:
      mcm sweep --from-file class.yaml --from-file secret.yaml
      mcm sweep --from-file class.yaml --ambient-credentials --confirm shoot--dev--web
    """
    if not from_file:
        raise typer.BadParameter(
            "name the cluster's MachineClasses, or its Cluster, and Secrets", param_hint="--from-file"
        )
    where = ConnectionOptions(
        namespace=namespace, machine_api=machine_api, kubeconfig=kubeconfig, context=context, ambient=ambient
    )
    files, clock = FileConnection(where, from_file), SystemClock()
    found = _only_cluster(files)
    timeouts = Timeouts(listing=list_timeout, deletion=delete_timeout)
    cluster = found.open(None)
    if paused := cluster.snapshot(wide=False).paused:
        raise Failure("the input", f"{paused}, as after a move; if it is really gone, remove the pause there")
    witnesses = Witnesses(where, files, found, clock)
    calls = CloudCalls(clock, RateLimits(clock, cloud_qps), MetricSet(), timeouts)
    job = Sweep(cluster, calls, clock, witnesses.keeps())
    with progress(("VMs listed", None)) as (listed,):
        findings = in_order(job.look(listed))
    witnesses.require_gone(findings)
    if files.control.has("Machine"):
        complain("warning", "the Machines in the input spare nothing: a sweep takes the cluster to be gone")

    doomed = [each for each in findings if each.verdict.kind == Kind.ORPHAN]
    if findings:
        rows = [
            (f.vm.provider_id, f.vm.machine_name, age(f.vm.created, clock.now()), f.vm.size, _action(f))
            for f in findings
        ]
        table(("VM", "MACHINE", "AGE", "SIZE", "ACTION"), rows)
    say(f"{count(len(doomed), 'VM')} to delete, {sum(map(spared, findings))} to spare.")
    if dry_run:
        return
    problems = []
    if doomed:
        _confirm(found, doomed, confirm, piped="-" in from_file)
        witnesses.require_gone(findings)  # the answer may have taken a while
        with progress(("Deleting", len(doomed))) as (deleted,):
            problems = job.delete(doomed, deletions, lambda: deleted(1))
    for problem in problems:
        complain("error", problem)
    with progress(("Waiting for them to go", None)):
        left = job.remaining([] if problems else doomed, wait)
    if left:
        names = ", ".join(each.vm.provider_id for each in left[:5]) + (", ..." if len(left) > 5 else "")
        raise Failure(
            f"cluster {found.name}", f"still has {count(len(left), 'VM')} ({names}); run the sweep again"
        )
    say("A fresh listing shows that all but the spared VMs are gone.")


def _action(finding: Finding) -> str:
    if spared(finding):
        return f"spare: {finding.verdict.message}"
    return "delete" if finding.verdict.kind == Kind.ORPHAN else "wait: the cloud is deleting it"


def _only_cluster(files: FileConnection) -> DiscoveredCluster:
    fleet = files.finder.find()
    clusters = [each for each in fleet.clusters if not each.gone]
    if len(clusters) > 1:
        names = ", ".join(each.name for each in clusters)
        raise Failure("the input", f"holds several clusters ({names}); sweep one at a time")
    for problem in (*fleet.problems, *(() if clusters else fleet.skipped)):
        raise Failure(problem.object, problem.message)
    if not clusters:
        problem = no_cluster_found(files.finder)
        raise Failure(problem.object, problem.message)
    return clusters[0]


def _confirm(found: DiscoveredCluster, doomed: Sequence[Finding], answer: str, *, piped: bool) -> None:
    # The tag is what selects the VMs; the namespace of a saved class may be just `default`.
    tagged = {each.binding.location.cluster for each in doomed} - {""}
    name = next(iter(tagged)) if len(tagged) == 1 else found.name.rpartition("/")[2]
    if not answer and not piped:
        answer = ask(
            f"This cannot be undone. Type the cluster's name, {name}, to delete {count(len(doomed), 'VM')}: "
        )
    if answer not in (name, found.name):
        raise Failure(
            f"cluster {name}",
            f"was not confirmed, so nothing was deleted; type its name, or pass --confirm {name}",
        )
