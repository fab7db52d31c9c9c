"""Lists the VMs of one selector, zone by zone."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from mcm.driver import VM
from mcm_gcp.compute import names
from mcm_gcp.compute.instance import LISTED_FIELDS, Instance
from mcm_gcp.compute.pages import list_collection
from mcm_gcp.errors import Call
from mcm_gcp.selection import GardenerSelector, Selector, describe
from mcm_gcp.transport import API


class _Region(msgspec.Struct):
    kind: Literal["compute#region"]
    zones: tuple[str, ...]


def list_vms(api: API, selector: Selector) -> Iterator[VM]:
    # An aggregated list would read every region, and so fail whenever any of them does.
    zones = [selector.zone] if isinstance(selector, GardenerSelector) else _list_zones(api, selector.region)
    for zone in zones:
        call = Call(f"list the VMs of {api.project}/{zone}", "compute.instances.list")
        path = f"zones/{zone}/instances"
        with call.validating():
            for instance in list_collection(api, call, path, Instance, LISTED_FIELDS, selector.server_filter):
                if selector.selects(instance):
                    yield describe(instance, selector, api.project, zone)


def _list_zones(api: API, region: str) -> list[str]:
    call = Call(f"list the zones of {api.project}/{region}", "compute.regions.get")
    found = api.read_with_retries(call, f"regions/{region}", _Region, {"fields": "kind,zones"})
    zones = sorted({names.last_part(link) for link in found.zones})
    if not zones or not all(names.ZONE.fits(zone) and names.region_of(zone) == region for zone in zones):
        raise call.untrusted("the reply does not name the region's zones")
    return zones
