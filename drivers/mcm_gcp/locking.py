"""mcm's lock on an instance: deletion protection, and a label that says that mcm set it."""

from contextlib import suppress

from mcm.driver import LOCK_MARK, VM, DriverError, Lock, PermissionDeniedError, check_unlock, confirm_deletion
from mcm_gcp.compute.client import Client, GoneError
from mcm_gcp.compute.instance import Instance
from mcm_gcp.selection import Selector


def lock_instance(client: Client[Instance], selector: Selector) -> Lock:
    with suppress(GoneError):
        instance = client.read()
        if instance.is_being_deleted or not selector.selects(instance):
            return Lock.NONE
        if instance.lock is Lock.NONE:
            return _mark_and_protect(client, instance)
        if instance.lock is not Lock.INCOMPLETE:
            return instance.lock
        set_protection(client, True)
        return Lock.OURS
    return Lock.NONE


def _mark_and_protect(client: Client[Instance], instance: Instance) -> Lock:
    client.set_label(instance, LOCK_MARK, instance.id)
    instance = client.read()
    if instance.deletion_protection:
        # Somebody else set it while the mark was being written, so it is not ours.
        client.set_label(instance, LOCK_MARK, None)
        return Lock.FOREIGN
    if instance.lock is not Lock.INCOMPLETE:
        return instance.lock
    try:
        set_protection(client, True)
    except PermissionDeniedError:
        # A denial can last for weeks. If the mark stayed, a lock that a person sets later would look ours.
        with suppress(DriverError):
            if (instance := client.read()).lock is Lock.INCOMPLETE:
                client.set_label(instance, LOCK_MARK, None)
        raise
    return Lock.OURS


def unlock_instance(client: Client[Instance], listed: VM) -> None:
    with suppress(GoneError):
        instance = client.read()
        if not instance.has_lock_mark:
            return
        check_unlock(listed, tagged_to_keep=instance.has_keep_tag)
        confirm_deletion()
        if instance.deletion_protection:
            set_protection(client, False)
        client.set_label(instance, LOCK_MARK, None)


def set_protection(client: Client[Instance], protected: bool) -> None:
    query = {"deletionProtection": "true" if protected else "false"}
    client.change("lock" if protected else "unlock", "setDeletionProtection", query)
