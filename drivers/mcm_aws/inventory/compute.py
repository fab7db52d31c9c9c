"""Turns EC2's instances, volumes, snapshots, network interfaces and addresses into Resources."""

import math
import re
import sys
from collections.abc import Iterator, Sequence
from typing import cast
from xml.etree.ElementTree import Element

from mcm.driver import Charge, Resource, ResourceKind, Role
from mcm_aws.inventory import prices
from mcm_aws.inventory.networks import find_holder
from mcm_aws.inventory.region import PAGE_SIZE, UNKNOWN_USER, WITH_MANAGED, Region
from mcm_aws.listing import list_persistent_spot_requests, read_instance
from mcm_aws.marks import CLUSTER_API_ROLE, manager_of, read_marks
from mcm_aws.parsing.instances import Instance, operator_of
from mcm_aws.parsing.replies import child, items_of, number, parse_time, required, tags_of, text, texts

_ROOT_DEVICES = ("/dev/xvda", "/dev/sda1", "/dev/sda")


def find_vms(region: Region, only: Resource | None) -> Iterator[Resource]:
    instances = [read_instance(region.aws, only.id)] if only else region.list_instances({}, **WITH_MANAGED)
    return (_read_vm(region, instance) for instance in instances if instance)


def instance_of(vm: Resource) -> Instance:
    """The instance that a last look has read."""
    return cast(Instance, vm.original)


def _read_vm(region: Region, instance: Instance) -> Resource:
    # Cluster API writes the zone into a provider ID, and Gardener the region.
    region_or_zone = instance.zone if CLUSTER_API_ROLE in instance.tags else region.name
    return Resource(
        id=sys.intern(instance.id),
        kind=ResourceKind.VM,
        region=region.name,
        uid=sys.intern(instance.id),
        created=instance.created,
        size=sys.intern(instance.type),
        network=sys.intern(instance.vpc),
        parts=tuple(sys.intern(part_id) for part_id, _ in instance.parts),
        state=instance.power_state,
        started=instance.started,
        provider_id=f"aws:///{region_or_zone}/{instance.id}",
        deleting=instance.state == "shutting-down",
        charges=prices.charge_instance(instance) if region.has_zone(instance.zone) else None,
        original=instance if region.last_look else None,
        **read_marks(instance.tags, owner=_find_owner(region, instance)),
    )


def _find_owner(region: Region, instance: Instance) -> str:
    owner = instance.operator or manager_of(instance.tags)
    # Karpenter runs in the cluster, so it is gone once EKS has none. Until then `managed_by` protects.
    if owner and not (owner.startswith("Karpenter") and read_marks(instance.tags)["managed_by"]):
        return owner
    if instance.spot_request and instance.spot_request in region.once(list_persistent_spot_requests):
        return f"the persistent Spot request {instance.spot_request}"
    return ""


def read_volume(region: Region, item: Element) -> Iterator[Resource]:
    status = required(item, "status")
    if status == "deleted":
        return
    attachments = [
        each for each in items_of(child(item, "attachmentSet")) if text(each, "status") != "detached"
    ]
    users = tuple(sys.intern(text(each, "instanceId") or "unknown") for each in attachments)
    volume_type, gibibytes = text(item, "volumeType"), number(item, "size")
    bill = prices.charge_volume(volume_type, gibibytes, number(item, "iops"), number(item, "throughput"))
    volume_id, zone = sys.intern(required(item, "volumeId")), text(item, "availabilityZone")
    marks = read_marks(tags_of(item), owner=operator_of(item))
    yield Resource(
        id=volume_id,
        kind=ResourceKind.DISK,
        region=region.name,
        created=parse_time(required(item, "createTime")),
        size=sys.intern(f"{volume_type} {gibibytes} GiB"),
        boot_disk=marks["role"] is not Role.VOLUME and any(map(_is_root_device, attachments)),
        aliases=(f"aws://{zone}/{volume_id}",),
        attached_to=users or (UNKNOWN_USER if status == "in-use" else ()),
        deleting=status == "deleting",
        charges=bill if region.has_zone(zone) else None,
        **marks,
    )


def _is_root_device(attachment: Element) -> bool:
    """A root volume that was told to outlive its instance counts as data."""
    return text(attachment, "device") in _ROOT_DEVICES and text(attachment, "deleteOnTermination") != "false"


