import itertools

import pytest

from mcm.kube.api import ApiError, Forbidden
from mcm.kube.resources import EVENTS, MACHINE_DEPLOYMENTS, MACHINE_SETS, MACHINES
from mcm.runtime.tasks import Tasks
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cluster import FakeCluster
from tests.support.overshoot_scene import FROZEN, THAWED, UNFREEZE, Pools, value
from tests.support.waiting import eventually

SET, DEPLOYMENT = MACHINE_SETS, MACHINE_DEPLOYMENTS


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def cluster(clock):
    return FakeCluster(clock)


@pytest.fixture
def pools(cluster, clock):
    return Pools(cluster, cluster, clock)


def before(cluster, verb, kind, action):
    """Another writer gets in once, just before such a call."""
    pending = [action]
    cluster.on_call(lambda *call: call == (verb, kind) and pending and pending.pop()())


def test_a_lone_set_freezes_at_twice_its_replicas_plus_up(pools):
    pools.add_set("under", replicas=3, machines=7)
    pools.add_set("at", replicas=3, machines=8)
    pools.add_set("over", replicas=0, machines=5)

    assert pools.guard().run_once() == []

    assert [pools.markers(SET, name) for name in ("under", "at", "over")] == [THAWED, FROZEN, FROZEN]
    assert value(pools.metrics, "machine_sets_frozen") == 2
    assert value(pools.metrics, "machine_set_freezes_total") == 2


@pytest.mark.parametrize(
    ("strategy", "limit"),
    [
        ({"rollingUpdate": {"maxSurge": 3}}, 15),
        ({"inPlaceUpdate": {"maxSurge": 1}}, 13),
        ({"rollingUpdate": {"maxSurge": "21%"}}, 15),
        ({"inPlaceUpdate": {"maxSurge": "30%"}}, 15),
        ({"rollingUpdate": {"maxSurge": "5"}}, 13),
        ({"rollingUpdate": {"maxSurge": 0}, "inPlaceUpdate": {"maxSurge": 9}}, 12),
        ({"rollingUpdate": {}}, 12),
        ({"type": "Recreate"}, 12),
    ],
)
def test_under_a_deployment_the_limit_is_its_replicas_plus_surge_plus_up(pools, strategy, limit):
    pools.add_deployment("pool", replicas=10, strategy=strategy)
    pools.add_set("a", deployment="pool", replicas=1, machines=limit - 1)
    guard = pools.guard()
    guard.run_once()
    assert pools.both("a", "pool") == (THAWED, THAWED)

    pools.scale("a", limit)
    assert guard.run_once() == []
    assert pools.both("a", "pool") == (FROZEN, FROZEN)


def test_counts_only_machines_that_it_owns_and_that_have_its_templates_labels(pools, cluster):
    pools.add_set("a", replicas=1, machines=5)
    cluster.put(MACHINES, "a-0", {"metadata": {"labels": {"set": "other"}}})
    cluster.put(MACHINES, "a-1", {"metadata": {"ownerReferences": None}})
    pools.add_set("b", replicas=1, machines=4)
    pools.guard().run_once()
    assert (pools.markers(SET, "a"), pools.markers(SET, "b")) == (THAWED, FROZEN)


def test_a_set_without_an_owner_belongs_to_the_deployment_that_selects_it(pools, cluster):
    pools.add_deployment("pool", replicas=1)
    pools.add_deployment("all", replicas=50)
    cluster.put(DEPLOYMENT, "all", {"spec": {"selector": {"matchLabels": None}}})
    pools.add_set("a", deployment="pool", replicas=9, machines=4)
    cluster.put(SET, "a", {"metadata": {"ownerReferences": None}})
    pools.guard().run_once()
    assert pools.both("a", "pool") == (FROZEN, FROZEN)
    assert pools.markers(DEPLOYMENT, "all") == THAWED


def test_a_set_that_another_controls_does_not_freeze_the_deployment_that_selects_it(pools, cluster):
    pools.add_deployment("pool", replicas=1)
    pools.add_set("a", deployment="pool", replicas=9, machines=4)
    owner = {"kind": "MachineDeployment", "name": "gone", "controller": True}
    cluster.put(SET, "a", {"metadata": {"ownerReferences": [owner]}})
    pools.guard().run_once()
    assert pools.both("a", "pool") == (FROZEN, THAWED)


@pytest.mark.parametrize(("down", "thaws_at"), [(3, 5), (1, 7), (0, 7)])
def test_thaws_at_the_limit_minus_down_and_never_flaps(pools, down, thaws_at):
    pools.add_set("a", replicas=3, machines=8)
    guard = pools.guard(down=down)
    for machines in (8, 8, thaws_at + 1):
        pools.scale("a", machines)
        guard.run_once()
        assert pools.markers(SET, "a") == FROZEN
    for machines in (thaws_at, 7):
        pools.scale("a", machines)
        guard.run_once()
        assert pools.markers(SET, "a") == THAWED
    assert sorted(pools.events()) == ["FrozeMachineSet", "UnfrozeMachineSet"]


