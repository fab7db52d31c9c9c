import pytest

from tests.simulation.mutants import mutate
from tests.simulation.mutations import MUTANTS, Mutant


def test_every_mutation_still_applies():
    for mutant in MUTANTS:
        assert mutant.new in mutate(mutant)


def test_a_mutation_that_no_longer_applies_is_an_error():
    with pytest.raises(SystemExit, match=r"mutant stale: mcm/orphans/grace\.py has 'no such text' 0 times"):
        mutate(Mutant("stale", "orphans/grace.py", "no such text", ""))
