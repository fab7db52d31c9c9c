"""Evaluates the rules for one Node, and works out the patch that it needs. It does no I/O.

The patch that adds a taint also records the rule's claim on it in an annotation. The taint can then be
removed even if the Node was relabelled, or the rule deleted by force, while mcm was not watching. The
same taint on a Node that no rule ever selected is left alone.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from mcm.controllers.readiness.rule import TAINT_PREFIX, Rule, Spec, Taint
from mcm.kube.api import Meta, Wire

BOOTSTRAPPED = "readiness.k8s.io/bootstrap-completed-"
CLAIM = "safety.mcm.internal/readiness-taint-"

Action = Literal["add", "adopt", "remove", "disown", "complete"]


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""


class _NodeStatus(Wire, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class _NodeSpec(Wire, frozen=True):
    taints: tuple[Mapping[str, Any], ...] = ()
    """Undecoded, so that other people's taints are written back as they were."""


class Node(Wire, frozen=True):
    metadata: Meta
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """One rule's result for one Node."""

    selected: bool = True
    statuses: tuple[str | None, ...] = ()
    """The status of each of the rule's conditions, in order; None for one that the Node lacks."""
    holds: bool = False
    """Whether the rule wants the taint."""
    tainted: bool = False
    rivals: tuple[str, ...] = ()
    """Other rules that enforce the same taint on this Node."""
    error: str = ""


@dataclass(frozen=True, slots=True)
class Step:
    """One change that a patch makes for one rule."""

    action: Action
    rule_uid: str
    taint: str


@dataclass(frozen=True, slots=True)
class Leftover:
    """An unclaimed taint of a rule that no longer selects the Node."""

    node_uid: str
    rule_uid: str
    taint: str


@dataclass(frozen=True, slots=True)
class Plan:
    steps: tuple[Step, ...]
    patch: Mapping[str, Any]


def evaluate(node: Node, rules: Sequence[Rule]) -> dict[str, Outcome]:
    """Return the outcome of each rule that selects the Node, by the rule's UID."""
    selecting = [(rule, spec) for rule, spec in _selecting(node, rules) if not rule.deleting]
    outcomes = {}
    for rule, spec in selecting:
        outcomes[rule.uid] = _outcome(node, rule, spec)
        if rule.enforced:
            sharing = (other for other, its in selecting if its.taint.id == spec.taint.id and other.enforced)
            rivals = tuple(other.name for other in sharing if other is not rule)
            outcomes[rule.uid] = replace(outcomes[rule.uid], rivals=rivals)
    return outcomes


def left_behind(old: Node, new: Node, rules: Sequence[Rule]) -> frozenset[Leftover]:
    """Find the taints of rules that stopped selecting the Node before they had recorded their claim."""
    if old.metadata.labels == new.metadata.labels:
        return frozenset()
    unclaimed = _taint_ids(old) - set(_claims(old).values())
    return frozenset(
        Leftover(old.metadata.uid, rule.uid, spec.taint.id)
        for rule, spec in _selecting(old, rules)
        if spec.taint.id in unclaimed and not spec.dry_run and not rule.selector.matches(new.metadata.labels)
    )


