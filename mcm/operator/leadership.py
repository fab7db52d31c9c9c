"""Runs work for as long as this replica leads, and starts it afresh each time it takes over."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from mcm.errors import Failure
from mcm.kube.api import Unreachable
from mcm.kube.lease import Elector, Term
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Loop, Tasks, log_failure

Refusal = Callable[[], str]
_DRAIN = 20.0
"""Within a pod's default 30 s from SIGTERM to SIGKILL."""


class Manager:
    """Without an elector it always leads.

    A lease that lapses in an outage only fences the work, so that it can go on reporting the outage.
    The work stops when another replica is seen to lead.
    """

    def __init__(self, tasks: Tasks, elector: Elector | None, metrics: MetricSet) -> None:
        self._tasks, self._elector = tasks, elector
        self._term: Term | None = None
        self._work: Tasks | None = None
        self._electing = tasks.child()
        self._holder = ""
        self._closing = self.standing_by = False
        leader = metrics.gauge("leader", "1 while this replica may act.")
        leader.set_function(lambda: not self._refusal(self._term))

    @contextmanager
    def running(self, lead: Callable[[Tasks, Refusal], object]) -> Iterator[None]:
        """Calls `lead` at each takeover. On leaving, lets begun work end and releases the lease."""
        try:
            if self._elector:
                self._take_over(lead)  # `acquire` may have won already, and the next renewal may fail
                period = self._elector.settings.retry_period
                self._electing.start(Loop("leader election", lambda: self._elect(lead), period))
            else:
                self._begin(lead)
            yield
        finally:
            self._shut_down()

    def acquire(self, stop: threading.Event) -> bool:
        """For a run that does not stand by: waits only as long as a dead holder's lease can last."""
        if not (elector := self._elector):
            return True
        deadline = time.monotonic() + elector.settings.duration + 2 * elector.settings.retry_period
        while not stop.is_set():
            elector.step()
            if elector.term:
                return True
            if time.monotonic() > deadline:
                lease = f"Lease {elector.settings.namespace}/{elector.settings.name}"
                raise Failure(
                    lease, f"is held by {elector.holder}, which is at work; stop it, or use --dry-run"
                )
            stop.wait(elector.settings.retry_period)
        return False

    def _elect(self, lead: Callable[[Tasks, Refusal], object]) -> None:
        assert self._elector
        try:
            self._elector.step()
        finally:
            if self._term and self._term is not self._elector.term and self._work:
                structlog.get_logger().warning("stopped leading", leader=self._elector.holder)
                self._work.stop()
                self._term = None
        self.standing_by = self._elector.term is None
        if self.standing_by and self._holder != self._elector.holder:
            self._holder = self._elector.holder
            structlog.get_logger().info("standing by", leader=self._holder)
        self._take_over(lead)

    def _take_over(self, lead: Callable[[Tasks, Refusal], object]) -> None:
        if self._elector and self._elector.term and not self._term:
            self._term = self._elector.term
            structlog.get_logger().info("leading")
            self._begin(lead)

    def _begin(self, lead: Callable[[Tasks, Refusal], object]) -> None:
        term, self._work = self._term, self._tasks.child()
        if self._closing:
            self._work.stop()
        lead(self._work, lambda: self._refusal(term))

    def _refusal(self, term: Term | None) -> str:
        if self._elector is None:
            return ""
        return term.refusal() if term else "this replica does not lead"

    def _shut_down(self) -> None:
        self._closing = True
        if self._work:
            self._work.stop()
            self._work.join(_DRAIN)
        self._electing.stop()
        self._electing.join(6)
        if self._elector and self._elector.term:
            try:
                self._elector.release()
            except Unreachable:
                structlog.get_logger().warning("lease not released; it runs out by itself")
            except Failure as failure:
                log_failure("lease not released", failure)
        self._tasks.stop()
