"""The fields of disks, addresses and forwarding rules that the inventory reads, and their `Resource`s."""

from __future__ import annotations

import sys
from types import MappingProxyType
from typing import Any

import msgspec

from mcm.driver import KEEP_TAG, Charge, Lock, Protection, Resource, ResourceKind, Role
from mcm_gcp import names
from mcm_gcp.instance import Instance, parse_time
from mcm_gcp.marks import Marks, holds_volume, read_marks
from mcm_gcp.selection import CLUSTER_LABEL, other_manager

UNKNOWN_USER = ("unknown",)
# Hyperdisk Balanced includes this much performance in its capacity price.
_FREE_IOPS, _FREE_THROUGHPUT = 3000, 140
_PLAIN_PURPOSES = ("", "GCE_ENDPOINT", "SHARED_LOADBALANCER_VIP")


class Document(msgspec.Struct, frozen=True, gc=False, rename="camel", kw_only=True):
    id: str
    name: str
    self_link: str
    creation_timestamp: str = ""
    description: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class Disk(Document, frozen=True, gc=False):
    status: str = ""
    type: str = ""
    size_gb: str = "0"
    provisioned_iops: str = "0"
    provisioned_throughput: str = "0"
    storage_pool: str = ""
    users: tuple[str, ...] = ()


class Address(Document, frozen=True, gc=False):
    status: str = ""
    address_type: str = "EXTERNAL"
    address: str = ""
    purpose: str = ""
    network: str = ""
    users: tuple[str, ...] = ()


class ForwardingRule(Document, frozen=True, gc=False):
    load_balancing_scheme: str = ""
    network: str = ""
    target: str = ""
    backend_service: str = ""


def describe_instance(instance: Instance) -> Resource:
    link = names.parse_link(instance.self_link)
    marks = read_marks(instance.labels, instance.tags.items) | Marks(network=instance.network)
    protection = Protection.DELETION_PROTECTION if instance.lock is Lock.FOREIGN else None
    scheme = "gce://" if any(key.startswith(CLUSTER_LABEL) for key in instance.labels) else "gce:///"
    return _describe(
        instance,
        ResourceKind.VM,
        marks,
        size=sys.intern(names.last_part(instance.machine_type)),
        parts=tuple(
            names.path_of(each.source) for each in instance.disks if each.auto_delete and each.source
        ),
        state=instance.power_state,
        provider_id=f"{scheme}{link.project}/{link.location}/{instance.name}",
        protection=Protection.KEEP_TAG if instance.has_keep_tag else protection,
        owner=other_manager(instance),
        deleting=instance.is_being_deleted,
        charges=_instance_charges(instance),
    )


def describe_disk(disk: Disk) -> Resource:
    marks = read_marks(disk.labels)
    if holds_volume(disk.name, disk.description, disk.labels):
        marks = Marks(role=Role.VOLUME) | marks
    return _describe(
        disk,
        ResourceKind.DISK,
        marks,
        size=sys.intern(f"{names.last_part(disk.type)} {disk.size_gb} GiB"),
        attached_to=tuple(map(names.path_of, disk.users)),
        deleting=disk.status == "DELETING",
        charges=_disk_charges(disk),
    )


def describe_address(address: Address, marks: Marks) -> Resource:
    users = tuple(map(names.path_of, address.users))
    return _describe(
        address,
        ResourceKind.IP,
        Marks(network=names.path_of(address.network)) | marks,
        size=address.address_type.lower(),
        attached_to=users or (() if address.status == "RESERVED" else UNKNOWN_USER),
        owner="" if address.purpose in _PLAIN_PURPOSES else f"a network service ({address.purpose})",
        charges=_address_charges(address),
    )


def describe_forwarding_rule(rule: ForwardingRule, marks: Marks, backends: tuple[str, ...]) -> Resource:
    return _describe(
        rule,
        ResourceKind.LOAD_BALANCER,
        Marks(network=names.path_of(rule.network)) | marks,
        size=rule.load_balancing_scheme.lower(),
        attached_to=backends,
    )


def _describe(document: Document | Instance, kind: str, marks: Marks, **fields: Any) -> Resource:
    """Raises ValueError if the document is malformed."""
    if not names.NUMBER.fits(document.id):
        raise ValueError("a resource has no valid ID")
    link = names.parse_link(document.self_link)
    if document.labels:
        labels = {sys.intern(key): sys.intern(value) for key, value in document.labels.items()}
        fields["tags"] = MappingProxyType(labels)
    fields.setdefault("protection", Protection.KEEP_TAG if KEEP_TAG in document.labels else None)
    return Resource(
        id=names.path_of(document.self_link),
        kind=kind,
        region=sys.intern(link.region),
        name=document.name,
        uid=document.id,
        created=parse_time(document.creation_timestamp),
        clusters=tuple(sorted(marks.clusters)),
        shared=marks.shared,
        managed_by="GKE" if marks.gke else "",
        role=marks.role,
        network=sys.intern(marks.network),
        **fields,
    )


def _instance_charges(instance: Instance) -> tuple[Charge, ...]:
    spot = instance.scheduling.preemptible or instance.scheduling.provisioning_model == "SPOT"
    amounts = [(names.last_part(instance.machine_type), 1)]
    amounts += [
        (f"gpu/{names.last_part(gpu.accelerator_type)}", gpu.accelerator_count)
        for gpu in instance.guest_accelerators
    ]
    if local_gib := sum(int(disk.disk_size_gb) for disk in instance.disks if disk.type == "SCRATCH"):
        amounts.append(("local-ssd", local_gib))
    return tuple(Charge(sys.intern(f"{item}/spot" if spot else item), amount) for item, amount in amounts)


def _disk_charges(disk: Disk) -> tuple[Charge, ...] | None:
    if disk.storage_pool:
        return None  # The pool is billed, not its disks.
    item = names.last_part(disk.type)
    iops, throughput = int(disk.provisioned_iops), int(disk.provisioned_throughput)
    if item.startswith("hyperdisk-balanced"):
        iops, throughput = iops - _FREE_IOPS, throughput - _FREE_THROUGHPUT
    elif item.endswith("-extreme"):
        throughput = 0
    elif item.startswith("hyperdisk-"):
        iops = 0
    else:
        iops = throughput = 0
    if names.parse_link(disk.self_link).place.startswith("regions/"):
        item = f"regional-{item}"
    amounts = {item: int(disk.size_gb), f"{item}/iops": iops, f"{item}/throughput": throughput}
    return tuple(Charge(sys.intern(name), amount) for name, amount in amounts.items() if amount > 0) or None


def _address_charges(address: Address) -> tuple[Charge, ...] | None:
    if address.address_type == "INTERNAL" or ":" in address.address:
        return ()
    if address.status == "RESERVED":
        return (Charge("unused"),)
    if any("/instances/" in user for user in address.users):
        return (Charge("on-vm"),)
    # A forwarding rule's address is free. That of a NAT gateway is in another service's price list.
    return () if any("/forwardingRules/" in user for user in address.users) else None
