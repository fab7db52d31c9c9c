"""What `mcm sweep` prints."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from mcm.cli.output import say, table
from mcm.commands.audit.prices import PriceList
from mcm.commands.sweep.plan import (
    Action,
    Item,
    Mode,
    SweepPlan,
    SweepRequest,
    SweepResult,
    count_kinds,
    rank_kind,
)
from mcm.driver import Resource, ResourceKind
from mcm.errors import Problem
from mcm.text import count, format_duration, format_time


@dataclass(slots=True)
class SweepReport:
    request: SweepRequest
    flags: Sequence[str]
    """Those that the command of the next step must repeat."""
    prices: PriceList | None = None

    def print_plan(self, plan: SweepPlan, now: datetime) -> None:
        if plan.items:
            header = "KIND", "ID", "NAME", "AGE", "SIZE", "USD/MONTH", "ACTION"
            table(header, [self._format_row(each, now) for each in _in_order(plan)])
        sections = {
            "Searched": plan.searched,
            "Examined": [", ".join(sorted(plan.kinds, key=rank_kind))],
            "Not examined": [", ".join(_list_unexamined(plan))],
            "Checked": plan.checked,
            "Not checked": plan.unchecked,
        }
        for label, lines in sections.items():
            for line in filter(None, lines):
                say(f"{label}: {line}")
        changes = [action for action in Action if action not in (Action.WAIT, Action.SPARE)]
        counts = [f"{count_kinds(found)} to {each}" for each in changes if (found := plan.with_action(each))]
        if waiting := plan.with_action(Action.WAIT):
            counts.append(f"{len(waiting)} to wait for")
        spared = len(plan.with_action(Action.SPARE))
        say(f"{', '.join(counts or [f'0 VMs to {plan.step}'])}, {spared} to spare.")
        for step, resources in _split_by_step(plan).items() if self.prices else ():
            unpriced = sum(self._cost(each) is None for each in resources)
            rest = f", and {count(unpriced, 'resource')} without a price" if unpriced else ""
            say(f"The step `{step}` saves {self._total(resources):,.2f} USD a month{rest}.")
        if not plan.items:
            say("Nothing matches. If you expected something, check the lines `Searched` and `Examined`.")

    def print_result(self, shown: SweepPlan, result: SweepResult) -> None:
        plan, confirmed = result.plan, {each.id for each in shown.targets}
        for each in plan.items:
            if each.resource.id in confirmed and each.action is Action.SPARE:
                say(f"Spared {each.resource.id} after all: {each.reason}")
        if result.problems or not plan.items:
            return
        if plan.step is Action.DELETE:
            say("A fresh listing shows that all but the spared resources of the examined kinds are gone.")
        elif plan.step is Action.START:
            say("Everything is as it was before the sweep.")
        elif _split_by_step(plan):
            say("All but the spared resources are marked, and their VMs are stopped.")
            say(f"To reverse that: {self._command(Mode.UNDO)}")

    def print_next(self, result: SweepResult) -> None:
        for when, command in self._list_next(result):
            say(f"{when}: {command}")

    def print_json(self, result: SweepResult | None, problems: Sequence[Problem]) -> None:
        """There is no `result` if the sweep was refused before it had a plan."""
        plan = result.plan if result else None
        steps = _split_by_step(plan) if plan and self.prices else {}
        document = {
            "cluster": plan and plan.cluster,
            "step": plan and plan.step,
            "dryRun": self.request.dry_run,
            "searched": plan.searched if plan else [],
            "examined": plan.kinds if plan else [],
            "notExamined": _list_unexamined(plan) if plan else [],
            "checked": plan.checked if plan else [],
            "notChecked": plan.unchecked if plan else [],
            "resources": [self._describe(each, result) for each in _in_order(result.plan)] if result else [],
            "monthlySavings": {step: self._total(resources) for step, resources in steps.items()},
            "dueAt": format_time(plan.due) if plan and plan.due else None,
            "nextCommand": next((command for _, command in self._list_next(result)), None)
            if result
            else None,
            "warnings": plan.warnings if plan else [],
            "errors": [{"object": each.object, "message": each.message} for each in problems],
        }
        print(json.dumps(document, indent=2), flush=True)

    def _list_next(self, result: SweepResult) -> list[tuple[str, str]]:
        """The commands that remain, each with when to run it."""
        plan, request, steps = result.plan, self.request, []
        if plan.step is Action.DELETE and plan.unmarked:
            steps.append(("Next", self._command(Mode.STOP)))
        elif plan.targets and (request.dry_run or result.problems):
            steps.append(("Next", self._command(request.mode)))
        if plan.due or (plan.step is Action.STOP and plan.targets) or plan.unmarked:
            wait = f"After {format_duration(request.wait.total_seconds())}"
            when = f"From {format_time(plan.due)}" if plan.due and not steps else wait
            steps.append((when, self._command(Mode.DELETE)))
        return steps

    def _command(self, mode: Mode) -> str:
        return shlex.join(["mcm", "sweep", *self.flags, *([] if mode is Mode.STOP else [f"--{mode}"])])

    def _cost(self, resource: Resource) -> float | None:
        return self.prices.monthly_cost(resource) if self.prices else None

    def _total(self, resources: Sequence[Resource]) -> float:
        return round(sum(self._cost(each) or 0 for each in resources), 2)

    def _format_row(self, item: Item, now: datetime) -> tuple[str, ...]:
        resource, cost = item.resource, self._cost(item.resource)
        age = format_duration((now - _aware(resource.created)).total_seconds()) if resource.created else ""
        action = f"{item.action}: {item.reason}" if item.reason else item.action
        price = "" if cost is None else f"{cost:,.2f}"
        return resource.kind, resource.id, resource.name, age, resource.size, price, action

    def _describe(self, item: Item, result: SweepResult) -> dict[str, object]:
        resource, id = item.resource, item.resource.id
        return {
            "id": id,
            "kind": resource.kind,
            "name": resource.name,
            "created": format_time(_aware(resource.created)) if resource.created else "",
            "monthlyCost": self._cost(resource),
            "action": item.action,
            "reason": item.reason,
            "result": "failed" if id in result.failed else "done" if id in result.done else "untouched",
            "error": result.failed.get(id, ""),
        }


def _split_by_step(plan: SweepPlan) -> dict[Action, list[Resource]]:
    """The resources that each remaining step takes off the bill."""
    stopping = plan.with_action(Action.STOP)
    steps = {Action.STOP: stopping, Action.DELETE: plan.with_action(Action.MARK, Action.DELETE, Action.WAIT)}
    return {step: resources for step, resources in steps.items() if resources or stopping}


def _list_unexamined(plan: SweepPlan) -> list[str]:
    return [kind for kind in ResourceKind if kind not in plan.kinds]


def _in_order(plan: SweepPlan) -> list[Item]:
    def rank(item: Item) -> tuple[object, ...]:
        return list(Action).index(item.action), rank_kind(item.resource.kind), item.resource.name

    return sorted(plan.items, key=rank)


def _aware(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)
