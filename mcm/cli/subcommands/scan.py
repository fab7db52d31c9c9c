"""mcm scan"""

from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import structlog
import typer

from mcm.cli import flags
from mcm.cli.output import progress
from mcm.cli.reports.scan import print_document, print_notes, print_tables
from mcm.cloud.calls import Timeouts
from mcm.commands.scan.scanner import Concern, Scan, ScanResult
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.errors import Failure, Problem
from mcm.sources.connection import ConnectionOptions, FileConnection, LiveConnection


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


@flags.connecting("machine_api", "selector", "target", "target_secret", "ambient", "require_all")
def scan(
    options: ConnectionOptions,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="wide adds columns. JSON and YAML list every VM.")
    ] = Format.TABLE,
    everything: Annotated[bool, typer.Option("--all", help="List every VM, claimed ones too.")] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            "--fail-on",
            metavar="KINDS",
            autocompletion=flags.complete_list(list(Concern)),
            help=f"Exit 3 if there are any of these, separated by commas: {', '.join(Concern)}.",
        ),
    ] = None,
    fail_on_orphans: Annotated[
        bool, typer.Option("--fail-on-orphans", help="Exit 3 if there are any, held by the breaker or not.")
    ] = False,
    from_file: flags.FromFile = None,
    count: flags.BreakerCount = 3,
    percent: flags.BreakerPercent = 20,
    limit: flags.BreakerLimit = 50,
    list_timeout: flags.ListTimeout = flags.default("2m"),
    cloud_qps: flags.CloudQps = 20,
    qps: flags.KubeQps = 200,
    burst: flags.KubeBurst = 400,
    verbosity: flags.Verbosity = 0,
) -> None:
    """Report what is orphaned, held or unclaimed, and why. Changes nothing.

    \b
    Examples:
      mcm scan -n shoot--dev--web --control-kubeconfig seed.yaml --target-kubeconfig shoot.yaml
      mcm scan -A -o json --fail-on=orphans,holds
      kubectl get machineclasses,machines.machine.sapcloud.io,secrets,nodes -o yaml | mcm scan -f -
    """
    fatal = set(flags.parse_list("--fail-on", fail_on or (), list(Concern)))
    fatal |= {Concern.ORPHANS} if fail_on_orphans else set()
    options = replace(options, qps=qps, burst=burst, build_timeout=list_timeout)
    try:
        connection = FileConnection(options, from_file) if from_file else LiveConnection(options)
        limits = Limits(count=count, percent=percent, limit=limit)
        job = Scan(connection, limits, Timeouts(listing=list_timeout), cloud_qps, with_locks=True)
        with progress(("Clusters", len(job.clusters)), ("VMs listed", None)) as (done, listed):
            report = job.run(done, listed)
    except Failure as failure:
        report = ScanResult(errors=[("", failure.problem)])
    if fatal and report.scanned_nothing and not report.errors:
        cause = "no cluster was scanned, so the check proves nothing; see why each was skipped"
        report.errors.append(("", Problem("--fail-on" if fail_on else "--fail-on-orphans", cause)))
    if verbosity:
        _log_verdicts(report)
    if output == Format.TABLE:
        print_tables(
            report, everything=everything, fleet=options.all_namespaces or len(report.assessments) > 1
        )
    else:
        print_document(report, output)
    print_notes(report)
    if report.errors:
        raise typer.Exit(1)
    if fatal & report.concerns():
        raise typer.Exit(3)


def _log_verdicts(report: ScanResult) -> None:
    for cluster, assessment in report.assessments.items():
        log = structlog.get_logger().bind(cluster=cluster)
        for each in assessment.listing.scopes:
            log.debug("listed", scope=each.binding.scope, vms=len(each.vms))
        for finding in assessment.findings.values():
            log.debug("verdict", vm=finding.vm.provider_id, reason=finding.verdict.reason.value)
