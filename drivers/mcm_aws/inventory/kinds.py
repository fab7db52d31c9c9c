"""The kinds of resource that the inventory has: one entry for each, with users before what they use."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MappingProxyType

from mcm.driver import Resource, ResourceKind, UnavailableError, parts_to_spare
from mcm_aws import deletion, marks
from mcm_aws.connection import Connection
from mcm_aws.errors import NotFoundError
from mcm_aws.inventory import balancers, compute, prices
from mcm_aws.inventory.region import Delete, Describe, Region


@dataclass(frozen=True, slots=True, kw_only=True)
class Kind:
    find: Callable[[Region, Resource | None], Iterable[Resource]]
    """Lists the whole region, or reads one listed resource again."""
    delete: Callable[[Region, Resource, Sequence[Resource]], None]
    """Takes a resource that has passed its last look, and what may go along with it."""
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


def _delete_vm(region: Region, vm: Resource, along: Sequence[Resource]) -> None:
    spared = parts_to_spare(vm, along, lambda part: read_again(region, part))
    deletion.terminate(region.aws, compute.instance_of(vm), spared)


KINDS = MappingProxyType[str, Kind](
    {
        ResourceKind.VM: Kind(find=compute.find_vms, delete=_delete_vm, price=prices.of_instance),
        ResourceKind.DISK: Kind(
            find=Describe("DescribeVolumes", "volumeSet", "VolumeIds", compute.read_volume),
            delete=Delete("ec2:DeleteVolume", "VolumeId"),
            price=prices.of_volume,
        ),
        ResourceKind.NIC: Kind(
            find=Describe(
                "DescribeNetworkInterfaces", "networkInterfaceSet", "NetworkInterfaceIds", compute.read_nic
            ),
            delete=Delete("ec2:DeleteNetworkInterface", "NetworkInterfaceId"),
        ),
        ResourceKind.IP: Kind(
            find=Describe("DescribeAddresses", "addressesSet", "AllocationIds", compute.read_address, {}),
            delete=Delete("ec2:ReleaseAddress", "AllocationId"),
            price=prices.of_address,
        ),
        ResourceKind.LOAD_BALANCER: Kind(
            find=balancers.find, delete=balancers.delete, set_tag=balancers.set_tag
        ),
    }
)
