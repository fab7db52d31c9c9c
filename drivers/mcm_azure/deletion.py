"""Deletes VMs and other resources, for the collector and for a sweep."""

from collections.abc import Callable, Container, Set
from dataclasses import dataclass
from typing import Any

from mcm.driver import RefusedError, UnavailableError, confirm_deletion
from mcm_azure.connection import Client
from mcm_azure.errors import LockedError, ignore_gone
from mcm_azure.locking import delete_unlocked, has_only_our_lock
from mcm_azure.model.records import Kind, ResourceType, attachments_of, is_deleted_with_vm
from mcm_azure.model.replies import Item, Wire


def delete(azure: Client, kind: ResourceType, resource: Item, *, wait: bool) -> None:
    """Delete a resource that has just passed its last look."""
    doing, operation = f"delete {kind.noun} {resource.name}", ""
    with ignore_gone():
        operation = azure.change("DELETE", azure.url(resource.id, kind.api_version), doing)
    if wait and azure.wait(operation, kind, resource, doing):
        raise UnavailableError(f"cannot {doing}: it is still there afterwards; mcm will try again")


@dataclass(frozen=True, slots=True)
class VMDeletion:
    """Deletes a VM so that it takes along only the parts that may go."""

    azure: Client
    check_vm: Callable[[], Item | None]
    """Takes the caller's last look at the VM. Returns None if it is gone, and raises if it must stay."""
    check_parts: Callable[[Item], Container[str]]
    """Reads the VM's parts afresh, and returns the IDs of those that may go with it."""

    def run(self, *, wait: bool) -> None:
        try:
            self._look_and_delete(wait=wait)
        except LockedError:
            # Locks are read only now, so a role without lock permissions can delete unlocked VMs.
            vm = self.check_vm()
            if not vm or not has_only_our_lock(self.azure, vm):
                raise
            # Only the end of the operation shows whether the lock must be set again.
            delete_unlocked(self.azure, vm, lambda: self._look_and_delete(wait=True))

    def _look_and_delete(self, *, wait: bool) -> None:
        vm, endangered = self._look()
        if vm and endangered:
            confirm_deletion()
            self._set_to_detach(vm, endangered)
            vm, endangered = self._look()
        if vm and endangered:
            raise _would_take(vm, min(endangered))
        if vm:
            confirm_deletion()
            delete(self.azure, Kind.VM, vm, wait=wait)

    def _look(self) -> tuple[Item | None, set[str]]:
        """Return the VM, and the IDs of the parts that Azure would delete with it though they must stay."""
        vm = self.check_vm()
        if not vm:
            return None, set()
        may_go, missing = self.check_parts(vm), set()
        for part in attachments_of(vm):
            if part.kind is Kind.NIC:
                self._refuse_to_lose_an_address(vm, part.resource_id, may_go)
            # A VM whose creation failed refers to disks that do not exist.
            elif part.created_with_vm and part.resource_id not in may_go:
                missing |= set() if self.azure.read(Kind.DISK, part.resource_id) else {part.resource_id}
        # Reading the parts took time, so the VM is read once more.
        vm = self.check_vm()
        taken = {part.resource_id for part in attachments_of(vm) if part.deleted_with_vm} if vm else set()
        return vm, {part for part in taken - missing if part not in may_go}

    def _refuse_to_lose_an_address(self, vm: Item, nic_id: str, may_go: Container[str]) -> None:
        """A public IP can be set to go with the VM. Only its NIC shows that, and mcm does not write NICs."""
        nic = self.azure.read(Kind.NIC, nic_id)
        for configuration in nic.properties.ip_configurations if nic else ():
            address = configuration.properties and configuration.properties.public_ip
            if address and is_deleted_with_vm(address.properties) and address.id.lower() not in may_go:
                raise _would_take(vm, address.id)

    def _set_to_detach(self, vm: Item, part_ids: Set[str]) -> None:
        """Azure replaces each array whole, so this reads all its fields and writes under the VM's ETag."""
        url = self.azure.url(vm.id, Kind.VM.api_version)
        doing = f"set the parts that must outlive VM {vm.name} to Detach"
        whole = self.azure.get(url, _WholeVM, doing)
        if whole.properties.vm_id.lower() == vm.uid:
            update = {"properties": _detaching(whole.properties, part_ids)}
            self.azure.wait(self.azure.change("PATCH", url, doing, update, whole.etag), Kind.VM, vm, doing)


class _Profiles(Wire, frozen=True):
    vm_id: str
    storage_profile: dict[str, Any]
    network_profile: dict[str, Any]


class _WholeVM(Wire, frozen=True):
    properties: _Profiles
    etag: str = ""


def _detaching(vm: _Profiles, part_ids: Set[str]) -> dict[str, Any]:
    """Build the update that sets these parts to Detach. It leaves the network alone unless a NIC changes."""
    os_disk, data_disks = vm.storage_profile.get("osDisk", {}), vm.storage_profile.get("dataDisks", [])
    update: dict[str, Any] = {"storageProfile": {"dataDisks": data_disks}}
    for disk in (os_disk, *data_disks):
        if disk.get("managedDisk", {}).get("id", "").lower() in part_ids:
            disk["deleteOption"] = "Detach"
            if disk is os_disk:
                update["storageProfile"]["osDisk"] = os_disk
    for nic in vm.network_profile.get("networkInterfaces", ()):
        if nic["id"].lower() in part_ids:
            nic["properties"]["deleteOption"] = "Detach"
            update["networkProfile"] = vm.network_profile
    return update


def _would_take(vm: Item, part_id: str) -> RefusedError:
    return RefusedError(
        f"VM {vm.name} would take {part_id.rpartition('/')[2]} with it, which must stay; "
        "set its delete option to Detach"
    )
