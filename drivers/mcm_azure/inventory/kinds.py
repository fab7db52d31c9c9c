"""The kinds of resource that the inventory lists, prices and deletes. Each is one entry of KINDS."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from sys import intern
from types import MappingProxyType

from mcm.driver import KEEP_TAG, Charge, Protection, Resource, ResourceKind, Role
from mcm_azure.conventions.gardener import CLUSTER_PREFIX as GARDENER_CLUSTER
from mcm_azure.inventory import prices
from mcm_azure.marks import Group, read_marks
from mcm_azure.model.place import location_name
from mcm_azure.model.records import (
    NETWORK_VERSION,
    Kind,
    ResourceType,
    attachments_of,
    billed_state,
    disk_users,
    network_users,
)
from mcm_azure.model.replies import Item


@dataclass(frozen=True, slots=True)
class InventoryKind:
    name: ResourceKind
    type: ResourceType
    users: Callable[[Item], Iterable[str]] = lambda item: ()
    """The IDs of whatever needs the resource."""
    charges: Callable[[Item], tuple[Charge, ...] | None] = lambda item: ()
    meter: Callable[[str], prices.Query | None] = lambda item: None
    """Finds the price of a charge's item."""
    complete: Callable[[Resource, Item], Resource] = lambda resource, item: resource
    """Adds the fields that only this kind has."""

    def describe(self, item: Item, group: Group, *, locked: bool) -> Resource:
        own, tags = item.properties, item.tags
        protection = Protection.DELETION_PROTECTION if locked else None
        marks = read_marks(self.name, item, tags, group)
        size = f"{item.sku.name} {own.gib} GiB" if own.gib else own.hardware_profile.vm_size or item.sku.name
        resource = Resource(
            id=item.id.lower(),
            kind=self.name,
            region=location_name(item.location),
            name=item.name.lower(),
            uid=item.uid,
            created=item.created,
            size=intern(size),
            tags=MappingProxyType(tags),
            clusters=marks.clusters,
            shared=marks.shared,
            managed_by="AKS" if marks.is_aks else "",
            role=marks.role,
            taggable=True,
            network=item.network,
            attached_to=tuple(sorted({_resource_of(user) for user in self.users(item)})),
            protection=Protection.KEEP_TAG if KEEP_TAG in tags else protection,
            owner=marks.owner,
            deleting=item.deleting,
            charges=self.charges(item),
        )
        return self.complete(resource, item)


def _resource_of(any_id: str) -> str:
    """A reference to a sub-resource, such as a NIC's IP configuration, stands for the resource above it."""
    return "/".join(any_id.lower().split("/")[:9]) or "unknown"


def _complete_vm(vm: Resource, item: Item) -> Resource:
    is_gardeners = any(key.startswith(GARDENER_CLUSTER) for key in vm.tags)
    managers = item.managers
    if is_gardeners and item.properties.storage_profile.os_disk.name.lower() == f"{vm.name}-os-disk":
        # Gardener puts its own VMs in a scale set, which would not replace them.
        managers = tuple(each for each in managers if "/virtualmachinescalesets/" not in each)
    group_id = vm.id.partition("/providers/")[0].replace("/resourcegroups/", "/resourceGroups/")
    long_id = f"azure://{group_id}/providers/{Kind.VM.resource_type}/{vm.name}"
    return replace(
        vm,
        parts=tuple(part.resource_id for part in attachments_of(item) if part.deleted_with_vm),
        state=billed_state(item.power),
        provider_id=f"azure:///{vm.region}/{vm.name}" if is_gardeners else long_id,
        owner=vm.owner or max(managers, default=""),
    )


def _complete_disk(disk: Resource, item: Item) -> Resource:
    own = item.properties
    # A copy of an OS disk has an OS type too, and Gardener can make a data disk from an image.
    from_image = bool(own.os_type) and own.creation_data.create_option.lower() == "fromimage"
    is_data = disk.role is Role.VOLUME or disk.name.endswith("-data-disk")
    # A PersistentVolume has the disk's ID and, in the in-tree plugin's spelling, its name.
    return replace(disk, boot_disk=from_image and not is_data, aliases=(disk.name,))


def address_aliases(address: Item) -> tuple[str, ...]:
    own = address.properties
    return tuple(each.lower() for each in (own.ip_address, own.dns_settings.fqdn) if each)


def _complete_address(address: Resource, item: Item) -> Resource:
    # A Service's annotation may ask for it by name.
    return replace(address, aliases=(*address_aliases(item), address.name))


def _complete_balancer(balancer: Resource, item: Item) -> Resource:
    frontends = [each.properties for each in item.properties.frontends if each.properties]
    return replace(
        balancer,
        aliases=tuple(each.private_ip for each in frontends if each.private_ip),
        uses=tuple(each.public_ip.id.lower() for each in frontends if each.public_ip),
    )


def _backends(balancer: Item) -> list[str]:
    pools = [pool.properties for pool in balancer.properties.backend_address_pools if pool.properties]
    backends = [each.properties for pool in pools for each in pool.backends if each.properties]
    rules = [rule.properties for rule in balancer.properties.inbound_nat_rules if rule.properties]
    return [
        *(member.id for pool in pools for member in pool.members),
        *(backend.nic.id if backend.nic else backend.ip_address for backend in backends),
        *(rule.member.id for rule in rules if rule.member),
    ]


_KINDS = (
    InventoryKind(
        ResourceKind.VM, Kind.VM, charges=prices.vm_charges, meter=prices.vm_meter, complete=_complete_vm
    ),
    InventoryKind(
        ResourceKind.DISK, Kind.DISK, disk_users, prices.disk_charges, prices.disk_meter, _complete_disk
    ),
    InventoryKind(ResourceKind.NIC, Kind.NIC, network_users),
    InventoryKind(
        ResourceKind.IP,
        Kind.IP,
        network_users,
        prices.address_charges,
        prices.address_meter,
        _complete_address,
    ),
    InventoryKind(
        ResourceKind.LOAD_BALANCER,
        ResourceType("load balancer", "Microsoft.Network/loadBalancers", NETWORK_VERSION),
        _backends,
        charges=lambda item: None,
        complete=_complete_balancer,
    ),
)
KINDS = MappingProxyType[str, InventoryKind]({kind.name: kind for kind in _KINDS})
