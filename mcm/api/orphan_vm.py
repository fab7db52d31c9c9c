"""The OrphanVM as it is stored, and what its fields mean.

Users carry these objects from release to release: add fields, but never rename or reinterpret one.
"""

import hashlib
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import msgspec

from mcm.driver import VM
from mcm.immutable import digest
from mcm.model import Key
from mcm.text import parse_time

PREFIX = "safety.mcm.internal/"
CLUSTER_LABEL = PREFIX + "cluster"
VM_LABEL = PREFIX + "vm"
NEEDS_APPROVAL = PREFIX + "needs-approval"

APPROVAL_LIFE = timedelta(days=1)
BREAKER_MEMORY = timedelta(hours=1)
RETENTION = timedelta(days=7)
MAX_REASON = 200
"""The most characters in the reason that a person gives."""
_CLOCK_SKEW = timedelta(minutes=5)
_MAX_ACTIONS = 10


def record_name(key: Key) -> str:
    slug = re.sub("[^a-z0-9]+", "-", key.vm_id.rpartition("/")[2].lower())[:40].strip("-")
    return f"{slug or 'vm'}-{hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:10]}"


def cluster_label(cluster: str) -> str:
    # A namespace has no dot, so `a/b` cannot collide with one.
    value = cluster.replace("/", ".")
    return value if len(value) <= 63 else f"{value[:52]}-{digest(cluster)[:10]}"


def vm_label(key: Key) -> str:
    """The label by which all clusters' records of one VM are found. It leaves out the uid."""
    return digest((key.provider, key.vm_id))[:16]


class State(StrEnum):
    PENDING = "Pending"
    AWAITING_APPROVAL = "AwaitingApproval"
    HELD = "Held"
    QUARANTINED = "Quarantined"
    DELETING = "Deleting"
    DELETE_FAILED = "DeleteFailed"
    UNREACHABLE = "Unreachable"
    KEPT = "Kept"
    DELETED = "Deleted"
    RECLAIMED = "Reclaimed"
    GONE = "Gone"


CLOSED = frozenset((State.DELETED, State.RECLAIMED, State.GONE))
SUSPECT = frozenset(State) - CLOSED - {State.UNREACHABLE, State.KEPT}


class Stop(StrEnum):
    """How far the stop of a quarantined VM has come."""

    REQUESTED = "requested"
    """Written before the call, which may or may not have reached the cloud."""
    ACCEPTED = "accepted"
    CONFIRMED = "confirmed"
    """A listing has shown the VM stopped."""
    NOT_NEEDED = "not-needed"
    """Somebody else had stopped it already."""
    IMPOSSIBLE = "impossible"
    UNDONE = "undone"
    """Somebody else has started it."""


STOPPED_BY_MCM = frozenset((Stop.REQUESTED, Stop.ACCEPTED, Stop.CONFIRMED))


