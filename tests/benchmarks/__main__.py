"""Measures mcm against its speed targets. docs/performance.md has the method."""

import argparse
import compileall
import itertools
import math
import os
import resource
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from types import MappingProxyType

from rich.console import Console
from rich.table import Table

import tests.conftest  # noqa: F401  (keeps every process away from real clouds)
from tests.benchmarks import audit, deletions, figures, fleet, hand_over, locks, openstack, running, speed
from tests.benchmarks.shoots import Aws, shoot_on

ROOT = Path(__file__).parents[2]
ROWS = MappingProxyType(
    {
        "steady": running.steady,
        "once": speed.run_once,
        "warm": speed.warm,
        "growth": speed.growth,
        "fleet": fleet.fleet,
        "hanging": fleet.hanging,
        "hand-over": hand_over.hand_over,
        "deletions": deletions.mass_leak,
        "slow-deletions": deletions.slow_cloud,
        "idle": running.idle,
        "audit": audit.audit,
        "accounts": audit.accounts,
        "openstack": openstack.listing,
        "locks": locks.locks,
        "help": speed.help_text,
        "readiness": running.node_readiness,
    }
)
SHARING_A_SHOOT = frozenset(("steady", "once", "warm"))


class Run:
    """What a row is given."""

    def __init__(self, scale, plot):
        self.scale, self.plot = scale, plot
        self._servers, self._shoot = ExitStack(), None

    def shoot(self):
        """5,000 claimed VMs on AWS in one class. Rows share them, so each must leave them as they were."""
        if not self._shoot:
            self._shoot = self._servers.enter_context(shoot_on(Aws, figures.scaled(5000, self.scale)))
        return self._shoot

    def close(self):
        self._shoot = None
        self._servers.close()


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; 0.05 for a quick try")
    parser.add_argument(
        "--docs", action="store_true", help="write to docs/performance.md and its plot, not to build/bench"
    )
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in ROWS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(ROWS)}")
    if not 0 < arguments.scale < math.inf:
        parser.error("--scale must be a number above 0, such as 0.05")
    if arguments.docs and arguments.scale != 1:
        parser.error("the docs hold full-size figures; drop --scale or --docs")
    if sys.platform != "linux":
        parser.error("the benchmarks read other processes' memory and CPU in ways that need Linux")
    return arguments


def main():
    arguments = parse_arguments()
    folder = ROOT / ("docs" if arguments.docs else "build/bench")
    folder.mkdir(parents=True, exist_ok=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # a fleet has thousands of sockets
    for source in ("mcm", "drivers"):  # as pip does at an install, and whatever PYTHONDONTWRITEBYTECODE says
        compileall.compile_dir(ROOT / source, quiet=1)
    run = Run(arguments.scale, folder / "performance.svg")
    rows, results = list(dict.fromkeys(arguments.rows or ROWS)), {}
    page = folder / "performance.md"
    table = Table("row", "work", "target", "figure")
    for row, following in itertools.zip_longest(rows, rows[1:]):
        print(f"{row} (load {os.getloadavg()[0]:.1f}) ... ", end="", file=sys.stderr, flush=True)
        began = time.monotonic()
        try:
            results[row] = list(ROWS[row](run))
        except Exception:  # the other rows' figures are still worth having
            traceback.print_exc()
            table.add_row(row, "", "", "FAILED: see the error above")
        finally:
            if row not in results or following not in SHARING_A_SHOOT:
                run.close()
        for each in results.get(row, ()):
            table.add_row(row, *(cell.replace("`", "").replace("**", "") for cell in each.cells))
        if arguments.docs:  # after each row, so that an interrupted run keeps what it has
            figures.update_page(page, results, ROWS)
        else:
            page.write_text(figures.markdown(results, ROWS))
        print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    print(f"wrote {page.relative_to(ROOT)}" + (" and its plot" if "growth" in results else ""))
    sys.exit(len(results) < len(rows))


if __name__ == "__main__":
    main()
