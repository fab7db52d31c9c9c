import pytest

from mcm.controllers.guards.unmanaged_nodes import UnmanagedNodes
from mcm.kube.api import Forbidden
from mcm.kube.calls import Unauthorized
from mcm.kube.resources import MACHINES, NODES
from mcm.runtime.metrics import MetricSet
from mcm.runtime.tasks import Tasks
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cluster import FakeCluster
from tests.support.contexts import new_context
from tests.support.overshoot_scene import value
from tests.support.unmanaged_nodes import MARK, marks
from tests.support.waiting import eventually


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def control(clock):
    return FakeCluster(clock)


@pytest.fixture
def target(clock):
    return FakeCluster(clock)


@pytest.fixture
def metrics():
    return MetricSet()


@pytest.fixture
def new_guard(control, target, clock, metrics):
    def make(namespace="default", creation_timeout=0, dry_run=False):
        context = new_context(
            cluster=namespace,
            namespace=namespace,
            control=control,
            target=target,
            clock=clock,
            metrics=metrics,
            dry_run=dry_run,
        )
        return UnmanagedNodes(context, period=3600, creation_timeout=creation_timeout)

    return make


@pytest.fixture
def tasks(clock):
    started = Tasks(clock)
    yield started
    started.stop()


def before_first_patch(cluster, action):
    pending = [action]
    cluster.on_call(lambda verb, _: verb == "patch" and pending and pending.pop()())


def test_marks_a_node_without_a_machine_once_it_is_old_enough(control, target, clock, metrics, new_guard):
    control.add_machine("worker", node="managed")
    target.add_node("managed")
    target.add_node("worker")
    clock.advance(1)
    target.add_node("young")
    clock.advance(1199)

    assert new_guard(creation_timeout=1200).run_once() == []

    assert marks(target) == {"worker": "1"}
    assert value(metrics, "unmanaged_nodes") == 1


def test_an_unchanged_world_causes_no_writes(target, new_guard):
    target.add_node("ours")
    target.put(NODES, "theirs", {"metadata": {"annotations": {MARK: "yes"}}})
    guard = new_guard()
    guard.run_once()
    guard.run_once()
    assert marks(target) == {"ours": "1", "theirs": "yes"}
    assert target.writes == 1


@pytest.mark.parametrize("phase", ["", "Pending", "Running", "Terminating"])
def test_mcm_863_the_mark_goes_when_the_restored_machine_appears(control, target, metrics, new_guard, phase):
    target.put(NODES, "restored", {"metadata": {"annotations": {"team": "x"}}})
    target.add_node("stray")
    guard = new_guard()
    guard.run_once()
    assert marks(target).keys() == {"restored", "stray"}

    control.add_machine("worker", phase=phase, node="restored")
    assert guard.run_once() == []

    assert target.get(NODES, dict, "restored")["metadata"]["annotations"] == {"team": "x"}
    assert marks(target).keys() == {"stray"}
    assert value(metrics, "unmanaged_nodes") == 1


def test_marks_nothing_on_the_wrong_target_cluster(control, target, metrics, new_guard):
    control.add_machine("worker", node="elsewhere")
    target.add_node("stray")
    guard = new_guard()

    (problem,) = guard.run_once()
    assert "--target-kubeconfig" in problem.message
    assert (marks(target), value(metrics, "guard_problems")) == ({}, 1)

    target.add_node("elsewhere")
    assert guard.run_once() == []
    assert (marks(target), value(metrics, "guard_problems")) == ({"stray": "1"}, 0)


def test_a_machine_whose_node_has_yet_to_join_is_no_sign_of_a_wrong_target(control, target, new_guard):
    control.add_machine("worker", phase="Pending", node="joining")
    target.add_node("stray")
    assert new_guard().run_once() == []
    assert marks(target) == {"stray": "1"}


def test_a_malformed_machine_keeps_its_node_and_harms_no_other(control, target, new_guard):
    control.put(MACHINES, "bad", {"metadata": {"labels": {"node": "kept"}}, "status": {"currentStatus": 3}})
    target.add_node("kept")
    target.add_node("stray")
    assert new_guard().run_once() == []
    assert marks(target) == {"stray": "1"}


def test_namespaces_that_share_a_target_do_not_mark_each_others_nodes(control, target, new_guard):
    for name in "ab":
        control.in_namespace(name).add_machine("worker", node=name)
        target.add_node(name)
    target.add_node("stray")
    for name in "abab":
        assert new_guard(name).run_once() == []
    assert (marks(target), target.writes) == ({"stray": "1"}, 1)


