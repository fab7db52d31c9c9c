"""The OrphanVM as it is stored, and what its fields mean.

Users carry these objects from release to release: add fields, but never rename or reinterpret one.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Self

import msgspec
from msgspec.structs import force_setattr, replace

from mcm.api import migration
from mcm.driver import VM
from mcm.immutable import digest
from mcm.model import Key
from mcm.text import parse_time

PREFIX = "safety.mcm.internal/"
CLUSTER_LABEL = PREFIX + "cluster"
VM_LABEL = PREFIX + "vm"

APPROVAL_LIFE = timedelta(days=1)
BREAKER_MEMORY = timedelta(hours=1)
RETENTION = timedelta(days=7)
MAX_REASON = 200
"""The most characters in the reason that a person gives."""
MAX_REQUESTS = 20
"""The CRD and the admission policy have the same number."""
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
    STOP_FAILED = "StopFailed"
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
    STARTING = "starting"
    """The cloud has accepted mcm's start, which can still fail."""


STOPPED_BY_MCM = frozenset((Stop.REQUESTED, Stop.ACCEPTED, Stop.CONFIRMED, Stop.STARTING))


class Wait(StrEnum):
    """Why a VM needs a person. From then on, only an approval or a claim releases it."""

    APPROVAL_REQUIRED = "ApprovalRequired"
    MASS_DELETION = "MassDeletion"
    LOOKALIKE = "Lookalike"
    RESTARTED = "Restarted"
    OTHER_CLUSTER = "OtherCluster"
    WRONG_TARGET = "WrongTarget"
    RECORD_LOST = "RecordLost"


class _Stored(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Signature(_Stored, frozen=True):
    """Who asked for what, and why. It only describes a request; the controller obeys the spec."""

    at: str
    verb: str
    value: str = ""
    """What the request wrote into the spec: `approvedAt`, `keepUntil` or "forever"."""
    user: str = ""
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.verb} by {self.user or 'unknown'} at {self.at}"


class Grounds(_Stored, frozen=True):
    """Why a VM was stopped or deleted, under which policy, and by which process."""

    reason: str = ""
    policy: str = ""
    controller: str = ""


class Action(_Stored, frozen=True, omit_defaults=True):
    """One thing that mcm did to the VM."""

    at: str
    action: str
    approved_at: str | None = None
    grounds: Grounds | None = None


class OrphanVMSpec(_Stored, frozen=True):
    """The CRD describes each field, here and in the status."""

    cluster: str
    provider: str
    provider_id: str = msgspec.field(name="providerID")
    vm_id: str = msgspec.field(name="vmID")
    uid: str
    approved_at: str | None = None
    ended_approval: str | None = None
    keep: bool | None = None
    keep_until: str | None = None
    restore_at: str | None = None
    requests: tuple[Signature, ...] = ()


class OrphanVMStatus(_Stored, frozen=True):
    state: str = ""
    reason: str = ""
    message: str = ""
    machine: str = ""
    size: str = ""
    parts_only: bool = False
    covered_by: tuple[str, ...] = ()
    since: str | None = None
    suspect_since: str | None = None
    orphan_since: str | None = None
    missing_since: str | None = None
    grace_seconds: float | None = None
    due_at: str | None = None
    needs_approval: str | None = None
    quarantined_at: str | None = None
    quarantined_until: str | None = None
    default_quarantine: bool = False
    stop: str | None = None
    start_accepted_at: str | None = None
    power_failure: str | None = None
    attempts: int = 0
    attempted_at: str | None = None
    approved: bool | None = None
    grounds: Grounds | None = None
    unapproved_at: str | None = None
    last_approval: str | None = None
    actions: tuple[Action, ...] = ()
    last_signed: str | None = None
    record_uid: str | None = msgspec.field(name="recordUID", default=None)

    def with_action(self, action: Action) -> Self:
        return replace(self, actions=(*self.actions, action)[-_MAX_ACTIONS:])


