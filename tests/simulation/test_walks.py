from collections import Counter

from tests.simulation import walks
from tests.simulation.steps import ACTIONS, POINTS, replay

SEEDS = range(60)


def test_the_guarantees_hold_in_seeded_runs():
    seen = sum((walks.run(seed).oracle.seen for seed in SEEDS), Counter())

    # Runs in which nothing is deleted would pass too.
    for situation in ("deletion", "deletion by --once", "approved deletion", "gone in time"):
        assert seen[situation] >= 5, seen
    for situation in (
        "breaker tripped",
        "suspect claimed",
        "takeover",
        "stop",
        "lock",
        "removal under a policy",
    ):
        assert seen[situation] >= 20, seen
    for situation in ("start", "unlock", "deletion in twin", "deletion in capi/web", "others left waiting"):
        assert seen[situation], seen
    for situation in ("unlock by --once", "unlock by a person", "person's lock"):
        assert seen[situation], seen
    assert sum(seen[f"at {point}"] > 0 for point in POINTS) >= 0.8 * len(POINTS), seen


def test_the_seeded_runs_take_every_kind_of_step():
    taken = {step.action for seed in SEEDS for step in walks.walk(seed)[1]}

    assert taken == set(ACTIONS)


def test_a_seed_decides_the_whole_run():
    def history(seed):
        oracle = replay(*walks.walk(seed)).oracle
        return [(each.vm, each.at, each.by.identity) for each in oracle.deletions], oracle.seen

    first, again = ([history(seed) for seed in range(3)] for _ in range(2))

    assert first == again
    assert any(deletions for deletions, _ in first)
