"""Sends requests to a project's services. The SDK logs in and finds them; msgspec reads their replies.

The SDK's own resource objects take most of a listing's CPU, and hide a reply that lacks its list.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar
from urllib.parse import quote

import msgspec

from mcm.driver import ConfigurationError, UnavailableError, paginate, read_reply
from mcm_openstack.errors import NotFoundError, error_for

if TYPE_CHECKING:
    from keystoneauth1 import access, session

TIMEOUT = 90
"""Longer than the 60 s for which Nova waits for a cell."""
COMPUTE, NETWORK, STORAGE = "compute", "network", "block-storage"
_COMPUTE_VERSION = "2.73"
"""The first to show the reason of a lock. It also shows the servers of a cell that is down, as stubs."""


class _Identified(Protocol):
    @property
    def id(self) -> str: ...


T = TypeVar("T", bound=_Identified)


@dataclass(frozen=True, slots=True)
class Session:
    sdk: session.Session
    interface: str


@dataclass(frozen=True)
class Collection(Generic[T]):
    """One kind of resource in OpenStack's API."""

    service: str
    singular: str
    """Its key in a reply."""
    type: type[T]
    listing: str = ""
    """What follows the collection's path in a request for its list."""

    def path(self, id: str = "") -> str:
        return f"/{self.singular.replace('_', '-')}s" + (id and f"/{quote(id, safe='')}")


class Connection:
    """One login. It is made at the first use, and renewed by the SDK."""

    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open_session = open_session
        self._session: Session | None = None
        self._lock = threading.Lock()

    @property
    def session(self) -> Session:
        with self._lock:
            self._session = self._session or self._open_session()
            return self._session

    @property
    def project_id(self) -> str:
        if project := self._log_in().project_id:
            return project
        raise ConfigurationError("the login has no project; name one in the credentials")

    def list_regions(self) -> list[str]:
        found = self._log_in().service_catalog.get_endpoints_data(COMPUTE, self.session.interface)
        return sorted(
            {each.region_name for service in found.values() for each in service if each.region_name}
        )

    def find_endpoint(self, service: str, region: str) -> str:
        """The service's address; empty if the region has no such service."""
        urls = self._log_in().service_catalog.get_urls(service, self.session.interface, region)
        url = next(filter(None, urls), "").rstrip("/")
        return f"{url.removesuffix('/v2.0')}/v2.0" if url and service == NETWORK else url

    def _log_in(self) -> access.AccessInfo:
        sdk: Any = self.session.sdk
        with _explain_failures("the login"):
            info: access.AccessInfo = sdk.auth.get_access(sdk)
        return info


@dataclass(frozen=True, slots=True)
class Region:
    """The project's resources in one region. Every method raises a DriverError if the cloud fails."""

    connection: Connection
    name: str
    """Empty for the only region of the cloud."""

    def list(self, kind: Collection[T], **query: str) -> Iterator[T]:
        """List a collection. Without a filter, that is the project's own, even for an admin."""
        if kind.service == STORAGE and not self.connection.find_endpoint(STORAGE, self.name):
            return iter(())
        if kind.service == NETWORK and not query:
            query = {"project_id": self.connection.project_id}
        return paginate(lambda marker: self.fetch_page(kind, query | ({"marker": marker} if marker else {})))

    def fetch_page(self, kind: Collection[T], query: Mapping[str, str]) -> tuple[tuple[T, ...], str]:
        """Return one page and the next one's marker. A link itself is never followed."""
        path = kind.path() + kind.listing
        page = self.get(kind.service, path, _page_type(kind), query)
        if not any(link.get("rel") == "next" for link in page.links):
            return page.items, ""
        if not page.items:
            raise UnavailableError(f"GET {path} gave an empty page that is not the last; try again later")
        return page.items, page.items[-1].id

    def read(self, kind: Collection[T], id: str) -> T | None:
        """Read one resource; None if it is gone."""
        try:
            item: T = self.get(kind.service, kind.path(id), _item_type(kind), {}).item
        except NotFoundError:
            return None
        return item

    def get(self, service: str, path: str, type: Any, query: Mapping[str, str]) -> Any:
        try:
            return msgspec.json.decode(self.send(service, "GET", path, query=query), type=type)
        except msgspec.DecodeError:
            raise UnavailableError(f"the reply to GET {path} is not OpenStack's; check for a proxy") from None

    def send(
        self,
        service: str,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        version: str = _COMPUTE_VERSION,
    ) -> bytes:
        request, url = f"{service} {method} {path}", self._locate(service)
        headers = {"OpenStack-API-Version": f"compute {version}"} if service == COMPUTE else {}
        with _explain_failures(request):
            reply = self.connection.session.sdk.request(
                url + path,
                method,
                json=body,
                params=query,
                headers=headers | {"Accept": "application/json"},
                stream=True,
                redirect=False,
                raise_exc=False,
                log=False,
            )
            with reply:
                content = read_reply(iter(lambda: reply.raw.read1(2**16, decode_content=True), b""))
        # A gateway's 404 page says nothing about the resource.
        if reply.status_code == 404 and "json" not in reply.headers.get("Content-Type", ""):
            raise UnavailableError(f"{request} did not reach OpenStack; check the way to the cloud's API")
        if reply.status_code >= 300:
            raise error_for(reply.status_code, request)
        return content

    def _locate(self, service: str) -> str:
        if not self.name and len(self.connection.list_regions()) > 1:
            raise ConfigurationError("the cloud has several regions; name one in the credentials")
        if url := self.connection.find_endpoint(service, self.name):
            return url
        raise ConfigurationError(f"the catalog has no {service} service in {self.name!r}; check the region")


@contextmanager
def _explain_failures(request: str) -> Iterator[None]:
    import urllib3
    from keystoneauth1 import exceptions

    try:
        yield
    except exceptions.HttpError as error:  # only a login raises it, and no resource is gone if that is 404
        raise error_for(401 if error.http_status in (400, 404) else error.http_status, "the login") from None
    except exceptions.SSLError:
        raise UnavailableError(f"{request} failed, as the certificate is not trusted; check the CA") from None
    except (exceptions.ClientException, urllib3.exceptions.HTTPError, OSError) as error:
        cause = type(error).__name__
        raise UnavailableError(f"{request} failed ({cause}); check the way to the cloud's API") from None


@cache
def _page_type(kind: Collection[Any]) -> Any:
    fields = [("items", tuple[kind.type, ...]), ("links", tuple[dict[str, str], ...], ())]  # type: ignore[name-defined]
    names = {"items": f"{kind.singular}s", "links": f"{kind.singular}s_links"}
    return msgspec.defstruct("Page", fields, rename=names)  # type: ignore[arg-type]


@cache
def _item_type(kind: Collection[Any]) -> Any:
    return msgspec.defstruct("Item", [("item", kind.type)], rename={"item": kind.singular})
