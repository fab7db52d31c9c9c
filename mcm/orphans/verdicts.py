"""Who owns a VM. Pure: everything it knows is passed in."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Self

from mcm.driver import KEEP_TAG, VM
from mcm.model import CRASH_LOOP_BACK_OFF, RUNNING, Machine, Node, Snapshot
from mcm.text import format_time

NODE_MEMORY = timedelta(hours=1)
"""How long a Node that was Ready still counts as live."""


class Reason(StrEnum):
    """From the safest to the least safe."""

    CLAIMED = "Claimed"
    CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"
    IN_FLIGHT = "InFlight"
    PROTECTED = "Protected"
    OTHER_OWNER = "OtherOwner"
    DELETING = "Deleting"
    UNKNOWN_PROVIDER_ID = "UnknownProviderID"
    LIVE_NODE = "LiveNode"
    MASS_DELETION = "MassDeletion"
    SUPERSEDED = "Superseded"
    NO_MACHINE = "NoMachine"


KEEP, HOLD, ORPHAN = "keep", "hold", "orphan"
OWNED = frozenset((Reason.CLAIMED, Reason.CRASH_LOOP_BACK_OFF, Reason.IN_FLIGHT))
_HOLDS = frozenset((Reason.UNKNOWN_PROVIDER_ID, Reason.LIVE_NODE, Reason.MASS_DELETION))
_ORPHANS = frozenset((Reason.SUPERSEDED, Reason.NO_MACHINE))


def kind_of(reason: Reason) -> str:
    return ORPHAN if reason in _ORPHANS else HOLD if reason in _HOLDS else KEEP


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: Reason
    message: str

    @property
    def kind(self) -> str:
        return kind_of(self.reason)


@dataclass(frozen=True, slots=True)
class Claims:
    """A snapshot indexed by one driver's reading of provider IDs, so that a verdict takes constant time."""

    by_id: Mapping[str, Machine]
    by_node: Mapping[str, Machine]
    by_name: Mapping[str, Sequence[Machine]]
    unreadable: frozenset[Machine]
    nodes_by_id: Mapping[str, Sequence[Node]]
    nodes_by_name: Mapping[str, Sequence[Node]]

    @classmethod
    def index(cls, snapshot: Snapshot, vm_id: Callable[[str], str | None]) -> Self:
        by_id, by_node, unreadable = {}, {}, set()
        by_name: dict[str, list[Machine]] = defaultdict(list)
        for machine in snapshot.neighbours:
            if machine.provider_id and (found := vm_id(machine.provider_id)):
                by_id[found] = machine
            if machine.phase == CRASH_LOOP_BACK_OFF or _in_flight(machine):
                by_name[machine.name.lower()].append(machine)
        for machine in snapshot.machines:
            by_name[machine.name.lower()].append(machine)
            if not machine.provider_id:
                if machine.node_name:
                    by_node[machine.node_name.lower()] = machine
            elif found := vm_id(machine.provider_id):
                by_id[found] = machine
            else:
                unreadable.add(machine)
        nodes_by_id: dict[str, list[Node]] = defaultdict(list)
        nodes_by_name: dict[str, list[Node]] = defaultdict(list)
        for node in snapshot.nodes or ():
            found = vm_id(node.provider_id) if node.provider_id else None
            (nodes_by_id[found] if found else nodes_by_name[node.name.lower()]).append(node)
        by_name.pop("", None)
        return cls(by_id, by_node, by_name, frozenset(unreadable), nodes_by_id, nodes_by_name)


def judge(vm: VM, vm_id: str, claims: Claims, now: datetime, *, spared: bool, approved: bool) -> Verdict:
    """The first row that fits. MassDeletion is missing: it takes all of the cluster's verdicts."""
    if machine := claims.by_id.get(vm_id):
        return Verdict(Reason.CLAIMED, f"Machine {machine.name} refers to it")

    node_names = [name.lower() for name in vm.node_names]
    nodes = [*claims.nodes_by_id.get(vm_id, ())]
    nodes += [node for name in node_names for node in claims.nodes_by_name.get(name, ())]
    for name in (*node_names, *(node.name.lower() for node in nodes)):
        if machine := claims.by_node.get(name):
            return Verdict(Reason.CLAIMED, f"Machine {machine.name} names its Node {name}")

    namesakes = claims.by_name.get(vm.machine_name.lower(), ())
    its_machine = f"Machine {vm.machine_name}"
    if any(machine.phase == CRASH_LOOP_BACK_OFF for machine in namesakes):
        return Verdict(Reason.CRASH_LOOP_BACK_OFF, f"{its_machine} is in CrashLoopBackOff and may adopt it")
    if any(_in_flight(machine) for machine in namesakes):
        return Verdict(Reason.IN_FLIGHT, f"{its_machine} has not recorded its VM yet")
    if spared:
        return Verdict(Reason.PROTECTED, "spared with `mcm keep`")
    if vm.protected:
        return Verdict(Reason.PROTECTED, f"it has {KEEP_TAG} or deletion protection, or is not a worker")
    if vm.owner:
        return Verdict(Reason.OTHER_OWNER, f"it belongs to {vm.owner}")
    if vm.deleting:
        return Verdict(Reason.DELETING, "the cloud is deleting it")

    for machine in namesakes:
        if machine in claims.unreadable:
            message = f"the driver cannot read {machine.provider_id}, the provider ID of {its_machine}"
            return Verdict(Reason.UNKNOWN_PROVIDER_ID, message)
    for node in nodes:
        if (life := _life(node, now)) and not (approved and node.cordoned):
            return Verdict(Reason.LIVE_NODE, f"no Machine claims it, but its Node {node.name} {life}")

    if namesakes:
        other = namesakes[0].provider_id
        return Verdict(Reason.SUPERSEDED, f"{its_machine} refers to {other or 'no VM, and is Running'}")
    return Verdict(Reason.NO_MACHINE, "no Machine refers to it or has its name")


def safest(verdicts: Iterable[Verdict]) -> Verdict:
    order = list(Reason)
    return min(verdicts, key=lambda verdict: order.index(verdict.reason))


def _in_flight(machine: Machine) -> bool:
    return not machine.phase or (not machine.provider_id and machine.phase != RUNNING)


def _life(node: Node, now: datetime) -> str:
    if node.ready:
        return "is Ready"
    if node.unready_since is None:
        return "does not say since when it is not Ready"
    if now - node.unready_since < NODE_MEMORY:
        return f"may have been Ready until {format_time(node.unready_since)}"
    return ""
