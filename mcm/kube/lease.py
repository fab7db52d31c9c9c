"""Leader election on a Lease.

The kubernetes package's own uses a global client, the wall clock and no time-out. Here only
durations on the local monotonic clock count, so replicas need not agree on the time.
"""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mcm.kube.api import Client, Conflict, Meta, NotFound, Throttled, Wire
from mcm.kube.resources import LEASES
from mcm.runtime.clock import Clock
from mcm.text import parse_time

_CLOCK_SKEW = 30.0


class LeaseSpec(Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    lease_transitions: int | None = None
    renew_time: str | None = None

    def has_lapsed(self, now: datetime) -> bool:
        """Whether its last renewal is too old by the wall clock. An election never relies on this."""
        age = (now - (parse_time(self.renew_time) or now)).total_seconds()
        return age > (self.lease_duration_seconds or 0) + _CLOCK_SKEW


class Lease(Wire, frozen=True):
    metadata: Meta
    spec: LeaseSpec = LeaseSpec()


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaseSettings:
    name: str = "mcm-safety"
    namespace: str
    duration: float = 15
    """How long others wait after they saw the last renewal."""
    renew_deadline: float = 10
    """How long we act after we began the last renewal. The rest of `duration` is the margin."""
    retry_period: float = 2


class Term:
    """One period as leader. If it lapses, a renewal resumes it. Once it has ended, it stays ended."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._until = float("-inf")
        self._ended = False

    def refusal(self) -> str:
        """Why this replica may not act now; empty if it may."""
        if self._ended:
            return "this replica no longer leads"
        return "" if self._clock.monotonic() < self._until else "the lease was not renewed in time"

    def extend(self, until: float) -> None:
        self._until = until

    def end(self) -> None:
        self._ended = True


class Elector:
    """Takes, renews and releases the Lease. It is not thread-safe."""

    def __init__(self, client: Client, clock: Clock, identity: str, settings: LeaseSettings) -> None:
        self._client, self._clock, self._identity, self.settings = client, clock, identity, settings
        self._seen: Lease | None = None
        self._free_at = float("-inf")
        self._throttled_until = float("-inf")
        self.term: Term | None = None

    @property
    def holder(self) -> str:
        return (self._seen and self._seen.spec.holder_identity) or ""

    def step(self) -> None:
        """Take or renew the lease if we may. Raises Failure, after which a term lapses by itself."""
        if (wait := self._throttled_until - self._clock.monotonic()) > 0:
            raise Throttled(LEASES.describe(self.settings.name, self.settings.namespace), math.ceil(wait))
        try:
            self._take_or_renew()
        except Throttled as throttled:
            self._throttled_until = self._clock.monotonic() + throttled.retry_after
            raise

    def _take_or_renew(self) -> None:
        # The term counts from here, so that no wait on the way can extend it.
        began = self._clock.monotonic()
        lease = self._read()
        ours = lease is not None and lease.spec.holder_identity == self._identity
        if not ours:
            self._end_term()
            if self._clock.monotonic() < self._free_at:
                return
        stamp = self._clock.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: dict[str, Any] = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self.settings.duration),
            "renewTime": stamp,
        }
        if not ours:
            spec |= {
                "acquireTime": stamp,
                "leaseTransitions": (lease.spec.lease_transitions or 0) + 1 if lease else 0,
            }
        try:
            self._write(lease, spec)
        except Conflict:
            return
        self.term = self.term or Term(self._clock)
        self.term.extend(began + self.settings.renew_deadline)

    def release(self) -> None:
        """Give up the lease, so that a standby can take over at once."""
        self._end_term()
        lease = self._read()
        if lease and lease.spec.holder_identity == self._identity:
            self._write(lease, {"holderIdentity": None})

    def _end_term(self) -> None:
        if self.term:
            self.term.end()
            self.term = None

    def _read(self) -> Lease | None:
        try:
            lease = self._client.get(LEASES, Lease, self.settings.name, self.settings.namespace)
        except NotFound:
            # Its holder may not know yet that it was deleted, and may have renewed since we last looked.
            if self.holder not in ("", self._identity):
                self._free_at = self._clock.monotonic() + self.settings.duration
            self._seen = None
            return None
        if lease != self._seen:
            self._seen = lease
            held = lease.spec.holder_identity not in (None, "", self._identity)
            duration = lease.spec.lease_duration_seconds or self.settings.duration
            self._free_at = self._clock.monotonic() + duration if held else float("-inf")
        return lease

    def _write(self, lease: Lease | None, spec: dict[str, Any]) -> None:
        name, namespace = self.settings.name, self.settings.namespace
        if lease is None:
            self._client.create(LEASES, {"metadata": {"name": name}, "spec": spec}, namespace)
        else:
            self._client.patch(
                LEASES, name, {"spec": spec}, namespace, version=lease.metadata.resource_version
            )
