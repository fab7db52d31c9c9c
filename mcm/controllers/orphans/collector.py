"""One pass over one cluster: list, read, judge, record, act.

A VM is deleted only if it passes the gate (`mcm/safety/`), and all of these hold as well:

1. The cloud was listed before the cluster was read, and that read was consistent (`reading.py`).
2. mcm's CRDs are current and the policies could be read. If there is a target cluster, its Nodes could be
   read, and it is the right one (`policy.py`).
3. A person has approved this very VM, a day ago at most (`OrphanVM.is_approved`). Or else all of these hold:
   - Deletion is `auto`, which is not the default. Machines and Nodes are in sight, or a flag waives that.
   - Its grace period is over (`Collector._find_due`).
   - Nothing holds it: a restart in quarantine (`findings.py`), its unusual network or tags (`lookalikes.py`),
     the breaker (`assessment.py`), or a keep or a pause that has vanished (`losses.py`).
   - It has not needed a person since a Machine last claimed it (`Wait` lists the causes).
4. Every VM that needs a person has a record that says so, or the GuardedCluster says that some have none.
5. Its quarantine, if there is one, is over, and it is stopped or cannot be. An approval ends only a
   quarantine that nobody asked for (`quarantine.py`).
6. Its record says that the deletion has begun, and nobody has edited it since the read (`actions.py`).
7. A last read after that write shows no keep, no pause and the same policy (`objections.py`).

The collector reads no PersistentVolumes. A driver leaves every disk that is kept or was not made for the VM.

A stop for a quarantine has the same conditions, except the fifth.
"""

import threading
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial

import structlog

from mcm.api.guarded_cluster import PauseReading
from mcm.api.orphan_vm import OrphanVM, OrphanVMStatus, Wait
from mcm.cloud.calls import Timeouts
from mcm.cloud.listing import list_cloud
from mcm.controllers.base import Context
from mcm.controllers.orphans.actions import Actions, Order
from mcm.controllers.orphans.cached_pass import CacheShortcut, watched_vms
from mcm.controllers.orphans.grace import GraceClocks, GracePeriod
from mcm.controllers.orphans.judging.assessment import Assessment, Reading, assess_cluster, remember
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.judging.history import PassHistory
from mcm.controllers.orphans.judging.verdicts import OWNED
from mcm.controllers.orphans.losses import Losses
from mcm.controllers.orphans.objections import Objections, choose_path, rules_of
from mcm.controllers.orphans.policy import ClusterSetup, Policy, decide_policy
from mcm.controllers.orphans.quarantine import next_step, owes_start
from mcm.controllers.orphans.reading import read_cluster
from mcm.controllers.orphans.recording.cluster_status import StatusPublisher
from mcm.controllers.orphans.recording.metrics import CollectorMetrics
from mcm.controllers.orphans.recording.outcome import Outcome, PassReporter
from mcm.controllers.orphans.recording.plan import MAX_CLOSED, MAX_OPEN, PlanInput, plan
from mcm.controllers.orphans.recording.store import OrphanVMStore, Written
from mcm.controllers.orphans.schedule import Schedule, waits_for_pause, waits_for_vms
from mcm.controllers.orphans.workers import Spawn, Workers
from mcm.errors import Failure, Problem
from mcm.kube.api import Reader
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import ClusterListing, Key, ListedVM
from mcm.runtime.runner import ThreadRunner
from mcm.safety.executor import Executor
from mcm.safety.gate import Gate, Permit, Read
from mcm.safety.paths import Step
from mcm.safety.vetoes import Evidence
from mcm.sources.base import Cluster
from mcm.text import count, parse_time


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    period: float = 300
    limits: Limits = field(default_factory=Limits)
    timeouts: Timeouts = field(default_factory=Timeouts)
    workers: int = 32
    cache_check_period: float = 1800
    """How long passes may end on a cache before one reads the server. With 0, every pass reads it."""


