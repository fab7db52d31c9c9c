"""A person who asks something of mcm: their name and reason, and the writes that carry both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from mcm.api.orphan_vm import MAX_REASON, MAX_REQUESTS, VM_LABEL, Signature, vm_label
from mcm.api.signatures import SignedRecord, Verb
from mcm.controllers.orphans.recording.store import EVENT_BURST
from mcm.errors import Failure
from mcm.kube.api import Client, Conflict, Identity, Resource
from mcm.kube.events import Events
from mcm.kube.fenced import FencedClient
from mcm.kube.resources import ORPHAN_VMS
from mcm.kube.retry import retry_on_conflict
from mcm.sources.connection import Connection
from mcm.text import format_time

_SELF_SUBJECT_REVIEWS = Resource(
    "authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", namespaced=False
)
_EVENT_REASONS = {
    Verb.APPROVE: "Approved",
    Verb.UNDO_APPROVE: "ApprovalUndone",
    Verb.KEEP: "KeepRequested",
    Verb.UNDO_KEEP: "KeepUndone",
    Verb.RESTORE: "RestoreRequested",
    Verb.START: "Started",
}


def read_user(client: Client) -> str:
    """The caller's user name, as the API server reports it. Raises Failure."""
    review = client.create(_SELF_SUBJECT_REVIEWS, {})
    return str(review.get("status", {}).get("userInfo", {}).get("username", ""))


def check_reason(reason: str) -> str:
    """Return the reason without surrounding space. Raises ValueError unless it is one short line."""
    reason = reason.strip()
    if len(reason) > MAX_REASON or not reason.isprintable():
        raise ValueError(f"a reason must be one line of plain text, of at most {MAX_REASON} characters")
    return reason


@dataclass(frozen=True, kw_only=True)
class Requester:
    connection: Connection
    user: str
    """Empty if the API server does not say."""
    reason: str = ""
    dry_run: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", check_reason(self.reason))

    @cached_property
    def client(self) -> Client:
        """The control cluster. In a dry run it drops all writes."""
        return FencedClient(self.connection.control, lambda: "", dry_run=self.dry_run)

    @cached_property
    def _events(self) -> Events:
        return Events(self.client, self.connection.clock, burst=EVENT_BURST)

    def signature(self, verb: Verb, value: str = "") -> Signature:
        return Signature(format_time(self.connection.clock.now()), verb.value, value, self.user, self.reason)

    def write(
        self, record: SignedRecord, signature: Signature, change: Callable[[SignedRecord], Mapping[str, Any]]
    ) -> SignedRecord:
        """Write the spec's fields `change(record)` together with the signature, and emit an Event.

        If the record has changed since it was read, `change` gets the new one. It raises Failure to refuse.
        """
        name, namespace = record.metadata.name, record.metadata.namespace

        def patch(current: SignedRecord) -> dict[str, Any]:
            spec: dict[str, Any] = {
                **change(current),
                "requests": (*current.stored.spec.requests, signature)[-MAX_REQUESTS:],
            }
            status = {"lastSigned": str(signature)}
            # These let the controller tell an approval that a backup brings back.
            if not current.restored:
                status["recordUID"] = current.metadata.uid
            if signature.verb == Verb.APPROVE:
                spec["endedApproval"], status["lastApproval"] = None, signature.value
            elif current.spec.approved_at:
                spec["endedApproval"] = current.spec.approved_at
            signed = {
                "metadata": {"labels": {VM_LABEL: vm_label(current.key)}},
                "spec": spec,
                "status": status,
            }
            version = current.metadata.resource_version
            return self.client.patch(ORPHAN_VMS, name, signed, namespace, version=version)

        try:
            stored = retry_on_conflict(
                record, patch, lambda: self.client.get(ORPHAN_VMS, SignedRecord, name, namespace)
            )
        except Conflict:
            raise Failure(
                ORPHAN_VMS.describe(name, namespace), "keeps changing, so it was not written; try again"
            ) from None
        record = msgspec.convert(stored, SignedRecord)
        self.announce_request(record, signature)
        return record

    def announce_request(self, record: SignedRecord, signature: Signature) -> None:
        about = msgspec.convert(record.metadata, Identity, from_attributes=True)
        self.announce(
            ORPHAN_VMS,
            about,
            _EVENT_REASONS[Verb(signature.verb)],
            f"{record.spec.provider_id}: {signature.verb}",
        )

    def announce(self, resource: Resource, about: Identity, event: str, what: str) -> None:
        message = f"{what} by {self.user or 'an unknown user'}" + (f" ({self.reason})" if self.reason else "")
        self._events.emit(resource, about, event, message)