def read_snapshot(region: Region, item: Element) -> Iterator[Resource]:
    snapshot_id, tier = required(item, "snapshotId"), text(item, "storageTier") or "standard"
    # AWS does not tell how many blocks a snapshot shares with others, so this is the most that it can cost.
    gibibytes = number(item, "fullSnapshotSizeInBytes") / 2**30 or number(item, "volumeSize")
    marks = read_marks(tags_of(item), name=text(item, "description"))
    marks["role"] = Role.UNSPECIFIED
    yield Resource(
        id=snapshot_id,
        kind=ResourceKind.SNAPSHOT,
        region=region.name,
        created=parse_time(required(item, "startTime")),
        size=sys.intern(f"{tier} {math.ceil(gibibytes)} GiB"),
        attached_to=region.once(_list_images).get(snapshot_id, ()) if marks["clusters"] else (),
        charges=(Charge(sys.intern(tier), gibibytes),) if gibibytes else None,
        **marks,
    )


def _list_images(region: Region) -> dict[str, tuple[str, ...]]:
    """For each snapshot that backs one of the account's images, that image."""

    def read(image: Element) -> Iterator[tuple[str, tuple[str, ...]]]:
        for device in items_of(child(image, "blockDeviceMapping")):
            yield text(child(device, "ebs"), "snapshotId"), (required(image, "imageId"),)

    arguments = {"Owners": ["self"], "IncludeDisabled": True, "MaxResults": PAGE_SIZE}
    return dict(region.list_ec2("DescribeImages", "imagesSet", read, **arguments))


def read_nic(region: Region, item: Element) -> Iterator[Resource]:
    nic_id, description, tags = required(item, "networkInterfaceId"), text(item, "description"), tags_of(item)
    by_service = text(item, "requesterManaged") == "true"
    owner = operator_of(item) or ((text(item, "requesterId") or "an AWS service") if by_service else "")
    user = text(child(item, "attachment"), "instanceId")
    if not user and by_service and description.startswith("ELB "):  # Only this ties it to its load balancer.
        user = region.load_balancer_arn(description.removeprefix("ELB "))
    elif not user and (by_service or not tags):
        if (holder := find_holder(region, nic_id)) == "":
            return  # AWS removes it after its NAT gateway.
        user, owner = holder or "", holder or owner
    # EKS reaches into a cluster's VPC through interfaces that have no tags.
    eks = re.fullmatch(r"Amazon EKS ([\w-]+)", description)
    yield Resource(
        id=sys.intern(nic_id),
        kind=ResourceKind.NIC,
        region=region.name,
        network=sys.intern(text(item, "vpcId")),
        attached_to=(sys.intern(user),)
        if user
        else (() if required(item, "status") == "available" else UNKNOWN_USER),
        uses=tuple(map(sys.intern, (required(item, "subnetId"), *texts(item, "groupSet", "groupId")))),
        charges=(),
        **read_marks(tags, name=description, owner=owner, eks_cluster=eks[1] if eks else ""),
    )


def read_address(region: Region, item: Element) -> Iterator[Resource]:
    public = text(item, "publicIp")
    address = public or text(item, "carrierIp") or required(item, "customerOwnedIp")
    marks = read_marks(tags_of(item), name=address, owner=text(item, "serviceManaged"))
    nic_id, instance_id = text(item, "networkInterfaceId"), text(item, "instanceId")
    user = nic_id or instance_id or (text(item, "associationId") and UNKNOWN_USER[0])
    if marks["clusters"] and nic_id and not instance_id and find_holder(region, nic_id) == "":
        user = ""
    is_own_range = text(item, "publicIpv4Pool").startswith("ipv4pool-")
    yield Resource(
        id=text(item, "allocationId") or address,
        kind=ResourceKind.IP,
        region=region.name,
        size=address,
        aliases=(address,),
        attached_to=(user,) if user else (),
        charges=() if is_own_range else ((Charge("public"),) if public else None),
        original=text(item, "networkBorderGroup"),
        **marks,
    )


def release_address(region: Region, address: Resource, along: Sequence[Resource]) -> None:
    # One in a Local Zone or a Wavelength Zone is found only in its own border group.
    group = {} if address.original in ("", region.name) else {"NetworkBorderGroup": address.original}
    region.delete("ec2:ReleaseAddress", address.id, AllocationId=address.id, **group)
