"""One project and its credentials.

mcm never closes a driver and its passes are minutes apart, so this holds a token but no sockets.
"""

from mcm.driver import once
from mcm_gcp import endpoints
from mcm_gcp.credentials import Identity


class Connection:
    def __init__(self, project: str, identity: Identity) -> None:
        self.project = project
        self.endpoint = endpoints.compute()
        self.credentials = once(identity.load)
        """Loads the credentials on first use. This imports google-auth."""

    def url(self, path: str) -> str:
        return f"{self.endpoint}/compute/v1/projects/{self.project}/{path}".removesuffix("/")
