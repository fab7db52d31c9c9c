"""What mcm and the baseline cost, each as a process. A cost is returned only for work that was done."""

import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tests.benchmarks.shoots import NAME
from tests.integration.process import Running

PERIOD = "--machine-safety-orphan-vms-period={}s"
_LONGEST_WAIT = 300
_IN_A_POD = (sys.executable, "-P", str(Path(__file__).with_name("in_a_pod.py")))


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float


def median(costs):
    return Cost(statistics.median(c.seconds for c in costs), statistics.median(c.cpu for c in costs))


def stock_listings(shoot, times):
    account = shoot.account
    secret = {key: os.fsdecode(value).strip() for key, value in account.secret.items()}
    result = subprocess.run(
        [sys.executable, "-m", "tests.benchmarks.stock"],
        input=json.dumps(
            {"provider": account.provider, "spec": account.spec, "secret": secret, "times": times}
        ),
        env=os.environ | account.env,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    listings = [json.loads(line) for line in result.stdout.splitlines()]
    assert [each["vms"] for each in listings] == [shoot.vms] * times, f"the baseline listed {listings}"
    return [Cost(each["seconds"], each["cpu"]) for each in listings]


def check_passes(passes, verdicts):
    assert passes, "mcm made no pass"
    for each in passes:
        assert verdicts.items() <= each.items(), f"expected {verdicts}, but mcm logged {each}"


def once(shoot):
    """`mcm run --once` on AWS with in-cluster credentials, from the start of its process to the end."""
    command, env = [*_IN_A_POD, "run", "--once", f"--namespace={NAME}"], os.environ | shoot.env
    listings, cpu, began = shoot.cloud.listings, _cpu_of_children(), time.monotonic()
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    cost = Cost(time.monotonic() - began, _cpu_of_children() - cpu)
    assert result.returncode == 0, result.stderr
    logged = map(json.loads, result.stderr.splitlines())
    check_passes([line for line in logged if line["event"] == "pass"], shoot.verdicts)
    assert shoot.cloud.listings == listings + 1, f"mcm listed {shoot.cloud.listings - listings} times"
    return cost


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Controller(Running):
    """`mcm run`, with its lease and its watches."""

    command = _IN_A_POD

    def __init__(self, log, *flags, env):
        super().__init__(log, *flags, env=env)
        self.started = time.time()
        self._path, self._parsed_bytes, self._events = log, 0, defaultdict(list)
        self.peak_threads = 0
        threading.Thread(target=self._count_threads, daemon=True).start()

    def logged(self, event, **fields):
        """Parses each line only once, so that polling a long log takes no core from what is measured."""
        with open(self._path, "rb") as file:
            file.seek(self._parsed_bytes)
            *lines, _unfinished = file.read().split(b"\n")
        for line in lines:
            self._parsed_bytes += len(line) + 1
            if line.startswith(b"{"):
                entry = json.loads(line)
                self._events[entry["event"]].append(entry)
        return [entry for entry in self._events[event] if fields.items() <= entry.items()]

    def wait(self, condition, what="", *, pause=0.05):
        deadline = time.monotonic() + _LONGEST_WAIT
        while not (result := condition()):
            assert self.process.poll() is None, f"mcm exited:\n{self.output[-4000:]}"
            assert time.monotonic() < deadline, f"never happened: {what}\n{self.output[-4000:]}"
            time.sleep(pause)
        return result

    def until_pass(self, number):
        """Returns the passes so far."""
        self.wait(lambda: len(self.logged("pass")) >= number, f"pass {number}")
        return self.logged("pass")

    def until_next_pass(self):
        return self.until_pass(len(self.logged("pass")) + 1)

    def cpu(self):
        # The kernel's clock for another process, as clock_getcpuclockid names it. /proc counts in 10 ms.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def peak_mib(self):
        return self._status("VmHWM") / 1024

    def _status(self, field):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def _count_threads(self):
        with suppress(OSError):
            while self.process.returncode is None:
                self.peak_threads = max(self.peak_threads, self._status("Threads"))
                time.sleep(0.05)


@contextmanager
def controller(env, *flags):
    with tempfile.TemporaryDirectory() as folder:
        mcm = Controller(Path(folder, "mcm.log"), *flags, env=env)
        try:
            yield mcm
            assert mcm.get("/readyz")[0] == 200, "mcm has no watches"
            assert mcm.stop() == 0, mcm.output[-4000:]  # which frees the lease for the next process
        except AssertionError as error:
            error.add_note(f"the last errors that mcm logged: {mcm.logged('pass error')[-5:]}")
            raise
        finally:
            mcm.kill()


def warm_pass(mcm, shoot, passes):
    """The median cost of the next passes of a controller whose period is 1 s.

    The CPU is the whole process's, from the end of one pass to the end of the next. mcm rests a second
    between two passes, and the clock is read in that second.
    """
    before = len(mcm.until_next_pass())
    costs, cpu, listings = [], mcm.cpu(), len(shoot.cloud.requests)
    for number in range(before + 1, before + passes + 1):
        logged = mcm.until_pass(number)
        earlier, cpu = cpu, mcm.cpu()
        assert len(logged) == number, "a pass ended unobserved; the machine is too busy"
        costs.append(Cost(logged[-1]["seconds"], cpu - earlier))
    check_passes(logged[before:], shoot.verdicts)
    pages = len(shoot.cloud.requests) - listings
    assert pages >= passes * shoot.vms / 1000, f"{pages} requests are too few to list the cloud in each pass"
    return median(costs)


def ended(line):
    return datetime.fromisoformat(line["timestamp"]).timestamp()
