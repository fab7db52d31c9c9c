"""The instances of Uniform scale sets and their own disks, which are in no list of VMs or of disks."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from mcm_azure.connection import Client
from mcm_azure.errors import ignore_gone
from mcm_azure.model.records import Kind, ResourceType
from mcm_azure.model.replies import Creation, Hardware, Item, Properties, Sku

SCALE_SET = ResourceType("scale set", "Microsoft.Compute/virtualMachineScaleSets", Kind.VM.api_version)


def list_instances(azure: Client, scale_sets: Iterable[Item]) -> Iterator[Item]:
    """Yield each instance with the fields of a VM, some of which only its scale set has."""
    version = f"{SCALE_SET.api_version}&$expand=instanceView"
    for scale_set in scale_sets:
        if scale_set.properties.orchestration_mode.lower() == "flexible":
            continue
        with ignore_gone():
            for vm in azure.list_items(
                f"{scale_set.id}/virtualMachines", version, f"VMs of {scale_set.name}"
            ):
                properties = replace(
                    vm.properties,
                    hardware_profile=Hardware(vm.sku.name or scale_set.sku.name),
                    priority=scale_set.properties.virtual_machine_profile.priority,
                )
                tags = (scale_set.raw_tags or {}) | (vm.raw_tags or {})
                yield replace(vm, properties=properties, raw_tags=tags)


def disks_of(instance: Item) -> Iterator[Item]:
    """Describe the disks that were created with an instance. Those attached later are resources."""
    storage = instance.properties.storage_profile
    for disk in (storage.os_disk, *storage.data_disks):
        managed = disk.managed_disk
        if managed and managed.id and disk.ephemeral is None and disk.create_option.lower() != "attach":
            yield Item(
                id=managed.id,
                name=managed.id.rpartition("/")[2],
                location=instance.location,
                raw_tags=instance.raw_tags,
                managed_by=instance.id,
                sku=Sku(managed.storage_account_type),
                properties=Properties(
                    unique_id=f"{instance.uid}/{disk.lun}",
                    gib=disk.gib,
                    os_type=disk.os_type,
                    creation_data=Creation(disk.create_option),
                ),
            )


def scale_set_of(any_id: str) -> str:
    """The ID of the Uniform scale set that holds an instance or its NIC; empty for anything else."""
    segments = any_id.split("/")
    return (
        "/".join(segments[:9]) if segments[7:10:2] == ["virtualmachinescalesets", "virtualmachines"] else ""
    )
