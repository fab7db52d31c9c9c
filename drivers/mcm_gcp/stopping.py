"""Stops an instance, and starts it again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from mcm.driver import VM, PowerState, RefusedError, UnstoppableError, confirm_deletion
from mcm_gcp.connection import Connection
from mcm_gcp.instance import Instance
from mcm_gcp.instance_client import InstanceClient, InstanceGoneError, open_instance, take_last_look
from mcm_gcp.selection import Selector


def stop_vm(connection: Connection, selector: Selector, vm: VM) -> None:
    with suppress(InstanceGoneError), open_instance(connection, selector, vm) as client:
        stop_instance(client, take_last_look(client, selector, vm))


def start_vm(connection: Connection, selector: Selector, vm: VM) -> None:
    with open_instance(connection, selector, vm) as client:
        start_instance(client)


def stop_instance(client: InstanceClient, instance: Instance) -> None:
    """Stop an instance that has just passed its last look."""
    if instance.power_state is not PowerState.RUNNING:
        return
    if any(disk.type == "SCRATCH" for disk in instance.disks):
        raise UnstoppableError(
            f"VM {client.name} has a Local SSD, whose data a stop would discard; it is left running"
        )
    confirm_deletion()
    # While the operation is queued, the VM still reads as running, and a start would wrongly do nothing.
    client.change("stop", "stop", or_until=lambda: client.read().power_state is not PowerState.RUNNING)


def start_instance(client: InstanceClient, confirm: Callable[[], None] = lambda: None) -> None:
    instance = client.read()
    if instance.power_state is PowerState.STOPPING:
        raise RefusedError(f"VM {client.name} is still stopping; start it once it has stopped")
    if instance.power_state is PowerState.STOPPED:
        confirm()
        # Waits for the operation, because only its outcome shows a zone that has no capacity.
        client.change("start", "resume" if instance.status == "SUSPENDED" else "start")
