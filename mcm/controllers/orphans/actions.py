"""Deletes, stops or starts one VM: records the attempt, checks the permit, and calls the driver."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import structlog
from msgspec.structs import replace

from mcm.api.orphan_vm import (
    BREAKER_MEMORY,
    STOPPED_BY_MCM,
    Action,
    Grounds,
    OrphanVM,
    OrphanVMStatus,
    State,
    Stop,
)
from mcm.cloud.calls import CallFailed
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.policy import DEFAULT_QUARANTINE, Policy
from mcm.controllers.orphans.quarantine import describe_quarantine
from mcm.controllers.orphans.recording.metrics import CollectorMetrics
from mcm.controllers.orphans.recording.status import describe, moved, shorten
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.driver import PowerState, UnstoppableError
from mcm.errors import Failure
from mcm.kube.api import Conflict, NotFound
from mcm.model import Key, ListedVM
from mcm.runtime.clock import Clock
from mcm.safety.executor import Executor
from mcm.safety.gate import Permit, Refused
from mcm.safety.paths import Step
from mcm.text import format_time, round_up


class CalledOff(Exception):
    """The evidence for an order no longer holds. The next pass judges the VM afresh."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    finding: Finding
    record: OrphanVM
    """As the pass read or wrote it."""
    permit: Permit[ListedVM] | None
    """None for a start, which takes nothing away and so needs none."""
    policy: Policy
    breaker: str = ""

    @property
    def step(self) -> Step:
        return self.permit.step if self.permit else Step.START


