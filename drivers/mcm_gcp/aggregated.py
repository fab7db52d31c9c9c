"""Lists one collection in all zones and regions of a project, and says which of them did not answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from mcm.driver import UnreachableRegion
from mcm_gcp import names
from mcm_gcp.api import API
from mcm_gcp.errors import Call
from mcm_gcp.listing import ListPage, PageWarning

T = TypeVar("T")


class _Page(ListPage, Generic[T]):
    kind: str
    items: dict[str, dict[str, list[T] | PageWarning]] = msgspec.field(default_factory=dict)
    """For each zone or region, its resources under the collection's name, and perhaps a `warning`."""


def list_everywhere(
    api: API, collection: str, shape: type[T], fields: str, server_filter: str = ""
) -> Iterator[T | UnreachableRegion]:
    call = Call(f"list the {collection} of {api.project}", f"compute.{collection}.list")
    query = {
        "maxResults": "500",
        "returnPartialSuccess": "true",
        "fields": f"kind,nextPageToken,warning,unreachables,items/*/warning,items/*/{collection}({fields})",
    }
    if server_filter:
        query["filter"] = server_filter
    reported: set[str] = set()

    def unpack(page: _Page[T]) -> tuple[list[T | UnreachableRegion], str]:
        if not page.kind.endswith("AggregatedList"):
            raise call.untrusted("the reply is not a list")
        found: list[T | UnreachableRegion] = []
        missing = dict.fromkeys(page.unreachables, "UNREACHABLE")
        for place, entries in page.items.items():
            for entry in entries.values():
                if isinstance(entry, list):
                    found += entry
                elif entry.means_incomplete:
                    missing[place] = entry.code
        if page.warning and page.warning.means_incomplete and not missing:
            missing[""] = page.warning.code
        for place in sorted(missing.keys() - reported):
            error = call.failure(503, (), f"{place or 'part of it'} did not answer ({missing[place]})")
            found.append(UnreachableRegion(region=names.region_of_place(place), cause=str(error)))
        reported.update(missing)
        return found, page.next_page_token

    page_shape = _Page[shape]  # type: ignore[valid-type]
    return api.read_pages(call, f"aggregated/{collection}", page_shape, query, unpack)


def field_mask(shape: type[msgspec.Struct]) -> str:
    return ",".join(field.encode_name for field in msgspec.structs.fields(shape))
