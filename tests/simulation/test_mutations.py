from pathlib import Path

import pytest

from tests.simulation.mutation import Mutant, mutate
from tests.simulation.mutations import MUTANTS


def test_every_mutation_still_applies():
    for mutant in MUTANTS:
        assert mutant.new in mutate(mutant)[1]


def test_every_mutants_story_exists():
    stories = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*stories.py"))
    names = "".join(line for line in stories.splitlines() if line.startswith("def test_"))

    assert [mutant.name for mutant in MUTANTS if mutant.story not in names] == []


def test_a_mutation_that_no_longer_applies_is_an_error():
    with pytest.raises(SystemExit, match=r"mutant stale: GraceClocks has 'no such text' 0 times"):
        mutate(Mutant("stale", "", "", "GraceClocks", "no such text", ""))
