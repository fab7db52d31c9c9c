"""The collector's metrics."""

from collections import Counter

from mcm.orphans.records import State
from mcm.orphans.survey import Survey
from mcm.orphans.verdicts import Reason, kind_of
from mcm.runtime.metrics import MetricSet


class Meters:
    def __init__(self, metrics: MetricSet) -> None:
        gauge, counter = metrics.gauge, metrics.counter
        self.deletions = counter("deletions_total", "VMs deleted.", ("approved",))
        for approved in ("true", "false"):
            self.deletions.labels(approved)
        self.failures = counter("deletion_failures_total", "Deletions that failed.")
        self.reclaimed = counter("reclaimed_vms_total", "Suspects that turned out to be wanted.")
        self._vms = gauge("vms", "VMs that the last pass judged.", ("verdict", "reason"))
        self._records = gauge("records", "OrphanVM objects.", ("state",))
        self._errors = gauge("pass_errors", "Classes, scopes, reads and writes that failed in the last pass.")
        self._seconds = metrics.histogram("pass_duration_seconds", "Time of a pass, without its deletions.")
        self._good = gauge(
            "last_good_pass_timestamp_seconds", "When a scope was last listed and judged.", ("scope",)
        )
        self._tripped = gauge("breaker_tripped", "1 while the breaker holds deletions.")
        self._suspects = gauge("breaker_suspects", "Suspects, as the breaker counts them.")
        self._blocked = gauge("blocked", "1 while nothing of the cluster may be deleted.")

    def record_pass(self, survey: Survey, states: Counter[str], errors: int, seconds: float) -> None:
        reasons = Counter(finding.verdict.reason for finding in survey.findings.values())
        for reason in Reason:
            self._vms.labels(kind_of(reason), reason).set(reasons[reason])
        for state in State:
            self._records.labels(state).set(states[state])
        for failed in survey.inventory.failed:
            self._good.labels(failed)  # zero until its first success, so that an alert can see it
        for scope in survey.inventory.scopes:
            self._good.labels(scope.binding.scope).set(survey.now.timestamp())
        if survey.breaker or survey.inventory.complete:
            self._tripped.set(bool(survey.breaker and survey.breaker.tripped))
            self._suspects.set(survey.breaker.suspects if survey.breaker else 0)
        self._blocked.set(bool(survey.blocked))
        self._errors.set(errors)
        self._seconds.observe(seconds)
