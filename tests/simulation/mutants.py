"""Removes each guard in turn, in a copy of the source, and checks that the simulation notices.

python -m tests.simulation.mutants [--jobs N] [NAME...]
"""

import argparse
import compileall
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.simulation.mutation import ROOT, mutate
from tests.simulation.mutations import MUTANTS

_STORIES = ["-k", "stories"]
_RANDOM = ["-k", "hold_in_seeded_runs or whatever_happens"]


def _test(copy, selection, files="test_*.py"):
    """Run some of the copy's tests, with none of pytest's plugins: they take longer to load than a story."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-xq",
        "--tb=short",
        "--assert=plain",
        "--import-mode=importlib",
    ]
    env = os.environ | {"PYTHONPATH": str(copy), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    env["MCM_SIMULATION_SHRINKS"] = "no"
    paths = sorted((str(each) for each in copy.glob(f"tests/simulation/{files}")), reverse=True)
    return subprocess.run([*command, *selection, *paths], cwd=copy, env=env, capture_output=True, text=True)


def _caught(original, mutant):
    """Only a broken guarantee counts: a mutant that merely crashes has shown nothing."""
    copy = original.with_name(mutant.name)
    shutil.copytree(original, copy, copy_function=os.link)
    path, mutated = mutate(mutant)
    file = copy / path
    for each in (file, *file.parent.glob(f"__pycache__/{file.stem}.*")):
        each.unlink()
    file.write_text(mutated)
    result = _test(copy, ["-k", mutant.story], "test_*stories.py") if mutant.story else _test(copy, _RANDOM)
    shutil.rmtree(copy)
    test = re.search(r"^FAILED tests/simulation/([^\s[]+)", result.stdout, re.MULTILINE)
    broken = re.search(r"^E .*Violation: guarantee '(.*?)' is broken", result.stdout, re.MULTILINE)
    if test and broken and mutant.guarantee in ("", broken[1]):
        print(f"caught    {mutant.name:22} {broken[1]:12} {test[1]}", flush=True)
        return True
    if result.returncode == 0:
        print(f"SURVIVED  {mutant.name}", flush=True)
    else:
        expected = f"no violation of '{mutant.guarantee}'" if mutant.guarantee else "no violation"
        print(
            f"FAILED    {mutant.name}: {expected}\n{result.stdout[-900:]}{result.stderr[-900:]}", flush=True
        )
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: one for each core")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if unknown := set(arguments.names) - {each.name for each in MUTANTS}:
        parser.error(f"{min(unknown)} is not one of {', '.join(each.name for each in MUTANTS)}")
    chosen = [each for each in MUTANTS if not arguments.names or each.name in arguments.names]
    for mutant in chosen:
        mutate(mutant)
    with tempfile.TemporaryDirectory(prefix="mcm-mutants-") as folder:
        original = Path(folder) / "_original"
        for tree in ("mcm", "tests/simulation"):
            shutil.copytree(ROOT / tree, original / tree, ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(original, quiet=1)
        baselines = [_STORIES] if all(each.story for each in chosen) else [_STORIES, _RANDOM]
        with ThreadPoolExecutor(arguments.jobs) as pool:
            for result in pool.map(partial(_test, original), baselines):
                if result.returncode:
                    raise SystemExit(
                        f"{result.stdout[-3000:]}\nthe tests fail with every guard in place; fix that first"
                    )
            caught = list(pool.map(partial(_caught, original), chosen))
    missed = [mutant.name for mutant, was_caught in zip(chosen, caught, strict=True) if not was_caught]
    print(f"{len(chosen) - len(missed)} of {len(chosen)} mutants caught")
    if missed:
        raise SystemExit(f"not caught: {', '.join(missed)}")


if __name__ == "__main__":
    main()
