"""The fields of a Compute Engine instance that the driver reads, and what they say about it."""

from types import MappingProxyType

import msgspec

from mcm.driver import KEEP_TAG, LOCK_MARK, Lock, PowerState
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Labelled

LISTED_FIELDS = (
    "id,name,status,creationTimestamp,machineType,hostname,deletionProtection,labels,tags/items,"
    "metadata/items,networkInterfaces/network,resourceStatus/shutdownDetails/targetState"
)
"""The field mask of a driver's listing. It leaves the other fields of `Instance` at their defaults."""
INVENTORY_FIELDS = (
    f"{LISTED_FIELDS},selfLink,lastStartTimestamp,disks(source,type,autoDelete,diskSizeGb),guestAccelerators,"
    "networkInterfaces/subnetwork,scheduling(preemptible,provisioningModel)"
)

_POWER_STATES = MappingProxyType(
    dict.fromkeys(("PENDING", "PROVISIONING", "STAGING", "RUNNING", "REPAIRING"), PowerState.RUNNING)
    | dict.fromkeys(("PENDING_STOP", "STOPPING", "DEPROVISIONING", "SUSPENDING"), PowerState.STOPPING)
    | dict.fromkeys(("STOPPED", "TERMINATED", "SUSPENDED"), PowerState.STOPPED)
)


class Tags(msgspec.Struct, frozen=True, gc=False):
    items: tuple[str, ...] = ()


class MetadataItem(msgspec.Struct, frozen=True, gc=False):
    key: str
    value: str = ""


class Metadata(msgspec.Struct, frozen=True, gc=False):
    items: tuple[MetadataItem, ...] = ()


class NetworkInterface(msgspec.Struct, frozen=True, gc=False):
    network: str = ""
    subnetwork: str = ""


class AttachedDisk(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    source: str = ""
    type: str = "PERSISTENT"
    """SCRATCH for a Local SSD."""
    boot: bool = False
    auto_delete: bool = False
    device_name: str = ""
    disk_size_gb: str = "0"


class Accelerator(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    accelerator_type: str = ""
    accelerator_count: int = 0


class Scheduling(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    preemptible: bool = False
    provisioning_model: str = ""


class ShutdownDetails(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    target_state: str = ""


class ResourceStatus(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    shutdown_details: ShutdownDetails = ShutdownDetails()


class Instance(Labelled, frozen=True, gc=False, kw_only=True):
    status: str
    machine_type: str = ""
    hostname: str = ""
    last_start_timestamp: str = ""
    deletion_protection: bool = False
    tags: Tags = Tags()
    metadata: Metadata = Metadata()
    network_interfaces: tuple[NetworkInterface, ...] = ()
    disks: tuple[AttachedDisk, ...] = ()
    resource_status: ResourceStatus = ResourceStatus()
    guest_accelerators: tuple[Accelerator, ...] = ()
    scheduling: Scheduling = Scheduling()

    def validate(self) -> None:
        """Raise ValueError if the name, ID, status or creation time is not what Compute Engine sends."""
        if not names.RESOURCE.fits(self.name) or not names.NUMBER.fits(self.id):
            raise ValueError("an instance has no valid name or ID")
        if self.power_state is PowerState.UNKNOWN:
            raise ValueError(f"{self.name} has the unknown status {self.status[:40]!r}")
        if self.created is None:
            raise ValueError(f"{self.name} has no valid creation time")

    @property
    def power_state(self) -> PowerState:
        return _POWER_STATES.get(self.status, PowerState.UNKNOWN)

    @property
    def is_being_deleted(self) -> bool:
        """Only a graceful shutdown states its target. Otherwise a deletion looks just like a stop."""
        target = self.resource_status.shutdown_details.target_state
        return self.power_state is PowerState.STOPPING and target == "DELETED"

    @property
    def has_keep_tag(self) -> bool:
        return KEEP_TAG in self.labels or KEEP_TAG in self.tags.items

    @property
    def parts(self) -> tuple[str, ...]:
        """The disks that would be deleted with it."""
        return tuple(names.path_of(disk.source) for disk in self.disks if disk.auto_delete and disk.source)

    @property
    def network(self) -> str:
        """The first interface's network, as `projects/PROJECT/global/networks/NAME`."""
        return names.path_of(self.network_interfaces[0].network) if self.network_interfaces else ""

    @property
    def managed_group(self) -> str:
        """The name of the managed instance group that made it, if any."""
        for item in self.metadata.items:
            if item.key == "created-by" and "/instanceGroupManagers/" in item.value:
                return names.last_part(item.value)
        return ""

    @property
    def has_lock_mark(self) -> bool:
        """The mark holds the instance's ID, so that a copy of it on another instance means nothing."""
        return self.labels.get(LOCK_MARK) == self.id

    @property
    def lock(self) -> Lock:
        if self.has_lock_mark:
            return Lock.OURS if self.deletion_protection else Lock.INCOMPLETE
        if self.deletion_protection:
            return Lock.FOREIGN
        return Lock.NONE if self.has_room_for(LOCK_MARK) and not self.managed_group else Lock.UNSUPPORTED
