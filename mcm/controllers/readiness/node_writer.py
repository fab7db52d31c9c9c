"""Applies all rules to one Node, in one patch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import structlog

from mcm.controllers.readiness.evaluation import Leftover, Node, Outcome, Step, evaluate, left_behind, plan
from mcm.controllers.readiness.results import Results
from mcm.controllers.readiness.rule import Rule
from mcm.errors import Failure
from mcm.kube.api import Client, Identity, NotFound
from mcm.kube.events import Events
from mcm.kube.resources import NODES
from mcm.kube.retry import retry_on_conflict


class NodeWriter:
    """Calls for one Node must not overlap.

    `on_stale_status` is called with the name of each rule whose status has become out of date.
    `defer` is given the work that may wait, which is the writing of Events.
    """

    def __init__(
        self,
        client: Client,
        events: Events,
        results: Results,
        on_stale_status: Callable[[str], None],
        defer: Callable[[Callable[[], object]], object],
        *,
        dry_run: bool,
    ) -> None:
        self._client, self._events, self._results = client, events, results
        self._on_stale_status, self._defer, self._dry_run = on_stale_status, defer, dry_run
        self._previewed: dict[str, tuple[Step, ...]] = {}

    def reconcile(self, name: str, node: Node | None, leftovers: frozenset[Leftover] = frozenset()) -> None:
        """`node` is None if it is gone. It may be stale, because the write is conditional on its version."""
        rules = self._results.rules()
        if self._dry_run:
            self._preview(name, plan(node, rules, leftovers).steps if node else (), rules)
        elif node:
            try:
                return self._enforce(node, rules, leftovers)
            except NotFound:
                node = None
        self._record(name, rules, evaluate(node, rules) if node else {})

    def _enforce(self, node: Node, rules: Sequence[Rule], leftovers: frozenset[Leftover]) -> None:
        name, intent = node.metadata.name, plan(node, rules, leftovers)

        def write(current: Node) -> Node:
            if not intent.patch:
                return current
            version = current.metadata.resource_version
            return msgspec.convert(self._client.patch(NODES, name, intent.patch, version=version), Node)

        def plan_again() -> Node:
            nonlocal node, leftovers, intent
            stale, node = node, self._client.get(NODES, Node, name)
            leftovers |= left_behind(stale, node, rules)
            intent = plan(node, rules, leftovers)
            return node

        try:
            node = retry_on_conflict(node, write, plan_again)
        except NotFound:
            raise
        except Failure as failure:
            outcomes = evaluate(node, rules)
            for step in intent.steps:
                outcome = outcomes.get(step.rule_uid, Outcome(selected=False))
                outcomes[step.rule_uid] = replace(outcome, error=str(failure))
            self._record(name, rules, outcomes)
            raise
        self._record(name, rules, evaluate(node, rules), intent.steps)
        for step in intent.steps:
            self._announce(node, step, _rule_name(step, rules))

    def _record(
        self, name: str, rules: Sequence[Rule], outcomes: dict[str, Outcome], done: Sequence[Step] = ()
    ) -> None:
        for rule in self._results.record(name, rules, outcomes, done):
            self._on_stale_status(rule)

    def _announce(self, node: Node, step: Step, rule: str) -> None:
        if past := {"add": "added", "adopt": "adopted", "remove": "removed"}.get(step.action):
            structlog.get_logger().info(f"taint {past}", node=node.metadata.name, taint=step.taint, rule=rule)
            message = f"Taint {step.taint} {past} for rule {rule}"
            about = Identity(node.metadata.name, uid=node.metadata.uid)
            self._defer(partial(self._events.emit, NODES, about, f"Taint{past.title()}", message))

    def _preview(self, name: str, steps: tuple[Step, ...], rules: Sequence[Rule]) -> None:
        """Log what a dry run would change. Each change is logged once, not at every heartbeat."""
        logged = self._previewed.pop(name, ())
        if steps:
            self._previewed[name] = steps
        for step in steps:
            if step not in logged and step.action in ("add", "remove"):
                structlog.get_logger().info(
                    f"dry run: would {step.action} taint",
                    node=name,
                    taint=step.taint,
                    rule=_rule_name(step, rules),
                )


def _rule_name(step: Step, rules: Sequence[Rule]) -> str:
    return next((rule.name for rule in rules if rule.uid == step.rule_uid), f"{step.rule_uid} (deleted)")
