"""What the AWS emulator holds. Records are frozen: change one with `EC2.update`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

ACCOUNT = "111111111111"
REGION = "eu-west-1"
VPC = "vpc-0f1e2d3c4b5a69788"
SUBNET = "subnet-0a1b2c3d4e5f60718"
GROUP = "sg-0123456789abcdef0"


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    id: str
    tags: dict
    account: str = ACCOUNT
    region: str = REGION
    created: datetime = datetime(2024, 5, 1, 12, tzinfo=UTC)

    @property
    def name(self):
        return self.tags.get("Name", "")

    @property
    def zone(self):
        return f"{self.region}a"


@dataclass(frozen=True, slots=True, kw_only=True)
class Instance(Record):
    private_ip: str
    state: str = "running"
    type: str = "m5.large"
    vpc: str = VPC
    subnet: str = SUBNET
    group: str = GROUP
    started: datetime | None = None
    """The latest start, if it was ever stopped."""
    termination_protection: bool = False
    stop_protection: bool = False
    spot: str = ""
    """The type of its Spot request: one-time, persistent, or cancelled (once persistent)."""
    root_device: str = "ebs"
    """ebs or instance-store."""
    windows: bool = False
    operator: str = ""
    """The AWS service that manages it."""

    @property
    def private_dns_name(self):
        return f"ip-{self.private_ip.replace('.', '-')}.{self.region}.compute.internal"

    @property
    def provider_id(self):
        """As on a Gardener Machine."""
        return f"aws:///{self.region}/{self.id}"

    @property
    def node_provider_id(self):
        """As on a Node or a Cluster API Machine."""
        return f"aws:///{self.zone}/{self.id}"

    @property
    def root_volume_id(self):
        return f"vol-{self.id[2:]}"

    @property
    def nic_id(self):
        return f"eni-{self.id[2:]}"

    def launch_parts(self):
        """The root volume and the first network interface. Both providers give them the instance's tags."""
        same = {"tags": self.tags, "account": self.account, "region": self.region, "created": self.created}
        same |= {"instance": self.id, "delete_on_termination": True}
        nic = NIC(
            id=self.nic_id,
            private_ip=self.private_ip,
            vpc=self.vpc,
            subnet=self.subnet,
            group=self.group,
            **same,
        )
        root = Volume(id=self.root_volume_id, device="/dev/xvda", **same)
        return [root, nic] if self.root_device == "ebs" else [nic]


@dataclass(frozen=True, slots=True, kw_only=True)
class Volume(Record):
    type: str = "gp3"
    size: int = 50
    iops: int = 3000
    throughput: int = 125
    instance: str = ""
    """The ID of the instance that it is attached to."""
    device: str = "/dev/xvdf"
    delete_on_termination: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class NIC(Record):
    private_ip: str
    vpc: str = VPC
    subnet: str = SUBNET
    group: str = GROUP
    prefix: str = ""
    """A delegated IPv4 prefix, such as 10.9.0.16/28."""
    instance: str = ""
    delete_on_termination: bool = False
    description: str = ""
    requester: str = ""
    """The AWS service that made it and holds it, such as amazon-elb."""

    @property
    def needs(self):
        return self.subnet, self.group


@dataclass(frozen=True, slots=True, kw_only=True)
class Address(Record):
    public_ip: str
    nic: str = ""
    pool: str = "amazon"
    carrier_zone: str = ""
    """The Wavelength Zone of a carrier address."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadBalancer(Record):
    """Its `id` is its ARN."""

    name: str = ""
    type: str = "network"
    """classic, network or application."""
    vpc: str = VPC
    dns_name: str
    instances: tuple = ()
    """The instances registered with a classic one. Terminated ones stay on this list."""
    deletion_protection: bool = False

    @property
    def nic_description(self):
        return f"ELB {self.id.partition(':loadbalancer/')[2]}"


@dataclass(frozen=True, slots=True, kw_only=True)
class TargetGroup(Record):
    """Its `id` is its ARN."""

    balancer: str = ""
    type: str = "instance"
    """instance or ip."""
    vpc: str = VPC
    targets: dict = field(default_factory=dict)
    """The health of each instance ID or address."""
