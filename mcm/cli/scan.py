"""mcm scan"""

from enum import StrEnum
from typing import Annotated

import typer

from mcm.cli import flags
from mcm.cli.output import progress
from mcm.cli.report import print_document, print_notes, print_tables
from mcm.cloud.calls import Timeouts
from mcm.errors import Failure
from mcm.orphans.breaker import Limits
from mcm.orphans.scan import Scan, ScanResult
from mcm.orphans.verdicts import Kind, Reason
from mcm.sources.connection import ConnectionOptions, FileConnection, LiveConnection


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


def scan(
    namespace: flags.Namespace = "",
    all_namespaces: flags.AllNamespaces = False,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="JSON and YAML list every VM.")
    ] = Format.TABLE,
    everything: Annotated[bool, typer.Option("--all", help="List kept VMs too.")] = False,
    fail_on_orphans: Annotated[
        bool, typer.Option("--fail-on-orphans", help="Exit 3 if there are any, held by the breaker or not.")
    ] = False,
    from_file: flags.FromFile = None,
    machine_api: flags.Api = flags.MachineApi.AUTO,
    cluster_selector: flags.ClusterSelector = "",
    kubeconfig: flags.KubeconfigPath = "",
    context: flags.ContextName = "",
    control_kubeconfig: flags.ControlKubeconfig = "",
    target_kubeconfig: flags.TargetKubeconfig = "",
    target_secret: flags.TargetSecret = "",
    ambient: flags.Ambient = False,
    require_all: flags.RequireAll = False,
    count: flags.BreakerCount = 3,
    percent: flags.BreakerPercent = 20,
    limit: flags.BreakerLimit = 50,
    list_timeout: flags.ListTimeout = flags.default("2m"),
    cloud_qps: flags.CloudQps = 20,
    qps: flags.KubeQps = 100,
    burst: flags.KubeBurst = 200,
) -> None:
    """Report what is orphaned or held, and why. Changes nothing.

    \b
    Examples:
      mcm scan -n shoot--dev--web --control-kubeconfig seed.yaml --target-kubeconfig shoot.yaml
      mcm scan -A -o json
      kubectl get machineclasses,machines.machine.sapcloud.io,secrets,nodes -o yaml | mcm scan -f -
    """
    where = ConnectionOptions(
        namespace=namespace,
        all_namespaces=all_namespaces,
        machine_api=machine_api,
        selector=cluster_selector,
        kubeconfig=kubeconfig,
        context=context,
        control=control_kubeconfig,
        target=target_kubeconfig,
        target_secret=target_secret,
        ambient=ambient,
        require_all=require_all,
        qps=qps,
        burst=burst,
        build_timeout=list_timeout,
    )
    flags.check_connection(where)
    try:
        connection = FileConnection(where, from_file) if from_file else LiveConnection(where)
        limits = Limits(count=count, percent=percent, limit=limit)
        job = Scan(connection, limits, Timeouts(listing=list_timeout), cloud_qps)
        with progress(("Clusters", len(job.clusters)), ("VMs listed", None)) as (done, listed):
            report = job.run(done, listed)
    except Failure as failure:
        report = ScanResult(errors=[("", failure.problem)])
    if output == Format.TABLE:
        print_tables(report, everything=everything, fleet=all_namespaces or len(report.assessments) > 1)
    else:
        print_document(report, output)
    print_notes(report)
    if report.errors:
        raise typer.Exit(1)
    verdicts = (each.verdict for seen in report.assessments.values() for each in seen.findings.values())
    if fail_on_orphans and any(
        each.kind == Kind.ORPHAN or each.reason == Reason.MASS_DELETION for each in verdicts
    ):
        raise typer.Exit(3)
