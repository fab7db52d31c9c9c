"""Sequences that random runs meet too rarely for CI. The same oracle judges them."""

import pytest

from mcm.kube.api import Forbidden
from tests.simulation.facts import DAY, HOUR
from tests.simulation.simulation import Simulation
from tests.simulation.story import NO_BREAKER, TWO_AN_HOUR, blink, story


def test_a_machine_that_only_names_its_node_owns_the_vm():
    with story(grace=0) as (simulation, world):
        vm, _ = world.launch("renamed"), world.launch("leaked")
        world.claim_by_node("old", vm)
        world.join(vm, ready=False)
        simulation.elapse(2 * HOUR)
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("mode", ["run", "once"])
def test_a_claimed_suspect_restarts_every_clock(mode):
    with story(mode=mode) as (simulation, world):
        first, second = world.launch("first"), world.launch("second")
        simulation.cycle()
        simulation.elapse(590)
        world.claim("first", first)
        simulation.cycle()
        simulation.elapse(20)
        simulation.cycle()
        assert world.exists(second)


def test_a_keep_after_the_read_still_spares_the_vm():
    with story(grace=0) as (simulation, world):
        kept, _ = world.launch("kept"), world.launch("leaked")
        simulation.at("worker writes OrphanVM", lambda: simulation.people.keep(kept))
        simulation.cycle()
        assert world.exists(kept)


def test_an_approval_expires():
    with story(deletion="approved") as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.people.approve(vm)
        simulation.elapse(DAY + 1)
        simulation.cycle()
        assert world.exists(vm)


def test_a_claim_ends_an_approval_that_could_not_be_removed():
    with story(deletion="approved") as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.people.approve(vm)
        simulation.at("pass writes OrphanVM", simulation.fail)
        blink(simulation, vm)
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("approved", [False, True])
def test_a_clash_on_one_record_does_not_hide_the_claim_on_another(approved):
    with story(mode="once", limits=NO_BREAKER) as (simulation, world):
        claimed, edited = world.launch("claimed"), world.launch("edited")
        simulation.cycle()
        simulation.elapse(590)
        if approved:
            simulation.people.approve(claimed)
        simulation.at("list Machine", lambda: simulation.people.keep(edited))
        blink(simulation, claimed)
        simulation.elapse(20)
        simulation.cycle()
        assert world.exists(claimed)


def test_a_record_that_cannot_be_made_does_not_hide_the_claim_on_another():
    with story(mode="once", limits=NO_BREAKER) as (simulation, world):
        claimed = world.launch("claimed")
        simulation.cycle()
        simulation.elapse(590)
        world.launch("unrecorded")
        world.cluster.fail("create", "OrphanVM", Forbidden("OrphanVM", "exceeds the quota"), times=None)
        blink(simulation, claimed)
        simulation.elapse(20)
        simulation.cycle()
        assert world.exists(claimed)
        world.cluster.clear_faults()


def test_a_restore_restarts_the_stored_clock_of_an_approved_vm_too():
    with story(mode="once", limits=NO_BREAKER) as (simulation, world):
        approved, restored = world.launch("approved"), world.launch("restored")
        simulation.cycle()
        simulation.elapse(590)
        simulation.people.approve(approved)
        world.claim("restored", restored)
        simulation.at("delete VM", simulation.fail)
        simulation.cycle()
        simulation.people.withdraw(approved)
        simulation.elapse(20)
        simulation.cycle()
        assert world.exists(approved)


@pytest.mark.parametrize("forget", [Simulation.kill, Simulation.lose_ledger])
def test_the_breaker_outlasts_the_process_or_the_ledger(forget):
    with story(grace=0, limits=TWO_AN_HOUR) as (simulation, world):
        world.launch("first"), world.launch("second")
        simulation.cycle()
        forget(simulation)
        third = world.launch("third")
        simulation.cycle()
        assert world.exists(third)


def test_a_failed_scope_does_not_clear_the_breaker():
    with story(grace=0, limits=TWO_AN_HOUR) as (simulation, world):
        vms = [world.launch(f"leaked-{n}", scope) for n, scope in enumerate(("east", "west", "west"))]
        simulation.cycle()
        vms[0] = world.recreate(vms[0])  # the breaker has not held this one yet
        simulation.at("list west", simulation.fail)
        simulation.cycle()
        assert all(map(world.exists, vms))


def test_the_vms_of_a_failed_scope_become_suspects_when_their_machines_go():
    with story(grace=0, limits=TWO_AN_HOUR) as (simulation, world):
        simulation.cycle()
        vms = list(world.vms.values())
        for vm in vms[1:]:
            world.delete_machine(vm.name)
        simulation.at("list west", simulation.fail)
        simulation.cycle()
        assert all(map(world.exists, vms))


def test_a_claimed_suspect_of_a_failed_scope_restarts_every_clock():
    with story() as (simulation, world):
        first, second = world.launch("first", "west"), world.launch("second")
        simulation.cycle()
        simulation.elapse(601)
        world.claim("first", first)
        simulation.at("list west", simulation.fail)
        simulation.cycle()
        assert world.exists(second)


