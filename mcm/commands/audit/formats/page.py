"""An audit as one HTML file that needs no network. Its content security policy allows only its own code.

Its reader wants to find the dearest leak, see what it consists of, and copy the command. So leaks come first,
each table starts with a name and a cost, and a cluster's name anywhere chooses that cluster's resources.
"""

import base64
import hashlib
import html
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from itertools import chain, repeat

from mcm.commands.audit.formats import sentences, tables
from mcm.commands.audit.next_steps import Step, suggest_steps
from mcm.commands.audit.report import AuditedCluster, AuditReport, Summary
from mcm.text import count, format_time, printable

_BARS = 15
_ROWS_AT_FIRST = 200
"""A browser takes seconds to lay out many more. The script shows further rows on request."""
_STEPS_AT_FIRST = 5
_LONGEST_PLAIN_CELL = 30


def render_html(report: AuditReport) -> Iterator[str]:
    style, script = _read_asset("page.css"), _read_asset("page.js")
    policy = f"default-src 'none'; style-src {_fingerprint(style)}; script-src {_fingerprint(script)}"
    scope = _escape(sentences.describe_scope(report))
    yield f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>mcm audit of {scope}</title>
<style>{style}</style>
</head>
<body>
<header><h1>Cloud audit</h1><p>{scope}, listed at {format_time(report.time)}</p></header>
"""
    yield _notes("errors", (f"This report is incomplete. {each}" for each in report.errors))
    yield _notes("warnings", map(str, report.warnings))
    yield f'<div class="cards">{"".join(_cards(report))}</div>\n'
    yield _notes("changes", sentences.describe_changes(report.changes))
    clusters = sorted(report.clusters, key=lambda each: (each.flagged.rank, each.summary.rank))
    yield from _chart(report, clusters)
    yield from _steps(report)
    yield _notes("notes", (*sentences.describe_totals(report), *sentences.describe_checks(report)))
    if report.changes and report.changes.items:
        yield from _table("changes", "Changes", tables.change_table(report, report.changes.items), "Name")
    if clusters:
        keys = (f' data-cluster="{_key(each)}"' for each in clusters)
        yield from _table("clusters", "Clusters", tables.cluster_table(report, clusters), "Cluster", keys)
        if report.request.group_by:
            table = tables.share_table(report, report.shares())
            yield from _table(
                "shares", f"Shares by {report.request.tag or 'account'}", table, table.header[0]
            )
        yield from _resources(report, clusters)
    yield f"<script>{script}</script>\n</body>\n</html>\n"


def _notes(kind: str, sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{_escape(each)}</li>" for each in sentences)
    return f'<ul class="{kind}">{items}</ul>\n' if items else ""


def _cards(report: AuditReport) -> Iterator[str]:
    for each in sentences.find_headlines(report):
        yield _card(each.title, each.finding, each.summary, each.doubt, each.remark)
    doubt = "some kinds or places were not examined" if sentences.is_total_partial(report) else ""
    yield _card(sentences.name_total(report), "total", report.summarize(), doubt)


def _card(title: str, tone: str, summary: Summary, doubt: str, remark: str = "") -> str:
    detail = count(sum(summary.kinds.values()), "resource")
    if not summary.kinds:
        figure, detail, tone = "Not checked" if doubt else "None found", "", "empty"
        doubt = doubt and f"none seen, but {doubt}"
    elif summary.monthly_cost is None:
        figure = "No price"
    else:
        figure, detail = f"${sentences.format_cost(summary)}", f"a month, {detail}"
    mark = f"<small>{sentences.PARTIAL}</small>" if doubt and summary.kinds else ""
    lines = "".join(f"<p>{_escape(each)}</p>" for each in (detail, remark, doubt) if each)
    return f'<div class="card {tone}"><h2>{title}</h2><strong>{figure}{mark}</strong>{lines}</div>'


def _chart(report: AuditReport, clusters: Sequence[AuditedCluster]) -> Iterator[str]:
    """Each bar is a cluster's whole cost, and its solid part is what may be a leak."""
    priced = [each for each in clusters if each.summary.monthly_cost]
    if not priced:
        return
    shown = priced[:_BARS]
    most = max(each.summary.monthly_cost or 0 for each in shown)
    title = "Cost by cluster, leaks first" + (f": {_BARS} of {len(priced)}" if len(priced) > _BARS else "")
    yield f'<section id="chart"><div class="bar"><h2>{title}</h2><p>The solid part is flagged.</p></div>\n'
    for cluster in shown:
        whole, flagged = cluster.summary, cluster.flagged
        cost = f"${sentences.format_total(whole)}"
        if flagged.monthly_cost and flagged.monthly_cost != whole.monthly_cost:
            cost = f"${sentences.format_cost(flagged)} of {cost}"
        bars = "".join(
            f'<rect class="{kind}" width="{max(100 * part.monthly_cost / most, 0.3):.2f}%" height="100%"/>'
            for kind, part in (("whole", whole), ("flagged", flagged))
            if part.monthly_cost
        )
        yield (
            f'<button class="row choose {cluster.status}" data-cluster="{_key(cluster)}">'
            f'<span>{_label(report, cluster)} <span class="badge">{cluster.status}</span></span>'
            f'<svg aria-hidden="true">{bars}</svg><span class="number">{cost}</span></button>\n'
        )
    yield "</section>\n"


