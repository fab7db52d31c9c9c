"""Reports each Service's state in Events, logs and a gauge, without repeating a warning."""

import threading
from collections import Counter
from dataclasses import dataclass

import structlog

from mcm.controllers.healthchecks.service import Notice, Service
from mcm.kube.events import Events
from mcm.kube.resources import SERVICES
from mcm.runtime.metrics import MetricSet

_STATES = ("ready", "waiting", "invalid", "failed")


@dataclass(frozen=True, slots=True)
class _Report:
    uid: str
    state: str
    reported: Notice | None
    failures: int


class Reports:
    def __init__(self, events: Events, metrics: MetricSet) -> None:
        self._events = events
        self._gauge = metrics.gauge("l4_services", "Services that ask for or hold a health check.", ["state"])
        self._reports: dict[tuple[str, str], _Report] = {}
        self._lock = threading.Lock()
        self._count()

    def announce_link(self, service: Service) -> None:
        self._events.emit(
            SERVICES, service.metadata, "HealthCheckReady", f"Its health check is {service.link}"
        )

    def record(self, service: Service, state: str, warning: Notice | None) -> None:
        with self._lock:
            last = self._reports.get(service.key)
        if last is None or last.uid != service.uid:
            last = _Report(service.uid, state, None, 0)
        reported = warning if warning and (warning == last.reported or self._warn(service, warning)) else None
        failures = last.failures + 1 if state in ("waiting", "failed") else 0
        with self._lock:
            self._reports[service.key] = _Report(service.uid, state, reported, failures)
            self._count()

    def failures(self, key: tuple[str, str]) -> int:
        """How many attempts in a row have left work undone."""
        with self._lock:
            return self._reports[key].failures if key in self._reports else 0

    def keys(self) -> set[tuple[str, str]]:
        with self._lock:
            return set(self._reports)

    def forget(self, key: tuple[str, str]) -> None:
        with self._lock:
            self._reports.pop(key, None)
            self._count()

    def _warn(self, service: Service, notice: Notice) -> bool:
        structlog.get_logger().warning(
            "health check needs attention", object=service.object, reason=notice.reason, error=notice.message
        )
        return self._events.emit(SERVICES, service.metadata, notice.reason, notice.message, warning=True)

    def _count(self) -> None:
        counts = Counter(report.state for report in self._reports.values())
        for state in _STATES:
            self._gauge.labels(state).set(counts[state])
