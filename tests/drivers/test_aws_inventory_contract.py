import pytest

from mcm.driver import ResourceKind
from mcm.testing.contract.inventory import InventoryContract
from mcm.testing.moto_scene import Moto, start_moto
from mcm_aws.inventory.kinds import KINDS
from tests.support.clouds import ec2_network
from tests.support.clouds.ec2 import EC2, REGION
from tests.support.clouds.ec2_drivers import ambient_inventory, moto_client
from tests.support.clouds.ec2_xml import ec2_error


def tags_for(name, cluster):
    return {"Name": name} | ({f"kubernetes.io/cluster/{cluster}": "owned"} if cluster else {})


class TestOnTheEmulator(InventoryContract):
    page_size = 3
    kinds = tuple(KINDS)
    regions = (REGION,)

    @pytest.fixture
    def ec2(self):
        with EC2(page_size=self.page_size) as ec2:
            self.secrets = (ec2.key.id, ec2.key.secret)
            yield ec2

    @pytest.fixture
    def inventory(self, ec2, monkeypatch):
        return ambient_inventory(monkeypatch, ec2.ambient_env)

    @pytest.fixture
    def add_resource(self, ec2):
        def add(kind, name, *, cluster="", part_of=""):
            tags = tags_for(name, cluster)
            attachment = {"instance": part_of, "device": f"/dev/{name}", "delete_on_termination": True}
            return {
                ResourceKind.VM: lambda: ec2.add_instance(name, tags),
                ResourceKind.DISK: lambda: ec2.add_volume(tags, **attachment),
                ResourceKind.NIC: lambda: ec2.add_nic(tags),
                ResourceKind.IP: lambda: ec2.add_address(tags),
                ResourceKind.LOAD_BALANCER: lambda: ec2.add_load_balancer(name, tags),
                ResourceKind.TARGET_GROUP: lambda: ec2.add_target_group(name, tags),
                ResourceKind.SNAPSHOT: lambda: ec2.add(ec2_network.Snapshot, tags),
                ResourceKind.NAT_GATEWAY: lambda: ec2.add(ec2_network.NatGateway, tags),
                ResourceKind.VPC_ENDPOINT: lambda: ec2.add(ec2_network.Endpoint, tags),
                ResourceKind.SECURITY_GROUP: lambda: ec2.add(ec2_network.SecurityGroup, tags),
                ResourceKind.SUBNET: lambda: ec2.add(ec2_network.Subnet, tags),
                ResourceKind.ROUTE_TABLE: lambda: ec2.add(ec2_network.RouteTable, tags),
                ResourceKind.INTERNET_GATEWAY: lambda: ec2.add(ec2_network.InternetGateway, tags),
                ResourceKind.NETWORK: lambda: ec2.add(ec2_network.Network, tags),
            }[kind]().id

        return add

    @pytest.fixture
    def set_tag(self, ec2):
        return lambda id, key, value: ec2.update(id, tags=ec2.get(id).tags | {key: value})

    @pytest.fixture
    def break_cloud(self, ec2):
        return lambda: ec2.fail(ec2_error(401, "AuthFailure", "\n".join(self.secrets)), times=None)


@pytest.fixture(scope="module")
def moto():
    with start_moto() as server:
        yield {service: moto_client(service, server.url) for service in ("ec2", "elb", "elbv2")}


class TestOnMoto(InventoryContract):
    """The basic kinds. The sweep of whole clusters tries the others on moto."""

    page_size = 1
    regions = (REGION,)
    test_lists_nothing_of_a_kind_that_the_cloud_lacks = None  # Each region has a default VPC.

    @pytest.fixture
    def inventory(self, moto, monkeypatch):
        url = moto["ec2"].meta.endpoint_url
        Moto(url).reset()
        keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        return ambient_inventory(monkeypatch, {"AWS_ENDPOINT_URL": url} | keys)

    @pytest.fixture
    def add_resource(self, moto, inventory):
        ec2 = moto["ec2"]

        def add(kind, name, *, cluster="", part_of=""):
            tags = [{"Key": key, "Value": value} for key, value in tags_for(name, cluster).items()]
            subnets = [each["SubnetId"] for each in ec2.describe_subnets()["Subnets"]]
            if kind is ResourceKind.LOAD_BALANCER and name.endswith("0"):
                listener = {"Protocol": "TCP", "LoadBalancerPort": 443, "InstancePort": 30443}
                moto["elb"].create_load_balancer(
                    LoadBalancerName=name, Listeners=[listener], Subnets=subnets[:1], Tags=tags
                )
                return f"arn:aws:elasticloadbalancing:{REGION}:{inventory.account_id()}:loadbalancer/{name}"
            if kind is ResourceKind.LOAD_BALANCER:
                reply = moto["elbv2"].create_load_balancer(Name=name, Subnets=subnets[:2], Tags=tags)
                return reply["LoadBalancers"][0]["LoadBalancerArn"]
            if kind is ResourceKind.VM:
                made = ec2.run_instances(
                    ImageId="ami-12c6146b", InstanceType="m5.large", MinCount=1, MaxCount=1
                )
                resource_id = made["Instances"][0]["InstanceId"]
            elif kind is ResourceKind.DISK:
                resource_id = ec2.create_volume(AvailabilityZone=f"{REGION}a", Size=8)["VolumeId"]
            elif kind is ResourceKind.NIC:
                made = ec2.create_network_interface(SubnetId=subnets[0])
                resource_id = made["NetworkInterface"]["NetworkInterfaceId"]
            else:
                resource_id = ec2.allocate_address(Domain="vpc")["AllocationId"]
            ec2.create_tags(Resources=[resource_id], Tags=tags)
            if part_of:
                ec2.attach_volume(VolumeId=resource_id, InstanceId=part_of, Device=f"/dev/{name}")
                mapping = {"DeviceName": f"/dev/{name}", "Ebs": {"DeleteOnTermination": True}}
                ec2.modify_instance_attribute(InstanceId=part_of, BlockDeviceMappings=[mapping])
            return resource_id

        return add

    @pytest.fixture
    def set_tag(self, moto):
        return lambda id, key, value: moto["ec2"].create_tags(
            Resources=[id], Tags=[{"Key": key, "Value": value}]
        )

    @pytest.fixture
    def break_cloud(self, monkeypatch):
        """moto takes any key, so the endpoint moves to an EC2 that does not know ours."""
        with EC2() as stranger:
            yield lambda: monkeypatch.setenv("AWS_ENDPOINT_URL", stranger.url)