@pytest.mark.parametrize(
    "meanwhile", [blink, lambda simulation, vm: simulation.elapse(31)], ids=["claim", "age"]
)
def test_a_call_that_stalls_is_called_off(meanwhile):
    with story(grace=0) as (simulation, world):
        vm = world.launch("leaked")
        simulation.at("delete VM", lambda: meanwhile(simulation, vm))
        simulation.cycle()
        assert simulation.people.records()[vm.serial].status.state == "DeleteFailed"
        assert world.exists(vm)


def test_nothing_is_deleted_while_the_nodes_cannot_be_read():
    with story(grace=0) as (simulation, world):
        vm = world.launch("leaked")
        world.cluster.fail("list", "Node", times=None)
        simulation.cycle()
        assert world.exists(vm)
        world.cluster.clear_faults()


def test_a_cluster_without_machines_loses_no_vms():
    with story(grace=0, limits=NO_BREAKER, machines=0) as (simulation, world):
        vms = [world.launch("first"), world.launch("second")]
        simulation.cycle()
        assert all(map(world.exists, vms))


def test_a_deleted_vm_counts_in_the_breaker_while_a_lagging_listing_makes_it_look_owned():
    with story(grace=0, limits=TWO_AN_HOUR) as (simulation, world):
        world.launch("first"), world.launch("second")
        world.lag("east")
        simulation.cycle()
        world.create_machine("first")
        third = world.launch("third", "west")
        simulation.cycle()
        assert world.exists(third)


def test_approving_a_vm_that_is_already_gone_does_not_take_it_out_of_the_breaker():
    with story(mode="once", grace=0, limits=TWO_AN_HOUR) as (simulation, world):
        first, _ = world.launch("first"), world.launch("second")
        world.lag("east")
        simulation.at("delete VM done", simulation.fail)
        simulation.cycle()
        simulation.people.approve(first)
        simulation.cycle()
        world.catch_up()
        third = world.launch("third")
        simulation.cycle()
        assert world.exists(third)


@pytest.mark.parametrize("point", ["worker writes OrphanVM done", "delete VM"])
def test_a_leader_that_was_paused_after_its_record_does_not_delete(point):
    with story(grace=0) as (simulation, world):
        vm = world.launch("leaked")
        simulation.at(point, simulation.take_over)
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("point", ["write Lease", "write Lease done"])
def test_a_renewal_that_was_overtaken_gives_no_right_to_delete(point):
    with story(grace=0) as (simulation, world):
        simulation.cycle()
        vm, first = world.launch("leaked"), simulation.leader
        simulation.at(point, simulation.take_over)
        first.elect()
        assert len(simulation.believers()) == 2
        first.run_pass()
        first.work()
        assert world.exists(vm)


@pytest.mark.parametrize("mode", ["run", "once"])
@pytest.mark.parametrize("point", ["worker writes OrphanVM done", "delete VM", "delete VM done"])
def test_a_successor_finishes_and_records_what_a_dead_process_began(mode, point):
    with story(mode=mode, grace=0) as (simulation, world):
        vm = world.launch("leaked")
        simulation.at(point, simulation.kill)
        simulation.cycle()
    simulation.tick()
    assert simulation.people.records()[vm.serial].status.state == "Deleted"


@pytest.mark.parametrize(
    "cause", ["claim", "in flight", "restored", "keep", "protected", "foreign", "unreadable ID"]
)
def test_a_vm_that_is_accounted_for_stays(cause):
    with story(grace=0, limits=NO_BREAKER) as (simulation, world):
        vm, _ = world.launch("stays"), world.launch("leaked")
        causes = {
            "claim": lambda: world.claim("other name", vm),
            "in flight": lambda: world.create_machine("stays"),
            "restored": lambda: world.claim("stays", world.launch("other"), phase=""),
            "keep": lambda: simulation.people.keep(vm),
            "protected": lambda: world.change(vm, protected=True),
            "foreign": lambda: world.change(vm, foreign=True),
            "unreadable ID": lambda: world.garble("stays"),
        }
        causes[cause]()
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("ready", [True, False])
def test_a_live_node_holds_an_approved_vm_until_it_is_cordoned(ready):
    with story(grace=0) as (simulation, world):
        world.join(vm := world.launch("leaked"), ready=ready)
        simulation.cycle()
        simulation.people.approve(vm)
        simulation.cycle()
        assert world.exists(vm)
        world.join(vm, ready=ready, cordoned=True)
        simulation.cycle()
        assert not world.exists(vm)


@pytest.mark.parametrize(
    "meanwhile", [blink, lambda simulation, vm: simulation.elapse(31)], ids=["claim", "age"]
)
def test_a_deletion_that_waits_after_its_record_does_not_begin(meanwhile):
    with story(grace=0) as (simulation, world):
        vm = world.launch("leaked")
        simulation.at("worker writes OrphanVM done", lambda: meanwhile(simulation, vm))
        simulation.cycle()
        assert world.exists(vm)


def test_an_approval_that_is_withdrawn_after_the_read_is_not_used():
    with story(deletion="approved") as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.people.approve(vm)
        simulation.at("worker writes OrphanVM", lambda: simulation.people.withdraw(vm))
        simulation.cycle()
        assert world.exists(vm)


def test_a_new_leader_starts_the_grace_periods_again():
    with story() as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.elapse(601)
        simulation.kill()
        simulation.cycle()
        assert world.exists(vm)
