"""The client of a real API server.

The kubernetes package's generated clients take over a second to import and decode 60 times slower
than msgspec, so only its authentication and connection pool are used.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from mcm.immutable import to_json
from mcm.kube import api
from mcm.kube.api import Change, Listing, Resource, T, Wire, decode
from mcm.kube.calls import Call, Status, Unauthorized, read_status
from mcm.runtime.clock import Clock
from mcm.runtime.ratelimit import RateLimit

_PAGE = 250
"""A Node can take 13 kB, and a page is in memory twice."""
_LIST_DEADLINE = 120.0
_MOST_ITEMS = 1_000_000
_MOST_BYTES = 256 * 2**20
_DISCOVERY_LIFE = 60.0
_TRANSPORT_ERRORS = (urllib3.exceptions.HTTPError, OSError)


@dataclass(frozen=True, slots=True)
class Connection:
    host: str
    pool: urllib3.PoolManager
    authorization: Callable[[], str]


class Connector(Protocol):
    def connect(self, *, renew: bool) -> Connection:
        """With `renew`, the credentials were rejected: read them again."""


class _Reply(NamedTuple):
    stream: urllib3.BaseHTTPResponse
    body: bytes
    """Empty if the stream is the caller's to read."""


class _ListMeta(Wire, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class _Page(Wire, Generic[T], frozen=True):
    metadata: _ListMeta
    items: list[T]


class _Event(Wire, frozen=True):
    type: str
    object: msgspec.Raw


class _Versioned(Wire, frozen=True):
    metadata: _ListMeta


class ApiServer:
    def __init__(
        self, connector: Connector, clock: Clock, limit: RateLimit | None = None, timeout: float = 30
    ) -> None:
        self._connector, self._clock, self._limit, self._timeout = connector, clock, limit, timeout
        self._found: dict[tuple[str, str], tuple[float, Resource]] = {}
        self._lock = threading.Lock()

    def ping(self) -> None:
        # /version answers while etcd is down; and /readyz as a whole fails for reasons that harm no read.
        call = Call("get", "/readyz/etcd", "API server")
        try:
            self._send(call, "GET", timeout=min(self._timeout, 10), limited=False)
        except (api.Forbidden, api.NotInstalled) as refusal:
            if isinstance(refusal, Unauthorized):
                raise
            self._send(Call("get", "/readyz", "API server"), "GET", timeout=10, limited=False)

    def find(self, group: str, kind: str) -> Resource | None:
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
            with self._lock:
                self._found[group, kind] = (self._clock.monotonic() + _DISCOVERY_LIFE, resource)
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
                    return Resource(group, version, each["name"], kind, each["namespaced"], status)
        return None

    def list(self, resource: Resource, into: type[T], namespace: str = "", *, labels: str = "") -> Listing[T]:
        call = Call.on("list", resource, namespace)
        items: list[T] = []
        query: dict[str, object] = {"limit": _PAGE} | ({"labelSelector": labels} if labels else {})
        deadline = self._clock.monotonic() + _LIST_DEADLINE
        while True:
            if self._clock.monotonic() > deadline or len(items) > _MOST_ITEMS:
                raise api.Unreachable(call.object, "the list does not end; check the API server")
            page = _decode_page(self._send(call, "GET", query).body, into, resource, call)
            items += page.items
            if not page.metadata.next:
                return Listing(tuple(items), page.metadata.resource_version)
            query["continue"] = page.metadata.next

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        return decode(self._send(Call.one("get", resource, namespace, name), "GET").body, into, resource)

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
        }
        # The server ends the watch in time, so silence beyond that is a dead connection.
        response = self._send(call, "GET", query, timeout=seconds + 10, stream=True).stream
        try:
            for line in response:
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    raise call.refused(msgspec.json.decode(event.object, type=Status))
                version = msgspec.json.decode(event.object, type=_Versioned).metadata.resource_version
                yield Change(event.type, version, bytes(event.object))
        except (*_TRANSPORT_ERRORS, msgspec.DecodeError) as error:
            raise api.Unreachable(call.object, f"the watch broke ({_cause(error)}); it is retried") from None
        finally:
            response.close()
            response.release_conn()

    def _json(self, call: Call, method: str, body: object = None) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self._send(call, method, body=body).body, type=dict[str, Any])
        except msgspec.DecodeError:
            raise call.garbled() from None

    def _send(
        self,
        call: Call,
        method: str,
        query: Mapping[str, object] | None = None,
        *,
        body: object = None,
        timeout: float | None = None,
        stream: bool = False,
        limited: bool = True,
    ) -> _Reply:
        if limited and self._limit:
            self._limit.wait()
        headers = {"Accept": "application/json", "User-Agent": "mcm-safety"}
        if body is not None:
            headers["Content-Type"] = (
                "application/merge-patch+json" if method == "PATCH" else "application/json"
            )
        timeout = timeout or self._timeout
        for renew in (False, True):
            connection = self._connector.connect(renew=renew)
            try:
                authorization = connection.authorization()
                response = connection.pool.request(
                    method,
                    connection.host + call.path + (f"?{urlencode(query)}" if query else ""),
                    body=None if body is None else to_json(body),
                    headers=headers | ({"Authorization": authorization} if authorization else {}),
                    timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
                    retries=_retries(),
                    redirect=False,
                    preload_content=False,
                )
                good = 200 <= response.status < 300
                data = b"" if good and stream else self._read(response, timeout)
                if good:
                    return _Reply(response, data)
                status = read_status(response.status, data)
            except (*_TRANSPORT_ERRORS, ValueError) as error:
                absent = isinstance(getattr(error, "reason", error), urllib3.exceptions.ConnectTimeoutError)
                raise (api.Absent if absent else api.Unreachable)(
                    f"API server {connection.host}",
                    f"no answer ({_cause(error)}); check that it is up and that the kubeconfig is right",
                ) from None
            if status.code != 401:
                break
        raise call.refused(status)

    def _read(self, response: urllib3.BaseHTTPResponse, seconds: float) -> bytes:
        """A socket's time-out is for each read, so a server that trickles could hold us for ever."""
        deadline, size, parts = self._clock.monotonic() + 2 * seconds, 0, []
        try:
            while part := response.read1(2**20):
                parts.append(part)
                size += len(part)
                if self._clock.monotonic() > deadline or size > _MOST_BYTES:
                    response.close()
                    raise TimeoutError("the reply does not end")
        finally:
            response.release_conn()
        return b"".join(parts)


def _retries() -> urllib3.Retry:
    # A pooled connection may have died while idle, and a busy server says when to come back.
    return urllib3.Retry(
        total=2,
        connect=0,
        read=1,
        other=0,
        allowed_methods=("GET",),
        status_forcelist=(429,),
        raise_on_status=False,
        respect_retry_after_header=False,
        backoff_factor=0.5,
    )


def _cause(error: BaseException) -> str:
    if type(error) is ValueError:  # a bad header: its text would hold the token
        return "the credentials are not a valid header"
    cause = getattr(error, "reason", None) or error
    if isinstance(cause, BaseException):
        cause = cause.__cause__ or cause
    return str(getattr(cause, "strerror", None) or cause)[:200] or type(cause).__name__


def _decode_page(body: bytes, into: type[T], resource: Resource, call: Call) -> _Page[T]:
    try:
        return msgspec.json.decode(body, type=_Page[into])  # type: ignore[valid-type]
    except msgspec.DecodeError:
        pass
    try:
        page = msgspec.json.decode(body, type=_Page[msgspec.Raw])
    except msgspec.DecodeError:
        raise call.garbled() from None
    # Slower, but names the object that is wrong.
    return _Page(page.metadata, [decode(item, into, resource) for item in page.items])
