"""What a person does to one VM never releases another."""

import pytest

from mcm.controllers.orphans.judging.breaker import Limits
from tests.support.world import World

ACTS = {
    "approve": lambda world: world.approve("a"),
    "keep": lambda world: world.edit("a", spec={"keep": True}),
    "tag": lambda world: world.vm("a", uid="a", protected=True),
}


@pytest.fixture
def world():
    """Five healthy VMs, and four that the breaker holds."""
    world = World(grace=0)
    for number in range(4):
        world.healthy(f"worker-{number}")
    for name in "abcd":
        world.vm(name, uid=name)
    world.run()
    return world


@pytest.mark.parametrize("process", ["the same", "a new one each pass"])
@pytest.mark.parametrize("act", ACTS)
def test_the_others_go_on_waiting_for_a_person(world, act, process):
    ACTS[act](world)

    for _ in range(3):
        if process != "the same":
            world.restart(grace=0, trust_ledger=True)
        world.run(after=3600)
    assert set(world.deleted) == ({"a"} if act == "approve" else set())
    assert (world.reason("b"), world.state("b")) == ("MassDeletion", "AwaitingApproval")

    world.approve("b"), world.run(), world.run()
    assert set(world.deleted) - {"a"} == {"b"}


@pytest.mark.parametrize("also_failing", ["OrphanVM", "GuardedCluster"])
def test_an_approval_takes_effect_only_once_the_others_wait_is_stored(also_failing):
    world = World(grace=0, approval_only=True)
    world.vm("a"), world.run(), world.approve("a")
    for name in "bcd":
        world.vm(name)
    world.cluster.fail("create", "OrphanVM", times=None)
    if also_failing == "GuardedCluster":
        world.cluster.fail("patch", "GuardedCluster", times=None)

    world.run(), world.run()
    assert world.deleted == (["a"] if also_failing == "OrphanVM" else [])

    world.cluster.clear_faults(), world.restart(grace=0)
    world.run(), world.run(), world.run()
    assert (world.deleted, [world.state(name) for name in "bcd"]) == (["a"], ["AwaitingApproval"] * 3)


def test_keeping_a_vm_that_a_live_node_holds_releases_none_either(world):
    world.cluster.add_node("n", provider_id="fake:///a")
    world.run()
    world.edit("a", spec={"keep": True})

    world.run(), world.run()

    assert (world.deleted, world.state("b")) == ([], "AwaitingApproval")


def test_the_wait_ends_when_a_machine_claims_the_vm(world):
    world.approve("a"), world.run()
    world.cluster.add_machine("b", provider_id="fake:///b"), world.run()
    world.cluster.remove_machine("b")

    world.run()

    assert world.deleted == ["a", "b"]


def test_an_approval_while_the_breaker_is_clear_makes_no_other_wait():
    world = World()
    world.vm("a"), world.vm("b")
    world.run()
    world.approve("a")

    world.run_past_grace()

    assert world.deleted == ["a", "b"]


def test_those_beyond_the_limit_on_records_wait_too(monkeypatch):
    monkeypatch.setattr("mcm.controllers.orphans.recording.plan.MAX_OPEN", 20)
    world = World(grace=0, limits=Limits(count=5))
    for number in range(22):
        world.vm(f"vm-{number:04}")
    world.run()
    for record in world.records:
        world.approve(record)
    world.run()

    world.restart(grace=0, limits=Limits(count=5))
    world.run(), world.run()

    assert len(world.deleted) == 20
