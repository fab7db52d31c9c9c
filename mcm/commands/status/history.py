"""What people asked for and what mcm did, as far as an OrphanVM remembers it. It does no I/O."""

from collections.abc import Iterator, Sequence

from msgspec import field

from mcm.api.orphan_vm import Action, Grounds, Signature, State
from mcm.api.signatures import SignedRecord, Verb
from mcm.kube.api import Wire


class Request(Wire, frozen=True):
    """An approval or a keep."""

    signed: bool
    user: str = ""
    reason: str = ""


class HistoryEntry(Wire, frozen=True):
    at: str
    cluster: str
    provider_id: str = field(name="providerID")
    machine: str
    action: str
    """A person's request in lower case, or what mcm did: Quarantined, Started or Deleted."""
    by_controller: bool
    request: Request | None
    """The request itself, or the approval that mcm acted on; None if it acted without one."""
    grounds: Grounds | None = None
    """On what the controller stopped or deleted the VM."""


def describe_request(signature: Signature | None) -> Request:
    if signature is None:
        return Request(signed=False)
    return Request(bool(signature.user), signature.user, signature.reason)


def history_of(record: SignedRecord) -> Iterator[HistoryEntry]:
    spec, status = record.spec, record.status
    vm = spec.cluster, spec.provider_id, status.machine
    for each in _in_order(spec.requests, status.actions):
        if isinstance(each, Signature):
            yield HistoryEntry(each.at, *vm, each.verb, by_controller=False, request=describe_request(each))
        else:
            approval = describe_request(record.approver_of(each)) if each.approved_at else None
            grounds = each.grounds
            if not grounds and each.action == status.state == State.DELETED:  # an earlier release stored none
                grounds = Grounds(f"{status.reason}: {status.message}")
            yield HistoryEntry(
                each.at, *vm, each.action, by_controller=True, request=approval, grounds=grounds
            )


def _in_order(signatures: Sequence[Signature], actions: Sequence[Action]) -> list[Signature | Action]:
    """Merge the two by time.

    Times are whole seconds. Within one, a stop follows the request that allowed it, and precedes later ones.
    """
    allowing = (Verb.APPROVE, Verb.UNDO_KEEP)
    allowed = {each.at: index for index, each in enumerate(signatures) if each.verb in allowing}
    places: list[tuple[str, float, Signature | Action]] = [
        (each.at, index, each) for index, each in enumerate(signatures)
    ]
    for each in actions:
        place = allowed.get(each.at, -1) if each.action == State.QUARANTINED else len(signatures)
        places.append((each.at, place + 0.5, each))
    return [each for _, _, each in sorted(places, key=lambda each: each[:2])]
