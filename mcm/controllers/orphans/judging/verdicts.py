"""The table of verdicts: what one VM is, given the cluster's Machines and Nodes. It does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from types import MappingProxyType

from mcm.driver import VM
from mcm.safety.claims import Claims
from mcm.safety.paths import APPROVED
from mcm.safety.vetoes import Objection, Veto, objections_to_vm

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
SUSPECT = _HOLDS | _ORPHANS
VETO_REASONS = MappingProxyType(
    {
        **dict.fromkeys((Veto.KEEP, Veto.KEEP_TAG, Veto.PROTECTION), Reason.PROTECTED),
        **dict.fromkeys((Veto.NODE, Veto.CORDONED_NODE), Reason.LIVE_NODE),
        Veto.OWNER: Reason.OTHER_OWNER,
    }
)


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
    """The verdict of the first veto. `assessment.py` adds the holds that depend on other VMs."""
    holds = [Objection(Veto.KEEP, KEPT_MESSAGE)] if kept else []
    for veto, cause, claim, _ in objections_to_vm(vm, vm_id, claims, now, holds):
        if approved and veto in APPROVED:
            continue
        reason = Reason(claim.basis) if claim else VETO_REASONS[veto]
        if reason.kind == Kind.LEAVE:
            if claim and claim.machine.infrastructure_only and reason == Reason.CLAIMED:
                cause = f"infrastructure machine {claim.machine.name} refers to it, but has no Machine"
                return Verdict(reason, cause, unclaimed=True)
            unclaimed = not claim or (reason == Reason.IN_FLIGHT and claim.machine.failed)
            return Verdict(reason, cause, unclaimed)
        if not vm.deleting:
            return Verdict(reason, cause)
    if vm.deleting:
        return Verdict(Reason.DELETING, "the cloud is deleting it")
    if namesakes := claims.namesakes_of(vm):
        other = namesakes[0].provider_id or f"the Node {namesakes[0].node_name}"
        return Verdict(Reason.SUPERSEDED, f"Machine {namesakes[0].name} refers to {other}")
    return Verdict(Reason.NO_MACHINE, "no Machine refers to it or has its name")


def safest(verdicts: Iterable[Verdict]) -> Verdict:
    order = list(Reason)
    return min(verdicts, key=lambda verdict: order.index(verdict.reason))
