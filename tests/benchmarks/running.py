"""The rows about one cluster's long-running controller."""

import time
from contextlib import contextmanager

from mcm.api.orphan_vm import State
from mcm.kube.resources import ORPHAN_POLICIES
from tests.benchmarks import readiness
from tests.benchmarks.costs import PERIOD, check_passes, controller, ended
from tests.benchmarks.deletions import approve_all
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.shoots import NAME, Aws, shoot_on
from tests.support.policies import put_policy

POLICIES = 50
STEADY_PASSES = 5


def steady(run):
    shoot = run.shoot()
    with controller(shoot.env, f"--namespace={NAME}", "--deletion=approved", PERIOD.format(2)) as mcm:
        mcm.until_pass(2)
        with _policies(shoot.plane.client):
            mcm.until_next_pass()
            figures = [_steady_figure(mcm, shoot, f"a steady pass: {shoot.vms:,} VMs, {POLICIES} policies")]
        shoot.leak(1)
        mcm.wait(lambda: shoot.states() == {State.AWAITING_APPROVAL: 1}, "a record of the leak", pause=0.5)
        mcm.until_next_pass()
        figures.append(_steady_figure(mcm, shoot, "no policy, one VM awaiting approval"))
        approve_all(shoot)
        shoot.wait_until_leaks_are_deleted(mcm)
    shoot.plane.remove_records()
    return figures


@contextmanager
def _policies(client):
    """Half of them select the cluster, all by its Namespace's labels."""
    for number in range(POLICIES):
        namespace = "another" if number % 2 else NAME
        put_policy(client, f"policy-{number}", {"kubernetes.io/metadata.name": namespace}, gracePeriod="30m")
    yield
    for number in range(POLICIES):
        client.delete(ORPHAN_POLICIES, f"policy-{number}")


def _steady_figure(mcm, shoot, work):
    earlier = len(mcm.until_next_pass())
    listings, requests, before = shoot.cloud.listings, len(shoot.cloud.requests), shoot.plane.traffic()
    passes = mcm.until_pass(earlier + STEADY_PASSES)[earlier:]
    listings, requests = shoot.cloud.listings - listings, shoot.cloud.requests[requests:]
    traffic = shoot.plane.traffic() - before
    check_passes(passes, shoot.verdicts)
    assert listings >= len(passes), f"{len(passes)} passes listed the cloud {listings} times"
    assert traffic.writes["leases"] and traffic.bytes, "the server does not count mcm's requests"

    lists = traffic.lists["machines"] + traffic.lists["nodes"]
    kilobytes = traffic.bytes.total() / len(passes) / 1000
    writes = traffic.writes_but_leases().total()
    writes += sum(each.form["Action"] != "DescribeInstances" for each in requests)
    figure = f"{kilobytes:,.1f} kB, {writes} writes" + f", {lists} lists of Machines or Nodes" * bool(lists)
    return Figure(work, "10 kB, no write", figure, kilobytes <= 10 and not writes and not lists)


def idle(run):
    size, period, passes = scaled(1000, run.scale), scaled(10, run.scale, least=3), 3
    with (
        shoot_on(Aws, size, leaked=2) as shoot,
        controller(shoot.env, f"--namespace={NAME}", PERIOD.format(period)) as mcm,
    ):
        cpu = seconds = 0
        for number in range(2, passes + 2):
            last = mcm.until_pass(number)[-1]
            cpu_before, began = mcm.cpu(), time.time()
            assert mcm.metric("mcm_safety_vms") == shoot.vms  # a scrape is part of being idle
            time.sleep(max(0, ended(last) - last["seconds"] + period - 0.5 - time.time()))
            cpu, seconds = cpu + mcm.cpu() - cpu_before, seconds + time.time() - began
        check_passes(mcm.logged("pass"), shoot.verdicts)
        mib = mcm.peak_mib()
    yield Figure(
        f"between passes: {size:,} VMs",
        "120 MiB, 1% of a core",
        f"{mib:.0f} MiB, {cpu / seconds:.2%}",
        mib <= 120 and cpu / seconds <= 0.01,
    )


def node_readiness(run):
    found = readiness.measure(scaled(1000, run.scale, least=20))
    for how, each in (("one at a time", found["one_at_a_time"]), ("at once", found["all_at_once"])):
        writes = {name: each.get(f"{name}_writes_per_change", 0) for name in ("node", "event", "status")}
        assert writes["node"] >= 1, f"fewer writes than untainted Nodes: {each}"
        yield Figure(
            f"untainting {each['changes']} Nodes {how}",
            "",
            f"p50 {each['untaint_p50_ms']:,.0f} ms, p99 {each['untaint_p99_ms']:,.0f} ms; "
            f"{sum(writes.values()):.1f} writes each",
        )
    idle = found["writes_per_heartbeat"]
    yield Figure(
        f"{found['nodes']:,} heartbeats", "no write", f"{idle * found['nodes']:.0f} writes", not idle
    )
