"""The changes of a sweep: deleting a resource, and stopping, starting or labelling a VM."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from mcm.driver import (
    SWEEP_TAG,
    InUseError,
    RefusedError,
    Resource,
    ResourceKind,
    check_deletion,
    check_resource,
    confirm_deletion,
    parts_to_spare,
)
from mcm_gcp import names, operations
from mcm_gcp.api import API
from mcm_gcp.deletion import delete_instance
from mcm_gcp.errors import Call, NotFoundError
from mcm_gcp.instance import Instance
from mcm_gcp.instance_client import InstanceClient, InstanceGoneError
from mcm_gcp.inventory_listing import collection_of, describe, read_document
from mcm_gcp.load_balancers import LoadBalancerReader
from mcm_gcp.names import Link
from mcm_gcp.stopping import start_instance, stop_instance


def delete_vm(api: API, vm: Resource, along: Sequence[Resource]) -> None:
    client = _open(api, vm)
    with suppress(InstanceGoneError):
        instance, current = _read_vm(api, client, vm)
        if current.deleting:
            return
        check_deletion(vm, current)
        spared = parts_to_spare(current, along, lambda part: _read_part(api, part))
        doomed = set(current.parts) - set(spared)
        for disk in instance.disks:
            if names.path_of(disk.source) in spared:
                confirm_deletion()
                query = {"deviceName": disk.device_name, "autoDelete": "false"}
                client.change("keep a disk of", "setDiskAutoDelete", query)

        def last_look() -> Instance:
            instance, current = _read_vm(api, client, vm)
            check_deletion(vm, current)
            if others := set(current.parts) - doomed:
                raise RefusedError(f"VM {vm.name} would take {min(others)} with it; run the sweep again")
            return instance

        delete_instance(client, last_look)


def delete_leftover(api: API, listed: Resource) -> tuple[Link, ...]:
    """Delete a disk, an address or a forwarding rule. Returns the pieces that a rule leaves behind."""
    link, reader = _require_listed(api, listed), LoadBalancerReader(api)
    document = read_document(api, listed)
    if document is None or (current := describe(document, reader)).deleting:
        return ()
    check_deletion(listed, current)
    pieces = reader.read_topology(document).pieces if listed.kind == ResourceKind.LOAD_BALANCER else ()
    _delete(api, link, listed.uid)
    return pieces


def delete_pieces(api: API, pieces: Sequence[Link]) -> None:
    # If another forwarding rule uses a piece, it needs the later ones too.
    with suppress(InUseError):
        for piece in pieces:
            _delete(api, piece, piece.name)


def stop_vm(api: API, vm: Resource) -> None:
    client = _open(api, vm)
    with suppress(InstanceGoneError):
        instance, current = _read_vm(api, client, vm)
        check_resource(vm, current)
        stop_instance(client, instance)


def start_vm(api: API, vm: Resource) -> None:
    start_instance(_open(api, vm), confirm_deletion)


def set_sweep_tag(api: API, vm: Resource, value: str) -> None:
    client = _open(api, vm)
    with suppress(InstanceGoneError):
        if value:
            instance, current = _read_vm(api, client, vm)
            check_resource(vm, current)
        else:
            instance = client.read()
        if instance.labels.get(SWEEP_TAG) != (value or None):
            confirm_deletion()
            client.set_label(instance, SWEEP_TAG, value or None)


def _require_listed(api: API, resource: Resource) -> Link:
    """Refuse a resource that this project's inventory cannot have listed, before it reaches a URL."""
    link = names.match_link(resource.id)
    if (
        link is None
        or resource.kind == ResourceKind.NIC
        or link.collection != collection_of(resource.kind)[0]
        or not (link.project == api.project or api.project.isdigit())
        or not names.NUMBER.fits(resource.uid)
    ):
        raise RefusedError(f"{resource.id!r} is not a {resource.kind} of {api.project}; list it again")
    return link


def _open(api: API, vm: Resource) -> InstanceClient:
    link = _require_listed(api, vm)
    return InstanceClient(api, link.location, link.name, vm.uid)


def _read_vm(api: API, client: InstanceClient, listed: Resource) -> tuple[Instance, Resource]:
    instance = client.read()
    if instance.name != client.name:
        raise RefusedError(f"vm {listed.id} was renamed to {instance.name}, so it is left alone")
    return instance, describe(instance, LoadBalancerReader(api))


def _read_part(api: API, part: Resource) -> Resource | None:
    _require_listed(api, part)
    document = read_document(api, part)
    return None if document is None else describe(document, LoadBalancerReader(api))


def _delete(api: API, link: Link, name_or_id: str) -> None:
    call = Call(f"delete {link.path}", names.permission(link.place, link.collection, "delete"))
    confirm_deletion()
    try:
        operation = api.change(call, "DELETE", f"{link.parent}/{name_or_id}", operations.Operation)
        operations.wait_until_done(api, operation, call, link.place, seconds=operations.SHORT_DEADLINE)
    except NotFoundError as error:
        if not error.concerns(link.collection):
            raise
