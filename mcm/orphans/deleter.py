"""The only way from the collector to `delete_vm`: a bounded number of workers, and the last checks."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from mcm.cloud.calls import CallFailed, CloudCalls
from mcm.errors import Failure, Problem, explain
from mcm.kube.api import Conflict, NotFound
from mcm.orphans.assessment import Finding
from mcm.orphans.ledger import Ledger
from mcm.orphans.meters import Meters
from mcm.orphans.plan import describe, moved
from mcm.orphans.records import BREAKER_MEMORY, Key, Record, State
from mcm.runtime.clock import Clock
from mcm.runtime.ratelimit import backoff
from mcm.text import format_time, round_up

FRESH_FOR = 30.0
"""How long a read can justify a deletion."""
BEGIN_WITHIN = 25.0
"""The rest is for the driver's last look."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Warrant:
    finding: Finding
    record: Record
    read_began: float
    epoch: int
    breaker: str


@dataclass(frozen=True, slots=True)
class _Setback:
    failures: int
    retry_at: float
    problem: Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class Workers:
    most: int = 16
    spawn: Callable[[Callable[[], None]], object] = lambda work: work()
    """By default the pass itself does the deleting."""
    wake: Callable[[float], object] = lambda delay: None
    """Asks for a pass in so many seconds."""


