"""Describes instances, disks and snapshots, and what all kinds of resource have in common."""

import re
import sys
from collections.abc import Iterable, Iterator
from types import MappingProxyType
from typing import Any

from mcm.driver import GLOBAL, SWEEP_TAG, Charge, Lock, Protection, Resource, ResourceKind, Role
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Disk, Document, Labelled, Snapshot, parse_time
from mcm_gcp.compute.instance import Instance
from mcm_gcp.inventory.project import Project
from mcm_gcp.marks import CLUSTER_LABEL, Marks, find_backup_tool, holds_volume, read_marks
from mcm_gcp.selection import other_manager

# Hyperdisk Balanced includes this much performance in its capacity price.
_FREE_IOPS, _FREE_THROUGHPUT = 3000, 140
# Compute Engine names a boot disk after its instance, and the further disks INSTANCE-1 and so on.
_FURTHER_DISK = re.compile(r".*-[0-9]{1,2}")


def describe_instance(instance: Instance, project: Project) -> Iterator[Resource]:
    link = instance.link
    marks = read_marks(instance.labels, instance.tags.items) | Marks(network=instance.network)
    scheme = "gce://" if any(key.startswith(CLUSTER_LABEL) for key in instance.labels) else "gce:///"
    yield describe(
        instance,
        ResourceKind.VM,
        marks,
        size=sys.intern(names.last_part(instance.machine_type)),
        parts=instance.parts,
        state=instance.power_state,
        started=parse_time(instance.last_start_timestamp),
        provider_id=f"{scheme}{link.project}/{link.location}/{instance.name}",
        protection=Protection.DELETION_PROTECTION if instance.lock is Lock.FOREIGN else None,
        uses=[each.subnetwork for each in instance.network_interfaces],
        # In a GKE cluster, Karpenter ends with the cluster, and GKE says whether that still exists.
        owner=other_manager(instance, karpenter=not marks.gke),
        deleting=instance.is_being_deleted,
        charges=_instance_charges(instance),
    )


def describe_disk(disk: Disk, project: Project) -> Iterator[Resource]:
    marks = read_marks(disk.labels)
    if holds_volume(disk):
        marks = Marks(role=Role.VOLUME) | marks
    yield describe(
        disk,
        ResourceKind.DISK,
        marks,
        size=sys.intern(f"{names.last_part(disk.type)} {disk.size_gb} GiB"),
        attached_to=tuple(map(names.path_of, disk.users)),
        boot_disk=marks.role is not Role.VOLUME and _is_boot_disk(disk),
        aliases=_disk_aliases(disk),
        owner=find_backup_tool(disk),
        deleting=disk.status == "DELETING",
        charges=_disk_charges(disk),
    )


def describe_snapshot(snapshot: Snapshot, project: Project) -> Iterator[Resource]:
    # A snapshot is global, but it is stored and priced in a region or a multi-region, such as `eu`.
    location, item = "".join(snapshot.storage_locations[:1]), snapshot.snapshot_type.lower()
    regional, gib = names.REGION.fits(location), int(snapshot.storage_bytes) / 2**30
    schedule = names.last_part(snapshot.source_snapshot_schedule_policy)
    yield describe(
        snapshot,
        ResourceKind.SNAPSHOT,
        read_marks(snapshot.labels),
        region=sys.intern(location) if regional else GLOBAL,
        size=f"{item} {gib:.0f} GiB",
        owner=f"the snapshot schedule {schedule}" if schedule else find_backup_tool(snapshot),
        deleting=snapshot.status == "DELETING",
        charges=(Charge(sys.intern(item if regional else f"{item}/{location}"), gib),),
    )


def describe(
    document: Document, kind: str, marks: Marks, uses: Iterable[str] = (), **fields: Any
) -> Resource:
    """Raises ValueError if the document is malformed."""
    if not names.NUMBER.fits(document.id):
        raise ValueError("a resource has no valid ID")
    fields.setdefault("region", sys.intern(document.link.region))
    if isinstance(document, Labelled) and document.labels:
        labels = {sys.intern(key): sys.intern(value) for key, value in document.labels.items()}
        fields["tags"] = MappingProxyType(labels)
    if isinstance(document, Labelled) and document.has_keep_tag:
        fields["protection"] = Protection.KEEP_TAG
    return Resource(
        id=document.path,
        kind=kind,
        name=document.name,
        uid=document.id,
        created=document.created,
        clusters=tuple(sorted(marks.clusters)),
        shared=marks.shared,
        managed_by="GKE" if marks.gke else "",
        role=marks.role,
        network=sys.intern(marks.network),
        uses=tuple(sorted({sys.intern(names.path_of(each)) for each in uses if each} | marks.evidence)),
        taggable=isinstance(document, Labelled) and document.has_room_for(SWEEP_TAG),
        **fields,
    )


def _is_boot_disk(disk: Disk) -> bool:
    """Whether a disk was made from an operating system's image, and has the name of a boot disk."""
    if not disk.source_image or not (disk.licenses or disk.guest_os_features):
        return False
    if disk.users:
        return [names.last_part(user) for user in disk.users] == [disk.name]
    return not _FURTHER_DISK.fullmatch(disk.name)


def _disk_aliases(disk: Disk) -> tuple[str, ...]:
    """An in-tree volume has the disk's name, and its migration to CSI leaves project and zone open."""
    link = disk.link
    return (
        disk.name,
        f"projects/UNSPECIFIED/{link.path}",
        f"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/{disk.name}",
        f"projects/{link.project}/zones/multi-zone/disks/{disk.name}",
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
    if disk.link.place.startswith("regions/"):
        item = f"regional-{item}"
    amounts = {item: int(disk.size_gb), f"{item}/iops": iops, f"{item}/throughput": throughput}
    return tuple(Charge(sys.intern(name), amount) for name, amount in amounts.items() if amount > 0) or None
