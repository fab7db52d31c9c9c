"""The loopback HTTP server under every cloud emulator: subclass `Server` and write `handle`."""

from __future__ import annotations

import contextlib
import itertools
import socket
import socketserver
import threading
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from email.message import Message
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    """As sent, without the query."""
    query: dict[str, str]
    headers: Message
    """Looked up in any letter case."""
    body: bytes

    @cached_property
    def form(self):
        return dict(parse_qsl(self.body.decode(errors="replace"), keep_blank_values=True))


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes | str = b""
    headers: dict[str, str] = field(default_factory=dict)
    """A Content-Length above the body's makes a reply that is cut off."""
    chunks: Iterable[bytes] | None = None
    """Sent one by one with chunked encoding, in place of `body`. There may be no end to them."""


@dataclass
class Fault:
    act: Callable[[Request, Fault], Reply | None]
    when: Callable[[Request], bool] | None
    times: int | None
    skip: int
    reached: threading.Event = field(default_factory=threading.Event)
    """Set once a request has met this fault."""
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        self.released.set()


class Server:
    """Serves while used as a context manager.

    Each fault meets the next `times` requests (None: all) for which `when(request)` is true, after letting
    `skip` of them through. The fault queued first goes first. An exception in `handle` is raised at exit.
    """

    def __init__(self, *, tls=None, port=0):
        self.requests = []
        self._tls = tls
        self._port = port
        self._faults = []
        self._crashes = []
        self._connections = set()
        self._server_lock = threading.Lock()

    def handle(self, request):
        """The Reply to one request. Runs on many threads at once."""
        raise NotImplementedError

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self._port}"

    def fail(self, reply, *, times=1, when=None, skip=0, takes_effect=False):
        """Answer with `reply`; with `takes_effect`, after doing what was asked."""

        def act(request, fault):
            if takes_effect:
                self.handle(request)
            return reply

        return self._queue(Fault(act, when, times, skip))

    def drop(self, *, times=1, when=None, skip=0, takes_effect=False):
        """Close the connection without an answer."""
        return self.fail(None, times=times, when=when, skip=skip, takes_effect=takes_effect)

    def hang(self, *, times=1, when=None, skip=0):
        """Hold requests until `release()` is called on the result, then serve them."""

        def act(request, fault):
            fault.released.wait()
            return self.handle(request)

        return self._queue(Fault(act, when, times, skip))

    def trickle(self, *, interval=0.02, times=1, when=None, skip=0):
        """Send the true reply one byte every `interval` seconds, and the rest at once after `release()`."""

        def act(request, fault):
            reply = self.handle(request)
            body = reply.body.encode() if isinstance(reply.body, str) else reply.body

            def chunks():
                sent = 0
                while sent < len(body) and not fault.released.wait(interval):
                    yield body[sent : sent + 1]
                    sent += 1
                yield body[sent:]

            return replace(reply, chunks=chunks())

        return self._queue(Fault(act, when, times, skip))

    def endless(self, *, chunk=b" " * 2**16, interval=0, status=200, times=1, when=None, skip=0):
        """Send `chunk` every `interval` seconds, until the client hangs up or `release()` is called."""

        def act(request, fault):
            chunks = itertools.takewhile(lambda _: not fault.released.wait(interval), itertools.repeat(chunk))
            return Reply(status, chunks=chunks)

        return self._queue(Fault(act, when, times, skip))

    def clear_faults(self):
        with self._server_lock:
            faults, self._faults = self._faults, []
        for fault in faults:
            fault.release()

    def __enter__(self):
        self._listener = _Listener(("127.0.0.1", self._port), _Handler)
        self._listener.owner = self
        self._port = self._listener.server_address[1]
        self._thread = threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._listener.shutdown()
        self._listener.server_close()
        self._thread.join()
        with self._server_lock:
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.clear_faults()
        if self._crashes:
            raise AssertionError(f"the emulator crashed:\n{self._crashes[0]}")

    def _queue(self, fault):
        with self._server_lock:
            self._faults.append(fault)
        return fault

    def _fault_for(self, request):
        with self._server_lock:
            self.requests.append(request)
            for fault in self._faults:
                if fault.times == 0 or (fault.when and not fault.when(request)):
                    continue
                if fault.skip:
                    fault.skip -= 1
                    continue
                if fault.times is not None:
                    fault.times -= 1
                fault.reached.set()
                return fault
        return None

    def _answer(self, request):
        try:
            fault = self._fault_for(request)
            return fault.act(request, fault) if fault else self.handle(request)
        except Exception:
            self._crashes.append(traceback.format_exc())
            return Reply(400, "the emulator crashed")


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 256

    def finish_request(self, connection, address):
        owner = self.owner
        # Clients that hang up, or distrust the certificate, are what some tests are about.
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if owner._tls:
                connection = owner._tls.wrap_socket(connection, server_side=True)
            with owner._server_lock:
                owner._connections.add(connection)
            try:
                super().finish_request(connection, address)
            finally:
                with owner._server_lock:
                    owner._connections.discard(connection)
                connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.owner._answer(Request(self.command, url.path, query, self.headers, sent))
        if reply is None:
            self.close_connection = True
            return
        if reply.chunks is not None:
            self._send_chunks(reply)
            return
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        headers = {"Content-Length": str(len(body)), **reply.headers}
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        if int(headers["Content-Length"]) != len(body):
            self.close_connection = True

    def _send_chunks(self, reply):
        self.send_response(reply.status)
        for name, value in {"Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, reply.chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *args):
        pass
