"""What mcm and the baseline cost, each as a process. A cost is returned only for work that was done."""

import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tests.benchmarks.shoots import NAME
from tests.integration.process import Running, run_mcm

PERIOD = "--machine-safety-orphan-vms-period={}s"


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
    """`mcm run --once` on AWS, from the start of its process to the end."""
    listings, cpu, began = shoot.cloud.listings, _cpu_of_children(), time.monotonic()
    result = run_mcm("run", "--once", f"--namespace={NAME}", "--orphan-grace-period=24h", env=shoot.env)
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

    def cpu(self):
        # The kernel's clock for another process, as clock_getcpuclockid names it. /proc counts in 10 ms.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024

    def until_pass(self, number):
        """Returns the passes so far."""
        for goal in range(len(self.logged("pass")), number + 1):  # each has its own time-out
            self.wait(lambda goal=goal: len(self.logged("pass")) >= goal, f"pass {goal}")
        return self.logged("pass")


@contextmanager
def controller(env, *flags):
    with tempfile.TemporaryDirectory() as folder:
        mcm = Controller(Path(folder, "mcm.log"), *flags, env=env)
        try:
            yield mcm
            assert mcm.get("/readyz")[0] == 200, "mcm has no watches"
            assert mcm.stop() == 0, mcm.output[-4000:]  # which frees the lease for the next process
        finally:
            mcm.kill()


def warm_pass(shoot, passes):
    """The median of so many passes after the first, and the process's peak MiB over them all.

    The CPU is the whole process's, from the end of one pass to the end of the next. mcm rests a second
    between two passes, and the clock is read in that second.
    """
    with controller(shoot.env, f"--namespace={NAME}", PERIOD.format(1)) as mcm:
        mcm.until_pass(1)
        costs, cpu = [], mcm.cpu()
        for number in range(2, passes + 2):
            logged = mcm.until_pass(number)
            before, cpu = cpu, mcm.cpu()
            assert len(logged) == number, "a pass ended unobserved; the machine is too busy"
            costs.append(Cost(logged[-1]["seconds"], cpu - before))
        check_passes(logged, shoot.verdicts)
        return median(costs), mcm.peak_mib()


def ended(line):
    return datetime.fromisoformat(line["timestamp"]).timestamp()
