"""Tells which signature belongs to an OrphanVM's approval or keep. It does no I/O."""

from enum import StrEnum
from typing import Any

from mcm.api.orphan_vm import Action, Metadata, OrphanVM, Signature
from mcm.kube.api import Wire

FOREVER = "forever"


class Verb(StrEnum):
    APPROVE = "approve"
    UNDO_APPROVE = "undo-approve"
    KEEP = "keep"
    UNDO_KEEP = "undo-keep"
    RESTORE = "restore"
    START = "start"
    """`mcm restore` started the VM itself."""


class _ManagedFields(Wire, frozen=True):
    fields_v1: dict[str, Any] = {}  # noqa: RUF012


class _SignedMetadata(Metadata, frozen=True):
    managed_fields: tuple[_ManagedFields, ...] = ()


class SignedRecord(OrphanVM, frozen=True):
    metadata: _SignedMetadata

    def approver(self) -> Signature | None:
        """The signature of the approval in the spec; None if it has none."""
        last = self._last_request()
        return last if last and (last.verb, last.value) == (Verb.APPROVE, self.spec.approved_at) else None

    def approver_of(self, action: Action) -> Signature | None:
        """The signature of the approval that the controller acted on; None if it had none."""
        found = None
        for each in self.spec.requests:
            if (each.verb, each.value) == (Verb.APPROVE, action.approved_at):
                found = each
            elif each.verb == Verb.UNDO_APPROVE and each.at <= action.at:
                found = None
        return found

    def keeper(self) -> Signature | None:
        """The signature of the keep in the spec; None if it has none."""
        last, value = self._last_request(), FOREVER if self.spec.keep else self.spec.keep_until
        matches = last and last.verb in (Verb.KEEP, Verb.RESTORE) and last.value == value
        return last if matches and not self._keep_was_set_by_hand() else None

    def _keep_was_set_by_hand(self) -> bool:
        """One `keep: true` looks like another, but the API server knows which client wrote it."""
        written = (each.fields_v1 for each in self.metadata.managed_fields)
        return any("f:keep" in each.get("f:spec", {}) and "requests" not in str(each) for each in written)

    def _last_request(self) -> Signature | None:
        return next((each for each in reversed(self.spec.requests) if each.verb != Verb.START), None)
