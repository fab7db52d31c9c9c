from datetime import timedelta

import pytest

from mcm.api.orphan_vm import OrphanVMStatus
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Key
from mcm.text import format_time
from tests.support.world import GRACE, World


@pytest.fixture
def world():
    world = World(approval_only=True)
    world.vm("leak")
    world.run()
    return world


def test_only_what_is_approved_goes_and_it_need_not_wait(world):
    world.vm("other")
    world.approve("leak")

    world.run()
    assert world.deleted == ["leak"]

    world.run(after=10 * GRACE)
    assert (world.deleted, world.state("other")) == (["leak"], "AwaitingApproval")
    assert (world.record("leak").status.approved, world.record("leak").spec.approved_at) == (True, None)


def test_lifts_a_live_node_only_once_it_is_cordoned(world):
    world.cluster.add_node("n", provider_id="fake:///leak")
    world.approve("leak")

    world.run()
    assert world.deleted == []

    world.cluster.add_node("n", provider_id="fake:///leak", cordoned=True)
    world.run()
    assert world.deleted == ["leak"]


def test_does_not_lift_an_unreadable_provider_id(world):
    world.cluster.add_machine("leak", provider_id="what://ever")
    world.approve("leak")

    world.run()
    assert world.deleted == []

    world.cluster.remove_machine("leak")
    world.run()
    assert world.deleted == ["leak"]


def assert_needs_a_new_approval(world):
    world.run(), world.run()
    assert world.deleted == []
    (record,) = (each for each in world.records if each.suspect)
    assert record.spec.approved_at is None
    world.clock.advance(1)
    world.cluster.patch(
        ORPHAN_VMS,
        record.metadata.name,
        {"spec": {"approvedAt": format_time(world.clock.now())}},
        "default",
    )
    world.run()
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("write_fails", [False, True])
def test_ends_at_a_keep(world, write_fails):
    world.approve("leak")
    world.cluster.add_machine("leak", phase="CrashLoopBackOff")
    if write_fails:
        world.cluster.fail("patch", "OrphanVM")
    world.run()
    world.cluster.remove_machine("leak")

    assert_needs_a_new_approval(world)


def test_is_for_one_vm_and_not_for_the_next_of_its_name(world):
    world.approve("leak")
    world.vm("leak")

    assert_needs_a_new_approval(world)


@pytest.mark.parametrize("age", [timedelta(days=1), timedelta(hours=-1)])
def test_is_void_when_old_or_dated_ahead(world, age):
    world.edit("leak", spec={"approvedAt": format_time(world.clock.now() - age)})

    assert_needs_a_new_approval(world)


def test_a_keep_beats_an_approval_and_ends_it(world):
    world.approve("leak")
    world.edit("leak", spec={"keep": True})
    world.run()
    assert (world.reason("leak"), world.state("leak")) == ("Protected", "Kept")
    world.edit("leak", spec={"keep": None})

    assert_needs_a_new_approval(world)


def test_a_timed_keep_is_followed_by_a_whole_grace_period():
    world = World()
    world.vm("leak")
    world.run()
    world.edit("leak", spec={"keepUntil": format_time(world.clock.now() + timedelta(hours=1))})

    world.run(after=3599), world.run(after=1), world.run(after=GRACE - 1)
    assert world.deleted == []

    world.run(after=1)
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("spec", [{"keep": True}, {"keepUntil": "next week"}])
def test_a_keep_stays_while_its_vm_exists(spec):
    world = World(grace=1)
    world.vm("kept"), world.vm("leak")
    world.run()
    world.edit("kept", spec=spec)

    world.run(after=1), world.run(after=365 * 86400)
    assert (world.deleted, world.state("kept")) == (["leak"], "Kept")

    world.driver.remove_machine("fake:///kept")
    world.run(), world.run()
    assert world.state("kept") == "Gone"


def test_a_keep_in_another_cluster_that_lists_the_vm_counts():
    world = World(grace=0)
    vm, _ = world.vm("shared"), world.vm("leak")
    twin = OrphanVMStore(world.cluster, world.clock, "twin", "twin")
    twin.create(Key("fake", "shared", vm.uid), vm.provider_id, OrphanVMStatus(state="Kept"), {"keep": True})

    (problem,) = world.run().problems

    assert (world.deleted, "kept in cluster twin" in problem.message) == (["leak"], True)


def test_another_clusters_keep_covers_parts_that_have_only_the_machines_name_in_common():
    world = World(grace=0)
    world.vm("parts-1", machine="server", parts_only=True), world.vm("parts-2", parts_only=True)
    twin, status = OrphanVMStore(world.cluster, world.clock, "twin", "twin"), OrphanVMStatus(machine="server")
    twin.create(Key("fake", "5f0c", "5f0c"), "fake:///5f0c", status, {"keep": True})

    world.run()

    assert world.deleted == ["parts-2"]
