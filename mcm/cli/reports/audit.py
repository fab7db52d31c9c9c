"""The default output of `mcm audit`: a table for the terminal, and the command to type next."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from mcm.cli.output import say, table
from mcm.commands.audit import tables
from mcm.commands.audit.report import AuditedCluster, AuditReport, Finding, Status
from mcm.sources.connection import NONE


@dataclass(frozen=True, slots=True, kw_only=True)
class Invocation:
    """The flags that a suggested command must repeat."""

    account_flag: str
    """`--profile`, `--project` or `--subscription`."""
    place: Sequence[str]
    """The flags that chose the accounts, regions and clusters."""
    witnesses: Sequence[str]
    """The `--kubeconfig` and `--known` flags."""


def print_report(report: AuditReport, invocation: Invocation, tag: str, *, with_resources: bool) -> None:
    say(f"Audit of {tables.describe_accounts(report)}")
    if report.clusters:
        _print(tables.cluster_table(report))
        if tag:
            _print(tables.share_table(report.shares(tag), tag))
        if with_resources:
            _print(tables.resource_table(report.resources(), tags=False))
    say()
    for sentence in (*tables.describe_totals(report), *tables.describe_checks(report)):
        say(sentence)
    if report.clusters:
        purpose, command = _suggest(report, invocation, with_resources)
        say()
        say(f"Next, {purpose}:")
        say(f"  {command}")


def _print(content: tables.Table) -> None:
    header = [name if name.startswith("tag:") else name.upper() for name in content.header]
    rows = [list(row) for row in content.rows]
    for column in filter(content.is_numeric, range(len(header))):
        width = max(len(row[column]) for row in (header, *rows))
        for row in (header, *rows):
            row[column] = row[column].rjust(width)
    say()
    table(header, rows)


def _suggest(report: AuditReport, invocation: Invocation, with_resources: bool) -> tuple[str, str]:
    def command(name: str, *flags: str) -> str:
        return shlex.join(["mcm", name, f"--provider={report.provider}", *flags, *invocation.witnesses])

    for cluster in report.clusters:
        if cluster.summary.findings[Finding.UNKNOWN_CLUSTER] and cluster.status is Status.UNKNOWN:
            sweep = command("sweep", *_narrow(report, cluster, invocation))
            return (
                "see what a sweep of the costliest unknown cluster would do",
                f"{sweep} --leftovers --dry-run",
            )
    for cluster in () if with_resources else report.clusters:
        if cluster.summary.findings[Finding.IN_USE] < len(cluster.resources):
            return "see which resources are orphaned or unattached", command(
                "audit", *_narrow(report, cluster, invocation)
            )
    return "save the full report", f"{command('audit', *invocation.place)} -o html > audit.html"


def _narrow(report: AuditReport, cluster: AuditedCluster, invocation: Invocation) -> list[str]:
    """The flags that pick this one row."""
    account = next(each for each in report.accounts if each.id == cluster.account)
    namesakes = [c for c in report.clusters if (c.name, c.account) == (cluster.name, cluster.account)]
    flags = [f"{invocation.account_flag}={account.selector}"] if account.selector else []
    if len(namesakes) > 1 or any(flag.startswith("--region=") for flag in invocation.place):
        flags.append(f"--region={cluster.region}")
    shares_region = sum(each.region == cluster.region for each in namesakes) > 1
    if shares_region or any(flag.startswith("--network=") for flag in invocation.place):
        flags.append(f"--network={cluster.network or NONE}")
    return [*flags, f"--cluster={cluster.name}"]
