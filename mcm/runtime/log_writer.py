"""Writes log lines without ever blocking or failing the code that logs them."""

import contextlib
import os
import select
import threading
import time
from collections import deque

_MOST_BYTES = 4 * 2**20
_BATCH_BYTES = 2**16


class LogWriter:
    """Buffers lines, and writes them to a file descriptor from a thread of its own.

    A line is dropped and counted if the buffer is full or its write fails. It does not go through
    `sys.stderr`, because a blocked write would hold that stream's lock and stop the process from exiting.
    """

    def __init__(self, descriptor: int, most_bytes: int = _MOST_BYTES) -> None:
        self._descriptor, self._most_bytes = descriptor, most_bytes
        self._changed = threading.Condition()
        self._lines: deque[bytes] = deque()
        self._unwritten = 0
        self._has_thread = self._within_line = False
        self.dropped = 0
        self._start_thread()

    def write(self, line: str) -> None:
        data = line.encode(errors="backslashreplace") + b"\n"
        with self._changed:
            if self._unwritten + len(data) > self._most_bytes:
                self.dropped += 1
                return
            self._lines.append(data)
            self._unwritten += len(data)
            self._start_thread()
            self._changed.notify_all()

    def flush(self, patience: float = 2, longest: float = 8) -> None:
        """Wait for the buffer to be written. Give up after `patience` seconds without progress."""
        deadline = time.monotonic() + longest
        with self._changed:
            self._start_thread()
            while self._unwritten and self._changed.wait(min(patience, deadline - time.monotonic())):
                pass

    def _start_thread(self) -> None:
        if not self._has_thread:
            with contextlib.suppress(RuntimeError, MemoryError):  # the next line tries again
                threading.Thread(target=self._run, name="log writer", daemon=True).start()
                self._has_thread = True

    def _run(self) -> None:
        while True:
            batch = bytearray()
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                while self._lines and len(batch) < _BATCH_BYTES:
                    batch += self._lines.popleft()
            lost = self._send(bytes(batch))
            with self._changed:
                self._unwritten -= len(batch)
                self.dropped += lost.count(b"\n")
                self._changed.notify_all()

    def _send(self, data: bytes) -> bytes:
        """Write `data`, and return the part that could not be written."""
        # A line that an earlier failure cut off must not spoil the next one.
        if self._within_line and self._write_all(b"\n"):
            return data
        return self._write_all(data)

    def _write_all(self, data: bytes) -> bytes:
        with contextlib.suppress(OSError):
            while data:
                try:
                    written = os.write(self._descriptor, data)
                except BlockingIOError:
                    select.select((), (self._descriptor,), ())
                else:
                    self._within_line, data = not data[:written].endswith(b"\n"), data[written:]
        return data
