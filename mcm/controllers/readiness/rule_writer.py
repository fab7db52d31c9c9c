"""Writes a rule's finalizer, its status and the Events about it."""

from collections.abc import Mapping
from typing import Any

import msgspec
import structlog

from mcm.controllers.readiness.evaluation import Node, Outcome, plan
from mcm.controllers.readiness.results import Results
from mcm.controllers.readiness.rule import FINALIZER, Rule, RuleObject, read_rule
from mcm.controllers.readiness.status import conflict_message, status_patch
from mcm.errors import Problem
from mcm.kube.api import Client, NotFound
from mcm.kube.events import Events
from mcm.kube.resources import NODE_READINESS_RULES as RULES
from mcm.kube.resources import NODES
from mcm.kube.retry import retry_on_conflict
from mcm.runtime.clock import Clock
from mcm.text import format_time


class RuleWriter:
    """Calls for one rule must not overlap."""

    def __init__(
        self, client: Client, events: Events, results: Results, clock: Clock, *, dry_run: bool
    ) -> None:
        self._client, self._events, self._results, self._clock = client, events, results, clock
        self._dry_run = dry_run

    def reconcile(self, source: RuleObject) -> bool:
        """Return False if this must be called again even if nothing changes. `source` may be stale."""
        try:
            return retry_on_conflict(
                source, self._write, lambda: self._client.get(RULES, RuleObject, source.metadata.name)
            )
        except NotFound:
            return True

    def problems(self, rule: Rule) -> list[Problem]:
        warnings = _warnings(rule, self._results.publish(rule) or {})
        return [Problem(RULES.describe(rule.name), message) for message in warnings]

    def _write(self, source: RuleObject) -> bool:
        rule, finalizers = read_rule(source), source.metadata.finalizers
        version = source.metadata.resource_version
        outcomes = self._results.publish(rule)
        if outcomes is not None:
            self._report(rule, _warnings(rule, outcomes))
        if self._dry_run:
            return True
        if rule.spec and not rule.deleting and FINALIZER not in finalizers:
            version = self._set_finalizers(rule, [*finalizers, FINALIZER], version)
        if outcomes is None:
            return True
        if rule.deleting and not outcomes:
            if self._taints_remain(rule):
                return False
            self._set_finalizers(rule, [each for each in finalizers if each != FINALIZER], version)
            return True
        # Another release's CRD may drop a field of ours, and then the stored status never looks right.
        if self._results.is_written(rule, version, outcomes):
            return True
        stored: dict[str, Any] = msgspec.json.decode(source.status) or {}
        if patch := status_patch(rule, outcomes, stored, format_time(self._clock.now())):
            reply = self._client.patch(RULES, rule.name, {"status": patch}, version=version, status=True)
            self._results.set_written(rule, reply["metadata"]["resourceVersion"], outcomes)
        return True

    def _set_finalizers(self, rule: Rule, finalizers: list[str], version: str) -> str:
        reply = self._client.patch(
            RULES, rule.name, {"metadata": {"finalizers": finalizers}}, version=version
        )
        return str(reply.get("metadata", {}).get("resourceVersion", version))

    def _taints_remain(self, rule: Rule) -> bool:
        """Ask the API server, because the workers' cache may not show a taint that was just added."""
        rules = self._results.rules()
        nodes = self._client.list(NODES, Node).items
        return any(step.rule_uid == rule.uid for node in nodes for step in plan(node, rules).steps)

    def _report(self, rule: Rule, warnings: Mapping[str, str]) -> None:
        reported = set(self._results.reported(rule) & warnings.keys())
        for message, reason in warnings.items():
            if message not in reported:
                structlog.get_logger().warning("rule needs attention", rule=rule.name, error=message)
                if self._events.emit(RULES, rule.identity, reason, message, warning=True):
                    reported.add(message)
        self._results.set_reported(rule, reported)


def _warnings(rule: Rule, outcomes: Mapping[str, Outcome]) -> dict[str, str]:
    """Return each warning's message, with the reason for its Event."""
    if rule.deleting:
        return {}
    if rule.spec is None:
        return {rule.fault: "InvalidRule"}
    rivals = sorted({rival for each in outcomes.values() for rival in each.rivals})
    return {conflict_message(rule.spec, [rival]): "TaintConflict" for rival in rivals}
