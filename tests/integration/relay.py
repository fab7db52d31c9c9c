"""A second address for the test API server that can go down, which is much quicker than a restart."""

import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """It refuses connections until `up()`, and again after `down()`."""

    def __init__(self, url):
        self._upstream = ("127.0.0.1", urlsplit(url).port)
        self._listener = socket.socket()
        self._listener.bind(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"

    def up(self):
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def down(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.down()
        for each in self._sockets:
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(self._upstream)
                self._sockets += pair
                threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, one, other):
        with suppress(OSError, ValueError):
            while True:
                for source in select.select([one, other], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    (other if source is one else one).sendall(data)
