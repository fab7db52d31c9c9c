"""An audit as Markdown, for a ticket or a CI job's summary."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from mcm.commands.audit.formats import sentences, tables
from mcm.commands.audit.next_steps import suggest_steps
from mcm.commands.audit.report import AuditedResource, AuditReport, Finding
from mcm.text import format_time, printable

# Also what GitHub and GitLab turn into mentions, references, formulas, emoji and links.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#@$!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def render_markdown(report: AuditReport) -> Iterator[str]:
    """The clusters, the changes, and each resource that is not `in-use`, in a section for each share."""
    yield f"# Audit of {_escape(sentences.describe_scope(report))}\n\n"
    yield f"Listed at {format_time(report.time)}.\n\n"
    for sentence in (
        *sentences.describe_findings(report),
        *sentences.describe_totals(report),
        *sentences.describe_changes(report.changes),
        *sentences.describe_checks(report),
        *(f"Error: {each}" for each in report.errors),
        *(f"Warning: {each}" for each in report.warnings),
    ):
        yield f"- {_escape(sentence)}\n"
    if report.clusters:
        yield from _section("Clusters", tables.cluster_table(report, report.clusters))
    if report.changes and report.changes.items:
        yield from _section("Changes", tables.change_table(report, report.changes.items))
    if not report.request.group_by:
        yield from _findings("Findings", report, report.resources())
    elif shares := report.shares():
        yield from _section(
            f"Shares by {report.request.tag or 'account'}", tables.share_table(report, shares)
        )
        for share in shares:
            yield from _findings(f"Findings for {report.name_share(share)}", report, share.resources)
    yield from _next_steps(report)


def _findings(title: str, report: AuditReport, resources: Iterable[AuditedResource]) -> Iterator[str]:
    if flagged := [each for each in resources if each.finding is not Finding.IN_USE]:
        yield from _section(title, tables.resource_table(report, flagged, tags=True))


def _next_steps(report: AuditReport) -> Iterator[str]:
    if steps := sorted(suggest_steps(report), key=lambda step: step.purpose):
        yield "\n## Next steps\n"
    for purpose, alike in groupby(steps, lambda step: step.purpose):
        # Each command is one line that starts with `mcm`, so no name can close the fence.
        commands = "".join(f"{printable(step.command)}\n" for step in alike)
        yield f"\nFor each unknown cluster, {purpose}:\n\n```sh\n{commands}```\n"


def _section(title: str, table: tables.Table) -> Iterator[str]:
    yield f"\n## {_escape(title)}\n\n"
    yield _row(map(_escape, table.header))
    yield _row("---:" if table.is_numeric(column) else "---" for column in range(len(table.header)))
    for row in table.rows:
        yield _row(map(_escape, row))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
