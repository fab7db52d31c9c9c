"""Reads and deletes a VPC and what it is made of.

A VPC's default security group and main route table go with it, so they are listed only if they are kept.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element

from mcm.driver import Charge, InUseError, Resource, ResourceKind, Role
from mcm_aws.errors import NotFoundError
from mcm_aws.inventory.region import PAGE_SIZE, Region
from mcm_aws.listing import as_filters
from mcm_aws.marks import has_keep_tag, read_marks
from mcm_aws.parsing.instances import tags_from_botocore
from mcm_aws.parsing.replies import child, items_of, parse_time, required, tags_of, text, texts

ROUTE_TABLE_PAGE = 100
"""The most that EC2 allows."""
_GATEWAY_PREFIXES = ("igw-", "nat-", "vpce-")


def read_nat_gateway(region: Region, item: Element) -> Iterator[Resource]:
    if (state := required(item, "state")) not in ("deleted", "failed"):
        yield _build(
            region,
            item,
            id=required(item, "natGatewayId"),
            kind=ResourceKind.NAT_GATEWAY,
            created=parse_time(required(item, "createTime")),
            uses=_distinct([text(item, "subnetId"), *texts(item, "natGatewayAddressSet", "allocationId")]),
            deleting=state == "deleting",
            # A regional one is billed for each zone that it serves.
            charges=(
                Charge("gateway", len(set(texts(item, "natGatewayAddressSet", "availabilityZone"))) or 1),
            ),
        )


def read_endpoint(region: Region, item: Element) -> Iterator[Resource]:
    state, endpoint_type = required(item, "state").lower(), required(item, "vpcEndpointType")
    if state == "deleted":
        return
    subnets = texts(item, "subnetIdSet")
    bills = {"Gateway": (), "Interface": (Charge("interface", len(subnets)),)}
    yield _build(
        region,
        item,
        id=required(item, "vpcEndpointId"),
        kind=ResourceKind.VPC_ENDPOINT,
        name=text(item, "serviceName"),
        owner="an AWS service" if text(item, "requesterManaged") == "true" else "",
        created=parse_time(required(item, "creationTimestamp")),
        size=endpoint_type.lower(),
        uses=_distinct([*subnets, *texts(item, "routeTableIdSet"), *texts(item, "groupSet", "groupId")]),
        deleting=state == "deleting",
        charges=bills.get(endpoint_type),
    )


def read_subnet(region: Region, item: Element) -> Iterator[Resource]:
    subnet_id, routing = required(item, "subnetId"), region.once(_list_routing)
    yield _build(
        region,
        item,
        id=subnet_id,
        kind=ResourceKind.SUBNET,
        is_default=text(item, "defaultForAz") == "true",
        size=text(item, "cidrBlock"),
        uses=routing.get(subnet_id, routing.get(required(item, "vpcId"), ())),
    )


def read_route_table(region: Region, item: Element) -> Iterator[Resource]:
    if not _is_main(item) or has_keep_tag(tags_of(item)):
        yield _build(
            region,
            item,
            id=required(item, "routeTableId"),
            kind=ResourceKind.ROUTE_TABLE,
            # An endpoint names its tables, so it goes before them.
            uses=tuple(each for each in _gateways_of(item) if not each.startswith("vpce-")),
            original=tuple(texts(item, "associationSet", "routeTableAssociationId")),
        )


def read_internet_gateway(region: Region, item: Element) -> Iterator[Resource]:
    yield _build(
        region,
        item,
        id=required(item, "internetGatewayId"),
        kind=ResourceKind.INTERNET_GATEWAY,
        network=next(iter(texts(item, "attachmentSet", "vpcId")), ""),
    )


def read_any_group(region: Region, item: Element) -> Iterator[Resource]:
    """A security group, even a default one. It uses the groups that its rules refer to."""
    group_id, name = required(item, "groupId"), required(item, "groupName")
    rules = [*items_of(child(item, "ipPermissions")), *items_of(child(item, "ipPermissionsEgress"))]
    yield _build(
        region,
        item,
        id=group_id,
        kind=ResourceKind.SECURITY_GROUP,
        name=name,
        uses=_distinct(
            each for rule in rules for each in texts(rule, "groups", "groupId") if each != group_id
        ),
    )


def read_group(region: Region, item: Element) -> Iterable[Resource]:
    is_listed = text(item, "groupName") != "default" or has_keep_tag(tags_of(item))
    return read_any_group(region, item) if is_listed else ()


def read_vpc(region: Region, item: Element) -> Iterator[Resource]:
    yield _build(
        region,
        item,
        id=required(item, "vpcId"),
        kind=ResourceKind.NETWORK,
        is_default=text(item, "isDefault") == "true",
        size=text(item, "cidrBlock"),
        original=text(item, "dhcpOptionsId"),
    )


def find_holder(region: Region, nic_id: str) -> str | None:
    """The NAT gateway or endpoint that a NIC belongs to. Empty if that is deleted; None if there is none."""
    holder = region.once(_list_nat_interfaces).get(nic_id)
    return region.once(_list_endpoint_interfaces).get(nic_id) if holder is None else holder


def delete_endpoint(region: Region, endpoint: Resource, along: Sequence[Resource]) -> None:
    region.delete("ec2:DeleteVpcEndpoints", endpoint.id, VpcEndpointIds=[endpoint.id])


def delete_route_table(region: Region, table: Resource, along: Sequence[Resource]) -> None:
    # No subnet uses it any more. What is left ties it to a gateway, or to a subnet that has just gone.
    for association in table.original if isinstance(table.original, tuple) else ():
        region.delete("ec2:DisassociateRouteTable", table.id, AssociationId=association)
    region.delete("ec2:DeleteRouteTable", table.id, RouteTableId=table.id)


def delete_internet_gateway(region: Region, gateway: Resource, along: Sequence[Resource]) -> None:
    if gateway.network:
        region.delete(
            "ec2:DetachInternetGateway", gateway.id, InternetGatewayId=gateway.id, VpcId=gateway.network
        )
    region.delete("ec2:DeleteInternetGateway", gateway.id, InternetGatewayId=gateway.id)


def delete_group(region: Region, group: Resource, along: Sequence[Resource]) -> None:
    """Revoke the rules by which the groups in `along` refer to it, and no others, and then delete it."""
    for other in along:
        with suppress(NotFoundError):
            for current in region.list_parsed(
                "ec2:DescribeSecurityGroups", "SecurityGroups", dict, GroupIds=[other.id]
            ):
                for direction, key in (("Ingress", "IpPermissions"), ("Egress", "IpPermissionsEgress")):
                    if rules := _rules_about(group.id, current.get(key, ())):
                        call = f"ec2:RevokeSecurityGroup{direction}"
                        region.delete(call, other.id, GroupId=other.id, IpPermissions=rules)
    region.delete("ec2:DeleteSecurityGroup", group.id, GroupId=group.id)


def delete_vpc(region: Region, vpc: Resource, along: Sequence[Resource]) -> None:
    """With it go the cluster's egress-only gateway and DHCP options, which are free and serve only it."""

    def is_the_clusters(item: Mapping[str, Any]) -> bool:
        marks = read_marks(tags_from_botocore(item.get("Tags", ())))
        return marks["clusters"] == vpc.clusters and not (marks["shared"] or marks["protection"])

    for gateway in region.list_parsed(
        "ec2:DescribeEgressOnlyInternetGateways", "EgressOnlyInternetGateways", dict
    ):
        gateway_id = gateway.get("EgressOnlyInternetGatewayId", "")
        if any(each.get("VpcId") == vpc.id for each in gateway.get("Attachments", ())):
            if not is_the_clusters(gateway):
                raise InUseError(f"network {vpc.id} is in use by {gateway_id}")
            region.delete(
                "ec2:DeleteEgressOnlyInternetGateway", gateway_id, EgressOnlyInternetGatewayId=gateway_id
            )
    filters = as_filters({"dhcp-options-id": [str(vpc.original)]})
    options = list(region.list_parsed("ec2:DescribeDhcpOptions", "DhcpOptions", dict, Filters=filters))
    region.delete("ec2:DeleteVpc", vpc.id, VpcId=vpc.id)
    if any(each.get("DhcpOptionsId") == vpc.original and is_the_clusters(each) for each in options):
        with suppress(InUseError):  # Another VPC has them too.
            region.delete("ec2:DeleteDhcpOptions", str(vpc.original), DhcpOptionsId=vpc.original)


