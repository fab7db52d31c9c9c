"""What a sweep intends to do, and what it did."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from mcm.driver import Resource
from mcm.errors import Problem

Progress = Callable[[int], object]


class Action(StrEnum):
    STOP = "stop"
    START = "start"
    DELETE = "delete"
    WAIT = "wait"
    """The cloud is deleting it already."""
    SPARE = "spare"


@dataclass(frozen=True, slots=True)
class Item:
    """One of the cluster's resources, and what the sweep will do with it."""

    resource: Resource
    action: Action
    reason: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepPlan:
    cluster: str
    """The name in the cloud's marks, which a person must type."""
    aliases: tuple[str, ...] = ()
    """Other answers that confirm the sweep."""
    step: Action
    """STOP, START or DELETE."""
    searched: tuple[str, ...]
    """Each account, region and set of marks that was listed."""
    items: tuple[Item, ...]
    checked: tuple[str, ...] = ()
    """The witnesses that were asked whether the cluster is alive, and what each showed."""
    unchecked: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def targets(self) -> list[Resource]:
        return self.with_action(self.step)

    def with_action(self, *actions: Action) -> list[Resource]:
        return [each.resource for each in self.items if each.action in actions]

    def is_confirmed_by(self, answer: str) -> bool:
        return answer in (self.cluster, *self.aliases)


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepResult:
    plan: SweepPlan
    """The plan as it was carried out. It can spare more than the one that was confirmed."""
    done: frozenset[str] = frozenset()
    """The IDs whose change the cloud accepted."""
    failed: Mapping[str, str] = field(default_factory=dict)
    """Why a change failed, by ID. A target that is in neither was not attempted."""
    problems: tuple[Problem, ...] = ()
    """Empty only if a fresh listing shows that the plan is complete."""
