"""Which VMs should be locked, and which may be unlocked. It does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from mcm.api.orphan_vm import Keeps, OrphanVM, State
from mcm.driver import KEEP_TAG, Protection
from mcm.model import Binding, ListedVM, Machine, Neighbours, Snapshot
from mcm.safety.claims import Claims
from mcm.text import parse_time


class LockMode(StrEnum):
    ALL = "all"
    KEPT = "kept"


@dataclass(frozen=True, slots=True)
class _Index:
    live: Claims
    terminating: Claims


class ClusterState:
    """Machines and records at one moment, from the watches' caches or from a consistent read.

    Its methods raise Failure if a driver fails on a provider ID.
    """

    def __init__(self, snapshot: Snapshot, records: Iterable[OrphanVM], now: datetime) -> None:
        self.machines, self.records, self.now = snapshot.machines, tuple(records), now
        self._live = Snapshot(
            machines=tuple(each for each in snapshot.machines if not each.terminating),
            neighbours=tuple(
                Neighbours(each for each in group.machines if not each.terminating)
                for group in snapshot.neighbours
            ),
            nodes=snapshot.nodes,
        )
        self._terminating = Snapshot(
            machines=tuple(each for each in snapshot.machines if each.terminating), nodes=None
        )
        self._keeps = Keeps(self.records, now)
        self._quarantined = {each.key for each in self.records if each.quarantined}
        self._being_deleted = {
            each.key for each in self.records if each.status.state in (State.DELETING, State.DELETE_FAILED)
        }
        self._indexes: dict[tuple[str, str], _Index] = {}

    def terminating_machine(self, listed: ListedVM) -> Machine | None:
        """The cluster's own Machine that is being deleted, and whose VM this is."""
        claims = self._index(listed.binding).terminating
        machine = claims.owner_of(listed.vm, listed.key.vm_id)
        if machine is None:  # Gardener deletes by name whenever a Machine has no provider ID
            namesakes = claims.namesakes_of(listed.vm)
            return next((each for each in namesakes if not each.provider_id), None)
        return machine if not machine.provider_id or listed.key.vm_id in claims.by_id else None

    def live_machine(self, listed: ListedVM) -> Machine | None:
        """A Machine that is not being deleted, and that claims this VM or may do so."""
        claims = self._index(listed.binding).live
        namesakes = claims.namesakes_of(listed.vm)
        unreadable = (each for each in namesakes if each in claims.unreadable)
        return claims.owner_of(listed.vm, listed.key.vm_id) or next(unreadable, None)

    def keep_of(self, listed: ListedVM) -> OrphanVM | None:
        return self._keeps.covering(listed.key, listed.vm)

    def hold_on(self, listed: ListedVM) -> str:
        """Why the VM must stay locked whatever becomes of its Machine; empty if nothing says so."""
        if record := self.keep_of(listed):
            return f"it is kept in cluster {record.spec.cluster}"
        if listed.vm.protection is Protection.KEEP_TAG or KEEP_TAG in listed.vm.tags:
            return f"it has the tag {KEEP_TAG}"
        return "it is quarantined" if listed.key in self._quarantined else ""

    def cause_to_lock(self, listed: ListedVM, mode: LockMode) -> str:
        """Why the VM should have a lock; empty if none is to be set."""
        if listed.vm.deleting or self.terminating_machine(listed):
            return ""
        if mode is LockMode.ALL and not listed.vm.parts_only and (machine := self.live_machine(listed)):
            return f"Machine {machine.name} claims it"
        # The collector lifts the lock of a quarantined VM in order to delete it.
        if listed.key in self._being_deleted and not self.keep_of(listed):
            return ""
        return self.hold_on(listed)

    def obstacle_to_release(self, listed: ListedVM) -> str:
        """Why a terminating Machine's VM must stay locked; empty if it need not."""
        if machine := self.live_machine(listed):
            return f"Machine {machine.name}, which is not being deleted, claims it too"
        return self.hold_on(listed)

    def seconds_until_keeps_end(self) -> list[float]:
        ends = (parse_time(each.spec.keep_until) for each in self.records)
        return [(end - self.now).total_seconds() for end in ends if end and end > self.now]

    def _index(self, binding: Binding) -> _Index:
        scope = (binding.provider, binding.scope)
        if scope not in self._indexes:
            self._indexes[scope] = _Index(
                Claims.index(self._live, binding.vm_id), Claims.index(self._terminating, binding.vm_id)
            )
        return self._indexes[scope]
