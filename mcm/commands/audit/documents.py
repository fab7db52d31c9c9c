"""An audit as JSON and CSV, for programs. Both come in pieces, so that a large report needs little memory."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from mcm.commands.audit.report import AuditedCluster, AuditedResource, AuditReport, Finding, Share, Summary
from mcm.driver import BASIC_KINDS
from mcm.errors import Problem
from mcm.text import format_time, printable

_BATCH = 1000
_CSV_COLUMNS = (
    *("id", "kind", "cluster", "region", "finding", "created", "monthlyCost", "tags"),
    *("name", "account", "size", "state", "role"),
)


def render_json(report: AuditReport, tag: str = "") -> Iterator[str]:
    """One line for each cluster and resource, so that `grep` works too."""
    sections: dict[str, Any] = {
        "provider": report.provider,
        "time": format_time(report.time),
        "accounts": (
            {"id": each.id, "regions": each.regions, "unmarked": {k: each.unmarked[k] for k in BASIC_KINDS}}
            for each in report.accounts
        ),
        "checked": report.checked,
        "total": _summary(report.summarize()),
        "clusters": (_cluster(each, report.provider) for each in report.clusters),
        **({"groups": (_share(each, tag) for each in report.shares(tag))} if tag else {}),
        "resources": map(_resource, report.resources()),
        "missingPrices": report.missing_prices,
        "warnings": map(_problem, report.warnings),
        "errors": map(_problem, report.errors),
    }
    for number, (key, value) in enumerate(sections.items()):
        yield f'{"," if number else "{"}\n  "{key}": '
        yield from _json_array(value) if isinstance(value, Iterator) else [_json(value)]
    yield "\n}\n"


def render_csv(report: AuditReport, tag: str = "") -> Iterator[str]:
    """A row for each resource. With a tag, its value is the last column, and the rows are grouped by it."""
    resources = (r for share in report.shares(tag) for r in share.resources) if tag else report.resources()
    yield _csv([[*_CSV_COLUMNS, f"tag:{tag}"] if tag else _CSV_COLUMNS])
    while batch := list(islice(resources, _BATCH)):
        yield _csv(_csv_row(each, tag) for each in batch)


def _json_array(items: Iterator[object]) -> Iterator[str]:
    opening = "["
    while batch := list(islice(items, _BATCH)):
        yield f"{opening}\n    " + ",\n    ".join(map(_json, batch))
        opening = ","
    yield "[]" if opening == "[" else "\n  ]"


def _json(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    if text.isascii() and text.isprintable():
        return text
    import json  # slower, but it escapes what a terminal would obey or could not encode

    return json.dumps(value, separators=(",", ":")).replace("\x7f", "\\u007f")


def _summary(summary: Summary) -> dict[str, Any]:
    return {
        "monthlyCost": summary.monthly_cost,
        "unpriced": summary.unpriced,
        "counts": {kind: summary.kinds[kind] for kind in BASIC_KINDS},
        "findings": {finding: summary.findings[finding] for finding in Finding},
    }


def _cluster(cluster: AuditedCluster, provider: str) -> dict[str, Any]:
    return {
        "name": cluster.name,
        "provider": provider,
        "account": cluster.account,
        "region": cluster.region,
        "network": cluster.network,
        "status": cluster.status,
        "evidence": cluster.evidence,
        **_summary(cluster.summary),
    }


def _share(share: Share, tag: str) -> dict[str, Any]:
    return {"tag": tag, "value": share.value, "clusters": share.clusters, **_summary(share.summary)}


def _resource(audited: AuditedResource) -> dict[str, Any]:
    resource = audited.resource
    return {
        "id": resource.id,
        "kind": resource.kind,
        "cluster": audited.cluster,
        "region": resource.region,
        "finding": audited.finding,
        "created": format_time(resource.created) if resource.created else "",
        "monthlyCost": audited.monthly_cost,
        "tags": dict(resource.tags.items()),
        "name": resource.name,
        "account": audited.account,
        "size": resource.size,
        "state": resource.state,
        "role": resource.role,
        "attachedTo": resource.attached_to,
        "clusters": resource.clusters,
        "shared": resource.shared,
    }


def _problem(problem: Problem) -> dict[str, str]:
    return {"object": problem.object, "message": problem.message}


def _csv_row(audited: AuditedResource, tag: str) -> list[object]:
    fields = _resource(audited)
    fields["tags"] = _json(fields["tags"])
    row = [fields[column] for column in _CSV_COLUMNS]
    return [*row, audited.resource.tags.get(tag, "")] if tag else row


def _csv(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_spreadsheet_text, row) for row in rows)
    return buffer.getvalue()


def _spreadsheet_text(cell: object) -> object:
    """Keep a spreadsheet from running a name or tag as a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
