"""Builds whole clusters on moto, with the parts and tags that Cluster API and Gardener give them."""

from tests.support.clouds.ec2 import REGION, cluster_api_tags, gardener_tags
from tests.support.clouds.ec2_drivers import moto_client

_CLUSTER_API = "sigs.k8s.io/cluster-api-provider-aws"
_ZONE = f"{REGION}a"
_ANYWHERE = "0.0.0.0/0"


def _pairs(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def _tagged(tags, *resource_types):
    return {"TagSpecifications": [{"ResourceType": each, "Tags": _pairs(tags)} for each in resource_types]}


class MotoAccount:
    def __init__(self, url):
        self.ec2, self.elb, self.elbv2 = (moto_client(name, url) for name in ("ec2", "elb", "elbv2"))

    def add_cluster_api_cluster(self, name):
        """A cluster in a VPC of its own, with a control plane, a bastion, a worker and a Service."""

        def owned(role):
            return {f"{_CLUSTER_API}/cluster/{name}": "owned", f"{_CLUSTER_API}/role": role}

        kubernetes = {f"kubernetes.io/cluster/{name}": "owned"}
        vpc, gateway = self.add_vpc("10.1.0.0/16", owned("common"))
        public = self._add_subnet(
            vpc, "10.1.0.0/24", owned("public") | kubernetes | {"kubernetes.io/role/elb": "1"}
        )
        private = self._add_subnet(vpc, "10.1.1.0/24", owned("private") | kubernetes)
        self._add_table(vpc, [public], owned("common") | kubernetes, GatewayId=gateway)
        nat = self._add_nat_gateway(public, owned("common"))
        table = self._add_table(vpc, [private], owned("common") | kubernetes, NatGatewayId=nat)
        self._add_endpoint(vpc, table, owned("common"))

        roles = ("bastion", "apiserver-lb", "lb", "controlplane", "node")
        groups = {role: self._add_group(vpc, f"{name}-{role}", owned(role)) for role in roles}
        self._admit(
            groups["controlplane"],
            groups["bastion"],
            groups["apiserver-lb"],
            groups["controlplane"],
            groups["node"],
        )
        self._admit(groups["node"], groups["bastion"], groups["controlplane"], groups["node"])

        self._launch(public, groups["bastion"], owned("bastion") | {"Name": f"{name}-bastion"})
        control_plane, worker = (
            self._launch(
                private,
                group,
                cluster_api_tags(name, f"default/{name}-{role}", role) | {"Name": f"{name}-{role}"},
            )
            for role, group in (("control-plane", groups["controlplane"]), ("node", groups["node"]))
        )
        self._add_classic_balancer(
            f"{name}-apiserver", public, groups["apiserver-lb"], control_plane, owned("apiserver")
        )
        self._add_network_balancer(f"{name}-web", vpc, public, worker, kubernetes)
        self._add_persistent_volume(worker, kubernetes)

    def add_shoot(self, name, number, shared_vpc=None):
        """A shoot with a worker and a Service. It has its own VPC, or one that `add_vpc` made."""
        tags = {f"kubernetes.io/cluster/{name}": "owned", "Name": name}
        vpc, gateway = shared_vpc or self.add_vpc("10.250.0.0/16", tags)
        if not shared_vpc:
            servers = [{"Key": "domain-name-servers", "Values": ["AmazonProvidedDNS"]}]
            options = self.ec2.create_dhcp_options(
                DhcpConfigurations=servers, **_tagged(tags, "dhcp-options")
            )
            self.ec2.associate_dhcp_options(DhcpOptionsId=options["DhcpOptions"]["DhcpOptionsId"], VpcId=vpc)
            self.ec2.create_egress_only_internet_gateway(
                VpcId=vpc, **_tagged(tags, "egress-only-internet-gateway")
            )
        nodes, internal, public = (
            self._add_subnet(vpc, f"10.250.{3 * number + index}.0/24", tags | role)
            for index, role in enumerate(
                ({}, {"kubernetes.io/role/internal-elb": "1"}, {"kubernetes.io/role/elb": "1"})
            )
        )
        self._add_table(vpc, [public], tags, GatewayId=gateway)
        table = self._add_table(
            vpc, [nodes, internal], tags, NatGatewayId=self._add_nat_gateway(public, tags)
        )
        self._add_endpoint(vpc, table, tags)

        group, for_service = (self._add_group(vpc, f"{name}-{each}", tags) for each in ("nodes", "elb"))
        self._admit(group, group, for_service)
        worker = self._launch(nodes, group, gardener_tags(name) | {"Name": f"{name}-worker"})
        self._add_classic_balancer(f"a{number:031}", public, for_service, worker, tags)
        self._add_persistent_volume(worker, tags)

    def add_vpc(self, cidr, tags):
        """The IDs of a new VPC and of its internet gateway."""
        vpc = self.ec2.create_vpc(CidrBlock=cidr, **_tagged(tags, "vpc"))["Vpc"]["VpcId"]
        made = self.ec2.create_internet_gateway(**_tagged(tags, "internet-gateway"))
        gateway = made["InternetGateway"]["InternetGatewayId"]
        self.ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
        return vpc, gateway

    def describe(self):
        """All that the account holds, by ID, as the stock SDK describes it."""
        ec2 = self.ec2
        instances = [
            each for group in ec2.describe_instances()["Reservations"] for each in group["Instances"]
        ]
        lists = {
            "InstanceId": instances,
            "VolumeId": ec2.describe_volumes()["Volumes"],
            "SnapshotId": ec2.describe_snapshots(OwnerIds=["self"])["Snapshots"],
            "NetworkInterfaceId": ec2.describe_network_interfaces()["NetworkInterfaces"],
            "AllocationId": ec2.describe_addresses()["Addresses"],
            "NatGatewayId": ec2.describe_nat_gateways()["NatGateways"],
            "VpcEndpointId": ec2.describe_vpc_endpoints()["VpcEndpoints"],
            "GroupId": ec2.describe_security_groups()["SecurityGroups"],
            "SubnetId": ec2.describe_subnets()["Subnets"],
            "RouteTableId": ec2.describe_route_tables()["RouteTables"],
            "InternetGatewayId": ec2.describe_internet_gateways()["InternetGateways"],
            "EgressOnlyInternetGatewayId": ec2.describe_egress_only_internet_gateways()[
                "EgressOnlyInternetGateways"
            ],
            "DhcpOptionsId": ec2.describe_dhcp_options()["DhcpOptions"],
            "VpcId": ec2.describe_vpcs()["Vpcs"],
            "LoadBalancerName": self.elb.describe_load_balancers()["LoadBalancerDescriptions"],
            "LoadBalancerArn": self.elbv2.describe_load_balancers()["LoadBalancers"],
            "TargetGroupArn": self.elbv2.describe_target_groups()["TargetGroups"],
        }
        found = {each[key]: each for key, items in lists.items() for each in items}
        gone = {id for id, each in found.items() if _state(each) in ("deleted", "terminated")}
        # AWS removes a NAT gateway's interface with it, and moto does not.
        addresses = (each for id in gone for each in found[id].get("NatGatewayAddresses", ()))
        gone |= {each["NetworkInterfaceId"] for each in addresses}
        return {id: each for id, each in found.items() if id not in gone}

    def _add_subnet(self, vpc, cidr, tags):
        made = self.ec2.create_subnet(
            VpcId=vpc, CidrBlock=cidr, AvailabilityZone=_ZONE, **_tagged(tags, "subnet")
        )
        return made["Subnet"]["SubnetId"]

    def _add_table(self, vpc, subnets, tags, **target):
        table = self.ec2.create_route_table(VpcId=vpc, **_tagged(tags, "route-table"))["RouteTable"][
            "RouteTableId"
        ]
        self.ec2.create_route(RouteTableId=table, DestinationCidrBlock=_ANYWHERE, **target)
        for subnet in subnets:
            self.ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        return table

    def _add_nat_gateway(self, subnet, tags):
        address = self.ec2.allocate_address(Domain="vpc", **_tagged(tags, "elastic-ip"))["AllocationId"]
        made = self.ec2.create_nat_gateway(
            SubnetId=subnet, AllocationId=address, **_tagged(tags, "natgateway")
        )
        return made["NatGateway"]["NatGatewayId"]

    def _add_endpoint(self, vpc, table, tags):
        self.ec2.create_vpc_endpoint(
            VpcId=vpc,
            VpcEndpointType="Gateway",
            ServiceName=f"com.amazonaws.{REGION}.s3",
            RouteTableIds=[table],
            **_tagged(tags, "vpc-endpoint"),
        )

    def _add_group(self, vpc, name, tags):
        tagging = _tagged(tags, "security-group")
        return self.ec2.create_security_group(VpcId=vpc, GroupName=name, Description=name, **tagging)[
            "GroupId"
        ]

    def _admit(self, group, *sources):
        pairs = [{"GroupId": each} for each in sources]
        rule = {"IpProtocol": "tcp", "FromPort": 443, "ToPort": 443, "UserIdGroupPairs": pairs}
        self.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[rule])

    def _launch(self, subnet, group, tags):
        root = {
            "DeviceName": "/dev/sda1",
            "Ebs": {"VolumeSize": 50, "VolumeType": "gp3", "DeleteOnTermination": True},
        }
        [instance] = self.ec2.run_instances(
            ImageId="ami-12c6146b",
            InstanceType="m5.large",
            MinCount=1,
            MaxCount=1,
            BlockDeviceMappings=[root],
            NetworkInterfaces=[
                {"DeviceIndex": 0, "SubnetId": subnet, "Groups": [group], "DeleteOnTermination": True}
            ],
            **_tagged(tags, "instance", "volume", "network-interface"),
        )["Instances"]
        return instance["InstanceId"]

    def _add_classic_balancer(self, name, subnet, group, instance, tags):
        listener = {"Protocol": "TCP", "LoadBalancerPort": 443, "InstancePort": 6443}
        self.elb.create_load_balancer(
            LoadBalancerName=name,
            Listeners=[listener],
            Subnets=[subnet],
            SecurityGroups=[group],
            Tags=_pairs(tags),
        )
        self.elb.register_instances_with_load_balancer(
            LoadBalancerName=name, Instances=[{"InstanceId": instance}]
        )

    def _add_network_balancer(self, name, vpc, subnet, instance, tags):
        elbv2, port = self.elbv2, {"Protocol": "TCP", "Port": 443}
        made = elbv2.create_load_balancer(Name=name, Type="network", Subnets=[subnet], Tags=_pairs(tags))
        [group] = elbv2.create_target_group(Name=name, VpcId=vpc, Tags=_pairs(tags), **port)["TargetGroups"]
        elbv2.register_targets(TargetGroupArn=group["TargetGroupArn"], Targets=[{"Id": instance}])
        forward = {"Type": "forward", "TargetGroupArn": group["TargetGroupArn"]}
        elbv2.create_listener(
            LoadBalancerArn=made["LoadBalancers"][0]["LoadBalancerArn"], DefaultActions=[forward], **port
        )

    def _add_persistent_volume(self, instance, tags):
        """A CSI volume that is attached, and a snapshot of it."""
        tagging = _tagged(tags | {"CSIVolumeName": "pvc-1", "ebs.csi.aws.com/cluster": "true"}, "volume")
        volume = self.ec2.create_volume(AvailabilityZone=_ZONE, Size=100, VolumeType="gp3", **tagging)[
            "VolumeId"
        ]
        self.ec2.attach_volume(VolumeId=volume, InstanceId=instance, Device="/dev/xvdaa")
        self.ec2.create_snapshot(
            VolumeId=volume, **_tagged(tags | {"CSIVolumeSnapshotName": "daily"}, "snapshot")
        )


def _state(item):
    state = item.get("State")
    return state.get("Name") if isinstance(state, dict) else state
