"""The controller vm-locks on each cloud: how fast it releases, and what a steady hour costs."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from structlog.testing import capture_logs

from mcm.cloud.plugins import Plugins
from mcm.kube.resources import MACHINES
from mcm.operator.config import VM_LOCKS, Config
from mcm.sources.connection import ConnectionOptions
from mcm.testing import FakeClock, FakeCluster
from mcm.testing.loop import ManualOperator
from tests.benchmarks.costs import controller, ended
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.shoots import NAME, Aws, Azure, Gcp, shoot_on
from tests.support.world import Control

FLAGS = (f"--namespace={NAME}", "--controllers=orphan-vms,vm-locks")
SINGLES = 5


def locks(run):
    size, at_once = scaled(1000, run.scale, least=30), scaled(100, run.scale)
    for kind in (Aws, Gcp, Azure):
        with shoot_on(kind, size, leaked=0) as shoot:
            first = lock_all(shoot)
            calls, requests = steady_hour(shoot)
            single, many, cpu = release(shoot, at_once)
        work = f"vm-locks on {kind.provider}, {size:,} VMs"
        yield Figure(f"{work}: first start", "", f"all locked in {first:.0f} s")
        yield Figure(
            f"{work}: one Machine deleted",
            "under 2 s",
            f"{single:.2f} s, the slowest of {SINGLES}",
            single < 2,
        )
        took = f"{many:.1f} s, with {cpu:.1f} s of CPU"
        yield Figure(f"{work}: {at_once} deleted at once", "under 10 s", took, many < 10)
        cost = f"{calls['list']:.0f} listings and {calls['lock']:.0f} drift checks"
        yield Figure(f"{work}: a steady hour", "", f"{cost}: {requests} requests, no write")


def locked_in_cloud(shoot):
    cloud = shoot.cloud
    match shoot.account.provider:
        case "AWS":
            return {each.name for each in cloud.alive() if each.termination_protection}
        case "GCP":
            return {each.name for each in cloud.instances() if each.deletion_protection}
    return {scope.rpartition("/")[2] for scope, _ in list(cloud.locks)}


def wait_until_locked(mcm, number):
    mcm.wait(lambda: mcm.metric("mcm_safety_vm_locks", state="locked") == number, "all locks", pause=0.5)


def lock_all(shoot):
    began = time.monotonic()
    with controller(shoot.env, *FLAGS) as mcm:
        mcm.wait(lambda: len(locked_in_cloud(shoot)) == shoot.vms, "the locks", pause=0.5)
        seconds = time.monotonic() - began
        wait_until_locked(mcm, shoot.vms)
    return seconds


def release(shoot, at_once):
    """Seconds from the first Machine's deletion to the last unlock: for one, for many, and in CPU."""
    client, names = shoot.plane.client, [each.name for each in shoot.owned]
    batches = [*([name] for name in names[:SINGLES]), names[SINGLES : SINGLES + at_once]]
    times, released = [], 0
    with controller(shoot.env, *FLAGS) as mcm, ThreadPoolExecutor(10) as pool:
        wait_until_locked(mcm, shoot.vms)
        mcm.until_pass(1)
        for batch in batches:
            time.sleep(1)
            began, cpu, released = time.time(), mcm.cpu(), released + len(batch)
            list(pool.map(lambda name: client.delete(MACHINES, name, NAME), batch))
            mcm.wait(lambda goal=released: len(mcm.logged("unlocked")) >= goal, "the releases")
            times.append(max(map(ended, mcm.logged("unlocked"))) - began)
            cpu = mcm.cpu() - cpu
    assert locked_in_cloud(shoot) == set(names[released:]), (
        "other VMs were unlocked than the deleted Machines'"
    )
    return max(times[:-1]), times[-1], cpu


def steady_hour(shoot):
    """The driver calls and cloud requests of vm-locks alone. The clock and the cluster are fakes."""
    clock, account, cloud = FakeClock(), shoot.account, shoot.cloud
    cluster = FakeCluster(clock, NAME)
    cluster.add_class("pool", provider=account.provider, provider_spec=account.spec, secret=account.secret)
    for each in shoot.owned:
        cluster.add_machine(each.name, provider_id=each.provider_id)
    with mock.patch.dict(os.environ, account.env), capture_logs():
        config, options = Config(controllers=(VM_LOCKS,)), ConnectionOptions(namespace=NAME)
        manual = ManualOperator(Control(cluster), clock, Plugins.discover(), config, options)

        def run_for(seconds):
            end = clock.monotonic() + seconds
            while clock.monotonic() < end:
                manual.runner.run_due()
                clock.advance(5)
            samples = (each for family in manual.operator.metrics.collect() for each in family.samples)
            calls = [each for each in samples if each.name == "mcm_safety_driver_calls_total"]
            assert {each.labels["result"] for each in calls} == {"ok"}
            return Counter({each.labels["call"]: each.value for each in calls})

        before, writes, requests = run_for(30), cluster.writes, len(cloud.requests)
        calls = run_for(3600) - before
        manual.operator.stop(0)
    sent = [each for each in cloud.requests[requests:] if not each.path.endswith("/token")]
    reads = [
        each for each in sent if each.method == "GET" or each.form.get("Action", "").startswith("Describe")
    ]
    assert (len(reads), cluster.writes) == (len(sent), writes), "a steady cluster caused writes"
    return calls, len(sent)
