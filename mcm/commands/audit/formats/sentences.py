"""What the terminal, Markdown and HTML reports say in words, as plain text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from mcm.commands.audit.findings import ATTACHABLE
from mcm.commands.audit.report import AuditReport, Changes, Finding, Status, Summary
from mcm.driver import ResourceKind
from mcm.sources.connection import NONE
from mcm.text import count, format_time

PARTIAL = " (partial)"
"""Follows a figure that rests on a failed listing or a check that was not made."""

_NOUNS = MappingProxyType(
    {"vm": "VM", "nic": "NIC", "ip": "IP", "nat-gateway": "NAT gateway", "vpc-endpoint": "VPC endpoint"}
)
_BILLED = (*sorted(ATTACHABLE - {ResourceKind.NIC}), "vm", "snapshot", "nat-gateway")
_MOST_NAMES = 3


class Headline(NamedTuple):
    """One sort of leak."""

    title: str
    finding: Finding
    summary: Summary
    doubt: str
    """Why there may be more; empty if everything was checked."""
    remark: str = ""


def find_headlines(report: AuditReport) -> list[Headline]:
    def headline(title: str, findings: Sequence[Finding], kinds: Iterable[str], doubt: str = "") -> Headline:
        members = [each for each in report.resources() if each.finding in findings]
        remark = ""
        if findings[0] is Finding.UNATTACHED:
            also = [e for e in report.resources() if e.is_unattached and e.finding is not Finding.UNATTACHED]
            members += also
            remark = f"{len(also)} of them also counted under unknown clusters" if also else ""
        failed, skipped = report.failed_kinds & set(kinds), [k for k in report.skipped_kinds if k in kinds]
        doubts = (
            "a listing failed" if failed else "",
            skipped and f"the driver lists no {', '.join(skipped)}",
            doubt,
        )
        summary = Summary.of(members, failed)
        return Headline(title, findings[0], summary, "; ".join(map(str, filter(None, doubts))), remark)

    def unchecked(status: Status, template: str) -> str:
        names = sorted({each.name for each in report.clusters if each.status is status and each.unchecked})
        return template.format(_name_some(names, "cluster")) if names else ""

    unasked = unchecked(Status.MANAGED, "the cloud did not say whether it has {}")
    unscanned = (
        unchecked(Status.KNOWN, "the scan did not cover {}") if report.checked else "there is no kubeconfig"
    )
    return [
        headline("Unknown clusters", [Finding.UNKNOWN_CLUSTER], {*report.kinds, *_BILLED}, unasked),
        headline("Orphaned or held VMs", [Finding.ORPHAN, Finding.HELD], [ResourceKind.VM], unscanned),
        headline("Unattached", [Finding.UNATTACHED], ATTACHABLE),
    ]


def format_cost(summary: Summary) -> str:
    """`?` if nothing is known, and a trailing `+` if the sum leaves out resources with no price."""
    if summary.monthly_cost is None:
        return "?"
    return f"{summary.monthly_cost:,.2f}{'+' if summary.unpriced else ''}"


def format_total(summary: Summary) -> str:
    return format_cost(summary) + (PARTIAL if summary.failed_kinds else "")


def format_difference(cost: float | None) -> str:
    return "?" if cost is None else f"{cost:+z,.2f}"


def name_total(report: AuditReport) -> str:
    """What the sum over the whole report is the cost of."""
    request = report.request
    if report.share or request.clusters or request.networks or request.regions:
        return "Subtotal"
    has_loose = any(each.status is Status.UNMARKED for each in report.clusters)
    return "All clusters and loose volumes" if has_loose else "All clusters"


def describe_scope(report: AuditReport) -> str:
    """The accounts and regions, and whatever narrowed the audit."""
    request, accounts = report.request, report.accounts
    regions = sorted({region for each in accounts for region in each.regions})
    where = count(len(regions), "region") if len(regions) > _MOST_NAMES else ", ".join(regions)
    who = _name_some([each.id for each in accounts], f"{request.provider} account")
    parts = [f"{who} ({where or 'all regions'})"]
    if report.failed_accounts:
        parts.append(f"without {count(len(report.failed_accounts), 'account')} that failed")
    if request.clusters:
        parts.append(f"only {_name_some(request.clusters, 'cluster')}")
    if request.networks:
        parts.append(f"only {_name_some([each or NONE for each in request.networks], 'network')}")
    if report.share:
        parts.append(f"only {report.share}")
    return ", ".join(parts)


def describe_findings(report: AuditReport) -> Iterator[str]:
    """A sentence for each sort of leak that was found, or that there may be more of."""
    for each in find_headlines(report) if report.clusters else ():
        if each.summary.kinds:
            cost = "" if each.summary.monthly_cost is None else f", {format_cost(each.summary)} USD a month"
            notes = "; ".join(filter(None, (each.doubt and f"partial: {each.doubt}", each.remark)))
            yield f"{each.title}: {describe_counts(each.summary.kinds)}{cost}{notes and f' ({notes})'}."
        elif each.doubt:
            yield f"{each.title}: not checked in full ({each.doubt})."


def describe_totals(report: AuditReport) -> Iterator[str]:
    """Sentences on the whole cost, and on what it leaves out."""
    total = report.summarize()
    if not report.clusters:
        limit = " among the kinds that were examined" if report.skipped_kinds else ""
        limit = f" in what could be listed{PARTIAL}" if total.failed_kinds else limit
        yield f"No cluster's resources were found{limit}."
    else:
        cost = "cost unknown" if total.monthly_cost is None else f"{format_cost(total)} USD a month"
        cost = f"{cost} ({report.price_source})" if report.price_source else "no prices were asked for"
        partial = PARTIAL if is_total_partial(report) else ""
        yield f"{name_total(report)}{partial}: {describe_counts(total.kinds)}, {cost}."
    if report.price_source and total.unpriced:
        unpriced = Counter(each.resource.kind for each in report.resources() if each.monthly_cost is None)
        yield f"That leaves out {describe_counts(unpriced)} with no price."
    unmarked = sum((Counter(each.unmarked) for each in report.accounts), Counter[str]())
    unmarked -= Counter(each.resource.kind for each in report.resources() if not each.cluster)
    if unmarked:
        yield f"Without a cluster mark, and only counted: {describe_counts(unmarked)}."


def is_total_partial(report: AuditReport) -> bool:
    """Whether a listing failed, or the driver does not list some kind that costs money."""
    return bool(report.failed_kinds) or any(kind in _BILLED for kind in report.skipped_kinds)


def describe_changes(changes: Changes | None) -> Iterator[str]:
    if changes is None:
        return
    numbers = Counter(each.name for each in changes.items)
    counts = ", ".join(f"{numbers[name]} {name}" for name in ("new", "gone", "changed"))
    cost = f"{format_difference(changes.monthly_cost)} USD a month"
    cost = "the change in cost is unknown" if changes.monthly_cost is None else cost
    unpriced = (
        f", without {changes.unpriced} that had no price" if changes.unpriced and changes.monthly_cost else ""
    )
    partial = PARTIAL if changes.is_partial else ""
    yield f"Since {format_time(changes.since)}{partial}: {counts}; {cost}{unpriced}."
    if changes.not_compared:
        kinds = describe_counts(Counter(each.resource.kind for each in changes.not_compared))
        yield f"Neither new nor gone, as one of the two audits did not cover them: {kinds}."


def describe_kinds(report: AuditReport) -> Iterator[str]:
    """Sentences on which kinds were examined and which were not."""
    failed = report.failed_kinds
    if whole := [kind for kind in report.kinds if kind not in failed]:
        yield f"Examined: {', '.join(whole)}."
    if failed:
        names = ", ".join(kind for kind in report.kinds if kind in failed)
        yield f"Not examined everywhere, as a listing failed: {names}."
    if report.skipped_kinds:
        yield f"Not examined, as the driver does not list them: {', '.join(report.skipped_kinds)}."


def describe_checks(report: AuditReport) -> Iterator[str]:
    """Sentences on what the statuses rest on."""
    yield from describe_kinds(report)
    for each in report.checked:
        yield f"Checked {each}."
    for service in sorted({each.managed_service for each in report.accounts} - {""}):
        if all(each.managed_service_answered for each in report.accounts):
            yield f"Checked which clusters {service} has."
        else:
            yield f"Not checked everywhere: which clusters {service} has. Those with its marks stay managed."
    if not report.checked:
        yield "Could not check which clusters and PersistentVolumes exist, as there is no kubeconfig."
    if any(each.status is Status.UNKNOWN for each in report.clusters):
        yield "An unknown cluster may be alive: nothing that was checked shows it."


def describe_counts(kinds: Mapping[str, int]) -> str:
    """Such as `3 VMs, 1 NAT gateway`. A plugin's own kinds come last."""
    order = [*ResourceKind, *sorted(kinds.keys() - set(ResourceKind))]
    return ", ".join(count(kinds[k], _NOUNS.get(k, k.replace("-", " "))) for k in order if kinds.get(k))


def _name_some(names: Sequence[str], noun: str) -> str:
    if len(names) > _MOST_NAMES:
        return count(len(names), noun)
    return f"{noun}{'s' if len(names) > 1 else ''} {', '.join(names)}"
