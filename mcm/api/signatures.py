"""Who asked for what on an OrphanVM, and why. It does no I/O.

A signature only describes a request. The controller obeys the spec, signed or not, and never decodes the
requests. They are lines of tab-separated fields, because the chart's admission policy cannot parse JSON.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import msgspec

from mcm.api.orphan_vm import MAX_REASON, PREFIX, Action, Metadata, Notes, OrphanVM
from mcm.kube.api import Wire
from mcm.text import printable

REQUESTS = PREFIX + "requests"
LAST_SIGNED = PREFIX + "last-signed"
MAX_REQUESTS = 20
"""The admission policy has the same number."""
FOREVER = "forever"


class Verb(StrEnum):
    APPROVE = "approve"
    UNDO_APPROVE = "undo-approve"
    KEEP = "keep"
    UNDO_KEEP = "undo-keep"
    RESTORE = "restore"
    START = "start"
    """`mcm restore` started the VM itself."""


class Signature(Wire, frozen=True):
    at: str
    verb: str
    value: str
    """What the request wrote into the spec: `approvedAt`, `keepUntil` or "forever"."""
    user: str
    reason: str


class _SignedNotes(Notes, frozen=True):
    requests: str = msgspec.field(name=REQUESTS, default="")


class _ManagedFields(Wire, frozen=True):
    fields_v1: dict[str, Any] = {}  # noqa: RUF012


class _SignedMetadata(Metadata, frozen=True):
    annotations: _SignedNotes = _SignedNotes()
    managed_fields: tuple[_ManagedFields, ...] = ()


class SignedRecord(OrphanVM, frozen=True):
    metadata: _SignedMetadata

    @property
    def signatures(self) -> list[Signature]:
        """Oldest first. Lines that cannot be read are left out."""
        rows = (line.split("\t") for line in self._lines)
        return [
            Signature(*(printable(field[:MAX_REASON]) for field in row))
            for row in rows
            if len(row) == len(Signature.__struct_fields__)
        ]

    @property
    def _lines(self) -> list[str]:
        text = self.metadata.annotations.requests
        return text.split("\n") if text else []

    def approver(self) -> Signature | None:
        """The signature of the approval in the spec; None if it has none."""
        last = _last_request(self.signatures)
        return last if last and (last.verb, last.value) == (Verb.APPROVE, self.spec.approved_at) else None

    def approver_of(self, action: Action) -> Signature | None:
        """The signature of the approval that the controller acted on; None if it had none."""
        found = None
        for each in self.signatures:
            if (each.verb, each.value) == (Verb.APPROVE, action.approved_at):
                found = each
            elif each.verb == Verb.UNDO_APPROVE and each.at <= action.at:
                found = None
        return found

    def keeper(self) -> Signature | None:
        """The signature of the keep in the spec; None if it has none."""
        last, value = _last_request(self.signatures), FOREVER if self.spec.keep else self.spec.keep_until
        matches = last and last.verb in (Verb.KEEP, Verb.RESTORE) and last.value == value
        return last if matches and not self._keep_was_set_by_hand() else None

    def _keep_was_set_by_hand(self) -> bool:
        """One `keep: true` looks like another, but the API server knows which client wrote it."""
        return any(
            "f:keep" in each.fields_v1.get("f:spec", {})
            and f"f:{REQUESTS}" not in each.fields_v1.get("f:metadata", {}).get("f:annotations", {})
            for each in self.metadata.managed_fields
        )


def sign(record: SignedRecord | None, signature: Signature) -> dict[str, str | None]:
    """The annotations that add a signature to a record, or to a new one."""
    line = "\t".join(printable(field) for field in msgspec.structs.astuple(signature))
    return {
        REQUESTS: "\n".join([*(record._lines if record else ()), line][-MAX_REQUESTS:]),
        LAST_SIGNED: f"{signature.verb} by {printable(signature.user) or 'unknown'} at {signature.at}",
    }


def _last_request(signatures: Sequence[Signature]) -> Signature | None:
    return next((each for each in reversed(signatures) if each.verb != Verb.START), None)
