"""Which VMs should be locked, and whose Machine is being deleted. It does no I/O."""

from dataclasses import replace
from enum import StrEnum

from mcm.api.orphan_vm import State
from mcm.model import ListedVM, Machine, Snapshot
from mcm.safety.paths import RELEASE, RELEASE_AFTER_KEEP
from mcm.safety.vetoes import Evidence, Veto
from mcm.text import parse_time


class LockMode(StrEnum):
    ALL = "all"
    KEPT = "kept"


class ClusterState:
    """Machines and records at one moment, from the watches' caches or from a consistent read.

    Its methods raise Failure if a driver fails on a provider ID.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        leaving = tuple(each for each in evidence.snapshot.machines if each.terminating)
        self._terminating = replace(evidence, snapshot=Snapshot(machines=leaving, nodes=None))
        self._being_deleted = {
            each.key
            for each in evidence.records
            if each.status.state in (State.DELETING, State.DELETE_FAILED)
        }

    def terminating_machine(self, listed: ListedVM) -> Machine | None:
        """The cluster's own Machine that is being deleted, and whose VM this is."""
        claims = self._terminating.claims(listed.binding.vm_id)
        if claim := claims.claim_on(listed.vm, listed.key.vm_id):
            return (
                claim.machine if not claim.machine.provider_id or listed.key.vm_id in claims.by_id else None
            )
        # Gardener deletes by name whenever a Machine has no provider ID.
        return next((each for each in claims.namesakes_of(listed.vm) if not each.provider_id), None)

    def cause_to_lock(self, listed: ListedVM, mode: LockMode) -> str:
        """Why the VM should have a lock, which is whatever would veto its release; empty if none is due."""
        if listed.vm.deleting or self.terminating_machine(listed):
            return ""
        path = RELEASE if mode is LockMode.ALL and not listed.vm.parts_only else RELEASE_AFTER_KEEP
        objection = self.evidence.objection(listed, path.overrides)
        if objection is None:
            return ""
        # The collector lifts the lock of a quarantined VM in order to delete it.
        gives_way = listed.key in self._being_deleted and objection.veto not in (Veto.MACHINE, Veto.KEEP)
        return "" if gives_way else objection.cause

    def seconds_until_keeps_end(self) -> list[float]:
        now, ends = self.evidence.now, (parse_time(each.spec.keep_until) for each in self.evidence.records)
        return [(end - now).total_seconds() for end in ends if end and end > now]
