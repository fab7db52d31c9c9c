"""Decodes only the fields that a listing uses: the SDK's models cost many times the CPU.

What it reads is typed, and a page of another shape is an error rather than a shorter list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from mcm.driver import UnavailableError
from mcm_azure.place import location_name
from mcm_azure.resources import Kind, Part, Server, folded

_Text = Annotated[str, Meta(min_length=1)]
_Time = Annotated[datetime, Meta(tz=True)]
_T = TypeVar("_T")


class _Wire(Struct, frozen=True, rename="camel", gc=False):
    pass


class _Page(Struct, Generic[_T], rename="camel", forbid_unknown_fields=True):
    value: list[_T]
    next_link: str | None = None


class _Reference(_Wire, frozen=True):
    id: _Text


class _Resource(_Wire, frozen=True):
    name: _Text
    location: _Text


class _Hardware(_Wire, frozen=True):
    vm_size: str | None = None


class _OS(_Wire, frozen=True):
    computer_name: str | None = None


class _OSDisk(_Wire, frozen=True):
    name: str | None = None


class _Storage(_Wire, frozen=True):
    os_disk: _OSDisk = _OSDisk()


class _VMProperties(_Wire, frozen=True):
    vm_id: _Text
    provisioning_state: str | None = None
    time_created: _Time | None = None
    virtual_machine_scale_set: _Reference | None = None
    hardware_profile: _Hardware = _Hardware()
    os_profile: _OS | None = None
    storage_profile: _Storage = _Storage()


class _VM(_Resource, frozen=True):
    properties: _VMProperties
    tags: dict[str, str | None] | None = None
    managed_by: str | None = None

    def record(self) -> Server:
        own = self.properties
        managers = (own.virtual_machine_scale_set and own.virtual_machine_scale_set.id, self.managed_by)
        return Server(
            name=self.name.lower(),
            location=location_name(self.location),
            tags=folded(self.tags),
            uid=own.vm_id.lower(),
            created=own.time_created and own.time_created.replace(microsecond=0),
            deleting=(own.provisioning_state or "").lower() == "deleting",
            size=own.hardware_profile.vm_size or "",
            computer_name=((own.os_profile and own.os_profile.computer_name) or "").lower(),
            os_disk_name=(own.storage_profile.os_disk.name or "").lower(),
            managers=tuple([manager.lower() for manager in managers if manager]),
        )


class _NetworkProperties(_Wire, frozen=True):
    resource_guid: _Text
    provisioning_state: str | None = None
    virtual_machine: _Reference | None = None
    private_endpoint: _Reference | None = None
    private_link_service: _Reference | None = None
    hosted_workloads: list[str] | None = None
    ip_configuration: _Reference | None = None
    nat_gateway: _Reference | None = None


class _Network(_Resource, frozen=True):
    """A NIC or a public IP."""

    properties: _NetworkProperties
    tags: dict[str, str | None] | None = None

    def record(self, kind: Kind) -> Part:
        own = self.properties
        return Part(
            kind=kind,
            name=self.name.lower(),
            location=location_name(self.location),
            tags=folded(self.tags),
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
        )


class _Creation(_Wire, frozen=True):
    create_option: str = ""


class _DiskProperties(_Wire, frozen=True):
    unique_id: _Text
    disk_state: str | None = None
    provisioning_state: str | None = None
    time_created: _Time | None = None
    creation_data: _Creation = _Creation()


class _Disk(_Resource, frozen=True):
    properties: _DiskProperties
    tags: dict[str, str | None] | None = None
    managed_by: str | None = None
    managed_by_extended: list[str] | None = None

    def record(self, kind: Kind) -> Part:
        own = self.properties
        return Part(
            kind=kind,
            name=self.name.lower(),
            location=location_name(self.location),
            tags=folded(self.tags),
            uid=own.unique_id.lower(),
            deleting=(own.provisioning_state or "").lower() == "deleting",
            in_use=bool(self.managed_by or self.managed_by_extended)
            or (own.disk_state or "").lower() != "unattached",
            vm=(self.managed_by or "").lower(),
            created=own.time_created and own.time_created.replace(microsecond=0),
            source=own.creation_data.create_option.lower(),
        )


Fetch = Callable[[Kind, str], bytes]
"""Gives the body of a kind's page at a link; the empty link is the first page."""


def servers(fetch: Fetch) -> Iterator[Server]:
    return (vm.record() for vm in _items(fetch, Kind.VM, _Page[_VM]))


def parts(fetch: Fetch, kind: Kind) -> Iterator[Part]:
    if kind is Kind.DISK:
        return (disk.record(kind) for disk in _items(fetch, kind, _Page[_Disk]))
    return (item.record(kind) for item in _items(fetch, kind, _Page[_Network]))


def _items(fetch: Fetch, kind: Kind, page_type: type[_Page[_T]]) -> Iterator[_T]:
    link, seen = "", set()
    while link not in seen:
        seen.add(link)
        try:
            page = msgspec.json.decode(fetch(kind, link), type=page_type)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UnavailableError(
                f"Azure's list of {kind.noun}s cannot be read ({' '.join(str(error).split())[:160]}); "
                "if it lasts, check for a proxy in between"
            ) from None
        yield from page.value
        if not page.next_link:
            return
        link = page.next_link
    raise UnavailableError(f"Azure's pages of {kind.noun}s run in a circle; mcm will list again")
