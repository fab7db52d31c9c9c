"""Deletes an instance, for the collector and the sweep alike.

It saves the disks that must outlive the instance, and lifts mcm's own lock. If the instance then stays after
all, it is locked again.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context

from mcm.driver import DriverError, Lock, RefusedError, confirm_deletion, was_made_with_vm
from mcm_gcp import locking
from mcm_gcp.compute import names
from mcm_gcp.compute.client import Client, GoneError
from mcm_gcp.compute.documents import Disk
from mcm_gcp.compute.instance import Instance
from mcm_gcp.marks import find_backup_tool, holds_volume, read_marks
from mcm_gcp.transport import API


def delete_instance(
    client: Client[Instance],
    last_look: Callable[[Instance], None],
    disks_to_spare: Callable[[Instance], Collection[str]],
) -> None:
    """Delete an instance unless `last_look` raises. One that is gone or being deleted is a success."""

    def prepare(instance: Instance) -> Instance:
        last_look(instance)
        spared = disks_to_spare(instance)
        for disk in instance.disks:
            if names.path_of(disk.source) in spared:
                confirm_deletion()
                query = {"deviceName": disk.device_name, "autoDelete": "false"}
                client.change("keep a disk of", "setDiskAutoDelete", query)
        doomed = set(instance.parts).difference(spared)
        last_look(instance := client.read())
        if others := set(instance.parts) - doomed:
            raise RefusedError(f"{client.subject} would take {min(others)} with it; try again")
        confirm_deletion()
        return instance

    with suppress(GoneError):
        instance = client.read()
        if instance.is_being_deleted:
            return
        if prepare(instance).lock is not Lock.OURS:
            client.delete()
            return
        try:
            locking.set_protection(client, False)
            prepare(client.read())  # Lifting the lock took time, in which a keep or a Machine may have come.
            client.delete()
        except DriverError:
            # In a context of its own, because the call's deadline may be what has ended the deletion.
            Context().run(_lock_again, client)
            raise


def _lock_again(client: Client[Instance]) -> None:
    """The VM stays for now, and another collector must not get it."""
    with suppress(DriverError):
        if client.read().lock is Lock.INCOMPLETE:
            locking.set_protection(client, True)


def find_precious_disks(api: API, instance: Instance) -> list[str]:
    """The disks that would go with an instance, although they are kept, shared, restored or not its own."""
    boot = {names.path_of(disk.source) for disk in instance.disks if disk.boot}

    def may_go(path: str) -> bool:
        link = names.match_link(path)
        disk = Client(api, link, Disk, "disk").find() if link and api.serves(link.project) else None
        if disk is None or disk.has_keep_tag or read_marks(disk.labels).shared:
            return False
        is_own = path in boot or was_made_with_vm(disk.created, instance.created)
        return is_own and not (holds_volume(disk) or find_backup_tool(disk))

    return [path for path in instance.parts if not may_go(path)]
