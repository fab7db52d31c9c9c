"""Lists instances over the SDK's authenticated session, decoding only the fields that are used.

The SDK's own parser costs over ten times the CPU, and reads any JSON object as an empty page.
"""

from __future__ import annotations

import random
import time
from collections.abc import Iterator, Mapping
from typing import Literal, TypeVar

import msgspec
import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from mcm.driver import VM, ThrottledError, UnavailableError
from mcm_gcp import names
from mcm_gcp.connection import TIMEOUT, Connection
from mcm_gcp.errors import Call
from mcm_gcp.instance import FIELDS, Instance
from mcm_gcp.selection import GardenerSelector, Selector, describe

Reply = TypeVar("Reply")

_ATTEMPTS = 4
_FIRST_BACKOFF = 0.5
_RETRY_WINDOW = 60.0  # No attempt starts later, so that a page ends within mcm's two minutes.


class _Warning(msgspec.Struct):
    code: str = ""
    message: str = ""


class _Page(msgspec.Struct, rename="camel"):
    kind: Literal["compute#instanceList"]
    items: tuple[Instance, ...] = ()
    next_page_token: str = ""
    warning: _Warning | None = None
    unreachables: tuple[str, ...] = ()
    error: None = None


class _Region(msgspec.Struct):
    kind: Literal["compute#region"]
    zones: tuple[str, ...]


def list_vms(connection: Connection, selector: Selector) -> Iterator[VM]:
    with connection.session() as session:
        for zone in _zones(connection, session, selector):
            yield from _list_zone(connection, session, selector, zone)


def _zones(connection: Connection, session: requests.Session, selector: Selector) -> list[str]:
    if isinstance(selector, GardenerSelector):
        return [selector.zone]
    # Not an aggregated list: that one reads every region, and depends on them all.
    call = Call(f"list the zones of {connection.project}/{selector.region}", "compute.regions.get")
    url = connection.url(f"regions/{selector.region}")
    region = _get(session, call, url, {"fields": "kind,zones"}, _Region)
    zones = sorted({link.rpartition("/")[2] for link in region.zones})
    if not zones or not all(names.ZONE.fits(zone) and selector.covers(zone) for zone in zones):
        raise call.untrusted("the reply does not name the region's zones")
    return zones


def _list_zone(
    connection: Connection, session: requests.Session, selector: Selector, zone: str
) -> Iterator[VM]:
    call = Call(f"list the VMs of {connection.project}/{zone}", "compute.instances.list")
    url = connection.url(f"zones/{zone}/instances")
    query = {"maxResults": "500", "fields": f"kind,nextPageToken,warning,items({FIELDS})"}
    if selector.server_filter:
        query["filter"] = selector.server_filter
    tokens: set[str] = set()
    while True:
        page = _get(session, call, url, query, _Page)
        if page.unreachables:
            raise call.failure(503, (), f"{', '.join(page.unreachables)} cannot be reached")
        if (warning := page.warning) and warning.code != "NO_RESULTS_ON_PAGE":
            raise call.failure(503, [warning.code], f"VMs may be missing: {warning.message} ({warning.code})")
        try:
            vms = [
                describe(instance, selector, connection.project, zone)
                for instance in page.items
                if selector.selects(instance)
            ]
        except ValueError as error:
            raise call.untrusted(str(error)) from None
        yield from vms
        if not page.next_page_token:
            return
        if page.next_page_token in tokens:
            raise call.untrusted("the pages go round in a circle")
        tokens.add(page.next_page_token)
        query["pageToken"] = page.next_page_token


def _get(
    session: requests.Session, call: Call, url: str, query: Mapping[str, str], kind: type[Reply]
) -> Reply:
    body = _fetch(session, call, url, query)
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        raise call.untrusted(f"the reply is unreadable ({error})") from None


def _fetch(session: requests.Session, call: Call, url: str, query: Mapping[str, str]) -> bytes:
    last_start = time.monotonic() + _RETRY_WINDOW
    attempt = 0
    while True:
        attempt += 1
        response = None
        try:
            with call.translated():
                response = session.get(
                    url, params={**query, "prettyPrint": "false"}, timeout=TIMEOUT, allow_redirects=False
                )
            if response.status_code == 200:
                return response.content
            raise call.from_response(response)
        except (ThrottledError, UnavailableError):
            delay = _delay(response, attempt)
            if attempt == _ATTEMPTS or time.monotonic() + delay > last_start:
                raise
        time.sleep(delay)


def _delay(response: requests.Response | None, attempt: int) -> float:
    if response is not None and (asked := response.headers.get("Retry-After")):
        try:
            return Retry().parse_retry_after(asked)
        except (InvalidHeader, OverflowError, ValueError):
            pass
    return _FIRST_BACKOFF * 2.0 ** (attempt - 1) * random.uniform(0.5, 1.0)