def test_a_deployment_stays_frozen_while_any_of_its_sets_is(pools):
    pools.add_deployment("pool", replicas=1)
    for name in "ab":
        pools.add_set(name, deployment="pool", machines=4)
    guard = pools.guard()
    guard.run_once()
    pools.scale("a", 1)
    guard.run_once()
    assert pools.both("a", "pool") == (THAWED, FROZEN)
    pools.scale("b", 1)
    guard.run_once()
    assert pools.both("b", "pool") == (THAWED, THAWED)


@pytest.mark.parametrize("machines", [2, 3, 4], ids=["low", "between", "high"])
@pytest.mark.parametrize("present", list(itertools.product([False, True], repeat=4)))
def test_mcm_250_all_four_markers_converge_in_one_pass(pools, cluster, machines, present):
    pools.add_deployment("pool", replicas=1)
    pools.add_set("a", deployment="pool", machines=machines)
    pools.set_markers(SET, "a", *present[:2])
    pools.set_markers(DEPLOYMENT, "pool", *present[2:])
    guard = pools.guard(down=2)

    assert guard.run_once() == []

    wanted = FROZEN if machines == 4 or (machines == 3 and any(present[:2])) else THAWED
    assert pools.both("a", "pool") == (wanted, wanted)
    writes = cluster.writes
    guard.run_once()
    assert cluster.writes == writes


def test_leaves_gardeners_own_condition_as_it_is(pools, cluster):
    pools.add_deployment("pool", replicas=1)
    pools.add_set("a", deployment="pool", machines=4)
    pools.set_markers(SET, "a", True, True)
    pools.set_markers(DEPLOYMENT, "pool", True, True, reason="MachineDeploymentStateSync")
    pools.guard().run_once()
    assert cluster.writes == 0


@pytest.fixture
def frozen(pools):
    """The guard, after it froze sets a and b of one deployment, and a set of none."""
    pools.add_deployment("pool", replicas=1)
    for name in "ab":
        pools.add_set(name, deployment="pool", machines=4)
    pools.add_set("lone", machines=4)
    guard = pools.guard()
    guard.run_once()
    return guard


def test_the_annotation_on_a_deployment_thaws_its_sets_and_is_removed(pools, frozen):
    pools.ask_to_thaw(DEPLOYMENT, "pool")
    assert frozen.run_once() == []
    assert pools.both("a", "pool") == pools.both("b", "pool") == (THAWED, THAWED)
    assert pools.markers(SET, "lone") == FROZEN
    assert not pools.asks(DEPLOYMENT, "pool")


def test_the_annotation_on_a_set_thaws_only_that_set(pools, frozen):
    pools.ask_to_thaw(SET, "a")
    frozen.run_once()
    assert pools.both("a", "pool") == (THAWED, FROZEN)
    assert not pools.asks(SET, "a")


def test_the_annotation_is_removed_from_what_is_not_frozen_and_others_stay(pools, cluster):
    pools.add_set("a", machines=1)
    cluster.put(SET, "a", {"metadata": {"annotations": {UNFREEZE: "", "team": "x"}}})
    pools.guard().run_once()
    assert pools.read(SET, "a")["metadata"]["annotations"] == {"team": "x"}
    assert pools.events() == []


def test_a_requested_thaw_lasts_a_period_unless_the_set_grows(pools, frozen, clock):
    pools.ask_to_thaw(DEPLOYMENT, "pool")
    frozen.run_once()
    clock.advance(59)
    pools.scale("b", 5)
    frozen.run_once()
    assert (pools.markers(SET, "a"), pools.markers(SET, "b")) == (THAWED, FROZEN)
    clock.advance(1)
    frozen.run_once()
    assert pools.markers(SET, "a") == FROZEN


def test_a_freeze_by_gardener_after_a_requested_thaw_stands(pools, frozen):
    pools.ask_to_thaw(SET, "lone")
    frozen.run_once()
    pools.set_markers(SET, "lone", False, True)
    frozen.run_once()
    assert pools.markers(SET, "lone") == FROZEN


@pytest.mark.parametrize("fails_at", range(7))
def test_a_requested_thaw_that_is_cut_short_is_finished_after_a_restart(pools, cluster, frozen, fails_at):
    pools.ask_to_thaw(DEPLOYMENT, "pool")
    patches = itertools.count()
    cluster.on_call(
        lambda verb, _: verb == "patch" and next(patches) == fails_at and cluster.fail("patch", times=None)
    )
    assert frozen.run_once()
    cluster.clear_faults()

    assert pools.guard().run_once() == []
    assert pools.both("a", "pool") == pools.both("b", "pool") == (THAWED, THAWED)
    assert not pools.asks(DEPLOYMENT, "pool")


def test_a_set_that_refuses_writes_does_not_keep_the_request_standing(pools, cluster, frozen):
    pools.ask_to_thaw(DEPLOYMENT, "pool")
    cluster.fail("patch", "MachineSet", ApiError("MachineSet default/a", "a webhook refused"))
    assert [each.object for each in frozen.run_once()] == ["MachineSet default/a"]
    assert (pools.markers(SET, "b"), *pools.both("a", "pool")) == (THAWED, FROZEN, FROZEN)
    assert not pools.asks(DEPLOYMENT, "pool")


