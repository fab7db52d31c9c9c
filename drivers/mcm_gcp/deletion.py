"""Deletes one instance after a last look at it, lifting mcm's own lock if it has one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from mcm.driver import VM, DriverError, Lock, RefusedError, confirm_deletion
from mcm_gcp import locking, names
from mcm_gcp.connection import Connection
from mcm_gcp.instance import Instance
from mcm_gcp.instance_client import InstanceClient, InstanceGoneError, open_instance, take_last_look
from mcm_gcp.selection import Selector


def delete_vm(connection: Connection, selector: Selector, vm: VM) -> None:
    with open_instance(connection, selector, vm) as client:

        def last_look() -> Instance:
            instance = take_last_look(client, selector, vm)
            _refuse_to_delete_volumes(instance)
            return instance

        delete_instance(client, last_look)


def delete_instance(client: InstanceClient, last_look: Callable[[], Instance]) -> None:
    """Delete an instance unless `last_look` raises. One that is already gone is a success."""

    def confirm() -> Instance:
        instance = last_look()
        confirm_deletion()
        return instance

    with suppress(InstanceGoneError):
        if confirm().lock is not Lock.OURS:
            client.change("delete", "delete")
            return
        try:
            locking.set_protection(client, False)
            confirm()  # Lifting the lock took time, in which a keep or a Machine may have appeared.
            client.change("delete", "delete")
        except DriverError:
            # The VM stays for now, and another collector must not get it.
            with suppress(DriverError):
                if client.read().lock is Lock.INCOMPLETE:
                    locking.set_protection(client, True)
            raise


def _refuse_to_delete_volumes(instance: Instance) -> None:
    for disk in instance.disks:
        name = names.last_part(disk.source)
        if disk.auto_delete and not disk.boot and names.is_volume(name):
            raise RefusedError(
                f"VM {instance.name} would take the persistent volume {name} with it; "
                "turn off that disk's auto-delete"
            )
