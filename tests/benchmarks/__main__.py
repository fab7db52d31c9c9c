"""Measures mcm against its speed targets. docs/performance.md has the method."""

import argparse
import math
import os
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from rich.console import Console
from rich.table import Table

import tests.conftest  # noqa: F401  (keeps every process away from real clouds)
from tests.benchmarks import audit, figures, fleet, running, speed

ROOT = Path(__file__).parents[2]
ROWS = MappingProxyType(
    {
        "classes": speed.classes,
        "one-class": speed.one_class,
        "warm": speed.warm,
        "growth": speed.growth,
        "steady": running.steady,
        "deletions": running.deletions,
        "fleet": fleet.fleet,
        "audit": audit.audit,
        "help": speed.help_text,
        "readiness": running.node_readiness,
    }
)


@dataclass(frozen=True)
class Run:
    scale: float
    plot: Path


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
    run = Run(arguments.scale, folder / "performance.svg")
    rows, results = dict.fromkeys(arguments.rows or ROWS), {}
    page = folder / "performance.md"
    table = Table("row", "work", "target", "figure", "")
    for row in rows:
        print(f"{row} (load {os.getloadavg()[0]:.1f}) ... ", end="", file=sys.stderr, flush=True)
        began = time.monotonic()
        try:
            results[row] = list(ROWS[row](run))
        except Exception:  # the other rows' figures are still worth having
            traceback.print_exc()
            table.add_row(row, "", "", "none: see the error above", "FAILED")
        for each in results.get(row, ()):
            table.add_row(row, *(cell.replace("`", "") for cell in each.cells))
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
