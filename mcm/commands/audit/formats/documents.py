"""An audit as JSON and CSV, for programs. Both come in pieces, so that a large report needs little memory."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

import msgspec

from mcm.commands.audit.report import (
    AuditedCluster,
    AuditedResource,
    AuditReport,
    Change,
    Changes,
    Finding,
    Share,
    Summary,
)
from mcm.commands.audit.scope import AuditedAccount
from mcm.driver import BASIC_KINDS
from mcm.errors import Problem
from mcm.text import format_time, printable

_BATCH = 1000
_CSV_COLUMNS = (
    *("id", "kind", "cluster", "region", "finding", "created", "monthlyCost", "tags"),
    *("name", "account", "size", "state", "role"),
)


def render_json(report: AuditReport) -> Iterator[str]:
    """One line for each cluster and resource, so that `grep` works too."""
    request, failed = report.request, report.failed_kinds
    kinds = list(dict.fromkeys((*BASIC_KINDS, *report.kinds)))
    sections: dict[str, Any] = {
        "provider": request.provider,
        "time": format_time(report.time),
        "restriction": {
            "regions": request.regions,
            "networks": request.networks,
            "clusters": request.clusters,
        },
        "kinds": {
            "examined": [kind for kind in report.kinds if kind not in failed],
            "failed": [kind for kind in report.kinds if kind in failed],
            "notExamined": report.skipped_kinds,
        },
        "accounts": (_account(each, kinds) for each in report.accounts),
        "failedAccounts": report.failed_accounts,
        "checked": report.checked,
        "total": _summary(report.summarize(), kinds),
        "clusters": (_cluster(each, request.provider, kinds) for each in report.clusters if each.name),
        **(
            {"groups": (_share(each, request.tag, kinds) for each in report.shares())}
            if request.group_by
            else {}
        ),
        **({"changes": _changes(report.changes)} if report.changes else {}),
        "resources": map(_resource, report.resources()),
        "missingPrices": report.missing_prices,
        "warnings": map(_problem, report.warnings),
        "errors": map(_problem, report.errors),
    }
    yield from _json_lines(sections, "")
    yield "\n"


def render_csv(report: AuditReport) -> Iterator[str]:
    """A row for each resource, grouped by share, and then one for each resource that has gone."""
    request, changes = report.request, report.changes
    group_column = [request.group_by] if request.tag else []
    change_columns = ["change", "monthlyCostChange"] if changes else []
    yield _csv([[*_CSV_COLUMNS, *group_column, "partial", "examined", "notExamined", *change_columns]])

    is_partial, accounts = _json(bool(report.failed_kinds)), {each.id: each for each in report.accounts}
    changed = {_key(each.latest): each for each in changes.items} if changes else {}
    not_compared = set(map(_key, changes.not_compared)) if changes else set()

    @cache
    def coverage(id: str, region: str) -> list[str]:
        account = accounts[id]
        examined = [kind for kind in account.kinds if account.examined(kind, region)]
        others = [kind for kind in (*account.kinds, *account.skipped_kinds) if kind not in examined]
        return [is_partial, " ".join(examined), " ".join(others)]

    def row(audited: AuditedResource) -> list[object]:
        fields, change = _resource(audited), changed.get(_key(audited))
        fields["tags"] = _json(fields["tags"])
        if change and change.after is None:
            fields["monthlyCost"] = 0.0  # so that the column still adds up to today's cost
        cells = [*(fields[column] for column in _CSV_COLUMNS), *[audited.group] * len(group_column)]
        cells += coverage(audited.account, audited.resource.region)
        if change:
            return [*cells, change.name, change.monthly_cost]
        return [*cells, "not-compared" if _key(audited) in not_compared else "", None] if changes else cells

    present = (
        (r for share in report.shares() for r in share.resources) if request.group_by else report.resources()
    )
    resources = chain(present, (each.latest for each in changed.values() if each.after is None))
    while batch := list(islice(resources, _BATCH)):
        yield _csv(map(row, batch))


def _json_lines(value: object, indent: str) -> Iterator[str]:
    """Give each item of an iterator a line, and each key of an object that holds an iterator."""
    inner = f"\n{indent}  "
    if isinstance(value, Iterator):
        opening = "["
        while batch := list(islice(value, _BATCH)):
            yield opening + inner + f",{inner}".join(map(_json, batch))
            opening = ","
        yield "[]" if opening == "[" else f"\n{indent}]"
    elif isinstance(value, dict) and any(isinstance(each, Iterator) for each in value.values()):
        for number, (key, each) in enumerate(value.items()):
            yield f'{"," if number else "{"}{inner}"{key}": '
            yield from _json_lines(each, f"{indent}  ")
        yield f"\n{indent}}}"
    else:
        yield _json(value)


def _json(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    if text.isascii() and text.isprintable():
        return text
    import json  # slower, but it escapes what a terminal would obey or could not encode

    return json.dumps(value, separators=(",", ":")).replace("\x7f", "\\u007f")


def _account(account: AuditedAccount, kinds: Sequence[str]) -> dict[str, Any]:
    return {
        "id": account.id,
        "regions": account.regions,
        "unmarked": {kind: account.unmarked[kind] for kind in kinds},
        "kinds": account.kinds,
        "failed": [{"region": gap.region, "kinds": gap.kinds} for gap in account.gaps],
        "managedClustersChecked": account.managed_service_answered,
    }


def _summary(summary: Summary, kinds: Sequence[str]) -> dict[str, Any]:
    return {
        "monthlyCost": summary.monthly_cost,
        "unpriced": summary.unpriced,
        "partial": bool(summary.failed_kinds),
        "counts": {kind: summary.kinds[kind] for kind in kinds},
        "findings": {finding: summary.findings[finding] for finding in Finding},
    }


def _cluster(cluster: AuditedCluster, provider: str, kinds: Sequence[str]) -> dict[str, Any]:
    return {
        "name": cluster.name,
        "provider": provider,
        "account": cluster.account.id,
        "region": cluster.region,
        "network": cluster.network,
        "status": cluster.status,
        "evidence": cluster.evidence,
        "unchecked": cluster.unchecked,
        **_summary(cluster.summary, kinds),
    }


def _share(share: Share, tag: str, kinds: Sequence[str]) -> dict[str, Any]:
    return {
        "tag": tag or None,
        "value": share.value,
        "clusters": share.clusters,
        **_summary(share.summary, kinds),
    }


def _changes(changes: Changes) -> dict[str, Any]:
    def named(name: str) -> Iterator[dict[str, Any]]:
        return (_change(each) for each in changes.items if each.name == name)

    return {
        "since": format_time(changes.since),
        "monthlyCostChange": changes.monthly_cost,
        "unpriced": changes.unpriced,
        "partial": changes.is_partial,
        "notCompared": len(changes.not_compared),
        **{name: named(name) for name in ("new", "gone", "changed")},
    }


def _change(change: Change) -> dict[str, Any]:
    fields = {**_resource(change.latest), "monthlyCostChange": change.monthly_cost}
    return {**fields, "previousFinding": change.before.finding} if change.before and change.after else fields


def _key(audited: AuditedResource) -> tuple[str, str]:
    return audited.account, audited.resource.id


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