def plan(node: Node, rules: Sequence[Rule], leftovers: Iterable[Leftover] = ()) -> Plan:
    """Work out the patch. A taint stays while any rule wants it, so a shared taint cannot flap."""
    present, claims = _taint_ids(node), _claims(node)
    held: dict[str, Taint] = {}
    wanted: dict[str, str] = {}
    released: dict[str, str] = {}
    annotations: dict[str, str | None] = {}
    steps = []
    for rule, spec in _selecting(node, rules):
        taint = spec.taint.id
        if spec.dry_run:
            continue
        if rule.enforced and _outcome(node, rule, spec).holds:
            held.setdefault(taint, spec.taint)
            wanted[rule.uid] = taint
            continue
        released.setdefault(taint, rule.uid)
        if rule.enforced and spec.bootstrap_only and not _bootstrapped(node, rule):
            annotations[BOOTSTRAPPED + rule.uid] = json.dumps({"rule-name": rule.name}, separators=(",", ":"))
            steps.append(Step("complete", rule.uid, taint))

    # A rule that was put into dry run, or is invalid, leaves its taints to any rule still in force.
    paused = {rule.uid for rule in rules if not rule.enforced and not rule.deleting}
    paused_claims = {uid: taint for uid, taint in claims.items() if uid in paused and taint in present}
    unrecorded = {each.rule_uid: each.taint for each in leftovers if each.node_uid == node.metadata.uid}
    for uid, taint in (unrecorded | claims).items():
        if taint not in paused_claims.values():
            released.setdefault(taint, uid)
    removed = {taint: uid for taint, uid in released.items() if taint in present and taint not in held}
    added = [taint for taint in held.values() if taint.id not in present]

    steps += [Step("remove", uid, taint) for taint, uid in removed.items()]
    for uid, taint in wanted.items():
        if taint not in present or claims.get(uid) != taint:
            annotations[CLAIM + uid] = taint
            steps.append(Step("adopt" if taint in present else "add", uid, taint))
    for uid, taint in claims.items():
        if uid not in wanted and (uid not in paused_claims or taint in removed):
            annotations[CLAIM + uid] = None
            steps.append(Step("disown", uid, taint))

    patch: dict[str, Any] = {"metadata": {"annotations": annotations}} if annotations else {}
    if added or removed:
        others = [taint for taint in node.spec.taints if _taint_id(taint) not in removed]
        patch["spec"] = {"taints": [*others, *map(msgspec.to_builtins, added)] or None}
    return Plan(tuple(steps), patch)


def _selecting(node: Node, rules: Sequence[Rule]) -> Iterator[tuple[Rule, Spec]]:
    return ((rule, rule.spec) for rule in rules if rule.spec and rule.selector.matches(node.metadata.labels))


def _outcome(node: Node, rule: Rule, spec: Spec) -> Outcome:
    # A Node may report any string, and a rule's status takes only these three.
    reported = {
        each.type: each.status if each.status in ("True", "False") else "Unknown"
        for each in reversed(node.status.conditions)
    }
    met = (
        reported.get(each.type, each.default_status or "Unknown") == each.required_status
        for each in spec.conditions
    )
    holds = not (any(met) if spec.condition_policy == "anyOf" else all(met))
    tainted = spec.taint.id in _taint_ids(node)
    if spec.bootstrap_only and _bootstrapped(node, rule):
        # The rule never adds its taint again. If the taint is there anyway and no other rule claims it,
        # it is removed once the conditions are met; otherwise it would stay for ever.
        others = {taint for uid, taint in _claims(node).items() if uid != rule.uid}
        holds = holds and tainted and (rule.uid in _claims(node) or spec.taint.id not in others)
    statuses = tuple(reported.get(each.type) for each in spec.conditions)
    return Outcome(statuses=statuses, holds=holds, tainted=tainted)


def _bootstrapped(node: Node, rule: Rule) -> bool:
    # Early releases of node-readiness-controller used the rule's name.
    return any(BOOTSTRAPPED + suffix in node.metadata.annotations for suffix in (rule.uid, rule.name))


def _claims(node: Node) -> dict[str, str]:
    # A kubelet may annotate its Node, and must not be able to remove other taints that way.
    return {
        key.removeprefix(CLAIM): taint
        for key, taint in node.metadata.annotations.items()
        if key.startswith(CLAIM) and taint.startswith(TAINT_PREFIX)
    }


def _taint_ids(node: Node) -> set[str]:
    return {_taint_id(taint) for taint in node.spec.taints}


def _taint_id(taint: Mapping[str, Any]) -> str:
    return f"{taint.get('key')}:{taint.get('effect')}"
