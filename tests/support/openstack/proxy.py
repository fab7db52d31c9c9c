"""A proxy in front of the real servers. It injects faults, and can speak TLS."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

_PASSED_ON = ("Content-Type", "X-Subject-Token", "X-Auth-Token", "OpenStack-API-Version", "Accept")


class Proxy(ThreadingHTTPServer):
    """Serves each service under `/NAME`, and rewrites the catalog to say so."""

    request_queue_size = 64

    def __init__(self, cloud, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.auth_url = f"{self.url}/keystone/v3"
        self.services, self.http = cloud.urls, urllib3.PoolManager(maxsize=16, retries=False)
        self.requests = []
        self.intercept = lambda request, forward: forward()
        """Gets "METHOD /service/path?query". Returns the status, the headers and the body."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def answer(self, part, status, body=b"{}", headers=None):
        """From now on, answer each request that contains `part` without asking the cloud."""
        reply = status, {"Content-Type": "application/json", **(headers or {})}, body
        self.intercept = lambda request, forward: reply if part in request else forward()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        _, service, path = self.path.split("/", 2)

        def forward():
            url = f"{proxy.services[service]}/{path}"
            reply = proxy.http.request(self.command, url, body=body or None, headers=_choose(self.headers))
            data = reply.data
            for name, real in proxy.services.items():
                for end in '/"':
                    data = data.replace(f"{real}{end}".encode(), f"{proxy.url}/{name}{end}".encode())
            return reply.status, _choose(reply.headers), data

        proxy.requests.append(request := f"{self.command} {self.path}")
        status, headers, data = proxy.intercept(request, forward)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(data))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


def _choose(headers):
    return {name: headers[name] for name in _PASSED_ON if name in headers}
