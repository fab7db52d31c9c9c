"""Turns EC2's instances, volumes, network interfaces and addresses into the inventory's Resources."""

import re
import sys
from collections.abc import Iterator
from typing import cast
from xml.etree.ElementTree import Element

from mcm.driver import Charge, Resource, ResourceKind, Role
from mcm_aws.inventory import prices
from mcm_aws.inventory.region import PAGE_SIZE, UNKNOWN_USER, Region
from mcm_aws.listing import list_persistent_spot_requests, read_instance
from mcm_aws.marks import CLUSTER_API_ROLE, manager_of, read_marks
from mcm_aws.parsing.instances import Instance, operator_of
from mcm_aws.parsing.replies import child, items_of, number, parse_time, required, tags_of, text

_ROOT_DEVICES = ("/dev/xvda", "/dev/sda1", "/dev/sda")


def find_vms(region: Region, only: Resource | None) -> Iterator[Resource]:
    instances = (
        [read_instance(region.aws, only.id)] if only else region.list_instances({}, MaxResults=PAGE_SIZE)
    )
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
    if owner := instance.operator or manager_of(instance.tags):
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
    return text(attachment, "device") in _ROOT_DEVICES and text(attachment, "deleteOnTermination") == "true"


def read_nic(region: Region, item: Element) -> Iterator[Resource]:
    description = text(item, "description")
    by_service = text(item, "requesterManaged") == "true"
    users: tuple[str, ...] = ()
    if instance_id := text(child(item, "attachment"), "instanceId"):
        users = (sys.intern(instance_id),)
    elif required(item, "status") != "available":
        # Only its description ties an interface to its load balancer.
        is_balancers = by_service and description.startswith("ELB ")
        users = (
            (region.load_balancer_arn(description.removeprefix("ELB ")),) if is_balancers else UNKNOWN_USER
        )
    # EKS reaches into a cluster's VPC through interfaces that have no tags.
    eks = re.fullmatch(r"Amazon EKS ([\w-]+)", description)
    owner = operator_of(item) or ((text(item, "requesterId") or "an AWS service") if by_service else "")
    yield Resource(
        id=sys.intern(required(item, "networkInterfaceId")),
        kind=ResourceKind.NIC,
        region=region.name,
        network=sys.intern(text(item, "vpcId")),
        attached_to=users,
        charges=(),
        **read_marks(tags_of(item), name=description, owner=owner, eks_cluster=eks[1] if eks else ""),
    )


def read_address(region: Region, item: Element) -> Iterator[Resource]:
    address, user = required(item, "publicIp"), text(item, "networkInterfaceId") or text(item, "instanceId")
    is_own_range = text(item, "publicIpv4Pool").startswith("ipv4pool-")
    yield Resource(
        id=text(item, "allocationId") or address,
        kind=ResourceKind.IP,
        region=region.name,
        size=address,
        attached_to=(user,) if user else (UNKNOWN_USER if text(item, "associationId") else ()),
        aliases=(address,),
        charges=() if is_own_range else (Charge("public"),),
        **read_marks(tags_of(item), name=address, owner=text(item, "serviceManaged")),
    )
