"""Records Kubernetes Events. No decision depends on them, so a failure is only logged."""

import math
import threading
import uuid

import structlog

from mcm.errors import Failure
from mcm.kube.api import Client, Identity, Resource
from mcm.kube.resources import EVENTS
from mcm.runtime.clock import Clock
from mcm.text import format_time


class Events:
    def __init__(self, client: Client, clock: Clock, *, burst: float = math.inf) -> None:
        """After `burst` Events in a row, it emits one a second and drops the rest."""
        self._client, self._clock, self._burst = client, clock, burst
        self._lock = threading.Lock()
        self._tokens, self._counted = burst, clock.monotonic()
        self._dropping = False

    def emit(
        self, resource: Resource, about: Identity, reason: str, message: str, *, warning: bool = False
    ) -> bool:
        """Return whether the Event was recorded."""
        if not self._take_token():
            return True
        now = format_time(self._clock.now())
        event = {
            "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "name": about.name,
                "namespace": about.namespace,
                "uid": about.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "mcm-safety"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._client.create(EVENTS, event, about.namespace or "default")
        except Failure as failure:
            structlog.get_logger().warning("event not recorded", reason=reason, error=str(failure))
            return False
        return True

    def _take_token(self) -> bool:
        with self._lock:
            now = self._clock.monotonic()
            self._tokens, self._counted = min(self._burst, self._tokens + now - self._counted), now
            if self._tokens >= 1:
                self._dropping &= self._tokens < self._burst
                self._tokens -= 1
                return True
            report, self._dropping = not self._dropping, True
        if report:
            structlog.get_logger().warning("too many events; some are only logged")
        return False
