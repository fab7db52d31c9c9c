"""The compact records of VMs and their parts. Names, IDs and tag keys are in lower case."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from itertools import repeat
from sys import intern

from msgspec import Struct

from mcm.driver import KEEP_TAG, PowerState
from mcm_azure.model.place import location_name
from mcm_azure.model.replies import DeleteOption, Item

Tags = Mapping[str, str]

NETWORK_VERSION = "2024-05-01"


@dataclass(frozen=True, eq=False)
class ResourceType:
    noun: str
    resource_type: str
    api_version: str
    """It is fixed, as the newest version may not be in every cloud yet."""


class Kind(ResourceType, Enum):
    """The types of resource that make up a machine."""

    VM = ("VM", "Microsoft.Compute/virtualMachines", "2024-07-01")
    NIC = ("NIC", "Microsoft.Network/networkInterfaces", NETWORK_VERSION)
    IP = ("public IP", "Microsoft.Network/publicIPAddresses", NETWORK_VERSION)
    DISK = ("disk", "Microsoft.Compute/disks", "2024-03-02")


class AzureVM(Struct, frozen=True, kw_only=True, gc=False):
    """A virtual machine."""

    name: str
    location: str
    tags: Tags
    uid: str
    created: datetime | None
    deleting: bool
    size: str
    computer_name: str
    os_disk_name: str
    managers: tuple[str, ...]
    """The IDs of its scale set and of whatever else manages it."""
    zone: str
    updating: bool
    ephemeral: bool
    """Its OS disk is on the host, so it cannot be deallocated."""
    power: str
    """Such as running or deallocated. Only the read of a single VM has it."""


class Part(Struct, frozen=True, kw_only=True, gc=False):
    """A NIC, a disk or a public IP."""

    kind: Kind
    name: str
    location: str
    tags: Tags
    uid: str
    deleting: bool
    in_use: bool
    vm: str
    """The ID of the VM that it is attached to."""
    created: datetime | None
    source: str
    """How a disk was made, such as empty, fromimage or copy."""
    disk_state: str
    zone: str
    network: str
    """The ID of a NIC's virtual network."""

    @property
    def has_keep_tag(self) -> bool:
        return KEEP_TAG in self.tags

    @property
    def is_volume(self) -> bool:
        """Whether Kubernetes made this disk for a persistent volume."""
        return self.kind is Kind.DISK and has_volume_tags(self.tags)


class Attachment(Struct, frozen=True, kw_only=True):
    """A VM's reference to one of its NICs or disks."""

    kind: Kind
    resource_id: str
    lun: int | None = None
    """Set for data disks only."""
    created_with_vm: bool = False
    deleted_with_vm: bool = False


def vm_record(vm: Item, tags: Tags | None = None) -> AzureVM:
    own, location = vm.properties, location_name(vm.location)
    return AzureVM(
        name=vm.name.lower(),
        location=location,
        tags=tags or vm.tags,
        uid=vm.uid,
        created=vm.created,
        deleting=vm.deleting,
        size=intern(own.hardware_profile.vm_size),
        computer_name=own.os_profile.computer_name.lower(),
        os_disk_name=own.storage_profile.os_disk.name.lower(),
        managers=vm.managers,
        zone=_zone_name(location, vm.zones),
        updating=vm.updating,
        ephemeral=own.storage_profile.os_disk.ephemeral is not None,
        power=vm.power,
    )


def part_record(kind: Kind, part: Item, tags: Tags | None = None) -> Part:
    own, location = part.properties, location_name(part.location)
    vm = (own.virtual_machine.id if own.virtual_machine else part.managed_by) or ""
    return Part(
        kind=kind,
        name=part.name.lower(),
        location=location,
        tags=tags or part.tags,
        uid=part.uid,
        deleting=part.deleting,
        in_use=bool(vm or (disk_users(part) if kind is Kind.DISK else network_users(part))),
        vm=vm.lower(),
        created=part.created,
        source=intern(own.creation_data.create_option.lower()),
        disk_state=intern(own.disk_state.lower()),
        zone=_zone_name(location, part.zones),
        network=part.network,
    )


def disk_users(disk: Item) -> list[str]:
    users = [each for each in (disk.managed_by, *(disk.managed_by_extended or ())) if each]
    return users or ([] if disk.properties.disk_state.lower() == "unattached" else ["unknown"])


def network_users(part: Item) -> list[str]:
    """The IDs of whatever uses a NIC or a public IP."""
    own = part.properties
    of_nic = (own.virtual_machine, own.private_endpoint, own.private_link_service)
    users = [each.id for each in (*of_nic, own.ip_configuration, own.nat_gateway) if each]
    return [*users, *(own.hosted_workloads or ())]


def attachments_of(vm: Item) -> list[Attachment]:
    """A VM's managed disks and NICs. An ephemeral OS disk is not a resource."""
    storage = vm.properties.storage_profile
    disks = [
        Attachment(
            kind=Kind.DISK,
            resource_id=disk.managed_disk.id.lower(),
            lun=None if disk is storage.os_disk else disk.lun or 0,
            created_with_vm=disk.create_option.lower() in ("empty", "fromimage"),
            deleted_with_vm=is_deleted_with_vm(disk),
        )
        for disk in (storage.os_disk, *storage.data_disks)
        if disk.managed_disk and disk.managed_disk.id and disk.ephemeral is None
    ]
    return disks + [
        Attachment(
            kind=Kind.NIC, resource_id=nic.id.lower(), deleted_with_vm=is_deleted_with_vm(nic.properties)
        )
        for nic in vm.properties.network_profile.network_interfaces
    ]


def is_deleted_with_vm(reference: DeleteOption | None) -> bool:
    return bool(reference and (reference.delete_option or "detach").lower() != "detach")


def _zone_name(location: str, zones: Sequence[str] | None) -> str:
    """Spell a zone as Kubernetes does, such as westeurope-1. Empty unless there is exactly one."""
    return intern(f"{location}-{zones[0]}") if zones and len(zones) == 1 else ""


def has_volume_tags(tags: Tags) -> bool:
    """Whether these are the tags that the disk CSI driver, or the in-tree provisioner before it, sets."""
    return (
        "k8s-azure-created-by" in tags
        or tags.get("created-by") == "kubernetes-azure-dd"
        or any(map(str.startswith, tags, repeat("kubernetes.io-created-for-")))
    )


def billed_state(power: str) -> PowerState:
    """Map Azure's power state. A VM that is only powered off is billed, so it counts as running."""
    if power in ("", "unknown"):
        return PowerState.UNKNOWN
    states = {"deallocating": PowerState.STOPPING, "deallocated": PowerState.STOPPED}
    return states.get(power, PowerState.RUNNING)


def power_state(vm: AzureVM, parts: Iterable[Part] = ()) -> PowerState:
    """Work out whether a VM is deallocated.

    A resource group's list of VMs has no power states, but an OS disk is Reserved (or Frozen, after
    hibernation) while its VM is deallocated. A VM that is Updating may be on its way in either direction.
    """
    if vm.power:
        return billed_state(vm.power)
    if vm.ephemeral:
        return PowerState.RUNNING
    for part in parts:
        if part.kind is Kind.DISK and part.name == vm.os_disk_name and not vm.updating:
            if part.disk_state == "attached":
                return PowerState.RUNNING
            if part.disk_state in ("reserved", "frozen"):
                return PowerState.STOPPED
    return PowerState.UNKNOWN
