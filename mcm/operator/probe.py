"""Stops deletions while an API server is unreachable, and restarts grace periods when it returns."""

from collections.abc import Callable, Mapping

import structlog

from mcm.errors import Failure
from mcm.kube.api import Client
from mcm.runtime.clock import Clock
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Loop, Tasks

_RETRY = 5.0


class ApiServerProbe:
    """The first failed probe stops deletions. After `timeout` it is an outage, reported as "frozen"."""

    def __init__(
        self,
        servers: Mapping[str, Client],
        clock: Clock,
        metrics: MetricSet,
        *,
        period: float,
        timeout: float,
        on_outage_end: Callable[[], object] = lambda: None,
    ) -> None:
        self._servers, self._clock, self._timeout = servers, clock, timeout
        self._on_outage_end = on_outage_end
        self._loop = Loop("API server probe", self.probe, period)
        self._gauge = metrics.gauge("frozen", "1 while an API server has been unreachable past the timeout.")
        self._down_since: float | None = None
        self._refusal = ""
        self._outage = False

    def start(self, tasks: Tasks) -> None:
        tasks.start(self._loop, join=False)

    def refusal(self) -> str:
        """Why nothing may be changed in the cloud; empty if the last probe succeeded."""
        return self._refusal

    def probe(self) -> None:
        began = self._clock.monotonic()
        for role, server in self._servers.items():
            try:
                server.ping()
            except Failure as failure:
                self._note_failure(f"the {role} API server is unreachable: {failure}", began)
                return
        if self._outage:
            self._on_outage_end()  # before the refusal lifts, so that no old grace period counts
            structlog.get_logger().info("thawed")
        self._down_since, self._refusal, self._outage = None, "", False
        self._gauge.set(0)

    def _note_failure(self, cause: str, began: float) -> None:
        self._refusal = cause
        if self._down_since is None:
            self._down_since = began
            structlog.get_logger().warning("API server unreachable", cause=cause)
        left = self._down_since + self._timeout - self._clock.monotonic()
        if left <= 0 and not self._outage:
            self._outage = True
            self._gauge.set(1)
            structlog.get_logger().error("frozen", cause=cause)
        self._loop.wake(min(_RETRY, left) if left > 0 else _RETRY)
