"""One project and its credentials.

mcm never closes a driver and its passes are minutes apart, so this holds a token but no sockets.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from mcm_gcp import endpoints
from mcm_gcp.credentials import Identity

if TYPE_CHECKING:
    from google.auth.credentials import Credentials


class Connection:
    def __init__(self, project: str, identity: Identity) -> None:
        self.project = project
        self.endpoint = endpoints.compute()
        self._identity = identity
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None

    def url(self, path: str) -> str:
        return f"{self.endpoint}/compute/v1/projects/{self.project}/{path}".removesuffix("/")

    def credentials(self) -> Credentials:
        """Load the credentials on first use. This imports google-auth."""
        with self._lock:
            if self._credentials is None:
                self._credentials = self._identity.load()
            return self._credentials
