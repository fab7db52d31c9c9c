"""The Driver, with stopping and locking."""

from collections.abc import Iterator, Mapping, Sequence

from mcm.driver import VM, Location, Lock, RefusedError, UnstoppableError, check_unlock, confirm_deletion
from mcm_azure import locking, stopping
from mcm_azure.connection import CHANGE_SECONDS, LISTING_SECONDS, Connection
from mcm_azure.conventions.convention import Convention
from mcm_azure.credentials import Login
from mcm_azure.inventory.account import AzureInventory
from mcm_azure.listing import list_resources
from mcm_azure.machine import ListedMachine
from mcm_azure.model.place import Place
from mcm_azure.model.records import Kind, vm_record
from mcm_azure.selection import MachineBuilder


class AzureDriver:
    change_seconds = CHANGE_SECONDS

    def __init__(self, place: Place, convention: Convention, login: Login) -> None:
        self._place = place
        self._builder = MachineBuilder(place, convention)
        self._connection = Connection(place.cloud, login)
        self.scope = f"{place} {convention.selector}"
        self.location = Location(
            account=place.subscription,
            region=place.location,
            cluster=convention.cluster,
            tags=convention.tags,
        )

    def vm_id(self, provider_id: str) -> str | None:
        name = self._place.vm_name(provider_id)
        return self._place.resource_id(Kind.VM.resource_type, name) if name else None

    def list_vms(self) -> Iterator[VM]:
        # VMs are read before disks. In the other order, a deallocation that ends between the two reads
        # would look like a running VM; see `power_state`.
        kinds = (Kind.VM, *self._builder.convention.kinds)
        azure = self._connection.client(LISTING_SECONDS)
        return self._builder.build_all(list_resources(azure, self._place, kinds))

    def inventory(self) -> AzureInventory:
        return AzureInventory(self._connection, self._place.subscription)

    def delete_vm(self, vm: VM) -> None:
        self._machine(vm).delete()

    def stop_vm(self, vm: VM) -> None:
        if vm.parts_only:
            raise UnstoppableError(f"machine {vm.machine_name} has only NICs or disks, and no VM to stop")
        self._machine(vm).stop()

    def start_vm(self, vm: VM) -> None:
        stopping.start(self._connection.client(self.change_seconds), self._id(vm), vm.uid)

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        found = {vm.provider_id: Lock.UNSUPPORTED for vm in vms}
        if lockable := [vm for vm in vms if not vm.parts_only]:
            locks = locking.Locks(self._connection.client(LISTING_SECONDS), self._place.group_id)
            found |= {vm.provider_id: locking.summarize(locks.on(self._id(vm), vm.uid)) for vm in lockable}
        return found

    def lock_vm(self, vm: VM) -> Lock:
        if vm.parts_only:
            return Lock.UNSUPPORTED
        azure = self._connection.client(LISTING_SECONDS)
        current = azure.read(Kind.VM, self._id(vm), vm.uid)
        if not current or current.deleting or not self._builder.covers(vm_record(current)):
            return Lock.NONE
        existing = locking.locks_on(azure, current)
        return locking.summarize(existing) if existing else locking.lock(azure, current)

    def unlock_vm(self, vm: VM) -> None:
        azure = self._connection.client(LISTING_SECONDS)
        current = azure.read(Kind.VM, self._id(vm), vm.uid)
        if current and Lock.OURS in locking.locks_on(azure, current):
            machine = ListedMachine(self._builder, azure, vm, current.name.lower())
            check_unlock(vm, tagged_to_keep=machine.has_keep_tag(current))
            confirm_deletion()
            locking.unlock(azure, current)

    def _id(self, vm: VM) -> str:
        vm_id = self.vm_id(vm.provider_id)
        if not vm_id:
            raise RefusedError(f"{vm.provider_id} is not a VM of {self._place}; use the class that lists it")
        if not vm.uid:
            raise RefusedError(f"VM {vm.provider_id} was given without its uid; list it again")
        return vm_id

    def _machine(self, vm: VM) -> ListedMachine:
        name = self._id(vm).rpartition("/")[2]
        return ListedMachine(self._builder, self._connection.client(self.change_seconds), vm, name)
