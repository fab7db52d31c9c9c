"""Builds a rule's whole status from its results each time, so that nothing stale stays. It does no I/O."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

import msgspec

from mcm.controllers.readiness.evaluation import Outcome
from mcm.controllers.readiness.rule import Rule, Spec
from mcm.text import count

T = TypeVar("T")

# etcd takes 1.5 MiB an object, and managedFields repeat the keyed lists at up to 1.4 times their size.
_BYTES = 512 * 1024
_FAILED_BYTES = 64 * 1024
_APPLIED_BYTES = 256 * 1024
_MOST_ITEMS = 5000
_FIELDS = ("observedGeneration", "appliedNodes", "failedNodes", "nodeEvaluations", "dryRunResults")
_TIME = "lastEvaluationTime"


def status_patch(
    rule: Rule, outcomes: Mapping[str, Outcome], stored: Mapping[str, Any], now: str
) -> dict[str, Any]:
    """Return the status fields that differ from `stored`."""
    status: dict[str, Any] = {"observedGeneration": rule.generation}
    if rule.spec and rule.spec.dry_run and not rule.deleting:
        status["dryRunResults"] = _dry_run_results([each for each in outcomes.values() if each.selected])
    else:
        status |= _lists(rule, dict(sorted(outcomes.items())), now)
        for name in ("failedNodes", "nodeEvaluations"):
            _reuse_times(status[name], stored.get(name) or ())
    wanted = {name: status.get(name) or None for name in _FIELDS}
    return {name: value for name, value in wanted.items() if value != stored.get(name)}


def conflict_message(spec: Spec, rivals: Iterable[str]) -> str:
    return (
        f"taint {spec.taint.id} is also managed by rule {', '.join(rivals)} on the same Nodes, and stays "
        "while any of them wants it; give each rule its own taint key or its own Nodes"
    )


def _lists(rule: Rule, outcomes: Mapping[str, Outcome], now: str) -> dict[str, Any]:
    failed, failed_size = _fit(_failures(rule, outcomes, now), _FAILED_BYTES)
    fine = (name for name, each in outcomes.items() if each.selected and not each.error and not each.rivals)
    applied, applied_size = _fit(fine, _APPLIED_BYTES)
    evaluations, _ = _fit(_evaluations(rule, outcomes, now), _BYTES - failed_size - applied_size)
    return {"appliedNodes": applied, "failedNodes": failed, "nodeEvaluations": evaluations}


def _failures(rule: Rule, outcomes: Mapping[str, Outcome], now: str) -> Iterator[dict[str, Any]]:
    for name, each in sorted(outcomes.items(), key=lambda item: not item[1].error):
        if each.error:
            yield {"nodeName": name, "reason": "EvaluationError", "message": each.error[:1024], _TIME: now}
        elif each.rivals and rule.spec:
            message = conflict_message(rule.spec, each.rivals)[:1024]
            yield {"nodeName": name, "reason": "TaintConflict", "message": message, _TIME: now}


def _evaluations(rule: Rule, outcomes: Mapping[str, Outcome], now: str) -> Iterator[dict[str, Any]]:
    """List tainted Nodes first, so that they are still there if the list has to be cut."""
    for name, each in sorted(outcomes.items(), key=lambda item: not (item[1].tainted or item[1].holds)):
        if each.selected and rule.spec:
            results = [
                {
                    "type": condition.type,
                    "currentStatus": status or "Unknown",
                    "requiredStatus": condition.required_status,
                    "defaultStatus": condition.default_status or "Unknown",
                }
                for condition, status in zip(rule.spec.conditions, each.statuses, strict=True)
            ]
            taint = "Present" if each.tainted else "Absent"
            yield {"nodeName": name, "conditionResults": results, "taintStatus": taint, _TIME: now}


def _fit(entries: Iterable[T], limit: int) -> tuple[list[T], int]:
    fitting, used = [], 0
    for entry in islice(entries, _MOST_ITEMS):
        size = len(msgspec.json.encode(entry)) + 1
        if used + size > limit:
            break
        fitting.append(entry)
        used += size
    return fitting, used


def _reuse_times(entries: list[dict[str, Any]], stored: Iterable[Mapping[str, Any]]) -> None:
    """Give unchanged entries their stored time. Otherwise every evaluation would cause a write."""
    before = {each.get("nodeName"): each for each in stored}
    for entry in entries:
        old = before.get(entry["nodeName"], {})
        if _TIME in old and entry | {_TIME: old[_TIME]} == old:
            entry[_TIME] = old[_TIME]


def _dry_run_results(outcomes: list[Outcome]) -> dict[str, Any]:
    add = sum(each.holds and not each.tainted for each in outcomes)
    remove = sum(each.tainted and not each.holds for each in outcomes)
    risky = sum(None in each.statuses for each in outcomes)
    findings = (
        (add, f"would add {count(add, 'taint')}"),
        (remove, f"would remove {count(remove, 'taint')}"),
        (risky, f"conditions are missing on {count(risky, 'Node')}"),
    )
    return {
        "affectedNodes": len(outcomes),
        "taintsToAdd": add,
        "taintsToRemove": remove,
        "riskyOperations": risky,
        "summary": ", ".join(text for number, text in findings if number) or "No changes needed",
    }
