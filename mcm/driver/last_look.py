"""The checks that every driver makes on a fresh read of a VM, just before it deletes, stops or unlocks it."""

from datetime import datetime

from mcm.driver.errors import RefusedError
from mcm.driver.resources import Resource
from mcm.driver.vms import KEEP_TAG, VM, PowerState, Protection


def check_last_look(listed: VM, current: VM | None) -> None:
    """Raise RefusedError if the VM has changed since the listing in a way that could change its verdict.

    `current` is the same VM (by `uid`) as the driver would list it now, or None if it still exists but the
    scope no longer selects it. For a VM that is gone, return from `delete_vm` without calling this.
    """
    if current is None:
        change = "no longer has the cluster's tags"
    elif current.protected:
        change = describe_protection(current)
    elif current.owner:
        change = f"belongs to {current.owner}"
    elif current.machine_name != listed.machine_name:
        change = f"was renamed to {current.machine_name!r} since it was listed"
    elif current.other_names != listed.other_names:
        change = "was tagged for another Machine since it was listed"
    elif (listed.state, current.state) == (PowerState.STOPPED, PowerState.RUNNING):
        change = "was started since it was listed"
    else:
        return
    raise RefusedError(f"VM {listed.provider_id} {change}; the next pass judges it afresh")


def check_unlock(listed: VM, *, tagged_to_keep: bool) -> None:
    """Raise RefusedError if a fresh read shows a keep tag that the listing, which may be minutes old, lacked.

    mcm has weighed a tag that was listed: a person may unlock a kept VM by name.
    """
    if tagged_to_keep and not has_keep_tag(listed):
        raise RefusedError(f"VM {listed.provider_id} got the keep tag {KEEP_TAG} since it was listed")


def was_made_with_vm(disk_created: datetime | None, vm_created: datetime | None) -> bool:
    """Whether a disk is as old as its VM. Any other may be a PersistentVolume's, as those need no tag."""
    return bool(disk_created and vm_created and -10 <= (disk_created - vm_created).total_seconds() < 120)


def has_keep_tag(target: VM | Resource) -> bool:
    return target.protection is Protection.KEEP_TAG or KEEP_TAG in map(str.lower, target.tags)


def describe_protection(vm: VM) -> str:
    """Say why a VM is protected, as the rest of a sentence about it."""
    match vm.protection:
        case Protection.KEEP_TAG:
            return f"has the keep tag {KEEP_TAG}"
        case Protection.DELETION_PROTECTION:
            return "has the cloud's deletion protection"
        case Protection.NOT_A_WORKER:
            return "is not a worker"
    return "is protected, according to its driver"
