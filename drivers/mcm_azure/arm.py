"""The connection to Azure Resource Manager: the SDK's pipeline, held to one host and to a deadline."""

from __future__ import annotations

import time
from typing import Any
from urllib.parse import quote

import requests
from azure.core import PipelineClient
from azure.core.exceptions import HttpResponseError
from azure.core.pipeline import PipelineRequest, PipelineResponse, policies
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest
from azure.mgmt.core.policies import ARMChallengeAuthenticationPolicy
from requests.adapters import HTTPAdapter

from mcm.driver import UnavailableError
from mcm_azure.errors import translated
from mcm_azure.login import Login
from mcm_azure.place import Place
from mcm_azure.resources import Kind


class _Retry(policies.RetryPolicy[Any, Any]):
    """Gives up at once where Retry-After ends past the deadline. The SDK would sleep for any time."""

    def is_retry(self, settings: dict[str, Any], response: PipelineResponse[Any, Any]) -> bool:
        if not super().is_retry(settings, response):
            return False
        return bool(time.monotonic() + (self.get_retry_after(response) or 0) < response.context["deadline"])


class _Bounds(policies.SansIOHTTPPolicy[Any, Any]):
    """Links to pages and operations come from replies, and each request carries the token."""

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


class Connection:
    def __init__(self, place: Place, login: Login) -> None:
        self.place = place
        endpoint = place.cloud.endpoint
        with translated("sign in"):
            self.credential = login.credential(place.cloud.authority)
        session = requests.Session()
        session.mount("https://", HTTPAdapter(pool_maxsize=32))
        self._transport = RequestsTransport(
            session=session, connection_timeout=10, read_timeout=30, connection_data_block_size=1 << 20
        )
        self._client: PipelineClient[Any, Any] = PipelineClient(endpoint, **self.pipeline())

    def pipeline(self) -> dict[str, Any]:
        """Client options. Unlike the SDK's defaults they follow no redirect, register no resource provider
        and do not parse each body a second time. Every call must pass a `deadline`."""
        endpoint = self.place.cloud.endpoint
        return {
            "transport": self._transport,
            "policies": [
                policies.RequestIdPolicy(),
                policies.UserAgentPolicy(user_agent="mcm-safety"),
                _Retry(retry_total=3, retry_backoff_factor=0.4),
                _Bounds(endpoint),
                ARMChallengeAuthenticationPolicy(self.credential, f"{endpoint}/.default"),
            ],
        }

    def page(self, kind: Kind, link: str, deadline: float) -> bytes:
        path = quote(self.place.path(kind.resource_type))
        url = link or f"{self.place.cloud.endpoint}{path}?api-version={kind.api_version}"
        with translated(f"list the {kind.noun}s of resource group {self.place.group}"):
            request = HttpRequest("GET", url, headers={"Accept": "application/json"})
            response = self._client.send_request(request, deadline=deadline)
            if response.status_code != 200:
                raise HttpResponseError(response=response)
            body: bytes = response.content
            return body
