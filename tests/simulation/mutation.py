"""A mutant, and how it is applied. It names a definition, not a file, so it survives a move of the code."""

import ast
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Mutant(NamedTuple):
    name: str
    guarantee: str
    """The one that its story must report as broken."""
    story: str
    """Part of the name of the test that catches it; empty if the random runs must do so unaided."""
    where: str
    """A function, a class, a `Class.method` or a constant, anywhere in mcm/."""
    old: str
    """Occurs exactly once there. Line breaks and indentation inside it may differ."""
    new: str


def mutate(mutant):
    """Return the path of the file that has the guard, and its text without it."""
    old = re.compile(r"\s+".join(map(re.escape, re.split(r"(?<=\S)\s+(?=\S)", mutant.old))))
    found = [
        (path, source, match)
        for path, source, start, end in _definitions().get(mutant.where, ())
        for match in old.finditer(source, start, end)
    ]
    if len(found) != 1:
        raise SystemExit(
            f"mutant {mutant.name}: {mutant.where} has {mutant.old!r} {len(found)} times, not once; "
            "correct it in tests/simulation/mutations/"
        )
    path, source, match = found[0]
    mutated = source[: match.start()] + mutant.new + source[match.end() :]
    compile(mutated, path, "exec")
    return path, mutated


@cache
def _definitions():
    found = {}
    for file in ROOT.glob("mcm/**/*.py"):
        source = file.read_text()
        starts = [0, *(each.end() for each in re.finditer("\n", source))]
        for name, node in _named(ast.parse(source).body):
            place = (file.relative_to(ROOT), source, starts[node.lineno - 1], starts[node.end_lineno])
            found.setdefault(name, []).append(place)
    return found


def _named(body, prefix=""):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield prefix + node.name, node
        if isinstance(node, ast.ClassDef):
            yield from _named(node.body, f"{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            yield prefix + ast.unparse(target), node
