"""Lists a project's resources of one kind, and reads one of them again for a last look."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from mcm.driver import DriverError, Resource, ResourceKind, ThrottledError, UnreachableRegion
from mcm_gcp import names, resources
from mcm_gcp.aggregated import field_mask, list_everywhere
from mcm_gcp.api import API
from mcm_gcp.errors import Call, NotFoundError
from mcm_gcp.instance import INVENTORY_FIELDS, Instance
from mcm_gcp.listing import ListPage
from mcm_gcp.load_balancers import LoadBalancerReader
from mcm_gcp.resources import UNKNOWN_USER, Address, Disk, Document, ForwardingRule


class _Region(msgspec.Struct):
    name: str


class _RegionPage(ListPage):
    kind: str
    items: tuple[_Region, ...] = ()


def list_regions(api: API) -> list[str]:
    call = Call(f"list the regions of {api.project}", "compute.regions.list")

    def unpack(page: _RegionPage) -> tuple[list[str], str]:
        page.require_complete(call)
        return [region.name for region in page.items], page.next_page_token

    query = {"fields": "kind,nextPageToken,warning,items/name"}
    return sorted(api.read_pages(call, "regions", _RegionPage, query, unpack))


def list_resources(api: API, kind: str) -> Iterator[Resource | UnreachableRegion]:
    collection, shape = collection_of(kind)
    fields = INVENTORY_FIELDS if shape is Instance else field_mask(shape)
    reader, reported = LoadBalancerReader(api), set()
    for document in list_everywhere(api, collection, shape, fields):
        if isinstance(document, UnreachableRegion):
            yield document
            continue
        try:
            resource = describe(document, reader)
        except ThrottledError:
            raise
        except DriverError as error:
            link = names.match_link(document.self_link)
            gap = UnreachableRegion(region=link.region if link else "", cause=str(error))
            if gap not in reported:
                reported.add(gap)
                yield gap
        else:
            yield resource


def read_document(api: API, listed: Resource) -> Any:
    """Read a disk, an address or a forwarding rule by its numeric ID; None if it is gone."""
    link = names.parse_link(listed.id)
    call = Call(f"read {listed.kind} {link.name}", names.permission(link.place, link.collection, "get"))
    try:
        document = api.request(call, "GET", f"{link.parent}/{listed.uid}", collection_of(listed.kind)[1])
    except NotFoundError as error:
        if error.concerns(link.collection):
            return None
        raise
    if (document.id, document.name) != (listed.uid, link.name):
        raise call.untrusted(f"the reply is not that {listed.kind}")
    return document


def describe(document: Document | Instance, reader: LoadBalancerReader) -> Resource:
    try:
        if isinstance(document, Instance):
            return resources.describe_instance(document)
        if isinstance(document, Disk):
            return resources.describe_disk(document)
        marks = reader.read_marks(document)
        if isinstance(document, Address):
            return resources.describe_address(document, marks)
        assert isinstance(document, ForwardingRule)
        backends = reader.read_topology(document).backends if marks.clusters else UNKNOWN_USER
        return resources.describe_forwarding_rule(document, marks, backends)
    except ValueError as error:
        raise Call(f"read {document.name!r:.70}", "").untrusted(f"the reply is malformed ({error})") from None


def collection_of(kind: str) -> tuple[str, Any]:
    """The API's name for a kind, and the class that its resources decode to."""
    return {
        ResourceKind.VM: ("instances", Instance),
        ResourceKind.DISK: ("disks", Disk),
        ResourceKind.IP: ("addresses", Address),
        ResourceKind.LOAD_BALANCER: ("forwardingRules", ForwardingRule),
    }[ResourceKind(kind)]
