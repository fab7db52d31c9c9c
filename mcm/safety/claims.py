"""Which Machine claims a VM, and which Nodes are its own. It does no I/O."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, MutableMapping, Sequence, Set
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import NamedTuple, Self

from mcm.driver import VM
from mcm.model import CRASH_LOOP_BACK_OFF, RUNNING, Machine, Node, Snapshot, short_id


class Basis(StrEnum):
    """Why a Machine counts as a VM's. The values are those of the collector's reasons."""

    CLAIMED = "Claimed"
    CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"
    IN_FLIGHT = "InFlight"
    UNKNOWN_PROVIDER_ID = "UnknownProviderID"


class Claim(NamedTuple):
    machine: Machine
    basis: Basis
    cause: str


@dataclass(frozen=True, slots=True)
class _Machines:
    """An index of Machines. It is never changed; the maps are typed as mutable only for ChainMap."""

    by_id: MutableMapping[str, Machine]
    by_node: MutableMapping[str, Machine]
    by_name: MutableMapping[str, list[Machine]]
    unreadable: MutableMapping[str, Machine]

    @classmethod
    def index(
        cls, machines: Sequence[Machine], vm_id: Callable[[str], str | None], terminating: bool, *, own: bool
    ) -> Self:
        by_id, by_node, unreadable = {}, {}, {}
        by_name: dict[str, list[Machine]] = {}
        for machine in machines:
            if machine.terminating and not terminating:
                continue
            # A neighbour that merely shares the VM's name must not make it Superseded.
            if own or machine.phase == CRASH_LOOP_BACK_OFF or is_in_flight(machine):
                by_name.setdefault(machine.name.lower(), []).append(machine)
            if not machine.provider_id:
                by_node[machine.node_name.lower()] = machine
            elif found := vm_id(machine.provider_id):
                by_id[found] = machine
            else:  # another cloud's neighbour may well have a VM of this name
                unreadable[short_id(machine.provider_id) if own else _outline(machine.provider_id)] = machine
        by_name.pop("", None)
        by_node.pop("", None)
        return cls(by_id, by_node, by_name, unreadable)


@dataclass(frozen=True, slots=True)
class Claims:
    """A snapshot, indexed by one driver's reading of provider IDs so that a verdict takes constant time."""

    by_id: Mapping[str, Machine]
    by_node: Mapping[str, Machine]
    """The Machines that have no provider ID, by the name of their Node."""
    by_name: Mapping[str, Sequence[Machine]]
    unreadable: Mapping[str, Machine]
    """The Machines whose provider ID the driver cannot read, by its last part or by its outline."""
    node_names: Set[str]
    nodes_by_id: Mapping[str, Sequence[Node]]
    nodes_by_name: Mapping[str, Sequence[Node]]
    """The Nodes that have no readable provider ID."""

    @classmethod
    def index(
        cls, snapshot: Snapshot, vm_id: Callable[[str], str | None], *, terminating: bool = True
    ) -> Self:
        """Without `terminating`, the Machines that are being deleted are left out."""
        own = _Machines.index(snapshot.machines, vm_id, terminating, own=True)
        by_id, by_node, by_name, unreadable = own.by_id, own.by_node, own.by_name, own.unreadable
        for group in snapshot.neighbours:
            build = partial(_Machines.index, group.machines, vm_id, terminating, own=False)
            other = group.derive((vm_id, terminating), build)
            by_id, by_node = ChainMap(by_id, other.by_id), ChainMap(by_node, other.by_node)
            unreadable = ChainMap(unreadable, other.unreadable)
            in_both = {
                name: [*other.by_name[name], *by_name[name]] for name in by_name if name in other.by_name
            }
            by_name = ChainMap(in_both, by_name, other.by_name)
        nodes_by_id: dict[str, list[Node]] = defaultdict(list)
        nodes_by_name: dict[str, list[Node]] = defaultdict(list)
        for node in snapshot.nodes or ():
            found = vm_id(node.provider_id) if node.provider_id else None
            (nodes_by_id[found] if found else nodes_by_name[node.name.lower()]).append(node)
        node_names = {node.name.lower() for node in snapshot.nodes or ()}
        return cls(by_id, by_node, by_name, unreadable, node_names, nodes_by_id, nodes_by_name)

    def nodes_of(self, vm: VM, vm_id: str) -> tuple[Node, ...]:
        by_name = (node for name in vm.node_names for node in self.nodes_by_name.get(name.lower(), ()))
        return (*self.nodes_by_id.get(vm_id, ()), *by_name)

    def namesakes_of(self, vm: VM) -> list[Machine]:
        """The Machines that have one of this VM's names."""
        names = (vm.machine_name, *vm.other_names)
        return [machine for name in names for machine in self.by_name.get(name.lower(), ())]

    def claim_on(self, vm: VM, vm_id: str) -> Claim | None:
        """The Machine that refers to this VM, names its Node, or has a right to it by its name."""
        if machine := self.by_id.get(vm_id):
            return Claim(machine, Basis.CLAIMED, f"Machine {machine.name} refers to it")
        for name in (*vm.node_names, *(node.name for node in self.nodes_of(vm, vm_id))):
            if machine := self.by_node.get(name.lower()):
                return Claim(machine, Basis.CLAIMED, f"Machine {machine.name} names its Node {name.lower()}")
        namesakes = self.namesakes_of(vm)
        for machine in namesakes:
            if machine.phase == CRASH_LOOP_BACK_OFF:
                cause = f"Machine {machine.name} is in CrashLoopBackOff and may adopt it"
                return Claim(machine, Basis.CRASH_LOOP_BACK_OFF, cause)
        if in_flight := [each for each in namesakes if is_in_flight(each)]:
            machine, state = max(in_flight, key=lambda each: each.failed), "has not recorded its VM yet"
            if machine.failed:
                state = "failed before it recorded a VM; delete that Machine to release it"
            return Claim(machine, Basis.IN_FLIGHT, f"Machine {machine.name} {state}")
        # Parts whose ID is only their machine's name cannot be told from those of that Machine's own VM.
        if vm.parts_only and namesakes and vm_id.lower().endswith(f":{namesakes[0].name.lower()}"):
            return Claim(namesakes[0], Basis.CLAIMED, f"these are parts of Machine {namesakes[0].name}")
        return None

    def unreadable_claim_on(self, vm: VM) -> Claim | None:
        """A Machine that does not say clearly which VM it has, but has this VM's name or nearly its ID."""
        namesakes = self.namesakes_of(vm)
        doubtful = [each for each in namesakes if short_id(each.provider_id) in self.unreadable]
        doubtful += filter(
            None, map(self.unreadable.get, (short_id(vm.provider_id), _outline(vm.provider_id)))
        )
        for machine in (each for each in doubtful if each.provider_id):
            cause = f"the driver cannot read {machine.provider_id}, the provider ID of Machine {machine.name}"
            return Claim(machine, Basis.UNKNOWN_PROVIDER_ID, cause)
        for machine in namesakes:
            if not machine.provider_id and machine.node_name.lower() not in self.node_names:
                cause = (
                    f"Machine {machine.name} is Running, but has no provider ID and no Node to name its VM"
                )
                return Claim(machine, Basis.UNKNOWN_PROVIDER_ID, cause)
        return None


def _outline(provider_id: str) -> str:
    """The cloud and the last part of a provider ID."""
    return f"{provider_id.partition(':')[0].strip().lower()}/{short_id(provider_id)}"


def is_in_flight(machine: Machine) -> bool:
    """Whether a Machine may still be creating or adopting its VM."""
    return not machine.phase or (not machine.provider_id and machine.phase != RUNNING)
