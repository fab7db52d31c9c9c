"""The OrphanVM as it is stored, and what its fields mean. Pure.

Users keep these objects from release to release: add fields, but never rename or reinterpret one.
"""

import hashlib
import re
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

import msgspec

from mcm.text import parse_time

APPROVAL_LIFE = timedelta(days=1)
BREAKER_MEMORY = timedelta(hours=1)
RETENTION = timedelta(days=7)
_CLOCK_SKEW = timedelta(minutes=5)


class Key(NamedTuple):
    provider: str
    vm_id: str
    uid: str

    @property
    def record_name(self) -> str:
        slug = re.sub("[^a-z0-9]+", "-", self.vm_id.rpartition("/")[2].lower())[:40].strip("-")
        return f"{slug or 'vm'}-{hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:10]}"


class State(StrEnum):
    PENDING = "Pending"
    AWAITING_APPROVAL = "AwaitingApproval"
    HELD = "Held"
    DELETING = "Deleting"
    DELETE_FAILED = "DeleteFailed"
    UNREACHABLE = "Unreachable"
    KEPT = "Kept"
    DELETED = "Deleted"
    RECLAIMED = "Reclaimed"
    GONE = "Gone"


SUSPECT = frozenset((State.PENDING, State.AWAITING_APPROVAL, State.HELD, State.DELETING, State.DELETE_FAILED))
CLOSED = frozenset((State.DELETED, State.RECLAIMED, State.GONE))


class _Stored(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Metadata(_Stored, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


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


class Record(_Stored, frozen=True):
    metadata: Metadata
    spec: Spec
    status: Status = Status()

    @property
    def key(self) -> Key:
        return Key(self.spec.provider, self.spec.vm_id, self.spec.uid)

    @property
    def closed(self) -> bool:
        return self.status.state in CLOSED

    @property
    def suspect(self) -> bool:
        return self.status.state in SUSPECT

    def spared(self, now: datetime) -> bool:
        """An end that cannot be read never comes."""
        if self.spec.keep or self.spec.keep_until is None:
            return bool(self.spec.keep)
        until = parse_time(self.spec.keep_until)
        return until is None or now < until

    def approved(self, now: datetime) -> bool:
        given = parse_time(self.spec.approved_at)
        return not self.closed and given is not None and -_CLOCK_SKEW <= now - given < APPROVAL_LIFE

    def attempted_lately(self, now: datetime) -> bool:
        return _lately(self.status.attempted_at, now)

    def unapproved_lately(self, now: datetime) -> bool:
        return _lately(self.status.unapproved_at, now)

    def unchanged_for(self, duration: timedelta, now: datetime) -> bool:
        since = parse_time(self.status.since)
        return since is not None and now - since > duration


def _lately(stored: str | None, now: datetime) -> bool:
    """A time that cannot be read may be recent."""
    return stored is not None and now - (parse_time(stored) or now) <= BREAKER_MEMORY
