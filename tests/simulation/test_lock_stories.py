"""Stories of `vm-locks`, beside a second collector that deletes every unclaimed VM at once."""

import contextlib

import pytest

from tests.simulation.facts import MAIN, STRANGER
from tests.simulation.story import NO_BREAKER, story


@contextlib.contextmanager
def locked(**setup):
    """The VM of the Machine m1, which mcm has locked. A leak is left for mcm to delete at the end."""
    with story(**{"locks": "all", "watches": "late", "limits": NO_BREAKER} | setup) as (simulation, world):
        simulation.cycle()
        vm = world.vms["vm1"]
        assert simulation.locks.is_locked(vm)
        yield simulation, world, vm
        world.launch("leaked last")


def release(simulation):
    simulation.deliver_events()
    simulation.run_locks()


def test_the_other_collector_gets_no_vm_whose_machine_is_lost():
    with locked() as (simulation, world, _):
        vms, leaked = list(world.vms.values()), world.launch("leaked")
        for name in list(world.machines):
            world.delete_machine(name)
        release(simulation)
        simulation.locks.collect_at_once()
        assert all(map(world.exists, vms))
        assert not world.exists(leaked)


@pytest.mark.parametrize("failover", [False, True])
def test_a_scale_down_unlocks_the_vm_so_that_gardener_can_delete_it(failover):
    with locked() as (simulation, world, vm):
        world.terminate("m1")
        simulation.locks.finish_deletions()
        assert world.exists(vm)
        if failover:
            simulation.at("locks: unlock VM", simulation.kill)
        release(simulation)
    simulation.locks.finish_deletions()
    assert not world.exists(vm)


def test_an_unlock_that_failed_is_tried_again():
    with locked() as (simulation, world, vm):
        world.terminate("m1")
        simulation.at("locks: unlock VM", simulation.fail)
        release(simulation)
        assert simulation.locks.is_locked(vm)


def test_a_late_event_unlocks_nothing_that_the_server_no_longer_shows():
    with locked() as (simulation, world, vm):
        world.terminate("m1")
        simulation.deliver_events()
        world.delete_machine("m1")
        simulation.run_locks()
        assert simulation.locks.is_locked(vm)


@pytest.mark.parametrize("obstacle", ["keep", "pause", "policy", "neighbour"])
def test_what_only_the_read_shows_prevents_an_unlock(obstacle):
    with locked() as (simulation, world, vm):
        world.terminate("m1")
        simulation.deliver_events()
        obstacles = {
            "keep": lambda: simulation.people.keep(vm),
            "pause": lambda: simulation.people.pause(MAIN),
            "policy": lambda: simulation.people.policies.put("freeze", pause=900),
            "neighbour": lambda: world.claim("theirs", vm, home=STRANGER),
        }
        obstacles[obstacle]()
        simulation.run_locks()
        assert simulation.locks.is_locked(vm)


@pytest.mark.parametrize("point", ["locks: releases writes Event", "locks: unlock VM"])
@pytest.mark.parametrize("meanwhile", ["keep", "pause", "policy", "claim", "takeover", "age"])
def test_an_unlock_is_called_off_as_a_deletion_is(meanwhile, point):
    with locked(watches="prompt") as (simulation, world, vm):
        events = {
            "keep": lambda: simulation.people.keep(vm),
            "pause": lambda: simulation.people.pause(MAIN),
            "policy": lambda: simulation.people.policies.put("freeze", pause=900),
            "claim": lambda: world.claim("restored", vm),
            "takeover": simulation.take_over,
            "age": lambda: simulation.elapse(31),
        }
        world.terminate("m1")
        simulation.at(point, events[meanwhile])
        release(simulation)
        assert simulation.locks.is_locked(vm)


def test_a_lock_that_was_lifted_is_set_again():
    with locked() as (simulation, _, vm):
        simulation.locks.lift_by_hand(vm)
    assert simulation.locks.is_locked(vm)


@pytest.mark.parametrize("lost", [False, True])
def test_only_the_end_of_its_keep_unlocks_a_kept_vm(lost):
    with story(locks="kept", watches="prompt") as (simulation, world):
        simulation.people.keep(vm := world.launch("kept"))
        simulation.cycle()
        release(simulation)
        assert simulation.locks.is_locked(vm)
        assert not simulation.locks.is_locked(world.vms["vm1"])
        simulation.deliver_events()
        simulation.lose_ledger() if lost else simulation.people.withdraw(vm)
        simulation.run_pass() if lost else None
        release(simulation)
        assert simulation.locks.is_locked(vm) == lost


def test_single_runs_lock_new_vms_and_release_those_of_terminating_machines():
    with story(mode="once", locks="all", limits=NO_BREAKER) as (simulation, world):
        world.launch("leaked")
        simulation.cycle()
        world.terminate("m1")
    assert not simulation.locks.is_locked(world.vms["vm1"])
    assert simulation.locks.is_locked(world.vms["vm2"])


@pytest.mark.parametrize("meanwhile", ["takeover", "age"])
def test_a_single_run_unlocks_nothing_on_a_lapsed_lease_or_an_old_read(meanwhile):
    def happen():
        simulation.people.keep(vm)  # which no watch reports, and which binds a successor
        simulation.take_over() if meanwhile == "takeover" else simulation.elapse(31)

    with locked(mode="once") as (simulation, world, vm):
        world.terminate("m1")
        simulation.at("locks: unlock VM", happen)
        simulation.cycle()
        assert simulation.locks.is_locked(vm)


@pytest.mark.parametrize("mode", ["run", "once"])
def test_a_persons_lock_outlasts_a_scale_down_the_collector_and_the_command(mode):
    with story(mode=mode, locks="all", watches="prompt", grace=0, limits=NO_BREAKER) as (simulation, world):
        worker, orphan, leaked = world.vms["vm1"], world.launch("orphan"), world.launch("leaked")
        simulation.locks.lock_by_hand(worker), simulation.locks.lock_by_hand(orphan)
        world.terminate("m1")
        simulation.cycle(), simulation.tick()
        simulation.unlocks.everything(), simulation.unlocks.named(worker)
        simulation.locks.finish_deletions()
        assert [world.exists(each) for each in (worker, orphan, leaked)] == [True, True, False]


@pytest.mark.parametrize("kept", ["before", "while it asks"])
def test_unlock_all_spares_a_kept_vm_until_it_is_named(kept):
    with locked() as (simulation, world, vm):
        simulation.people.pause(MAIN)
        simulation.unlocks.named(world.vms["vm2"])
        if kept == "before":
            simulation.people.keep(vm)
        simulation.unlocks.everything(lambda: simulation.people.keep(vm))
        assert list(filter(simulation.locks.is_locked, world.vms.values())) == [vm]
        simulation.unlocks.named(vm)


def test_unlock_all_spares_a_quarantined_vm():
    with locked(quarantine=300, grace=0, watches="prompt") as (simulation, world, vm):
        world.delete_machine("m1")
        simulation.cycle()
        assert not world.runs(vm)
        simulation.unlocks.everything()
        assert list(filter(simulation.locks.is_locked, world.vms.values())) == [world.vms[vm.id]]
