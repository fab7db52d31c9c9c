"""The kinds of resource that the inventory has, one entry for each, and the last look that they share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import MappingProxyType

from mcm.driver import (
    Resource,
    ResourceKind,
    UnavailableError,
    check_deletion,
    check_resource,
    parts_to_spare,
)
from mcm_aws import deletion, marks
from mcm_aws.connection import Connection
from mcm_aws.errors import NotFoundError
from mcm_aws.inventory import balancers, compute, networks, prices
from mcm_aws.inventory.region import PAGE_SIZE, WITH_MANAGED, Delete, Describe, Region


@dataclass(frozen=True, slots=True, kw_only=True)
class Kind:
    find: Callable[[Region, Resource | None], Iterable[Resource]]
    """Lists the whole region, or reads one listed resource again."""
    delete: Callable[[Region, Resource, Sequence[Resource]], None]
    """Takes a resource that has passed its last look, and what may go along with it."""
    used_by: tuple[Describe, ...] = ()
    """Where the last look finds its users, if AWS records the link on them."""
    set_tag: Callable[[Connection, str, str, str], None] = marks.set_tag
    price: prices.PriceLookup = lambda api, region, item: ()


def read_again(region: Region, listed: Resource) -> Resource | None:
    """The resource as it is now; None if it is gone."""
    with suppress(NotFoundError):
        found = list(KINDS[listed.kind].find(region, listed))
        if [each.id for each in found] not in ([], [listed.id]):
            raise UnavailableError(f"AWS was asked for {listed.id} and gave another; check any proxy")
        return next((each for each in found if each.uid == listed.uid), None)
    return None


def delete(region: Region, listed: Resource, along: Sequence[Resource]) -> None:
    """Take the last look at a resource and at what uses it, and then delete it."""
    kind, current = KINDS[listed.kind], read_again(region, listed)
    if current is None or current.deleting:
        return
    users = {
        each.id: each
        for describe in kind.used_by
        for each in describe.in_network(region, current.network)
        if current.id in (*each.uses, each.network)
    }
    if listed.kind == ResourceKind.SECURITY_GROUP:  # Groups that refer to each other go together.
        along = [each for each in along if each.kind == listed.kind and each.id in users]
        for other in along:
            check_resource(other, users.pop(other.id))
    check_deletion(listed, replace(current, attached_to=(*current.attached_to, *users)))
    kind.delete(region, current, along)


def _delete_vm(region: Region, vm: Resource, along: Sequence[Resource]) -> None:
    spared = parts_to_spare(vm, along, lambda part: read_again(region, part))
    deletion.terminate(region.aws, compute.instance_of(vm), spared)


_NICS = Describe(
    "DescribeNetworkInterfaces", "networkInterfaceSet", "NetworkInterfaceIds", compute.read_nic, WITH_MANAGED
)
_ENDPOINTS = Describe("DescribeVpcEndpoints", "vpcEndpointSet", "VpcEndpointIds", networks.read_endpoint)
_GROUPS = Describe("DescribeSecurityGroups", "securityGroupInfo", "GroupIds", networks.read_group)
_SUBNETS = Describe("DescribeSubnets", "subnetSet", "SubnetIds", networks.read_subnet)
_TABLES = Describe(
    "DescribeRouteTables",
    "routeTableSet",
    "RouteTableIds",
    networks.read_route_table,
    {"MaxResults": networks.ROUTE_TABLE_PAGE},
)
_GATEWAYS = Describe(
    "DescribeInternetGateways",
    "internetGatewaySet",
    "InternetGatewayIds",
    networks.read_internet_gateway,
    network_filter="attachment.vpc-id",
)

KINDS = MappingProxyType[str, Kind](
    {
        ResourceKind.VM: Kind(find=compute.find_vms, delete=_delete_vm, price=prices.of_instance),
        ResourceKind.DISK: Kind(
            find=Describe("DescribeVolumes", "volumeSet", "VolumeIds", compute.read_volume, WITH_MANAGED),
            delete=Delete("ec2:DeleteVolume", "VolumeId"),
            price=prices.of_volume,
        ),
        ResourceKind.NIC: Kind(find=_NICS, delete=Delete("ec2:DeleteNetworkInterface", "NetworkInterfaceId")),
        ResourceKind.IP: Kind(
            find=Describe("DescribeAddresses", "addressesSet", "AllocationIds", compute.read_address, {}),
            delete=compute.release_address,
            price=prices.of_address,
        ),
        ResourceKind.LOAD_BALANCER: Kind(
            find=balancers.find,
            delete=balancers.delete,
            set_tag=balancers.set_tag,
            price=prices.of_load_balancer,
        ),
        ResourceKind.SNAPSHOT: Kind(
            find=Describe(
                "DescribeSnapshots",
                "snapshotSet",
                "SnapshotIds",
                compute.read_snapshot,
                {"MaxResults": PAGE_SIZE, "OwnerIds": ["self"]},
            ),
            delete=Delete("ec2:DeleteSnapshot", "SnapshotId"),
            price=prices.of_snapshot,
        ),
        ResourceKind.TARGET_GROUP: Kind(
            find=balancers.find_target_groups,
            delete=Delete("elbv2:DeleteTargetGroup", "TargetGroupArn"),
            set_tag=balancers.set_tag,
        ),
        ResourceKind.NAT_GATEWAY: Kind(
            find=Describe("DescribeNatGateways", "natGatewaySet", "NatGatewayIds", networks.read_nat_gateway),
            delete=Delete("ec2:DeleteNatGateway", "NatGatewayId"),
            used_by=(_SUBNETS,),
            price=prices.of_nat_gateway,
        ),
        ResourceKind.VPC_ENDPOINT: Kind(
            find=_ENDPOINTS, delete=networks.delete_endpoint, used_by=(_SUBNETS,), price=prices.of_endpoint
        ),
        ResourceKind.SECURITY_GROUP: Kind(
            find=_GROUPS,
            delete=networks.delete_group,
            # A default group, and one in a peered VPC, can refer to it too.
            used_by=(_NICS, replace(_GROUPS, read_item=networks.read_any_group, network_filter="")),
        ),
        ResourceKind.SUBNET: Kind(
            find=_SUBNETS, delete=Delete("ec2:DeleteSubnet", "SubnetId"), used_by=(_NICS,)
        ),
        ResourceKind.ROUTE_TABLE: Kind(
            find=_TABLES, delete=networks.delete_route_table, used_by=(_SUBNETS, _ENDPOINTS)
        ),
        ResourceKind.INTERNET_GATEWAY: Kind(
            find=_GATEWAYS, delete=networks.delete_internet_gateway, used_by=(_SUBNETS,)
        ),
        ResourceKind.NETWORK: Kind(
            find=Describe("DescribeVpcs", "vpcSet", "VpcIds", networks.read_vpc),
            delete=networks.delete_vpc,
            used_by=(_SUBNETS, _GROUPS, _TABLES, _GATEWAYS, _ENDPOINTS),
        ),
    }
)
