"""Stories of the reads that spare the API server: passes that end on a cache, and copies that catch up."""

import pytest

from tests.simulation.facts import STRANGER
from tests.simulation.story import story


def test_a_stalled_watch_hides_a_leak_only_until_the_next_check():
    with story(cache_check=900) as (simulation, world):
        simulation.cycle()
        world.delete_machine("m1")
        simulation.cycle()
        assert not simulation.people.records()


def test_a_cache_never_keeps_a_new_suspect_waiting():
    with story(cache_check=10**6, watches="prompt") as (simulation, world):
        simulation.cycle()
        world.launch("leaked")


def test_a_cache_does_not_hide_an_approval():
    with story(cache_check=10**6, watches="prompt", deletion="approved") as (simulation, world):
        world.launch("leaked")
        simulation.cycle(), simulation.cycle()


def test_a_cache_does_not_hide_a_start_that_mcm_owes():
    with story(cache_check=10**6, watches="prompt", grace=0, quarantine=900) as (simulation, world):
        vm = world.launch("stopped")
        simulation.cycle()
        world.claim("restored", vm)
        simulation.at("start VM", simulation.fail)
        simulation.cycle()
        simulation.elapse(2)
        simulation.cycle()
        assert world.runs(vm)
        world.launch("leaked")


@pytest.mark.parametrize("silent", [False, True])
def test_a_copy_that_has_not_caught_up_is_not_used(silent):
    with story(grace=0, catch_up=True, fleet="all") as (simulation, world):
        simulation.cycle()
        world.claim("m1", vm := world.launch("replacement"))
        world.silent = silent
        simulation.cycle()
        assert world.exists(vm)


def test_a_copy_of_one_namespace_does_not_stand_for_all():
    with story(grace=0, catch_up=True, machines=12) as (simulation, world):
        simulation.cycle()
        world.claim("theirs", vm := world.launch("adopted"), home=STRANGER)
        world.launch("leaked")
        simulation.cycle()
        assert world.exists(vm)
