"""Lists the VMs of one selector, zone by zone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import msgspec

from mcm.driver import VM
from mcm_gcp import names
from mcm_gcp.api import API, open_api
from mcm_gcp.connection import Connection
from mcm_gcp.errors import Call
from mcm_gcp.instance import LISTED_FIELDS, Instance
from mcm_gcp.selection import GardenerSelector, Selector, describe


class PageWarning(msgspec.Struct):
    code: str = ""
    message: str = ""

    @property
    def means_incomplete(self) -> bool:
        return self.code != "NO_RESULTS_ON_PAGE"


class ListPage(msgspec.Struct, rename="camel", kw_only=True):
    """The fields that every page of a Compute Engine list has."""

    next_page_token: str = ""
    warning: PageWarning | None = None
    unreachables: tuple[str, ...] = ()
    error: None = None

    def require_complete(self, call: Call) -> None:
        if self.unreachables:
            raise call.failure(503, (), f"{', '.join(self.unreachables)} cannot be reached")
        if (warning := self.warning) and warning.means_incomplete:
            message = f"some may be missing: {warning.message} ({warning.code})"
            raise call.failure(503, [warning.code], message)


class _InstancePage(ListPage):
    kind: Literal["compute#instanceList"]
    items: tuple[Instance, ...] = ()


class _Region(msgspec.Struct):
    kind: Literal["compute#region"]
    zones: tuple[str, ...]


def list_vms(connection: Connection, selector: Selector) -> Iterator[VM]:
    with open_api(connection) as api:
        # An aggregated list would read every region, and so fail whenever any of them does.
        zones = (
            [selector.zone] if isinstance(selector, GardenerSelector) else list_zones(api, selector.region)
        )
        for zone in zones:
            yield from _list_zone(api, selector, zone)


def list_zones(api: API, region: str) -> list[str]:
    call = Call(f"list the zones of {api.project}/{region}", "compute.regions.get")
    found = api.read_with_retries(call, f"regions/{region}", _Region, {"fields": "kind,zones"})
    zones = sorted({names.last_part(link) for link in found.zones})
    if not zones or not all(names.ZONE.fits(zone) and names.region_of(zone) == region for zone in zones):
        raise call.untrusted("the reply does not name the region's zones")
    return zones


def _list_zone(api: API, selector: Selector, zone: str) -> Iterator[VM]:
    call = Call(f"list the VMs of {api.project}/{zone}", "compute.instances.list")
    query = {"maxResults": "500", "fields": f"kind,nextPageToken,warning,items({LISTED_FIELDS})"}
    if selector.server_filter:
        query["filter"] = selector.server_filter

    def unpack(page: _InstancePage) -> tuple[list[VM], str]:
        page.require_complete(call)
        try:
            vms = [
                describe(each, selector, api.project, zone) for each in page.items if selector.selects(each)
            ]
        except ValueError as error:
            raise call.untrusted(str(error)) from None
        return vms, page.next_page_token

    return api.read_pages(call, f"zones/{zone}/instances", _InstancePage, query, unpack)
