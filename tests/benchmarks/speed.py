"""The rows that compare mcm with the stock SDKs, and with itself at other sizes."""

import statistics
import subprocess
import sys
import time

from tests.benchmarks import plot
from tests.benchmarks.costs import median, once, stock_listings, warm_pass
from tests.benchmarks.figures import Figure, scaled
from tests.benchmarks.shoots import Aws, Azure, Gcp, shoot_on
from tests.integration.process import run_mcm

REPEATS = 5
SIZES = (500, 1500, 5000, 15000, 50000)
_HEAVY = frozenset(("azure", "boto3", "botocore", "google", "kubernetes", "moto"))


def classes(run):
    size, count = scaled(5000, run.scale), 30
    with shoot_on(Aws, size, classes=count) as shoot:
        ours = median([once(shoot) for _ in range(REPEATS)]).seconds
        stock = sum(each.seconds for each in stock_listings(shoot, count))
    yield Figure(
        f"`mcm run --once`: {size:,} VMs, {count} classes",
        "40 times as fast as the baseline; one listing",
        f"{stock / ours:.1f} times ({ours:.2f} s against {stock:.1f} s); one listing",
        stock / ours >= 40,
    )


def one_class(run):
    size = scaled(5000, run.scale)
    with shoot_on(Aws, size) as shoot:
        ours = median([once(shoot) for _ in range(REPEATS)]).seconds
        stock = median(stock_listings(shoot, REPEATS)).seconds
    yield Figure(
        f"`mcm run --once`: {size:,} VMs, 1 class",
        "twice as fast as the stock listing alone",
        f"{stock / ours:.2f} times ({ours:.2f} s against {stock:.2f} s)",
        stock / ours >= 2,
    )


def warm(run):
    size = scaled(5000, run.scale)
    for cloud in (Aws, Gcp, Azure):
        with shoot_on(cloud, size) as shoot:
            ours = warm_pass(shoot, REPEATS)[0].cpu
            stock = median(stock_listings(shoot, 1 + REPEATS)[1:]).cpu
        yield Figure(
            f"a warm pass: {size:,} VMs on {cloud.provider}",
            "25% of the CPU of one stock listing",
            f"{ours / stock:.0%} ({ours:.2f} s against {stock:.2f} s)",
            ours / stock <= 0.25,
        )


def growth(run):
    points = {}
    with shoot_on(Aws, 0) as shoot:
        for nominal in SIZES:
            shoot.grow(size := scaled(nominal, run.scale))
            whole = median([once(shoot) for _ in range(3)])
            warmed, mib = warm_pass(shoot, 3)
            points[nominal] = plot.Point(size, whole, warmed, mib, stock_listings(shoot, 1)[0])
    plot.draw(list(points.values()), run.plot)
    small, large = points[5000], points[50000]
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
    yield Figure(f"`mcm run`: {large.vms:,} VMs", "under 300 MiB", f"{large.mib:.0f} MiB", large.mib < 300)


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
