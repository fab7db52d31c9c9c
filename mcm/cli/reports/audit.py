"""The default output of `mcm audit`: a table for the terminal, and the command to type next."""

from mcm.cli.output import say, table
from mcm.commands.audit.formats import sentences, tables
from mcm.commands.audit.next_steps import format_command, suggest_steps
from mcm.commands.audit.report import AuditReport, Finding


def print_report(report: AuditReport, place: list[str]) -> None:
    """`place` has the flags that chose the accounts, regions and clusters."""
    say(f"Audit of {sentences.describe_scope(report)}")
    if report.clusters:
        _print(tables.cluster_table(report, report.clusters))
        if report.request.group_by:
            _print(tables.share_table(report, report.shares()))
    # No flag chooses the volumes that name no cluster, so they are always shown.
    shown = [
        r for each in report.clusters if report.request.clusters or not each.name for r in each.resources
    ]
    if shown:
        _print(tables.resource_table(report, shown, tags=False))
    if report.changes and report.changes.items:
        _print(tables.change_table(report, report.changes.items))
    say()
    for sentence in (
        *sentences.describe_findings(report),
        *sentences.describe_totals(report),
        *sentences.describe_changes(report.changes),
        *sentences.describe_checks(report),
    ):
        say(sentence)
    if report.clusters:
        advice, command = _suggest(report, place)
        say()
        say(f"{advice}:")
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


def _suggest(report: AuditReport, place: list[str]) -> tuple[str, str]:
    if steps := suggest_steps(report):
        return f"Next, for the costliest unknown cluster, {steps[0].purpose}", steps[0].command
    for cluster in () if report.request.clusters else report.clusters:
        if cluster.name and cluster.summary.findings[Finding.IN_USE] < len(cluster.resources):
            return "Next, see which resources have a finding", format_command(report, "audit", *cluster.flags)
    return "Next, save the full report", f"{format_command(report, 'audit', *place)} -o html > audit.html"
