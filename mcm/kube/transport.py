"""Sends one request to an API server, with its rate limit, time-outs and retries."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from urllib.parse import urlencode, urlsplit

import urllib3

from mcm.errors import OUT_OF_FILES
from mcm.immutable import to_json
from mcm.kube import api
from mcm.kube.calls import Call, Status, read_status
from mcm.runtime.clock import Clock
from mcm.runtime.descriptors import is_out_of_files
from mcm.runtime.ratelimit import RateLimit

TRANSPORT_ERRORS = (urllib3.exceptions.HTTPError, OSError)
_MOST_BYTES = 256 * 2**20
_MOST_THROTTLED_RETRIES = 4
_DEFAULT_RETRY_AFTER = 0.5
_LONGEST_RETRY_AFTER = 60.0

before_sending: ContextVar[Callable[[], None]] = ContextVar("before_sending")
"""A check that runs after every wait, just before the request is sent. It raises to call the request off."""


@dataclass(frozen=True, slots=True)
class Connection:
    host: str
    pool: urllib3.PoolManager
    authorization: Callable[[], str]
    impersonation: tuple[tuple[str, str], ...] = ()
    """The headers with which each request acts as another user."""
    probes_reuse_for: float = 0
    """Seconds for which probes that get an answer need not ask the connector again."""


class Connector(Protocol):
    def connect(self, *, renew: bool) -> Connection:
        """Return the current connection. With `renew`, the credentials were rejected: read them again."""


class Reply(NamedTuple):
    response: urllib3.BaseHTTPResponse
    body: bytes
    """Empty if the caller asked to read the response as a stream."""


class Transport:
    def __init__(self, connector: Connector, clock: Clock, limit: RateLimit | None, timeout: float) -> None:
        self._connector, self._clock, self._limit, self._timeout = connector, clock, limit, timeout
        self._proven_host = ""
        self._working: tuple[Connection, float] | None = None
        """The connection of the last request that was answered, and when the connector gave it."""

    def send(
        self,
        call: Call,
        method: str,
        query: Mapping[str, object] | None = None,
        *,
        body: object = None,
        timeout: float | None = None,
        stream: bool = False,
        probe: bool = False,
        urgent: bool = False,
        accept: str = "application/json",
    ) -> Reply:
        """Return a successful reply, or raise ApiError.

        A 401 is tried once more with new credentials. A 429 is tried again after its Retry-After, as long
        as the waits fit into the time-out. Neither was carried out, so this is safe for writes too.
        A `probe` is not rate-limited.
        """
        timeout = timeout or self._timeout
        path = call.path + (f"?{urlencode(query)}" if query else "")
        seconds_to_wait, retries = min(timeout, self._timeout), _MOST_THROTTLED_RETRIES
        renew = renewed = False
        while True:
            if self._limit and not probe:
                self._limit.wait(urgent=urgent)
            working, self._working, now = self._working, None, self._clock.monotonic()
            if not (probe and working and now - working[1] < working[0].probes_reuse_for) or renew:
                working = self._connector.connect(renew=renew), now
            connection = working[0]
            reply = self._exchange(connection, method, path, body, timeout, stream, accept)
            code = reply.response.status
            if code < 500 and code != 401:
                self._working = working
            if 200 <= code < 300:
                return reply
            renew = code == 401 and not renewed
            if renew:
                renewed = True
            elif code == 429:
                wait = _retry_after(reply.response)
                seconds_to_wait, retries = seconds_to_wait - wait, retries - 1
                if seconds_to_wait < 0 or retries < 0:
                    raise api.Throttled(call.object, wait)
                self._clock.sleep(wait)
            else:
                status = read_status(code, reply.body)
                if _finds_no_path(status):
                    self._check_address(connection, timeout)
                raise call.refused(status)

    def _check_address(self, connection: Connection, timeout: float) -> None:
        """Raise if the URL is not an API server's. Otherwise every kind would seem not to be installed."""
        if connection.host == self._proven_host:
            return
        reply = self._exchange(connection, "GET", "/version", None, timeout, False, "application/json")
        status = read_status(reply.response.status, reply.body)
        # Anybody may read /version by default. A server that hides it is still right if its URL has no path.
        if _finds_no_path(status) and (status.code == 404 or urlsplit(connection.host).path):
            cause = "no Kubernetes API is served at this URL; correct the kubeconfig's server and its path"
            raise api.Unreachable(f"API server {connection.host}", cause)
        if status.code == 200:
            self._proven_host = connection.host

    def _exchange(
        self,
        connection: Connection,
        method: str,
        path: str,
        body: object,
        timeout: float,
        stream: bool,
        accept: str,
    ) -> Reply:
        headers = urllib3.HTTPHeaderDict(connection.impersonation)
        headers.update({"Accept": accept, "User-Agent": "mcm-safety"})
        if body is not None:
            patching = method == "PATCH"
            headers["Content-Type"] = "application/merge-patch+json" if patching else "application/json"
        try:
            if authorization := connection.authorization():
                headers["Authorization"] = authorization
            if check := before_sending.get(None):
                check()
            response = connection.pool.request(
                method,
                connection.host + path,
                body=None if body is None else to_json(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
                retries=_retry_on_dead_connection(),
                redirect=False,
                preload_content=False,
            )
            streaming = stream and 200 <= response.status < 300
            return Reply(response, b"" if streaming else self._read(response, timeout))
        except (*TRANSPORT_ERRORS, ValueError) as error:
            raise _no_answer(connection, error) from None

    def _read(self, response: urllib3.BaseHTTPResponse, seconds: float) -> bytes:
        """Read the body within a deadline. A socket's time-out alone would let a server trickle for ever."""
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


def describe_cause(error: BaseException) -> str:
    if type(error) is ValueError:  # a bad header, whose text would hold the token
        return "the credentials are not a valid header"
    cause = getattr(error, "reason", None) or error
    if isinstance(cause, BaseException):
        cause = cause.__cause__ or cause
    return str(getattr(cause, "strerror", None) or cause)[:200] or type(cause).__name__


def _finds_no_path(status: Status) -> bool:
    """Whether the server did not know the path. RBAC refuses an unknown path before anything looks for it."""
    if status.code == 403:
        return ' path "' in status.message
    return status.code == 404 and not status.details.get("name")


def _no_answer(connection: Connection, error: Exception) -> api.Unreachable:
    """A failure of this process or of a proxy says nothing about the server, so it is never Absent."""
    server = f"API server {connection.host}"
    if is_out_of_files(error):
        return api.Unreachable(server, f"was not called: {OUT_OF_FILES}")
    message = f"no answer ({describe_cause(error)}); check that it is up and that the kubeconfig is right"
    if isinstance(connection.pool, urllib3.ProxyManager) or hasattr(connection.pool, "proxy_url"):
        return api.Unreachable(server, f"{message}, and check the proxy")
    not_connected = isinstance(getattr(error, "reason", error), urllib3.exceptions.ConnectTimeoutError)
    return (api.Absent if not_connected else api.Unreachable)(server, message)


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    try:
        seconds = urllib3.Retry().get_retry_after(response)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        seconds = None
    return min(seconds or _DEFAULT_RETRY_AFTER, _LONGEST_RETRY_AFTER)


def _retry_on_dead_connection() -> urllib3.Retry:
    """A pooled connection may have died while it was idle. Only a read is safe to send again."""
    return urllib3.Retry(
        total=1, connect=0, read=1, other=0, allowed_methods=("GET",), respect_retry_after_header=False
    )