def _build(
    region: Region, item: Element, *, name: str = "", owner: str = "", is_default: bool = False, **fields: Any
) -> Resource:
    if (account := text(item, "ownerId")) and account != region.identify()[1]:
        owner = f"the account {account}"
    marks = read_marks(tags_of(item), name=name, owner=owner)
    marks["role"] = Role.UNSPECIFIED  # A role tag here names whom it serves, and not what it is.
    marks["shared"] = marks["shared"] or is_default  # AWS made it, for the whole account.
    defaults: dict[str, Any] = {"network": sys.intern(text(item, "vpcId")), "charges": ()}
    return Resource(region=region.name, **(defaults | fields), **marks)


def _distinct(ids: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(sys.intern, filter(None, ids))))


def _is_main(table: Element) -> bool:
    return "true" in texts(table, "associationSet", "main")


def _gateways_of(table: Element) -> tuple[str, ...]:
    targets = (*texts(table, "routeSet", "gatewayId"), *texts(table, "routeSet", "natGatewayId"))
    return _distinct(each for each in targets if each.startswith(_GATEWAY_PREFIXES))


def _list_routing(region: Region) -> dict[str, tuple[str, ...]]:
    """The route table and gateways of each subnet. Under a VPC's ID are those of its other subnets."""

    def read(table: Element) -> Iterator[tuple[str, tuple[str, ...]]]:
        users, used = texts(table, "associationSet", "subnetId"), _gateways_of(table)
        if _is_main(table):
            users.append(required(table, "vpcId"))
        else:
            used = (required(table, "routeTableId"), *used)
        return ((user, used) for user in users)

    return dict(region.list_ec2("DescribeRouteTables", "routeTableSet", read, MaxResults=ROUTE_TABLE_PAGE))


