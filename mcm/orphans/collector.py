"""One cluster's pass: list the cloud, read the cluster, record, and delete what is due."""

import logging
import threading
from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

import structlog

from mcm.cloud.calls import CloudCalls, Timeouts
from mcm.cloud.listing import list_cloud
from mcm.controller import Context
from mcm.errors import Failure, Problem
from mcm.model import Cluster
from mcm.orphans.breaker import Limits
from mcm.orphans.deleter import BEGIN_WITHIN, Deleter, Warrant, Workers
from mcm.orphans.grace import Grace, Wait
from mcm.orphans.ledger import Ledger
from mcm.orphans.meters import Meters
from mcm.orphans.plan import Situation, plan
from mcm.orphans.recall import Recall
from mcm.orphans.records import Key, Record, State
from mcm.orphans.survey import Survey, survey
from mcm.orphans.verdicts import ORPHAN, OWNED, Reason
from mcm.runtime.ratelimit import RateLimits, backoff
from mcm.text import parse_time


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    period: float = 300
    grace: float = 600
    limits: Limits = field(default_factory=Limits)
    timeouts: Timeouts = field(default_factory=Timeouts)
    approval_only: bool = False
    trust_ledger: bool = False
    """Count grace from the stored first sighting, as a process that runs only once must."""


@dataclass(frozen=True, slots=True)
class Outcome:
    survey: Survey
    problems: tuple[Problem, ...]
    next_in: float
    """Seconds until the next pass is wanted."""


