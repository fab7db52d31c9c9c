"""The tables that the terminal, Markdown and HTML reports share, as plain text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mcm.commands.audit.formats.sentences import PARTIAL, format_difference, format_total
from mcm.commands.audit.report import (
    AuditedCluster,
    AuditedResource,
    AuditReport,
    Change,
    Finding,
    Share,
    Status,
    Summary,
)
from mcm.driver import BASIC_KINDS, PowerState

COST = "USD/month"
FLAGGED_COST = "Flagged USD/month"
NO_CLUSTER = "(no cluster mark)"

_COUNT_COLUMNS = ("VMs", "Disks", "NICs", "IPs", "LBs", "Other")
_NOTABLE = (Finding.ORPHAN, Finding.HELD, Finding.UNATTACHED, Finding.SHARED)


@dataclass(frozen=True, slots=True)
class Table:
    header: Sequence[str]
    rows: Iterable[Sequence[str]]
    """May be an iterator."""

    def is_numeric(self, column: int) -> bool:
        return self.header[column] in (*_COUNT_COLUMNS, COST, FLAGGED_COST)


def cluster_table(report: AuditReport, clusters: Iterable[AuditedCluster]) -> Table:
    """A row for each cluster. The account and network show only where they tell two rows apart."""
    places = Counter((each.name, each.account.id, each.region) for each in report.clusters)
    by_account, by_network = _has_several_accounts(report), max(places.values(), default=0) > 1

    def place(account: str, region: str, network: str) -> list[str]:
        return [account] * by_account + [region] + [network] * by_network

    def row(cluster: AuditedCluster) -> list[str]:
        findings = cluster.summary.findings
        notable = ", ".join(f"{findings[each]} {each}" for each in _NOTABLE if findings[each])
        where = place(cluster.account.id, cluster.region, cluster.network)
        figures = _counts_and_cost(cluster.summary, cluster.account.kinds)
        return [cluster.name or NO_CLUSTER, describe_status(cluster), *where, *figures, notable]

    header = ["Cluster", "Status", *place("Account", "Region", "Network"), *_COUNT_COLUMNS, COST, "Findings"]
    return Table(header, map(row, clusters))


def share_table(report: AuditReport, shares: Iterable[Share]) -> Table:
    kinds = report.kinds

    def row(share: Share) -> list[str]:
        figures = [*_counts_and_cost(share.summary, kinds), format_total(share.flagged)]
        return [share.name, *figures, ", ".join(share.clusters)]

    title = report.request.group_by if report.request.tag else "Account"
    return Table([title, *_COUNT_COLUMNS, COST, FLAGGED_COST, "Clusters"], map(row, shares))


def resource_table(report: AuditReport, resources: Iterable[AuditedResource], *, tags: bool) -> Table:
    by_account = _has_several_accounts(report)

    def row(audited: AuditedResource) -> list[str]:
        each = audited.resource
        size = f"{each.size} (stopped)".strip() if each.state is PowerState.STOPPED else each.size
        created = each.created.date().isoformat() if each.created else ""
        cost = "?" if audited.monthly_cost is None else f"{audited.monthly_cost:,.2f}"
        cells = [*_identify(audited, by_account), audited.finding, size, created, cost]
        if not tags:
            return cells
        return [*cells, ", ".join(f"{key}={value}" for key, value in sorted(each.tags.items()))]

    header = [*_identity_header(by_account), "Finding", "Size", "Created", COST]
    return Table(header + ["Tags"] * tags, map(row, resources))


def change_table(report: AuditReport, changes: Iterable[Change]) -> Table:
    by_account = _has_several_accounts(report)

    def row(change: Change) -> list[str]:
        before, latest = change.before, change.latest
        was = f" (was {before.finding})" if before and before.finding is not latest.finding else ""
        cost = format_difference(change.monthly_cost)
        return [change.name, *_identify(latest, by_account), latest.finding + was, cost]

    return Table(["Change", *_identity_header(by_account), "Finding", COST], map(row, changes))


def describe_status(cluster: AuditedCluster) -> str:
    if cluster.status is Status.KNOWN or not cluster.evidence:
        return cluster.status
    return f"{cluster.status} ({cluster.evidence}{', not checked' if cluster.unchecked else ''})"


def _has_several_accounts(report: AuditReport) -> bool:
    return len(report.accounts) + len(report.failed_accounts) > 1


def _identity_header(by_account: bool) -> list[str]:
    return ["ID", "Name", "Kind", "Cluster", *["Account"] * by_account, "Region"]


def _identify(audited: AuditedResource, by_account: bool) -> list[str]:
    each, cluster = audited.resource, audited.cluster or NO_CLUSTER
    return [each.id, each.name, each.kind, cluster, *[audited.account] * by_account, each.region]


def _counts_and_cost(summary: Summary, listed: Sequence[str]) -> list[str]:
    """A count is `?` if its kinds were not examined, and is marked if a listing of them failed."""

    def cell(kinds: Sequence[str]) -> str:
        number = sum(summary.kinds.get(kind, 0) for kind in kinds)
        is_whole = bool(kinds) and summary.failed_kinds.isdisjoint(kinds)
        return str(number) if is_whole else f"{number}{PARTIAL}" if number else "?"

    columns = [[kind] * (kind in listed) for kind in BASIC_KINDS]
    others = [kind for kind in listed if kind not in BASIC_KINDS]
    return [*map(cell, columns), cell(others), format_total(summary)]
