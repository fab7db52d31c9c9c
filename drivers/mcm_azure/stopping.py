"""Deallocates and starts a VM, for a quarantine and for a sweep. One that is only powered off is billed."""

from mcm.driver import Lock, RefusedError, UnavailableError, UnstoppableError, confirm_deletion
from mcm_azure.connection import Client
from mcm_azure.errors import ignore_gone
from mcm_azure.locking import locks_on
from mcm_azure.model.records import Kind
from mcm_azure.model.replies import Item


def stop(azure: Client, vm: Item) -> None:
    """Deallocate a VM that has just passed its last look."""
    if vm.deleting or vm.power in ("deallocating", "deallocated"):
        return
    # Azure would deallocate a locked VM, but whoever locked it wants it left alone.
    if Lock.FOREIGN in locks_on(azure, vm):
        raise RefusedError(
            f"VM {vm.name} is under somebody's lock; remove the lock on it, its group or its subscription "
            "to let it be stopped"
        )
    if vm.properties.storage_profile.os_disk.ephemeral is not None:
        raise UnstoppableError(f"VM {vm.name} has an ephemeral OS disk, so Azure cannot deallocate it")
    confirm_deletion()
    with ignore_gone():
        azure.change(
            "POST", azure.url(f"{vm.id}/deallocate", Kind.VM.api_version), f"deallocate VM {vm.name}"
        )


def start(azure: Client, vm_id: str, uid: str) -> None:
    """Start a VM and wait until it runs. Azure accepts a start before it knows that it has the capacity."""
    doing = f"start VM {vm_id.rpartition('/')[2]}"
    vm = azure.read(Kind.VM, vm_id, uid)
    if not vm or vm.deleting:
        raise RefusedError(f"cannot {doing}, because it has been deleted")
    if vm.power == "deallocating":
        raise RefusedError(f"VM {vm.name} is still being deallocated; try again in a minute")
    if vm.power == "running":
        return
    url = azure.url(f"{vm.id}/start", Kind.VM.api_version)
    operation = "" if vm.power == "starting" else azure.change("POST", url, doing)
    vm = azure.wait(operation, Kind.VM, vm, doing)
    if not vm or vm.power != "running":
        raise UnavailableError(f"cannot {doing}: it did not come up; see Azure's activity log and try again")
