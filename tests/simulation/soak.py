"""Runs the simulation for a million steps, and the sweep's own beside it.

python -m tests.simulation.soak [--steps N] [--seed FIRST] [--jobs N]
"""

import argparse
import gc
import multiprocessing
import os
import sys
import traceback
from collections import Counter

from tests.simulation import walks
from tests.simulation.facts import Violation
from tests.simulation.simulation import only_crashes_logged
from tests.simulation.sweep import walks as sweep_walks

_REPORT_EVERY = 60_000
_MOST_FAILURES = 5
_SWEEP_EVERY = 3
"""Each third seed also makes a run of the sweep. Its steps are not counted."""


def _run(seed):
    """How often each situation arose, how many VMs were deleted, and the failure if there was one."""
    with only_crashes_logged():
        try:
            oracle = walks.run(seed).oracle
            swept = sweep_walks.run(seed).oracle.seen if seed % _SWEEP_EVERY == 0 else {}
        except Violation as violation:
            return Counter(), 0, "\n".join((str(violation), *violation.__notes__))
        except Exception:
            return Counter(), 0, traceback.format_exc()
    seen = oracle.seen + Counter({f"sweep: {situation}": times for situation, times in swept.items()})
    return seen, len(oracle.deletions), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument(
        "--seed", type=int, default=0, help=f"of the first run; each has {walks.LENGTH} steps"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: one for each core")
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.jobs < 1:
        parser.error("--steps and --jobs must be at least 1")
    seeds = range(arguments.seed, arguments.seed - (-arguments.steps // walks.LENGTH))
    seen, steps, deleted, failures = Counter(), 0, 0, 0
    gc.set_threshold(20_000)  # each simulated process is a large cycle of objects
    with multiprocessing.Pool(arguments.jobs) as pool:
        for situations, deletions, failure in pool.imap(_run, seeds, chunksize=5):
            seen += situations
            steps, deleted, failures = steps + walks.LENGTH, deleted + deletions, failures + bool(failure)
            if failure:
                print(failure, flush=True)
            if steps % _REPORT_EVERY == 0:
                print(f"{steps:>9,} steps, {deleted:,} VMs deleted, {failures} violations", flush=True)
            if failures == _MOST_FAILURES:
                break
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
