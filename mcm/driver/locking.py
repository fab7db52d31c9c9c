"""Optional: the cloud's own lock against deleting a VM, which binds every other collector too."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Protocol, runtime_checkable

from mcm.driver.vms import VM

LOCK_MARK = "mcm-safety-lock"
"""The tag, label or lock name that tells mcm's lock from a person's."""


class Lock(StrEnum):
    NONE = "none"
    OURS = "ours"
    INCOMPLETE = "incomplete"
    """The VM has mcm's mark, but the lock was never set or has been lifted."""
    FOREIGN = "foreign"
    """Somebody else locked it, and mcm has no lock on it."""
    UNSUPPORTED = "unsupported"
    """The cloud cannot lock this kind of VM."""


@runtime_checkable
class LockingDriver(Protocol):
    """mcm's own lock does not make a VM `protected`, and does not hinder `stop_vm`.

    `delete_vm` lifts it, after the last look and `confirm_deletion()`. No member ever lifts, marks or
    replaces a lock that somebody else set.

    If the lock does not bind everybody, say so in an attribute `lock_limit`. `mcm scan` prints that sentence.
    """

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        """The lock of each of these freshly listed VMs, by provider ID, without a request for each VM.

        Where listings show only the mark, the answer rests on the mark, and `lock_vm` finds any drift.
        """

    def lock_vm(self, vm: VM) -> Lock:
        """Read this very VM's lock, and set or complete ours unless it has one. Returns its lock afterwards.

        Writes the mark before the lock, and nothing if the VM is locked already. Returns NONE for a VM that
        is gone, is being deleted or has left the scope.
        """

    def unlock_vm(self, vm: VM) -> None:
        """Lift mcm's lock from this very VM, and then remove the mark.

        First reads the VM again, and calls `check_unlock` and `confirm_deletion()`. A VM that is gone, or has
        no mark, is a success and is left as it is.
        """
