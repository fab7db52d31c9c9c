"""An audit as Markdown, for a ticket or a CI job's summary."""

import re
from collections.abc import Iterable, Iterator

from mcm.commands.audit import tables
from mcm.commands.audit.report import AuditedResource, AuditReport, Finding
from mcm.text import format_time, printable

# Also what GitHub and GitLab turn into mentions, references, formulas, emoji and links.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#@$!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def render_markdown(report: AuditReport, tag: str = "") -> Iterator[str]:
    """The clusters, and then each resource that is not `in-use`, in a section for each value of `tag`."""
    yield f"# Audit of {_escape(tables.describe_accounts(report))}\n\n"
    yield f"Listed at {format_time(report.time)}.\n\n"
    notes = [f"Error: {each}" for each in report.errors] + [f"Warning: {each}" for each in report.warnings]
    for sentence in (*tables.describe_totals(report), *tables.describe_checks(report), *notes):
        yield f"- {_escape(sentence)}\n"
    if not report.clusters:
        return
    yield from _section("Clusters", tables.cluster_table(report))
    if not tag:
        yield from _findings("Findings", report.resources())
        return
    shares = report.shares(tag)
    yield from _section(f"Shares by {tag}", tables.share_table(shares, tag))
    for share in shares:
        yield from _findings(f"Findings for {tag}: {tables.name_share(share)}", share.resources)


def _findings(title: str, resources: Iterable[AuditedResource]) -> Iterator[str]:
    if flagged := [each for each in resources if each.finding is not Finding.IN_USE]:
        yield from _section(title, tables.resource_table(flagged, tags=True))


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
