"""Stories of several clusters, targets, watches, permissions and pauses."""

import pytest

from mcm.kube.api import Forbidden
from mcm.kube.calls import Unauthorized
from tests.simulation.facts import CAPI, CLUSTER_API, HOUR, MAIN, STRANGER, TWIN
from tests.simulation.story import NO_BREAKER, story

LATE_POINTS = ["pass gets pause", "pass writes OrphanVM", "worker writes OrphanVM done", "delete VM"]


@pytest.mark.parametrize("approved", [False, True])
def test_a_cluster_that_returns_deletes_nothing_before_it_has_its_target(approved):
    with story(fleet="all", grace=0, limits=NO_BREAKER, watches="prompt") as (simulation, world):
        vm, _ = world.launch("live"), world.launch("gone with the cluster")
        world.join(vm)
        simulation.cycle()
        simulation.remove_cluster(MAIN)
        simulation.deliver_events(), simulation.discover()
        world.add_cluster(MAIN)
        world.refused["MachineClass"] = Forbidden
        simulation.cycle()
        if approved:
            simulation.people.approve(vm)
        simulation.cycle()
        assert world.exists(vm)


def test_a_cluster_without_a_target_deletes_only_what_is_approved():
    with story(grace=0, target=False) as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("phase", ["Unknown", "Failed"])
def test_the_wrong_target_stays_wrong_when_the_machines_stop_running(phase, restart):
    with story(grace=0, nodes=True) as (simulation, world):
        vm = world.launch("leaked")
        world.targets[MAIN] = "wrong"
        simulation.cycle()
        simulation.people.approve(vm)
        world.change_phases(MAIN, phase)
        if restart:
            simulation.kill()
        simulation.cycle()
        assert world.exists(vm)


def test_machines_in_phase_unknown_show_a_wrong_target_too():
    with story(grace=0, nodes=True) as (simulation, world):
        vm = world.launch("leaked")
        world.targets[MAIN] = "wrong"
        world.change_phases(MAIN, "Unknown")
        simulation.cycle()
        assert world.exists(vm)


def test_a_doubt_about_the_target_outlasts_the_records():
    with story(grace=0, nodes=True) as (simulation, world):
        world.targets[MAIN] = "wrong"
        simulation.cycle()
        world.change_phases(MAIN, "Failed")
        vm = world.launch("leaked")
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("point", LATE_POINTS)
@pytest.mark.parametrize("claim", ["by ID", "by a crash loop", "by a neighbour"])
def test_the_event_of_a_machine_calls_a_deletion_off(claim, point):
    def claim_it():
        if claim == "by a crash loop":
            world.disown("claimed")
            world.crash_loop("claimed")
        else:
            world.claim("restored", vm, home=MAIN if claim == "by ID" else STRANGER)

    with story(fleet="all", grace=0, watches="prompt") as (simulation, world):
        vm, _ = world.launch("claimed"), world.launch("leaked")
        simulation.at(point, claim_it)
        simulation.cycle()
        assert world.exists(vm)


def test_the_event_of_a_keep_calls_off_a_deletion_that_has_begun():
    with story(grace=0, watches="prompt") as (simulation, world):
        vm, _ = world.launch("kept"), world.launch("leaked")
        simulation.at("delete VM", lambda: simulation.people.keep(vm))
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("point", ["list Machine", "worker writes OrphanVM"])
def test_a_keep_in_one_cluster_holds_in_its_twin(point):
    with story(fleet="twins", grace=0, limits=NO_BREAKER) as (simulation, world):
        vm, _ = world.launch("kept"), world.launch("leaked")
        simulation.at(point, lambda: simulation.people.keep(vm, cluster=TWIN))
        simulation.cycle(MAIN)
        assert world.exists(vm)


@pytest.mark.parametrize("error", [Forbidden, Unauthorized])
def test_keeps_that_can_no_longer_be_read_still_hold(error):
    with story(fleet="twins", grace=0, limits=NO_BREAKER) as (simulation, world):
        world.launch("leaked")
        simulation.cycle(MAIN)
        simulation.people.keep(vm := world.launch("kept"), cluster=TWIN)
        world.refused["OrphanVM"] = error
        simulation.cycle(MAIN)
        assert world.exists(vm)


@pytest.mark.parametrize(("error", "once_read"), [(Forbidden, True), (Unauthorized, False)])
def test_a_refusal_does_not_narrow_the_read_to_our_own_namespace(error, once_read):
    with story(grace=0, limits=NO_BREAKER, watches="never") as (simulation, world):
        if once_read:
            world.launch("earlier")
        simulation.cycle()
        vm, _ = world.launch("theirs"), world.launch("leaked")
        world.claim("restored", vm, home=STRANGER)
        world.refused["Machine"] = error
        simulation.cycle()
        assert world.exists(vm)


def test_rejected_credentials_never_mean_that_nobody_keeps_a_vm():
    with story(fleet="twins", grace=0, limits=NO_BREAKER) as (simulation, world):
        simulation.cycle()
        world.launch("leaked")
        simulation.people.keep(vm := world.launch("kept"), cluster=TWIN)
        world.refused["OrphanVM"] = Unauthorized
        simulation.cycle(MAIN)
        assert world.exists(vm)