class Collector:
    def __init__(
        self, cluster: Cluster, context: Context, settings: Settings, limits: RateLimits, workers: Workers
    ) -> None:
        self._cluster, self._context, self._settings = cluster, context, settings
        clock = self._clock = context.clock
        self._meters = Meters(context.metrics)
        self._calls = CloudCalls(clock, limits, context.metrics, settings.timeouts)
        self._ledger = Ledger(
            context.control, clock, cluster.name, cluster.namespace, required=not context.dry_run
        )
        self._grace = Grace(clock, settings.grace)
        self.deleter = Deleter(
            self._ledger, self._calls, clock, self._meters, workers, context.refusal, settings.period
        )
        self._one_at_a_time = threading.Lock()
        self._recall = Recall()
        self._resume = settings.trust_ledger
        self._bad_passes = 0

    def restart_clocks(self) -> None:
        """From any thread: every grace period starts again, and no waiting deletion begins."""
        self.deleter.revoke()
        self.deleter.confirm(frozenset(), 0)
        self._grace.restart()

    def run_pass(self) -> Outcome:
        with self._one_at_a_time:
            try:
                return self._pass()
            except BaseException:
                self.restart_clocks()
                raise

    def _pass(self) -> Outcome:
        began, settings = self._clock.monotonic(), self._settings
        self.deleter.listing_begins()
        inventory = list_cloud(self._cluster, self._calls, lambda _: None)

        # From here on this pass's read is the last word, so the one before may justify nothing more.
        epoch, busy = self.deleter.revoke(), self.deleter.touched()
        memory = replace(self._recall.memory, deleted=self.deleter.deleted_lately())
        seen = survey(self._cluster, inventory, self._ledger.read, self._clock, settings.limits, memory)
        seen = replace(seen, blocked=seen.blocked or self._context.refusal())

        waits = self._count_grace(seen)
        due = {
            key
            for key, wait in waits.items()
            if seen.findings[key].approved or (wait.left <= 0 and not settings.approval_only)
        }
        due, objections = self._last_objections(seen, due) if due else (due, [])
        self.deleter.confirm(due, seen.read_began)
        entries = plan(self._situation(seen, waits, due, busy))
        self._recall.remember(seen)
        written, write_problems = ({}, []) if self._context.dry_run else self._ledger.apply(entries)
        records = {
            entry.key: entry.record for entry in entries if entry.record and not entry.changes
        } | written

        backoffs = self.deleter.backoffs(due)
        ready = sorted(due - backoffs.keys() - busy)
        if self._context.dry_run:
            for finding in map(seen.findings.__getitem__, ready):
                structlog.get_logger().info(
                    "dry run: would delete", vm=finding.vm.provider_id, reason=finding.verdict.reason.value
                )
        else:
            warrants = [
                Warrant(
                    finding=seen.findings[key],
                    record=records[key],
                    read_began=seen.read_began,
                    epoch=epoch,
                    breaker=str(seen.breaker),
                )
                for key in ready
                if key in records
            ]
            self.deleter.submit(warrants, more_to_come=0 < len(warrants) < len(ready))
        self._announce(seen, written)

        problems = (*seen.problems, *objections, *write_problems)
        self._report(seen, written, problems, self._clock.monotonic() - began)
        return Outcome(seen, problems, self._next_in(seen, waits, backoffs, bool(problems)))

    def _last_objections(self, seen: Survey, due: set[Key]) -> tuple[set[Key], list[Problem]]:
        """What stays due, and why the rest does not."""
        try:
            spared = self._ledger.spared_anywhere(seen.now)
        except Failure as failure:
            return set(), [failure.problem]
        if (took := self._clock.monotonic() - seen.read_began) > BEGIN_WITHIN:
            cause = f"reading it took {took:.0f}s, and a deletion must begin within {BEGIN_WITHIN:.0f}s"
            return set(), [
                Problem(f"cluster {self._cluster.name}", f"{cause}; check the API server and --kube-api-qps")
            ]
        kept = (spared[key].spec for key in due & spared.keys())
        return due - spared.keys(), [
            Problem(
                f"VM {spec.provider_id}",
                f"is kept in cluster {spec.cluster}, which lists it too; keep it here as well",
            )
            for spec in kept
            if spec.cluster != self._cluster.name
        ]

    def _count_grace(self, seen: Survey) -> dict[Key, Wait]:
        if self._resume:
            self._resume = False
            stored = {key: parse_time(record.status.orphan_since) for key, record in seen.records.items()}
            self._grace.resume({key: time for key, time in stored.items() if time})
        suspects = self._recall.memory.suspects | {
            key for key, record in seen.records.items() if record.suspect
        }
        known = (seen.findings.get(key) or seen.unlisted.get(key) for key in suspects)
        if any(each and each.verdict.reason in OWNED for each in known):
            structlog.get_logger().info(
                "a Machine claimed a suspect, as in a restore; all grace periods start again"
            )
            self._grace.restart()
        orphans = {key for key, finding in seen.findings.items() if finding.verdict.kind == ORPHAN}
        return self._grace.observe(set() if seen.blocked else orphans, seen.read_began)

    def _situation(self, seen: Survey, waits: Mapping[Key, Wait], due: Set[Key], busy: Set[Key]) -> Situation:
        return Situation(
            now=seen.now,
            findings=seen.findings,
            records=seen.records,
            waits=waits,
            due=due,
            busy=busy,
            gone=self._recall.gone(seen),
            all_listed=seen.inventory.complete,
            blocked=seen.blocked,
            paused=seen.paused,
            approval_only=self._settings.approval_only,
        )

    def _announce(self, seen: Survey, written: Mapping[Key, Record]) -> None:
        working = True
        for key, record in written.items():
            old, new = seen.records.get(key), record.status
            if old and old.suspect and new.state == State.RECLAIMED:
                self._meters.reclaimed.inc()
            if working and (not old or (old.status.state, old.status.reason) != (new.state, new.reason)):
                working = self._ledger.announce(
                    record, str(seen.breaker) if new.reason == Reason.MASS_DELETION else ""
                )

    def _report(
        self, seen: Survey, written: Mapping[Key, Record], problems: tuple[Problem, ...], seconds: float
    ) -> None:
        states = Counter(record.status.state for record in {**seen.records, **written}.values())
        self._meters.record_pass(seen, states, len(problems), seconds)
        for problem in problems:
            structlog.get_logger().error("pass error", error=str(problem))
        if seen.breaker and seen.breaker.tripped:
            structlog.get_logger().warning("breaker tripped", breaker=str(seen.breaker))
        if seen.blocked:
            structlog.get_logger().warning("nothing is deleted", cause=seen.blocked)
        log = structlog.get_logger()
        if log.is_enabled_for(logging.DEBUG):
            for each in seen.findings.values():
                log.debug(
                    "verdict",
                    vm=each.vm.provider_id,
                    reason=each.verdict.reason,
                    message=each.verdict.message,
                )
        kinds = Counter(finding.verdict.kind for finding in seen.findings.values())
        structlog.get_logger().info(
            "pass",
            **{kind: kinds[kind] for kind in ("keep", "hold", "orphan")},
            errors=len(problems),
            seconds=round(seconds, 3),
        )

    def _next_in(
        self, seen: Survey, waits: Mapping[Key, Wait], backoffs: Mapping[Key, float], failed: bool
    ) -> float:
        period = self._settings.period
        self._bad_passes = self._bad_passes + 1 if failed or seen.blocked else 0
        since_read = self._clock.monotonic() - seen.read_began
        grace_ends = [wait.left - since_read for wait in waits.values() if wait.left > 0]
        retry = backoff(self._bad_passes, 5, period) if self._bad_passes else period
        return max(
            0, min(retry, *backoffs.values(), *([] if self._settings.approval_only else grace_ends), period)
        )
