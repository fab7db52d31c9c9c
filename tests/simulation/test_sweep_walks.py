from collections import Counter

from tests.simulation.sweep import walks


def test_the_sweeps_guarantees_hold_in_seeded_runs():
    seen = sum((walks.run(seed).oracle.seen for seed in range(40)), Counter())

    # Runs in which nothing is deleted would pass too.
    for kind in (
        "vm",
        "disk",
        "ip",
        "snapshot",
        "nat-gateway",
        "security-group",
        "subnet",
        "network",
        "bucket",
    ):
        assert seen[f"delete {kind} after the wait"], seen
    for situation in ("sign of life", "start vm", "incomplete --stop", "incomplete --delete"):
        assert seen[situation] >= 3, seen
