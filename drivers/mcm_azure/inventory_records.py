"""Turns Azure's description of a resource into the inventory's record of it."""

from __future__ import annotations

from dataclasses import replace
from sys import intern
from types import MappingProxyType

from mcm.driver import KEEP_TAG, Protection, Resource, ResourceKind, UnavailableError
from mcm_azure import prices
from mcm_azure.convention import other_controller
from mcm_azure.gardener import CLUSTER_PREFIX as GARDENER_CLUSTER
from mcm_azure.inventory_replies import DeleteOption, Item, Properties
from mcm_azure.marks import Group, read_marks
from mcm_azure.place import location_name
from mcm_azure.resources import Kind, billed_state, network_id

KINDS = MappingProxyType[str, Kind](
    {
        ResourceKind.VM: Kind.VM,
        ResourceKind.DISK: Kind.DISK,
        ResourceKind.NIC: Kind.NIC,
        ResourceKind.IP: Kind.IP,
        ResourceKind.LOAD_BALANCER: Kind.LOAD_BALANCER,
    }
)


def build_group(item: Item) -> Group:
    return Group(item.name.lower(), _tags(item), (item.managed_by or "").lower())


def group_name(resource_id: str) -> str:
    return resource_id.split("/")[4].lower()


def build_resource(kind: str, item: Item, group: Group, power: str = "") -> Resource:
    own, tags, name = item.properties, _tags(item), item.name.lower()
    uid = own.vm_id or own.unique_id or own.resource_guid
    if not uid or not item.location:
        raise UnavailableError(
            f"Azure describes a {KINDS[kind].noun} without its unique ID or location; "
            "check for a proxy in between"
        )
    marks = read_marks(KINDS[kind], name, tags, group, [each.name.lower() for each in own.frontends])
    configurations = [each.properties for each in (*own.ip_configurations, *own.frontends)]
    networks = [network_id(each.subnet.id) for each in configurations if each and each.subnet]
    resource = Resource(
        id=item.id.lower(),
        kind=kind,
        region=intern(location_name(item.location)),
        name=name,
        uid=uid.lower(),
        created=own.time_created and own.time_created.replace(microsecond=0),
        size=intern(
            f"{item.sku.name} {own.gib} GiB" if own.gib else own.hardware_profile.vm_size or item.sku.name
        ),
        tags=MappingProxyType(tags),
        clusters=marks.clusters,
        shared=marks.shared,
        managed_by="AKS" if marks.is_aks else "",
        role=marks.role,
        network=intern(max(networks, default="")),
        attached_to=_users(kind, item),
        protection=Protection.KEEP_TAG if KEEP_TAG in tags else None,
        owner="" if marks.is_aks else group.managed_by or other_controller(tags),
        deleting=own.provisioning_state.lower() == "deleting",
        charges=prices.charges_of(kind, item),
    )
    return _with_vm_fields(resource, item, power) if kind == ResourceKind.VM else resource


def is_deleted_with_vm(reference: DeleteOption | None) -> bool:
    return bool(reference and (reference.delete_option or "detach").lower() != "detach")


def _with_vm_fields(resource: Resource, item: Item, power: str) -> Resource:
    own, name = item.properties, resource.name
    storage = own.storage_profile
    disks = [
        disk.managed_disk.id
        for disk in (storage.os_disk, *storage.data_disks)
        if disk.managed_disk and disk.diff_disk_settings is None and is_deleted_with_vm(disk)
    ]
    nics = [nic.id for nic in own.network_profile.network_interfaces if is_deleted_with_vm(nic.properties)]

    is_gardeners = any(key.startswith(GARDENER_CLUSTER) for key in resource.tags)
    managers = [
        own.virtual_machine_scale_set.id if own.virtual_machine_scale_set else "",
        item.managed_by or "",
    ]
    if is_gardeners and storage.os_disk.name.lower() == f"{name}-os-disk":
        # Gardener puts its own VMs in a scale set, which would not replace them.
        managers = [each for each in managers if "/virtualmachinescalesets/" not in each.lower()]
    group_id = resource.id.partition("/providers/")[0].replace("/resourcegroups/", "/resourceGroups/")
    long_id = f"azure://{group_id}/providers/{Kind.VM.resource_type}/{name}"
    return replace(
        resource,
        parts=tuple(part.lower() for part in (*disks, *nics) if part),
        state=billed_state(power),
        provider_id=f"azure:///{resource.region}/{name}" if is_gardeners else long_id,
        owner=resource.owner or max(managers, default="").lower(),
    )


def _users(kind: str, item: Item) -> tuple[str, ...]:
    """The IDs of whatever needs the resource."""
    own = item.properties
    if kind == ResourceKind.DISK:
        users = [each for each in (item.managed_by, *(item.managed_by_extended or ())) if each]
        users = users or ([] if own.disk_state.lower() == "unattached" else ["unknown"])
    elif kind == ResourceKind.LOAD_BALANCER:
        users = _backends(own)
    else:
        nic = (own.virtual_machine, own.private_endpoint, own.private_link_service)
        users = [each.id for each in (*nic, own.ip_configuration, own.nat_gateway) if each]
        users += own.hosted_workloads or ()
    # A reference to a sub-resource, such as a NIC's IP configuration, stands for the resource above it.
    return tuple(sorted({"/".join(user.lower().split("/")[:9]) or "unknown" for user in users}))


def _backends(balancer: Properties) -> list[str]:
    pools = [pool.properties for pool in balancer.backend_address_pools if pool.properties]
    backends = [each.properties for pool in pools for each in pool.backends if each.properties]
    rules = [rule.properties for rule in balancer.inbound_nat_rules if rule.properties]
    return [
        *(member.id for pool in pools for member in pool.members),
        *(backend.nic.id if backend.nic else backend.ip_address for backend in backends),
        *(rule.member.id for rule in rules if rule.member),
    ]


def _tags(item: Item) -> dict[str, str]:
    return {intern(key.lower()): intern(value or "") for key, value in (item.tags or {}).items()}
