"""Management locks. mcm's lock is a CanNotDelete lock on the VM itself, named LOCK_MARK."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context

from mcm.driver import LOCK_MARK, DriverError, Lock, PermissionDeniedError, confirm_deletion
from mcm_azure.connection import LISTING_SECONDS, Client
from mcm_azure.errors import LockedError, ignore_gone
from mcm_azure.model.records import Kind
from mcm_azure.model.replies import Item

_LOCKS = "/providers/microsoft.authorization/locks"
_API_VERSION = "2020-05-01"
_NOTES = "Set by mcm to protect this VM (vmId {}) from other collectors. Lift it with `mcm unlock`."


class Locks:
    """One listing of the locks on, above and below a subscription, a resource group or a resource."""

    def __init__(self, azure: Client, scope: str) -> None:
        self._by_scope: dict[str, list[Item]] = defaultdict(list)
        for lock in azure.list_items(scope + _LOCKS, _API_VERSION, f"locks of {scope.rpartition('/')[2]}"):
            self._by_scope[lock.id.lower().rpartition(_LOCKS)[0]].append(lock)

    def on(self, resource_id: str, uid: str) -> set[Lock]:
        """Whose locks cover a resource."""
        resource_id = resource_id.lower()
        own = self._by_scope.get(resource_id, ())
        locks = {Lock.OURS if _is_ours(lock, uid) else Lock.FOREIGN for lock in own}
        # mcm never locks a subscription or a group, so such a lock is a person's whatever its name.
        group = resource_id.partition("/providers/")[0]
        if group in self._by_scope or group.partition("/resourcegroups/")[0] in self._by_scope:
            locks.add(Lock.FOREIGN)
        return locks


def _is_ours(lock: Item, uid: str) -> bool:
    """A template can copy a lock to another VM, so the notes name the VM. Those of 0.2.0 name none."""
    made_for = re.search(r"\(vmId (\S+)\)", lock.properties.notes or "")
    return (
        lock.id.lower().endswith(f"{_LOCKS}/{LOCK_MARK}")
        and "/virtualmachines/" in lock.id.lower()
        and lock.properties.level.lower() == "cannotdelete"
        and (not made_for or made_for[1] == uid)
    )


def summarize(locks: Collection[Lock]) -> Lock:
    """One value for all the locks on a VM."""
    return Lock.OURS if Lock.OURS in locks else Lock.FOREIGN if locks else Lock.NONE


def locks_on(azure: Client, resource: Item) -> set[Lock]:
    with ignore_gone():
        return Locks(azure, resource.id).on(resource.id, resource.uid)
    return set()


def lock(azure: Client, vm: Item) -> Lock:
    """Set mcm's lock. Returns NONE if the VM is gone."""
    with ignore_gone():
        body = {"properties": {"level": "CanNotDelete", "notes": _NOTES.format(vm.uid)}}
        azure.change("PUT", _lock_url(azure, vm), f"lock VM {vm.name}", body)
        return Lock.OURS
    return Lock.NONE


def unlock(azure: Client, vm: Item) -> None:
    with ignore_gone():
        azure.change("DELETE", _lock_url(azure, vm), f"unlock VM {vm.name}")


def has_only_our_lock(azure: Client, vm: Item) -> bool:
    with suppress(PermissionDeniedError):
        return locks_on(azure, vm) == {Lock.OURS}
    return False


def delete_unlocked(azure: Client, vm: Item, look_and_delete: Callable[[], None]) -> None:
    """Lift mcm's lock and delete the VM. Any failure sets the lock again, to keep other collectors off."""
    confirm_deletion()
    try:
        unlock(azure, vm)
        while True:
            try:
                return look_and_delete()
            except LockedError:
                # Azure may enforce a lock for a while after it was lifted.
                if Lock.FOREIGN in locks_on(azure, vm):
                    raise
                azure.pause(f"delete VM {vm.name}, as the lock that mcm lifted is still enforced")
    except DriverError as failure:
        try:
            # In a context of its own, because the call's deadline may be what has ended the deletion.
            Context().run(_lock_again, azure.extended(LISTING_SECONDS), vm)
        except DriverError as error:
            raise type(failure)(f"{failure}; the VM may be left unlocked: {error}") from None
        raise


def _lock_again(azure: Client, vm: Item) -> None:
    current = azure.read(Kind.VM, vm.id, vm.uid)
    if current and not current.deleting:
        lock(azure, current)


def _lock_url(azure: Client, vm: Item) -> str:
    return azure.url(f"{vm.id}{_LOCKS}/{LOCK_MARK}", _API_VERSION)
