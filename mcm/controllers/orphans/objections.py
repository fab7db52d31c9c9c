"""Reads the evidence that a pass lacks: the pause, the policies, and other clusters' records of due VMs."""

from collections.abc import Collection, Mapping
from types import MappingProxyType

from mcm.api.guarded_cluster import PauseReading, read_pause
from mcm.api.orphan_vm import OrphanVM, State
from mcm.controllers.base import Context
from mcm.controllers.orphans.judging.assessment import Reading
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.policy import Deletion, Policy, Rules, strictest
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.errors import Failure, Problem
from mcm.kube.api import Reader
from mcm.model import Key
from mcm.safety.paths import APPROVED, DELETE_ORPHAN, STOP_ORPHAN, Path, Step
from mcm.safety.vetoes import Evidence, Objection, Veto
from mcm.sources.shared_read import SharedRead
from mcm.sources.vm_records import read_records_of
from mcm.text import parse_duration

_ADVICE = MappingProxyType(
    {
        Veto.KEEP: "keep it here as well",
        Veto.APPROVAL: "approve or keep it",
        Veto.QUARANTINE: "wait for its end, and give both the same --quarantine",
    }
)
_ALL_BUT_KEEP_AND_PAUSE = frozenset(Veto) - {Veto.KEEP, Veto.PAUSE}


def choose_path(finding: Finding, step: Step) -> Path:
    path = DELETE_ORPHAN if step == Step.DELETE else STOP_ORPHAN
    return path.overriding(APPROVED) if finding.approved else path


def rules_of(reading: PauseReading) -> Mapping[str, Rules] | None:
    """What each of the cluster's policies asks for, by its name; None if they could not be read."""

    def seconds(text: str | None) -> float | None:
        return None if text is None else parse_duration(text)

    if reading.policies is None:
        return None
    return {
        each.metadata.name: Rules(
            deletion=Deletion(each.spec.deletion) if each.spec.deletion else None,
            grace=seconds(each.spec.grace_period),
            quarantine=seconds(each.spec.quarantine),
        )
        for each in reading.policies
    }


class Objections:
    """Two clusters with the same tags both list a VM, and a person may keep it in either. Raises Failure."""

    def __init__(self, store: OrphanVMStore, everywhere: Reader, context: Context, flags: Rules) -> None:
        self._store, self._everywhere = store, everywhere
        self._clock, self._cluster, self._dry_run = context.clock, context.cluster, context.dry_run
        self._policies, self._flags = context.policies, flags
        self._shared_pause = SharedRead(self.read_pause)

    def read_pause(self) -> PauseReading:
        return read_pause(
            self._everywhere, self._cluster, self._policies.read, self._clock.now(), dry_run=self._dry_run
        )

    def read_evidence(self, due: Collection[Key], reading: Reading) -> Evidence:
        """Add all clusters' records to a reading. This cluster's own waits are for the pass to decide."""
        # No label leads from parts to the keep of a VM that had another ID.
        keys = None if any(reading.findings[key].vm.parts_only for key in due) else list(due)
        records, now = self._store.read_everywhere(self._everywhere, keys), self._clock.now()
        binding = [each for each in records if each.spec.cluster != self._cluster or each.is_kept(now)]
        assert reading.snapshot, "only a consistent reading makes a VM due"
        return Evidence(now=now, snapshot=reading.snapshot, records=binding)

    def describe(self, objection: Objection) -> Problem | None:
        """What to tell the operator, if the cause is in another cluster."""
        theirs = objection.record
        if theirs is None or theirs.spec.cluster == self._cluster:
            return None
        message = f"{objection.cause.removeprefix('it ')}, which lists it too; {_ADVICE[objection.veto]}"
        return Problem(f"VM {theirs.spec.provider_id}", message)

    def needs_a_person_elsewhere(self, objection: Objection) -> bool:
        """Whether the cause is another cluster's keep or wait, which could vanish with its record."""
        return objection.veto in (Veto.KEEP, Veto.APPROVAL) and self.describe(objection) is not None

    def check_vm(self, finding: Finding, attempt: OrphanVM, policy: Policy) -> str:
        """Why a worker must not go ahead, now that it has written `attempt`; empty if it may.

        `mcm keep` labels every record that it writes, so a keep made since the pass has the label.
        """
        # A keep that comes after a deletion's attempt sees it and fails. After a stop's, it still succeeds.
        version = attempt.metadata.resource_version if attempt.status.state == State.DELETING else ""
        records = read_records_of(self._everywhere, [finding.key], unlabelled=False, not_older_than=version)
        reading = self._shared_pause.get()
        if reading.problem:
            raise Failure(reading.problem.object, reading.problem.message)
        # Any change counts, because even a policy that goes can bring a stricter default back.
        if strictest([self._flags, *(rules_of(reading) or {}).values()]) != policy.rules:
            return "the cluster's policy has changed"
        evidence = Evidence(now=self._clock.now(), records=records, paused=reading.refusal)
        objection = evidence.objection(finding.listed, _ALL_BUT_KEEP_AND_PAUSE)
        return objection.cause if objection else ""
