import pytest

from mcm.api.orphan_vm import record_name
from mcm.controllers.orphans.recording.plan import MAX_OPEN
from mcm.driver import UnavailableError
from mcm.kube.resources import MACHINE_CLASSES
from mcm.model import Key
from mcm.testing import FakeDriver
from tests.support.world import GRACE, NO_BREAKER, World


def test_each_change_of_state_is_an_event():
    world = World()
    world.vm("leak")

    world.run(), world.run_past_grace(), world.run()

    assert world.events == ["Pending", "Deleting", "Deleted"]


def test_the_record_is_written_before_the_cloud_is_called():
    world, seen = World(grace=0), []
    world.vm("leak")
    world.driver.on_delete(lambda vm: seen.append(world.state("leak")))

    world.run()

    assert (seen, world.state("leak")) == (["Deleting"], "Deleted")


@pytest.mark.parametrize("verb", ["create", "patch", "list"])
def test_nothing_is_deleted_that_cannot_be_recorded(verb):
    world = World(grace=0)
    world.vm("leak")
    world.cluster.fail(verb, "OrphanVM")

    world.run()
    assert world.deleted == []

    world.run(after=1)
    assert world.deleted == ["leak"]


def test_events_that_fail_hold_nothing_up():
    world = World(grace=0)
    world.vm("leak")
    world.cluster.fail("create", "Event", times=None)

    assert world.run().problems == ()
    assert world.deleted == ["leak"]


@pytest.mark.parametrize("options", [{}, {"approval_only": True}, {"trust_ledger": True}])
def test_an_unchanged_world_causes_no_writes(options):
    world = World(**options)
    world.clock.advance(0.4)
    world.vm("leak"), world.vm("live"), world.cluster.add_node("n", provider_id="fake:///live")
    world.run()
    writes = world.cluster.writes
    if "trust_ledger" in options:
        world.restart(**options)

    world.run(after=100.3), world.run(after=100.3)

    assert world.cluster.writes == writes > 0


def test_a_false_alarm_is_counted_once_and_kept_for_a_week():
    world = World()
    world.vm("vm")
    world.run()
    world.cluster.add_machine("vm", provider_id="fake:///vm")

    world.run(), world.run(after=7 * 86400)
    assert (world.state("vm"), world.series("reclaimed_vms_total")) == ("Reclaimed", [1])

    world.run(after=1)
    assert world.records == ()


def test_a_deletion_whose_outcome_was_lost_closes_as_deleted():
    world = World(grace=0)
    world.vm("leak")
    world.driver.on_delete(lambda vm: world.cluster.fail("patch", "OrphanVM"))
    world.run()
    assert world.state("leak") == "Deleting"
    world.restart()

    world.run(after=86400)

    assert world.state("leak") == "Deleted"


@pytest.mark.parametrize("restarted", [False, True])
def test_tells_a_vm_that_is_gone_from_one_that_no_class_covers(restarted):
    world = World()
    other = world.add_class("other", FakeDriver("other"))
    world.vm("gone"), world.vm("lost", driver=other)
    world.run()
    world.driver.remove_machine("fake:///gone")
    world.cluster.delete(MACHINE_CLASSES, "other", "default")
    if restarted:
        world.restart()

    world.run(), world.run()
    assert (world.state("gone"), world.state("lost")) == ("Gone", "Unreachable")
    assert world.series("records", state="Unreachable") == [1]
    assert world.series("last_good_pass_timestamp_seconds", scope="other") == []

    world.add_class("other", other)
    world.run_past_grace()
    assert world.deleted == ["lost"]


def test_a_failed_listing_closes_no_record():
    world = World()
    world.vm("leak")
    world.run()
    world.driver.fail_list(UnavailableError("down"))

    world.run()

    assert world.state("leak") == "Pending"


def test_records_outlast_new_credentials():
    world = World()
    world.vm("leak", uid="1"), world.vm("gone")
    world.run()
    rotated = FakeDriver("fake with another key")
    world.add_class("pool", rotated, provider_spec={"place": "fake"}, secret={"key": "new"})
    world.vm("leak", driver=rotated, uid="1")
    world.restart(trust_ledger=True)

    world.run(after=GRACE), world.run()

    assert (world.deleted, world.state("gone")) == (["leak"], "Gone")


def test_orphans_get_the_open_records_first_and_metrics_count_all():
    world = World(limits=NO_BREAKER)
    for number in range(MAX_OPEN + 5):
        world.vm(f"live-{number}"), world.cluster.add_node(f"n{number}", provider_id=f"fake:///live-{number}")
    world.run()
    world.vm("leak")

    world.run()

    assert (len(world.records), world.state("leak")) == (MAX_OPEN, "Pending")
    assert world.series("vms", reason="LiveNode") == [MAX_OPEN + 5]


@pytest.mark.parametrize("vm_id", ["", "Ünï/çødé", "a/" + "x" * 500, "-.-"])
def test_any_vm_gets_a_valid_name_of_its_own(vm_id):
    names = {record_name(Key(provider, vm_id, uid)) for provider in "ab" for uid in "12"}

    assert len(names) == 4
    assert all(
        len(name) < 64 and name.replace("-", "").isalnum() and name[0] != "-" and name.isascii()
        for name in names
    )


def test_a_vm_that_only_seems_to_be_going_keeps_its_record_open():
    world = World()
    world.vm("vm", uid="1")
    world.run()
    world.vm("vm", uid="1", deleting=True)

    world.run()
    assert world.state("vm") == "Held"

    world.driver.remove_machine("fake:///vm")
    world.run(), world.run()
    assert world.state("vm") == "Gone"


def test_a_mass_leak_costs_two_writes_for_each_deletion_and_few_events():
    world = World(approval_only=True)
    for number in range(300):
        world.vm(f"leak-{number}")
    world.run()
    for record in world.records:
        world.approve(record)
    writes = world.cluster.writes

    world.run(after=10)

    assert len(world.deleted) == 300
    assert 600 <= world.cluster.writes - writes <= 600 + 300 + 20
