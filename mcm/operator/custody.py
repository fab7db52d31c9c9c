"""Lets one process at a time act on a cluster, whatever Leases the processes hold or may read.

The GuardedCluster's `status.controller` names that process, and changes only by compare-and-swap. It acts
for a few seconds after each read that shows its entry, and reads only when it is about to change something.
A rival sets `asked` in the entry, which the holder must clear before it acts again. So if `asked` stays set
for longer than those seconds, the holder has stopped, and the rival takes over. No clocks need agree.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from types import MappingProxyType
from typing import Any

import msgspec
import structlog

from mcm.api.crds import require_crds
from mcm.api.guarded_cluster import (
    ControllerEntry,
    GuardedCluster,
    GuardedStatus,
    RivalEntry,
    describe_process,
    guarded_name,
    namespace_of,
)
from mcm.errors import Failure
from mcm.kube.api import Client, Conflict, Forbidden, NotFound
from mcm.kube.lease import Lease, LeaseSettings, LeaseSpec
from mcm.kube.resources import GUARDED_CLUSTERS, LEASES
from mcm.runtime.clock import Clock
from mcm.runtime.tasks import Loop, Tasks
from mcm.text import format_time, parse_time

_ATTEMPTS = 5
_ASK = MappingProxyType({"controller": {"asked": True}})
_DEFAULT_TIMES = LeaseSettings(namespace="")


@dataclass(frozen=True, slots=True)
class Process:
    """This process, as the GuardedClusters name it."""

    identity: str
    lease: LeaseSettings | None
    period: float

    @property
    def lease_name(self) -> str:
        return f"{self.lease.namespace}/{self.lease.name}" if self.lease else ""

    @property
    def times(self) -> LeaseSettings:
        return self.lease or _DEFAULT_TIMES

    def is_named_in(self, status: GuardedStatus) -> bool:
        """An entry with our Lease is ours too, because the Lease keeps its earlier holders from acting."""
        if not (entry := status.holder):
            return False
        return entry.lease == self.lease_name if entry.lease else entry.identity == self.identity


class Custody:
    """Whether this process looks after one cluster. No lock is held, since each write names a version."""

    def __init__(
        self, cluster: str, client: Client, clock: Clock, process: Process, *, once: bool = False
    ) -> None:
        self._cluster, self._client, self._clock, self._process = cluster, client, clock, process
        self._name, self._namespace, self._once = guarded_name(cluster), namespace_of(cluster), once
        self._loop = Loop("custody", self._step, process.times.renew_deadline / 2 if once else process.period)
        self._on_takeover: Callable[[], object] = str
        self._confirmed_until = self._ask_at = -math.inf
        self._silence: tuple[object, float] | None = None
        """The other's last sign of life, and when we first saw it."""
        self._looked = self._missing = self._changed = self._leaving = self._closed = False
        self.other = ""
        """Names the process that has the cluster, if the last read showed another."""
        self.other_lives = False
        """It has shown a sign of life, or there is no way to tell."""

    def start(self, tasks: Tasks, on_takeover: Callable[[], object]) -> None:
        """Answer rivals and ask the holder, until `tasks` stop. From then on, it only keeps what it has."""
        self._on_takeover = on_takeover
        tasks.on_stop(self._leave)
        tasks.start(self._loop, join=False)

    def is_anothers(self) -> bool:
        """Whether another process is known to have the cluster. Only the first call reads."""
        if not self._looked:
            self.look()
        return bool(self.other)

    @property
    def is_undecided(self) -> bool:
        """Whether another process has the cluster, and may yet turn out to have stopped."""
        return bool(self.other) and not self.other_lives

    def look(self) -> None:
        """Take the cluster if it is free. If that fails, `confirm` reports why at the first change."""
        self._looked = True
        try:
            self._settle(create=False)
        except Failure:
            self.other_lives = bool(self.other)

    def confirm(self) -> str:
        """Why this process may not change anything of the cluster now; empty if it may."""
        if self._closed:
            return "this process has given the cluster up"
        if not self.other and self._clock.monotonic() >= self._confirmed_until:
            try:
                self._settle(create=True)
            except Failure as failure:
                return f"it is not known whether another controller looks after the cluster ({failure})"
        if self._clock.monotonic() < self._confirmed_until:
            return ""
        return self.other or "this process could not show in time that it looks after the cluster"

    def notice(self, status: GuardedStatus) -> None:
        """React to what the watch shows. It does not block."""
        ours = self._process.is_named_in(status)
        if not ours:
            self._confirmed_until = -math.inf
        if self.other or (status.holder and (status.holder.asked or not ours)):
            self._changed = True
            self._loop.wake()

    def close(self) -> None:
        """Refuse every change from now on, so that the entry can be removed."""
        self._closed = True

    def release(self) -> None:
        """Give the cluster up, so that the next process need not wait."""
        self.close()
        with suppress(Failure):
            if not self.other and (stored := self._read()) and self._process.is_named_in(stored.status):
                release(self._client, stored)

    def _leave(self) -> None:
        self._leaving = True

    def _step(self) -> None:
        changed, self._changed = self._changed, False
        # A single run has no watch to tell it of a rival's question.
        left = self._confirmed_until - self._clock.monotonic()
        if changed or self.other or (self._once and left < self._process.times.renew_deadline * 0.75):
            try:
                self._settle(create=False)
            except Failure:
                self._changed = True
                raise

    def _settle(self, *, create: bool) -> None:
        """Read the entry, and keep, take or contest it. Raises Failure."""
        for _ in range(_ATTEMPTS):
            with suppress(Conflict, NotFound):  # somebody else has just changed the object
                began, creating = self._clock.monotonic(), create and not self._leaving
                # If the object has appeared meanwhile, creating it fails, and the next attempt reads it.
                missing, self._missing = self._missing, False
                stored = None if missing and creating else self._read()
                if stored is None and creating:
                    body = {"metadata": {"name": self._name}, "spec": {"cluster": self._cluster}}
                    stored = _decode(self._client.create(GUARDED_CLUSTERS, body, self._namespace))
                if stored is None:
                    self._missing = True
                    self._end_conflict()
                elif self._may_have(stored):
                    self._sign(stored)
                    self._confirmed_until = began + self._process.times.renew_deadline
                    self._end_conflict()
                return
        raise Failure(GUARDED_CLUSTERS.describe(self._name, self._namespace), "keeps changing; try again")

    def _read(self) -> GuardedCluster | None:
        require_crds(self._client)  # an old CRD would drop the entry
        try:
            return self._client.get(GUARDED_CLUSTERS, GuardedCluster, self._name, self._namespace)
        except NotFound:
            return None

    def _may_have(self, stored: GuardedCluster) -> bool:
        if self._process.is_named_in(stored.status):
            return True
        if self._leaving:
            return False
        holder = stored.status.holder
        return holder is None or self._has_stopped(stored, holder)

    def _sign(self, stored: GuardedCluster) -> None:
        """Make the entry ours and answer a rival, unless it says all that already."""
        process, old = self._process, stored.status.holder
        # A cron job's runs share their entry, so that a run with nothing to do writes nothing.
        same = old and process.is_named_in(stored.status) and (self._once or old.identity == process.identity)
        if old and same and old.identity and not old.asked:
            return
        entry = ControllerEntry(
            identity=process.identity,
            lease=process.lease_name,
            answer_seconds=math.ceil(process.times.duration),
            answers=old.answers + 1 if old else 0,
        )
        fields: dict[str, Any] = {"controller": msgspec.to_builtins(entry), "lease": entry.lease}
        if not process.is_named_in(stored.status):
            fields["rival"] = None
        _write_status(self._client, stored, fields)

    def _has_stopped(self, stored: GuardedCluster, holder: ControllerEntry) -> bool:
        """Whether the other process can no longer act. If it can, this asks it and notes the conflict."""
        lease, hidden = self._read_lease(holder.lease)
        if lease and not lease.holder_identity:
            if holder.identity and not holder.asked:
                # Ask first and read the Lease again. Whoever takes it after that must see the question.
                _write_status(self._client, stored, _ASK)
                raise Conflict(self._name, "has changed")
            return True
        if not holder.identity and hidden:  # release 0.2.0 answers no question
            self._note_conflict(stored, holder, lives=True, advice=f" (its Lease cannot be read: {hidden})")
            return False
        # A later holder of the Lease may not serve this cluster, so its renewals show nothing.
        renewed = lease.renew_time if lease and holder.identity in ("", lease.holder_identity) else None
        renewed_at = parse_time(renewed)
        wait = holder.answer_seconds or (lease and lease.lease_duration_seconds) or _DEFAULT_TIMES.duration
        if self._once and renewed_at and (self._clock.now() - renewed_at).total_seconds() < wait:
            self._note_conflict(stored, holder, lives=True, lease=lease)
            return False
        sign, known = (stored.metadata.uid, holder.identity, holder.answers, renewed), self._silence
        lives = known is not None and (known[0] != sign or bool(holder.identity and not holder.asked))
        if lives:
            self._silence = known = None
        now = self._clock.monotonic()
        if known is None and now >= self._ask_at:
            if holder.identity and not holder.asked:
                stored = _write_status(self._client, stored, _ASK)
            now = self._clock.monotonic()
            self._silence, self._ask_at = (sign, now), now + self._process.period
        elif known and now - known[1] >= wait:
            return True
        self._note_conflict(stored, holder, lives=lives, lease=lease)
        self._loop.wake((self._silence[1] + wait if self._silence else self._ask_at) - now)
        return False

    def _read_lease(self, name: str) -> tuple[LeaseSpec | None, str]:
        """The Lease, or else why it is hidden. Raises Failure."""
        if not name:
            return None, ""
        namespace, _, name = name.partition("/")
        try:
            return self._client.get(LEASES, Lease, name, namespace).spec, ""
        except NotFound:
            return LeaseSpec(), ""
        except Forbidden as refusal:
            return None, str(refusal)

    def _note_conflict(
        self,
        stored: GuardedCluster,
        holder: ControllerEntry,
        *,
        lives: bool,
        lease: LeaseSpec | None = None,
        advice: str = "",
    ) -> None:
        identity = holder.identity or (lease and lease.holder_identity) or ""
        self._confirmed_until = -math.inf
        self.other = f"another controller, {describe_process(identity, holder.lease)}, looks after it{advice}"
        news, self.other_lives = not self.other_lives, self.other_lives or lives
        if self._once or not self.other_lives:
            return
        if news:
            structlog.get_logger().error("controller conflict", cause=self.other)
        process, now, shown = self._process, self._clock.now(), stored.status.rival
        ahead = timedelta(seconds=process.period + process.times.duration)
        if not (shown and shown.is_current(now + ahead)):
            rival = RivalEntry(process.identity, process.lease_name, format_time(now + 2 * ahead))
            _write_status(self._client, stored, {"rival": msgspec.to_builtins(rival)})

    def _end_conflict(self) -> None:
        if self.other:
            self._on_takeover()  # before the refusal lifts, so that no old grace period counts
            structlog.get_logger().info("cluster taken over", cluster=self._cluster)
        self.other, self.other_lives, self._silence, self._ask_at = "", False, None, -math.inf


def release(client: Client, stored: GuardedCluster) -> None:
    """Remove our entry. If that fails, a rival's question goes unanswered, which also frees the cluster."""
    with suppress(Conflict, NotFound):
        _write_status(client, stored, {"controller": None, "lease": "", "rival": None})


def _write_status(client: Client, stored: GuardedCluster, fields: Mapping[str, Any]) -> GuardedCluster:
    meta = stored.metadata
    patch = {"status": dict(fields)}
    return _decode(
        client.patch(
            GUARDED_CLUSTERS, meta.name, patch, meta.namespace, version=meta.resource_version, status=True
        )
    )


def _decode(body: dict[str, Any]) -> GuardedCluster:
    return msgspec.convert(body, GuardedCluster)
