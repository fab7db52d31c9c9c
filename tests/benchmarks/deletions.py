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
        with controller(shoot.env, f"--namespace={NAME}") as mcm:
            _wait_until_held(mcm, shoot)
            at_approval, began = _settled_traffic(shoot.plane), time.time()
            approve_all(shoot)
            finished = shoot.wait_until_leaks_are_deleted(mcm)
            seconds, first = finished - began, ended(mcm.logged("deleting")[0])
            at_end = _settled_traffic(shoot.plane)
            check_passes(mcm.logged("pass"), {"keep": len(shoot.owned)})
            errors = [line["error"] for line in mcm.logged("pass error")]
    approved = (at_end - at_approval).writes_but_leases()
    assert approved.total() >= 2 * count, f"too few writes to approve and record each deletion: {approved}"
    target, writes = count / qps + START_UP, approved.total() / count
    yield Figure(
        f"{count:,} approved deletions at {qps:g} calls a second",
        f"{target:.0f} s",
        f"{seconds:.1f} s, the first after {first - began:.1f} s",
        seconds <= target,
    )
    yield Figure(
        "the same",
        "4 writes each, no error",
        f"{writes:.1f} writes, {_describe_errors(errors)}",
        writes <= 4 and not errors,
    )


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
    yield Figure(
        f"{count} deletions of 1 s",
        "20 s, passes on time",
        f"{finished - began:.1f} s, {max(0, gap - period):.2f} s late, {_describe_errors(errors)}",
        finished - began <= 20 and gap < period + ON_TIME and not errors,
    )


def _describe_errors(errors):
    """A pass can collide with the approvals. The deletions have been checked, so that fails no row."""
    return f"{len(errors)} errors, such as: {errors[0]}" if errors else "no error"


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
