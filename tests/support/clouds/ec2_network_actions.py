"""The emulator's EC2 actions about snapshots and networks. Each method serves the action of its name."""

from tests.support.clouds.ec2_actions import ApiError, EC2Actions
from tests.support.clouds.ec2_network import (
    PARTS,
    Endpoint,
    InternetGateway,
    NatGateway,
    Network,
    RouteTable,
    SecurityGroup,
    Snapshot,
    Subnet,
    item_list,
)
from tests.support.clouds.ec2_resources import NIC


class NetworkActions(EC2Actions):
    def describe_snapshots(self):
        assert self.form.get("Owner.1") == "self" or "SnapshotId.1" in self.form, "that lists all public ones"
        return self._describe(Snapshot, "SnapshotId", "snapshotSet")

    def describe_images(self):
        images = (
            f"<imageId>{each.image}</imageId>"
            + item_list("blockDeviceMapping", [f"<ebs><snapshotId>{each.id}</snapshotId></ebs>"])
            for each in self.local(Snapshot)
            if each.image
        )
        return self._reply(item_list("imagesSet", images))

    def describe_vpcs(self):
        return self._describe(Network, "VpcId", "vpcSet")

    def describe_subnets(self):
        return self._describe(Subnet, "SubnetId", "subnetSet")

    def describe_route_tables(self):
        if int(self.form.get("MaxResults", 5)) > 100:
            raise ApiError("InvalidParameterValue", "maxResults must be between 5 and 100")
        return self._describe(RouteTable, "RouteTableId", "routeTableSet")

    def describe_security_groups(self):
        return self._describe(SecurityGroup, "GroupId", "securityGroupInfo")

    def describe_internet_gateways(self):
        return self._describe(InternetGateway, "InternetGatewayId", "internetGatewaySet")

    def describe_nat_gateways(self):
        return self._describe(NatGateway, "NatGatewayId", "natGatewaySet")

    def describe_vpc_endpoints(self):
        return self._describe(Endpoint, "VpcEndpointId", "vpcEndpointSet")

    def describe_egress_only_internet_gateways(self):
        return self._reply("<egressOnlyInternetGatewaySet/>")

    def describe_dhcp_options(self):
        return self._reply("<dhcpOptionsSet/>")

    def delete_snapshot(self):
        snapshot = self._find(Snapshot, self.form["SnapshotId"])
        return self._delete(snapshot, snapshot.image and "InvalidSnapshot.InUse")

    def delete_vpc(self):
        network = self._find(Network, self.form["VpcId"])
        reply = self._delete_unless_needed(network)
        for each in (*self.local(RouteTable), *self.local(SecurityGroup)):
            if each.vpc == network.id:
                self.cloud.forget(each.id)
        return reply

    def delete_subnet(self):
        subnet = self._find(Subnet, self.form["SubnetId"])
        reply = self._delete_unless_needed(subnet)
        for table in self.local(RouteTable):
            self.cloud.update(table.id, subnets=_without(table.subnets, subnet.id))
        return reply

    def delete_route_table(self):
        table = self._find(RouteTable, self.form["RouteTableId"])
        return self._delete(table, (table.main or table.subnets) and "DependencyViolation")

    def disassociate_route_table(self):
        subnet = self.form["AssociationId"].replace("rtbassoc", "subnet")
        for table in self.local(RouteTable):
            self.cloud.update(table.id, subnets=_without(table.subnets, subnet))
        return self._reply()

    def delete_security_group(self):
        group = self._find(SecurityGroup, self.form["GroupId"])
        if group.default:
            raise ApiError("CannotDelete", "A default group cannot be deleted by a user")
        return self._delete_unless_needed(group)

    def revoke_security_group_ingress(self, direction="ingress"):
        assert "IpPermissions.1.IpRanges.1.CidrIp" not in self.form, "that revokes a range of addresses too"
        group = self._find(SecurityGroup, self.form["GroupId"])
        revoked = self.numbered("IpPermissions.{}.Groups.1.GroupId")
        self.cloud.update(group.id, **{direction: _without(getattr(group, direction), *revoked)})
        return self._reply()

    def revoke_security_group_egress(self):
        return self.revoke_security_group_ingress("egress")

    def detach_internet_gateway(self):
        gateway = self._find(InternetGateway, self.form["InternetGatewayId"])
        if gateway.vpc != self.form["VpcId"]:
            raise ApiError("Gateway.NotAttached")
        self.cloud.update(gateway.id, vpc="")
        return self._reply()

    def delete_internet_gateway(self):
        gateway = self._find(InternetGateway, self.form["InternetGatewayId"])
        return self._delete(gateway, gateway.vpc and "DependencyViolation")

    def delete_nat_gateway(self):
        """EC2 deletes one that routes still lead to, and shows it as deleted for an hour."""
        gateway = self.cloud.update(self._find(NatGateway, self.form["NatGatewayId"]).id, state="deleted")
        if self.cloud.get(gateway.nic):
            self.cloud.forget(gateway.nic)
        return self._reply(f"<natGatewayId>{gateway.id}</natGatewayId>")

    def delete_vpc_endpoints(self):
        endpoint = self._find(Endpoint, self.form["VpcEndpointId.1"])
        for each in (*endpoint.nics, endpoint.id):
            self.cloud.forget(each)
        return self._reply("<unsuccessful/>")

    def _delete_unless_needed(self, record):
        others = (each for kind in (NIC, *PARTS) for each in self.local(kind) if each.id != record.id)
        return self._delete(record, any(record.id in each.needs for each in others) and "DependencyViolation")


def _without(ids, *removed):
    return tuple(each for each in ids if each not in removed)
