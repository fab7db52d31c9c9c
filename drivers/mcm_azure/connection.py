"""Requests to Azure Resource Manager. Every failure is a DriverError."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import msgspec

from mcm.driver import PermissionDeniedError, UnavailableError, paginate
from mcm_azure.credentials import Login
from mcm_azure.errors import ignore_gone, reply_error, translate_errors
from mcm_azure.model.place import Cloud
from mcm_azure.model.records import Kind, ResourceType
from mcm_azure.model.replies import Item, Page, Wire

if TYPE_CHECKING:
    from azure.core.rest import HttpResponse

    from mcm_azure.transport import Pipeline

# A little less than mcm allows for a call, so that the driver's own error names the cause.
LISTING_SECONDS = 110.0
CHANGE_SECONDS = 570.0
POLL_SECONDS = 2.0

_T = TypeVar("_T")


class _Operation(Wire, frozen=True):
    status: str


class Connection:
    """One host and one login. Without a login, as for the public price list, requests carry no token."""

    def __init__(self, cloud: Cloud, login: Login | None) -> None:
        self._cloud = cloud
        self._login = login
        self._mutex = threading.Lock()
        self._pipeline: Pipeline | None = None

    def client(self, seconds: float) -> Client:
        from mcm_azure.transport import Pipeline

        with self._mutex, translate_errors("sign in"):
            self._pipeline = self._pipeline or Pipeline(self._cloud, self._login)
            return Client(self._pipeline, self._cloud.endpoint, time.monotonic() + seconds)


@dataclass(frozen=True, slots=True)
class Client:
    """Makes the requests of one driver call. `doing` completes "cannot ..." in an error."""

    pipeline: Pipeline
    endpoint: str
    deadline: float

    def extended(self, seconds: float) -> Client:
        return replace(self, deadline=time.monotonic() + seconds)

    def url(self, path: str, version: str) -> str:
        return f"{self.endpoint}{quote(path)}?api-version={version}"

    def get(self, url: str, shape: type[_T], doing: str, **retries: int) -> _T:
        return _decode(self._send("GET", url, doing, **retries), shape, doing)

    def list_items(self, path: str, version: str, what: str) -> Iterator[Item]:
        return self.list_pages(self.url(path, version), Page[Item], f"list the {what}")

    def list_pages(self, url: str, shape: type[Page[_T]], doing: str) -> Iterator[_T]:
        def fetch(link: str) -> tuple[list[_T], str | None]:
            page = self.get(link or url, shape, doing)
            return page.value, page.next_link

        return paginate(fetch)

    def read(self, kind: ResourceType, resource_id: str, uid: str | None = None) -> Item | None:
        """Read one resource. Returns None if it is gone or, given a `uid`, if another has taken its name."""
        version = kind.api_version + ("&$expand=instanceView" if kind is Kind.VM else "")
        doing = f"read {kind.noun} {resource_id.rpartition('/')[2]}"
        with ignore_gone():
            # One immediate retry, and only for a dropped connection.
            item = self.get(self.url(resource_id, version), Item, doing, retry_total=1, retry_status=0)
            if item.id.lower() != resource_id.lower():
                raise UnavailableError(
                    f"cannot {doing}: the reply is about something else; check for a proxy in between"
                )
            return item if uid is None or item.uid == uid else None
        return None

    def change(self, method: str, url: str, doing: str, body: object = None, etag: str = "") -> str:
        """Send a change once, as a repetition needs a new last look. Returns the URL of its operation."""
        reply = self._send(method, url, doing, body=body, etag=etag, retry_total=0)
        return reply.headers.get("Azure-AsyncOperation", "")

    def wait(self, operation: str, kind: ResourceType, changed: Item, doing: str) -> Item | None:
        """Wait until a change has ended, and return the resource as it is then. Raises if it has failed."""
        # Reading an operation takes a permission of its own. The resource shows the progress too.
        with suppress(PermissionDeniedError):
            while operation:
                reply = self._send("GET", operation, doing)
                status = _decode(reply, _Operation, doing).status.lower()
                if status in ("failed", "canceled"):
                    raise reply_error(reply.status_code, reply.content, doing)
                if status == "succeeded":
                    break
                asked = reply.headers.get("Retry-After", "")
                self.pause(doing, int(asked) if asked.isdecimal() else 0)
        while (item := self.read(kind, changed.id, changed.uid)) and (
            item.deleting or item.updating or item.power == "starting"
        ):
            self.pause(doing)
        return item

    def pause(self, doing: str, seconds: float = 0) -> None:
        """Sleep between two looks at something that Azure has not finished."""
        seconds = seconds or POLL_SECONDS
        if time.monotonic() + seconds >= self.deadline:
            raise UnavailableError(f"cannot {doing}: Azure did not finish in time; mcm will look again")
        time.sleep(seconds)

    def _send(self, method: str, url: str, doing: str, **options: Any) -> HttpResponse:
        with translate_errors(doing):
            reply = self.pipeline.send(method, url, deadline=self.deadline, **options)
        if reply.status_code not in ((200,) if method == "GET" else (200, 201, 202, 204)):
            raise reply_error(reply.status_code, reply.content, doing)
        return reply


def _decode(reply: HttpResponse, shape: type[_T], doing: str) -> _T:
    try:
        return msgspec.json.decode(reply.content, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnavailableError(
            f"cannot {doing}: Azure's reply cannot be read ({' '.join(str(error).split())[:160]}); "
            "if it lasts, check for a proxy in between"
        ) from None
