from pathlib import Path

import pytest

from tests.simulation.mutants import mutate
from tests.simulation.mutations import MUTANTS, Mutant


def test_every_mutation_still_applies():
    for mutant in MUTANTS:
        assert mutant.new in mutate(mutant)


def test_every_mutants_story_exists():
    stories = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*stories.py"))
    names = "".join(line for line in stories.splitlines() if line.startswith("def test_"))

    assert [mutant.name for mutant in MUTANTS if mutant.story not in names] == []


def test_a_mutation_that_no_longer_applies_is_an_error():
    with pytest.raises(SystemExit, match=r"mutant stale: mcm/orphans/grace\.py has 'no such text' 0 times"):
        mutate(Mutant("stale", "", "", "orphans/grace.py", "no such text", ""))
