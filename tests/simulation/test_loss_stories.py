"""Stories of VMs that have needed a person, and of the records that said so being lost."""

from tests.simulation.facts import MAIN
from tests.simulation.story import story


def test_a_vm_waits_after_its_keep_is_lost():
    with story(grace=0) as (simulation, world):
        vm, _ = world.launch("kept"), world.launch("leaked")
        simulation.people.keep(vm)
        simulation.cycle()
        simulation.lose_ledger()
        simulation.cycle()
        assert world.exists(vm)


def test_suspects_wait_after_their_pause_is_lost():
    with story(grace=0) as (simulation, world):
        vm = world.launch("covered")
        simulation.people.pause(MAIN)
        simulation.cycle()
        simulation.lose_pause(MAIN)
        simulation.cycle()
        assert world.exists(vm)


def test_a_record_from_a_backup_needs_an_approval_that_is_new():
    with story(mode="once") as (simulation, world):
        approved, other = world.launch("approved"), world.launch("other")
        simulation.cycle()
        simulation.people.approve(approved)
        simulation.people.back_up()
        simulation.people.withdraw(approved)
        simulation.restore_backup()
        for _ in range(4):
            simulation.tick()
        assert world.exists(approved) and world.exists(other)


def test_a_lookalike_still_waits_when_the_claimed_vms_come_to_look_like_it():
    with story(mode="once", grace=0) as (simulation, world):
        vm = world.launch("theirs", network="theirs")
        simulation.cycle()
        world.claim("joined", world.launch("joined", network="theirs"))
        simulation.cycle()
        assert world.exists(vm)


def test_a_keep_that_ends_does_not_release_what_the_breaker_held():
    with story(mode="once", grace=0, machines=5) as (simulation, world):
        first, *_ = (world.launch(f"leaked-{number}") for number in range(4))
        simulation.cycle()
        simulation.people.keep(first)
        simulation.cycle()
        simulation.people.withdraw(first)
        for number in range(20):
            world.claim(f"new-{number}", world.launch(f"new-{number}"))
        simulation.cycle()
        assert world.exists(first)


def test_suspects_still_wait_once_a_doubtful_target_is_right():
    with story(mode="once", grace=0, nodes=True) as (simulation, world):
        vm = world.launch("leaked")
        world.targets[MAIN] = "wrong"
        simulation.cycle()
        world.end_faults()
        simulation.cycle()
        assert world.exists(vm)
