"""The only state that workers share: the current rules, and each rule's results and metrics.

One lock covers all three, so that a slow worker cannot bring back an outdated result, or a metric
series of a deleted rule.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mcm.controllers.readiness.evaluation import Outcome, Step
from mcm.controllers.readiness.rule import FINALIZER, Rule, RuleObject, read_rule
from mcm.runtime.metrics import MetricSet


@dataclass(slots=True)
class _RuleResults:
    rule: Rule
    awaited: set[str]
    """Nodes not yet evaluated against this version of the rule."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    reported: frozenset[str] = frozenset()
    written: tuple[str, Mapping[str, Outcome]] | None = None
    """The resource version that the last write of the status made, and the results in it."""


class Results:
    def __init__(self, metrics: MetricSet) -> None:
        self._metrics = metrics
        self._lock = threading.Lock()
        self._by_rule: dict[str, _RuleResults] = {}
        self._nodes = metrics.gauge(
            "readiness_nodes", "Nodes that a rule selects, by whether they have its taint.", ("rule", "state")
        )
        self._failed = metrics.gauge(
            "readiness_failed_nodes", "Nodes on which a rule cannot do its work.", ("rule", "reason")
        )
        self._invalid = metrics.gauge("readiness_rule_invalid", "1 if a rule is invalid.", ("rule",))
        self._changes = metrics.counter(
            "readiness_taint_changes_total", "Taints added and removed.", ("rule", "operation")
        )
        self._bootstraps = metrics.counter(
            "readiness_bootstraps_total", "Nodes that passed a bootstrap-only rule.", ("rule",)
        )

    def rules(self) -> tuple[Rule, ...]:
        with self._lock:
            return tuple(entry.rule for entry in self._by_rule.values())

    def set_rules(
        self, sources: Callable[[], Iterable[RuleObject]], nodes: Callable[[], Iterable[str]]
    ) -> bool:
        """Replace the rules, and return whether they changed. If so, every Node must be evaluated again.

        `sources` and `nodes` are called under the lock. The latest rules then always win, and any Node
        that a worker is evaluating against an older rule is awaited again.
        """
        with self._lock:
            live = sorted(
                (read_rule(each) for each in sources() if not _is_finalized(each)), key=lambda r: r.name
            )
            if live == [entry.rule for entry in self._by_rule.values()]:
                return False
            before, self._by_rule = self._by_rule, {}
            for rule in live:
                entry = before.pop(rule.uid, None)
                self._by_rule[rule.uid] = (
                    entry if entry and entry.rule == rule else _RuleResults(rule, set(nodes()))
                )
            for gone in before.values():
                self._metrics.forget("rule", gone.rule.name)
            return True

    def record(
        self, node: str, rules: Sequence[Rule], outcomes: Mapping[str, Outcome], done: Sequence[Step] = ()
    ) -> list[str]:
        """Replace a Node's results, and return the names of the rules whose status is affected."""
        affected = []
        with self._lock:
            for rule in rules:
                entry = self._by_rule.get(rule.uid)
                if entry is None or entry.rule != rule:
                    continue
                if node in entry.awaited or entry.outcomes.get(node) != outcomes.get(rule.uid):
                    affected.append(rule.name)
                entry.awaited.discard(node)
                entry.outcomes.pop(node, None)
                if rule.uid in outcomes:
                    entry.outcomes[node] = outcomes[rule.uid]
            for step in done:
                if entry := self._by_rule.get(step.rule_uid):
                    if step.action in ("add", "remove"):
                        self._changes.labels(entry.rule.name, step.action).inc()
                    elif step.action == "complete":
                        self._bootstraps.labels(entry.rule.name).inc()
        return affected

    def publish(self, rule: Rule) -> dict[str, Outcome] | None:
        """Set a rule's gauges and return its results by Node, or None until all Nodes are evaluated."""
        with self._lock:
            entry = self._by_rule.get(rule.uid)
            if entry is None or entry.rule != rule or entry.awaited:
                return None
            all_of = entry.outcomes.values()
            tainted = [each.tainted for each in all_of if each.selected]
            self._nodes.labels(rule.name, "tainted").set(sum(tainted))
            self._nodes.labels(rule.name, "untainted").set(len(tainted) - sum(tainted))
            self._failed.labels(rule.name, "EvaluationError").set(sum(bool(each.error) for each in all_of))
            self._failed.labels(rule.name, "TaintConflict").set(sum(bool(each.rivals) for each in all_of))
            self._invalid.labels(rule.name).set(rule.spec is None)
            return dict(entry.outcomes)

    def is_written(self, rule: Rule, version: str, outcomes: Mapping[str, Outcome]) -> bool:
        with self._lock:
            entry = self._by_rule.get(rule.uid)
            return entry is not None and entry.written == (version, outcomes)

    def set_written(self, rule: Rule, version: str, outcomes: Mapping[str, Outcome]) -> None:
        with self._lock:
            if (entry := self._by_rule.get(rule.uid)) and entry.rule == rule:
                entry.written = (version, outcomes)

    def reported(self, rule: Rule) -> frozenset[str]:
        """The warnings about a rule for which an Event has been recorded."""
        with self._lock:
            return entry.reported if (entry := self._by_rule.get(rule.uid)) else frozenset()

    def set_reported(self, rule: Rule, warnings: Iterable[str]) -> None:
        with self._lock:
            if entry := self._by_rule.get(rule.uid):
                entry.reported = frozenset(warnings)


def _is_finalized(source: RuleObject) -> bool:
    return source.metadata.deletion_timestamp is not None and FINALIZER not in source.metadata.finalizers
