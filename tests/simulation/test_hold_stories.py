"""Stories of what holds a VM back, and of what must not."""

import pytest

from tests.simulation.facts import DAY, MAIN
from tests.simulation.story import NO_BREAKER, story


@pytest.mark.parametrize("mode", ["run", "once"])
@pytest.mark.parametrize("request_", ["approve", "keep"])
def test_dealing_with_one_held_vm_releases_no_other(request_, mode):
    with story(mode=mode, grace=0, machines=5) as (simulation, world):
        first, *others = (world.launch(f"leaked-{n}") for n in range(4))
        simulation.cycle()
        getattr(simulation.people, request_)(first)
        for _ in range(3):
            simulation.cycle()
        assert all(map(world.exists, others))
        assert world.exists(first) == (request_ == "keep")


def test_held_vms_go_on_waiting_when_their_records_are_lost():
    with story(grace=0, machines=5) as (simulation, world):
        first, *others = (world.launch(f"leaked-{n}") for n in range(4))
        simulation.cycle()
        simulation.people.approve(first)
        simulation.cycle()
        simulation.lose_ledger()
        simulation.cycle()
        assert all(map(world.exists, others))


def test_a_keep_outlasts_a_week_in_which_its_vm_is_not_listed():
    with story(grace=0, mode="once") as (simulation, world):
        vm, _ = world.launch("kept"), world.launch("leaked")
        simulation.people.keep(vm)
        simulation.cycle()
        world.omitted.add(vm.serial)
        simulation.cycle(), simulation.cycle()
        simulation.elapse(8 * DAY)
        simulation.cycle()
        world.catch_up()
        simulation.cycle()
        assert world.exists(vm)


def test_a_keep_covers_the_parts_that_are_left_of_its_vm():
    with story(grace=0) as (simulation, world):
        vm, _ = world.launch("kept"), world.launch("leaked")
        simulation.people.keep(vm)
        simulation.cycle()
        parts = world.recreate(vm, parts=True)
        simulation.cycle()
        assert world.exists(parts)


@pytest.mark.parametrize("mark", ["network", "team"])
def test_the_vm_of_a_namesake_is_held(mark):
    with story(grace=0) as (simulation, world):
        theirs, leaked = world.launch("theirs", **{mark: "theirs"}), world.launch("leaked")
        simulation.cycle()
        assert world.exists(theirs)
        assert not world.exists(leaked)


def test_the_leak_of_a_removed_pool_needs_no_approval():
    with story() as (_, world):
        world.launch("leaked", pool="removed")


def test_parts_without_a_vm_do_not_stop_the_collection_of_vms():
    with story() as (_, world):
        world.launch("leaked")
        for number in range(5):
            world.launch(f"nic-{number}", parts=True)


def test_parts_without_a_vm_have_a_breaker_of_their_own():
    with story(grace=0) as (simulation, world):
        parts = [world.launch(f"nic-{number}", parts=True) for number in range(5)]
        simulation.cycle()
        assert all(map(world.exists, parts))


def test_deleted_vms_do_not_dilute_the_share_of_parts():
    with story(grace=0, machines=1, limits=(1, 60, 50)) as (simulation, world):
        leaked = world.launch("leaked")
        simulation.cycle()
        parts = [world.launch(f"nic-{number}", parts=True) for number in range(2)]
        simulation.cycle()
        assert not world.exists(leaked)
        assert all(map(world.exists, parts))


def test_deleted_parts_still_count_as_parts_when_the_ledger_is_lost():
    with story(grace=0, machines=2) as (simulation, world):
        world.launch("first", parts=True)
        simulation.cycle()
        simulation.lose_ledger()
        parts = [world.launch(f"nic-{number}", parts=True) for number in range(3)]
        simulation.cycle()
        assert all(map(world.exists, parts))


def test_old_records_leave_room_for_a_new_orphan():
    with story(grace=0) as (simulation, world):
        simulation.people.leave_old_records(MAIN)
        world.launch("leaked")


def test_a_vm_that_one_listing_omits_is_neither_gone_nor_new():
    with story(limits=NO_BREAKER) as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        first_seen = simulation.people.records()[vm.serial].status.suspect_since
        world.omitted.add(vm.serial)
        simulation.tick()
        world.catch_up()
        simulation.tick()
        assert simulation.people.records()[vm.serial].status.suspect_since == first_seen


def test_a_keep_that_comes_after_the_last_check_reports_no_success():
    with story(grace=0) as (simulation, world):
        vm = world.launch("leaked")
        simulation.at("worker gets pause", lambda: simulation.people.keep(vm))
        simulation.cycle()
        assert not simulation.people.keeps[MAIN, vm.serial].promised


def test_a_keep_covers_the_vm_that_was_re_created_since_its_record():
    with story() as (simulation, world):
        first, _ = world.launch("kept"), world.launch("leaked")
        simulation.cycle()
        simulation.people.keep(second := world.recreate(first))
        for _ in range(4):
            simulation.tick()
        assert world.exists(second)
