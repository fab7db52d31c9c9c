"""Opens one of the SDK's generated clients. Only the health checks use them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mcm_gcp.api import limit_replies
from mcm_gcp.connection import Connection


def open_client(connection: Connection, client_class: Callable[..., Any]) -> Any:
    """Return a client for a `with` statement. Give each of its calls `retry=None` and a `timeout`."""
    client = client_class(
        credentials=connection.credentials(), client_options={"api_endpoint": connection.endpoint}
    )
    # The SDK has no public way to its sessions. The tests of endless replies fail if these names change.
    session = client.transport._session
    limit_replies(session, session._auth_request.session)
    return client
