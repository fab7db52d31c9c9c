"""An audit as one HTML file that needs no network. Its content security policy allows only its own code."""

import base64
import hashlib
import html
from collections.abc import Iterable, Iterator
from importlib import resources

from mcm.commands.audit import tables
from mcm.commands.audit.report import AuditedCluster, AuditReport, Finding, Status
from mcm.text import count, format_time, printable

_BARS = 15
_ROWS_AT_FIRST = 200
"""A browser takes seconds to lay out many more. The script shows further rows on request."""


def render_html(report: AuditReport, tag: str = "") -> Iterator[str]:
    style, script = _read_asset("page.css"), _read_asset("page.js")
    policy = f"default-src 'none'; style-src {_fingerprint(style)}; script-src {_fingerprint(script)}"
    accounts = _escape(tables.describe_accounts(report))
    yield f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>mcm audit of {accounts}</title>
<style>{style}</style>
</head>
<body>
<header><h1>Cloud audit</h1><p>{accounts}, listed at {format_time(report.time)}</p></header>
"""
    yield _notes("errors", (f"This report is incomplete. {each}" for each in report.errors))
    yield _notes("warnings", map(str, report.warnings))
    yield f'<div class="cards">{"".join(_cards(report))}</div>\n'
    yield _notes("notes", (*tables.describe_totals(report), *tables.describe_checks(report)))
    if report.clusters:
        yield from _chart(report)
        yield from _table("clusters", "Clusters", tables.cluster_table(report))
        if tag:
            yield from _table("shares", f"Shares by {tag}", tables.share_table(report.shares(tag), tag))
        yield from _table("resources", "Resources", tables.resource_table(report.resources(), tags=True))
    yield f"<script>{script}</script>\n</body>\n</html>\n"


def _notes(kind: str, sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{_escape(each)}</li>" for each in sentences)
    return f'<ul class="{kind}">{items}</ul>\n' if items else ""


def _cards(report: AuditReport) -> Iterator[str]:
    for title, findings in (
        ("Unknown clusters", [Finding.UNKNOWN_CLUSTER]),
        ("Orphaned VMs", [Finding.ORPHAN]),
        ("Unattached", [Finding.UNATTACHED]),
        ("All clusters", list(Finding)),
    ):
        summary = report.summarize(findings)
        cost = "No price" if summary.monthly_cost is None else f"${tables.format_total(summary)}"
        detail = "" if summary.monthly_cost is None else "a month, "
        detail += count(sum(summary.kinds.values()), "resource")
        if not summary.kinds:
            cost = "Not checked" if findings == [Finding.ORPHAN] and not report.checked else "None found"
            detail = ""
        kind = findings[0] if len(findings) == 1 and summary.kinds else ""
        yield f'<div class="card {kind}"><h2>{title}</h2><strong>{cost}</strong><p>{detail}</p></div>'


def _chart(report: AuditReport) -> Iterator[str]:
    priced = [each for each in report.clusters if each.summary.monthly_cost]
    if not priced:
        return
    title = "Cost by cluster" + (f": the {_BARS} most costly" if len(priced) > _BARS else "")
    legend = "".join(f'<span class="badge {status}">{status}</span>' for status in Status)
    yield f'<section id="chart"><div class="bar"><h2>{title}</h2><p>{legend}</p></div><div class="chart">\n'
    yield from (_bar(each, priced[0].summary.monthly_cost or 1) for each in priced[:_BARS])
    yield "</div></section>\n"


def _bar(cluster: AuditedCluster, most: float) -> str:
    width, cost = 100 * (cluster.summary.monthly_cost or 0) / most, tables.format_total(cluster.summary)
    name = _escape(cluster.name)
    return (
        f"<span>{name} <small>{_escape(cluster.region)}</small></span>"
        f'<svg role="img" aria-label="{name}, {cluster.status}: {cost} USD a month">'
        f'<rect class="{cluster.status}" width="{max(width, 0.3):.2f}%" height="100%" rx="3"/></svg>'
        f'<span class="number">${cost}</span>\n'
    )


def _table(id: str, title: str, table: tables.Table) -> Iterator[str]:
    classes = [' class="number"' if table.is_numeric(column) else "" for column in range(len(table.header))]
    header = "".join(
        f"<th{kind}><button>{_escape(name)}</button></th>"
        for kind, name in zip(classes, table.header, strict=True)
    )
    yield f"""<section id="{id}" class="table" data-page="{_ROWS_AT_FIRST}">
<div class="bar"><h2>{_escape(title)}</h2><output></output>
<input type="search" placeholder="Filter" aria-label="Filter {id}"></div>
<div class="scroll"><table><thead><tr>{header}</tr></thead><tbody>
"""
    for number, row in enumerate(table.rows):
        cells = "".join(map(_cell, table.header, classes, row))
        yield f"<tr{' hidden' if number >= _ROWS_AT_FIRST else ''}>{cells}</tr>\n"
    yield '</tbody></table></div><button class="more" hidden>Show more</button></section>\n'


def _cell(column: str, kind: str, text: str) -> str:
    if column in ("Status", "Finding"):
        return f'<td><span class="badge {_escape(text.split()[0])}">{_escape(text)}</span></td>'
    if column in ("ID", "Name", "Tags"):
        return f'<td class="long" tabindex="-1">{_escape(text)}</td>'
    return f"<td{kind}>{_escape(text)}</td>"


def _escape(text: str) -> str:
    """ASCII only, so that the file is the same whatever the terminal's encoding."""
    return html.escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("ascii")


def _fingerprint(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
