"""Works out how many Machines each MachineSet has, and how many it may have. It does no I/O.

The arithmetic is exactly Gardener's. If the two differed, each would undo the other's markers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from mcm.controllers.guards.overshoot_markers import Freezable
from mcm.errors import Failure, Problem
from mcm.kube.api import Meta, Wire
from mcm.kube.selectors import LabelSelector, Selector

S = TypeVar("S")

# Gardener reads any string as a percentage, with or without the sign.
_PERCENTAGE = re.compile(r"\+?([0-9]{1,10})%?")


class _TemplateMeta(Wire, frozen=True):
    labels: Mapping[str, str] | None = None


class _Template(Wire, frozen=True):
    metadata: _TemplateMeta = _TemplateMeta()


class _SetSpec(Wire, frozen=True):
    replicas: int = 0
    template: _Template = _Template()


class _Update(Wire, frozen=True):
    max_surge: int | str = 0


class _Strategy(Wire, frozen=True):
    rolling_update: _Update | None = None
    in_place_update: _Update | None = None


class _DeploymentSpec(Wire, frozen=True):
    replicas: int = 0
    strategy: _Strategy = _Strategy()


class _Selecting(Wire, frozen=True):
    selector: LabelSelector = LabelSelector()


@dataclass(frozen=True, slots=True)
class Load:
    """A MachineSet's number of Machines, and its limit."""

    machine_set: Freezable
    deployment: str
    """The name of the MachineDeployment that is frozen with the set, if there is one."""
    machines: int
    limit: int | None
    """The count at which it freezes; None if a malformed object leaves that unknown."""


def measure(
    machines: Iterable[Meta], sets: Iterable[Freezable], deployments: Sequence[Freezable], up: int
) -> tuple[list[Load], list[Problem]]:
    problems: list[Problem] = []
    owned: defaultdict[str, list[Mapping[str, str]]] = defaultdict(list)
    for machine in machines:
        for owner in machine.owner_references:
            owned[owner.name].append(machine.labels)

    selectors: dict[str, Selector] = {}
    limits: dict[str, int | None] = {each.metadata.name: None for each in deployments}
    for each in deployments:
        try:
            selectors[each.metadata.name] = _selector(each)
            limits[each.metadata.name] = _most_machines(each) + up
        except Failure as failure:
            problems.append(failure.problem)

    loads = []
    for each in sets:
        controller = next((owner for owner in each.metadata.owner_references if owner.controller), None)
        if controller and controller.kind == "MachineDeployment" and controller.name in limits:
            parent = deployment = controller.name
        else:
            parent = _selected_by(selectors, each)
            # Gardener takes the limit from any deployment that selects a set, but adopts only a free one.
            deployment = "" if controller else parent
        try:
            spec = _spec(each, _SetSpec)
            limit = limits[parent] if parent else 2 * _replicas(each, spec.replicas) + up
        except Failure as failure:
            problems.append(failure.problem)
            loads.append(Load(each, deployment, 0, None))
            continue
        wanted = (spec.template.metadata.labels or {}).items()
        number = sum(wanted <= labels.items() for labels in owned[each.metadata.name])
        loads.append(Load(each, deployment, number, limit))
    return loads, problems


def _selected_by(selectors: Mapping[str, Selector], machine_set: Freezable) -> str:
    labels = machine_set.metadata.labels
    matching = (name for name, each in selectors.items() if each.requirements and each.matches(labels))
    return min(matching, default="") if labels else ""


def _selector(deployment: Freezable) -> Selector:
    try:
        return Selector.of(_spec(deployment, _Selecting).selector)
    except ValueError as error:
        raise _malformed(deployment, f"spec.selector is invalid ({error})") from None


def _most_machines(deployment: Freezable) -> int:
    spec = _spec(deployment, _DeploymentSpec)
    replicas = _replicas(deployment, spec.replicas)
    update = spec.strategy.rolling_update or spec.strategy.in_place_update
    surge = update.max_surge if update else 0
    if isinstance(surge, int) and surge >= 0:
        return replicas + surge
    if isinstance(surge, str) and (match := _PERCENTAGE.fullmatch(surge)):
        return replicas + (replicas * int(match[1]) + 99) // 100
    raise _malformed(deployment, f"maxSurge {str(surge)[:40]!r} is neither a count nor a percentage")


def _replicas(target: Freezable, replicas: int) -> int:
    if replicas < 0:
        raise _malformed(target, "spec.replicas is negative")
    return replicas


def _spec(target: Freezable, into: type[S]) -> S:
    try:
        return msgspec.convert(target.spec or {}, into)
    except msgspec.ValidationError as error:
        raise _malformed(target, f"its spec cannot be decoded ({error})") from None


def _malformed(target: Freezable, cause: str) -> Failure:
    return Failure(str(target), f"{cause}; correct it so that its Machines can be checked for overshooting")
