"""`mcm run` when its standard error fails or blocks."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import urllib.request

import pytest

from tests.integration.process import COMMAND
from tests.integration.shoot import NOW, OFTEN
from tests.support.waiting import eventually


@contextlib.contextmanager
def broken_output(fault):
    reader, writer = os.pipe()
    with open(reader, "rb") as reading, open(writer, "wb") as pipe, open("/dev/full", "wb") as full_disk:
        if fault == "closed pipe":
            reading.close()
        elif fault == "unread pipe":
            os.set_blocking(writer, False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.write(writer, bytes(4096))
            os.set_blocking(writer, True)
        yield full_disk if fault == "full disk" else pipe


@pytest.mark.parametrize("fault", ["full disk", "closed pipe", "unread pipe"])
def test_work_goes_on_and_sigterm_ends_the_process(shoot, fault):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def get(path):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30).read().decode()

    with broken_output(fault) as output:
        command = [*COMMAND, "run", f"--port={port}", NOW, OFTEN]
        mcm = subprocess.Popen(command, env=os.environ | shoot.env, stderr=output)
        try:
            shoot.vm("first")
            eventually(lambda: shoot.deleted == ["first"])
            shoot.vm("second")
            eventually(lambda: shoot.deleted == ["first", "second"])

            assert get("/healthz") == "ok\n"
            dropped = float(get("/metrics").split("\nmcm_safety_log_lines_dropped_total ")[1].split()[0])
            assert (dropped > 0) == (fault != "unread pipe")  # whose lines still fit into the buffer
            mcm.terminate()
            assert mcm.wait(60) == 0
        finally:
            mcm.kill(), mcm.wait()


def test_passes_go_on_when_the_logs_reader_goes_away(shoot):
    shoot.vm("first")
    command = [*COMMAND, "run", "--port=0", NOW, OFTEN]
    with subprocess.Popen(command, env=os.environ | shoot.env, stderr=subprocess.PIPE) as mcm:
        try:
            eventually(lambda: shoot.deleted == ["first"])
            mcm.stderr.close()

            # The pass that finds the second VM logs into the closed pipe, so the third needs a later one.
            shoot.vm("second")
            eventually(lambda: shoot.deleted == ["first", "second"])
            shoot.vm("third")
            eventually(lambda: shoot.deleted == ["first", "second", "third"])
        finally:
            mcm.kill()


FLOOD = """
import structlog
from mcm.runtime.logs import configure_logs, dropped_log_lines

configure_logs()
for number in range(2000):
    structlog.get_logger().info("line", number=number, padding="x" * 4000)
print(dropped_log_lines(), flush=True)
"""


def test_lines_beyond_the_buffer_are_counted_and_the_rest_are_written_at_exit():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FLOOD], **pipes) as process:
        dropped = int(process.stdout.readline())
        numbers = [json.loads(line)["number"] for line in process.stderr]

    assert 0 < dropped < 2000
    assert (len(numbers), numbers) == (2000 - dropped, sorted(numbers))
