"""What `mcm scan` prints."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

import yaml

from mcm.cli.output import complain, is_wide, say, table
from mcm.cloud.locks import describe_lock_limit
from mcm.commands.scan.scanner import ClusterProblems, ScanResult
from mcm.controllers.orphans.judging.assessment import Assessment
from mcm.controllers.orphans.judging.breaker import Breaker
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.judging.verdicts import Kind
from mcm.driver import Lock
from mcm.text import count, format_duration, format_time

_KINDS = (Kind.ORPHAN, Kind.HOLD, Kind.LEAVE)
_LOCKS = MappingProxyType(
    {
        Lock.OURS: "locked",
        Lock.FOREIGN: "foreign",
        Lock.NONE: "unlocked",
        Lock.INCOMPLETE: "unlocked",
        Lock.UNSUPPORTED: "unlockable",
        None: "unknown",
    }
)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings so that those that need attention come first."""
    return sorted(
        findings,
        key=lambda f: (_KINDS.index(f.verdict.kind), not f.verdict.unclaimed, f.vm.machine_name, f.key),
    )


def print_document(report: ScanResult, format: str) -> None:
    def describe(problems: ClusterProblems) -> list[dict[str, str]]:
        return [{"cluster": name, "object": each.object, "message": each.message} for name, each in problems]

    document = {
        "vms": [
            _describe_vm(name, finding, _lock(report, name, finding))
            for name, finding in _list_findings(report)
        ],
        "clusters": [_describe_cluster(name, each) for name, each in report.assessments.items()],
        "errors": describe(report.errors),
        "warnings": describe(report.warnings),
        "skipped": [{"object": each.object, "message": each.message} for each in report.skipped],
    }
    if format == "json":
        print(json.dumps(document, indent=2))
    else:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        print(yaml.dump(document, Dumper=dumper, sort_keys=False), end="")


def print_tables(report: ScanResult, *, everything: bool, fleet: bool) -> None:
    if fleet and report.assessments:
        errors = Counter(name for name, _ in report.errors)
        totals = [
            (name, len(each.findings), *_count_kinds(each).values(), _breaker_cell(each), errors[name])
            for name, each in report.assessments.items()
        ]
        table(("CLUSTER", "VMS", "ORPHANED", "HELD", "KEPT", "BREAKER", "ERRORS"), totals)
        say()
    rows = [
        ({"CLUSTER": name} if fleet else {})
        | _vm_cells(each, report.assessments[name].now, _lock(report, name, each))
        for name, each in _list_findings(report)
        if everything or _needs_attention(each)
    ]
    if rows:
        table(list(rows[0]), [list(row.values()) for row in rows])
        say()
    if report.assessments:
        _print_summary(report, everything)
        _print_locks(report)
    for name, assessment in report.assessments.items():
        prefix, breaker, parts = f"{name}: " if fleet else "", assessment.breaker, assessment.parts_breaker
        if breaker and (breaker.tripped or not fleet):
            say(f"{prefix}{breaker}")
        if parts and parts.tripped:
            say(prefix + _explain_parts_breaker(parts))
    for problem in report.skipped:
        say(f"Skipped {problem}")


def print_notes(report: ScanResult) -> None:
    for level, notes in (("warning", report.warnings), ("error", report.errors)):
        for line in dict.fromkeys(str(problem) for _, problem in notes):
            complain(level, line)


def age(created: datetime | None, now: datetime) -> str:
    return format_duration((now - _with_zone(created)).total_seconds()) if created else ""


