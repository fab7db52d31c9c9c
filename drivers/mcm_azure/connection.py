"""The connection to Azure Resource Manager: the SDK's pipeline, limited to one host and to a deadline."""

from __future__ import annotations

import time
from typing import Any
from urllib.parse import quote

from azure.core import PipelineClient
from azure.core.exceptions import HttpResponseError
from azure.core.pipeline import PipelineRequest, PipelineResponse, policies
from azure.core.rest import HttpRequest
from azure.mgmt.core.policies import ARMChallengeAuthenticationPolicy

from mcm.driver import UnavailableError
from mcm_azure.errors import translate_errors
from mcm_azure.login import Login
from mcm_azure.place import Cloud
from mcm_azure.transport import build_transport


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


class Connection:
    """Requests to one host. Without a login, as for the public price list, they carry no token."""

    def __init__(self, cloud: Cloud, login: Login | None) -> None:
        self.endpoint = cloud.endpoint
        self._transport = build_transport()
        with translate_errors("sign in"):
            self.credential: Any = login and login.credential(cloud.authority, self._transport)
        self._client: PipelineClient[Any, Any] = PipelineClient(self.endpoint, **self.client_options())

    def client_options(self) -> dict[str, Any]:
        """Options for an SDK client. Every call of that client must pass a `deadline`.

        Unlike the SDK's defaults, they follow no redirect, register no resource provider and do not parse
        each body a second time.
        """
        steps: list[Any] = [
            policies.RequestIdPolicy(),
            policies.UserAgentPolicy(user_agent="mcm-safety"),
            _RetryWithinDeadline(retry_total=3, retry_backoff_factor=0.4),
            _HostAndDeadline(self.endpoint),
        ]
        if self.credential:
            steps.append(ARMChallengeAuthenticationPolicy(self.credential, f"{self.endpoint}/.default"))
        return {"transport": self._transport, "policies": steps}

    def url(self, path: str, api_version: str) -> str:
        return f"{self.endpoint}{quote(path)}?api-version={api_version}"

    def get(self, url: str, deadline: float, **options: Any) -> bytes:
        """Return the body of a successful GET. Raises the SDK's errors."""
        request = HttpRequest("GET", url, headers={"Accept": "application/json"})
        # As a stream, because `requests` would otherwise copy the body in pieces of 10 kB.
        response = self._client.send_request(request, deadline=deadline, stream=True, **options)
        body: bytes = response.read()
        if response.status_code != 200:
            raise HttpResponseError(response=response)
        return body

    def patch(self, url: str, change: dict[str, Any], deadline: float) -> None:
        """Send a change once. Raises the SDK's errors."""
        request = HttpRequest("PATCH", url, json=change)
        response = self._client.send_request(request, deadline=deadline, retry_total=0)
        if response.status_code not in (200, 202):
            raise HttpResponseError(response=response)
