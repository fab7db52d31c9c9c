"""The tables and sentences that the terminal, Markdown and HTML reports share, as plain text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mcm.commands.audit.report import (
    AuditedCluster,
    AuditedResource,
    AuditReport,
    Finding,
    Share,
    Status,
    Summary,
)
from mcm.driver import BASIC_KINDS, PowerState
from mcm.text import count

COST = "USD/month"
FLAGGED_COST = "Flagged USD/month"
"""The cost of the resources whose finding is not `in-use`."""

_NOUNS = dict(zip(BASIC_KINDS, ("VM", "disk", "NIC", "IP", "load balancer"), strict=True))
_COUNT_COLUMNS = ("VMs", "Disks", "NICs", "IPs", "LBs")


@dataclass(frozen=True, slots=True)
class Table:
    header: Sequence[str]
    rows: Iterable[Sequence[str]]
    """May be an iterator."""

    def is_numeric(self, column: int) -> bool:
        return self.header[column] in (*_COUNT_COLUMNS, COST, FLAGGED_COST)


def cluster_table(report: AuditReport) -> Table:
    """A row for each cluster. The account and network show only where they tell two rows apart."""
    places = Counter((each.name, each.account, each.region) for each in report.clusters)
    by_account, by_network = len(report.accounts) > 1, max(places.values(), default=0) > 1

    def place(account: str, region: str, network: str) -> list[str]:
        return [account] * by_account + [region] + [network] * by_network

    def row(cluster: AuditedCluster) -> list[str]:
        status = f"managed ({cluster.evidence})" if cluster.status is Status.MANAGED else cluster.status
        findings = cluster.summary.findings
        notable = (f"{findings[f]} {f}" for f in (Finding.ORPHAN, Finding.UNATTACHED) if findings[f])
        where = place(cluster.account, cluster.region, cluster.network)
        return [cluster.name, status, *where, *_counts_and_cost(cluster.summary), ", ".join(notable)]

    header = ["Cluster", "Status", *place("Account", "Region", "Network"), *_COUNT_COLUMNS, COST, "Findings"]
    return Table(header, map(row, report.clusters))


def share_table(shares: Sequence[Share], tag: str) -> Table:
    def row(share: Share) -> list[str]:
        clusters, flagged = ", ".join(share.clusters), format_total(share.flagged)
        return [name_share(share), *_counts_and_cost(share.summary), flagged, clusters]

    return Table([f"tag:{tag}", *_COUNT_COLUMNS, COST, FLAGGED_COST, "Clusters"], map(row, shares))


def resource_table(resources: Iterable[AuditedResource], *, tags: bool) -> Table:
    def row(audited: AuditedResource) -> list[str]:
        each = audited.resource
        size = f"{each.size} (stopped)".strip() if each.state is PowerState.STOPPED else each.size
        created = each.created.date().isoformat() if each.created else ""
        cost = "?" if audited.monthly_cost is None else f"{audited.monthly_cost:,.2f}"
        cells = [each.id, each.name, each.kind, audited.cluster, each.region, audited.finding, size, created]
        if not tags:
            return [*cells, cost]
        return [*cells, cost, ", ".join(f"{key}={value}" for key, value in sorted(each.tags.items()))]

    header = ["ID", "Name", "Kind", "Cluster", "Region", "Finding", "Size", "Created", COST]
    return Table(header + ["Tags"] * tags, map(row, resources))


def name_share(share: Share) -> str:
    return "(no such tag)" if share.value is None else share.value or "(empty)"


def format_total(summary: Summary) -> str:
    """`?` if nothing is known, and a trailing `+` if the sum leaves something out."""
    if summary.monthly_cost is None:
        return "?"
    return f"{summary.monthly_cost:,.2f}{'+' if summary.unpriced else ''}"


def describe_accounts(report: AuditReport) -> str:
    def describe(id: str, regions: Sequence[str]) -> str:
        where = count(len(regions), "region") if len(regions) > 3 else ", ".join(regions) or "all regions"
        return f"{report.provider} account {id} ({where})"

    return ", ".join(describe(each.id, each.regions) for each in report.accounts)


def describe_totals(report: AuditReport) -> Iterator[str]:
    """Sentences on what was found, and on what the costs leave out."""
    if not report.clusters:
        yield f"No cluster's resources were found{' in what could be listed' if report.errors else ''}."
    for finding, title in (
        (Finding.UNKNOWN_CLUSTER, "Unknown clusters"),
        (Finding.ORPHAN, "Orphans of known clusters"),
        (Finding.UNATTACHED, "Unattached in known or managed clusters"),
    ):
        if (summary := report.summarize([finding])).kinds:
            cost = "" if summary.monthly_cost is None else f", {format_total(summary)} USD a month"
            yield f"{title}: {_describe_counts(summary.kinds)}{cost}."
    total = report.summarize()
    if report.clusters and not report.price_source:
        yield "No prices were asked for."
    elif report.clusters:
        cost = "cost unknown" if total.monthly_cost is None else f"{format_total(total)} USD a month"
        unpriced = Counter(each.resource.kind for each in report.resources() if each.monthly_cost is None)
        gaps = f" That leaves out {_describe_counts(unpriced)} with no price." if unpriced else ""
        yield f"All clusters: {cost} ({report.price_source}).{gaps}"
    if unmarked := sum((Counter(each.unmarked) for each in report.accounts), Counter[str]()):
        yield f"Without a cluster mark, and only counted: {_describe_counts(unmarked)}."


def describe_checks(report: AuditReport) -> Iterator[str]:
    """Sentences on what the statuses rest on."""
    for each in report.checked:
        yield f"Checked {each}."
    if not report.checked:
        yield "Could not check which clusters exist, as there is no kubeconfig. Pass --kubeconfig or --known."
    if any(each.status is Status.UNKNOWN for each in report.clusters):
        yield "An unknown cluster may be alive: nothing that was checked shows it."


def _counts_and_cost(summary: Summary) -> list[str]:
    return [*(str(summary.kinds[kind]) for kind in BASIC_KINDS), format_total(summary)]


def _describe_counts(kinds: Mapping[str, int]) -> str:
    return ", ".join(count(kinds[kind], noun) for kind, noun in _NOUNS.items() if kinds.get(kind))