class Collector:
    def __init__(
        self,
        cluster: Cluster,
        context: Context,
        settings: Settings,
        setup: ClusterSetup,
        executor: Executor,
        everywhere: Reader,
        wake: Callable[[float], object],
    ) -> None:
        """`everywhere` reads all namespaces. `wake` asks for a pass in so many seconds."""
        self._cluster, self._context, self._settings, self._setup = cluster, context, settings, setup
        clock = self._clock = context.clock
        self._calls, metrics = executor.calls, CollectorMetrics(context.metrics)
        self._store = OrphanVMStore(
            context.control, clock, cluster.name, cluster.namespace, required=not context.dry_run
        )
        self._objections = Objections(self._store, everywhere, context, setup.flags)
        self._actions = Actions(
            self._store,
            executor,
            clock,
            metrics,
            objection=self._objections.check_vm,
            controller=setup.controller,
            leading=lambda: context.has_custody() and context.leading(),
        )
        self.shortcut = CacheShortcut(
            cluster,
            clock,
            self._calls.runner or ThreadRunner(),
            settings.limits,
            context.node_reader,
            check_period=settings.cache_check_period,
            read_ahead=bool(context.control_watches.namespace),  # a fleet's passes overlap each other
        )
        self.gate = Gate(clock, refusal=context.refusal, wake=partial(self._wake_for_a_claim, wake))
        self.workers = Workers(
            self._actions, clock, wake, most=settings.workers, longest_backoff=settings.period
        )
        self._reporter = PassReporter(self._store, metrics)
        self._publisher = StatusPublisher(context, setup.lease)
        self._grace = GraceClocks(clock)
        self._history, self._losses = PassHistory(), Losses()
        self._settled_records: Mapping[Key, OrphanVM] | None = {}
        """The records as the last pass left them; None if a write failed or a worker may have made one."""
        self._one_at_a_time = threading.Lock()
        self._schedule = Schedule(settings.period)

    def restart_clocks(self) -> None:
        """Call off everything that has not destroyed anything yet, and restart every grace period."""
        # The grace periods come first, so that any pass that has seen the old ones is called off.
        self._grace.restart()
        self.gate.call_off_everything("all grace periods have started again")
        self.shortcut.distrust()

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
        listing = self._list()

        # Read
        read = self.gate.begin_read()
        reading, pause, busy = self._read(listing)

        # Judge
        assessment = assess_cluster(self._cluster.name, reading, self._history, self._settings.limits)
        policy = decide_policy(
            self._setup, rules_of(pause), assessment, self._context.known_refusal(), pause.refusal
        )
        assessment = assessment.needing_approval(
            self._losses.find_exposed(assessment, pause), Wait.RECORD_LOST
        )
        if policy.approval_only:
            orphans = (key for key, each in assessment.findings.items() if each.orphan)
            assessment = assessment.needing_approval(orphans, Wait.APPROVAL_REQUIRED)
        grace = self._count_grace(assessment, policy, read.began, resume_grace)
        due = self._find_due(assessment, policy, grace) if reading.consistent else {}
        permits, objections, held_elsewhere = self._ask_gate(read, due, assessment, reading)
        assessment = assessment.needing_approval(held_elsewhere, Wait.OTHER_CLUSTER)

        # Record
        records, written, unrecorded = self._record(assessment, policy, grace, permits.keys(), busy, pause)
        all_records = {**assessment.records, **written.records}
        unrecorded_waits = _has_unrecorded_waits(assessment, all_records, busy, pause)

        # Act
        # Fewer suspects could clear the breaker, so a later process must first be able to see who waits.
        withheld = unrecorded_waits and not (pause.status.unrecorded_waits or self._context.dry_run)
        backoffs = self._act(
            assessment, policy, permits, records, {*busy, *permits} if withheld else busy, spawn
        )

        # Report
        problems = (*assessment.problems, *filter(None, [pause.problem]), *objections, *written.problems)
        waits = [
            *backoffs.values(),
            *waits_for_vms(assessment, grace, busy, self._clock.monotonic() - read.began),
            *waits_for_pause(pause, self._clock.now()),
        ]
        # A watch reports the end of a person's pause, so that need not be polled for.
        bad_pass = bool(problems or (policy.blocked and not pause.pause))
        next_in = self._schedule.next_pass_in(waits, bad_pass=bad_pass)
        if reading.consistent:
            self.shortcut.note_consistent_pass(assessment)
        self._settled_records = None if problems or permits or busy else all_records
        outcome = Outcome(
            assessment,
            policy,
            all_records,
            problems,
            next_in,
            unrecorded,
            unrecorded_waits,
            reading.consistent,
        )
        outcome = replace(outcome, problems=(*problems, *self._publisher.publish(outcome, pause, once=once)))
        self._reporter.report(outcome, written.records, self._clock.monotonic() - began)
        return outcome

    def _list(self) -> ClusterListing:
        self.workers.start_tracking()
        self.shortcut.begin_pass()
        return list_cloud(self._cluster.bindings, self._calls)

    def _read(self, listing: ClusterListing) -> tuple[Reading, PauseReading, Set[Key]]:
        """Returns the reading, the pause, and the VMs that workers have handled since the listing began."""
        busy = self.workers.drop_queue()
        history = self._history = replace(self._history, deleted=self._actions.unapproved_lately())
        pause = None
        if reading := self.shortcut.read(listing, self._read_records_if_changed, history):
            pause = self._publisher.read_from_watch() or self._objections.read_pause()
        if not (reading and pause) or pause.status.wrong_target:  # only Nodes can end that doubt
            reading = read_cluster(self._cluster, listing, self._store.read, history, self._clock)
            pause = self._objections.read_pause()
        self._history = replace(
            history,
            wrong_target=history.wrong_target or pause.status.wrong_target,
            unrecorded_waits=pause.status.unrecorded_waits,
        )
        return reading, pause, busy

    def _read_records_if_changed(self) -> Mapping[Key, OrphanVM]:
        """Read the records from the server, unless the watch shows just those that the last pass left."""
        watched = self._context.control_watches.cached(ORPHAN_VMS, OrphanVM, self._cluster.namespace)
        if watched and self._settled_records is not None:
            own = {each.key: each for each in watched.items if each.spec.cluster == self._cluster.name}
            if own == self._settled_records:
                return own
        return self._store.read()

    def _wake_for_a_claim(self, wake: Callable[[float], object]) -> None:
        self.shortcut.distrust()  # the Machine may be another namespace's, which the shortcut does not see
        wake(0)

    def _count_grace(
        self, assessment: Assessment, policy: Policy, read_began: float, resume: bool
    ) -> dict[Key, GracePeriod]:
        """The grace period of each orphan. While the cluster is blocked, none runs."""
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
        periods = dict.fromkeys(() if policy.blocked else orphans, policy.grace)
        for key in periods.keys() & assessment.records.keys():
            periods[key] = max(policy.grace, assessment.records[key].status.grace_seconds or 0)
        return self._grace.observe(periods, read_began)

    def _find_due(
        self, assessment: Assessment, policy: Policy, grace: Mapping[Key, GracePeriod]
    ) -> dict[Key, Step]:
        """The orphans to delete or stop now. `grace` has every orphan, or none if the cluster is blocked."""
        steps = {}
        for key, period in grace.items():
            finding, record = assessment.findings[key], assessment.records.get(key)
            if finding.approved or (period.left <= 0 and key not in assessment.need_approval):
                status = record.status if record else OrphanVMStatus()
                quarantine = policy.quarantine_for(approved=finding.approved)
                if step := next_step(
                    status, finding.vm, assessment.now, quarantine, approved=finding.approved
                ):
                    steps[key] = step
        return steps

    def _ask_gate(
        self, read: Read, due: Mapping[Key, Step], assessment: Assessment, reading: Reading
    ) -> tuple[dict[Key, Permit[ListedVM]], list[Problem], list[Key]]:
        """Returns permits for the due VMs, what is wrong, and the VMs that another cluster keeps or holds."""
        findings = assessment.findings
        watched = [findings[key].listed for key in watched_vms(assessment)]
        evidence, problems = Evidence(now=assessment.now), []
        try:
            if due:
                evidence = self._objections.read_evidence(due, reading)
                if self._setup.hidden():  # this read may have been the first to show it
                    due = {key: step for key, step in due.items() if findings[key].approved}
                if too_slow := read.too_slow():
                    advice = "check the API server and --kube-api-qps"
                    raise Failure(f"cluster {self._cluster.name}", f"{too_slow}; {advice}")
        except Failure as failure:
            due, problems = {}, [failure.problem]
        wanted = [(findings[key].listed, choose_path(findings[key], step)) for key, step in due.items()]
        permits, objections = read.decide(evidence, wanted, watched)
        problems += filter(None, (self._objections.describe(each) for _, each in objections))
        held = [vm.key for vm, each in objections if self._objections.needs_a_person_elsewhere(each)]
        return {each.target.key: each for each in permits}, problems, held

    def _record(
        self,
        assessment: Assessment,
        policy: Policy,
        grace: Mapping[Key, GracePeriod],
        permitted: Set[Key],
        busy: Set[Key],
        pause: PauseReading,
    ) -> tuple[Mapping[Key, OrphanVM], Written, int]:
        """Write the records. Returns the up-to-date ones, what was written, and how many got none."""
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
        entries = planned.entries
        if assessment.wrong_target and not pause.status.wrong_target:  # an old record may hold that doubt
            entries = [each for each in entries if not (each.record and each.record.unconverted)]
        written = Written({}) if self._context.dry_run else self._store.apply(entries)
        unchanged = {each.key: each.record for each in planned.entries if each.record and not each.changes}
        self._reporter.report_records({**assessment.records, **written.records}.values(), planned)
        problems, cluster = list(written.problems), f"cluster {self._cluster.name}"
        if planned.unrecorded:
            cause = f"{count(planned.unrecorded, 'suspect')} got no record, as {MAX_OPEN:,} are open already"
            problems.append(Problem(cluster, f"{cause}; approve or keep some of those to make room"))
        if planned.evicted:
            structlog.get_logger().error("records removed early", records=planned.evicted, limit=MAX_CLOSED)
        return {**unchanged, **written.records}, Written(written.records, tuple(problems)), planned.unrecorded

    def _act(
        self,
        assessment: Assessment,
        policy: Policy,
        permits: Mapping[Key, Permit[ListedVM]],
        records: Mapping[Key, OrphanVM],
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
                policy=policy,
                breaker=breaker,
            )
            for key in ready
            if key in records
        ]
        self.workers.submit(orders, spawn, more_to_come=0 < len(orders) < len(ready))
        return backoffs


def _owes_start(record: OrphanVM, assessment: Assessment) -> bool:
    finding = assessment.findings.get(record.key)
    if finding is None or finding.suspect:
        return False
    return owes_start(record, finding.vm, assessment.now, claimed=finding.verdict.reason in OWNED)


def _has_unrecorded_waits(
    assessment: Assessment, records: Mapping[Key, OrphanVM], busy: Set[Key], pause: PauseReading
) -> bool:
    """Whether a VM needs an approval, and no record says so. A pass that cannot tell leaves it as it was."""
    if pause.status.unrecorded_waits and not assessment.listing.complete:
        return True
    waiting = (assessment.need_approval.keys() & assessment.findings.keys()) - busy
    return any(key not in records or not records[key].status.needs_approval for key in waiting)
