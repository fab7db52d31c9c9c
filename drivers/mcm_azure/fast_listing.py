"""Lists resources, decoding only the fields that are used. The SDK's models cost many times the CPU.

The fields are typed, so a page of another shape is an error and never a shorter list.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from sys import intern
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from mcm.driver import UnavailableError, paginate
from mcm_azure.connection import Connection
from mcm_azure.errors import ignore_gone, translate_errors
from mcm_azure.place import Place, location_name
from mcm_azure.resources import AzureVM, Kind, Part, lower_keys, network_id, zone_name

Text = Annotated[str, Meta(min_length=1)]
Time = Annotated[datetime, Meta(tz=True)]
_T = TypeVar("_T")


class Wire(Struct, frozen=True, rename="camel", gc=False):
    """The base of the structs that replies are decoded into."""


class Page(Struct, Generic[_T], rename="camel", forbid_unknown_fields=True):
    value: list[_T]
    next_link: str | None = None


class Reference(Wire, frozen=True):
    id: Text


class _Resource(Wire, frozen=True):
    name: Text
    location: Text


class _Hardware(Wire, frozen=True):
    vm_size: str | None = None


class _OS(Wire, frozen=True):
    computer_name: str | None = None


class _DiffDisk(Wire, frozen=True):
    option: str | None = None


class _OSDisk(Wire, frozen=True):
    name: str | None = None
    diff_disk_settings: _DiffDisk | None = None


class _Storage(Wire, frozen=True):
    os_disk: _OSDisk = _OSDisk()


class _VMProperties(Wire, frozen=True):
    vm_id: Text
    provisioning_state: str | None = None
    time_created: Time | None = None
    virtual_machine_scale_set: Reference | None = None
    hardware_profile: _Hardware = _Hardware()
    os_profile: _OS | None = None
    storage_profile: _Storage = _Storage()


class _VM(_Resource, frozen=True):
    properties: _VMProperties
    tags: dict[str, str | None] | None = None
    zones: list[str] | None = None
    managed_by: str | None = None

    def record(self, kind: Kind) -> AzureVM:
        own, location = self.properties, location_name(self.location)
        managers = (own.virtual_machine_scale_set and own.virtual_machine_scale_set.id, self.managed_by)
        return AzureVM(
            name=self.name.lower(),
            location=location,
            tags=lower_keys(self.tags),
            uid=own.vm_id.lower(),
            created=own.time_created and own.time_created.replace(microsecond=0),
            deleting=(own.provisioning_state or "").lower() == "deleting",
            size=intern(own.hardware_profile.vm_size or ""),
            computer_name=((own.os_profile and own.os_profile.computer_name) or "").lower(),
            os_disk_name=(own.storage_profile.os_disk.name or "").lower(),
            managers=tuple([manager.lower() for manager in managers if manager]),
            zone=zone_name(location, self.zones),
            updating=(own.provisioning_state or "").lower() == "updating",
            ephemeral=own.storage_profile.os_disk.diff_disk_settings is not None,
        )


class _AddressProperties(Wire, frozen=True):
    subnet: Reference | None = None


class _Address(Wire, frozen=True):
    properties: _AddressProperties = _AddressProperties()


class _NetworkProperties(Wire, frozen=True):
    resource_guid: Text
    provisioning_state: str | None = None
    virtual_machine: Reference | None = None
    private_endpoint: Reference | None = None
    private_link_service: Reference | None = None
    hosted_workloads: list[str] | None = None
    ip_configuration: Reference | None = None
    nat_gateway: Reference | None = None
    ip_configurations: list[_Address] | None = None


class _Network(_Resource, frozen=True):
    """A NIC or a public IP."""

    properties: _NetworkProperties
    tags: dict[str, str | None] | None = None
    zones: list[str] | None = None

    def record(self, kind: Kind) -> Part:
        own, location = self.properties, location_name(self.location)
        return Part(
            kind=kind,
            name=self.name.lower(),
            location=location,
            tags=lower_keys(self.tags),
            uid=own.resource_guid.lower(),
            deleting=(own.provisioning_state or "").lower() == "deleting",
            in_use=bool(
                own.virtual_machine
                or own.private_endpoint
                or own.private_link_service
                or own.hosted_workloads
                or own.ip_configuration
                or own.nat_gateway
            ),
            vm=own.virtual_machine.id.lower() if own.virtual_machine else "",
            zone=zone_name(location, self.zones),
            network=max(
                (
                    network_id(subnet.id)
                    for each in own.ip_configurations or ()
                    if (subnet := each.properties.subnet)
                ),
                default="",
            ),
        )


class _Creation(Wire, frozen=True):
    create_option: str = ""


class _DiskProperties(Wire, frozen=True):
    unique_id: Text
    disk_state: str | None = None
    provisioning_state: str | None = None
    time_created: Time | None = None
    creation_data: _Creation = _Creation()


class _Disk(_Resource, frozen=True):
    properties: _DiskProperties
    tags: dict[str, str | None] | None = None
    zones: list[str] | None = None
    managed_by: str | None = None
    managed_by_extended: list[str] | None = None

    def record(self, kind: Kind) -> Part:
        own, location = self.properties, location_name(self.location)
        return Part(
            kind=kind,
            name=self.name.lower(),
            location=location,
            tags=lower_keys(self.tags),
            uid=own.unique_id.lower(),
            deleting=(own.provisioning_state or "").lower() == "deleting",
            in_use=bool(self.managed_by or self.managed_by_extended)
            or (own.disk_state or "").lower() != "unattached",
            vm=(self.managed_by or "").lower(),
            created=own.time_created and own.time_created.replace(microsecond=0),
            source=intern(own.creation_data.create_option.lower()),
            disk_state=intern((own.disk_state or "").lower()),
            zone=zone_name(location, self.zones),
        )


class _LockProperties(Wire, frozen=True):
    level: Text


class ManagementLock(Wire, frozen=True):
    id: Text
    properties: _LockProperties


def list_resources(
    connection: Connection, place: Place, kinds: Sequence[Kind], deadline: float
) -> Iterator[AzureVM | Part]:
    """Yield a resource group's resources of each kind in turn."""
    page_types: dict[Kind, Any] = {Kind.VM: Page[_VM], Kind.DISK: Page[_Disk]}

    # All kinds are one run of pages, so that each request counts against the rate limit. A token is the
    # index of a kind and a link.
    def fetch(token: str) -> tuple[list[AzureVM | Part], str]:
        number, _, link = token.partition(" ")
        index = int(number or 0)
        kind = kinds[index]
        url = link or connection.url(place.path(kind.resource_type), kind.api_version)
        with translate_errors(f"list the {kind.noun}s of resource group {place.group}"):
            body = connection.get(url, deadline)
        page = decode(body, page_types.get(kind, Page[_Network]), f"list of {kind.noun}s")
        records = [item.record(kind) for item in page.value]
        if page.next_link:
            return records, f"{index} {page.next_link}"
        return records, str(index + 1) if index + 1 < len(kinds) else ""

    return paginate(fetch)


def list_locks(connection: Connection, url: str, deadline: float) -> Iterator[ManagementLock]:
    def fetch(link: str) -> tuple[list[ManagementLock], str | None]:
        page = decode(connection.get(link or url, deadline), Page[ManagementLock], "list of locks")
        return page.value, page.next_link

    return paginate(fetch)


def read_vm(connection: Connection, place: Place, name: str, deadline: float) -> AzureVM | None:
    url = connection.url(f"{place.path(Kind.VM.resource_type)}/{name}", Kind.VM.api_version)
    with ignore_gone(), translate_errors(f"read VM {name}"):
        body = connection.get(url, deadline, retry_total=1, retry_status=0)
        return decode(body, _VM, f"VM {name}").record(Kind.VM)
    return None


def decode(body: bytes, shape: type[_T], what: str) -> _T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnavailableError(
            f"Azure's {what} cannot be read ({' '.join(str(error).split())[:160]}); "
            "if it lasts, check for a proxy in between"
        ) from None
