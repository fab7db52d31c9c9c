"""What the driver knows of Azure's resources, whichever parser read them. Names and IDs are in lower case."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from enum import Enum

from msgspec import Struct

from mcm.driver import KEEP_TAG

Tags = Mapping[str, str]


class Kind(Enum):
    """API versions are fixed: an SDK's newest may not have reached China or Government yet."""

    VM = ("VM", "Microsoft.Compute/virtualMachines", "2024-07-01")
    NIC = ("NIC", "Microsoft.Network/networkInterfaces", "2024-05-01")
    IP = ("public IP", "Microsoft.Network/publicIPAddresses", "2024-05-01")
    DISK = ("disk", "Microsoft.Compute/disks", "2024-03-02")

    def __init__(self, noun: str, resource_type: str, api_version: str) -> None:
        self.noun = noun
        self.resource_type = resource_type
        self.api_version = api_version


class Server(Struct, frozen=True, kw_only=True, gc=False):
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

    @property
    def kept(self) -> bool:
        return KEEP_TAG in self.tags

    @property
    def is_volume(self) -> bool:
        """Whether Kubernetes made this disk for a persistent volume."""
        return self.kind is Kind.DISK and (
            "k8s-azure-created-by" in self.tags
            or self.tags.get("created-by") == "kubernetes-azure-dd"
            or any(key.startswith("kubernetes.io-created-for-") for key in self.tags)
        )


class Attachment(Struct, frozen=True, kw_only=True):
    """A VM's reference to one of its NICs or disks."""

    kind: Kind
    resource_id: str
    lun: int | None = None
    """Set for data disks only."""
    born_with_vm: bool = False
    dies_with_vm: bool = False


def folded(tags: Mapping[str, str | None] | None) -> Tags:
    """Azure ignores the case of tag keys."""
    return {key.lower(): value or "" for key, value in tags.items()} if tags else {}
