"""What `mcm scan` prints."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import yaml

from mcm.cli.output import complain, say, table
from mcm.orphans.assessment import Assessment
from mcm.orphans.findings import Finding
from mcm.orphans.scan import ClusterProblems, ScanResult
from mcm.orphans.verdicts import Kind
from mcm.text import count, format_duration, format_time

_KINDS = (Kind.ORPHAN, Kind.HOLD, Kind.LEAVE)


def _findings(report: ScanResult) -> list[tuple[str, Finding]]:
    return [
        (name, each) for name, seen in report.assessments.items() for each in in_order(seen.findings.values())
    ]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda each: (_KINDS.index(each.verdict.kind), each.vm.machine_name, each.key)
    )


def print_document(report: ScanResult, format: str) -> None:
    def notes(found: ClusterProblems) -> list[dict[str, str]]:
        return [{"cluster": name, "object": each.object, "message": each.message} for name, each in found]

    document = {
        "vms": [_vm(name, finding) for name, finding in _findings(report)],
        "clusters": [_cluster(name, seen) for name, seen in report.assessments.items()],
        "errors": notes(report.errors),
        "warnings": notes(report.warnings),
        "skipped": [{"object": each.object, "message": each.message} for each in report.skipped],
    }
    if format == "json":
        print(json.dumps(document, indent=2))
    else:
        print(
            yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False), end=""
        )


def print_tables(report: ScanResult, *, everything: bool, fleet: bool) -> None:
    if fleet and report.assessments:
        errors = Counter(name for name, _ in report.errors)
        rows = [
            (name, len(seen.findings), *_totals(seen).values(), _breaker_state(seen), errors[name])
            for name, seen in report.assessments.items()
        ]
        table(("CLUSTER", "VMS", "ORPHANED", "HELD", "KEPT", "BREAKER", "ERRORS"), rows)
        say()
    findings = _findings(report)
    shown = [(name, each) for name, each in findings if everything or each.verdict.kind != Kind.LEAVE]
    if shown:
        header = ("CLUSTER", "VM", "MACHINE", "VERDICT", "REASON", "AGE", "SIZE", "WHY")
        rows_of_vms = [(name, *_row(each, report.assessments[name].now)) for name, each in shown]
        table(header[not fleet :], [row[not fleet :] for row in rows_of_vms])
        say()
    if report.assessments:
        kinds = Counter(each.verdict.kind for _, each in findings)
        summary = f"{count(len(findings), 'VM')}: {kinds[Kind.ORPHAN]} orphaned, "
        summary += f"{kinds[Kind.HOLD]} held, {kinds[Kind.LEAVE]} kept"
        summary += " (--all lists them)" if kinds[Kind.LEAVE] and not everything else ""
        say(summary + (f"; incomplete after {count(len(report.errors), 'error')}" if report.errors else ""))
    for name, seen in report.assessments.items():
        if seen.breaker and (seen.breaker.tripped or not fleet):
            say(f"{name}: {seen.breaker}" if fleet else str(seen.breaker))
    for each in report.skipped:
        say(f"Skipped {each}")


def print_notes(report: ScanResult) -> None:
    for level, notes in (("warning", report.warnings), ("error", report.errors)):
        for line in dict.fromkeys(str(problem) for _, problem in notes):
            complain(level, line)


def age(created: datetime | None, now: datetime) -> str:
    return format_duration((now - _aware(created)).total_seconds()) if created else ""


def _aware(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _row(finding: Finding, now: datetime) -> Sequence[str]:
    vm, verdict = finding.vm, finding.verdict
    why = verdict.message + (" (approved)" if finding.approved else "")
    return vm.provider_id, vm.machine_name, verdict.kind, verdict.reason, age(vm.created, now), vm.size, why


def _totals(seen: Assessment) -> dict[str, int]:
    kinds = Counter(each.verdict.kind for each in seen.findings.values())
    return {kind.value: kinds[kind] for kind in _KINDS}


def _breaker_state(seen: Assessment) -> str:
    breaker = seen.breaker
    return (
        f"{'tripped' if breaker.tripped else 'clear'} ({breaker.suspects}/{breaker.total})" if breaker else ""
    )


def _vm(cluster: str, finding: Finding) -> dict[str, str]:
    vm = finding.vm
    return {
        "cluster": cluster,
        "providerID": vm.provider_id,
        "machine": vm.machine_name,
        "verdict": finding.verdict.kind.value,
        "reason": finding.verdict.reason.value,
        "message": finding.verdict.message,
        "size": vm.size,
        "created": format_time(_aware(vm.created)) if vm.created else "",
    }


def _cluster(name: str, seen: Assessment) -> dict[str, Any]:
    breaker = seen.breaker and {
        "tripped": seen.breaker.tripped,
        "suspects": seen.breaker.suspects,
        "vms": seen.breaker.total,
        "message": str(seen.breaker),
    }
    return {"cluster": name, **_totals(seen), "breaker": breaker, "blocked": seen.blocked}
