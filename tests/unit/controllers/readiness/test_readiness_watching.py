"""The running controller, with caches that lag and workers that race."""

import threading

import pytest

from mcm.controllers.readiness import controller
from mcm.controllers.readiness.evaluation import Outcome, Step
from mcm.controllers.readiness.results import Results
from mcm.controllers.readiness.rule import RuleObject
from mcm.controllers.readiness.rule_writer import RuleWriter
from mcm.kube.events import Events
from mcm.kube.resources import NODE_READINESS_RULES as RULES
from mcm.kube.resources import NODES
from mcm.runtime.tasks import Tasks
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cluster import FakeCluster
from tests.support.readiness_scene import FINALIZER, REFUSED, TAINT, Scene, needs
from tests.support.waiting import eventually


class LaggingCluster(FakeCluster):
    """Its watch of Nodes delivers only while `flowing` is set."""

    def __init__(self, clock):
        super().__init__(clock)
        self.flowing = threading.Event()
        self.flowing.set()

    def watch(self, resource, *arguments):
        for change in super().watch(resource, *arguments):
            if resource == NODES:
                self.flowing.wait()
            yield change


@pytest.fixture
def scene():
    clock = FakeClock()
    return Scene(LaggingCluster(clock), clock)


@pytest.fixture
def start(scene, monkeypatch):
    monkeypatch.setattr(controller, "_BATCH_SECONDS", 0.02)
    tasks = Tasks(scene.clock)
    yield lambda **options: scene.controller(**options).start(tasks)
    assert tasks.stuck() == []
    tasks.stop()
    scene.client.flowing.set()
    tasks.join(30)


def test_a_stale_cache_strands_no_taint(scene, start):
    """NRC 83, 347, 382: the cache shows the Node unready long after it became ready."""
    scene.add_rule(dryRun=True)
    scene.add_node("a", Net="False")
    start()
    eventually(scene.status)
    scene.client.flowing.clear()
    scene.report("a", Net="True")

    scene.client.patch(RULES, "net", {"spec": {"dryRun": False}})

    assert eventually(scene.evaluated) == {"a": "Absent"}
    assert scene.tainted() == set()


def test_a_deleted_rule_waits_for_a_taint_that_the_cache_does_not_show(scene, start):
    scene.add_rule()
    scene.add_node("a", Net="True")
    start()
    eventually(scene.status)
    scene.client.flowing.clear()
    scene.client.patch(NODES, "a", {"spec": {"taints": [TAINT]}})
    lists = []
    scene.client.on_call(lambda *call: call == ("list", "Node") and lists.append(call))

    scene.client.delete(RULES, "net")

    eventually(lambda: len(lists) >= 2 or scene.rule() is None)
    assert scene.rule()["metadata"]["finalizers"] == [FINALIZER]
    scene.client.flowing.set()
    eventually(lambda: scene.rule() is None)
    assert scene.tainted() == set()


def test_no_taint_goes_before_the_rules_are_known(scene, start):
    scene.add_rule()
    scene.add_node("a")
    scene.run()
    scene.add_node("b")
    scene.client.fail("list", "NodeReadinessRule", times=2)

    start()

    eventually(lambda: scene.evaluated() == {"a": "Present", "b": "Present"})
    assert scene.samples("taint_changes_total", operation="remove") == []


def test_a_failed_write_is_tried_again_and_the_node_leaves_failed_nodes(scene, start):
    """NRC 331, 333."""
    scene.add_rule()
    scene.add_node("a")
    scene.client.fail("patch", "Node", REFUSED, times=None)
    start()
    assert eventually(scene.failed) == {"a": "EvaluationError"}

    scene.client.clear_faults()

    eventually(lambda: not scene.failed())
    assert (scene.tainted(), scene.status()["appliedNodes"]) == ({"a"}, ["a"])


def test_a_node_relabelled_before_its_taint_could_be_adopted_loses_it(scene, start):
    """NRC 83, 347, 382."""
    scene.add_rule()
    scene.add_rule("trial", dryRun=True, nodeSelector={"matchLabels": {"pool": "trial"}})
    scene.add_rule("successor", nodeSelector={"matchLabels": {"pool": "gated"}})
    moves = {
        "leaves": ("a", "b"),
        "handed-over": ("a", "gated"),
        "tried": ("trial", "b"),
        "never": ("c", "b"),
    }
    for name, (pool, _) in moves.items():
        scene.add_node(name, pool=pool, taints=[TAINT])
    scene.client.fail("patch", "Node", REFUSED, times=None)
    start()
    eventually(lambda: len(scene.failed()) == 2)

    for name, (_, pool) in reversed(moves.items()):
        scene.client.put(NODES, name, {"metadata": {"labels": {"pool": pool}}})
    eventually(lambda: scene.failed("successor") and not scene.evaluated())
    scene.client.clear_faults()

    eventually(lambda: not scene.failed() and not scene.failed("successor"))
    eventually(lambda: scene.tainted() == {"handed-over", "tried", "never"})


