"""Turns EC2's instances, volumes, network interfaces and addresses into the inventory's Resources."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from mcm.driver import Charge, Resource, ResourceKind
from mcm_aws import charges
from mcm_aws.errors import UnreadableReplyError
from mcm_aws.instances import Instance, operator_of
from mcm_aws.marks import read_marks
from mcm_aws.replies import child, items_of, parse_page, parse_time, required, tags_of, text
from mcm_aws.selectors import CLUSTER_API_ROLE, manager_of

UNKNOWN_USER = ("unknown",)


@dataclass(frozen=True, slots=True)
class Place:
    partition: str
    account: str
    region: str

    def load_balancer_arn(self, path: str) -> str:
        return f"arn:{self.partition}:elasticloadbalancing:{self.region}:{self.account}:loadbalancer/{path}"


def from_instance(instance: Instance, region: str) -> Resource:
    # Cluster API writes the zone into a provider ID, and Gardener the region.
    region_or_zone = instance.zone if CLUSTER_API_ROLE in instance.tags else region
    return Resource(
        id=sys.intern(instance.id),
        kind=ResourceKind.VM,
        region=region,
        uid=sys.intern(instance.id),
        created=instance.created,
        size=sys.intern(instance.type),
        network=sys.intern(instance.vpc),
        parts=tuple(sys.intern(part_id) for part_id, _ in instance.parts),
        state=instance.power_state,
        started=instance.started,
        provider_id=f"aws:///{region_or_zone}/{instance.id}",
        owner=manager_of(instance),
        deleting=instance.state == "shutting-down",
        charges=charges.of_instance(instance) if _is_in_region(instance.zone, region) else None,
        **read_marks(instance.tags),
    )


def _from_volume(item: Element, place: Place) -> Iterator[Resource]:
    status = required(item, "status")
    if status == "deleted":
        return
    attachments = [
        each for each in items_of(child(item, "attachmentSet")) if text(each, "status") != "detached"
    ]
    users = tuple(sys.intern(text(each, "instanceId") or "unknown") for each in attachments)
    volume_type, gibibytes = text(item, "volumeType"), _number(item, "size")
    bill = charges.of_volume(volume_type, gibibytes, _number(item, "iops"), _number(item, "throughput"))
    yield Resource(
        id=sys.intern(required(item, "volumeId")),
        kind=ResourceKind.DISK,
        region=place.region,
        created=parse_time(required(item, "createTime")),
        size=sys.intern(f"{volume_type} {gibibytes} GiB"),
        attached_to=users or (UNKNOWN_USER if status == "in-use" else ()),
        owner=operator_of(item),
        deleting=status == "deleting",
        charges=bill if _is_in_region(text(item, "availabilityZone"), place.region) else None,
        **read_marks(tags_of(item)),
    )


def _from_interface(item: Element, place: Place) -> Iterator[Resource]:
    description = text(item, "description")
    by_service = text(item, "requesterManaged") == "true"
    users: tuple[str, ...] = ()
    if instance_id := text(child(item, "attachment"), "instanceId"):
        users = (sys.intern(instance_id),)
    elif required(item, "status") != "available":
        # Only its description ties an interface to its load balancer.
        is_balancers = by_service and description.startswith("ELB ")
        users = (place.load_balancer_arn(description.removeprefix("ELB ")),) if is_balancers else UNKNOWN_USER
    # EKS reaches into a cluster's VPC through interfaces that have no tags.
    eks = re.fullmatch(r"Amazon EKS ([\w-]+)", description)
    marks = read_marks(tags_of(item), eks_cluster=eks[1] if eks else "")
    marks["name"] = marks["name"] or description
    yield Resource(
        id=sys.intern(required(item, "networkInterfaceId")),
        kind=ResourceKind.NIC,
        region=place.region,
        network=sys.intern(text(item, "vpcId")),
        attached_to=users,
        owner=operator_of(item) or ((text(item, "requesterId") or "an AWS service") if by_service else ""),
        charges=(),
        **marks,
    )


def _from_address(item: Element, place: Place) -> Iterator[Resource]:
    address, user = required(item, "publicIp"), text(item, "networkInterfaceId") or text(item, "instanceId")
    marks = read_marks(tags_of(item))
    marks["name"] = marks["name"] or address
    is_own_range = text(item, "publicIpv4Pool").startswith("ipv4pool-")
    yield Resource(
        id=text(item, "allocationId") or address,
        kind=ResourceKind.IP,
        region=place.region,
        size=address,
        attached_to=(user,) if user else (UNKNOWN_USER if text(item, "associationId") else ()),
        owner=text(item, "serviceManaged"),
        charges=() if is_own_range else (Charge(charges.PUBLIC_ADDRESS),),
        **marks,
    )


@dataclass(frozen=True, slots=True)
class Calls:
    """How EC2 lists and deletes one kind of resource."""

    describe: str
    list_name: str
    delete: str
    id_argument: str
    read_item: Callable[[Element, Place], Iterator[Resource]]

    def parse(self, body: bytes, place: Place) -> tuple[list[Resource], str]:
        return parse_page(body, self.describe, self.list_name, lambda item: self.read_item(item, place))


def calls_for(kind: str) -> Calls:
    """For a disk, a NIC or an address."""
    if kind == ResourceKind.DISK:
        return Calls("DescribeVolumes", "volumeSet", "DeleteVolume", "VolumeId", _from_volume)
    if kind == ResourceKind.NIC:
        names = "DescribeNetworkInterfaces", "networkInterfaceSet", "DeleteNetworkInterface"
        return Calls(*names, "NetworkInterfaceId", _from_interface)
    return Calls("DescribeAddresses", "addressesSet", "ReleaseAddress", "AllocationId", _from_address)


def _is_in_region(zone: str, region: str) -> bool:
    """False for Local Zones and Wavelength Zones, which have prices of their own."""
    return zone[:-1] == region


def _number(item: Element, name: str) -> int:
    value = text(item, name) or "0"
    if not value.isdecimal():
        raise UnreadableReplyError(f"<{name}> is not a number")
    return int(value)
