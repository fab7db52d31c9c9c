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
            lock_all(shoot)
            requests = steady_hour(shoot)
            single, many = release(shoot, at_once)
        yield Figure(
            f"{kind.provider}: releasing 1 or {at_once} of {size:,}",
            "2 s, 10 s",
            f"{single:.2f} s, {many:.1f} s; {requests} reads an hour",
            single <= 2 and many <= 10,
        )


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
    """This only sets the scene, so it does not wait for the default rate limit."""
    with controller(shoot.env, *FLAGS, "--cloud-qps=1000") as mcm:
        mcm.wait(lambda: len(locked_in_cloud(shoot)) == shoot.vms, "the locks", pause=0.5)
        wait_until_locked(mcm, shoot.vms)


def release(shoot, at_once):
    """Seconds from the first Machine's deletion to the last unlock: the slowest single one, and many."""
    client, names = shoot.plane.client, [each.name for each in shoot.owned]
    batches = [*([name] for name in names[:SINGLES]), names[SINGLES : SINGLES + at_once]]
    times, released = [], 0
    with controller(shoot.env, *FLAGS) as mcm, ThreadPoolExecutor(10) as pool:
        wait_until_locked(mcm, shoot.vms)
        mcm.until_pass(1)
        for batch in batches:
            time.sleep(1)
            began, released = time.time(), released + len(batch)
            list(pool.map(lambda name: client.delete(MACHINES, name, NAME), batch))
            mcm.wait(lambda goal=released: len(mcm.logged("unlocked")) >= goal, "the releases")
            times.append(max(map(ended, mcm.logged("unlocked"))) - began)
    assert locked_in_cloud(shoot) == set(names[released:]), (
        "other VMs were unlocked than the deleted Machines'"
    )
    return max(times[:-1]), times[-1]


def steady_hour(shoot):
    """The cloud requests of vm-locks alone. The clock and the cluster are fakes."""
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
        writes = cluster.writes - writes  # before the stop, which gives the cluster up
        manual.operator.stop(0)
    sent = [each for each in cloud.requests[requests:] if not each.path.endswith("/token")]
    reads = [
        each for each in sent if each.method == "GET" or each.form.get("Action", "").startswith("Describe")
    ]
    assert len(reads) == len(sent), "a steady cluster caused changes in the cloud"
    assert not writes, f"a steady cluster caused {writes} writes"
    assert calls["list"] and calls["lock"], f"no listing or no drift check in an hour: {calls}"
    return len(sent)
