"""The HTTP transport of every Azure call. It limits the size of a reply and the time taken to read it."""

from __future__ import annotations

import io
import time
from collections.abc import Iterator
from typing import Any

import requests
import urllib3
from azure.core.pipeline.transport import RequestsTransport
from requests.adapters import HTTPAdapter

from mcm.driver import UnavailableError, read_reply

# The SDK polls operations on its own threads, where mcm's deadline for the call does not apply.
REPLY_SECONDS = 120.0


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


def build_transport() -> RequestsTransport:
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
