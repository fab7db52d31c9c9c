"""The only state that workers share: the current rules, and each rule's results and metrics.

One lock covers all three, so a slow worker can bring back neither an outdated result nor a series of
a deleted rule.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mcm.readiness.evaluation import Outcome, Step
from mcm.readiness.rule import FINALIZER, Rule, RuleObject, read_rule
from mcm.runtime.metrics import MetricSet


@dataclass(slots=True)
class _Tally:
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
        self._tallies: dict[str, _Tally] = {}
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
            return tuple(tally.rule for tally in self._tallies.values())

    def set_rules(
        self, sources: Callable[[], Iterable[RuleObject]], nodes: Callable[[], Iterable[str]]
    ) -> bool:
        """Whether anything changed, so that every Node needs another look.

        Both are read under the lock: then the latest rules win, and no worker can have an older rule
        in hand for a Node that is not awaited.
        """
        with self._lock:
            live = sorted((read_rule(each) for each in sources() if not _done(each)), key=lambda r: r.name)
            if live == [tally.rule for tally in self._tallies.values()]:
                return False
            before, self._tallies = self._tallies, {}
            for rule in live:
                tally = before.pop(rule.uid, None)
                self._tallies[rule.uid] = (
                    tally if tally and tally.rule == rule else _Tally(rule, set(nodes()))
                )
            for gone in before.values():
                self._metrics.forget("rule", gone.rule.name)
            return True

    def record(
        self, node: str, rules: Sequence[Rule], outcomes: Mapping[str, Outcome], done: Sequence[Step] = ()
    ) -> list[str]:
        """Replaces all that is known of a Node. Returns the names of the rules whose status is affected."""
        affected = []
        with self._lock:
            for rule in rules:
                tally = self._tallies.get(rule.uid)
                if tally is None or tally.rule != rule:
                    continue
                if node in tally.awaited or tally.outcomes.get(node) != outcomes.get(rule.uid):
                    affected.append(rule.name)
                tally.awaited.discard(node)
                tally.outcomes.pop(node, None)
                if rule.uid in outcomes:
                    tally.outcomes[node] = outcomes[rule.uid]
            for step in done:
                if tally := self._tallies.get(step.rule_uid):
                    if step.action in ("add", "remove"):
                        self._changes.labels(tally.rule.name, step.action).inc()
                    elif step.action == "complete":
                        self._bootstraps.labels(tally.rule.name).inc()
        return affected

    def publish(self, rule: Rule) -> dict[str, Outcome] | None:
        """Sets a rule's gauges and returns its results by Node; None until every Node has been evaluated."""
        with self._lock:
            tally = self._tallies.get(rule.uid)
            if tally is None or tally.rule != rule or tally.awaited:
                return None
            all_of = tally.outcomes.values()
            tainted = [each.tainted for each in all_of if each.selected]
            self._nodes.labels(rule.name, "tainted").set(sum(tainted))
            self._nodes.labels(rule.name, "untainted").set(len(tainted) - sum(tainted))
            self._failed.labels(rule.name, "EvaluationError").set(sum(bool(each.error) for each in all_of))
            self._failed.labels(rule.name, "TaintConflict").set(sum(bool(each.rivals) for each in all_of))
            self._invalid.labels(rule.name).set(rule.spec is None)
            return dict(tally.outcomes)

    def is_written(self, rule: Rule, version: str, outcomes: Mapping[str, Outcome]) -> bool:
        with self._lock:
            tally = self._tallies.get(rule.uid)
            return tally is not None and tally.written == (version, outcomes)

    def set_written(self, rule: Rule, version: str, outcomes: Mapping[str, Outcome]) -> None:
        with self._lock:
            if (tally := self._tallies.get(rule.uid)) and tally.rule == rule:
                tally.written = (version, outcomes)

    def reported(self, rule: Rule) -> frozenset[str]:
        """The complaints about a rule that have had their Event."""
        with self._lock:
            return tally.reported if (tally := self._tallies.get(rule.uid)) else frozenset()

    def set_reported(self, rule: Rule, complaints: Iterable[str]) -> None:
        with self._lock:
            if tally := self._tallies.get(rule.uid):
                tally.reported = frozenset(complaints)


def _done(source: RuleObject) -> bool:
    return source.metadata.deletion_timestamp is not None and FINALIZER not in source.metadata.finalizers
