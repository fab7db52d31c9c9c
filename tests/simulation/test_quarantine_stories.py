"""Stories of `--quarantine`: stop, wait, and only then delete."""

import contextlib

import pytest

from tests.simulation.facts import DAY, MAIN
from tests.simulation.steps import Step, take
from tests.simulation.story import NO_BREAKER, TWO_AN_HOUR, blink, story


@contextlib.contextmanager
def quarantined(**setup):
    """A VM that mcm has stopped and has seen stopped. Another one is left to be deleted."""
    with story(**{"grace": 0, "quarantine": 900} | setup) as (simulation, world):
        vm, _ = world.launch("first"), world.launch("leaked")
        simulation.cycle(), simulation.cycle()
        assert world.exists(vm)
        assert not world.runs(vm)
        yield simulation, world, vm


@pytest.mark.parametrize("mode", ["run", "once"])
def test_a_stopped_vm_is_deleted_only_when_its_time_is_over(mode):
    with quarantined(mode=mode) as (simulation, world, vm):
        simulation.elapse(899)
        simulation.cycle()
        assert world.exists(vm)
        simulation.elapse(1)
        simulation.cycle()
        assert not world.exists(vm)


def test_a_vm_that_is_not_seen_stopped_is_not_deleted():
    with story(grace=0, quarantine=300) as (simulation, world):
        vm = world.launch("leaked")
        world.lag("east")
        simulation.cycle()
        simulation.elapse(301)
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("mode", ["run", "once"])
def test_a_claim_starts_a_quarantined_vm(mode):
    with quarantined(mode=mode) as (_, world, vm):
        world.claim("restored", vm)
    assert world.runs(vm)


def test_a_restore_starts_a_quarantined_vm():
    with quarantined() as (simulation, world, vm):
        simulation.people.restore(vm)
    assert world.runs(vm)


def test_a_restore_outlasts_a_pass_that_cannot_list_the_vm():
    with quarantined() as (simulation, world, vm):
        simulation.people.restore(vm)
        take(simulation, Step("fail", 0, "list MachineClass"))
        simulation.cycle()
    assert world.runs(vm)


def test_a_keep_leaves_a_quarantined_vm_stopped():
    with quarantined() as (simulation, world, vm):
        simulation.people.keep(vm)
        simulation.cycle()
    assert world.exists(vm)
    assert not world.runs(vm)


def test_a_vm_that_a_person_stopped_is_not_started():
    with story(grace=0, quarantine=900) as (simulation, world):
        vm, _ = world.launch("stopped"), world.launch("leaked")
        simulation.people.switch(vm, on=False)
        simulation.cycle(), simulation.cycle()
        world.claim("restored", vm)
        simulation.cycle()
    assert not world.runs(vm)


def test_a_vm_that_somebody_starts_waits_for_a_person():
    with quarantined() as (simulation, world, vm):
        simulation.people.switch(vm, on=True)
        simulation.elapse(901)
        simulation.cycle(), simulation.cycle()
        assert world.runs(vm)


def test_an_approval_does_not_cover_a_later_start_by_somebody():
    with quarantined() as (simulation, world, vm):
        simulation.people.approve(vm)
        simulation.cycle()
        simulation.people.switch(vm, on=True)
        simulation.cycle(), simulation.cycle()
        assert world.runs(vm)


def test_a_claim_ends_a_quarantine_and_the_next_one_lasts_as_long():
    with quarantined() as (simulation, world, vm):
        simulation.elapse(800)
        simulation.at("start VM", simulation.fail)
        blink(simulation, vm)
        simulation.cycle()
        simulation.elapse(200)
        simulation.cycle()
        assert world.exists(vm)


def test_a_vm_that_cannot_be_stopped_waits_running():
    with story(grace=0, quarantine=900) as (simulation, world):
        vm = world.launch("leaked", unstoppable=True)
        simulation.cycle()
        simulation.elapse(899)
        simulation.cycle()
        assert world.runs(vm)


def test_a_stop_that_failed_is_tried_again():
    with story(grace=0, quarantine=900) as (simulation, world):
        world.launch("leaked")
        simulation.at("stop VM", simulation.fail)
        simulation.cycle()
    assert simulation.oracle.stops


@pytest.mark.parametrize("meanwhile", ["claim", "pause", "takeover"])
def test_a_stop_is_called_off_as_a_deletion_is(meanwhile):
    with story(grace=0, quarantine=900, watches="prompt") as (simulation, world):
        vm, _ = world.launch("first"), world.launch("leaked")
        events = {
            "claim": lambda: world.claim("restored", vm),
            "pause": lambda: simulation.people.pause(MAIN),
            "takeover": simulation.take_over,
        }
        simulation.at("stop VM", events[meanwhile])
        simulation.cycle()
        assert world.runs(vm)


def test_a_stop_counts_in_the_breaker_after_its_vm_has_gone():
    with quarantined(limits=TWO_AN_HOUR) as (simulation, world, vm):
        world.vanish(vm)
        simulation.kill()
        third = world.launch("third")
        simulation.cycle()
        assert world.runs(third)


def test_an_approval_lasts_through_the_quarantine_that_it_began():
    with story(deletion="approved", quarantine=2 * DAY) as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.people.approve(vm)
        simulation.cycle()
        simulation.elapse(2 * DAY)
        simulation.cycle()
        assert not world.exists(vm)


def test_a_vm_that_is_started_after_its_record_was_lost_is_quarantined_anew():
    with story(grace=0, quarantine=900) as (simulation, world):
        vm = world.launch("leaked")
        simulation.at("stop VM", simulation.lose_ledger)
        simulation.cycle()
        simulation.elapse(899)
        simulation.people.switch(vm, on=True)
        simulation.cycle(), simulation.cycle()
        assert world.exists(vm)
        assert not world.runs(vm)


def test_a_stop_that_was_only_requested_does_not_keep_an_approval_alive():
    with story(deletion="approved", quarantine=900) as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.people.approve(vm)
        simulation.at("worker writes OrphanVM done", simulation.kill)
        simulation.cycle()
        simulation.elapse(DAY + 1)
        simulation.cycle(), simulation.cycle()
        assert world.runs(vm)


def test_a_vm_that_only_a_person_could_stop_is_held_when_it_runs_again():
    with story(grace=0, quarantine=900) as (simulation, world):
        vm, _ = world.launch("spot", unstoppable=True), world.launch("leaked")
        simulation.cycle()
        simulation.people.switch(vm, on=False)
        simulation.cycle()
        simulation.people.switch(vm, on=True)
        simulation.elapse(901)
        simulation.cycle(), simulation.cycle()
        assert world.exists(vm)


def test_a_keep_just_after_the_attempt_still_calls_a_stop_off():
    with story(grace=0, quarantine=600, limits=NO_BREAKER) as (simulation, world):
        vm = world.launch("kept")
        simulation.at("worker writes OrphanVM done", lambda: simulation.people.keep(vm))
        simulation.cycle()
        assert simulation.people.keeps and not world.drivers[vm.scope].stopped
        world.launch("leaked")
