"""Calls Compute Engine over the SDK's authenticated session, decoding only the fields that are used.

The SDK's generated clients take about 3 s to import, which is longer than the release of a lock may take.
Their parser also costs over ten times the CPU, and reads any JSON object as an empty page.
"""

from __future__ import annotations

import io
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from mcm.driver import ThrottledError, paginate, read_reply
from mcm_gcp.connection import Connection
from mcm_gcp.errors import BadReplyError, Call, LimitError

if TYPE_CHECKING:
    import requests

T = TypeVar("T")
Page = TypeVar("Page")

TIMEOUT = 20.0
"""Seconds of silence after which an ordinary call fails. The SDK's default is 600."""

# An instance may have 512 KiB of metadata, so 500 of them can exceed mcm's limit on a reply. 100 cannot.
_SMALL_PAGE = "100"
_ATTEMPTS = 4
_FIRST_BACKOFF = 0.5
_RETRY_WINDOW = 60.0  # No attempt starts later, so that a page ends within mcm's two minutes.


@contextmanager
def open_api(connection: Connection) -> Iterator[API]:
    """Open a session for one driver call. Its sockets are closed afterwards."""
    # These are imported late, so that building a driver loads no SDK.
    import requests
    from google.auth.transport.requests import AuthorizedSession, Request

    build: Callable[..., requests.Session] = AuthorizedSession
    with requests.Session() as token_session:
        with Call("load the credentials", "").translated():
            session = build(connection.credentials(), auth_request=Request(token_session))
        with session:
            for each in (session, token_session):
                each.hooks["response"].append(_read_body)
            yield API(connection, session)


def _read_body(response: requests.Response, **_: Any) -> None:
    """Read a reply, and end one that is too large or outlasts mcm's deadline."""
    with response.raw as raw:
        response.raw = io.BytesIO(read_reply(iter(lambda: raw.read1(2**16, decode_content=True), b"")))


class API:
    """The requests of one driver call. A path is relative to the project, unless it is a whole URL."""

    def __init__(self, connection: Connection, session: requests.Session) -> None:
        self.project = connection.project
        self._connection, self._session = connection, session

    def serves(self, project: str) -> bool:
        """Whether a link's project is this one. Links hold the ID even if the project was given by number."""
        return project == self.project or self.project.isdigit()

    def request(
        self,
        call: Call,
        method: str,
        path: str,
        shape: type[T],
        query: Mapping[str, str] | None = None,
        *,
        body: object = None,
        timeout: float | None = None,
    ) -> T:
        """Make one request, without retries."""
        return _decode(call, self._send(call, method, path, query or {}, body, timeout), shape)

    def read_with_retries(
        self, call: Call, path: str, shape: type[T], query: Mapping[str, str], method: str = "GET"
    ) -> T:
        last_start = time.monotonic() + _RETRY_WINDOW
        attempt = 0
        while True:
            attempt += 1
            response = None
            try:
                response = self._send(call, method, path, query, None if method == "GET" else {})
                if response.status_code == 200:
                    break
                raise call.from_response(response)
            except (ThrottledError, BadReplyError):
                delay = _delay(response, attempt)
                if attempt == _ATTEMPTS or time.monotonic() + delay > last_start:
                    raise
            time.sleep(delay)
        return _decode(call, response, shape)

    def read_pages(
        self,
        call: Call,
        path: str,
        shape: type[Page],
        query: Mapping[str, str],
        unpack: Callable[[Page], tuple[Iterable[T], str]],
        method: str = "GET",
    ) -> Iterator[T]:
        """Yield the items of all pages. `unpack` returns a page's items and the next page's token."""
        query = dict(query)

        def fetch(token: str) -> tuple[Iterable[T], str]:
            if token:
                query["pageToken"] = token
            try:
                return unpack(self.read_with_retries(call, path, shape, query, method))
            except LimitError:
                if query.get("maxResults", _SMALL_PAGE) == _SMALL_PAGE:
                    raise
            read_reply([b""])  # Raises if the limit that was exceeded is the deadline.
            query["maxResults"] = _SMALL_PAGE
            return fetch(token)

        with call.naming_limits():
            yield from paginate(fetch)

    def _send(
        self,
        call: Call,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: object = None,
        timeout: float | None = None,
    ) -> requests.Response:
        with call.translated():
            return self._session.request(
                method,
                path if path.startswith(("https://", "http://")) else self._connection.url(path),
                params={**query, "prettyPrint": "false"},
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": "application/json"},
                timeout=timeout or TIMEOUT,
                allow_redirects=False,
            )


def _decode(call: Call, response: requests.Response, shape: type[T]) -> T:
    if response.status_code != 200:
        raise call.from_response(response)
    with call.validating():
        return msgspec.json.decode(response.content, type=shape)


def _delay(response: requests.Response | None, attempt: int) -> float:
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    if response is not None and (asked := response.headers.get("Retry-After")):
        try:
            return Retry().parse_retry_after(asked)
        except (InvalidHeader, OverflowError, ValueError):
            pass
    return _FIRST_BACKOFF * 2.0 ** (attempt - 1) * random.uniform(0.5, 1.0)