@pytest.mark.parametrize("point", ["get Cluster done", "list Machine", "pass lists keeps"])
def test_a_cluster_that_is_paused_in_the_middle_of_a_pass_loses_no_vm(point):
    with story(fleet="capi", watches="prompt" if "keeps" in point else "never") as (
        simulation,
        world,
    ):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.elapse(600)
        simulation.at(point, lambda: world.pause(CAPI))
        simulation.cycle()
        assert world.exists(vm)


def test_cluster_api_needs_an_approval_by_default():
    with story(fleet="capi", grace=0, deletion="") as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        assert world.exists(vm)


def begin_an_outage(simulation):
    simulation.world.down.add("target")
    simulation.probe()
    simulation.elapse(31)
    simulation.probe()
    simulation.world.down.clear()


def test_nothing_is_deleted_until_a_probe_has_succeeded_again():
    with story(grace=0) as (simulation, world):
        simulation.cycle()
        vm = world.launch("leaked")
        begin_an_outage(simulation)
        simulation.run_pass(), simulation.work()
        assert world.exists(vm)


def test_an_outage_that_ends_in_the_middle_of_a_pass_voids_its_read():
    with story(grace=0) as (simulation, world):
        simulation.cycle()
        vm = world.launch("leaked")
        begin_an_outage(simulation)
        simulation.at("list Machine done", simulation.probe)
        simulation.run_pass(), simulation.work()
        assert world.exists(vm)


def test_an_outage_restarts_the_grace_periods():
    with story() as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.elapse(590)
        begin_an_outage(simulation)
        simulation.probe()
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("home", [STRANGER, CAPI], ids=str)
def test_a_neighbour_that_only_names_the_node_owns_the_vm(home):
    with story(fleet="both", grace=0) as (simulation, world):
        vm, _ = world.launch("renamed"), world.launch("leaked")
        world.claim_by_node("theirs", vm, home)
        world.join(vm, ready=False)
        simulation.elapse(2 * HOUR)
        simulation.cycle()
        assert world.exists(vm)


def test_an_api_that_is_not_served_for_a_moment_still_has_its_machines():
    with story(fleet="both", grace=0) as (simulation, world):
        simulation.cycle()
        vm, _ = world.launch("adopted"), world.launch("leaked")
        world.claim("theirs", vm, home=CAPI)
        world.unserved.add(CLUSTER_API)
        simulation.cycle(MAIN)
        assert world.exists(vm)


def test_a_pause_restarts_the_grace_periods():
    with story() as (simulation, world):
        vm = world.launch("leaked")
        simulation.people.pause(MAIN)
        simulation.cycle()
        simulation.elapse(601)
        simulation.people.resume(MAIN)
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("mode", ["run", "once"])
@pytest.mark.parametrize("point", ["list east", "pass lists keeps", "worker writes OrphanVM"])
def test_a_pause_stops_a_deletion_that_is_approved_and_queued(point, mode):
    with story(mode=mode) as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle()
        simulation.people.approve(vm)
        simulation.at(point, lambda: simulation.people.pause(MAIN))
        simulation.cycle()
        assert world.exists(vm)


def test_the_event_of_a_pause_calls_off_a_deletion_that_has_begun():
    with story(grace=0, watches="prompt") as (simulation, world):
        vm = world.launch("leaked")
        simulation.at("delete VM", lambda: simulation.people.pause(MAIN))
        simulation.cycle()
        assert world.exists(vm)


def test_a_pause_that_cannot_be_read_stops_deletions():
    with story(grace=0) as (simulation, world):
        vm = world.launch("leaked")
        simulation.at("pass gets pause", simulation.fail)
        simulation.cycle()
        assert world.exists(vm)


def test_a_leader_whose_pass_hangs_gives_up_its_lease():
    with story(grace=0) as (simulation, world):
        world.launch("leaked")
        first = simulation.find_leader()
        simulation.at("list east", lambda: simulation.elapse(601))
        simulation.cycle()
        assert world.lease_holder != first.identity


def test_approving_one_vm_releases_no_other_through_a_twin():
    with story(fleet="twins", grace=0, limits=(3, 0, 50)) as (simulation, world):
        approved, *others = (world.launch(f"leaked-{number}") for number in range(4))
        simulation.cycle(MAIN), simulation.cycle(TWIN)
        simulation.people.approve(approved)
        simulation.cycle(MAIN), simulation.cycle(TWIN), simulation.cycle(TWIN)
        assert [world.exists(each) for each in (approved, *others)] == [False, True, True, True]


def test_a_vm_that_needs_a_person_is_not_deleted_through_a_twin_whose_breaker_is_clear():
    with story(fleet="twins", grace=0, limits=(3, 0, 50)) as (simulation, world):
        held = world.launch("listed by both", "east")
        for number in range(3):
            world.launch(f"leaked-{number}", "west")
        simulation.cycle(MAIN), simulation.cycle(TWIN)
        assert world.exists(held)


def test_a_quarantine_holds_in_a_twin_whose_own_has_ended():
    with story(fleet="twins", grace=0, quarantine=900, limits=NO_BREAKER) as (simulation, world):
        vm = world.launch("leaked")
        simulation.cycle(TWIN)
        simulation.elapse(600), simulation.cycle(MAIN)
        simulation.elapse(400), simulation.cycle(TWIN)
        assert world.exists(vm)
