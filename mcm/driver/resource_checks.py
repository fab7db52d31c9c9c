"""The checks that every inventory makes on a fresh read of a resource, just before it changes it."""

from collections.abc import Callable, Sequence

from mcm.driver.errors import InUseError, RefusedError
from mcm.driver.resources import SWEEP_TAG, Resource
from mcm.driver.vms import KEEP_TAG, PowerState, Protection


def check_resource(listed: Resource, current: Resource) -> None:
    """Raise RefusedError if a sweep must not touch a resource, judging by a fresh read of it.

    `current` is the same resource (by `id` and `uid`) as `list_resources` would give it now.
    """
    if cause := _find_objection(listed, current):
        raise RefusedError(f"{listed.kind} {listed.id} {cause}, so it is left alone")


def check_deletion(listed: Resource, current: Resource) -> None:
    """`check_resource`, and what only a deletion needs. Raises InUseError for one that is still attached."""
    check_resource(listed, current)
    subject = f"{listed.kind} {listed.id}"
    restarted = current.state is not PowerState.STOPPED or current.started != listed.started
    if listed.state is PowerState.STOPPED and restarted:
        raise RefusedError(f"{subject} was started since it was listed; find out who needs it")
    if listed.tags.get(SWEEP_TAG) not in (None, current.tags.get(SWEEP_TAG)):
        raise RefusedError(
            f"{subject} has lost the tag {SWEEP_TAG} that it had; the sweep was undone or begun again"
        )
    if current.attached_to:
        raise InUseError(f"{subject} is attached to {', '.join(current.attached_to[:3])}")


def parts_to_spare(
    current: Resource, along: Sequence[Resource], read: Callable[[Resource], Resource | None]
) -> list[str]:
    """The IDs among a freshly read VM's `parts` that must outlive it.

    These are the parts that are not in `along`, and those that fail their own last look. `read(part)` reads
    one of `along` afresh, and returns None if it is gone.
    """
    allowed = {part.id: part for part in along}

    def may_go(part_id: str) -> bool:
        listed = allowed.get(part_id)
        fresh = read(listed) if listed else None
        return bool(listed and fresh and fresh.uid == listed.uid and not _find_objection(listed, fresh))

    return [part_id for part_id in current.parts if not may_go(part_id)]


def _find_objection(listed: Resource, current: Resource) -> str:
    if current.protection is Protection.KEEP_TAG or any(key.lower() == KEEP_TAG for key in current.tags):
        return f"has the keep tag {KEEP_TAG}"
    if current.protection is not None:
        return "has the cloud's deletion protection"
    if current.shared:
        return "is marked as shared"
    if len(current.clusters) > 1:
        return f"has the marks of several clusters ({', '.join(current.clusters)})"
    if current.owner or current.managed_by not in ("", listed.abandoned_by):
        return f"belongs to {current.owner or current.managed_by}"
    if current.clusters != listed.clusters:
        return "has other cluster marks than when it was listed"
    if current.role is not listed.role:
        return "has another role than when it was listed"
    if listed.network and current.network and current.network != listed.network:
        return f"has moved to the network {current.network}"
    return ""
