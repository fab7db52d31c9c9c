"""Records Kubernetes Events. No decision depends on them, so a failure is only logged."""

import uuid

import structlog

from mcm.errors import Failure
from mcm.kube.api import Client, Identity, Resource
from mcm.kube.resources import EVENTS
from mcm.runtime.clock import Clock
from mcm.text import format_time


class Events:
    def __init__(self, client: Client, clock: Clock) -> None:
        self._client, self._clock = client, clock

    def emit(
        self, resource: Resource, about: Identity, reason: str, message: str, *, warning: bool = False
    ) -> bool:
        """Return whether the Event was recorded."""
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
