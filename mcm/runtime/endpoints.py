"""Serves /healthz, /readyz and /metrics."""

import socket
import socketserver
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any

from mcm.errors import OUT_OF_FILES, Failure
from mcm.runtime.descriptors import is_out_of_files
from mcm.runtime.logs import log_failure
from mcm.runtime.metrics import Metrics
from mcm.runtime.runner import start_thread

Check = Callable[[], str]
"""Returns what is wrong, or an empty string."""


@contextmanager
def serve_endpoints(address: str, port: int, metrics: Metrics, healthy: Check, ready: Check) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(200, metrics.render(), "text/plain; version=0.0.4; charset=utf-8")
            elif check := {"/healthz": healthy, "/readyz": ready}.get(path):
                wrong = check()
                self._reply(503 if wrong else 200, f"{wrong or 'ok'}\n".encode())
            else:
                self._reply(404, b"try /healthz, /readyz or /metrics\n")

        def _reply(self, code: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            """Ignore the error, which is usually a client that hung up."""

        def get_request(self) -> tuple[socket.socket, Any]:
            try:
                return super().get_request()
            except OSError as error:
                if is_out_of_files(error):
                    log_failure("request not served", error)
                    time.sleep(1)  # the connection still waits, so the server would spin
                raise

    try:
        server = Server((address, port), Handler)
    except OSError as error:
        fix = OUT_OF_FILES if is_out_of_files(error) else "choose another --address or --port"
        raise Failure(f"address {address}:{port}", f"cannot be served ({error.strerror}); {fix}") from None
    with server:
        start_thread("endpoints", server.serve_forever)
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
