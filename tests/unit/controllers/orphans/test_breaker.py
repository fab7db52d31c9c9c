import pytest

from mcm.controllers.orphans.judging.breaker import Breaker, Limits
from mcm.driver import UnavailableError
from mcm.kube.resources import ORPHAN_VMS, SECRETS
from mcm.testing import FakeDriver
from tests.support.world import GRACE, World


@pytest.mark.parametrize(
    ("alive", "deleted", "total", "has_machines", "tripped"),
    [
        (3, 0, 3, True, False),
        (4, 0, 19, True, True),
        (4, 0, 20, True, False),
        (1, 3, 19, True, True),
        (50, 0, 1000, True, False),
        (1, 50, 1000, True, True),
        (1, 1, 2, False, False),
        (2, 0, 100, False, True),
        (0, 0, 0, False, False),
    ],
)
def test_trips_by_its_three_rules(alive, deleted, total, has_machines, tripped):
    breaker = Breaker(limits=Limits(), alive=alive, deleted=deleted, total=total, has_machines=has_machines)

    assert breaker.tripped == tripped
    assert ("has tripped" if tripped else "would trip at") in str(breaker)
    assert f"of {total} VM" in str(breaker)


def leak(world, *names, **options):
    for name in names:
        world.vm(name, **options)


def test_holds_all_and_releases_none_when_it_clears():
    world = World(grace=0)
    leak(world, "a", "b", "c", "d")

    world.run()
    assert (world.reason("a"), world.deleted, world.series("breaker_tripped")) == ("MassDeletion", [], [1])

    world.driver.remove_machine("fake:///d")
    world.run()
    assert (world.waiting, world.series("breaker_tripped")) == (["a", "b", "c"], [0])

    leak(world, "later"), world.driver.remove_machine("fake:///c")
    world.run()
    assert world.deleted == ["later"]


@pytest.mark.parametrize("loss", ["nothing", "the process", "the ledger", "the right time"])
def test_a_slow_drip_is_counted_for_an_hour(loss):
    world = World(grace=0)
    for name in "abc":
        leak(world, name)
        world.run()
    if loss == "the process":
        world.restart(grace=0)
    if loss == "the right time":
        world.clock.jump(7200)
    for record in world.records if loss == "the ledger" else ():
        world.cluster.delete(ORPHAN_VMS, record.metadata.name, "default")
    leak(world, "d")

    world.run(after=3599)
    assert world.deleted == ["a", "b", "c"]

    leak(world, "e")
    world.run(after=2)
    assert world.deleted == ["a", "b", "c", "e"]


def test_one_breaker_covers_all_scopes_and_clouds():
    """cloud-custodian 3477."""
    world = World(grace=0)
    other = world.add_class("other", FakeDriver("other"), provider="OtherCloud")
    leak(world, "a", "b")
    leak(world, "c", "d", driver=other)

    world.run()
    assert world.deleted == []

    other.remove_machine("fake:///d")
    world.run(), world.approve("a"), world.run()
    assert (world.deleted, world.waiting) == (["a"], ["b", "c"])


@pytest.mark.parametrize("restarted", [False, True])
def test_a_scope_that_fails_does_not_clear_it(restarted):
    world = World(grace=0)
    other = world.add_class("other", FakeDriver("other"))
    leak(world, "a")
    leak(world, "b", "c", "d", driver=other)
    world.run()
    if restarted:
        world.restart(grace=0)
    other.fail_list(UnavailableError("down"), times=2)

    world.run(), world.run()
    assert (world.reason("a"), world.state("a"), world.deleted) == ("MassDeletion", "Held", [])

    other.remove_machine("fake:///d")
    world.run(), world.approve("a"), world.run()
    assert (world.deleted, world.waiting) == (["a"], ["b", "c"])


def test_other_owners_vms_do_not_dilute_the_percentage():
    world = World(grace=0)
    leak(world, *(f"group-{number}" for number in range(50)), owner="a group")
    leak(world, "a", "b", "c", "d")

    breaker = world.run().assessment.breaker

    assert (breaker.suspects, breaker.total, breaker.tripped) == (4, 5, True)


def test_live_nodes_stop_counting_after_a_day():
    world = World(grace=0)
    for name in "abc":
        world.vm(name), world.cluster.add_node(name, provider_id=f"fake:///{name}")
    leak(world, "leak")

    world.run(), world.run(after=86400)
    assert world.deleted == []

    leak(world, "later")
    world.run(after=1)
    assert world.deleted == ["later"]


def test_approved_deletions_do_not_count():
    world = World(grace=0)
    leak(world, "a", "b", "c", "d")
    world.run()
    world.approve("a")

    world.run()
    assert world.deleted == ["a"]

    leak(world, "later")
    world.driver.remove_machine("fake:///b")
    world.run()
    assert world.deleted == ["a", "later"]


@pytest.mark.parametrize("fault", ["listing", "Secret"])
def test_machines_that_vanish_count_even_if_their_scope_fails_just_then(fault):
    world = World(grace=0)
    other = world.add_class("other", FakeDriver("other"))
    names = [world.healthy(f"b{number}", other).machine_name for number in range(20)]
    world.healthy("a")
    world.run()
    for name in (*names, "a"):
        world.cluster.remove_machine(name)
    if fault == "listing":
        other.fail_list(UnavailableError("down"), times=None)
    else:
        world.cluster.delete(SECRETS, "other", "default")

    world.run(), world.run()
    assert (world.reason("a"), world.state("a"), world.deleted) == ("MassDeletion", "Held", [])

    for name in names:
        world.cluster.add_machine(name, provider_id=f"fake:///{name}")
    world.vm("later")
    world.run()
    assert world.deleted == ["later"]


def test_a_claim_in_a_failed_scope_restarts_the_clocks_too():
    world = World()
    other = world.add_class("other", FakeDriver("other"))
    world.vm("leak"), world.vm("restored", driver=other)
    world.run()
    world.cluster.add_machine("restored", provider_id="fake:///restored")
    other.fail_list(UnavailableError("down"))

    world.run(after=GRACE)
    assert world.deleted == []

    world.run_past_grace()
    assert world.deleted == ["leak"]