class _Stored(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Action(_Stored, frozen=True, omit_defaults=True):
    """One thing that mcm did to the VM."""

    at: str
    action: str
    """Quarantined, Started or Deleted."""
    approved_at: str | None = None
    """The approval that it acted on, if any."""


def _annotation(name: str) -> Any:
    return msgspec.field(name=PREFIX + name, default=None)


class Notes(_Stored, frozen=True):
    """The record's annotations.

    They are not fields of the status, because Helm does not upgrade CRDs and an older CRD would drop them.
    """

    suspect_since: str | None = _annotation("suspect-since")
    """When the VM was first suspected. Unlike the grace period, it does not restart."""
    missing_since: str | None = _annotation("missing-since")
    """When a complete listing first lacked the VM."""
    needs_approval: str | None = msgspec.field(name=NEEDS_APPROVAL, default=None)
    """Set if the breaker held the VM when a person approved or kept another."""
    breaker: str | None = _annotation("breaker")
    """Why the breaker is tripped, if it is."""
    blocked: str | None = _annotation("blocked")
    """Why nothing of the cluster may be deleted, if so."""
    wrong_target: str | None = _annotation("wrong-target")
    parts_only: str | None = _annotation("parts-only")
    unrecorded: str | None = _annotation("unrecorded-vms")
    """On one record of the cluster: how many suspects have none, because the limit is reached."""
    quarantined_at: str | None = _annotation("quarantined-at")
    quarantined_until: str | None = _annotation("quarantined-until")
    stop: str | None = _annotation("stop")
    restore: str | None = _annotation("restore")
    """Set by `mcm restore`, to ask the controller to start the VM."""
    actions: str | None = _annotation("actions")
    """The latest Actions, as JSON."""
    last_signed: str | None = _annotation("last-signed")
    """Set by the commands, as "VERB by USER at TIME", for kubectl's table."""

    def past_actions(self) -> list[Action]:
        try:
            return msgspec.json.decode(self.actions or "[]", type=list[Action])
        except msgspec.DecodeError:
            return []

    def with_action(self, action: Action) -> "Notes":
        actions = [*self.past_actions(), action][-_MAX_ACTIONS:]
        return msgspec.structs.replace(self, actions=msgspec.json.encode(actions).decode())


class Metadata(_Stored, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: Notes = Notes()


class Spec(_Stored, frozen=True):
    cluster: str
    provider: str
    provider_id: str = msgspec.field(name="providerID")
    vm_id: str = msgspec.field(name="vmID")
    uid: str
    approved_at: str | None = None
    keep: bool | None = None
    keep_until: str | None = None


class Status(_Stored, frozen=True):
    state: str = ""
    reason: str = ""
    message: str = ""
    machine: str = ""
    size: str = ""
    since: str | None = None
    orphan_since: str | None = None
    due_at: str | None = None
    covered_by: tuple[str, ...] = ()
    attempts: int = 0
    attempted_at: str | None = None
    approved: bool | None = None
    unapproved_at: str | None = None


class OrphanVM(_Stored, frozen=True):
    metadata: Metadata
    spec: Spec
    status: Status = Status()

    @property
    def key(self) -> Key:
        return Key(self.spec.provider, self.spec.vm_id, self.spec.uid)

    @property
    def notes(self) -> Notes:
        return self.metadata.annotations

    @property
    def closed(self) -> bool:
        return self.status.state in CLOSED

    @property
    def suspect(self) -> bool:
        return self.status.state in SUSPECT

    @property
    def quarantined(self) -> bool:
        return self.notes.quarantined_at is not None and not self.closed

    def is_kept(self, now: datetime) -> bool:
        """Whether a person's keep is in force. An unreadable `keepUntil` counts as kept, to be safe."""
        if self.spec.keep or self.spec.keep_until is None:
            return bool(self.spec.keep)
        until = parse_time(self.spec.keep_until)
        return until is None or now < until

    def has_unsigned_request(self, now: datetime) -> bool:
        """Whether the spec holds a keep or an approval that the note `last_signed` does not describe."""
        signed, approval = self.notes.last_signed or "", self.spec.approved_at
        if self.is_kept(now):
            return not signed.startswith(("keep ", "restore ", "start "))
        return approval is not None and not (signed.startswith("approve ") and signed.endswith(approval))

    def is_approved(self, now: datetime) -> bool:
        """Whether an approval is in force. It lasts a day, or through a quarantine that began in that day."""
        given = parse_time(self.spec.approved_at)
        if self.closed or given is None or given - now > _CLOCK_SKEW:
            return False
        # A stop that was only requested is made again, and that needs an approval that is still fresh.
        began = self.notes.stop != Stop.REQUESTED
        quarantine_began = (began and parse_time(self.notes.quarantined_at)) or now
        return min(now, quarantine_began) - given < APPROVAL_LIFE

    def attempted_lately(self, now: datetime) -> bool:
        """Whether a deletion was begun in the last hour."""
        return _within_the_hour(self.status.attempted_at, now)

    def unapproved_lately(self, now: datetime) -> bool:
        """Whether a deletion or a stop was begun without approval in the last hour."""
        return _within_the_hour(self.status.unapproved_at, now)

    def unchanged_for(self, duration: timedelta, now: datetime) -> bool:
        since = parse_time(self.status.since)
        return since is not None and now - since > duration


class Keeps:
    """The keeps that are in force among some records."""

    def __init__(self, records: Iterable[OrphanVM], now: datetime) -> None:
        self._by_key = {each.key: each for each in records if each.is_kept(now)}
        self._by_name = {key.without_uid: each for key, each in self._by_key.items()}

    def covering(self, key: Key, vm: VM) -> OrphanVM | None:
        """The record whose keep covers this VM.

        The uid of a machine changes as it loses its VM or its parts, so parts are matched without it.
        """
        return self._by_name.get(key.without_uid) if vm.parts_only else self._by_key.get(key)


def _within_the_hour(stored: str | None, now: datetime) -> bool:
    """An unreadable time counts as recent, to be safe."""
    return stored is not None and now - (parse_time(stored) or now) <= BREAKER_MEMORY
