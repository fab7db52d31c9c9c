"""Reads and changes single resources through the SDK's own clients and models.

A deletion rests on these alone, so a mistake in the lean parser cannot cause one.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Container
from datetime import datetime
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.compute.models import StorageProfile, VirtualMachineProperties, VirtualMachineUpdate
from azure.mgmt.core.polling.arm_polling import ARMPolling
from azure.mgmt.network import NetworkManagementClient

from mcm.driver import UnavailableError
from mcm_azure.arm import Connection
from mcm_azure.errors import is_gone, translated
from mcm_azure.place import location_name
from mcm_azure.resources import Attachment, Kind, Part, Server, folded


class Resources:
    def __init__(self, connection: Connection) -> None:
        place, credential = connection.place, connection.credential
        self._group = place.group
        where = (place.subscription, place.cloud.endpoint)
        compute = ComputeManagementClient(credential, *where, **connection.pipeline())
        network = NetworkManagementClient(credential, *where, **connection.pipeline())
        self._operations: dict[Kind, Any] = {
            Kind.VM: compute.virtual_machines,
            Kind.DISK: compute.disks,
            Kind.NIC: network.network_interfaces,
            Kind.IP: network.public_ip_addresses,
        }

    def server(self, name: str, deadline: float) -> tuple[Server, list[Attachment]] | None:
        with translated(f"read VM {name}"):
            vm = self._get(Kind.VM, name, deadline)
            return None if vm is None else (server_record(vm), _attachments(vm))

    def part(self, kind: Kind, name: str, deadline: float) -> Part | None:
        with translated(f"read {kind.noun} {name}"):
            model = self._get(kind, name, deadline)
            return None if model is None else part_record(kind, model)

    def delete(self, kind: Kind, name: str, deadline: float) -> None:
        with translated(f"delete {kind.noun} {name}"):
            try:
                self._run(self._operations[kind].begin_delete, kind, name, deadline)
            except HttpResponseError as error:
                if not is_gone(error):
                    raise

    def spare(self, server: Server, disk_ids: Container[str], deadline: float) -> None:
        """Make these data disks outlive the VM."""
        with translated(f"set the foreign disks of VM {server.name} to Detach"):
            vm = self._get(Kind.VM, server.name, deadline)
            if vm is None or server_record(vm).uid != server.uid:
                return
            # Azure replaces the whole array, so the ETag keeps a disk attached meanwhile from being dropped.
            disks = vm.storage_profile.data_disks or []
            for disk in disks:
                if _disk_id(disk) in disk_ids:
                    disk.delete_option = "Detach"
            profile = StorageProfile(data_disks=disks)
            update = VirtualMachineUpdate(properties=VirtualMachineProperties(storage_profile=profile))
            unchanged = {"etag": vm.etag, "match_condition": MatchConditions.IfNotModified} if vm.etag else {}
            begin = self._operations[Kind.VM].begin_update
            self._run(begin, Kind.VM, server.name, deadline, parameters=update, **unchanged)

    def _get(self, kind: Kind, name: str, deadline: float) -> Any:
        try:
            # One retry, which is immediate, and only for a dropped connection.
            model = self._operations[kind].get(
                self._group,
                name,
                api_version=kind.api_version,
                deadline=deadline,
                retry_total=1,
                retry_status=0,
            )
        except HttpResponseError as error:
            if is_gone(error):
                return None
            raise
        if model.name.lower() != name:
            raise ValueError("another resource")
        return model

    def _run(self, begin: Callable[..., Any], kind: Kind, name: str, deadline: float, **options: Any) -> None:
        # The change is never repeated without a new look. Polls are, and the deadline ends their thread.
        poller = begin(
            self._group,
            name,
            api_version=kind.api_version,
            deadline=deadline,
            retry_total=0,
            polling=ARMPolling(2, deadline=deadline),
            **options,
        )
        poller.wait(max(deadline - time.monotonic(), 0))
        if not poller.done():
            raise UnavailableError(f"Azure is still at work on {kind.noun} {name}; mcm will look again")


def server_record(vm: Any) -> Server:
    scale_set, storage = vm.virtual_machine_scale_set, vm.storage_profile
    return Server(
        name=vm.name.lower(),
        location=location_name(vm.location),
        tags=folded(vm.tags),
        uid=_identity(vm.vm_id),
        created=_seconds(vm.time_created),
        deleting=_lower(vm.provisioning_state) == "deleting",
        size=_text(vm.hardware_profile and vm.hardware_profile.vm_size),
        computer_name=_lower(vm.os_profile and vm.os_profile.computer_name),
        os_disk_name=_lower(storage and storage.os_disk and storage.os_disk.name),
        managers=tuple(manager.lower() for manager in (scale_set and scale_set.id, vm.managed_by) if manager),
    )


def part_record(kind: Kind, model: Any) -> Part:
    vm, created, source = None, None, None
    if kind is Kind.DISK:
        uid, vm, created = model.unique_id, model.managed_by, model.time_created
        users = [model.managed_by_extended, _lower(model.disk_state) != "unattached"]
        source = model.creation_data and model.creation_data.create_option
    elif kind is Kind.NIC:
        uid, vm = model.resource_guid, model.virtual_machine and model.virtual_machine.id
        users = [model.private_endpoint, model.private_link_service, model.hosted_workloads]
    else:
        uid, users = model.resource_guid, [model.ip_configuration, model.nat_gateway]
    return Part(
        kind=kind,
        name=model.name.lower(),
        location=location_name(model.location),
        tags=folded(model.tags),
        uid=_identity(uid),
        deleting=_lower(model.provisioning_state) == "deleting",
        in_use=bool(vm) or any(users),
        vm=_lower(vm),
        created=_seconds(created),
        source=_lower(source),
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
            born_with_vm=_lower(disk.create_option) in ("empty", "fromimage"),
            dies_with_vm=_lower(disk.delete_option) not in ("", "detach"),
        )
        for disk, lun in [*disks, (storage.os_disk, None)]
        if disk
    ]


def _disk_id(disk: Any) -> str:
    return _lower(disk.managed_disk and disk.managed_disk.id)


def _identity(value: str | None) -> str:
    if not value:
        raise ValueError("no identity")
    return value.lower()


def _text(value: Any) -> str:
    """The SDK gives an enum for a value that it knows and a string for any other."""
    return str(getattr(value, "value", value) or "")


def _lower(value: Any) -> str:
    return _text(value).lower()


def _seconds(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(microsecond=0)
