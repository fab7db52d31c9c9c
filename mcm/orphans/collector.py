"""One pass over one cluster: list, read, judge, record, act.

A VM is deleted only if all of these hold:

1. It is an orphan: nothing claims or protects it (`verdicts.py`), and no hold applies (`assessment.py`).
2. The cluster is not paused or otherwise blocked (`policy.py`).
3. A person has approved it, or no approval is needed and its grace period is over (`Collector._due`).
4. Its quarantine, if there is one, is over (`quarantine.py`).
5. No cluster holds a keep for it (`objections.py`).
6. The read is fresh, this replica leads, and no watch has reported a claim, keep or pause since (`gate.py`).
7. Its record says that the deletion has begun (`actions.py`).
"""

import threading
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial

import structlog

from mcm.claims import BEGIN_WITHIN
from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.controller import Context
from mcm.errors import Failure, Problem
from mcm.guarded import PauseReading
from mcm.kube.api import Reader
from mcm.model import ClusterListing, Key
from mcm.orphans.actions import Actions, Order
from mcm.orphans.assessment import Assessment, Reading, assess_cluster, remember
from mcm.orphans.breaker import Limits
from mcm.orphans.cluster_status import StatusPublisher
from mcm.orphans.gate import Gate, Permit
from mcm.orphans.grace import GraceClocks, GracePeriod
from mcm.orphans.history import PassHistory
from mcm.orphans.ledger import Ledger, Written
from mcm.orphans.metrics import CollectorMetrics
from mcm.orphans.objections import Objections
from mcm.orphans.outcome import Outcome, PassReporter
from mcm.orphans.plan import MAX_CLOSED, MAX_OPEN, PlanInput, plan
from mcm.orphans.policy import ClusterSetup, Policy, decide_policy
from mcm.orphans.quarantine import Step, next_step
from mcm.orphans.reading import read_cluster
from mcm.orphans.verdicts import OWNED
from mcm.orphans.workers import Spawn, Workers
from mcm.records import STOPPED_BY_MCM, Notes, Record
from mcm.runtime.ratelimit import backoff
from mcm.sources.base import Cluster
from mcm.text import count, parse_time