def test_workers_handle_nodes_at_once(scene, start):
    scene.add_rule()
    for name in "abcd":
        scene.add_node(name)
    all_four = threading.Barrier(4)
    scene.client.on_call(lambda *call: call == ("patch", "Node") and all_four.wait(120))

    start(workers=4)

    eventually(lambda: scene.tainted() == set("abcd"))


def test_a_crd_that_drops_a_status_field_causes_no_further_write(scene):
    """Older releases of upstream's CRD have no defaultStatus in conditionResults."""

    class Pruning:
        writes = 0

        def patch(self, resource, name, patch, **options):
            self.writes += 1
            for evaluation in patch.get("status", {}).get("nodeEvaluations", ()):
                del evaluation["conditionResults"][0]["defaultStatus"]
            return scene.client.patch(resource, name, patch, **options)

    uid = scene.add_rule()
    client, results = Pruning(), Results(scene.metrics)
    results.set_rules(lambda: scene.client.list(RULES, RuleObject).items, list)
    writer = RuleWriter(client, Events(scene.client, scene.clock), results, scene.clock, dry_run=False)

    def writes_after(outcome):
        results.record("a", results.rules(), {uid: outcome})
        scene.clock.advance(1)
        writer.reconcile(scene.client.get(RULES, RuleObject, "net"))
        return client.writes

    first = writes_after(Outcome(statuses=("True",)))
    assert writes_after(Outcome(statuses=("True",))) == first
    assert writes_after(Outcome(statuses=("False",), tainted=True)) == first + 1
    assert scene.evaluated() == {"a": "Present"}


def test_slow_events_hold_up_no_taint(scene, start):
    scene.add_rule()
    for name in "abc":
        scene.add_node(name)
    release = threading.Event()
    scene.client.on_call(lambda *call: call == ("create", "Event") and release.wait(120))

    start(workers=1)

    eventually(lambda: scene.tainted() == set("abc"))
    release.set()
    eventually(lambda: len(scene.events("TaintAdded")) == 3)


def test_a_lost_status_is_written_again(scene, start):
    scene.add_rule()
    scene.add_node("a")
    start()
    eventually(scene.evaluated)
    scene.client.fail("patch", "NodeReadinessRule")

    scene.client.put(RULES, "net", {"status": {"nodeEvaluations": None}})

    assert eventually(scene.evaluated) == {"a": "Present"}


def test_deleted_nodes_and_rules_leave_status_and_metrics(scene, start):
    """NRC 330, 338."""
    scene.add_rule(enforcementMode="bootstrap-only")
    scene.add_rule("stays", nodeSelector={"matchLabels": {"pool": "b"}})
    scene.add_node("a")
    scene.add_node("b", Net="True")
    scene.add_node("c")
    start()
    eventually(lambda: len(scene.evaluated()) == 3)

    scene.client.delete(NODES, "a")
    eventually(lambda: scene.evaluated() == {"b": "Absent", "c": "Present"})
    assert scene.status()["appliedNodes"] == ["b", "c"]
    assert scene.samples("readiness_nodes", rule="net") == [1, 1]

    scene.client.delete(RULES, "net")
    eventually(lambda: scene.samples(rule="net") == [])
    assert scene.samples(rule="stays")


def test_each_complaint_has_one_event_however_often_the_status_changes(scene, start):
    scene.add_rule()
    scene.add_rule("disk", conditions=needs("Disk"))
    start()

    for name in "abc":
        scene.add_node(name)
        eventually(lambda name=name: name in scene.failed() and name in scene.failed("disk"))

    assert sorted(each["involvedObject"]["name"] for each in scene.events("TaintConflict")) == ["disk", "net"]


def test_a_workers_rule_cannot_be_changed_and_its_late_result_is_dropped(scene):
    """NRC 331, 333 and 330."""
    uid = scene.add_rule()
    results = Results(scene.metrics)

    def refresh():
        results.set_rules(lambda: scene.client.list(RULES, RuleObject).items, lambda: ["a"])

    refresh()
    (rule,) = snapshot = results.rules()
    with pytest.raises(TypeError):
        rule.spec.node_selector.match_labels["pool"] = "b"
    with pytest.raises(AttributeError):
        rule.spec.conditions[0].type = "Other"

    scene.client.patch(RULES, "net", {"spec": {"dryRun": True}})
    refresh()
    results.record("a", snapshot, {uid: Outcome()})
    assert not rule.spec.dry_run
    assert results.publish(results.rules()[0]) is None

    scene.client.delete(RULES, "net")
    refresh()
    results.record("a", snapshot, {uid: Outcome()}, [Step("add", uid, "any")])
    results.publish(rule)
    assert scene.samples(rule="net") == []
