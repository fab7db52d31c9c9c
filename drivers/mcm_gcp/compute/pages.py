"""Lists a collection in one place, or in all zones and regions of a project."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from mcm.driver import UnreachableRegion
from mcm_gcp.compute import names
from mcm_gcp.errors import Call
from mcm_gcp.transport import API

T = TypeVar("T")


class _Warning(msgspec.Struct):
    code: str = ""
    message: str = ""

    @property
    def means_incomplete(self) -> bool:
        return self.code != "NO_RESULTS_ON_PAGE"


class _Page(msgspec.Struct, rename="camel", kw_only=True):
    kind: str
    next_page_token: str = ""
    warning: _Warning | None = None
    unreachables: tuple[str, ...] = ()
    error: None = None


class _PlainPage(_Page, Generic[T]):
    items: tuple[T, ...] = ()


class _AggregatedPage(_Page, Generic[T]):
    items: dict[str, dict[str, list[T] | _Warning]] = msgspec.field(default_factory=dict)
    """For each zone or region, its resources under the collection's name, and perhaps a `warning`."""


def list_collection(
    api: API, call: Call, path: str, shape: type[T], fields: str, server_filter: str = ""
) -> Iterator[T]:
    """Yield all of a collection, or raise. Without `fields`, its resources arrive whole."""
    query = _query(f"items({fields})" if fields else "items", server_filter)
    # A page's kind is its collection in the singular, as in compute#targetTcpProxyList.
    members = path.endswith("/listInstances")
    kind = "compute#instanceGroupsList" if members else f"compute#{names.last_part(path)[:-3]}"

    def unpack(page: _PlainPage[T]) -> tuple[tuple[T, ...], str]:
        if not page.kind.startswith(kind) or not (members or page.kind.endswith("List")):
            raise call.untrusted("the reply is not that list")
        if page.unreachables:
            raise call.failure(503, (), f"{', '.join(page.unreachables)} cannot be reached")
        if (warning := page.warning) and warning.means_incomplete:
            message = f"some may be missing: {warning.message} ({warning.code})"
            raise call.failure(503, [warning.code], message)
        return page.items, page.next_page_token

    page_shape = _PlainPage[shape]  # type: ignore[valid-type]
    return api.read_pages(call, path, page_shape, query, unpack, "POST" if members else "GET")


def list_everywhere(
    api: API, collection: str, shape: type[T], fields: str, server_filter: str = ""
) -> Iterator[T | UnreachableRegion]:
    """Yield a collection's resources in all zones and regions, and those places that did not answer."""
    call = Call(f"list the {collection} of {api.project}", f"compute.{collection}.list")
    query = _query(f"unreachables,items/*/warning,items/*/{collection}({fields})", server_filter)
    reported: set[str] = set()

    def unpack(page: _AggregatedPage[T]) -> tuple[list[T | UnreachableRegion], str]:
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

    page_shape = _AggregatedPage[shape]  # type: ignore[valid-type]
    query["returnPartialSuccess"] = "true"
    return api.read_pages(call, f"aggregated/{collection}", page_shape, query, unpack)


def field_mask(shape: type[msgspec.Struct]) -> str:
    return ",".join(field.encode_name for field in msgspec.structs.fields(shape))


def _query(fields: str, server_filter: str) -> dict[str, str]:
    query = {"maxResults": "500", "fields": f"kind,nextPageToken,warning,{fields}"}
    return query | {"filter": server_filter} if server_filter else query