def _list_nat_interfaces(region: Region) -> dict[str, str]:
    def read(item: Element) -> Iterator[tuple[str, str]]:
        holder = "" if text(item, "state") in ("deleted", "failed") else required(item, "natGatewayId")
        return ((nic, holder) for nic in texts(item, "natGatewayAddressSet", "networkInterfaceId"))

    return dict(region.list_ec2("DescribeNatGateways", "natGatewaySet", read, MaxResults=PAGE_SIZE))


def _list_endpoint_interfaces(region: Region) -> dict[str, str]:
    def read(item: Element) -> Iterator[tuple[str, str]]:
        return ((nic, required(item, "vpcEndpointId")) for nic in texts(item, "networkInterfaceIdSet"))

    return dict(region.list_ec2("DescribeVpcEndpoints", "vpcEndpointSet", read, MaxResults=PAGE_SIZE))


def _rules_about(group_id: str, rules: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """EC2 shows all sources of one port range as one rule. This cuts each rule down to the one group."""
    return [
        {key: rule[key] for key in ("IpProtocol", "FromPort", "ToPort") if key in rule}
        | {"UserIdGroupPairs": [pair]}
        for rule in rules
        for pair in rule.get("UserIdGroupPairs", ())
        if pair.get("GroupId") == group_id
    ]
