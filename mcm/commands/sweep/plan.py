"""What a sweep is asked to do, what it intends to do, and what it did."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from mcm.driver import Resource, ResourceKind
from mcm.errors import Problem
from mcm.text import count

Progress = Callable[[int], object]
"""Is told how many more things are done. While the sweep waits for the cloud, that is 0."""


class Mode(StrEnum):
    STOP = "stop"
    DELETE = "delete"
    NOW = "now"
    UNDO = "undo"


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepRequest:
    mode: Mode = Mode.STOP
    wait: timedelta = timedelta(hours=24)
    leftovers: bool = False
    include: Set[str] = frozenset()
    dry_run: bool = False
    workers: int = 32
    timeout: float = 600
    """How long to wait for the cloud to finish what it has accepted."""


class Action(StrEnum):
    STOP = "stop"
    MARK = "mark"
    START = "start"
    UNMARK = "unmark"
    DELETE = "delete"
    WAIT = "wait"
    """It is to go, but this run has nothing to do for that."""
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
    kinds: tuple[str, ...]
    """The kinds of resource that were examined."""
    items: tuple[Item, ...]
    checked: tuple[str, ...] = ()
    """The witnesses that were asked whether the cluster is alive, and what each showed."""
    unchecked: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    """What was asked for and cannot be done yet."""
    due: datetime | None = None
    """When --delete can take all that still waits and is marked."""
    unmarked: bool = False
    """Whether --delete has found something that the first step has yet to mark."""

    @property
    def targets(self) -> list[Resource]:
        return [each.resource for each in self.items if each.action not in (Action.WAIT, Action.SPARE)]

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
    interrupted: bool = False


def describe_kind(kind: str) -> str:
    names: dict[str, str] = {
        ResourceKind.VM: "VM",
        ResourceKind.NIC: "NIC",
        ResourceKind.IP: "address",
        ResourceKind.NAT_GATEWAY: "NAT gateway",
        ResourceKind.VPC_ENDPOINT: "VPC endpoint",
    }
    return names.get(kind, kind.replace("-", " "))


def rank_kind(kind: str) -> tuple[int, str]:
    """Sorts the kinds as ResourceKind lists them, and a plugin's own after those."""
    known = list[str](ResourceKind)
    return known.index(kind) if kind in known else len(known), kind


def count_kinds(resources: Sequence[Resource]) -> str:
    """For example, `2 VMs, 1 disk`."""
    numbers = Counter(each.kind for each in resources)
    counts = (count(numbers[kind], describe_kind(kind)) for kind in sorted(numbers, key=rank_kind))
    return ", ".join(counts) or "0 VMs"


def list_ids(resources: Sequence[Resource], most: int = 5) -> str:
    return ", ".join(each.id for each in resources[:most]) + (", ..." if len(resources) > most else "")
