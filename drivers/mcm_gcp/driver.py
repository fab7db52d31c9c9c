"""The driver of one class or cluster. Its methods import what they need, so building it loads no SDK."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mcm.driver import VM, Location, Lock
from mcm_gcp import names
from mcm_gcp.connection import Connection
from mcm_gcp.selection import Selector


class GCPDriver:
    """Implements Driver, LocatedDriver, StoppingDriver and LockingDriver."""

    def __init__(self, connection: Connection, selector: Selector) -> None:
        self._connection = connection
        self._selector = selector

    @property
    def scope(self) -> str:
        return f"gcp:{self._connection.project} {self._selector}"

    @property
    def location(self) -> Location:
        selector = self._selector
        return Location(
            account=self._connection.project,
            region=selector.region,
            cluster=selector.cluster,
            tags=selector.tags,
        )

    def list_vms(self) -> Iterator[VM]:
        from mcm_gcp.listing import list_vms

        return list_vms(self._connection, self._selector)

    def delete_vm(self, vm: VM) -> None:
        from mcm_gcp.deletion import delete_vm

        delete_vm(self._connection, self._selector, vm)

    def vm_id(self, provider_id: str) -> str | None:
        place = names.locate(provider_id, self._connection.project)
        return None if place is None else "/".join(place)

    def stop_vm(self, vm: VM) -> None:
        from mcm_gcp.stopping import stop_vm

        stop_vm(self._connection, self._selector, vm)

    def start_vm(self, vm: VM) -> None:
        from mcm_gcp.stopping import start_vm

        start_vm(self._connection, self._selector, vm)

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        """Makes no request: the listing put each VM's lock into `original`."""
        return {vm.provider_id: vm.original if isinstance(vm.original, Lock) else Lock.NONE for vm in vms}

    def lock_vm(self, vm: VM) -> Lock:
        from mcm_gcp.locking import lock_vm

        return lock_vm(self._connection, self._selector, vm)

    def unlock_vm(self, vm: VM) -> None:
        from mcm_gcp.locking import unlock_vm

        unlock_vm(self._connection, self._selector, vm)
