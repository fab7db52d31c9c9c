"""`mcm run -A` under churn, with a verdict on its memory, threads and open files.

python -m tests.benchmarks.churn [DURATION]

Machines come and go and some leave their VM behind; whole clusters come and go; credentials are rotated;
calls to the cloud fail. Closed records are removed, as their retention would do over a longer run.
"""

import argparse
import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from urllib.parse import urlsplit

import durationpy
import psutil

import tests.conftest  # noqa: F401  (keeps the command away from real clouds)
from mcm.api.orphan_vm import OrphanVM
from mcm.kube.api import Conflict, NotFound
from mcm.kube.resources import MACHINE_CLASSES, NAMESPACES, ORPHAN_VMS
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from mcm.testing.scenery import Scenery
from tests.integration.process import AT_ONCE, Running
from tests.support.clouds.ec2 import EC2, REGION, action, gardener_tags

MACHINES = 200
ROUND = 0.5
FLAGS = (
    "--all-namespaces",
    "--target-kubeconfig-secret=target",
    "--machine-safety-orphan-vms-period=1s",
    "--orphan-grace-period=2s",
    # The leaks are meant, and far more in an hour than a breaker should allow.
    "--mass-deletion-count=1000000",
    "--mass-deletion-limit=1000000",
)
ALLOWED_GROWTH = {"memory (MiB)": 5, "threads": 3, "API connections": 16, "other open files": 3}
"""From the second quarter's median to the last's. The first quarter is the warm-up.

The client's pool keeps as many connections as were ever busy at once: a burst of deletions can add 16.
"""


class Shoot:
    def __init__(self, plane, ec2, name, machines):
        plane.client.create(NAMESPACES, {"metadata": {"name": name}})
        self._client, self._ec2, self.name = plane.client, ec2, name
        self._scene = Scenery(plane.client, SystemClock(), name)
        self._numbers = itertools.count()
        self.owned, self.leaked = deque(), set()
        self._scene.add_secret("target", {"kubeconfig": plane.kubeconfig_text()})
        self.rotate_credentials()
        for _ in range(machines):
            self.scale_up()

    def rotate_credentials(self):
        spec = {"region": REGION, "tags": gardener_tags(self.name)}
        secret = self._ec2.add_key().secret_data
        self._scene.add_class("pool", provider="AWS", provider_spec=spec, secret=secret)

    def scale_up(self):
        name = f"{self.name}-{next(self._numbers)}"
        self._scene.add_machine(name, phase="Pending")
        vm = self._ec2.add_instance(name, gardener_tags(self.name))
        self._scene.add_node(name, provider_id=vm.node_provider_id)
        self._scene.add_machine(name, provider_id=vm.provider_id, node=name)
        self.owned.append(vm)

    def scale_down(self, *, leak):
        vm = self.owned.popleft()
        if vm.id in self._ec2.terminated:
            sys.exit(f"FAILED: {vm.id} was deleted while Machine {vm.name} owned it")
        if leak:
            self.leaked.add(vm.id)
        else:
            self._ec2.forget(vm.id)
        self._scene.remove_node(vm.name)
        self._scene.remove_machine(vm.name)

    def dissolve(self):
        while self.owned:
            self.scale_down(leak=False)
        self._client.delete(MACHINE_CLASSES, "pool", self.name)


def expire_records(client, lasting):
    """Closed ones, and any that a dissolved cluster left, which would keep it alive for a person to see."""
    for record in client.list(ORPHAN_VMS, OrphanVM).items:
        if record.closed or record.metadata.namespace != lasting:
            with contextlib.suppress(Conflict, NotFound):
                client.delete(ORPHAN_VMS, record.metadata.name, record.metadata.namespace)


