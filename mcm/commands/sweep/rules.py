"""Decides what a sweep does with each of one cluster's resources. Does no I/O."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from types import MappingProxyType

from mcm.commands.sweep.marks import Mark, Phase
from mcm.commands.sweep.plan import Action
from mcm.driver import SWEEP_TAG, PowerState, Resource, ResourceKind, Role
from mcm.text import format_duration

Choice = tuple[Action, str]
"""An action and the reason for it."""


class Mode(StrEnum):
    TWO_STEPS = "two-steps"
    STOP = "stop"
    NOW = "now"
    UNDO = "undo"


OPTIONAL_ROLES = MappingProxyType(
    {"control-plane": Role.CONTROL_PLANE, "bastion": Role.BASTION, "volumes": Role.VOLUME}
)
"""The roles that are spared unless `--include` names them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepRequest:
    mode: Mode = Mode.TWO_STEPS
    leftovers: bool = False
    include: Set[Role] = frozenset()


def find_users(listed: Sequence[Resource]) -> dict[str, set[str]]:
    """The IDs of what must go before each resource can."""
    users = defaultdict(set, {each.id: set(each.attached_to) for each in listed})
    # A load balancer's own NIC goes with it, so an address on that NIC waits for the load balancer.
    balancers = {each.id for each in listed if each.kind == ResourceKind.LOAD_BALANCER}
    for_balancers = {
        each.id: each.attached_to
        for each in listed
        if each.kind == ResourceKind.NIC and each.attached_to and balancers.issuperset(each.attached_to)
        if each.owner
    }
    for each in listed:
        for nic in for_balancers.keys() & each.attached_to:
            users[each.id] = users[each.id] - {nic} | set(for_balancers[nic])
        for part in each.parts:
            users[part].add(each.id)
    return dict(users)


def choose_actions(
    resources: Sequence[Resource],
    users: Mapping[str, Set[str]],
    request: SweepRequest,
    find_objection: Callable[[Resource], str],
    now: datetime,
) -> tuple[Action, dict[str, Choice]]:
    """Return the step that this run takes, and a choice for each of the cluster's resources by ID."""
    vms = [each for each in resources if each.kind == ResourceKind.VM]
    if request.mode is Mode.UNDO:
        return Action.START, {vm.id: _choose_undo(vm) for vm in vms}
    choices: dict[str, Choice] = {}
    for each in resources:
        if objection := find_objection(each) or _find_missing_flag(each, request):
            choices[each.id] = Action.SPARE, objection
        elif each.deleting:
            choices[each.id] = Action.WAIT, "the cloud is deleting it"
    manager = next((vm.owner for vm in vms if vm.owner and vm.state is not PowerState.STOPPED), "")
    vms = [vm for vm in vms if vm.id not in choices]
    first_run = request.mode is Mode.TWO_STEPS and any(map(_needs_stop, vms))
    step = Action.STOP if first_run or request.mode is Mode.STOP else Action.DELETE
    choices |= {vm.id: _choose_for_vm(vm, step, request.mode, now) for vm in vms}
    choices |= _choose_for_others(resources, users, choices, request.leftovers)
    if step is Action.STOP:
        choices = _spare_deletions(choices, "it goes in the run that deletes the VMs")
    elif manager and not vms and request.mode is Mode.TWO_STEPS:
        # The cluster may be alive, and no first run has stopped anything that would have shown that.
        choices = _spare_deletions(choices, f"{manager} still runs a VM; --now deletes this anyway")
    return step, choices


def _spare_deletions(choices: Mapping[str, Choice], reason: str) -> dict[str, Choice]:
    return {id: (Action.SPARE, reason) if each[0] is Action.DELETE else each for id, each in choices.items()}


def _find_missing_flag(resource: Resource, request: SweepRequest) -> str:
    for name, role in OPTIONAL_ROLES.items():
        if resource.role is role and role not in request.include:
            return f"its role is {role}; --include={name} adds it"
    return ""


def _needs_stop(vm: Resource) -> bool:
    mark = Mark.read(vm)
    if mark is None or vm.state is PowerState.STOPPING:
        return True
    return mark.phase is Phase.STOPPING and vm.state is not PowerState.STOPPED


def _choose_for_vm(vm: Resource, step: Action, mode: Mode, now: datetime) -> Choice:
    mark = Mark.read(vm)
    if not vm.can_be_marked and mode is not Mode.NOW:
        return Action.SPARE, "it cannot be marked; --now deletes it"
    if mark is None or mode is Mode.STOP or _needs_stop(vm):
        return step, ""
    if vm.state is PowerState.STOPPED:
        wait = format_duration(max(0, now.timestamp() - mark.census.time))
        return step, f"the first run was {wait} ago"
    if mark.phase is not Phase.UNSTOPPABLE:
        return Action.SPARE, "somebody has started it since the sweep stopped it; --stop stops it again"
    return (step, "") if mode is Mode.NOW else (Action.SPARE, "the cloud cannot stop it; --now deletes it")


def _choose_undo(vm: Resource) -> Choice:
    if SWEEP_TAG not in vm.tags or vm.deleting:
        return Action.SPARE, "the cloud is deleting it" if vm.deleting else "no sweep has stopped it"
    return Action.START, "" if was_stopped_by_sweep(vm) else f"it only loses the tag {SWEEP_TAG}"


def was_stopped_by_sweep(vm: Resource) -> bool:
    mark = Mark.read(vm)
    return mark is not None and mark.phase in (Phase.STOPPING, Phase.STOPPED)


def _choose_for_others(
    resources: Sequence[Resource], users: Mapping[str, Set[str]], made: Mapping[str, Choice], leftovers: bool
) -> dict[str, Choice]:
    """A disk, NIC, address or load balancer goes only if everything that uses it goes."""
    going = {id for id, (action, _) in made.items() if action is not Action.SPARE}
    parts = {part for each in resources for part in each.parts}
    undecided = [each.id for each in resources if each.id not in made]
    eligible = {id for id in undecided if leftovers or id in parts}
    while free := {id for id in eligible - going if users[id] <= going}:
        going |= free
    choices: dict[str, Choice] = {}
    for id in undecided:
        if id in going:
            choices[id] = Action.DELETE, "with its VM" if id in parts else ""
        elif id in eligible:
            choices[id] = Action.SPARE, f"it is attached to {min(users[id] - going)}, which stays"
        else:
            choices[id] = Action.SPARE, "it is a leftover; --leftovers adds it"
    return choices