def test_keeps_a_condition_that_was_written_meanwhile(pools, cluster):
    pools.add_set("a", machines=4)
    pools.set_markers(SET, "a", True, False)
    theirs = {"type": "ReplicaFailure", "status": "True", "novel": 1}
    before(
        cluster,
        "patch",
        "MachineSet",
        lambda: cluster.put(SET, "a", {"status": {"machineSetCondition": [theirs]}}),
    )
    guard = pools.guard()
    assert guard.run_once() == []
    assert pools.markers(SET, "a") == FROZEN
    pools.scale("a", 1)
    guard.run_once()
    assert pools.read(SET, "a")["status"]["machineSetCondition"] == [theirs]


def test_does_not_freeze_a_set_that_was_scaled_up_meanwhile(pools, cluster):
    pools.add_set("a", machines=4)
    pools.add_set("b", machines=4)
    before(cluster, "patch", "MachineSet", lambda: cluster.put(SET, "a", {"spec": {"replicas": 4}}))
    assert pools.guard().run_once() == []
    assert (pools.markers(SET, "a"), pools.markers(SET, "b")) == (THAWED, FROZEN)


def test_a_set_that_is_deleted_meanwhile_is_no_problem(pools, cluster):
    pools.add_set("a", machines=4)
    pools.add_set("b", machines=4)
    before(cluster, "patch", "MachineSet", lambda: cluster.delete(SET, "a", "default"))
    assert pools.guard().run_once() == []
    assert pools.markers(SET, "b") == FROZEN


@pytest.mark.parametrize(
    ("resource", "spec", "cause"),
    [
        (DEPLOYMENT, {"strategy": {"rollingUpdate": {"maxSurge": "lots"}}}, "maxSurge 'lots'"),
        (DEPLOYMENT, {"strategy": {"rollingUpdate": {"maxSurge": -3}}}, "maxSurge '-3'"),
        (DEPLOYMENT, {"replicas": -1}, "negative"),
        (DEPLOYMENT, {"selector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}, "selector"),
        (DEPLOYMENT, {"replicas": "two"}, "replicas"),
        (SET, {"template": []}, "template"),
    ],
)
def test_a_malformed_object_is_named_keeps_its_state_and_harms_no_other(
    pools, cluster, resource, spec, cause
):
    pools.add_deployment("bad", replicas=1)
    pools.add_set("bad", deployment="bad", machines=1)
    pools.set_markers(SET, "bad", True, False)
    cluster.put(resource, "bad", {"spec": spec})
    pools.add_set("good", machines=4)

    (problem,) = pools.guard().run_once()

    assert problem.object == f"{resource.kind} default/bad"
    assert cause in problem.message
    assert pools.both("bad", "bad") == (FROZEN, FROZEN)
    assert pools.markers(SET, "good") == FROZEN
    assert value(pools.metrics, "guard_problems") == 1


def test_a_refused_write_harms_no_other_set(pools, cluster):
    pools.add_set("a", machines=4)
    pools.add_set("b", machines=4)
    cluster.fail("patch", "MachineSet", Forbidden("MachineSet default/a", "denied"))
    assert len(pools.guard().run_once()) == 1
    assert pools.markers(SET, "b") == FROZEN


@pytest.mark.parametrize("kind", ["Machine", "MachineSet", "MachineDeployment"])
def test_a_failed_read_thaws_nothing(pools, cluster, frozen, kind):
    pools.scale("a", 0)
    cluster.fail("list", kind)
    assert len(frozen.run_once()) == 1
    assert pools.markers(SET, "a") == FROZEN
    assert frozen.run_once() == []
    assert pools.markers(SET, "a") == THAWED
    assert value(pools.metrics, "guard_problems") == 0


def test_a_quiet_pass_is_three_lists_however_many_sets_there_are(pools, cluster, frozen):
    calls = []
    cluster.on_call(lambda *call: calls.append(call))
    frozen.run_once()
    assert calls == [("list", "Machine"), ("list", "MachineSet"), ("list", "MachineDeployment")]


def test_a_dry_run_reports_and_writes_nothing(pools, cluster, frozen):
    pools.add_set("new", machines=4)
    pools.ask_to_thaw(DEPLOYMENT, "pool")
    writes, events = cluster.writes, cluster.list(EVENTS, dict).items
    assert pools.guard(dry_run=True).run_once() == []
    assert (cluster.writes, cluster.list(EVENTS, dict).items) == (writes, events)
    assert value(pools.metrics, "machine_sets_frozen") == 2


def test_a_failed_pass_is_tried_again_before_the_period_is_over(pools, cluster, clock):
    pools.add_set("a", machines=4)
    cluster.fail("patch", "MachineSet", times=2)
    tasks = Tasks(clock)
    pools.guard(period=3600).start(tasks)
    try:
        eventually(lambda: pools.markers(SET, "a") == FROZEN)
    finally:
        tasks.stop()
