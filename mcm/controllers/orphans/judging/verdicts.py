"""The table of verdicts: what one VM is, given the cluster's Machines and Nodes. It does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from mcm.driver import VM
from mcm.driver.last_look import describe_protection
from mcm.model import CRASH_LOOP_BACK_OFF, Node
from mcm.safety.claims import Claims, is_in_flight
from mcm.text import format_time

NODE_MEMORY = timedelta(hours=1)
"""How long a Node that was Ready still counts as live."""
KEPT_MESSAGE = "a person keeps it with `mcm keep`"


class Kind(StrEnum):
    LEAVE = "keep"
    """Something accounts for the VM, so mcm leaves it alone. Every other VM is a suspect."""
    HOLD = "hold"
    """Nothing claims the VM, but there is a reason for doubt."""
    ORPHAN = "orphan"


class Reason(StrEnum):
    """Ordered from the safest to the least safe."""

    CLAIMED = "Claimed"
    CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"
    IN_FLIGHT = "InFlight"
    PROTECTED = "Protected"
    OTHER_OWNER = "OtherOwner"
    DELETING = "Deleting"
    UNKNOWN_PROVIDER_ID = "UnknownProviderID"
    LIVE_NODE = "LiveNode"
    RESTARTED = "Restarted"
    LOOKALIKE = "Lookalike"
    MASS_DELETION = "MassDeletion"
    SUPERSEDED = "Superseded"
    NO_MACHINE = "NoMachine"

    @property
    def kind(self) -> Kind:
        return Kind.ORPHAN if self in _ORPHANS else Kind.HOLD if self in _HOLDS else Kind.LEAVE


OWNED = frozenset((Reason.CLAIMED, Reason.CRASH_LOOP_BACK_OFF, Reason.IN_FLIGHT))
_HOLDS = frozenset(
    (Reason.UNKNOWN_PROVIDER_ID, Reason.LIVE_NODE, Reason.RESTARTED, Reason.LOOKALIKE, Reason.MASS_DELETION)
)
_ORPHANS = frozenset((Reason.SUPERSEDED, Reason.NO_MACHINE))


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: Reason
    message: str
    unclaimed: bool = False
    """mcm leaves the VM alone although no Machine uses it or will, so a person should have a look."""

    @property
    def kind(self) -> Kind:
        return self.reason.kind


def judge(vm: VM, vm_id: str, claims: Claims, now: datetime, *, kept: bool, approved: bool) -> Verdict:
    """Return the first verdict that fits. `assessment.py` adds the holds that depend on other VMs."""
    if machine := claims.by_id.get(vm_id):
        return Verdict(Reason.CLAIMED, f"Machine {machine.name} refers to it")

    nodes = claims.nodes_of(vm, vm_id)
    for name in (*vm.node_names, *(node.name for node in nodes)):
        if machine := claims.by_node.get(name.lower()):
            return Verdict(Reason.CLAIMED, f"Machine {machine.name} names its Node {name.lower()}")

    namesakes = claims.namesakes_of(vm)
    its_machine = f"Machine {namesakes[-1].name}" if namesakes else ""
    if any(machine.phase == CRASH_LOOP_BACK_OFF for machine in namesakes):
        return Verdict(Reason.CRASH_LOOP_BACK_OFF, f"{its_machine} is in CrashLoopBackOff and may adopt it")
    if any(is_in_flight(machine) for machine in namesakes):
        if any(machine.failed for machine in namesakes):
            message = f"{its_machine} failed before it recorded a VM; delete that Machine to release it"
            return Verdict(Reason.IN_FLIGHT, message, unclaimed=True)
        return Verdict(Reason.IN_FLIGHT, f"{its_machine} has not recorded its VM yet")
    if kept:
        return Verdict(Reason.PROTECTED, KEPT_MESSAGE, unclaimed=True)
    if vm.protected:
        return Verdict(Reason.PROTECTED, f"it {describe_protection(vm)}", unclaimed=True)
    if vm.owner:
        return Verdict(Reason.OTHER_OWNER, f"it belongs to {vm.owner}", unclaimed=True)
    if vm.deleting:
        return Verdict(Reason.DELETING, "the cloud is deleting it")

    for machine in namesakes:
        if machine in claims.unreadable:
            message = f"the driver cannot read {machine.provider_id}, the provider ID of {its_machine}"
            return Verdict(Reason.UNKNOWN_PROVIDER_ID, message)
    for node in nodes:
        if (life := _sign_of_life(node, now)) and not (approved and node.cordoned):
            return Verdict(Reason.LIVE_NODE, f"no Machine claims it, but its Node {node.name} {life}")

    if namesakes:
        other = namesakes[0].provider_id
        return Verdict(Reason.SUPERSEDED, f"{its_machine} refers to {other or 'no VM, and is Running'}")
    return Verdict(Reason.NO_MACHINE, "no Machine refers to it or has its name")


def safest(verdicts: Iterable[Verdict]) -> Verdict:
    order = list(Reason)
    return min(verdicts, key=lambda verdict: order.index(verdict.reason))


def _sign_of_life(node: Node, now: datetime) -> str:
    """Why a Node counts as live; empty if it does not."""
    if node.ready:
        return "is Ready"
    if node.unready_since is None:
        return "does not say since when it is not Ready"
    if now - node.unready_since < NODE_MEMORY:
        return f"may have been Ready until {format_time(node.unready_since)}"
    return ""