class Metadata(_Stored, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    annotations: Mapping[str, str] = {}


class Unconverted(_Stored, frozen=True):
    """What the API server holds of a record that was converted as it was read."""

    spec: OrphanVMSpec
    status: OrphanVMStatus


class OrphanVM(_Stored, frozen=True):
    metadata: Metadata
    spec: OrphanVMSpec
    status: OrphanVMStatus = OrphanVMStatus()
    unconverted: Unconverted | None = None
    """Never stored. It is set until the collector has written the record in today's form."""

    def __post_init__(self) -> None:
        """Convert a record of an earlier release, or one that a backup has brought back."""
        spec, status, annotations = self.spec, self.status, self.metadata.annotations
        notes = {name: annotations[name] for name in migration.ANNOTATIONS.intersection(annotations)}
        current = status.state in (State.KEPT, State.RECLAIMED) or (status.state and status.suspect_since)
        if self.unconverted or (current and not notes and not self.restored):
            return
        fields = msgspec.to_builtins(spec), msgspec.to_builtins(status)
        migration.migrate(notes, *fields)
        spec, status = msgspec.convert(fields, tuple[OrphanVMSpec, OrphanVMStatus])
        spec = replace(spec, requests=spec.requests[-MAX_REQUESTS:])
        if not status.state:
            state = State.KEPT if spec.keep or spec.keep_until else State.AWAITING_APPROVAL
            message = "its record has no status, as after a restore from a backup"
            status = replace(status, state=state, reason=Wait.RECORD_LOST, message=message)
        if self.restored:  # Nothing shows what has held the VM since, or whether its approval was taken back.
            spec = replace(spec, approved_at=None)
            cause = status.needs_approval or Wait.RECORD_LOST
            status = replace(status, needs_approval=cause, record_uid=self.metadata.uid)
        if notes or status != self.status:
            force_setattr(self, "unconverted", Unconverted(self.spec, self.status))
            force_setattr(self, "spec", spec)
            force_setattr(self, "status", status)

    @property
    def stored(self) -> "OrphanVM | Unconverted":
        """The spec and the status as the API server holds them."""
        return self.unconverted or self

    @property
    def restored(self) -> bool:
        """Whether it was created without a status or with another object's, and not written since.

        Earlier releases did not name the object in its status. There, an approval from before the object's
        creation gives the backup away.
        """
        spec, status = self.stored.spec, self.stored.status
        if status.record_uid is None and spec.approved_at and status.state in SUSPECT:
            given, created = parse_time(spec.approved_at), parse_time(self.metadata.creation_timestamp)
            return bool(given and created and created - given > _CLOCK_SKEW)
        return not status.state or status.record_uid not in (None, self.metadata.uid)

    @property
    def key(self) -> Key:
        return Key(self.spec.provider, self.spec.vm_id, self.spec.uid)

    @property
    def closed(self) -> bool:
        return self.status.state in CLOSED

    @property
    def suspect(self) -> bool:
        return self.status.state in SUSPECT

    @property
    def quarantined(self) -> bool:
        return self.status.quarantined_at is not None and not self.closed

    def spec_after(self, status: OrphanVMStatus, *, end_approval: bool) -> OrphanVMSpec:
        """The spec without the requests that are over once the record has this status."""
        # A pass that cannot see a restored VM leaves it in a suspect's state, but starts no grace period.
        unseen = (self.spec.keep or self.spec.keep_until) and not status.orphan_since
        restoring = status.stop in STOPPED_BY_MCM and (status.state not in SUSPECT or unseen)
        spec = replace(self.spec, restore_at=self.spec.restore_at if restoring else None)
        if spec.approved_at and not end_approval:
            return spec
        ended = (spec.approved_at, spec.ended_approval, status.last_approval)
        return replace(spec, approved_at=None, ended_approval=max(filter(None, ended), default=None))

    def is_kept(self, now: datetime) -> bool:
        """Whether a person's keep is in force. An unreadable `keepUntil` counts as kept, to be safe."""
        if self.spec.keep or self.spec.keep_until is None:
            return bool(self.spec.keep)
        until = parse_time(self.spec.keep_until)
        return until is None or now < until

    def has_unsigned_request(self, now: datetime) -> bool:
        """Whether the spec holds a keep or an approval that `status.lastSigned` does not describe."""
        signed, approval = self.status.last_signed or "", self.spec.approved_at
        if self.is_kept(now):
            return not signed.startswith(("keep ", "restore ", "start "))
        return approval is not None and not (signed.startswith("approve ") and signed.endswith(approval))

    def is_approved(self, now: datetime) -> bool:
        """Whether an approval is in force. It lasts a day, or through a quarantine that began in that day."""
        given = parse_time(self.spec.approved_at)
        if self.closed or given is None or given - now > _CLOCK_SKEW:
            return False
        ended = parse_time(self.spec.ended_approval)
        if ended and given <= ended <= now + _CLOCK_SKEW:  # a backup has brought it back
            return False
        # A stop that was only requested is made again, and that needs an approval that is still fresh.
        began = self.status.stop != Stop.REQUESTED
        quarantine_began = (began and parse_time(self.status.quarantined_at)) or now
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
        self._by_machine = {
            (key.provider, each.status.machine.lower()): each
            for key, each in self._by_key.items()
            if each.status.machine
        }

    def covering(self, key: Key, vm: VM) -> OrphanVM | None:
        """The record whose keep covers this VM.

        The uid of a machine changes as it loses its VM or its parts, so parts are matched without it.
        In some clouds they have another ID too, and only the machine's name is the same.
        """
        if not vm.parts_only:
            return self._by_key.get(key)
        return self._by_name.get(key.without_uid) or self._by_machine.get(
            (key.provider, vm.machine_name.lower())
        )


def _within_the_hour(stored: str | None, now: datetime) -> bool:
    """An unreadable time counts as recent, to be safe."""
    return stored is not None and now - (parse_time(stored) or now) <= BREAKER_MEMORY
