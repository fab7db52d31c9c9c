"""The Driver, with stopping and locking. Each part of the SDK is imported by the first call that needs it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from mcm.driver import VM, Location, Lock, RefusedError, UnstoppableError
from mcm_azure.convention import Convention
from mcm_azure.login import Login
from mcm_azure.machines import MachineBuilder
from mcm_azure.place import Place
from mcm_azure.resources import AzureVM, Kind

if TYPE_CHECKING:
    from mcm_azure.connection import Connection
    from mcm_azure.last_look import LastLook
    from mcm_azure.locks import LockClient


class AzureDriver:
    # A little less than mcm allows for a call, so that the driver's own error names the cause.
    listing_seconds = 110.0
    deletion_seconds = 570.0

    def __init__(self, place: Place, convention: Convention, login: Login) -> None:
        self._place = place
        self._login = login
        self._builder = MachineBuilder(place, convention)
        self._mutex = threading.Lock()
        self._connection: Connection | None = None

    @property
    def scope(self) -> str:
        return f"{self._place} {self._builder.convention.selector}"

    @property
    def location(self) -> Location:
        place, convention = self._place, self._builder.convention
        return Location(
            account=place.subscription,
            region=place.location,
            cluster=convention.cluster,
            tags=convention.tags,
        )

    def vm_id(self, provider_id: str) -> str | None:
        name = self._place.vm_name(provider_id)
        return f"{self._place.path(Kind.VM.resource_type).lower()}/{name}" if name else None

    def list_vms(self) -> Iterator[VM]:
        from mcm_azure.fast_listing import list_resources

        # VMs are read before disks. In the other order, a deallocation that ends between the two reads
        # would look like a running VM; see `power_state`.
        kinds = (Kind.VM, *self._builder.convention.kinds)
        deadline = time.monotonic() + self.listing_seconds
        return self._builder.build_all(list_resources(self._connect(), self._place, kinds, deadline))

    def delete_vm(self, vm: VM) -> None:
        from mcm_azure.deletion import Deletion

        look = self._last_look(vm, self.deletion_seconds)
        Deletion(look, look.azure, self._locks(self.deletion_seconds)).run()

    def stop_vm(self, vm: VM) -> None:
        from mcm_azure.power import deallocate

        if vm.parts_only:
            raise UnstoppableError(f"machine {vm.machine_name} has only NICs or disks, and no VM to stop")
        look = self._last_look(vm, self.listing_seconds)
        if found := look.check_vm():
            parts = list(look.read_attached(found[1]).values())
            if found := look.check_vm([*parts, *look.read_named(parts)]):
                deallocate(found[0], look.azure, self._locks(self.listing_seconds))

    def start_vm(self, vm: VM) -> None:
        from mcm_azure.power import start

        look = self._last_look(vm, self.listing_seconds)
        start(look.name, vm.uid, look.azure)

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        from mcm_azure.locks import summarize

        names = {vm.provider_id: self._name(vm) for vm in vms if not vm.parts_only}
        locks = self._locks(self.listing_seconds).on_vms(names.values()) if names else {}
        return {
            vm.provider_id: Lock.UNSUPPORTED if vm.parts_only else summarize(locks[names[vm.provider_id]])
            for vm in vms
        }

    def lock_vm(self, vm: VM) -> Lock:
        from mcm_azure.locks import summarize

        if vm.parts_only:
            return Lock.UNSUPPORTED
        locks = self._locks(self.listing_seconds)
        current = self._read_again(vm, locks.deadline)
        if not current or current.deleting or not self._builder.covers(current):
            return Lock.NONE
        if existing := locks.on_vm(current.name):
            return summarize(existing)
        return Lock.OURS if locks.add(current.name) else Lock.NONE

    def unlock_vm(self, vm: VM) -> None:
        locks = self._locks(self.listing_seconds)
        current = self._read_again(vm, locks.deadline)
        if current and Lock.OURS in locks.on_vm(current.name):
            locks.remove(current.name)

    def _name(self, vm: VM) -> str:
        name = self._place.vm_name(vm.provider_id)
        if not name:
            raise RefusedError(f"{vm.provider_id} is not a VM of {self._place}; use the class that lists it")
        if not vm.uid:
            raise RefusedError(f"VM {name} was given without its uid; list it again")
        return name

    def _read_again(self, vm: VM, deadline: float) -> AzureVM | None:
        """Read this very VM without the compute SDK, whose import would delay the first unlock by seconds."""
        from mcm_azure.fast_listing import read_vm

        current = read_vm(self._connect(), self._place, self._name(vm), deadline)
        return current if current and current.uid == vm.uid else None

    def _last_look(self, vm: VM, seconds: float) -> LastLook:
        from mcm_azure.last_look import LastLook
        from mcm_azure.sdk_client import ResourceClient

        azure = ResourceClient(self._connect(), self._place, time.monotonic() + seconds)
        return LastLook(self._builder, azure, vm, self._name(vm))

    def _locks(self, seconds: float) -> LockClient:
        from mcm_azure.locks import LockClient

        return LockClient(self._connect(), self._place, time.monotonic() + seconds)

    def _connect(self) -> Connection:
        from mcm_azure.connection import Connection

        with self._mutex:
            self._connection = self._connection or Connection(self._place.cloud, self._login)
            return self._connection
