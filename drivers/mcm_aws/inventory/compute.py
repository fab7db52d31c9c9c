"""Turns EC2's instances, volumes, network interfaces and addresses into the inventory's Resources."""

import re
import sys
from collections.abc import Iterator
from typing import cast
from xml.etree.ElementTree import Element

from mcm.driver import Charge, Resource, ResourceKind
from mcm_aws.inventory import prices
from mcm_aws.inventory.region import PAGE_SIZE, UNKNOWN_USER, Region
from mcm_aws.listing import read_instance
from mcm_aws.marks import CLUSTER_API_ROLE, manager_of, read_marks
from mcm_aws.parsing.instances import Instance, operator_of
from mcm_aws.parsing.replies import child, items_of, number, parse_time, required, tags_of, text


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
        owner=manager_of(instance.tags) or instance.operator,
        deleting=instance.state == "shutting-down",
        charges=prices.charge_instance(instance) if region.has_zone(instance.zone) else None,
        original=instance if region.last_look else None,
        **read_marks(instance.tags),
    )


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
    yield Resource(
        id=sys.intern(required(item, "volumeId")),
        kind=ResourceKind.DISK,
        region=region.name,
        created=parse_time(required(item, "createTime")),
        size=sys.intern(f"{volume_type} {gibibytes} GiB"),
        attached_to=users or (UNKNOWN_USER if status == "in-use" else ()),
        owner=operator_of(item),
        deleting=status == "deleting",
        charges=bill if region.has_zone(text(item, "availabilityZone")) else None,
        **read_marks(tags_of(item)),
    )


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
    marks = read_marks(tags_of(item), eks_cluster=eks[1] if eks else "")
    marks["name"] = marks["name"] or description
    yield Resource(
        id=sys.intern(required(item, "networkInterfaceId")),
        kind=ResourceKind.NIC,
        region=region.name,
        network=sys.intern(text(item, "vpcId")),
        attached_to=users,
        owner=operator_of(item) or ((text(item, "requesterId") or "an AWS service") if by_service else ""),
        charges=(),
        **marks,
    )


def read_address(region: Region, item: Element) -> Iterator[Resource]:
    address, user = required(item, "publicIp"), text(item, "networkInterfaceId") or text(item, "instanceId")
    marks = read_marks(tags_of(item))
    marks["name"] = marks["name"] or address
    is_own_range = text(item, "publicIpv4Pool").startswith("ipv4pool-")
    yield Resource(
        id=text(item, "allocationId") or address,
        kind=ResourceKind.IP,
        region=region.name,
        size=address,
        attached_to=(user,) if user else (UNKNOWN_USER if text(item, "associationId") else ()),
        owner=text(item, "serviceManaged"),
        charges=() if is_own_range else (Charge("public"),),
        **marks,
    )
