"""Records of Azure's resources, the same from either parser. Names, IDs and tag keys are in lower case."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import Enum
from itertools import repeat
from sys import intern

from msgspec import Struct

from mcm.driver import KEEP_TAG, PowerState

Tags = Mapping[str, str]


class Kind(Enum):
    """A type of resource. Its API version is fixed, as the SDK's newest may not be in every cloud yet."""

    VM = ("VM", "Microsoft.Compute/virtualMachines", "2024-07-01")
    NIC = ("NIC", "Microsoft.Network/networkInterfaces", "2024-05-01")
    IP = ("public IP", "Microsoft.Network/publicIPAddresses", "2024-05-01")
    DISK = ("disk", "Microsoft.Compute/disks", "2024-03-02")
    LOAD_BALANCER = ("load balancer", "Microsoft.Network/loadBalancers", "2024-05-01")

    def __init__(self, noun: str, resource_type: str, api_version: str) -> None:
        self.noun = noun
        self.resource_type = resource_type
        self.api_version = api_version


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
    power: str = ""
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
    vm: str = ""
    """The ID of the VM that it is attached to."""
    created: datetime | None = None
    source: str = ""
    """How a disk was made, such as empty, fromimage or copy."""
    disk_state: str = ""
    zone: str = ""
    network: str = ""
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


def lower_keys(tags: Mapping[str, str | None] | None) -> dict[str, str]:
    """Put tag keys in lower case, since Azure ignores their case.

    Texts that many resources repeat are interned, here and below, which halves the memory of a listing.
    """
    return {intern(key.lower()): intern(value or "") for key, value in tags.items()} if tags else {}


def zone_name(location: str, zones: Sequence[str] | None) -> str:
    """Spell a zone as Kubernetes does, such as westeurope-1. Empty unless there is exactly one."""
    return intern(f"{location}-{zones[0]}") if zones and len(zones) == 1 else ""


def network_id(subnet_id: str) -> str:
    return intern(subnet_id.lower().partition("/subnets/")[0])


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
