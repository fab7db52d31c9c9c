"""Optional: what a whole cloud account holds, what it costs, and how to remove what a cluster left.

`mcm audit` lists and prices through `Inventory`. `mcm sweep --cluster` also acts through it. The driver
reports facts and takes the last look; mcm groups the resources and decides what may go.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from mcm.driver.resources import Resource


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

    It may have an attribute `kinds`: a sequence of the kinds it lists. Without it, they are BASIC_KINDS.
    Reports call every other kind "not examined". One that is not also a `SweepingInventory` is read-only.
    """

    @property
    def lists_by_region(self) -> bool:
        """Whether `list_resources` takes a region (AWS), or lists the whole account at once (GCP, Azure)."""

    def account_id(self) -> str:
        """The account number, project ID or subscription ID, as in `Location.account`. May ask the cloud."""

    def list_regions(self) -> Sequence[str]:
        """The regions enabled for the account. Without `lists_by_region`, only asked to check `--region`."""

    def list_resources(self, kind: str, region: str) -> Iterable[Resource | UnreachableRegion]:
        """Every resource of one kind, marked or not, except terminated ones that the cloud still shows.

        `region` is empty unless `lists_by_region`; it may be a user's input, so check it before it becomes
        part of a URL. A kind that the cloud lacks is an empty list. Never end early without raising, or
        yielding an UnreachableRegion. Keep nothing between calls: a sweep lists again to see what changed.
        """

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        """The monthly on-demand list price in USD of one unit of each `Charge.item`, from the cloud's API.

        Leave out an item that has no price, or several that you cannot choose between: never guess or give
        zero. mcm caches the answers on disk and makes several calls at once. If one download serves them all,
        keep it (or its failure) for the life of this object.
        """


@runtime_checkable
class SweepingInventory(Protocol):
    """Optional: what `mcm sweep` needs of an inventory.

    Each member reads the resource afresh, checks it as its docstring says, and calls `confirm_deletion()`
    before its first write. A resource with the same `id` and another `uid` counts as gone.
    """

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        """Delete this very resource, after `check_deletion`. One that is gone or `deleting` is a success.

        For a VM, `along` holds the parts that may go with it. After `confirm_deletion()`, tell the cloud to
        keep each of `parts_to_spare`, or raise RefusedError if that cannot be done. Then lift mcm's own lock,
        never anybody else's, and delete the VM. With a load balancer go the pieces that serve only it, such
        as its listeners and target pools, but never an address or anything else of a kind that is listed.

        For a security group, `along` holds the other groups that go in this sweep. Revoke the rules by which
        those refer to this one, and no other group's.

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

    def set_sweep_tag(self, resource: Resource, value: str) -> None:
        """Set SWEEP_TAG on this very VM or `taggable` resource, and no other tag. An empty value removes it.

        The value matches `[a-z0-9-]{1,63}`, which every cloud accepts. Setting it takes `check_resource`;
        removing it does not. Returns once a fresh read would show the change. One that is gone is a success.
        """


@runtime_checkable
class InventoryDriver(Protocol):
    """Optional: a `Driver` that gives a sweep from files its account. Without it, that sweep takes --now."""

    def inventory(self) -> Inventory:
        """The account of this scope, reached with this driver's credentials and no others. Does no I/O.

        `Location.cluster` and `Location.region` must be spelled as its resources spell them.
        """


@dataclass(frozen=True, slots=True, kw_only=True)
class ManagedCluster:
    """A cluster that the cloud's own Kubernetes service has, in whatever state."""

    name: str
    region: str
    other_names: tuple[str, ...] = ()
    """What else `Resource.clusters` may call it, such as a hash or the name of its resource group."""


@runtime_checkable
class ManagedInventory(Protocol):
    """Optional: an inventory that can ask the cloud's own Kubernetes service which clusters exist."""

    @property
    def managed_service(self) -> str:
        """The service, as `Resource.managed_by` spells it."""

    def list_managed_clusters(self, region: str) -> Iterable[ManagedCluster | UnreachableRegion]:
        """Every cluster that the service has, under the rules of `list_resources`.

        mcm may sweep what this leaves out, so a service that is disabled or refuses is a failure.
        """
