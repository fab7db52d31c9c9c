"""What `mcm sweep` prints."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from mcm.cli.output import say, table
from mcm.commands.sweep.changes import count_items
from mcm.commands.sweep.plan import Action, Item, SweepPlan, SweepResult
from mcm.driver import Resource, ResourceKind
from mcm.errors import Problem
from mcm.text import format_duration, format_time


def print_plan(plan: SweepPlan, now: datetime) -> None:
    rows = [
        (r.kind, r.id, r.name, _age(r, now), r.size, _describe_action(each))
        for each in _in_order(plan)
        for r in [each.resource]
    ]
    if rows:
        table(("KIND", "ID", "NAME", "AGE", "SIZE", "ACTION"), rows)
    for label, lines in (
        ("Searched", plan.searched),
        ("Checked", plan.checked),
        ("Not checked", plan.unchecked),
    ):
        for line in lines:
            say(f"{label}: {line}")
    spared = sum(each.action is Action.SPARE for each in plan.items)
    say(f"{count_items(plan.targets)} to {plan.step}, {spared} to spare.")


def print_result(shown: SweepPlan, result: SweepResult) -> None:
    confirmed = {each.id for each in shown.targets}
    for each in result.plan.items:
        if each.resource.id in confirmed and each.action is Action.SPARE:
            say(f"Spared {each.resource.id} after all: {each.reason}")
    if result.problems:
        return
    if not shown.items:
        say("Nothing matches. If you expected something, check the line `Searched` above.")
    elif shown.step is Action.DELETE:
        say("A fresh listing shows that all but the spared resources are gone.")
    elif shown.step is Action.START:
        say("All but the spared VMs are as they were before they were stopped.")
    else:
        say("All but the spared VMs are stopped. Wait long enough for somebody to miss them.")
        say("Then delete them by running the sweep again (without --stop), or start them with --undo.")


def print_json(result: SweepResult | None, problems: Sequence[Problem], *, dry_run: bool) -> None:
    """There is no `result` if the sweep was refused before it had a plan."""
    plan = result.plan if result else None
    document = {
        "cluster": plan and plan.cluster,
        "step": plan and plan.step,
        "dryRun": dry_run,
        "searched": plan.searched if plan else [],
        "checked": plan.checked if plan else [],
        "notChecked": plan.unchecked if plan else [],
        "resources": [_describe_item(each, result) for each in _in_order(result.plan)] if result else [],
        "warnings": plan.warnings if plan else [],
        "errors": [{"object": each.object, "message": each.message} for each in problems],
    }
    print(json.dumps(document, indent=2), flush=True)


def _describe_item(planned: Item, result: SweepResult) -> dict[str, str]:
    item = planned.resource
    outcome = "done" if item.id in result.done else "failed" if item.id in result.failed else "untouched"
    return {
        "id": item.id,
        "kind": item.kind,
        "name": item.name,
        "created": format_time(_aware(item.created)) if item.created else "",
        "action": planned.action,
        "reason": planned.reason,
        "result": outcome,
        "error": result.failed.get(item.id, ""),
    }


def _in_order(plan: SweepPlan) -> list[Item]:
    actions, kinds = list(Action), list[str](ResourceKind)
    return sorted(
        plan.items, key=lambda i: (actions.index(i.action), kinds.index(i.resource.kind), i.resource.name)
    )


def _describe_action(item: Item) -> str:
    return f"{item.action}: {item.reason}" if item.reason else item.action


def _age(item: Resource, now: datetime) -> str:
    return format_duration((now - _aware(item.created)).total_seconds()) if item.created else ""


def _aware(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)
