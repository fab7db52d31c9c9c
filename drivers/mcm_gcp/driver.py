"""The driver of one class or cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from mcm.driver import VM, Inventory, Location, Lock, RefusedError, check_last_look
from mcm_gcp import deletion, listing, locking, stopping
from mcm_gcp.compute import names
from mcm_gcp.compute.client import Client
from mcm_gcp.compute.instance import Instance
from mcm_gcp.connection import Connection
from mcm_gcp.inventory.account import GCPInventory
from mcm_gcp.selection import Selector, describe
from mcm_gcp.transport import open_api


class GCPDriver:
    """Implements Driver, LocatedDriver, StoppingDriver, LockingDriver and InventoryDriver."""

    def __init__(self, connection: Connection, selector: Selector) -> None:
        self._connection = connection
        self._selector = selector
        self.scope = f"gcp:{connection.project} {selector}"
        self.location = Location(
            account=connection.project, region=selector.region, cluster=selector.cluster, tags=selector.tags
        )

    def list_vms(self) -> Iterator[VM]:
        with open_api(self._connection) as api:
            yield from listing.list_vms(api, self._selector)

    def delete_vm(self, vm: VM) -> None:
        with self._open(vm) as client:
            precious = partial(deletion.find_precious_disks, client.api)
            deletion.delete_instance(client, partial(self._last_look, vm, client.link), precious)

    def vm_id(self, provider_id: str) -> str | None:
        place = names.locate(provider_id, self._connection.project)
        return None if place is None else "/".join(place)

    def stop_vm(self, vm: VM) -> None:
        with self._open(vm) as client:
            stopping.stop_instance(client, partial(self._last_look, vm, client.link))

    def start_vm(self, vm: VM) -> None:
        with self._open(vm) as client:
            stopping.start_instance(client)

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        """Makes no request: the listing put each VM's lock into `original`."""
        return {vm.provider_id: vm.original if isinstance(vm.original, Lock) else Lock.NONE for vm in vms}

    def lock_vm(self, vm: VM) -> Lock:
        with self._open(vm) as client:
            return locking.lock_instance(client, self._selector)

    def unlock_vm(self, vm: VM) -> None:
        with self._open(vm) as client:
            locking.unlock_instance(client, vm)

    def inventory(self) -> Inventory:
        return GCPInventory(lambda: self._connection)

    @contextmanager
    def _open(self, vm: VM) -> Iterator[Client[Instance]]:
        place = names.locate(vm.provider_id, self._connection.project)
        if place is None or place[0] != self._connection.project or not self._selector.covers(place[1]):
            raise RefusedError(f"{vm.provider_id!r} is outside this scope; change it through its own class")
        project, zone, name = place
        if not names.NUMBER.fits(vm.uid):
            raise RefusedError(f"VM {name} has no numeric ID; list it again")
        with open_api(self._connection) as api:
            yield Client(api, names.Link(project, f"zones/{zone}", "instances", name), Instance, "VM", vm.uid)

    def _last_look(self, listed: VM, link: names.Link, instance: Instance) -> None:
        current = describe(instance, self._selector, link.project, link.location)
        check_last_look(listed, current if self._selector.selects(instance) else None)