class Deleter:
    def __init__(
        self,
        ledger: Ledger,
        calls: CloudCalls,
        clock: Clock,
        meters: Meters,
        workers: Workers,
        refusal: Callable[[], str],
        longest_backoff: float,
    ) -> None:
        self._ledger, self._calls, self._clock, self._meters = ledger, calls, clock, meters
        self._workers, self._refusal, self._longest_backoff = workers, refusal, longest_backoff
        self._changed = threading.Condition()
        self._queue: deque[Warrant] = deque()
        self._epoch = self._running = self._preparing = 0
        self._active: set[Key] = set()
        self._touched: set[Key] = set()
        self._setbacks: dict[Key, _Setback] = {}
        self._unapproved: dict[Key, float] = {}
        self._confirmed: tuple[Set[Key], float] = (frozenset(), 0)
        self.unfinished = False
        """Something due was not begun, and needs a fresh verdict."""
        self.begun = 0

    def listing_begins(self) -> None:
        with self._changed:
            self._touched = set(self._active)
            self.unfinished = False

    def revoke(self) -> int:
        """Voids every warrant whose cloud call has not begun. Returns the epoch for the next ones."""
        with self._changed:
            self._queue.clear()
            self._epoch += 1
            return self._epoch

    def confirm(self, due: Set[Key], read_began: float) -> None:
        """The latest read's word on calls that have begun, but not destroyed anything yet."""
        self._confirmed = (due, read_began)

    def touched(self) -> frozenset[Key]:
        """What a worker has had in hand since the listing began."""
        with self._changed:
            return frozenset(self._touched)

    def deleted_lately(self) -> frozenset[Key]:
        """Without approval; a call that failed counts, as it may have taken effect."""
        oldest = self._clock.monotonic() - BREAKER_MEMORY.total_seconds()
        with self._changed:
            self._unapproved = {key: at for key, at in self._unapproved.items() if at >= oldest}
            return frozenset(self._unapproved)

    def backoffs(self, due: Set[Key]) -> dict[Key, float]:
        """Seconds until each that failed may be tried again. Those no longer due are forgotten."""
        now = self._clock.monotonic()
        with self._changed:
            self._setbacks = {key: each for key, each in self._setbacks.items() if key in due}
            return {key: each.retry_at - now for key, each in self._setbacks.items() if each.retry_at > now}

    def problems(self) -> list[Problem]:
        with self._changed:
            return [each.problem for each in self._setbacks.values()]

    def submit(self, warrants: Iterable[Warrant], *, more_to_come: bool) -> None:
        with self._changed:
            self._queue.extend(warrants)
            self.unfinished |= more_to_come
            needed = min(len(self._queue), self._workers.most - self._running)
            self._running += needed
        for _ in range(needed):
            self._workers.spawn(self._work)

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    def _work(self) -> None:
        while warrant := self._take():
            try:
                self._carry_out(warrant)
            except Exception as error:
                self._set_back(warrant, Problem("deletion", explain(error)))
            finally:
                with self._changed:
                    self._active.remove(warrant.finding.key)

    def _take(self) -> Warrant | None:
        with self._changed:
            if not self._queue:
                self._running -= 1
                self._changed.notify_all()
                # Not while another worker prepares: the pass would void its warrant, again and again.
                if self.unfinished and not self._preparing:
                    self._workers.wake(0)
                return None
            warrant = self._queue.popleft()
            self._active.add(warrant.finding.key)
            self._touched.add(warrant.finding.key)
            self._preparing += 1
            return warrant

    def _carry_out(self, warrant: Warrant) -> None:
        finding = warrant.finding
        try:
            record = self._prepare(warrant)
        finally:
            with self._changed:
                self._preparing -= 1
        if record is None:
            return
        try:
            self._calls.delete(finding.scope.binding, finding.vm, lambda: self._second_thoughts(finding.key))
        except CallFailed as failure:
            failed = moved(record.status, State.DELETE_FAILED, failure.problem.message, self._clock.now())
            status = replace(failed, orphan_since=record.status.orphan_since, due_at=record.status.due_at)
            self._set_back(warrant, failure.problem)
        else:
            status = moved(record.status, State.DELETED, finding.verdict.message, self._clock.now())
            self._meters.deletions.labels(str(finding.approved).lower()).inc()
            with self._changed:
                self._setbacks.pop(finding.key, None)
        try:
            ended = status.state == State.DELETED
            outcome = self._ledger.update(record, status, end_approval=ended, force=True)
            # Both only now: an Event that hangs before the call would use up the read's 30 seconds.
            self._ledger.announce(record)
            self._ledger.announce(outcome)
        except Failure as failure:  # the next pass closes a record that is left at Deleting
            structlog.get_logger().warning(
                "outcome not recorded", vm=finding.vm.provider_id, error=str(failure)
            )

    def _prepare(self, warrant: Warrant) -> Record | None:
        """The record of the deletion, written; or None if the deletion must not begin."""
        finding, old = warrant.finding, warrant.record.status
        if not self._holds(warrant):
            return None
        self._calls.admit(finding.scope.binding)
        now = self._clock.now()
        status = replace(
            describe(old, finding, State.DELETING, now),
            orphan_since=old.orphan_since,
            due_at=old.due_at,
            attempts=old.attempts + 1,
            attempted_at=format_time(round_up(now)),
            approved=finding.approved,
            unapproved_at=old.unapproved_at if finding.approved else format_time(round_up(now)),
        )
        try:
            # It fails if a person has edited the record, say to keep the VM, since the read.
            record = self._ledger.update(warrant.record, status)
        except (Conflict, NotFound):
            self.unfinished = True
            return None
        except Failure as failure:
            self._set_back(warrant, failure.problem)
            return None
        structlog.get_logger().info("deleting", **self._evidence(warrant))
        # Last of all, as each step above can block for any time.
        if not self._holds(warrant, begin=True):
            structlog.get_logger().info("deletion called off", vm=finding.vm.provider_id)
            with contextlib.suppress(Failure):
                self._ledger.update(record, old, force=True)
            return None
        return record

    def _holds(self, warrant: Warrant, *, begin: bool = False) -> bool:
        with self._changed:
            now = self._clock.monotonic()
            if self._refusal() or warrant.epoch != self._epoch or now - warrant.read_began > BEGIN_WITHIN:
                self.unfinished = True
                return False
            if begin:
                self.begun += 1
                if not warrant.finding.approved:
                    self._unapproved[warrant.finding.key] = now
            return True

    def _second_thoughts(self, key: Key) -> str:
        due, read_began = self._confirmed
        if key not in due:
            return "the VM is no longer due"
        stale = self._clock.monotonic() - read_began > FRESH_FOR
        return f"the last read is older than {FRESH_FOR:.0f}s" if stale else self._refusal()

    def _evidence(self, warrant: Warrant) -> dict[str, object]:
        finding = warrant.finding
        return {
            "vm": finding.vm.provider_id,
            "uid": finding.vm.uid,
            "machine": finding.vm.machine_name,
            "scope": finding.scope.binding.scope,
            "reason": finding.verdict.reason.value,
            "message": finding.verdict.message,
            "orphanSince": warrant.record.status.orphan_since,
            "approvedAt": warrant.record.spec.approved_at if finding.approved else None,
            "breaker": warrant.breaker,
            "readAgeSeconds": round(self._clock.monotonic() - warrant.read_began, 3),
            "record": warrant.record.metadata.name,
        }

    def _set_back(self, warrant: Warrant, cause: Problem) -> None:
        key = warrant.finding.key
        problem = Problem(f"VM {warrant.finding.vm.provider_id}", f"was not deleted: {cause}")
        with self._changed:
            failures = self._setbacks[key].failures + 1 if key in self._setbacks else 1
            delay = backoff(failures, 1, self._longest_backoff)
            self._setbacks[key] = _Setback(failures, self._clock.monotonic() + delay, problem)
        self._meters.failures.inc()
        structlog.get_logger().error("deletion failed", error=str(problem), retryInSeconds=delay)
        self._workers.wake(delay)