@pytest.mark.parametrize("failing_list", [1, 2], ids=["own namespace", "all namespaces"])
def test_marks_nothing_when_machines_cannot_be_read(control, target, new_guard, failing_list):
    target.add_node("stray")
    calls = []
    control.on_call(lambda *call: calls.append(call) or (len(calls) == failing_list and control.fail("list")))
    guard = new_guard()
    assert len(guard.run_once()) == 1
    assert marks(target) == {}
    assert guard.run_once() == []
    assert marks(target) == {"stray": "1"}


def test_a_refused_write_harms_no_other_node(target, new_guard):
    target.add_node("a")
    target.add_node("b")
    target.fail("patch", error=Forbidden("Node a", "denied"))
    assert [each.object for each in new_guard().run_once()] == ["Node a"]
    assert marks(target) == {"b": "1"}


def test_keeps_what_another_wrote_meanwhile(target, new_guard):
    target.add_node("a")
    before_first_patch(target, lambda: target.put(NODES, "a", {"metadata": {"annotations": {"team": "x"}}}))
    assert new_guard().run_once() == []
    assert target.get(NODES, dict, "a")["metadata"]["annotations"] == {"team": "x", MARK: "1"}


@pytest.mark.parametrize("returns", [False, True])
def test_does_not_mark_a_node_that_went_or_was_replaced_meanwhile(target, clock, new_guard, returns):
    target.add_node("a")
    target.add_node("b")
    clock.advance(60)
    before_first_patch(target, lambda: target.remove_node("a") or (returns and target.add_node("a")))
    assert new_guard(creation_timeout=60).run_once() == []
    assert marks(target) == {"b": "1"}


def test_a_dry_run_reports_and_writes_nothing(target, metrics, new_guard):
    target.add_node("stray")
    assert new_guard(dry_run=True).run_once() == []
    assert (target.writes, value(metrics, "unmanaged_nodes")) == (0, 1)


def test_a_machine_that_appears_while_its_node_is_being_marked_wins(control, target, new_guard, tasks):
    target.add_node("a")
    target.add_node("stray")
    before_first_patch(target, lambda: control.add_machine("worker", node="a"))
    new_guard().start(tasks)
    eventually(lambda: marks(target) == {"stray": "1"})


def test_a_failed_pass_is_tried_again_before_the_period_is_over(target, new_guard, tasks):
    target.add_node("stray")
    target.fail("patch")
    new_guard().start(tasks)
    eventually(lambda: marks(target) == {"stray": "1"})


@pytest.mark.parametrize("then", ["Unknown", "Failed", "gone"])
def test_a_wrong_target_stays_blocked_until_it_shows_a_named_node(control, target, new_guard, then):
    control.add_machine("worker", node="elsewhere")
    target.add_node("stray")
    guard = new_guard()
    assert guard.run_once()

    control.remove_machine("worker")
    if then != "gone":
        control.add_machine("worker", phase=then, node="elsewhere")
    assert [each.object for each in guard.run_once()] == ["target cluster"]
    assert marks(target) == {}

    control.add_machine("new", phase="Pending", node="joined")
    target.add_node("joined")
    assert guard.run_once() == []
    assert marks(target) == {"stray": "1"}


def test_a_wrong_target_is_noticed_after_a_restart_when_all_machines_are_unknown(control, target, new_guard):
    control.add_machine("worker", phase="Unknown", node="elsewhere")
    target.add_node("stray")
    assert [each.object for each in new_guard().run_once()] == ["target cluster"]
    assert marks(target) == {}


@pytest.mark.parametrize(
    ("refusal", "had_access", "marked"),
    [(Forbidden, True, set()), (Unauthorized, False, set()), (Forbidden, False, {"theirs"})],
    ids=["lost", "rejected", "never granted"],
)
def test_lost_access_to_other_namespaces_is_an_error(control, target, new_guard, refusal, had_access, marked):
    control.in_namespace("other").add_machine("worker", node="theirs")
    target.add_node("theirs")
    guard, calls = new_guard(), []
    if had_access:
        assert guard.run_once() == []
    denied = refusal("machines", "denied")
    control.on_call(lambda *call: calls.append(call) or (len(calls) == 2 and control.fail(error=denied)))

    assert guard.run_once() == ([] if marked else [denied.problem])
    assert marks(target).keys() == marked
