"""Removes each guard in turn, in a copy of the source, and checks that the simulation notices.

python -m tests.simulation.mutants [NAME...]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.simulation.mutations import MUTANTS

ROOT = Path(__file__).parents[2]
_STORIES, _RANDOM = ["test_stories.py"], ["test_walks.py", "test_machine.py"]


def mutate(mutant, root=ROOT):
    """The file's text without the guard."""
    source = (root / "mcm" / mutant.file).read_text()
    if (found := source.count(mutant.old)) != 1:
        raise SystemExit(
            f"mutant {mutant.name}: mcm/{mutant.file} has {mutant.old!r} {found} times, not once; "
            "correct tests/simulation/mutations.py"
        )
    mutated = source.replace(mutant.old, mutant.new)
    compile(mutated, mutant.file, "exec")
    return mutated


def _test(copy, files):
    command = [sys.executable, "-m", "pytest", "-xq", "--tb=short", "-p", "no:randomly"]
    # Without bytecode, which an edit of the same size in the same second would not replace.
    env = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "200"}
    paths = [f"tests/simulation/{file}" for file in files]
    return subprocess.run([*command, *paths], cwd=copy, env=env, capture_output=True, text=True)


def _caught(copy, mutant):
    """Only a broken guarantee counts: a mutant that merely crashes has shown nothing."""
    file = copy / "mcm" / mutant.file
    original = file.read_text()
    file.write_text(mutate(mutant, copy))
    result = _test(copy, _RANDOM if mutant.unaided else _STORIES + _RANDOM)
    file.write_text(original)
    test = re.search(r"^FAILED tests/simulation/([^\s[]+)", result.stdout, re.MULTILINE)
    broken = re.search(r"^E .*Violation: guarantee ('.*?') is broken", result.stdout, re.MULTILINE)
    if test and broken:
        print(f"caught    {mutant.name:22} {broken[1]:13} {test[1]}", flush=True)
    elif result.returncode == 0:
        print(f"SURVIVED  {mutant.name}", flush=True)
    else:
        print(f"CRASHED   {mutant.name}\n{result.stdout[-3000:]}{result.stderr[-1000:]}", flush=True)
    return bool(test and broken)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    names = parser.parse_args().names
    if unknown := set(names) - {each.name for each in MUTANTS}:
        parser.error(f"{min(unknown)} is not one of {', '.join(each.name for each in MUTANTS)}")
    chosen = [each for each in MUTANTS if not names or each.name in names]
    with tempfile.TemporaryDirectory(prefix="mcm-mutants-") as folder:
        copy = Path(folder)
        for tree in ("mcm", "tests"):
            shutil.copytree(ROOT / tree, copy / tree, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for mutant in chosen:
            mutate(mutant, copy)
        if (result := _test(copy, _STORIES + _RANDOM)).returncode:
            raise SystemExit(
                f"{result.stdout[-3000:]}\nthe tests fail with every guard in place; fix that first"
            )
        missed = [mutant.name for mutant in chosen if not _caught(copy, mutant)]
    print(f"{len(chosen) - len(missed)} of {len(chosen)} mutants caught")
    if missed:
        raise SystemExit(f"not caught: {', '.join(missed)}")


if __name__ == "__main__":
    main()
