"""The rows that compare mcm with the stock SDKs, and with itself at other sizes."""

import statistics
import subprocess
import sys
import time

from tests.benchmarks import plot
from tests.benchmarks.costs import PERIOD, controller, median, once, stock_listings, warm_pass
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.shoots import NAME, Aws, Azure, Gcp, shoot_on
from tests.integration.process import run_mcm

REPEATS = 5
STOCK_REPEATS = 3
CLASSES = 30
SIZES = (500, 5000, 50000)
LEAKS = 20
_HEAVY = frozenset(("azure", "boto3", "botocore", "google", "kubernetes", "moto"))


def run_once(run):
    shoot = run.shoot()
    stock = median(stock_listings(shoot, STOCK_REPEATS)).seconds
    for classes, target, baseline in (
        (1, 1.5, "the stock listing alone"),
        (CLASSES, 45, "the stock listing once for each class"),
    ):
        shoot.set_classes(classes)
        ours = median([once(shoot) for _ in range(REPEATS)])
        speed = classes * stock / ours.seconds
        yield Figure(
            f"`mcm run --once`: {shoot.vms:,} VMs, all claimed, {classes} class{'es' * (classes > 1)}",
            f"{target} times as fast as {baseline}",
            f"{speed:.2f} times ({ours.seconds:.2f} s against {classes * stock:.2f} s); "
            f"{ours.cpu:.2f} s of CPU; one listing",
            speed >= target,
        )
    shoot.set_classes(1)


def warm(run):
    yield _warm_figure(run.shoot())
    for cloud in (Gcp, Azure):
        with shoot_on(cloud, run.shoot().vms) as shoot:
            yield _warm_figure(shoot)


def _warm_figure(shoot):
    with controller(shoot.env, f"--namespace={NAME}", PERIOD.format(1)) as mcm:
        mcm.until_pass(1)
        ours = warm_pass(mcm, shoot, REPEATS).cpu
    stock = median(stock_listings(shoot, 1 + STOCK_REPEATS)[1:]).cpu
    return Figure(
        f"a warm pass: {shoot.vms:,} VMs on {shoot.account.provider}",
        "under 20% of the CPU of one stock listing",
        f"{ours / stock:.1%} ({ours:.2f} s against {stock:.2f} s)",
        ours / stock < 0.2,
    )


def growth(run):
    points = []
    with shoot_on(Aws, 0) as shoot:
        for nominal in SIZES:
            shoot.grow(size := scaled(nominal, run.scale))
            largest = nominal == SIZES[-1]
            whole = median([once(shoot) for _ in range(1 if largest else 3)])
            shoot.leak(LEAKS if largest else 0)
            flags = (f"--namespace={NAME}", PERIOD.format(1), "--orphan-grace-period=1s")
            with controller(shoot.env, *flags) as mcm:
                if largest:
                    seconds = shoot.wait_until_leaks_are_deleted(mcm) - mcm.started
                mcm.until_next_pass()
                warmed, mib = warm_pass(mcm, shoot, 3), mcm.peak_mib()
            points.append(plot.Point(size, whole, warmed, mib, stock_listings(shoot, 1)[0]))
    plot.draw(points, run.plot)
    small, large = points[-2:]
    work = f"`mcm run`: {large.vms:,} VMs with {LEAKS} leaks"
    yield Figure(work, "the leaks are deleted", f"all of them, {seconds:.0f} s after the start", True)
    yield Figure(work, "under 300 MiB", f"{large.mib:.0f} MiB", large.mib < 300)
    for work, few, many in (
        ("`mcm run --once`", small.once.seconds, large.once.seconds),
        ("a warm pass", small.warm.seconds, large.warm.seconds),
    ):
        yield Figure(
            f"{work}: {large.vms:,} VMs",
            f"at most 12 times the time of {small.vms:,}",
            f"{many / few:.1f} times ({many:.1f} s against {few:.2f} s)",
            many / few <= 12,
        )


def help_text(run):
    command = [sys.executable, "-X", "importtime", "-m", "mcm", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "scan" in result.stdout and "typer" in imported, result
    seconds = []
    for _ in range(REPEATS):
        began = time.monotonic()
        assert run_mcm("--help").returncode == 0
        seconds.append(time.monotonic() - began)
    heavy = ", ".join(sorted(imported & _HEAVY))
    yield Figure(
        "`mcm --help`",
        "imports no SDK and not `kubernetes`",
        f"imports {heavy or 'none of them'}; {statistics.median(seconds):.2f} s",
        not heavy,
    )
