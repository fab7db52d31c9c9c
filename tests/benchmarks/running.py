"""The rows about one cluster's long-running controller."""

import itertools
import time

from mcm.kube.resources import ORPHAN_VMS
from mcm.records import Record, State
from tests.benchmarks import readiness
from tests.benchmarks.costs import PERIOD, check_passes, controller, ended
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.shoots import NAME, Aws, shoot_on
from tests.integration.process import run_mcm

ON_TIME = 0.5
"""Seconds by which a pass may begin after its period is over."""


def steady(run):
    size, period, passes = scaled(1000, run.scale), scaled(20, run.scale, least=5), 5
    with (
        shoot_on(Aws, size) as shoot,
        controller(shoot.env, f"--namespace={NAME}", PERIOD.format(period)) as mcm,
    ):
        mcm.until_pass(1)
        before, cpu, seconds = shoot.plane.writes(), 0, 0
        for number in range(1, passes + 1):
            last = mcm.until_pass(number)[-1]
            cpu_before, began = mcm.cpu(), time.time()
            assert mcm.metric("mcm_safety_vms") == shoot.vms  # and a scrape is part of being idle
            time.sleep(max(0, ended(last) - last["seconds"] + period - 0.5 - time.time()))
            cpu, seconds = cpu + mcm.cpu() - cpu_before, seconds + time.time() - began
        check_passes(mcm.until_pass(passes + 1), shoot.verdicts)
        written, mib = shoot.plane.writes() - before, mcm.peak_mib()
        assert before["orphanvms"] and written.pop("leases", 0), "the server does not count mcm's writes"
        written["cloud"] = len(shoot.cloud.requests) - len(shoot.cloud.calls("DescribeInstances"))
    work = f"`mcm run`: {size:,} VMs, no change"
    others = ", ".join(f"{count} to {name}" for name, count in written.items() if count)
    yield Figure(work, "under 120 MiB", f"{mib:.0f} MiB", mib < 120)
    yield Figure(work, "no writes but the Lease", f"{others or 'none'} in {passes} passes", not others)
    yield Figure(work, "under 1% of a core between passes", f"{cpu / seconds:.2%}", cpu / seconds < 0.01)


def deletions(run):
    count, period = scaled(200, run.scale), 3
    with (
        shoot_on(Aws, scaled(1000, run.scale), leaked=count) as shoot,
        controller(shoot.env, f"--namespace={NAME}", "--deletion=approved", PERIOD.format(period)) as mcm,
    ):
        shoot.cloud.delete_delay = 1.0
        mcm.until_pass(3)
        assert not shoot.cloud.terminated, "VMs were deleted without approval"

        began = time.time()
        approval = run_mcm("approve", "--all", "--yes", f"--namespace={NAME}", env=shoot.env)
        assert approval.returncode == 0, approval.stderr
        mcm.wait(lambda: len(shoot.cloud.terminated) >= count, "all deletions")
        finished = time.time()

        mcm.wait_for_passes()
        passes = mcm.logged("pass")
        check_passes(passes, {"keep": len(shoot.owned), "errors": 0})
        leaked = sorted(each.provider_id.rpartition("/")[2] for each in shoot.leaked)
        assert sorted(shoot.cloud.terminated) == leaked, "other VMs were deleted than the leaked ones"
        states = [each.status.state for each in shoot.plane.client.list(ORPHAN_VMS, Record, NAME).items]
        assert states == [State.DELETED] * count, states
    starts = [ended(each) - each["seconds"] for each in passes]
    gap = max(b - a for a, b in itertools.pairwise(starts) if b > began and a < finished)
    work = f"{count} approved deletions of 1 s"
    yield Figure(work, "under 20 s", f"{finished - began:.1f} s", finished - began < 20)
    yield Figure(
        work,
        "passes on time",
        f"at most {gap:.2f} s apart, for a period of {period} s",
        gap < period + ON_TIME,
    )


def node_readiness(run):
    found = readiness.measure(scaled(1000, run.scale, least=20))
    work = f"{found['nodes']:,} Nodes"
    for how, each in (("one at a time", found["one_at_a_time"]), ("at once", found["all_at_once"])):
        writes = {name: each.get(f"{name}_writes_per_change", 0) for name in ("node", "event", "status")}
        assert writes["node"] >= 1, f"fewer writes than untainted Nodes: {each}"
        yield Figure(
            f"{work}: {each['changes']} turn ready, {how}",
            "",
            "untainted in {untaint_p50_ms:,.0f} ms (median), {untaint_p99_ms:,.0f} ms (p99); "
            "writes a change: {node:g} Node, {event:g} Event, {status:g} status".format(**each, **writes),
        )
    idle = found["writes_per_heartbeat"]
    yield Figure(f"{work}: a heartbeat each", "no write", f"{idle * found['nodes']:.0f} writes", not idle)
