"""The outcome of a pass, and its report in the log, in Events and in metrics."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import structlog

from mcm.api.orphan_vm import OrphanVM, State
from mcm.controllers.orphans.judging.assessment import LEFT_STOPPED, WRONG_ACCOUNT, Assessment
from mcm.controllers.orphans.judging.verdicts import Kind, Reason
from mcm.controllers.orphans.policy import Policy
from mcm.controllers.orphans.recording.metrics import CollectorMetrics
from mcm.controllers.orphans.recording.plan import Plan
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.errors import Problem
from mcm.model import Key


@dataclass(frozen=True, slots=True)
class Outcome:
    assessment: Assessment
    policy: Policy
    records: Mapping[Key, OrphanVM]
    """As the pass left them. Its deletions are not in them yet."""
    problems: tuple[Problem, ...]
    next_in: float
    """Seconds until the next pass is wanted."""
    unrecorded: int = 0
    """How many suspects have no record, because the limit is reached."""
    unrecorded_waits: bool = False
    """Whether a VM needs an approval, and its record may not say so."""
    consistent: bool = True
    """False if the pass ended on a cache."""


class PassReporter:
    def __init__(self, store: OrphanVMStore, metrics: CollectorMetrics) -> None:
        self._store, self._metrics = store, metrics

    def report_records(self, records: Collection[OrphanVM], plan: Plan) -> None:
        self._metrics.count_records(records, plan)

    def report(self, outcome: Outcome, written: Mapping[Key, OrphanVM], seconds: float) -> None:
        self._announce(outcome.assessment, written)
        self._metrics.record_assessment(outcome.assessment, blocked=bool(outcome.policy.blocked))
        self._metrics.record_pass(len(outcome.problems), seconds)
        _log(outcome, seconds)

    def _announce(self, assessment: Assessment, written: Mapping[Key, OrphanVM]) -> None:
        """Emit an Event for each change of state or reason, until one fails."""
        working = True
        for key, record in written.items():
            old, new = assessment.records.get(key), record.status
            if old and old.suspect and new.state == State.RECLAIMED:
                self._metrics.reclaimed.inc()
            if working and (not old or (old.status.state, old.status.reason) != (new.state, new.reason)):
                note = str(assessment.breaker) if new.reason == Reason.MASS_DELETION else ""
                working = self._store.announce(record, note)


def _log(outcome: Outcome, seconds: float) -> None:
    log, assessment = structlog.get_logger(), outcome.assessment
    for problem in outcome.problems:
        log.error("pass error", error=str(problem))
    if assessment.breaker and assessment.breaker.tripped:
        log.warning("breaker tripped", breaker=str(assessment.breaker))
    if assessment.wrong_account:
        log.warning("no VM listed", cause=WRONG_ACCOUNT)
    if stopped := assessment.left_stopped:
        log.warning(
            "claimed VM is stopped", vm=stopped[0].vm.provider_id, vms=len(stopped), cause=LEFT_STOPPED
        )
    if outcome.policy.blocked:
        log.warning("nothing is deleted", cause=outcome.policy.blocked)
    if log.is_enabled_for(logging.DEBUG):
        for each in assessment.findings.values():
            log.debug(
                "verdict", vm=each.vm.provider_id, reason=each.verdict.reason, message=each.verdict.message
            )
    kinds = Counter(finding.verdict.kind for finding in assessment.findings.values())
    totals = {kind.value: kinds[kind] for kind in Kind}
    read = "server" if outcome.consistent else "cache"
    log.info("pass", **totals, read=read, errors=len(outcome.problems), seconds=round(seconds, 3))
