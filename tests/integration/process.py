"""The command as a process."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually

COMMAND = (sys.executable, "-m", "mcm")
AT_ONCE = {"MCM_DELETION": "auto", "MCM_QUARANTINE": "0s"}
"""Has `mcm run` delete a due orphan without an approval or a quarantine."""


def run_mcm(*arguments, env=None, input=None):
    """Runs a command to its end. No command may ever show a traceback."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | {"COLUMNS": "200"} | (env or {}),
        input=input or "",
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert not re.search(r"Traceback|unexpected \w+ at ", result.stderr), result.stderr
    return result


class Running:
    """`mcm run` in the background, on a free port."""

    command = COMMAND

    def __init__(self, log, *arguments, env=None):
        self._log = log
        with open(log, "wb") as file:
            self.process = subprocess.Popen(
                [*self.command, "run", "--port=0", *map(str, arguments)],
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    @property
    def output(self):
        return self._log.read_text()

    def logged(self, event, **fields):
        lines = (json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if line["event"] == event and fields.items() <= line.items()]

    def wait(self, condition, what=""):
        def alive_and():
            assert self.process.poll() is None, f"mcm exited:\n{self.output[-4000:]}"
            return condition()

        return eventually(alive_and, lambda: f"{what or condition}\n{self.output[-4000:]}")

    def wait_for_log(self, event, **fields):
        return self.wait(lambda: self.logged(event, **fields), f"log {event} {fields}")

    def wait_for_passes(self, number=1, **fields):
        """Until `number` passes that began after this call have ended."""
        goal = len(self.logged("pass", **fields)) + number + 1
        self.wait(lambda: len(self.logged("pass", **fields)) >= goal, f"{number} more passes")

    def get(self, path):
        port = self.wait_for_log("serving")[0]["port"]
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        found = (sample for family in families for sample in family.samples if sample.name == name)
        return [sample for sample in found if labels.items() <= sample.labels.items()]

    def metric(self, name, **labels):
        """The sum of the matching series; None if there is none."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()
