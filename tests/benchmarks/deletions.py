"""The rows about deleting many approved VMs."""

import itertools
import time

from mcm.api.orphan_vm import State
from mcm.operator.config import Config
from tests.benchmarks.costs import PERIOD, check_passes, controller, ended
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.shoots import NAME, Aws, shoot_on
from tests.integration.process import run_mcm

START_UP = 5.0
"""Seconds allowed beyond the rate limit's, for starting `mcm approve`, one pass and the last deletion."""
ON_TIME = 0.5
"""Seconds by which a pass may begin after its period is over."""


def approve_all(shoot):
    result = run_mcm("approve", "--all", "--yes", f"--namespace={NAME}", env=shoot.env)
    assert result.returncode == 0, result.stderr


def mass_leak(run):
    """With default flags, under which the breaker holds the leaked VMs until they are approved."""
    count, qps = scaled(1000, run.scale), Config().cloud_qps
    with shoot_on(Aws, count, leaked=count) as shoot:
        shoot.cloud.delete_delay = 1.0
        at_start = shoot.plane.traffic()
        with controller(shoot.env, f"--namespace={NAME}") as mcm:
            _wait_until_held(mcm, shoot)
            at_approval, began = _settled_traffic(shoot.plane), time.time()
            approve_all(shoot)
            approved_at, finished = time.time(), shoot.wait_until_leaks_are_deleted(mcm)
            seconds, first = finished - began, ended(mcm.logged("deleting")[0])
            at_end = _settled_traffic(shoot.plane)
            check_passes(mcm.logged("pass"), {"keep": len(shoot.owned)})
            errors = [line["error"] for line in mcm.logged("pass error")]
    approved, all_told = ((at_end - each).writes_but_leases() for each in (at_approval, at_start))
    assert approved.total() >= 2 * count, f"too few writes to approve and record each deletion: {approved}"
    work, floor = f"{count:,} approved deletions", count / qps
    yield Figure(
        f"{work}, from `mcm approve --all` on",
        "under 4 writes each",
        _describe_writes(approved, count),
        approved.total() < 4 * count,
    )
    yield Figure("the same from the first sighting on", "", _describe_writes(all_told, count))
    yield Figure(
        work,
        "limited only by `--cloud-qps`",
        f"{seconds:.1f} s, where {qps:g} calls a second take {floor:.1f} s: {approved_at - began:.1f} s to "
        f"approve, {first - approved_at:.1f} s to the first deletion, {finished - first:.1f} s to the last",
        seconds < floor + START_UP,
    )
    yield _errors_figure(work, errors)


def slow_cloud(run):
    count, period = scaled(200, run.scale), 3
    with (
        shoot_on(Aws, scaled(1000, run.scale), leaked=count) as shoot,
        controller(shoot.env, f"--namespace={NAME}", "--deletion=approved", PERIOD.format(period)) as mcm,
    ):
        shoot.cloud.delete_delay = 1.0
        _wait_until_held(mcm, shoot)
        mcm.until_pass(2)
        began = time.time()
        approve_all(shoot)
        finished = shoot.wait_until_leaks_are_deleted(mcm)
        mcm.wait_for_passes()
        passes = mcm.logged("pass")
        check_passes(passes, {"keep": len(shoot.owned)})
        errors = [line["error"] for line in mcm.logged("pass error")]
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
    yield _errors_figure(work, errors)


def _errors_figure(work, errors):
    """A pass can collide with the approvals. The deletions have been checked, so that fails no row."""
    return Figure(
        work, "no pass error", f"{len(errors)}, such as: {errors[0]}" if errors else "none", not errors
    )


def _wait_until_held(mcm, shoot):
    mcm.until_pass(1)
    mcm.wait(lambda: shoot.states().total() == len(shoot.leaked), "a record of each leak", pause=1)
    assert shoot.states().keys() <= {State.HELD, State.AWAITING_APPROVAL}, shoot.states()
    assert not shoot.cloud.terminated, "VMs were deleted without approval"


def _settled_traffic(plane):
    """The traffic so far, once nothing but the Lease has been written for three seconds."""
    traffic = plane.traffic()
    for _ in range(60):
        time.sleep(3)
        earlier, traffic = traffic, plane.traffic()
        if not (traffic - earlier).writes_but_leases():
            return traffic
    raise AssertionError(f"mcm does not stop writing: {(traffic - earlier).writes}")


def _describe_writes(writes, count):
    parts = ", ".join(f"{number:,} to {name}" for name, number in sorted(writes.items()))
    return f"{writes.total() / count:.2f} each ({parts})"
