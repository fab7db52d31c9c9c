"""Runs the simulation for a million steps.

python -m tests.simulation.soak [--steps N] [--seed FIRST]
"""

import argparse
import sys
from collections import Counter

from tests.simulation import walks
from tests.simulation.oracle import Violation
from tests.simulation.simulation import single_threaded

_REPORT_EVERY = 20_000
_MOST_FAILURES = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument(
        "--seed", type=int, default=0, help=f"of the first run; each has {walks.LENGTH} steps"
    )
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    seen, steps, deleted, failures = Counter(), 0, 0, 0
    with single_threaded():
        while steps < arguments.steps and failures < _MOST_FAILURES:
            try:
                oracle = walks.run(arguments.seed + steps // walks.LENGTH).oracle
                seen += oracle.seen
                deleted += len(oracle.deletions)
            except Violation as violation:
                failures += 1
                print(violation, *violation.__notes__, sep="\n", flush=True)
            steps += walks.LENGTH
            if steps % _REPORT_EVERY == 0:
                print(f"{steps:>9,} steps, {deleted:,} VMs deleted, {failures} violations", flush=True)
    between = sum(times for situation, times in seen.items() if situation.startswith("at "))
    for situation, times in sorted(seen.items()):
        if not situation.startswith("at "):
            print(f"{times:>9,} {situation}")
    print(f"{between:>9,} calls interrupted")
    verdict = "FAILED" if failures else "passed"
    print(f"{verdict}: {steps:,} steps, {deleted:,} VMs deleted, {failures} violations")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
