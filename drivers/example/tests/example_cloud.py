"""The made-up cloud, on loopback."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE_SIZE = 3
TOKEN = "open-sesame"


class Cloud(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = TOKEN
        self.servers = {}
        self.ids = itertools.count(1)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def add(self, name, tags, running=True):
        number = next(self.ids)
        self.servers[f"/servers/{number}"] = {"id": number, "name": name, "tags": tags, "running": running}
        return f"example:///{number}"

    def set_tags(self, provider_id, tags):
        self.servers[f"/servers/{provider_id.rpartition('/')[2]}"]["tags"] = tags

    def answer(self, method, path):
        if path.startswith("/servers/"):
            server = self.servers.pop(path, None) if method == "DELETE" else self.servers.get(path)
            return (200, server) if server else (404, {})
        after = int(path.partition("?page=")[2] or 0)
        rest = [server for server in list(self.servers.values()) if server["id"] > after]
        page = rest[:PAGE_SIZE]
        return 200, {"servers": page, "next": page[-1]["id"] if page != rest else None}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == f"Bearer {self.server.token}"
        status, body = self.server.answer(self.command, self.path) if allowed else (401, {})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_DELETE = do_GET
