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
    for classes in (1, CLASSES):
        shoot.set_classes(classes)
        ours = median([once(shoot) for _ in range(REPEATS)])
        figure = f"{ours.seconds:.2f} s, {ours.cpu:.2f} s of CPU"
        if classes == 1:
            work = f"`mcm run --once`: {shoot.vms:,} VMs"
            yield Figure(work, "1.3 s", figure, ours.seconds <= 1.3)
        else:
            yield Figure(f"the same in {classes} classes", "one listing", figure, True)  # `once` checks it
    shoot.set_classes(1)


def warm(run):
    yield _warm_figure(run.shoot(), 0.09)
    for cloud in (Gcp, Azure):
        with shoot_on(cloud, run.shoot().vms) as shoot:
            yield _warm_figure(shoot, 0.2)


def _warm_figure(shoot, target):
    with controller(shoot.env, f"--namespace={NAME}", PERIOD.format(1)) as mcm:
        mcm.until_pass(1)
        ours = warm_pass(mcm, shoot, REPEATS).cpu
    stock = median(stock_listings(shoot, 1 + STOCK_REPEATS)[1:]).cpu
    return Figure(
        f"a pass: {shoot.vms:,} VMs, {shoot.account.provider}",
        f"{target:.0%} of the SDK's CPU",
        f"{ours / stock:.1%} ({ours:.2f} s)",
        ours / stock <= target,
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
            stock = None if largest else stock_listings(shoot, 1)[0]  # it would take most of a minute
            points.append(plot.Point(size, whole, warmed, mib, stock))
    plot.draw(points, run.plot)
    small, large = points[-2:]
    yield Figure(
        f"`mcm run`: {large.vms:,} VMs, {LEAKS} leaks",
        "300 MiB",
        f"{large.mib:.0f} MiB; leaks gone in {seconds:.0f} s",
        large.mib <= 300,
    )
    for work, few, many in (
        ("`mcm run --once`", small.once.seconds, large.once.seconds),
        ("a warm pass", small.warm.seconds, large.warm.seconds),
    ):
        yield Figure(
            f"{work}: {large.vms:,} VMs",
            f"12 times {small.vms:,}'s",
            f"{many / few:.1f} times ({many:.1f} s)",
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
        "imports no SDK",
        f"{heavy or 'none'}; {statistics.median(seconds):.2f} s",
        not heavy,
    )
