"""One resource of a cloud account, as an inventory lists it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from types import MappingProxyType

from mcm.driver.vms import PowerState, Protection

SWEEP_TAG = "mcm-safety-swept"
"""The tag or label by which a sweep remembers what it has marked for deletion, and when."""

HOURS_PER_MONTH = 730
"""Converts an hourly list price to a monthly one, as the clouds' own calculators do."""

GLOBAL = "global"
"""The `region` of a resource that has none."""

_NO_TAGS: Mapping[str, str] = MappingProxyType({})


class ResourceKind(StrEnum):
    """The kinds that mcm knows. A plugin names a kind of its own by a plain string of the same form."""

    VM = "vm"
    DISK = "disk"
    NIC = "nic"
    IP = "ip"
    """A reserved address that outlives its user. An ephemeral address is not a resource."""
    LOAD_BALANCER = "load-balancer"
    SNAPSHOT = "snapshot"
    TARGET_GROUP = "target-group"
    NAT_GATEWAY = "nat-gateway"
    VPC_ENDPOINT = "vpc-endpoint"
    SECURITY_GROUP = "security-group"
    SUBNET = "subnet"
    ROUTE_TABLE = "route-table"
    ROUTER = "router"
    INTERNET_GATEWAY = "internet-gateway"
    NETWORK = "network"


BASIC_KINDS = (
    ResourceKind.VM,
    ResourceKind.DISK,
    ResourceKind.NIC,
    ResourceKind.IP,
    ResourceKind.LOAD_BALANCER,
)
"""What an inventory lists unless it has `kinds`."""


class Role(StrEnum):
    """What a resource does for its cluster, as its own marks say."""

    UNSPECIFIED = ""
    WORKER = "worker"
    CONTROL_PLANE = "control-plane"
    """Also an API server's load balancer and address, and etcd's disks, if they are marked so."""
    BASTION = "bastion"
    VOLUME = "volume"
    """The disk of a PersistentVolume, made by a CSI driver or an in-tree provisioner. Outranks the others."""


@dataclass(frozen=True, slots=True)
class Charge:
    """One line of a resource's monthly bill: `quantity` times the list price of `item`."""

    item: str
    """With the resource's region and kind, this alone decides the price, in any account.

    It is the key in mcm's cache and in a user's price file, so keep it readable: `m5.large`, `m5.large/spot`,
    `gp3` (per GiB), `gp3/iops`, `Premium_LRS/P10` (per disk), `public`.
    """
    quantity: float = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource:
    """A resource as it was listed. mcm holds 150,000 at once, so share repeated strings (`sys.intern`)."""

    id: str
    """Unique in the account, and spelled exactly as in the `attached_to` and `parts` of other resources."""
    kind: str
    """A ResourceKind, or a kind of the plugin's own. Compare it with `==`."""
    region: str
    """As `list_regions` spells it, or GLOBAL. Never a zone."""
    name: str = ""
    """For people to read."""
    uid: str = ""
    """Tells a re-created resource from the earlier one of its `id`. For a VM, the same as `VM.uid`."""
    created: datetime | None = None
    """With a time zone."""
    size: str = ""
    """For reports: `m5.large`, `gp3 50 GiB`."""
    tags: Mapping[str, str] = field(default_factory=lambda: _NO_TAGS)
    """All its tags or labels, read-only, SWEEP_TAG among them."""

    clusters: tuple[str, ...] = ()
    """Every cluster that a mark names, `shared` marks included: sorted, each once, spelled as in the mark.

    Marks are those of Gardener, Cluster API, and Kubernetes' cloud controllers and CSI drivers; some are not
    tags. A mark must still be readable once the cluster's VMs are gone, so never copy one from a resource
    that this is attached to. mcm itself counts a VM's unmarked `parts` towards the VM's cluster.
    """
    shared: bool = False
    """Any of its marks says `shared`: the cluster uses it but does not own it."""
    managed_by: str = ""
    """`EKS`, `GKE` or `AKS`, if its marks show that the cloud itself runs the cluster."""
    abandoned_by: str = ""
    """mcm sets this, never a driver: the service of `managed_by` has answered that it has no such cluster."""
    role: Role = Role.UNSPECIFIED
    boot_disk: bool = False
    """For a disk: it is, or was made as, a VM's own boot or scratch disk. Every other disk counts as data."""
    aliases: tuple[str, ...] = ()
    """What else a PersistentVolume or a Service may call it: its IP addresses, DNS names and other IDs."""
    taggable: bool | None = None
    """Whether `set_sweep_tag` can mark it. Unless this says otherwise, only a VM can be marked."""
    network: str = ""
    """Its VPC or virtual network, spelled the same for all kinds; empty if its own listing does not show it.

    mcm fills the gaps from attachments, so a VM may leave this to its NICs.
    """

    attached_to: tuple[str, ...] = ()
    """The IDs of whatever still needs it. It can be deleted only once this is empty. Empty for a VM.

    For a disk, these are its VMs; for a NIC, its VM or load balancer; for an address, its NIC, VM or load
    balancer; for a load balancer, the VMs or NICs behind it, except those that no longer exist. Name anything
    else (a scale set, an IP target) by any ID of its own: mcm takes an ID that it has not
    listed for something that stays. If the cloud says "in use" but not by what, give `("unknown",)`. You may
    also give that for a load balancer without a cluster mark, to save requests.
    """
    uses: tuple[str, ...] = ()
    """The IDs of what it needs besides its `network`: subnets, security groups, gateways, target groups.

    It is deleted before them, and they stay if it stays. Give this where the cloud records the link on the
    user, and `attached_to` where it records it on what is used.
    """
    parts: tuple[str, ...] = ()
    """For a VM: the IDs of the disks, NICs and addresses that the cloud would delete along with it."""
    state: PowerState = PowerState.UNKNOWN
    """For a VM. STOPPED means that its compute is not billed: one that is off but still billed is RUNNING."""
    started: datetime | None = None
    """For a VM: when it was last started, if the cloud says. Neither a stop nor a new tag may change it."""
    stopped: datetime | None = None
    """For a stopped VM, in a cloud without `started`: when it came to a stop. No tag may change it."""
    provider_id: str = ""
    """For a VM: as a Machine spells it, and as this plugin's `Driver` lists it for such a cluster."""
    protection: Protection | None = None
    """KEEP_TAG, or DELETION_PROTECTION that is not mcm's own lock. Give what the listing shows."""
    owner: str = ""
    """Another manager that would replace or miss it, such as an Auto Scaling group or a cloud service.

    The marks of Gardener, Cluster API and Kubernetes do not make an owner here.
    """
    deleting: bool = False

    charges: tuple[Charge, ...] | None = None
    """What it costs while it runs. Empty if it is free, like a NIC; None if that is unknown.

    A VM's charges leave out its disks and addresses. mcm itself charges nothing for a STOPPED VM.
    """
    original: object = field(default=None, compare=False, repr=False)
    """Anything small and immutable that the driver wants back when mcm passes this resource to it."""

    @property
    def can_be_marked(self) -> bool:
        return self.kind == ResourceKind.VM if self.taggable is None else self.taggable
