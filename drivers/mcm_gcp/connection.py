"""One project and its credentials, from which each call opens a session or an SDK client.

A driver is never closed and its passes are minutes apart, so it keeps its token but no sockets.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from mcm_gcp import endpoints
from mcm_gcp.credentials import Identity

if TYPE_CHECKING:
    from google.auth.credentials import Credentials
    from requests import Session

Client = TypeVar("Client")

TIMEOUT = 20.0
"""Seconds of silence after which an ordinary call fails. The SDK's default is 600."""


class Connection:
    def __init__(self, project: str, identity: Identity) -> None:
        self.project = project
        self._identity = identity
        self._endpoint = endpoints.compute()
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None

    def url(self, path: str) -> str:
        return f"{self._endpoint}/compute/v1/projects/{self.project}/{path}"

    def session(self) -> Session:
        """The SDK's authenticated HTTP session, without the seconds that its clients take to import."""
        from google.auth.transport.requests import AuthorizedSession

        build: Callable[[Any], Session] = AuthorizedSession
        return build(self._load())

    def client(self, kind: Callable[..., Client]) -> Client:
        """A `compute_v1` client, to be used in a `with`. Give each call `retry=None` and a `timeout`."""
        return kind(credentials=self._load(), client_options={"api_endpoint": self._endpoint})

    def _load(self) -> Credentials:
        with self._lock:
            if self._credentials is None:
                self._credentials = self._identity.load()
            return self._credentials
