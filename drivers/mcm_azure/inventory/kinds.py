"""The kinds of resource that the inventory lists, prices and deletes. Each is one entry of KINDS."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from sys import intern
from types import MappingProxyType

from mcm.driver import KEEP_TAG, SWEEP_TAG, Charge, Protection, Resource, ResourceKind, Role
from mcm_azure.conventions.gardener import CLUSTER_PREFIX as GARDENER_CLUSTER
from mcm_azure.inventory import prices
from mcm_azure.inventory.scale_sets import disks_of, scale_set_of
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
from mcm_azure.model.replies import Item, Subnet

_MAX_TAGS = 50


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
    gardener_name: str = ""
    """For a kind that Gardener does not tag: the pattern of its name in the shoot's own resource group."""
    in_instance: Callable[[Item], Iterable[Item]] | None = None
    """What an instance of a Uniform scale set adds to this kind's list."""

    def describe(self, item: Item, group: Group, *, locked: bool) -> Resource:
        own, tags = item.properties, item.tags
        protection = Protection.DELETION_PROTECTION if locked else None
        marks = read_marks(self.name, item, tags, group, self.gardener_name)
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
            taggable=SWEEP_TAG in tags or len(tags) < _MAX_TAGS,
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
    any_id = any_id.lower()
    return "/".join(any_id.split("/")[: 11 if scale_set_of(any_id) else 9]) or "unknown"


def _complete_vm(vm: Resource, item: Item) -> Resource:
    is_gardeners = any(key.startswith(GARDENER_CLUSTER) for key in vm.tags)
    managers = item.managers
    if is_gardeners and item.properties.storage_profile.os_disk.name.lower() == f"{vm.name}-os-disk":
        # Gardener puts its own VMs in a scale set, which would not replace them.
        managers = tuple(each for each in managers if "/virtualmachinescalesets/" not in each)
    group_id = vm.id.partition("/providers/")[0].replace("/resourcegroups/", "/resourceGroups/")
    long_id = f"azure://{group_id}/providers/{Kind.VM.resource_type}/{vm.name}"
    if scale_set := scale_set_of(vm.id):
        is_gardeners, managers, long_id = False, (scale_set,), f"azure://{item.id}"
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


def _network_users(network: Item) -> Iterator[str]:
    """Whatever is in one of its subnets, and the networks that it is peered with."""
    for subnet in network.properties.subnets:
        own = subnet.properties or Subnet()
        users = (
            *own.ip_configurations,
            *own.ip_configuration_profiles,
            *own.private_endpoints,
            *own.gateways,
        )
        yield from (each.id for each in users)
        if own.service_association_links or own.resource_navigation_links:
            yield f"a service in subnet {subnet.name}"
    for peering in network.properties.virtual_network_peerings:
        if peering.properties and peering.properties.peering_state.lower() != "disconnected":
            yield peering.properties.remote_virtual_network.id


def _served(item: Item) -> list[str]:
    """The subnets and NICs that a NAT gateway, a security group or a route table serves."""
    own = item.properties
    return [*(subnet.id for subnet in own.subnets), *(nic.id for nic in own.network_interfaces)]


def _network_type(noun: str, name: str) -> ResourceType:
    return ResourceType(noun, f"Microsoft.Network/{name}", NETWORK_VERSION)


# Subnets are not a kind: they can carry no tag, and go with their network. So a network is deleted before
# what serves its subnets.
_KINDS = (
    InventoryKind(
        ResourceKind.VM,
        Kind.VM,
        charges=prices.vm_charges,
        meter=prices.vm_meter,
        complete=_complete_vm,
        in_instance=lambda instance: (instance,),
    ),
    InventoryKind(
        ResourceKind.DISK,
        Kind.DISK,
        users=disk_users,
        charges=prices.disk_charges,
        meter=prices.disk_meter,
        complete=_complete_disk,
        in_instance=disks_of,
    ),
    InventoryKind(ResourceKind.NIC, Kind.NIC, users=network_users),
    InventoryKind(
        ResourceKind.IP,
        Kind.IP,
        users=network_users,
        charges=prices.address_charges,
        meter=prices.address_meter,
        complete=_complete_address,
    ),
    InventoryKind(
        ResourceKind.LOAD_BALANCER,
        _network_type("load balancer", "loadBalancers"),
        users=_backends,
        charges=prices.balancer_charges,
        meter=prices.balancer_meter,
        complete=_complete_balancer,
    ),
    InventoryKind(
        ResourceKind.SNAPSHOT,
        ResourceType("snapshot", "Microsoft.Compute/snapshots", Kind.DISK.api_version),
        users=lambda item: (
            ["an export"] if item.properties.disk_state.lower().startswith("activesas") else []
        ),
        charges=prices.snapshot_charges,
        meter=prices.snapshot_meter,
    ),
    InventoryKind(
        ResourceKind.NETWORK,
        _network_type("virtual network", "virtualNetworks"),
        users=_network_users,
        complete=lambda network, item: replace(network, network=network.id),
        gardener_name="{}",
    ),
    InventoryKind(
        ResourceKind.NAT_GATEWAY,
        _network_type("NAT gateway", "natGateways"),
        users=_served,
        charges=prices.gateway_charges,
        meter=prices.gateway_meter,
        gardener_name="{}-nat-gateway(-z[0-9]+)?",
    ),
    InventoryKind(
        ResourceKind.SECURITY_GROUP,
        _network_type("security group", "networkSecurityGroups"),
        users=_served,
        gardener_name="{}-workers",
    ),
    InventoryKind(
        ResourceKind.ROUTE_TABLE,
        _network_type("route table", "routeTables"),
        users=_served,
        gardener_name="worker_route_table",
    ),
)
KINDS = MappingProxyType[str, InventoryKind]({kind.name: kind for kind in _KINDS})
ABSENT_KINDS = (
    ResourceKind.SUBNET,
    ResourceKind.TARGET_GROUP,
    ResourceKind.ROUTER,
    ResourceKind.INTERNET_GATEWAY,
)
"""On Azure these are parts of a network or a load balancer, so a report must not call them unexamined."""