def _steps(report: AuditReport) -> Iterator[str]:
    items = [_step(report, each) for each in suggest_steps(report)]
    if items:
        yield '<section id="steps"><div class="bar"><h2>Next steps</h2><p>These change nothing.</p></div>\n'
        yield from items[:_STEPS_AT_FIRST]
        if rest := items[_STEPS_AT_FIRST:]:
            yield f"<details><summary>{count(len(rest), 'more cluster')}</summary>{''.join(rest)}</details>"
        yield "</section>\n"


def _step(report: AuditReport, step: Step) -> str:
    flagged = step.cluster.flagged
    cost = "" if flagged.monthly_cost is None else f", ${sentences.format_total(flagged)} a month"
    return (
        f'<div class="step" data-cluster="{_key(step.cluster)}">'
        f'<p><button class="choose">{_label(report, step.cluster)}</button> has '
        f"{_escape(sentences.describe_counts(flagged.kinds))}{cost}. Next, {_escape(step.purpose)}:</p>"
        f'<code>{_escape(step.command)}</code><button class="copy">Copy</button></div>\n'
    )


def _resources(report: AuditReport, clusters: Sequence[AuditedCluster]) -> Iterator[str]:
    """The script adds up the chosen rows, so each row has its exact cost and each choice its gaps."""
    failed = _escape(" ".join(sorted(report.failed_kinds)))
    by_cluster = "".join(
        f'<option value="{_key(each)}" data-failed="{_escape(" ".join(sorted(each.summary.failed_kinds)))}">'
        f"{_escape(each.name or tables.NO_CLUSTER)} ({_escape(_place(report, each))})</option>"
        for each in clusters
    )
    by_kind = "".join(f"<option>{_escape(kind)}</option>" for kind in report.kinds)
    controls = (
        '<select name="cluster" aria-label="Cluster" autocomplete="off">'
        f'<option value="" data-failed="{failed}">Every cluster</option>{by_cluster}</select>'
        '<select name="kind" aria-label="Kind" autocomplete="off">'
        f'<option value="">Every kind</option>{by_kind}</select>'
    )
    table = tables.resource_table(report, (r for each in clusters for r in each.resources), tags=True)
    attributes = (
        f' data-cluster="{key}" data-kind="{_escape(each.resource.kind)}"'
        + ("" if each.monthly_cost is None else f' data-cost="{each.monthly_cost}"')
        for cluster, key in zip(clusters, map(_key, clusters), strict=True)
        for each in cluster.resources
    )
    yield from _table("resources", "Resources", table, "Name", attributes, controls)


def _table(
    id: str, title: str, table: tables.Table, first: str, attributes: Iterable[str] = (), controls: str = ""
) -> Iterator[str]:
    """The column `first` and the cost lead, to be in view on any screen. IDs and tags come last."""
    names = table.header
    places = {first: 0, tables.COST: 1, tables.FLAGGED_COST: 2, "ID": 4, "Tags": 5}
    order = sorted(range(len(names)), key=lambda column: places.get(names[column], 3))
    classes = [' class="number"' if table.is_numeric(column) else "" for column in range(len(names))]
    header = "".join(
        f"<th{classes[column]}><button>{_escape(names[column])}</button></th>" for column in order
    )
    yield f"""<section id="{id}" class="table" data-page="{_ROWS_AT_FIRST}">
<div class="bar"><h2>{_escape(title)}</h2><output></output>{controls}
<input type="search" placeholder="Filter" aria-label="Filter {id}" autocomplete="off"></div>
<div class="subtotal" aria-live="polite"></div>
<div class="scroll"><table><thead><tr>{header}</tr></thead><tbody>
"""
    for number, (row, data) in enumerate(zip(table.rows, chain(attributes, repeat("")), strict=False)):
        name = _escape(row[order[0]] or row[names.index("ID")])
        name = f'<button class="choose">{name}</button>' if first == "Cluster" else name
        cells = "".join(_cell(names[column], classes[column], row[column]) for column in order[1:])
        yield f"<tr{data}{' hidden' if number >= _ROWS_AT_FIRST else ''}><td>{name}</td>{cells}</tr>\n"
    yield '</tbody></table></div><button class="more" hidden>Show more</button></section>\n'


def _cell(column: str, kind: str, text: str) -> str:
    if column in ("Status", "Finding"):
        return f'<td><span class="badge {_escape(text.split()[0])}">{_escape(text)}</span></td>'
    if len(text) > _LONGEST_PLAIN_CELL:
        return f'<td class="long" tabindex="0">{_escape(text)}</td>'
    return f"<td{kind}>{_escape(text)}</td>"


def _key(cluster: AuditedCluster) -> str:
    """A short name for the cluster that no namesake has, and that is safe in an attribute."""
    identity = repr((cluster.name, cluster.account.id, cluster.region, cluster.network))
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _label(report: AuditReport, cluster: AuditedCluster) -> str:
    return f"{_escape(cluster.name or tables.NO_CLUSTER)} <small>{_escape(_place(report, cluster))}</small>"


def _place(report: AuditReport, cluster: AuditedCluster) -> str:
    account = cluster.account.id if len(report.accounts) > 1 else ""
    return ", ".join(filter(None, (account, cluster.region, cluster.network.rpartition("/")[2])))


def _escape(text: str) -> str:
    """ASCII only, so that the file is the same whatever the terminal's encoding."""
    return html.escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("ascii")


def _fingerprint(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
