"""Stories of OrphanPolicies. The oracle checks each deletion and stop against the strictest of them."""

import math

import pytest

from tests.simulation.facts import CAPI, MAIN
from tests.simulation.story import story

STRICTER = {
    "approval": {"deletion": "approved"},
    "grace": {"grace": 3000},
    "quarantine": {"quarantine": 3000},
    "pause": {"pause": math.inf},
}
LOOSE = {"deletion": "auto", "grace": 0, "quarantine": 0}


@pytest.mark.parametrize("field", STRICTER)
def test_the_strictest_policy_wins_over_looser_ones_and_the_flags(field):
    with story(grace=0) as (simulation, world):
        policies, vm = simulation.people.policies, world.launch("leaked")
        policies.put("a", **LOOSE), policies.put("b", **STRICTER[field]), policies.put("c", **LOOSE)
        simulation.cycle(), simulation.elapse(60), simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("flag", [{"deletion": "approved"}, {"grace": 600}, {"quarantine": 300}], ids=str)
def test_no_policy_loosens_a_flag(flag):
    with story(**{"grace": 0} | flag) as (simulation, world):
        vm = world.launch("leaked")
        simulation.people.policies.put("loose", **LOOSE)
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize(("selected", "other"), [(MAIN, CAPI), (CAPI, MAIN)], ids=str)
def test_a_policy_reaches_only_the_clusters_with_its_label(selected, other):
    with story(fleet="both", grace=0, deletion="") as (simulation, world):
        policies = simulation.people.policies
        policies.put("dev", env="dev", deletion="auto"), policies.label(selected, "dev")
        goes, stays = world.launch("goes", selected.scopes[0]), world.launch("stays", other.scopes[0])
        simulation.cycle()
        assert (world.exists(goes), world.exists(stays)) == (False, True)


@pytest.mark.parametrize("change", [*STRICTER, "label", "default"])
@pytest.mark.parametrize("mode", ["run", "once"])
def test_a_stricter_policy_stops_a_deletion_that_is_queued(change, mode):
    with story(grace=0, deletion="", mode=mode) as (simulation, world):
        policies, vm = simulation.people.policies, world.launch("leaked")
        policies.put("loose", **LOOSE), policies.put("prod", env="prod", deletion="approved")
        others = {"label": lambda: policies.label(MAIN, "prod"), "default": lambda: policies.delete("loose")}
        simulation.at(
            "worker writes OrphanVM", others.get(change, lambda: policies.put("new", **STRICTER[change]))
        )
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("field", STRICTER)
def test_the_event_of_a_policy_calls_off_a_deletion_that_has_begun(field):
    with story(grace=0, watches="prompt") as (simulation, world):
        vm = world.launch("leaked")
        simulation.at("delete VM", lambda: simulation.people.policies.put("new", **STRICTER[field]))
        simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("field", ["approval", "grace", "quarantine"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_policy_that_goes_releases_no_vm_that_waits(field, restarts):
    with story(grace=0, quarantine=60) as (simulation, world):
        policies, vm = simulation.people.policies, world.launch("leaked")
        if field == "quarantine":
            simulation.cycle()
        policies.put("strict", **STRICTER[field])
        simulation.cycle()
        policies.delete("strict")
        if restarts:
            simulation.kill()
        simulation.cycle(), simulation.elapse(100), simulation.cycle()
        assert world.exists(vm)


@pytest.mark.parametrize("point", ["pass lists policies", "pass gets labels"])
def test_policies_or_labels_that_cannot_be_read_stop_deletions(point):
    with story(grace=0) as (simulation, world):
        vm = world.launch("leaked")
        simulation.people.policies.put("prod", env="prod", deletion="approved")
        simulation.at(point, simulation.fail)
        simulation.cycle()
        assert world.exists(vm)
