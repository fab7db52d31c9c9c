"""The AWS emulator's snapshots and network parts. Each record renders its own fields as EC2 does."""

from dataclasses import dataclass

from tests.support.clouds.ec2_resources import SUBNET, VPC, Record
from tests.support.clouds.ec2_xml import flag, tag_set, timestamp


def element(name, content):
    return f"<{name}>{content}</{name}>" if content else ""


def item_list(name, items):
    return f"<{name}>{''.join(f'<item>{each}</item>' for each in items)}</{name}>"


@dataclass(frozen=True, slots=True, kw_only=True)
class Part(Record):
    vpc: str = VPC

    @property
    def needs(self):
        """The IDs of what EC2 refuses to delete while this exists."""
        return (self.vpc,)

    def render(self):
        return f"<item>{self.fields()}{tag_set(self)}</item>".encode()

    def owned(self):
        return f"<vpcId>{self.vpc}</vpcId><ownerId>{self.account}</ownerId>"


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot(Part):
    prefix, not_found = "snap", "InvalidSnapshot"
    vpc: str = ""
    size: int = 100
    full_bytes: int = 0
    tier: str = "standard"
    image: str = ""
    """The image that it backs."""

    def fields(self):
        return (
            f"<snapshotId>{self.id}</snapshotId><volumeId>vol-ffffffff</volumeId><status>completed</status>"
            f"<startTime>{timestamp(self.created)}</startTime><ownerId>{self.account}</ownerId>"
            f"<volumeSize>{self.size}</volumeSize><description/><storageTier>{self.tier}</storageTier>"
            f"{element('fullSnapshotSizeInBytes', self.full_bytes)}"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Network(Part):
    prefix, not_found = "vpc", "InvalidVpcID"
    vpc: str = ""
    default: bool = False

    def fields(self):
        return (
            f"<vpcId>{self.id}</vpcId><ownerId>{self.account}</ownerId><state>available</state>"
            f"<cidrBlock>10.0.0.0/8</cidrBlock><dhcpOptionsId>default</dhcpOptionsId>"
            f"<isDefault>{flag(self.default)}</isDefault>"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Subnet(Part):
    prefix, not_found = "subnet", "InvalidSubnetID"
    shared_by: str = ""
    """The account that owns it, if that is another."""

    def fields(self):
        return (
            f"<subnetId>{self.id}</subnetId><vpcId>{self.vpc}</vpcId><state>available</state>"
            f"<ownerId>{self.shared_by or self.account}</ownerId><cidrBlock>10.0.0.0/19</cidrBlock>"
            f"<availabilityZone>{self.zone}</availabilityZone><defaultForAz>false</defaultForAz>"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class RouteTable(Part):
    prefix, not_found = "rtb", "InvalidRouteTableID"
    main: bool = False
    subnets: tuple = ()
    gateways: tuple = ()

    @property
    def needs(self):
        return () if self.main else (self.vpc,)

    def fields(self):
        targets = (
            element("natGatewayId" if each[:3] == "nat" else "gatewayId", each)
            for each in ("local", *self.gateways)
        )
        associations = [
            f"<routeTableAssociationId>rtbassoc-{each[7:]}</routeTableAssociationId><subnetId>{each}</subnetId>"
            "<main>false</main>"
            for each in self.subnets
        ]
        return (
            f"<routeTableId>{self.id}</routeTableId>{self.owned()}{item_list('routeSet', targets)}"
            f"{item_list('associationSet', associations + ['<main>true</main>'] * self.main)}"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class SecurityGroup(Part):
    prefix, not_found = "sg", "InvalidGroup"
    default: bool = False
    ingress: tuple = ()
    """The groups that its inbound rule admits, beside a range of addresses."""
    egress: tuple = ()

    @property
    def needs(self):
        return (*(() if self.default else (self.vpc,)), *self.ingress, *self.egress)

    def fields(self):
        def rule(groups):
            return [
                "<ipProtocol>tcp</ipProtocol><fromPort>443</fromPort><toPort>443</toPort>"
                + item_list(
                    "groups", (f"<userId>{self.account}</userId><groupId>{each}</groupId>" for each in groups)
                )
                + item_list("ipRanges", ["<cidrIp>10.0.0.0/8</cidrIp>"])
            ]

        return (
            f"<groupId>{self.id}</groupId><groupName>{'default' if self.default else 'nodes'}</groupName>"
            f"{self.owned()}{item_list('ipPermissions', rule(self.ingress))}"
            f"{item_list('ipPermissionsEgress', rule(self.egress))}"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class InternetGateway(Part):
    prefix, not_found = "igw", "InvalidInternetGatewayID"

    def fields(self):
        attachments = [f"<vpcId>{self.vpc}</vpcId><state>available</state>"] if self.vpc else []
        return (
            f"<internetGatewayId>{self.id}</internetGatewayId><ownerId>{self.account}</ownerId>"
            f"{item_list('attachmentSet', attachments)}"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class NatGateway(Part):
    prefix, not_found = "nat", "NatGateway"
    state: str = "available"
    subnet: str = SUBNET
    address: str = ""
    nic: str = ""

    @property
    def needs(self):
        return () if self.state == "deleted" else (self.vpc, self.subnet)

    def fields(self):
        address = element("allocationId", self.address) + element("networkInterfaceId", self.nic)
        return (
            f"<natGatewayId>{self.id}</natGatewayId><vpcId>{self.vpc}</vpcId><state>{self.state}</state>"
            f"<subnetId>{self.subnet}</subnetId><createTime>{timestamp(self.created)}</createTime>"
            f"{item_list('natGatewayAddressSet', [address])}<connectivityType>public</connectivityType>"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint(Part):
    prefix, not_found = "vpce", "InvalidVpcEndpointId"
    type: str = "Gateway"
    tables: tuple = ()
    subnets: tuple = ()
    nics: tuple = ()

    def fields(self):
        return (
            f"<vpcEndpointId>{self.id}</vpcEndpointId><vpcEndpointType>{self.type}</vpcEndpointType>"
            f"{self.owned()}<serviceName>com.amazonaws.{self.region}.s3</serviceName><state>available</state>"
            f"{item_list('routeTableIdSet', self.tables)}{item_list('subnetIdSet', self.subnets)}<groupSet/>"
            f"{item_list('networkInterfaceIdSet', self.nics)}<requesterManaged>false</requesterManaged>"
            f"<creationTimestamp>{timestamp(self.created)}</creationTimestamp>"
        )


PARTS = (Snapshot, Network, Subnet, RouteTable, SecurityGroup, InternetGateway, NatGateway, Endpoint)
