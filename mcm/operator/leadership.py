"""Runs work for as long as this replica leads, and starts it afresh each time it takes over."""

import threading
from collections.abc import Callable

import structlog

from mcm.errors import Failure
from mcm.kube.api import Unreachable
from mcm.kube.lease import Elector, Term
from mcm.runtime.clock import Clock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Loop, Tasks, log_failure

Refusal = Callable[[], str]
"""Returns why this replica may not act, or an empty string while it leads."""
Lead = Callable[[Tasks, Refusal], object]
"""Starts the work of one term."""


class Leadership:
    """Starts and stops the work as the lease is won and lost. Without an elector, it always leads.

    If the lease lapses in an outage, the work may change nothing but goes on reporting the outage. The
    work stops when another replica is seen to lead, or when it has made no progress for `stall_limit`.
    """

    def __init__(
        self, tasks: Tasks, clock: Clock, elector: Elector | None, metrics: MetricSet, *, stall_limit: float
    ) -> None:
        self._tasks, self._clock, self._elector, self._stall_limit = tasks, clock, elector, stall_limit
        self._term: Term | None = None
        self._work: Tasks | None = None
        self._electing = tasks.child()
        self._lock = threading.Lock()
        self._holder = ""
        self._abstain_until = float("-inf")
        self._closing = self.standing_by = False
        leader = metrics.gauge("leader", "1 while this replica may act.")
        leader.set_function(lambda: not self._refusal(self._term))
        self._stalls = metrics.counter(
            "leader_stalls_total", "Times that a stalled leader gave up its lease."
        )

    def acquire(self, stop: threading.Event) -> bool:
        """Take the lease for a single run. Waits until a dead holder's lease must have run out."""
        if not (elector := self._elector):
            return True
        settings = elector.settings
        deadline = self._clock.monotonic() + settings.duration + 2 * settings.retry_period
        while not stop.is_set():
            elector.step()
            if elector.term:
                return True
            if self._clock.monotonic() > deadline:
                message = f"is held by {elector.holder}, which is at work; stop it, or use --dry-run"
                raise Failure(f"Lease {settings.namespace}/{settings.name}", message)
            self._clock.sleep(min(settings.retry_period, 2))
        return False

    def start(self, lead: Lead) -> None:
        """Call `lead` at each takeover."""
        if not self._elector:
            self._begin(lead)
            return
        elector = self._elector
        self._electing.start(
            Loop("leader election", lambda: self._elect(elector, lead), elector.settings.retry_period)
        )
        self._take_over(elector, lead)  # `acquire` may have won already, and the next renewal may fail

    def stop(self, wait: float) -> None:
        """Stop the work, give what it has begun `wait` seconds to end, and release the lease."""
        self._closing = True
        if self._work:
            self._work.stop()
            self._work.join(wait)
        self._electing.stop()
        self._electing.join(min(wait, 6))
        if self._elector and self._elector.term:
            self._release(self._elector)
        self._tasks.stop()

    def _elect(self, elector: Elector, lead: Lead) -> None:
        if self._term and self._work and (stalled := self._work.stuck(self._stall_limit)):
            self._give_up(elector, self._work, stalled)
        if self._clock.monotonic() < self._abstain_until:
            return
        try:
            elector.step()
        finally:
            if self._term and self._term is not elector.term and self._work:
                structlog.get_logger().warning("stopped leading", leader=elector.holder)
                self._work.stop()
                self._term = None
        self.standing_by = elector.term is None
        if self.standing_by and self._holder != elector.holder:
            self._holder = elector.holder
            structlog.get_logger().info("standing by", leader=self._holder)
        self._take_over(elector, lead)

    def _give_up(self, elector: Elector, work: Tasks, stalled: list[str]) -> None:
        """Let a standby take over. If there is none, this replica starts afresh after a lease's duration."""
        work.stop()
        self._term, self.standing_by = None, True
        self._abstain_until = self._clock.monotonic() + elector.settings.duration
        self._stalls.inc()
        self._release(elector)
        structlog.get_logger().error("giving up the lease", stalled=", ".join(stalled))

    def _take_over(self, elector: Elector, lead: Lead) -> None:
        with self._lock:
            if not elector.term or self._term:
                return
            self._term = elector.term
        structlog.get_logger().info("leading")
        self._begin(lead)

    def _begin(self, lead: Lead) -> None:
        term, self._work = self._term, self._tasks.child()
        if self._closing:
            self._work.stop()
        lead(self._work, lambda: self._refusal(term))

    def _refusal(self, term: Term | None) -> str:
        if self._elector is None:
            return ""
        return term.refusal() if term else "this replica does not lead"

    def _release(self, elector: Elector) -> None:
        try:
            elector.release()
        except Unreachable:
            structlog.get_logger().warning("lease not released; it runs out by itself")
        except Failure as failure:
            log_failure("lease not released", failure)