_RECHECK_STOP = 15.0
"""Seconds between passes while a quarantine is over but the VM has not been seen stopped."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    period: float = 300
    grace: float = 600
    quarantine: float = 0
    limits: Limits = field(default_factory=Limits)
    timeouts: Timeouts = field(default_factory=Timeouts)
    workers: int = 32


class Collector:
    def __init__(
        self,
        cluster: Cluster,
        context: Context,
        settings: Settings,
        setup: ClusterSetup,
        calls: CloudCalls,
        everywhere: Reader,
        wake: Callable[[float], object],
    ) -> None:
        """`everywhere` reads all namespaces. `wake` asks for a pass in so many seconds."""
        self._cluster, self._context, self._settings, self._setup = cluster, context, settings, setup
        clock = self._clock = context.clock
        self._calls, metrics = calls, CollectorMetrics(context.metrics)
        self._ledger = Ledger(
            context.control, clock, cluster.name, cluster.namespace, required=not context.dry_run
        )
        self._objections = Objections(self._ledger, everywhere, clock, cluster.name)
        self._actions = Actions(
            self._ledger,
            calls,
            clock,
            metrics,
            objection=self._objections.to_one,
            leading=context.leading,
            quarantine=settings.quarantine,
        )
        self.gate = Gate(clock, context.refusal, partial(wake, 0))
        self.workers = Workers(
            self._actions, clock, wake, most=settings.workers, longest_backoff=settings.period
        )
        self._reporter = PassReporter(self._ledger, metrics)
        self._publisher = StatusPublisher(context, setup.lease, settings.quarantine)
        self._grace = GraceClocks(clock, settings.grace)
        self._history = PassHistory()
        self._one_at_a_time = threading.Lock()
        self._bad_passes = 0

    def restart_clocks(self) -> None:
        """Call off everything that has not destroyed anything yet, and restart every grace period."""
        self.gate.call_off_everything()
        self._grace.restart()

    def run_pass(self, spawn: Spawn, *, resume_grace: bool = False, once: bool = False) -> Outcome:
        """Make one pass. It hands its deletions to workers, which `spawn` starts, and does not wait for them.

        With `resume_grace`, grace periods count from the first sighting in the records. `once` says that
        the process ends after this run.
        """
        with self._one_at_a_time:
            try:
                return self._pass(spawn, resume_grace, once)
            except BaseException:
                self.restart_clocks()
                raise

    def _pass(self, spawn: Spawn, resume_grace: bool, once: bool) -> Outcome:
        began = self._clock.monotonic()

        # List
        listed = self.gate.list_cloud(self._list)

        # Read
        read = listed.read_cluster(self._read)
        reading, pause, busy = read.result

        # Judge
        assessment = assess_cluster(self._cluster.name, reading, self._history, self._settings.limits)
        policy = decide_policy(self._setup, assessment, self._context.refusal(), pause.refusal)
        grace = self._count_grace(assessment, policy, read.began, resume_grace)
        steps, objections = self._without_objections(
            self._due(assessment, policy, grace), assessment, read.began
        )
        permits = read.permit(assessment.findings, steps, _stopped(assessment))

        # Record
        records, written, ledger_problems = self._record(assessment, policy, grace, permits.keys(), busy)

        # Act
        backoffs = self._act(assessment, permits, records, busy | written.withheld, spawn)

        # Report
        problems = (*assessment.problems, *filter(None, [pause.problem]), *objections, *ledger_problems)
        next_in = self._next_pass_in(
            assessment, policy, pause, grace, backoffs, busy, read.began, failed=bool(problems)
        )
        outcome = Outcome(assessment, policy, {**assessment.records, **written.records}, problems, next_in)
        outcome = replace(outcome, problems=(*problems, *self._publisher.publish(outcome, pause, once=once)))
        self._reporter.report(outcome, written.records, self._clock.monotonic() - began)
        return outcome

    def _list(self) -> ClusterListing:
        self.workers.start_tracking()
        return list_cloud(self._cluster.bindings, self._calls)

    def _read(self, listing: ClusterListing) -> tuple[Reading, PauseReading, Set[Key]]:
        """Returns the reading, the pause, and the VMs that workers have handled since the listing began."""
        busy = self.workers.drop_queue()
        self._history = replace(self._history, deleted=self._actions.unapproved_lately())
        reading = read_cluster(self._cluster, listing, self._ledger.read, self._history, self._clock)
        return reading, self._objections.read_pause(), busy

    def _count_grace(
        self, assessment: Assessment, policy: Policy, read_began: float, resume: bool
    ) -> dict[Key, GracePeriod]:
        if resume:
            stored = {key: parse_time(each.status.orphan_since) for key, each in assessment.records.items()}
            self._grace.resume({key: time for key, time in stored.items() if time})
        suspects = self._history.suspects | {key for key, each in assessment.records.items() if each.suspect}
        judged = (assessment.findings.get(key) or assessment.unlisted.get(key) for key in suspects)
        if any(each and each.verdict.reason in OWNED for each in judged):
            structlog.get_logger().info(
                "a Machine claimed a suspect, as in a restore; all grace periods start again"
            )
            self._grace.restart()
        orphans = {key for key, finding in assessment.findings.items() if finding.orphan}
        return self._grace.observe(set() if policy.blocked else orphans, read_began)

    def _due(
        self, assessment: Assessment, policy: Policy, grace: Mapping[Key, GracePeriod]
    ) -> dict[Key, Step]:
        """The orphans to delete or stop now. `grace` has every orphan, or none if the cluster is blocked."""
        steps = {}
        for key, period in grace.items():
            finding, record = assessment.findings[key], assessment.records.get(key)
            if finding.approved or (period.left <= 0 and not policy.approval_only):
                notes = record.notes if record else Notes()
                if step := next_step(notes, finding.vm, assessment.now, self._settings.quarantine):
                    steps[key] = step
        return steps

    def _without_objections(
        self, steps: Mapping[Key, Step], assessment: Assessment, read_began: float
    ) -> tuple[Mapping[Key, Step], list[Problem]]:
        if not steps:
            return steps, []
        try:
            objections = self._objections.to_all([assessment.findings[key] for key in steps])
        except Failure as failure:
            return {}, [failure.problem]
        if (took := self._clock.monotonic() - read_began) > BEGIN_WITHIN:
            cause = f"reading it took {took:.0f}s, and a deletion must begin within {BEGIN_WITHIN:.0f}s"
            return {}, [
                Problem(f"cluster {self._cluster.name}", f"{cause}; check the API server and --kube-api-qps")
            ]
        problems = [problem for problem in objections.values() if problem]
        return {key: step for key, step in steps.items() if key not in objections}, problems

    def _record(
        self,
        assessment: Assessment,
        policy: Policy,
        grace: Mapping[Key, GracePeriod],
        permitted: Set[Key],
        busy: Set[Key],
    ) -> tuple[Mapping[Key, Record], Written, list[Problem]]:
        """Bring the records up to date. Returns those that now are, what was written, and what failed."""
        planned = plan(
            PlanInput(
                assessment=assessment,
                policy=policy,
                grace=grace,
                permitted=permitted,
                busy=busy,
                scope_of=self._history.scope_of,
            )
        )
        self._history = remember(self._history, assessment)
        written = (
            Written({}) if self._context.dry_run else self._ledger.apply(planned.entries, assessment.acted_on)
        )
        unchanged = {each.key: each.record for each in planned.entries if each.record and not each.changes}
        self._reporter.report_ledger({**assessment.records, **written.records}.values(), planned)
        problems, cluster = list(written.problems), f"cluster {self._cluster.name}"
        if planned.unrecorded:
            cause = f"{count(planned.unrecorded, 'suspect')} got no record, as {MAX_OPEN:,} are open already"
            problems.append(Problem(cluster, f"{cause}; approve or keep some of those to make room"))
        if planned.evicted:
            structlog.get_logger().error("records removed early", records=planned.evicted, limit=MAX_CLOSED)
        return {**unchanged, **written.records}, written, problems

    def _act(
        self,
        assessment: Assessment,
        permits: Mapping[Key, Permit],
        records: Mapping[Key, Record],
        skipped: Set[Key],
        spawn: Spawn,
    ) -> Mapping[Key, float]:
        """Hand the orders to the workers. Returns the seconds until each one that failed is tried again."""
        starts = sorted(key for key, record in records.items() if _owes_start(record, assessment))
        backoffs = self.workers.backoffs({*starts, *permits})
        ready = [key for key in (*starts, *sorted(permits)) if key not in backoffs and key not in skipped]
        if self._context.dry_run:
            for key in ready:
                finding, step = assessment.findings[key], permits[key].step if key in permits else Step.START
                structlog.get_logger().info(
                    f"dry run: would {step}", vm=finding.vm.provider_id, reason=finding.verdict.reason.value
                )
            return backoffs
        breaker = str(assessment.breaker)
        orders = [
            Order(
                finding=assessment.findings[key],
                record=records[key],
                permit=permits.get(key),
                breaker=breaker,
            )
            for key in ready
            if key in records
        ]
        self.workers.submit(orders, spawn, more_to_come=0 < len(orders) < len(ready))
        return backoffs

    def _next_pass_in(
        self,
        assessment: Assessment,
        policy: Policy,
        pause: PauseReading,
        grace: Mapping[Key, GracePeriod],
        backoffs: Mapping[Key, float],
        busy: Set[Key],
        read_began: float,
        *,
        failed: bool,
    ) -> float:
        waits = [self._settings.period, *backoffs.values()]
        if pause.pause and (ends := parse_time(pause.pause.until)):
            waits.append((ends - self._clock.now()).total_seconds())
        # A watch reports the end of a pause, so it need not be polled for.
        self._bad_passes = self._bad_passes + 1 if failed or (policy.blocked and not pause.pause) else 0
        if self._bad_passes:
            waits.append(backoff(self._bad_passes, 5, self._settings.period))
        if not policy.approval_only:
            since_read = self._clock.monotonic() - read_began
            waits += [each.left - since_read for each in grace.values() if each.left > 0]
        for key, record in assessment.records.items():
            until = parse_time(record.notes.quarantined_until)
            if until and key in grace and (left := (until - assessment.now).total_seconds()) > -600:
                waits.append(left if left > 0 else _RECHECK_STOP)
        if any(
            key in assessment.findings and assessment.findings[key].verdict.reason in OWNED for key in busy
        ):
            waits.append(1)  # a worker may have stopped it just as it was claimed
        return max(0, min(waits))


def _stopped(assessment: Assessment) -> list[Key]:
    """The listed VMs that mcm has stopped and that nothing claims."""
    return [
        key
        for key, record in assessment.records.items()
        if record.notes.stop in STOPPED_BY_MCM
        and key in assessment.findings
        and assessment.findings[key].verdict.reason not in OWNED
    ]


def _owes_start(record: Record, assessment: Assessment) -> bool:
    """Whether mcm stopped this VM, and a Machine has claimed it or a person has restored it since."""
    finding = assessment.findings.get(record.key)
    if finding is None or finding.suspect or finding.vm.deleting or record.notes.stop not in STOPPED_BY_MCM:
        return False
    return finding.verdict.reason in OWNED or record.notes.restore is not None
