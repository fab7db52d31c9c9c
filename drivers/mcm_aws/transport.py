"""Sends botocore's requests, and reads each reply within mcm's deadline and size limit.

botocore would read a reply to its end however long that takes.
"""

import io
import os
import threading
from functools import partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import urllib3
from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session

from mcm.driver import read_reply

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 30
_CHUNK_BYTES = 2**20


class Transport:
    """Thread-safe, and usable again after `close`."""

    def __init__(self, ca_bundle: str | None) -> None:
        self._verify = ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or True
        self._proxies = getproxies()
        self._pools: dict[str, Any] = {}
        self._lock = threading.Lock()

    def send(self, request: Any, **_: object) -> Any:
        request.stream_output = True
        stream = self._pool(request.url).send(request).raw
        stream.enforce_content_length = True
        try:
            body = read_reply(iter(partial(stream.read1, _CHUNK_BYTES), b""))
        except urllib3.exceptions.ReadTimeoutError as error:
            raise exceptions.ReadTimeoutError(endpoint_url=request.url, error=error) from None
        except urllib3.exceptions.HTTPError:
            raise exceptions.ConnectionClosedError(endpoint_url=request.url) from None
        finally:
            stream.close()  # A reply that was read to its end has already returned its connection.
        content = urllib3.HTTPResponse(io.BytesIO(body), preload_content=False)
        return AWSResponse(request.url, stream.status, stream.headers, content)

    def close(self) -> None:
        with self._lock:
            for pool in self._pools.values():
                pool.close()

    def _pool(self, url: str) -> Any:
        # One for each host, because NO_PROXY can name hosts.
        host = urllib3.util.parse_url(url).netloc or ""
        with self._lock:
            if host not in self._pools:
                self._pools[host] = URLLib3Session(
                    verify=self._verify,
                    proxies=self._proxies if self._proxies and not proxy_bypass(host) else {},
                    timeout=(CONNECT_TIMEOUT, READ_TIMEOUT),
                )
            return self._pools[host]
