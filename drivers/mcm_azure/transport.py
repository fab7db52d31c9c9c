"""The SDK's HTTP pipeline, limited to one host, to a deadline and to replies of a bounded size.

Importing this module loads the SDK, so only the first request does so.
"""

import io
import time
from collections.abc import Iterator
from typing import Any

import requests
import urllib3
from azure.core import PipelineClient
from azure.core.pipeline import PipelineRequest, PipelineResponse, policies
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest, HttpResponse
from azure.mgmt.core.policies import ARMChallengeAuthenticationPolicy
from requests.adapters import HTTPAdapter

from mcm.driver import UnavailableError, read_reply
from mcm_azure.credentials import Login
from mcm_azure.model.place import Cloud

# Ends a trickling reply where mcm's deadline does not apply, as when a lock is set again.
REPLY_SECONDS = 120.0


class Pipeline:
    """Unlike the SDK's default pipeline, this follows no redirect and registers no resource provider."""

    def __init__(self, cloud: Cloud, login: Login | None) -> None:
        transport = _build_transport()
        steps: list[Any] = [
            policies.RequestIdPolicy(),
            policies.UserAgentPolicy(user_agent="mcm-safety"),
            _RetryWithinDeadline(retry_total=3, retry_backoff_factor=0.4),
            _HostAndDeadline(cloud.endpoint),
        ]
        if login:
            credential = login.credential(cloud.authority, transport)
            steps.append(ARMChallengeAuthenticationPolicy(credential, f"{cloud.endpoint}/.default"))
        self._client: Any = PipelineClient(cloud.endpoint, transport=transport, policies=steps)

    def send(
        self, method: str, url: str, body: object = None, etag: str = "", **options: Any
    ) -> HttpResponse:
        """`options` are the `deadline`, and any of the SDK's options for retries."""
        headers = {"Accept": "application/json"} | ({"If-Match": etag} if etag else {})
        request = HttpRequest(method, url, json=body, headers=headers)
        # As a stream, because `requests` would otherwise copy the body in pieces of 10 kB.
        response: HttpResponse = self._client.send_request(request, stream=True, **options)
        response.read()
        return response


class _RetryWithinDeadline(policies.RetryPolicy[Any, Any]):
    """Gives up at once if Retry-After ends past the deadline. The SDK's policy sleeps for any time."""

    def is_retry(self, settings: dict[str, Any], response: PipelineResponse[Any, Any]) -> bool:
        if not super().is_retry(settings, response):
            return False
        return bool(time.monotonic() + (self.get_retry_after(response) or 0) < response.context["deadline"])


class _HostAndDeadline(policies.SansIOHTTPPolicy[Any, Any]):
    """Refuses a request that is late or goes to another host.

    Links to pages and operations come from replies, and each request carries the access token.
    """

    def __init__(self, endpoint: str) -> None:
        self._prefixes = (f"{endpoint}/", f"{endpoint}:443/")

    def on_request(self, request: PipelineRequest[Any]) -> None:
        if not request.http_request.url.lower().startswith(self._prefixes):
            raise UnavailableError(
                f"Azure's reply links to a host other than {self._prefixes[0]}, which mcm does not follow; "
                "check for a proxy in between"
            )
        if "deadline" in request.context.options:
            request.context["deadline"] = request.context.options.pop("deadline")
        if time.monotonic() >= request.context["deadline"]:
            raise UnavailableError("Azure did not finish in time; mcm will look again")


class _BoundedAdapter(HTTPAdapter):
    """Reads each reply through `read_reply`, and hands the SDK a copy in memory."""

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        response = super().send(request, *args, **kwargs)
        try:
            body = read_reply(_chunks(response.raw))
        except urllib3.exceptions.HTTPError as error:
            raise requests.ConnectionError(error) from error
        finally:
            response.close()
        response.raw = urllib3.HTTPResponse(io.BytesIO(body), preload_content=False)
        return response


def _chunks(reply: urllib3.HTTPResponse) -> Iterator[bytes]:
    deadline = time.monotonic() + REPLY_SECONDS
    while chunk := reply.read1(1 << 20, decode_content=True):
        if time.monotonic() > deadline:
            raise UnavailableError("Azure's reply did not end in time; check the network and any proxy")
        yield chunk


def _build_transport() -> RequestsTransport:
    session = requests.Session()
    for scheme in ("https://", "http://"):  # Managed identities sign in over plain HTTP.
        session.mount(scheme, _BoundedAdapter(pool_maxsize=32))
    return RequestsTransport(
        session=session,
        session_owner=False,
        connection_timeout=10,
        read_timeout=30,
        connection_data_block_size=1 << 20,
    )
