"""The collector's metrics."""

from collections import Counter
from collections.abc import Collection

from mcm.api.orphan_vm import OrphanVM, State
from mcm.controllers.orphans.judging.assessment import Assessment
from mcm.controllers.orphans.judging.verdicts import Reason
from mcm.controllers.orphans.recording.plan import Plan
from mcm.runtime.metrics import MetricSet
from mcm.text import parse_time

_VM_LABELS = tuple((each, (each.kind.value, each.value)) for each in Reason)
_RECORD_LABELS = tuple((each, (each.value,)) for each in State)


class CollectorMetrics:
    def __init__(self, metrics: MetricSet) -> None:
        gauge, counter = metrics.gauge, metrics.counter
        self.deletions = counter("deletions_total", "VMs deleted.", ("approved",))
        for approved in ("true", "false"):
            self.deletions.labels(approved)
        self.failures = counter("deletion_failures_total", "Deletions, stops and starts that failed.")
        self.quarantines = counter("quarantines_total", "Quarantines begun.")
        self.starts = counter("vm_starts_total", "Quarantined VMs that were started again.")
        self.reclaimed = counter("reclaimed_vms_total", "Suspects that turned out to be wanted.")
        self._vms = metrics.counts("vms", "VMs that the last pass judged.", ("verdict", "reason"))
        self._unclaimed = gauge("unclaimed_vms", "Unclaimed VMs that mcm will not delete.")
        self._records = metrics.counts("records", "OrphanVM objects.", ("state",))
        self._unrecorded = gauge("unrecorded_vms", "Suspects without a record, because the limit is reached.")
        self._evicted = counter(
            "records_evicted_total", "Records removed early, because the limit is reached."
        )
        self._oldest = gauge(
            "oldest_suspect_timestamp_seconds", "When the oldest suspect was first seen; 0 if there is none."
        )
        self._errors = gauge("pass_errors", "Classes, scopes, reads and writes that failed in the last pass.")
        self._seconds = metrics.histogram("pass_duration_seconds", "Time of a pass, without its deletions.")
        self._good = gauge(
            "last_good_pass_timestamp_seconds", "When a scope was last listed and judged.", ("scope",)
        )
        self._tripped = gauge("breaker_tripped", "1 while the breaker holds deletions.")
        self._suspects = gauge("breaker_suspects", "Suspects, as the breaker counts them.")
        self._blocked = gauge("blocked", "1 while nothing of the cluster may be deleted.")

    def record_assessment(self, assessment: Assessment, *, blocked: bool) -> None:
        verdicts = [finding.verdict for finding in assessment.findings.values()]
        reasons = Counter(verdict.reason for verdict in verdicts)
        self._vms.values = {labels: reasons[reason] for reason, labels in _VM_LABELS}
        self._unclaimed.set(sum(verdict.unclaimed for verdict in verdicts))
        for failed in assessment.listing.failed:
            self._good.labels(failed)  # zero until its first success, so that an alert can see it
        for listed in assessment.listing.scopes:
            self._good.labels(listed.binding.scope).set(assessment.now.timestamp())
        if assessment.breaker or assessment.listing.complete:
            self._tripped.set(assessment.tripped is not None)
            self._suspects.set(assessment.breaker.suspects if assessment.breaker else 0)
        self._blocked.set(blocked)

    def count_records(self, records: Collection[OrphanVM], plan: Plan) -> None:
        states = Counter(record.status.state for record in records)
        self._records.values = {labels: states[state] for state, labels in _RECORD_LABELS}
        self._unrecorded.set(plan.unrecorded)
        self._evicted.inc(plan.evicted)
        # A quarantine is a wait that was asked for, so its VM counts only from its end.
        since = (
            each.status.quarantined_until or each.status.suspect_since for each in records if each.suspect
        )
        self._oldest.set(min((time.timestamp() for time in map(parse_time, since) if time), default=0))

    def record_pass(self, errors: int, seconds: float) -> None:
        self._errors.set(errors)
        self._seconds.observe(seconds)