def _with_zone(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _list_findings(report: ScanResult) -> list[tuple[str, Finding]]:
    clusters = report.assessments.items()
    return [(name, each) for name, assessment in clusters for each in in_order(assessment.findings.values())]


def _needs_attention(finding: Finding) -> bool:
    return finding.suspect or finding.verdict.unclaimed


def _print_summary(report: ScanResult, everything: bool) -> None:
    findings = report.findings
    kinds = Counter(each.verdict.kind for each in findings)
    summary = f"{count(len(findings), 'VM')}: {kinds[Kind.ORPHAN]} orphaned, "
    summary += f"{kinds[Kind.HOLD]} held, {kinds[Kind.LEAVE]} kept"
    summary += "" if everything or all(map(_needs_attention, findings)) else " (--all lists them)"
    say(summary + (f"; incomplete after {count(len(report.errors), 'error')}" if report.errors else ""))
    if unclaimed := sum(each.verdict.unclaimed for each in findings):
        say(f"No Machine uses {unclaimed} of the kept VMs, and mcm never deletes those. The table says why.")


def _lock(report: ScanResult, cluster: str, finding: Finding) -> str:
    """A VM's lock in a word; empty outside Gardener clusters, where mcm sets none."""
    return _LOCKS[report.locks[cluster].get(finding.key)] if cluster in report.locks else ""


def _print_locks(report: ScanResult) -> None:
    """Where mcm has locked nothing, only `-o wide` shows this."""
    locks = Counter(_lock(report, name, each) for name, each in _list_findings(report))
    if not (locks["locked"] or (is_wide() and report.locks)):
        return
    counts = [f"{locks[each]} {each}" for each in ("locked", "unlocked", "unlockable")]
    counts += [f"{locks['foreign']} locked by somebody else"] if locks["foreign"] else []
    counts += [f"{locks['unknown']} unknown ({report.lock_problems[0]})"] if locks["unknown"] else []
    say(f"Deletion locks: {', '.join(counts)}")
    for limit in sorted({describe_lock_limit(each.binding) for _, each in _list_findings(report)} - {""}):
        say(limit)


def _explain_parts_breaker(parts: Breaker) -> str:
    return (
        f"{parts.suspects} of {parts.total} are only NICs, disks or addresses that have no VM. "
        "The breaker counts those separately, and has tripped for them. "
        "Check why creations fail before you approve their deletion."
    )


def _vm_cells(finding: Finding, now: datetime, lock: str) -> dict[str, str]:
    vm, verdict, location = finding.vm, finding.verdict, finding.binding.location
    cells = {"VM": vm.provider_id, "MACHINE": vm.machine_name, "VERDICT": verdict.kind}
    cells |= {"REASON": verdict.reason, "AGE": age(vm.created, now), "SIZE": vm.size}
    if is_wide():
        cells |= {"STATE": vm.state, "ACCOUNT": location.account, "REGION": location.region, "ZONE": vm.zone}
        cells["LOCK"] = lock
    return cells | {"WHY": verdict.message + (" (approved)" if finding.approved else "")}


def _count_kinds(assessment: Assessment) -> dict[str, int]:
    kinds = Counter(each.verdict.kind for each in assessment.findings.values())
    return {kind.value: kinds[kind] for kind in _KINDS}


def _breaker_cell(assessment: Assessment) -> str:
    breaker, parts = assessment.breaker, assessment.parts_breaker
    if not breaker:
        return ""
    cell = f"{'tripped' if breaker.tripped else 'clear'} ({breaker.suspects}/{breaker.total})"
    return f"{cell}, parts tripped ({parts.suspects}/{parts.total})" if parts and parts.tripped else cell


def _describe_vm(cluster: str, finding: Finding, lock: str) -> dict[str, Any]:
    vm, location = finding.vm, finding.binding.location
    return {
        "cluster": cluster,
        "providerID": vm.provider_id,
        "machine": vm.machine_name,
        "verdict": finding.verdict.kind.value,
        "reason": finding.verdict.reason.value,
        "message": finding.verdict.message,
        "unclaimed": finding.verdict.unclaimed,
        "size": vm.size,
        "created": format_time(_with_zone(vm.created)) if vm.created else "",
        "account": location.account,
        "region": location.region,
        "zone": vm.zone,
        "state": str(vm.state),
        "lock": lock,
        "partsOnly": vm.parts_only,
        "tags": dict(sorted(vm.tags.items())),
    }


def _describe_cluster(name: str, assessment: Assessment) -> dict[str, Any]:
    def describe(breaker: Breaker, message: str) -> dict[str, Any]:
        return {
            "tripped": breaker.tripped,
            "suspects": breaker.suspects,
            "vms": breaker.total,
            "message": message,
        }

    breaker, parts = assessment.breaker, assessment.parts_breaker
    return {
        "cluster": name,
        **_count_kinds(assessment),
        "unclaimed": sum(each.verdict.unclaimed for each in assessment.findings.values()),
        "breaker": breaker and describe(breaker, str(breaker)),
        "partsBreaker": parts and describe(parts, _explain_parts_breaker(parts) if parts.tripped else ""),
        "blocked": assessment.blocked,
    }
