"""Deletes one instance after a last look at it, both by numeric ID and through the stock SDK.

A re-created instance has a new ID, so no call here can reach it.
"""

from __future__ import annotations

import re
import uuid

from google.cloud import compute_v1

from mcm.driver import VM, RefusedError, confirm_deletion
from mcm_gcp import names, operations
from mcm_gcp.connection import TIMEOUT, Connection
from mcm_gcp.errors import Call, NotFoundError
from mcm_gcp.instance import Instance, Metadata, MetadataItem, Tags
from mcm_gcp.selection import Selector, describe

# How Kubernetes names the disk of a PersistentVolume that it provisions.
_VOLUME = re.compile(r"pvc-[0-9a-f]{8}-[0-9a-f]{4}-")


def delete_vm(connection: Connection, selector: Selector, vm: VM) -> None:
    place = names.locate(vm.provider_id, connection.project)
    if place is None or place[0] != connection.project or not selector.covers(place[1]):
        raise RefusedError(f"{vm.provider_id!r} is outside this scope; delete it through its own class")
    project, zone, name = place
    if not names.NUMBER.fits(vm.uid):
        raise RefusedError(f"VM {name} has no numeric ID to delete it by; list it again")
    target = {"project": project, "zone": zone, "instance": vm.uid}
    look = Call(f"read VM {name} before deleting it", "compute.instances.get")
    delete = Call(f"delete VM {name}", "compute.instances.delete")
    try:
        with look.translated(), connection.client(compute_v1.InstancesClient) as client:
            current = client.get(target, retry=None, timeout=TIMEOUT)
            if str(current.id) != vm.uid:
                raise look.untrusted("the reply is not that VM")
            if objection := _objection(current, selector, project, zone, name):
                raise RefusedError(f"VM {name} {objection}")
            confirm_deletion()
            with delete.translated():
                request = {**target, "request_id": str(uuid.uuid4())}
                operation = client.delete_unary(request, retry=None, timeout=TIMEOUT)
        operations.finish(connection, operation, delete, zone=zone)
    except NotFoundError as error:
        if not error.concerns("instances"):
            raise


def _objection(current: compute_v1.Instance, selector: Selector, project: str, zone: str, name: str) -> str:
    instance = _from_sdk(current)
    if instance.name != name:
        return "was renamed since it was listed; the next pass judges it by its new name"
    if not selector.selects(instance):
        return "no longer has the cluster's tags or labels; delete it by hand if it is unwanted"
    vm = describe(instance, selector, project, zone)
    if vm.protected:
        return "has deletion protection or the keep label, or is not a worker; lift that to have it deleted"
    if vm.owner:
        return f"belongs to {vm.owner}; delete it there"
    for disk in current.disks:
        disk_name = disk.source.rpartition("/")[2]
        if disk.auto_delete and not disk.boot and _VOLUME.search(disk_name):
            return f"would take the persistent volume {disk_name} with it; turn off that disk's auto-delete"
    return ""


def _from_sdk(instance: compute_v1.Instance) -> Instance:
    return Instance(
        id=str(instance.id),
        name=instance.name,
        status=instance.status,
        creation_timestamp=instance.creation_timestamp,
        machine_type=instance.machine_type,
        hostname=instance.hostname,
        deletion_protection=instance.deletion_protection,
        labels=dict(instance.labels),
        tags=Tags(tuple(instance.tags.items)),
        metadata=Metadata(tuple(MetadataItem(item.key, item.value) for item in instance.metadata.items)),
    )
