"""Deallocates and starts a VM. A VM that is only powered off is still billed."""

from __future__ import annotations

from mcm.driver import Lock, PowerState, RefusedError, UnstoppableError, confirm_deletion
from mcm_azure.locks import LockClient
from mcm_azure.resources import AzureVM, power_state
from mcm_azure.sdk_client import ResourceClient


def deallocate(vm: AzureVM, azure: ResourceClient, locks: LockClient) -> None:
    """Deallocate a VM that has just passed its last look."""
    if vm.deleting or power_state(vm) in (PowerState.STOPPING, PowerState.STOPPED):
        return
    # Azure would deallocate a locked VM, but whoever locked it wants it left alone.
    if Lock.FOREIGN in locks.on_vm(vm.name):
        raise RefusedError(
            f"VM {vm.name} is under somebody's lock; remove the lock on it, its group or its subscription "
            "to let it be stopped"
        )
    if vm.ephemeral:
        raise UnstoppableError(f"VM {vm.name} has an ephemeral OS disk, so Azure cannot deallocate it")
    confirm_deletion()
    azure.deallocate(vm.name)


def start(name: str, uid: str, azure: ResourceClient) -> None:
    found = azure.read_vm(name)
    if not found or found[0].uid != uid or found[0].deleting:
        raise RefusedError(f"VM {name} cannot be started, because it has been deleted")
    if found[0].power == "deallocating":
        raise RefusedError(f"VM {name} is still being deallocated; try again in a minute")
    if found[0].power not in ("running", "starting"):
        azure.start(name)
