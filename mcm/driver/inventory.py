"""Optional: what a whole cloud account holds, what it costs, and how to remove what a cluster left.

`mcm audit` lists and prices through `Inventory`. `mcm sweep --cluster` also acts through it. The driver
reports facts and takes the last look; mcm groups the resources and decides what may go.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from types import MappingProxyType
from typing import Protocol, runtime_checkable

from mcm.driver.errors import InUseError, RefusedError
from mcm.driver.vms import KEEP_TAG, PowerState, Protection

SWEEP_TAG = "mcm-safety-swept"
"""The tag or label by which a sweep remembers which VMs its first run saw, and when it stopped them."""

HOURS_PER_MONTH = 730
"""Converts an hourly list price to a monthly one, as the clouds' own calculators do."""

GLOBAL = "global"
"""The `region` of a resource that has none."""

_NO_TAGS: Mapping[str, str] = MappingProxyType({})


class ResourceKind(StrEnum):
    VM = "vm"
    DISK = "disk"
    NIC = "nic"
    IP = "ip"
    """A reserved address that outlives its user. An ephemeral address is not a resource."""
    LOAD_BALANCER = "load-balancer"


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
    kind: ResourceKind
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
    role: Role = Role.UNSPECIFIED
    network: str = ""
    """Its VPC or virtual network, spelled the same for all kinds; empty if its own listing does not show it.

    mcm fills the gaps from attachments, so a VM may leave this to its NICs.
    """

    attached_to: tuple[str, ...] = ()
    """The IDs of whatever still needs it. It can be deleted only once this is empty. Empty for a VM.

    For a disk, these are its VMs; for a NIC, its VM or load balancer; for an address, its NIC, VM or load
    balancer; for a load balancer, the VMs or NICs behind it, except those that no longer exist. Name anything
    else (a NAT gateway, a scale set, an IP target) by any ID of its own: mcm takes an ID that it has not
    listed for something that stays. If the cloud says "in use" but not by what, give `("unknown",)`. You may
    also give that for a load balancer without a cluster mark, to save requests.
    """
    parts: tuple[str, ...] = ()
    """For a VM: the IDs of the disks, NICs and addresses that the cloud would delete along with it."""
    state: PowerState = PowerState.UNKNOWN
    """For a VM. STOPPED means that its compute is not billed: one that is off but still billed is RUNNING."""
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
    """What it costs while it runs. Empty if it is free, like a NIC; None if unknown, like a load balancer.

    A VM's charges leave out its disks and addresses. mcm itself charges nothing for a STOPPED VM.
    """
    original: object = field(default=None, compare=False, repr=False)
    """Anything small and immutable that the driver wants back when mcm passes this resource to it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UnreachableRegion:
    """Part of an account-wide listing is missing. mcm reports it as an error, and shows the rest."""

    region: str
    """For a zone, give its region. Empty if the cloud does not say where."""
    cause: str


@runtime_checkable
class Inventory(Protocol):
    """One cloud account, reached with the SDK's usual credentials. Used from dozens of threads at once.

    Every failure is a DriverError of one line, without secrets. Retry a throttled page as the SDK does; when
    ThrottledError reaches mcm, it waits and repeats the whole call. Page with `paginate`.

    The last four members change something. Each reads the resource afresh, checks it as its docstring says,
    and calls `confirm_deletion()` before its first write. A resource with the same `id` and another `uid`
    counts as gone. None of them sleeps to retry.
    """

    @property
    def lists_by_region(self) -> bool:
        """Whether `list_resources` takes a region (AWS), or lists the whole account at once (GCP, Azure)."""

    def account_id(self) -> str:
        """The account number, project ID or subscription ID, as in `Location.account`. May ask the cloud."""

    def list_regions(self) -> Sequence[str]:
        """The regions enabled for the account. Without `lists_by_region`, only asked to check `--region`."""

    def list_resources(self, kind: ResourceKind, region: str) -> Iterable[Resource | UnreachableRegion]:
        """Every resource of one kind, marked or not, except terminated ones that the cloud still shows.

        `region` is empty unless `lists_by_region`; it may be a user's input, so check it before it becomes
        part of a URL. A kind that the cloud lacks is an empty list. Never end early without raising, or
        yielding an UnreachableRegion. Keep nothing between calls: a sweep lists again to see what changed.
        """

    def list_prices(self, kind: ResourceKind, region: str, items: Set[str]) -> Mapping[str, float]:
        """The monthly on-demand list price in USD of one unit of each `Charge.item`, from the cloud's API.

        Leave out an item that has no price, or several that you cannot choose between: never guess or give
        zero. mcm caches the answers on disk and makes several calls at once. If one download serves them all,
        keep it (or its failure) for the life of this object.
        """

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        """Delete this very resource, after `check_deletion`. One that is gone or `deleting` is a success.

        For a VM, `along` holds the parts that may go with it. After `confirm_deletion()`, tell the cloud to
        keep each of `parts_to_spare`, or raise RefusedError if that cannot be done. Then lift mcm's own lock,
        never anybody else's, and delete the VM. With a load balancer go the pieces that serve only it, such
        as its listeners and target pools, but never an address or anything else of a `ResourceKind`.

        May return once the cloud has accepted the request. If the cloud answers that the resource is still
        in use, raise InUseError: the sweep waits and calls again.
        """

    def stop_resource(self, vm: Resource) -> None:
        """Stop this very VM, after `check_resource`, so that its compute is not billed. Its disks stay.

        Returns once the cloud has accepted it. A VM that is stopped, stopping or gone is a success. Raises
        UnstoppableError if the cloud cannot stop it, or not without losing data.
        """

    def start_resource(self, vm: Resource) -> None:
        """Start this very VM, whatever its marks are now. A VM that is running is a success.

        Raises RefusedError if the VM is gone, or cannot be started yet because it is still stopping.
        """

    def set_sweep_tag(self, vm: Resource, value: str) -> None:
        """Set SWEEP_TAG on this very VM, and leave its other tags alone. An empty value removes the tag.

        The value matches `[a-z0-9-]{1,63}`, which every cloud accepts. Setting it takes `check_resource`;
        removing it does not. Returns once a fresh read would show the change. A VM that is gone is a success.
        """


def check_resource(listed: Resource, current: Resource) -> None:
    """Raise RefusedError if a sweep must not touch a resource, judging by a fresh read of it.

    `current` is the same resource (by `id` and `uid`) as `list_resources` would give it now.
    """
    if cause := _find_objection(listed, current):
        raise RefusedError(f"{listed.kind} {listed.id} {cause}, so it is left alone")


def check_deletion(listed: Resource, current: Resource) -> None:
    """`check_resource`, and what only a deletion needs. Raises InUseError for one that is still attached."""
    check_resource(listed, current)
    subject = f"{listed.kind} {listed.id}"
    if listed.state is PowerState.STOPPED and current.state is not PowerState.STOPPED:
        raise RefusedError(f"{subject} was started since it was listed; find out who needs it")
    if listed.tags.get(SWEEP_TAG) and SWEEP_TAG not in current.tags:
        raise RefusedError(f"{subject} has lost the tag {SWEEP_TAG}; somebody has undone the sweep")
    if current.attached_to:
        raise InUseError(f"{subject} is attached to {', '.join(current.attached_to[:3])}")


def parts_to_spare(
    current: Resource, along: Sequence[Resource], read: Callable[[Resource], Resource | None]
) -> list[str]:
    """The IDs among a freshly read VM's `parts` that must outlive it.

    These are the parts that are not in `along`, and those that fail their own last look. `read(part)` reads
    one of `along` afresh, and returns None if it is gone.
    """
    allowed = {part.id: part for part in along}

    def may_go(part_id: str) -> bool:
        listed = allowed.get(part_id)
        fresh = read(listed) if listed else None
        return bool(listed and fresh and fresh.uid == listed.uid and not _find_objection(listed, fresh))

    return [part_id for part_id in current.parts if not may_go(part_id)]


def _find_objection(listed: Resource, current: Resource) -> str:
    if current.protection is Protection.KEEP_TAG or any(key.lower() == KEEP_TAG for key in current.tags):
        return f"has the keep tag {KEEP_TAG}"
    if current.protection is not None:
        return "has the cloud's deletion protection"
    if current.shared:
        return "is marked as shared"
    if len(current.clusters) > 1:
        return f"has the marks of several clusters ({', '.join(current.clusters)})"
    if current.managed_by or current.owner:
        return f"belongs to {current.managed_by or current.owner}"
    if current.clusters != listed.clusters:
        return "has other cluster marks than when it was listed"
    if current.role is not listed.role:
        return "has another role than when it was listed"
    if listed.network and current.network and current.network != listed.network:
        return f"has moved to the network {current.network}"
    return ""
