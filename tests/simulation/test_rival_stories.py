"""Stories of controllers with different Leases and flags that select one cluster."""

import itertools

import pytest

from mcm.kube.resources import GUARDED_CLUSTERS, LEASES
from tests.simulation.rivals import CLUSTER, PERIOD, Seed, walk

ANY_LEASES = pytest.mark.parametrize(
    ("first", "second", "hidden"), [("a", "b", False), ("a", "b", True), ("", "b", False), ("", "", False)]
)


def contested(first="a", second="b", hidden=False, **flags):
    seed = Seed(hides_leases=hidden)
    careful = seed.start("careful", first)
    seed.run(3)
    eager = seed.start("eager", second, auto=True, **flags)
    return seed, careful, eager


@ANY_LEASES
def test_a_second_controller_waits_and_reports_the_conflict(first, second, hidden):
    seed, careful, eager = contested(first, second, hidden, locks=True)
    seed.leak()
    seed.run(4 * PERIOD)

    assert (seed.actors, seed.cloud.deleted) == ([careful], ())
    assert seed.status()["rival"]["identity"] == "eager"
    assert eager.operator.supervisor.clusters[CLUSTER].custody.other_lives


@ANY_LEASES
@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("after", [1, 17, 40])
def test_the_second_takes_over_within_two_periods(first, second, hidden, crash, after):
    seed, careful, eager = contested(first, second, hidden)
    seed.run(after)
    careful.stopped = True
    if not crash:
        seed.stop(careful)

    seed.expect_an_actor()

    assert seed.actors == [careful, eager]
    assert len(seed.cloud.deleted) == 1
    assert "rival" not in seed.status()


@ANY_LEASES
def test_a_single_run_fails_beside_a_live_controller_and_works_after_its_crash(first, second, hidden):
    seed = Seed(hides_leases=hidden)
    careful = seed.start("careful", first)
    seed.run(3)
    seed.leak()

    assert not seed.run_once("laptop", second, auto=True)
    assert seed.cloud.deleted == ()

    careful.stopped = True
    seed.run(20)
    assert seed.run_once("cron", second, auto=True)


@ANY_LEASES
def test_of_two_that_start_together_one_acts(first, second, hidden):
    for reads, exists in itertools.product(range(3), (False, True)):
        seed = Seed(hides_leases=hidden)
        if exists:
            seed.cluster.put(GUARDED_CLUSTERS, CLUSTER, {"spec": {"cluster": CLUSTER}})
        seed.leak()

        def overtake(left=reads, seed=seed):
            if left:
                seed.stall_at("GuardedCluster read", 0, lambda: overtake(left - 1))
            else:
                seed.start("second", second, auto=True), seed.run(1)

        seed.stall_at("GuardedCluster read", 0, overtake)
        seed.start("first", first, auto=True)
        seed.run(3)
        seed.leak()
        seed.run(PERIOD + 3)

        assert (len(seed.actors), len(seed.cloud.deleted)) == (1, 2)


def test_a_holder_that_stalls_before_a_deletion_does_not_make_it_once_it_is_replaced():
    seed = Seed()
    slow = seed.start("slow", "", auto=True)
    seed.run(3)
    seed.stall_at("delete VM", 20, lambda: seed.start("careful", ""))
    seed.leak()
    slow.watching = False
    seed.run(2 * PERIOD)

    assert [each.name for each in seed.actors] == ["slow", "careful"]
    assert seed.cloud.deleted == ()


def test_a_holder_that_lost_the_cluster_unawares_locks_nothing():
    seed = Seed()
    for name in "abc":
        seed.cluster.add_machine(name, provider_id=f"fake:///{name}")
        seed.cloud.add_machine(f"fake:///{name}", name, uid=name)
    seed.stall_at("VM locked", 20, lambda: (seed.start("careful", ""), seed.leak()))
    seed.start("slow", "", locks=True)
    seed.run(2 * PERIOD)

    assert [each.name for each in seed.actors] == ["slow", "careful"]


def test_a_holder_without_its_watch_keeps_the_cluster_while_it_renews_its_lease():
    seed, careful, _ = contested()
    careful.watching = False
    seed.leak()
    seed.run(4 * PERIOD)

    assert seed.actors == [careful]


@pytest.mark.parametrize("paused", [False, True])
def test_a_new_label_hands_the_cluster_over(paused):
    seed = Seed(hides_leases=True)
    first, second = (seed.start(each, each, selector=f"shard={each}") for each in "ab")
    seed.run(3)
    if paused:
        seed.cluster.patch(GUARDED_CLUSTERS, CLUSTER, {"spec": {"pause": {"reason": "move"}}}, CLUSTER)

    seed.relabel("b")
    seed.run(5)
    assert seed.status()["controller"]["identity"] == "b"
    seed.expect_an_actor()

    assert seed.actors == [first, second]
    assert paused == ("pause" in seed.cluster.get(GUARDED_CLUSTERS, dict, CLUSTER, CLUSTER)["spec"])


@pytest.mark.parametrize("hidden", [False, True])
def test_a_controller_of_the_last_release_counts_while_it_renews_its_lease(hidden):
    seed = Seed(hides_leases=hidden)
    seed.cluster.create(
        GUARDED_CLUSTERS, {"metadata": {"name": CLUSTER}, "spec": {"cluster": CLUSTER}}, CLUSTER
    )
    seed.cluster.patch(GUARDED_CLUSTERS, CLUSTER, {"status": {"lease": "home/old"}}, CLUSTER, status=True)
    seed.cluster.create(LEASES, {"metadata": {"name": "old"}}, "home")
    new = seed.start("new", "b", auto=True)
    seed.leak()
    for _ in range(2 * PERIOD):
        renewal = {"holderIdentity": "old", "renewTime": seed.clock.now().isoformat()}
        seed.cluster.patch(LEASES, "old", {"spec": renewal}, "home")
        seed.run(2)
    assert seed.actors == []
    assert seed.status()["rival"]["identity"] == "new"

    seed.hides_leases = False
    seed.expect_an_actor()
    assert seed.actors == [new]


@pytest.mark.parametrize("lease", ["a", ""])
def test_a_steady_pass_neither_reads_nor_writes_the_clusters_entry(lease):
    seed = Seed()
    seed.start("only", lease)
    seed.run(2 * PERIOD)
    listings, seed.calls = seed.cloud.listings, []

    seed.run(4 * PERIOD)

    assert seed.cloud.listings >= listings + 3
    assert {kind for _, kind in seed.calls} <= {"Lease", "Secret"}


def test_one_controller_acts_at_a_time_in_seeded_runs():
    seeds = [walk(number) for number in range(6)]

    assert sum(len(each.actors) - 1 for each in seeds) >= 6
    assert sum(len(each.cloud.deleted) for each in seeds) >= 6
