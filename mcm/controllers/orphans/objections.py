"""Reads what forbids a deletion or a stop that is due: a pause, a keep, or a wait in another cluster."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from mcm.api.guarded_cluster import PauseReading, read_pause
from mcm.api.orphan_vm import Keeps, OrphanVM, State
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.quarantine import Step
from mcm.controllers.orphans.store import OrphanVMStore
from mcm.errors import Failure, Problem
from mcm.kube.api import Reader
from mcm.model import Key
from mcm.runtime.clock import Clock
from mcm.sources.shared_read import SharedRead
from mcm.sources.vm_records import read_records_of
from mcm.text import parse_time


class Objections:
    """Two clusters with the same tags both list a VM, and a person may keep it in either. Raises Failure."""

    def __init__(self, ledger: OrphanVMStore, everywhere: Reader, clock: Clock, cluster: str) -> None:
        self._ledger, self._everywhere, self._clock, self._cluster = ledger, everywhere, clock, cluster
        self._shared_pause = SharedRead(self.read_pause)

    def read_pause(self) -> PauseReading:
        return read_pause(self._everywhere, self._cluster, self._clock.now())

    def find(self, due: Sequence[tuple[Finding, Step]]) -> dict[Key, Problem | None]:
        """The VMs that must be left alone, each with a Problem if the cause is in another cluster."""
        records = self._ledger.read_everywhere(self._everywhere, [finding.key for finding, _ in due])
        now, foreign = self._clock.now(), defaultdict(list)
        keeps = Keeps(records, now)
        for record in records:
            if record.spec.cluster != self._cluster:
                foreign[record.key].append(record)
        objections: dict[Key, Problem | None] = {}
        for finding, step in due:
            if keep := keeps.covering(finding.key, finding.vm):
                is_ours = keep.spec.cluster == self._cluster
                objections[finding.key] = (
                    None if is_ours else _problem(keep, "is kept", "keep it here as well")
                )
            elif holds := [
                hold for each in foreign[finding.key] if (hold := _hold(each, finding, step, now))
            ]:
                objections[finding.key] = holds[0]
        return objections

    def check_vm(self, finding: Finding, attempt: OrphanVM) -> str:
        """Why a worker must not go ahead, now that it has written `attempt`; empty if it may.

        `mcm keep` labels every record that it writes, so a keep made since the pass has the label.
        """
        # A keep that comes after a deletion's attempt sees it and fails. After a stop's, it still succeeds.
        version = attempt.metadata.resource_version if attempt.status.state == State.DELETING else ""
        records = read_records_of(self._everywhere, [finding.key], unlabelled=False, not_older_than=version)
        record = Keeps(records, self._clock.now()).covering(finding.key, finding.vm)
        if record:
            return f"it is kept in cluster {record.spec.cluster}"
        reading = self._shared_pause.get()
        if reading.problem:
            raise Failure(reading.problem.object, reading.problem.message)
        return reading.refusal


def _hold(theirs: OrphanVM, finding: Finding, step: Step, now: datetime) -> Problem | None:
    """The wait that another cluster's record of the VM imposes on this cluster too."""
    if theirs.suspect and theirs.notes.needs_approval and not finding.approved:
        return _problem(theirs, "needs an approval of its own", "approve or keep it")
    until = parse_time(theirs.notes.quarantined_until)
    if step == Step.DELETE and theirs.quarantined and until and now < until:
        return _problem(theirs, "is in quarantine", "wait for its end, and give both the same --quarantine")
    return None


def _problem(theirs: OrphanVM, state: str, advice: str) -> Problem:
    message = f"{state} in cluster {theirs.spec.cluster}, which lists it too; {advice}"
    return Problem(f"VM {theirs.spec.provider_id}", message)
