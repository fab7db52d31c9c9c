"""Reads what people have asked for that forbids a deletion or a stop: a pause, and any cluster's keeps."""

from collections.abc import Sequence

from mcm.errors import Failure, Problem
from mcm.guarded import PauseReading, read_pause
from mcm.kube.api import Reader
from mcm.model import Key
from mcm.orphans.findings import Finding
from mcm.orphans.ledger import Ledger
from mcm.records import Keeps, Record, State
from mcm.runtime.clock import Clock
from mcm.sources.shared_read import SharedRead
from mcm.sources.vm_records import read_records_of


class Objections:
    """Two clusters with the same tags both list a VM, and a person may keep it in either. Raises Failure."""

    def __init__(self, ledger: Ledger, everywhere: Reader, clock: Clock, cluster: str) -> None:
        self._ledger, self._everywhere, self._clock, self._cluster = ledger, everywhere, clock, cluster
        self._shared_pause = SharedRead(self.read_pause)

    def read_pause(self) -> PauseReading:
        return read_pause(self._everywhere, self._cluster, self._clock.now())

    def find_kept(self, findings: Sequence[Finding]) -> dict[Key, Problem | None]:
        """The VMs that are kept, each with a Problem if only another cluster keeps it."""
        keeps = self._ledger.read_keeps(self._everywhere, [each.key for each in findings], self._clock.now())
        objections: dict[Key, Problem | None] = {}
        for finding in findings:
            if record := keeps.covering(finding.key, finding.vm):
                message = (
                    f"is kept in cluster {record.spec.cluster}, which lists it too; keep it here as well"
                )
                foreign = record.spec.cluster != self._cluster
                objections[finding.key] = (
                    Problem(f"VM {record.spec.provider_id}", message) if foreign else None
                )
        return objections

    def check_vm(self, finding: Finding, attempt: Record) -> str:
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
