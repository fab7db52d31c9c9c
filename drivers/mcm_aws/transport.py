"""Sends botocore's requests, and reads each reply within mcm's deadline and size limit.

botocore would read a reply to its end however long that takes.
"""

import io
import os
import ssl
import threading
from functools import lru_cache, partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import urllib3
from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session, create_urllib3_context, get_cert_path

from mcm.driver import read_reply

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 30
_CHUNK_BYTES = 2**20


@lru_cache(maxsize=4)
def _load_tls_context(ca_bundle: str, modified: float) -> ssl.SSLContext:
    """One for the process, until the file changes. Reading the usual bundle takes 25 ms and 1 MB."""
    context: ssl.SSLContext = create_urllib3_context()
    context.load_verify_locations(ca_bundle)
    return context


class _Pool(URLLib3Session):  # type: ignore[misc]
    """Shares its TLS context, where botocore would read the CA bundle again for each connection."""

    def _get_ssl_context(self) -> ssl.SSLContext:
        path = get_cert_path(self._verify)
        return _load_tls_context(path, os.path.getmtime(path))

    def _setup_ssl_cert(self, conn: Any, url: str, verify: object) -> None:
        conn.cert_reqs = "CERT_REQUIRED"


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
                self._pools[host] = _Pool(
                    verify=self._verify,
                    proxies=self._proxies if self._proxies and not proxy_bypass(host) else {},
                    timeout=(CONNECT_TIMEOUT, READ_TIMEOUT),
                )
            return self._pools[host]