def churn(plane, ec2, shoot):
    """One round at each step."""
    visitor = None
    for number in itertools.count():
        shoot.scale_up()
        shoot.scale_down(leak=number % 2 == 0)
        if number % 20 == 0:
            if visitor:
                visitor.dissolve()
            visitor = Shoot(plane, ec2, f"visitor-{number}", machines=3)
        if number % 20 == 10:
            expire_records(plane.client, shoot.name)
            ec2.requests.clear()
        if number % 30 == 15:
            shoot.rotate_credentials()
        if number % 40 == 5:
            ec2.drop(when=action("TerminateInstances"), times=4, takes_effect=True)
        if number % 40 == 25:
            ec2.throttle(when=action("DescribeInstances"), times=4)
        yield


def measure(process, api_port):
    to_api = sum(1 for each in process.net_connections("tcp") if each.raddr and each.raddr.port == api_port)
    return process.memory_info().rss / 2**20, process.num_threads(), to_api, process.num_fds() - to_api


def verdict(samples):
    """Prints each quarter's medians. True if nothing grew."""
    size = len(samples) // 4
    flat = True
    print(f"{'median by quarter':18}{'1':>8}{'2':>8}{'3':>8}{'4':>8}{'peak':>8}")
    for (name, allowed), series in zip(ALLOWED_GROWTH.items(), zip(*samples, strict=True), strict=True):
        medians = [statistics.median(series[quarter * size :][:size]) for quarter in range(4)]
        grew = medians[3] - medians[1] > allowed
        flat &= not grew
        figures = "".join(f"{each:8.1f}" for each in (*medians, max(series)))
        print(f"{name:18}{figures}  {f'GREW by more than {allowed}' if grew else 'flat'}")
    return flat


def duration(text):
    try:
        seconds = durationpy.from_str(text).total_seconds()
    except ValueError:
        seconds = 0
    if seconds < 20:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration of 20s or more; write 90s or 10m")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("duration", nargs="?", type=duration, default="10m", help="default: 10m")
    seconds = parser.parse_args().duration
    with ControlPlane() as plane, EC2() as ec2, tempfile.TemporaryDirectory() as folder:
        shoot = Shoot(plane, ec2, "shoot", MACHINES)
        # As in the image. Otherwise glibc's heaps fill one after another, which looks like a leak.
        env = ec2.env | AT_ONCE | {"KUBECONFIG": str(plane.kubeconfig), "MALLOC_ARENA_MAX": "2"}
        mcm = Running(Path(folder, "mcm.log"), *FLAGS, env=env)
        try:
            mcm.wait_for_log("pass")
            process, samples = psutil.Process(mcm.process.pid), []
            began = time.monotonic()
            for _ in churn(plane, ec2, shoot):
                if mcm.process.poll() is not None:
                    sys.exit(f"FAILED: mcm exited\n{mcm.output[-4000:]}")
                samples.append(measure(process, urlsplit(plane.url).port))
                elapsed = time.monotonic() - began
                if len(samples) % 60 == 0:
                    print(
                        "{:4.0f} s: {:.1f} MiB, {} threads, {} + {} files".format(elapsed, *samples[-1]),
                        flush=True,
                    )
                if elapsed > seconds and len(samples) >= 4:
                    break
                time.sleep(max(0, len(samples) * ROUND - elapsed))
            ec2.clear_faults()
            mcm.wait(lambda: shoot.leaked <= set(ec2.terminated), "every leaked VM is deleted")
            wrong = set(ec2.terminated) - shoot.leaked
            unforeseen = mcm.output.count('"error": "unexpected') + mcm.output.count("Traceback")
            print(
                f"{len(mcm.logged('pass'))} passes, {len(samples)} Machines replaced, "
                f"{len(mcm.logged('cluster dropped'))} clusters dropped, "
                f"{len(shoot.leaked)} leaked VMs deleted, "
                f"{len(wrong)} other VMs deleted, {unforeseen} unforeseen errors"
            )
        finally:
            mcm.kill()
    passed = verdict(samples) and not wrong and not unforeseen
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
