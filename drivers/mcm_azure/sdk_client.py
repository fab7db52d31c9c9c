"""Reads and changes single resources through the SDK's own clients and models.

The collector's last look uses only these, so a mistake in the fast parser cannot make it delete a VM.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Container
from datetime import datetime
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.compute.models import (
    NetworkInterfaceReferenceProperties,
    OSDisk,
    StorageProfile,
    VirtualMachineProperties,
    VirtualMachineUpdate,
)
from azure.mgmt.core.polling.arm_polling import ARMPolling
from azure.mgmt.network import NetworkManagementClient

from mcm.driver import UnavailableError
from mcm_azure.connection import Connection
from mcm_azure.errors import ignore_gone, translate_errors
from mcm_azure.place import Place, location_name
from mcm_azure.resources import Attachment, AzureVM, Kind, Part, lower_keys, network_id, zone_name

_POLL_SECONDS = 2


class ResourceClient:
    """The resources of one resource group, for the duration of one driver call."""

    def __init__(self, connection: Connection, place: Place, deadline: float) -> None:
        self._group = place.group
        self._deadline = deadline
        arguments = (connection.credential, place.subscription, connection.endpoint)
        compute = ComputeManagementClient(*arguments, **connection.client_options())
        network = NetworkManagementClient(*arguments, **connection.client_options())
        self._operations: dict[Kind, Any] = {
            Kind.VM: compute.virtual_machines,
            Kind.DISK: compute.disks,
            Kind.NIC: network.network_interfaces,
            Kind.IP: network.public_ip_addresses,
            Kind.LOAD_BALANCER: network.load_balancers,
        }

    def read_vm(self, name: str) -> tuple[AzureVM, list[Attachment]] | None:
        with translate_errors(f"read VM {name}"):
            model = self._get(Kind.VM, name, expand="instanceView")
            return None if model is None else (vm_record(model), _attachments(model))

    def read_part(self, kind: Kind, name: str) -> Part | None:
        with translate_errors(f"read {kind.noun} {name}"):
            model = self._get(kind, name)
            return None if model is None else part_record(kind, model)

    def delete(self, kind: Kind, name: str) -> None:
        """Delete a resource and wait for the operation. The caller checks that the resource is gone."""
        with ignore_gone(), translate_errors(f"delete {kind.noun} {name}"):
            self._change_and_wait(self._operations[kind].begin_delete, kind, name)

    def begin_deletion(self, kind: Kind, name: str) -> None:
        """Delete a resource without waiting for the operation."""
        with ignore_gone(), translate_errors(f"delete {kind.noun} {name}"):
            self._change(self._operations[kind].begin_delete, kind, name, polling=False)

    def deallocate(self, name: str) -> None:
        with ignore_gone(), translate_errors(f"deallocate VM {name}"):
            self._change(self._operations[Kind.VM].begin_deallocate, Kind.VM, name, polling=False)

    def start(self, name: str) -> None:
        with translate_errors(f"start VM {name}"):
            self._change(self._operations[Kind.VM].begin_start, Kind.VM, name, polling=False)

    def set_to_detach(self, name: str, uid: str, part_ids: Container[str]) -> None:
        """Make these disks and NICs outlive the VM."""
        with translate_errors(f"set the foreign parts of VM {name} to Detach"):
            model = self._get(Kind.VM, name)
            if model is None or vm_record(model).uid != uid:
                return
            update = VirtualMachineUpdate(properties=_detaching(model, part_ids))
            # Azure replaces each array whole. Without the ETag, a disk attached meanwhile would be dropped.
            etag = (
                {"etag": model.etag, "match_condition": MatchConditions.IfNotModified} if model.etag else {}
            )
            begin = self._operations[Kind.VM].begin_update
            self._change_and_wait(begin, Kind.VM, name, parameters=update, **etag)

    def _get(self, kind: Kind, name: str, **options: Any) -> Any:
        with ignore_gone(), translate_errors(f"read {kind.noun} {name}"):
            # One immediate retry, and only for a dropped connection.
            options |= {"deadline": self._deadline, "retry_total": 1, "retry_status": 0}
            model = self._operations[kind].get(self._group, name, api_version=kind.api_version, **options)
            if model.name.lower() != name:
                raise ValueError("another resource")
            return model
        return None

    def _change(self, begin: Callable[..., Any], kind: Kind, name: str, **options: Any) -> Any:
        """Send a change once. It is never repeated without a new last look."""
        options |= {"deadline": self._deadline, "retry_total": 0}
        return begin(self._group, name, api_version=kind.api_version, **options)

    def _change_and_wait(self, begin: Callable[..., Any], kind: Kind, name: str, **options: Any) -> None:
        # The deadline also ends the thread on which the SDK polls.
        polling = ARMPolling(_POLL_SECONDS, deadline=self._deadline)
        poller = self._change(begin, kind, name, polling=polling, **options)
        try:
            poller.wait(max(self._deadline - time.monotonic(), 0))
        except HttpResponseError as error:
            if error.status_code != 403:
                raise
            # Reading an operation takes a permission of its own. The resource shows the progress too.
            while (model := self._get(kind, name)) and _lower(model.provisioning_state) in (
                "deleting",
                "updating",
            ):
                time.sleep(_POLL_SECONDS)
            return
        if not poller.done():
            raise UnavailableError(f"Azure is still at work on {kind.noun} {name}; mcm will look again")


def vm_record(vm: Any) -> AzureVM:
    scale_set, storage = vm.virtual_machine_scale_set, vm.storage_profile
    codes = [_lower(status.code) for status in (vm.instance_view and vm.instance_view.statuses) or ()]
    return AzureVM(
        name=vm.name.lower(),
        location=location_name(vm.location),
        tags=lower_keys(vm.tags),
        uid=_identity(vm.vm_id),
        created=_seconds(vm.time_created),
        deleting=_lower(vm.provisioning_state) == "deleting",
        size=_text(vm.hardware_profile and vm.hardware_profile.vm_size),
        computer_name=_lower(vm.os_profile and vm.os_profile.computer_name),
        os_disk_name=_lower(storage and storage.os_disk and storage.os_disk.name),
        managers=tuple(manager.lower() for manager in (scale_set and scale_set.id, vm.managed_by) if manager),
        zone=zone_name(location_name(vm.location), vm.zones),
        updating=_lower(vm.provisioning_state) == "updating",
        ephemeral=bool(storage and storage.os_disk and storage.os_disk.diff_disk_settings is not None),
        power=next((code.partition("/")[2] for code in codes if code.startswith("powerstate/")), ""),
    )


def part_record(kind: Kind, model: Any) -> Part:
    vm, created, source, state, subnets = None, None, None, None, []
    if kind is Kind.DISK:
        uid, vm, created = model.unique_id, model.managed_by, model.time_created
        state = model.disk_state
        users = [model.managed_by_extended, _lower(state) != "unattached"]
        source = model.creation_data and model.creation_data.create_option
    elif kind is Kind.NIC:
        uid, vm = model.resource_guid, model.virtual_machine and model.virtual_machine.id
        users = [model.private_endpoint, model.private_link_service, model.hosted_workloads]
        subnets = [each.subnet.id for each in model.ip_configurations or () if each.subnet]
    else:
        uid, users = model.resource_guid, [model.ip_configuration, model.nat_gateway]
    return Part(
        kind=kind,
        name=model.name.lower(),
        location=location_name(model.location),
        tags=lower_keys(model.tags),
        uid=_identity(uid),
        deleting=_lower(model.provisioning_state) == "deleting",
        in_use=bool(vm) or any(users),
        vm=_lower(vm),
        created=_seconds(created),
        source=_lower(source),
        disk_state=_lower(state),
        zone="" if kind is Kind.NIC else zone_name(location_name(model.location), model.zones),
        network=max(map(network_id, subnets), default=""),
    )


def _attachments(vm: Any) -> list[Attachment]:
    nics = (vm.network_profile and vm.network_profile.network_interfaces) or ()
    storage = vm.storage_profile
    disks = [(disk, int(disk.lun)) for disk in storage.data_disks or ()]
    return [Attachment(kind=Kind.NIC, resource_id=nic.id.lower()) for nic in nics] + [
        Attachment(
            kind=Kind.DISK,
            resource_id=_disk_id(disk),
            lun=lun,
            created_with_vm=_lower(disk.create_option) in ("empty", "fromimage"),
            deleted_with_vm=_lower(disk.delete_option) not in ("", "detach"),
        )
        for disk, lun in [*disks, (storage.os_disk, None)]
        if disk
    ]


def _detaching(vm: Any, part_ids: Container[str]) -> VirtualMachineProperties:
    """Build the update that sets these parts to Detach. It leaves the network alone unless a NIC changes."""
    os_disk, disks = vm.storage_profile.os_disk, vm.storage_profile.data_disks or []
    for disk in disks:
        if _disk_id(disk) in part_ids:
            disk.delete_option = "Detach"
    storage = StorageProfile(data_disks=disks)
    if os_disk and _disk_id(os_disk) in part_ids:
        storage.os_disk = OSDisk(create_option=os_disk.create_option, delete_option="Detach")
    update = VirtualMachineProperties(storage_profile=storage)
    for nic in (vm.network_profile and vm.network_profile.network_interfaces) or ():
        if nic.id.lower() in part_ids:
            nic.properties = NetworkInterfaceReferenceProperties(primary=nic.primary, delete_option="Detach")
            update.network_profile = vm.network_profile
    return update


def _disk_id(disk: Any) -> str:
    return _lower(disk.managed_disk and disk.managed_disk.id)


def _identity(value: str | None) -> str:
    if not value:
        raise ValueError("no identity")
    return value.lower()


def _text(value: Any) -> str:
    """Convert a field to text. The SDK gives an enum for a value that it knows, and a string otherwise."""
    return str(getattr(value, "value", value) or "")


def _lower(value: Any) -> str:
    return _text(value).lower()


def _seconds(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(microsecond=0)
