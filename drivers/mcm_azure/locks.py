"""Management locks on VMs. mcm's lock is a CanNotDelete lock on the VM itself, named LOCK_MARK."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from azure.mgmt.resource.locks import ManagementLockClient
from azure.mgmt.resource.locks.models import ManagementLockObject

from mcm.driver import LOCK_MARK, DriverError, Lock, PermissionDeniedError, RefusedError, confirm_deletion
from mcm_azure import fast_listing
from mcm_azure.connection import Connection
from mcm_azure.errors import ignore_gone, translate_errors
from mcm_azure.place import Place
from mcm_azure.resources import Kind

_LOCKS = "/providers/Microsoft.Authorization/locks"
_API_VERSION = "2020-05-01"
_NOTES = "Set by mcm to protect this VM from other collectors. Lift it with `mcm unlock`."


def summarize(locks: Collection[Lock]) -> Lock:
    """One value for all the locks on a VM."""
    return Lock.OURS if Lock.OURS in locks else Lock.FOREIGN if locks else Lock.NONE


@dataclass(frozen=True, slots=True)
class LockClient:
    """The locks of one resource group, for the duration of one driver call."""

    connection: Connection
    place: Place
    deadline: float

    def on_vms(self, names: Iterable[str]) -> dict[str, set[Lock]]:
        """Whose locks cover each VM, from one listing of the group's locks."""
        by_scope = self._list(self.place.group_id, f"resource group {self.place.group}")
        return {name: self._covering(name, by_scope) for name in names}

    def on_vm(self, name: str) -> set[Lock]:
        with ignore_gone():
            return self._covering(name, self._list(self._vm_id(name), f"VM {name}"))
        return set()

    def add(self, name: str) -> bool:
        """Set mcm's lock. Returns False if the VM is gone."""
        with ignore_gone(), translate_errors(f"lock VM {name}"):
            lock = ManagementLockObject(level="CanNotDelete", notes=_NOTES)
            self._change("create_or_update_at_resource_level", name, lock)
            return True
        return False

    def remove(self, name: str) -> None:
        confirm_deletion()
        with ignore_gone(), translate_errors(f"unlock VM {name}"):
            self._change("delete_at_resource_level", name)

    def lift_for_deletion(self, name: str) -> bool:
        """Remove mcm's lock if it is the only lock on the VM. Returns whether it did."""
        try:
            if self.on_vm(name) != {Lock.OURS}:
                return False
        except PermissionDeniedError:
            return False
        self.remove(name)
        return True

    @contextmanager
    def relocking_if_refused(self, name: str, uid: str) -> Iterator[None]:
        """Set a lifted lock again if the deletion is called off, so that no other collector gets the VM."""
        try:
            yield
        except RefusedError:
            with suppress(DriverError):
                vm = fast_listing.read_vm(self.connection, self.place, name, self.deadline)
                if vm and vm.uid == uid and not vm.deleting:
                    self.add(name)
            raise

    def _vm_id(self, name: str) -> str:
        return f"{self.place.path(Kind.VM.resource_type)}/{name}"

    def _list(self, scope: str, what: str) -> dict[str, set[Lock]]:
        """List the locks on, above and below a scope, by the ID of what each one locks."""
        url = self.connection.url(scope + _LOCKS, _API_VERSION)
        by_scope = defaultdict(set)
        with translate_errors(f"list the locks of {what}"):
            for lock in fast_listing.list_locks(self.connection, url, self.deadline):
                locked, _, name = lock.id.lower().rpartition(f"{_LOCKS.lower()}/")
                is_ours = name == LOCK_MARK and lock.properties.level.lower() == "cannotdelete"
                by_scope[locked].add(Lock.OURS if is_ours else Lock.FOREIGN)
        return by_scope

    def _covering(self, name: str, by_scope: dict[str, set[Lock]]) -> set[Lock]:
        locks = set(by_scope.get(self._vm_id(name).lower(), ()))
        # mcm never locks a group or a subscription, so such a lock is a person's whatever its name.
        if self.place.group_id.lower() in by_scope or f"/subscriptions/{self.place.subscription}" in by_scope:
            locks.add(Lock.FOREIGN)
        return locks

    def _change(self, method: str, name: str, *arguments: Any) -> None:
        connection = self.connection
        client = ManagementLockClient(
            connection.credential, self.place.subscription, connection.endpoint, **connection.client_options()
        )
        vm = (self.place.group, "Microsoft.Compute", "", "virtualMachines", name)
        getattr(client.management_locks, method)(
            *vm, LOCK_MARK, *arguments, deadline=self.deadline, retry_total=0
        )
