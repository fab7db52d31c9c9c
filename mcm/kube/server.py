"""The client of a real API server.

The kubernetes package's generated clients take over a second to import and decode 60 times slower
than msgspec, so only its kubeconfig loader is used.
"""

import builtins
import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Generic
from urllib.parse import quote

import msgspec

from mcm.kube import api
from mcm.kube.api import Change, Listing, Resource, Size, T, Wire, decode, schema_fields
from mcm.kube.calls import Call, Status, Unauthorized
from mcm.kube.resources import ORPHAN_VMS, REQUIRED
from mcm.kube.transport import TRANSPORT_ERRORS, Connector, Transport, describe_cause
from mcm.runtime.clock import Clock
from mcm.runtime.ratelimit import RateLimit

_PAGE = 250
"""Objects in a page. It is small because a Node can take 13 kB, and a page is in memory twice."""
_LIST_DEADLINE = 120.0
_MOST_ITEMS = 1_000_000
_DISCOVERY_LIFE = 60.0
_SCHEMA_LIFE = 10.0
"""Shorter, so that a CRD that a person has just updated is soon noticed."""
_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"


class _ListMeta(Wire, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")
    remaining_item_count: int | None = None


class _Page(Wire, Generic[T], frozen=True):
    kind: str
    metadata: _ListMeta
    items: list[T]


class _Column(Wire, frozen=True):
    name: str


class _Row(Wire, frozen=True):
    cells: list[Any]


class _Table(Wire, frozen=True):
    column_definitions: list[_Column]
    rows: list[_Row] | None = None


class _Event(Wire, frozen=True):
    type: str
    object: msgspec.Raw


class _Versioned(Wire, frozen=True):
    metadata: _ListMeta


class ApiServer:
    def __init__(
        self, connector: Connector, clock: Clock, limit: RateLimit | None = None, timeout: float = 30
    ) -> None:
        self._connector, self._clock, self._timeout = connector, clock, timeout
        self._transport = Transport(connector, clock, limit, timeout)
        self._found: dict[tuple[str, str], tuple[float, Resource]] = {}
        self._searches: dict[tuple[str, str], threading.Event] = {}
        self._lock = threading.Lock()

    def ping(self) -> None:
        # /version answers even while etcd is down, and /readyz as a whole also fails for harmless reasons.
        call = Call("get", "/readyz/etcd", "API server")
        try:
            self._transport.send(call, "GET", timeout=min(self._timeout, 10), probe=True)
        except (api.Forbidden, api.NotInstalled) as refusal:
            if isinstance(refusal, Unauthorized):
                raise
            self._transport.send(Call("get", "/readyz", "API server"), "GET", timeout=10, probe=True)

    def find(self, group: str, kind: str) -> Resource | None:
        """Callers at one time share a search that succeeds. That a kind is missing, each sees for itself."""
        own = threading.Event()
        with self._lock:
            first = self._searches.setdefault((group, kind), own)
        if first is not own:
            first.wait()
            return self._find(group, kind)
        try:
            return self._find(group, kind)
        finally:
            with self._lock:
                del self._searches[group, kind]
            own.set()

    def _find(self, group: str, kind: str) -> Resource | None:
        with self._lock:
            expires, resource = self._found.get((group, kind), (0.0, None))
        if resource and self._clock.monotonic() < expires:
            return resource
        try:
            resource = self._discover(group, kind)
        except api.NotInstalled:
            return None
        except (KeyError, TypeError):
            raise api.Undecodable(f"API group {group}", "discovery is garbled; check the server") from None
        if resource:
            life = _DISCOVERY_LIFE if resource.fields is None else _SCHEMA_LIFE
            with self._lock:
                self._found[group, kind] = (self._clock.monotonic() + life, resource)
        return resource

    def _discover(self, group: str, kind: str) -> Resource | None:
        def read(path: str) -> dict[str, Any]:
            return self._json(Call("get", path, f"API group {group}"), "GET")

        # The server lists the preferred version first.
        versions = [v["version"] for v in read(f"/apis/{quote(group)}")["versions"]] if group else ["v1"]
        for version in versions:
            served = read(f"/apis/{quote(group)}/{version}" if group else "/api/v1")["resources"]
            for each in served:
                if each["kind"] == kind and "/" not in each["name"]:
                    status = any(other["name"] == each["name"] + "/status" for other in served)
                    fields = self._read_fields(group, version, kind) if group == ORPHAN_VMS.group else None
                    return Resource(
                        group, version, each["name"], kind, each["namespaced"], status, fields=fields
                    )
        return None

    def _read_fields(self, group: str, version: str, kind: str) -> frozenset[str]:
        """Every user may read OpenAPI, while reading a CRD would take a cluster-wide permission."""
        call = Call("get", f"/openapi/v3/apis/{group}/{version}", f"API group {group}")
        name = ".".join((*reversed(group.split(".")), version, kind))
        schema = self._json(call, "GET")["components"]["schemas"].get(name)
        if schema is None:
            raise api.NotInstalled(kind, "its schema is not published yet")
        return schema_fields(schema)

    def list(
        self,
        resource: Resource,
        into: type[T],
        namespace: str = "",
        *,
        labels: str = "",
        not_older_than: str = "",
    ) -> Listing[T]:
        call = Call.on("list", resource, namespace)
        items: list[T] = []
        query: dict[str, object] = {"labelSelector": labels} if labels else {}
        query |= _field_selector(resource)
        if not_older_than:  # without a limit, which would make older servers read etcd
            query |= {"resourceVersion": not_older_than, "resourceVersionMatch": "NotOlderThan"}
        else:
            query["limit"] = _PAGE
        deadline = self._clock.monotonic() + _LIST_DEADLINE
        while True:
            if self._clock.monotonic() > deadline or len(items) > _MOST_ITEMS:
                raise api.Unreachable(call.object, "the list does not end; check the API server")
            # A long list that queued behind all other calls for each page would take many times as long.
            reply = self._transport.send(call, "GET", query, urgent="continue" in query)
            page = _decode_page(reply.body, into, resource, call)
            items += page.items
            if not page.metadata.next:
                return Listing(tuple(items), page.metadata.resource_version)
            query["continue"] = page.metadata.next

    def size(self, resource: Resource, namespace: str = "") -> Size | None:
        call = Call.on("list", resource, namespace)
        page = _decode_page(self._transport.send(call, "GET", {"limit": 1}).body, msgspec.Raw, resource, call)
        remaining = page.metadata.remaining_item_count if page.metadata.next else 0
        return (
            None if remaining is None else Size(len(page.items) + remaining, page.metadata.resource_version)
        )

    def cached_columns(
        self, resource: Resource, namespace: str = "", *, labels: str = ""
    ) -> builtins.list[dict[str, Any]]:
        call = Call.on("list", resource, namespace)
        query = {"resourceVersion": "0", "includeObject": "None"} | (
            {"labelSelector": labels} if labels else {}
        )
        table = _decode_reply(self._transport.send(call, "GET", query, accept=_TABLE).body, _Table, call)
        names = [each.name.lower().replace(" ", "") for each in table.column_definitions]
        return [dict(zip(names, row.cells, strict=False)) for row in table.rows or ()]

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        return decode(
            self._transport.send(Call.one("get", resource, namespace, name), "GET").body, into, resource
        )

    def create(self, resource: Resource, body: Mapping[str, Any], namespace: str = "") -> dict[str, Any]:
        typed = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        return self._json(Call.on("create", resource, namespace), "POST", typed)

    def patch(
        self,
        resource: Resource,
        name: str,
        patch: Mapping[str, Any],
        namespace: str = "",
        *,
        version: str = "",
        status: bool = False,
    ) -> dict[str, Any]:
        if version:
            patch = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
        call = Call.one("patch", resource, namespace, name, "/status" if status else "")
        return self._json(call, "PATCH", patch)

    def delete(self, resource: Resource, name: str, namespace: str = "", *, version: str = "") -> None:
        options = {"preconditions": {"resourceVersion": version}} if version else None
        self._json(Call.one("delete", resource, namespace, name), "DELETE", options)

    def watch(self, resource: Resource, namespace: str, since: str, seconds: int) -> Iterator[Change]:
        call = Call.on("watch", resource, namespace)
        query = {
            "watch": 1,
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
            **_field_selector(resource),
        }
        # The server ends the watch in time, so silence beyond that is a dead connection.
        response = self._transport.send(call, "GET", query, timeout=seconds + 10, stream=True).response
        try:
            for line in response:
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    raise call.refused(msgspec.json.decode(event.object, type=Status))
                version = msgspec.json.decode(event.object, type=_Versioned).metadata.resource_version
                yield Change(event.type, version, bytes(event.object))
        except (*TRANSPORT_ERRORS, msgspec.DecodeError) as error:
            cause = describe_cause(error)
            raise api.Unreachable(call.object, f"the watch broke ({cause}); it is retried") from None
        finally:
            response.close()
            response.release_conn()

    def _json(self, call: Call, method: str, body: object = None) -> dict[str, Any]:
        # An old CRD must refuse a write, and not drop what it does not know.
        strict = call.resource in REQUIRED and method != "DELETE"
        reply = self._transport.send(
            call, method, {"fieldValidation": "Strict"} if strict else None, body=body
        )
        return _decode_reply(reply.body, dict[str, Any], call)


def _decode_reply(body: bytes, into: type[T], call: Call) -> T:
    try:
        return msgspec.json.decode(body, type=into)
    except msgspec.DecodeError:
        raise call.garbled() from None


def _field_selector(resource: Resource) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={resource.only}"} if resource.only else {}


def _decode_page(body: bytes, into: type[T], resource: Resource, call: Call) -> _Page[T]:
    kind = f"{resource.kind}List"  # an empty list of another kind must not pass for "there are none"
    with contextlib.suppress(msgspec.DecodeError):
        decoded = msgspec.json.decode(body, type=_Page[into])  # type: ignore[valid-type]
        if decoded.kind == kind:
            return decoded
    page = _decode_reply(body, _Page[msgspec.Raw], call)
    if page.kind != kind:
        raise call.garbled()
    # Decoding one by one is slower, but names the object that is wrong.
    return _Page(kind, page.metadata, [decode(item, into, resource) for item in page.items])