class Actions:
    """Carries out a pass's orders, and remembers the unapproved ones for the breaker."""

    def __init__(
        self,
        store: OrphanVMStore,
        executor: Executor,
        clock: Clock,
        metrics: CollectorMetrics,
        *,
        objection: Callable[[Finding, OrphanVM, Policy], str],
        leading: Callable[[], bool],
        controller: str,
    ) -> None:
        """`objection` reads the cluster once more, for a keep, pause or policy that no watch has reported."""
        self._store, self._executor, self._clock, self._metrics = store, executor, clock, metrics
        self._objection, self._leading, self._controller = objection, leading, controller
        self._lock = threading.Lock()
        self._unapproved: dict[Key, tuple[float, bool]] = {}

    def unapproved_lately(self) -> dict[Key, bool]:
        """The VMs deleted or stopped without approval in the last hour, counting calls that failed.

        Each maps to its `parts_only`, because the breaker counts leftover NICs and disks apart from VMs.
        """
        oldest = self._clock.monotonic() - BREAKER_MEMORY.total_seconds()
        with self._lock:
            self._unapproved = {key: each for key, each in self._unapproved.items() if each[0] >= oldest}
            return {key: parts_only for key, (_, parts_only) in self._unapproved.items()}

    def count_failure(self) -> None:
        self._metrics.failures.inc()

    def prepare(self, order: Order) -> Callable[[], None]:
        """Do all that comes before the driver call, and return that call. Raises CalledOff or Failure."""
        finding, permit = order.finding, order.permit
        if permit is None:
            self._executor.calls.admit(finding.binding)
            if not self._leading():
                raise CalledOff
            return partial(self._start, order)

        if permit.refusal_to_begin():
            raise CalledOff
        self._executor.calls.admit(finding.binding)
        record = self._record_attempt(order)
        try:
            # We write and then read, and so does `mcm keep`. So at least one side sees the other.
            objection = self._objection(finding, record, order.policy)
            structlog.get_logger().info(
                "deleting" if order.step == Step.DELETE else "stopping VM", **_evidence(order, permit)
            )
            if cause := objection or permit.refusal_to_begin():
                structlog.get_logger().info("deletion called off", vm=finding.vm.provider_id, cause=cause)
                raise CalledOff
        except Exception:
            with contextlib.suppress(Failure):
                self._store.update(record, order.record.status, force=True)
            raise
        if not finding.approved:
            with self._lock:
                self._unapproved[finding.key] = self._clock.monotonic(), finding.vm.parts_only
        return partial(self._delete if order.step == Step.DELETE else self._stop, finding, record, permit)

    def _record_attempt(self, order: Order) -> OrphanVM:
        """Write the attempt. It is called off if anybody has edited the record since the read."""
        finding, old, now = order.finding, order.record.status, self._clock.now()
        stamp = format_time(round_up(now))
        if order.step == Step.DELETE:
            status = describe(old, finding, State.DELETING, now)
            status = replace(status, due_at=old.due_at, attempts=old.attempts + 1, attempted_at=stamp)
        else:
            seconds = order.policy.quarantine_for(approved=finding.approved) or DEFAULT_QUARANTINE
            until = format_time(round_up(now + timedelta(seconds=seconds)))
            found_stopped = finding.vm.state == PowerState.STOPPED
            stop = Stop.REQUESTED
            if found_stopped:
                stop = Stop.CONFIRMED if old.stop in STOPPED_BY_MCM else Stop.NOT_NEEDED
            status = replace(old, quarantined_at=stamp, quarantined_until=until, stop=stop)
            status = replace(
                status, default_quarantine=order.policy.rules.quarantine is None and not finding.approved
            )
            status = self._describe_stop(status, finding, old.power_failure if stop == old.stop else None)
        reason = shorten(f"{finding.verdict.reason}: {finding.verdict.message}")
        policy = str(order.policy.values(approved=finding.approved))
        status = replace(
            status,
            grounds=Grounds(reason, policy, self._controller),
            orphan_since=old.orphan_since,
            approved=finding.approved,
            unapproved_at=old.unapproved_at if finding.approved else stamp,
        )
        try:
            return self._store.update(order.record, status)
        except (Conflict, NotFound):
            raise CalledOff from None

    def _delete(self, finding: Finding, record: OrphanVM, permit: Permit[ListedVM]) -> None:
        try:
            self._executor.delete(permit)
        except (CallFailed, Refused) as failure:
            status = moved(record.status, State.DELETE_FAILED, failure.problem.message, self._clock.now())
            status = replace(status, orphan_since=record.status.orphan_since, due_at=record.status.due_at)
            self._record_result(record, status, announce_attempt=True)
            raise
        self._metrics.deletions.labels(str(finding.approved).lower()).inc()
        status = moved(record.status, State.DELETED, finding.verdict.message, self._clock.now())
        self._record_result(record, self._with_action(status, finding, record), announce_attempt=True)

    def _stop(self, finding: Finding, record: OrphanVM, permit: Permit[ListedVM]) -> None:
        status, cause = record.status, None
        try:
            if status.stop == Stop.REQUESTED:
                self._executor.stop(permit)
                status = replace(status, stop=Stop.ACCEPTED)
        except (CallFailed, Refused) as failure:
            cause = failure.problem.message
            if isinstance(failure, Refused) or not failure.caused_by(UnstoppableError):
                self._record_result(record, self._describe_stop(status, finding, cause))
                raise
            structlog.get_logger().warning("cannot be stopped", vm=finding.vm.provider_id, cause=str(failure))
            status = replace(status, stop=Stop.IMPOSSIBLE)
        self._metrics.quarantines.inc()
        status = self._describe_stop(status, finding, cause)
        self._record_result(record, self._with_action(status, finding, record))

    def _start(self, order: Order) -> None:
        """The record goes on owing the start until a listing shows the VM running."""
        finding, record = order.finding, order.record
        try:
            self._executor.start(finding.listed)
        except CallFailed as failure:
            status = replace(record.status, power_failure=shorten(failure.problem.message))
            with contextlib.suppress(Failure):
                self._store.update(record, status, force=True)
            raise
        self._metrics.starts.inc()
        status = replace(record.status, stop=Stop.STARTING, start_accepted_at=format_time(self._clock.now()))
        if record.status.stop != Stop.STARTING:
            status = replace(status, power_failure=None)
        started = self._store.update(record, status, force=True)
        self._store.emit(started, "Started", f"mcm is starting it again, because {finding.verdict.message}")

    def _describe_stop(self, old: OrphanVMStatus, finding: Finding, failure: str | None) -> OrphanVMStatus:
        status = replace(old, power_failure=failure and shorten(failure))
        failed = failure and status.stop == Stop.REQUESTED
        message = f"{finding.verdict.message}; {describe_quarantine(status)}"
        state = State.STOP_FAILED if failed else State.QUARANTINED
        status = describe(status, finding, state, self._clock.now(), message)
        return replace(
            status, orphan_since=old.orphan_since, due_at=None if failed else old.quarantined_until
        )

    def _with_action(self, status: OrphanVMStatus, finding: Finding, record: OrphanVM) -> OrphanVMStatus:
        approval = record.spec.approved_at if finding.approved else None
        return status.with_action(
            Action(format_time(self._clock.now()), status.state, approval, status.grounds)
        )

    def _record_result(
        self, record: OrphanVM, status: OrphanVMStatus, *, announce_attempt: bool = False
    ) -> None:
        try:
            result = self._store.update(
                record, status, end_approval=status.state == State.DELETED, force=True
            )
        except Failure as failure:  # the next pass finds out from the listing
            structlog.get_logger().warning(
                "outcome not recorded", vm=record.spec.provider_id, error=str(failure)
            )
            return
        if announce_attempt:  # only now, because an Event that hangs before the call would outlast the read
            self._store.announce(record)
        self._store.announce(result)


def _evidence(order: Order, permit: Permit[ListedVM]) -> dict[str, object]:
    finding = order.finding
    return {
        "vm": finding.vm.provider_id,
        "uid": finding.vm.uid,
        "machine": finding.vm.machine_name,
        "scope": finding.binding.scope,
        "reason": finding.verdict.reason.value,
        "message": finding.verdict.message,
        "orphanSince": order.record.status.orphan_since,
        "approvedAt": order.record.spec.approved_at if finding.approved else None,
        "breaker": order.breaker,
        "readAgeSeconds": round(permit.read.age, 3),
        "record": order.record.metadata.name,
    }
