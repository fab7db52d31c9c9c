"""What one pass makes of rules and Nodes."""

import json

import pytest
from structlog.testing import capture_logs

from mcm.kube.resources import NODE_READINESS_RULES as RULES
from mcm.kube.resources import NODES
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cluster import FakeCluster
from tests.support.readiness_scene import BOOTSTRAPPED, FINALIZER, KEY, REFUSED, TAINT, Scene, needs


@pytest.fixture
def scene():
    clock = FakeClock()
    return Scene(FakeCluster(clock), clock)


@pytest.mark.parametrize(
    ("spec", "conditions", "tainted"),
    [
        ({}, {"Net": "True"}, False),
        ({}, {"Net": "False"}, True),
        ({}, {"Net": "Unknown"}, True),
        ({}, {"Net": "true"}, True),
        ({}, {}, True),
        ({"conditions": needs("Net", defaultStatus="True")}, {}, False),
        ({"conditions": needs("Net", defaultStatus="True")}, {"Net": "Unknown"}, True),
        ({"conditions": needs("Net", requiredStatus="False")}, {"Net": "False"}, False),
        ({"conditions": needs("Net", requiredStatus="False")}, {}, True),
        ({"conditions": needs("Net", requiredStatus="Unknown")}, {}, False),
        ({"conditions": needs("Net", "Disk")}, {"Net": "True", "Disk": "False"}, True),
        ({"conditions": needs("Net", "Disk")}, {"Net": "True", "Disk": "True"}, False),
        ({"conditions": needs("Net", "Disk"), "conditionPolicy": "anyOf"}, {"Disk": "True"}, False),
        ({"conditions": needs("Net", "Disk"), "conditionPolicy": "anyOf"}, {"Disk": "False"}, True),
        ({"nodeSelector": {}}, {}, True),
    ],
)
def test_the_conditions_decide_whether_or_not_the_node_came_tainted(scene, spec, conditions, tainted):
    scene.add_rule(**spec)
    scene.add_node("bare", **conditions)
    scene.add_node("gated", taints=[TAINT], **conditions)

    scene.run()

    assert scene.tainted() == ({"bare", "gated"} if tainted else set())


def test_a_continuous_rule_follows_the_node_and_leaves_other_taints_as_they_are(scene):
    others = [
        {"key": "dedicated", "value": "gpu", "effect": "NoExecute", "timeAdded": "2025-01-01T00:00:00Z"},
        {"key": KEY, "effect": "PreferNoSchedule"},
    ]
    scene.add_rule(taint=TAINT | {"value": "pending"})
    scene.add_node("a", taints=others, annotations={"owner": "me"})
    scene.add_node("elsewhere", pool="b", taints=[TAINT], Net="True")

    for status in ("False", "True", "False", "True"):
        scene.report("a", Net=status)
        scene.run()
        assert scene.taints("a") == others + ([TAINT | {"value": "pending"}] if status == "False" else [])

    assert scene.annotations("a") == {"owner": "me"}
    assert scene.taints("elsewhere") == [TAINT]
    assert len(scene.events("TaintAdded")) == len(scene.events("TaintRemoved")) == 2
    assert scene.samples("taint_changes_total", rule="net") == [2, 2]


def test_a_taint_from_registration_is_adopted_with_its_value(scene):
    scene.add_rule(taint=TAINT | {"value": "pending"})
    scene.add_node("a", taints=[TAINT | {"value": "other"}])

    scene.run()

    assert scene.taints("a") == [TAINT | {"value": "other"}]
    assert [each["involvedObject"]["name"] for each in scene.events("TaintAdopted")] == ["a"]


def test_the_status_tells_of_each_selected_node(scene):
    scene.add_rule(conditions=needs("Net", defaultStatus="True"))
    scene.add_node("a")
    scene.add_node("b", Net="False")
    scene.add_node("c", pool="b")

    scene.run()

    result = {"type": "Net", "requiredStatus": "True", "defaultStatus": "True"}
    assert scene.status() == {
        "observedGeneration": 1,
        "appliedNodes": ["a", "b"],
        "nodeEvaluations": [
            {
                "nodeName": name,
                "conditionResults": [result | {"currentStatus": current}],
                "taintStatus": taint,
                "lastEvaluationTime": "2026-01-01T00:00:00Z",
            }
            for name, current, taint in (("b", "False", "Present"), ("a", "Unknown", "Absent"))
        ],
    }


def test_a_restart_in_an_unchanged_world_writes_nothing(scene):
    scene.add_rule()
    scene.add_rule("once", enforcementMode="bootstrap-only", taint=TAINT | {"key": KEY + "2"})
    scene.add_rule("trial", dryRun=True)
    scene.add_node("a", Net="True")
    scene.add_node("b", Net="False")
    scene.run()
    scene.clock.advance(600)
    scene.report("b", at="2026-01-01T00:10:00Z", Net="False", Unrelated="True")
    before = scene.client.writes

    scene.run()

    assert scene.client.writes == before


def test_bootstrap_is_marked_when_the_node_passes_and_never_repeated(scene):
    uid = scene.add_rule(enforcementMode="bootstrap-only")
    scene.add_node("a")
    scene.run()
    assert scene.tainted() == {"a"}
    assert BOOTSTRAPPED + uid not in scene.annotations("a")

    scene.report("a", Net="True")
    scene.run()
    scene.report("a", Net="False")
    scene.add_node("new", Net="False")
    scene.run()

    assert scene.tainted() == {"new"}
    assert scene.annotations("a") == {BOOTSTRAPPED + uid: '{"rule-name":"net"}'}
    assert scene.samples("bootstraps_total") == [1]


def test_a_mark_counts_by_the_rules_uid_or_name_but_not_by_an_earlier_uid(scene):
    scene.add_rule(enforcementMode="bootstrap-only")
    scene.add_node("by-name", annotations={BOOTSTRAPPED + "net": "true"})
    scene.add_node("earlier", annotations={BOOTSTRAPPED + "0000": '{"rule-name":"net"}'})

    scene.run()

    assert scene.tainted() == {"earlier"}


def test_bootstrap_is_not_marked_while_the_taint_cannot_be_removed(scene):
    uid = scene.add_rule(enforcementMode="bootstrap-only")
    scene.add_node("a", taints=[TAINT], Net="True")
    scene.client.fail("patch", "Node", REFUSED)

    assert scene.controller().run_once() == [REFUSED.problem]
    assert (scene.tainted(), scene.annotations("a")) == ({"a"}, {})

    scene.run()
    assert (scene.tainted(), list(scene.annotations("a"))) == (set(), [BOOTSTRAPPED + uid])


def test_a_taint_that_arrives_after_the_bootstrap_mark_is_not_stranded(scene):
    """NRC 83, 347, 382."""
    uid = scene.add_rule(enforcementMode="bootstrap-only")
    for name, status in (("ready", "True"), ("unready", "False")):
        scene.add_node(name, taints=[TAINT], annotations={BOOTSTRAPPED + uid: "{}"}, Net=status)

    scene.run()
    assert scene.tainted() == {"unready"}

    scene.report("unready", Net="True")
    scene.run()
    assert scene.tainted() == set()


@pytest.mark.parametrize("mode", ["continuous", "bootstrap-only"])
def test_a_node_relabelled_while_nobody_watched_loses_the_taint(scene, mode):
    """NRC 83, 347, 382."""
    scene.add_rule(enforcementMode=mode)
    scene.add_node("added")
    scene.add_node("adopted", taints=[TAINT])
    scene.add_node("stays")
    scene.add_node("not-labelled-yet", pool="", taints=[TAINT])
    scene.run()

    scene.relabel("added", "b")
    scene.relabel("adopted", "b")
    scene.run()

    assert scene.tainted() == {"stays", "not-labelled-yet"}
    assert scene.annotations("added") == {}
    assert scene.evaluated() == {"stays": "Present"}


@pytest.mark.parametrize(
    "recover",
    [
        pytest.param(lambda scene: None, id="the write succeeds"),
        pytest.param(lambda scene: scene.report("a", Net="True"), id="no write is needed"),
        pytest.param(lambda scene: scene.relabel("a", "b"), id="relabelled"),
        pytest.param(lambda scene: scene.client.delete(NODES, "a"), id="deleted"),
        pytest.param(
            lambda scene: scene.client.patch(RULES, "net", {"spec": {"dryRun": True}}), id="dry run"
        ),
        pytest.param(
            lambda scene: scene.client.patch(
                NODES, "a", {"metadata": {"annotations": {BOOTSTRAPPED + "net": ""}}}
            ),
            id="marked as bootstrapped",
        ),
    ],
)
def test_a_node_that_recovers_leaves_failed_nodes(scene, recover):
    """NRC 331, 333."""
    scene.add_rule(enforcementMode="bootstrap-only")
    scene.add_node("a")
    scene.client.fail("patch", "Node", REFUSED)
    scene.controller().run_once()
    assert scene.failed() == {"a": "EvaluationError"}
    assert "appliedNodes" not in scene.status()
    assert scene.samples("failed_nodes", reason="EvaluationError") == [1]

    recover(scene)
    scene.run()

    assert scene.failed() == {}
    assert scene.samples("failed_nodes", reason="EvaluationError") == [0]


def test_a_deleted_rule_takes_its_taints_and_no_others(scene):
    scene.add_rule()
    scene.add_rule("other-pool", nodeSelector={"matchLabels": {"pool": "b"}})
    scene.add_node("a")
    scene.add_node("b", pool="b")
    scene.add_node("moved")
    scene.run()
    scene.relabel("moved", "c")
    scene.add_node("never-seen", taints=[TAINT])

    scene.client.delete(RULES, "net")
    scene.run()

    assert scene.tainted() == {"b"}
    assert scene.rule() is None


def test_a_deleted_rule_stays_until_its_last_taint_is_gone(scene):
    scene.add_rule()
    scene.client.patch(RULES, "net", {"metadata": {"finalizers": ["example.com/theirs"]}})
    scene.add_node("a")
    scene.run()
    scene.client.delete(RULES, "net")
    scene.client.fail("patch", "Node", REFUSED)

    assert scene.controller().run_once() == [REFUSED.problem]
    assert FINALIZER in scene.rule()["metadata"]["finalizers"]
    assert scene.failed() == {"a": "EvaluationError"}

    scene.run()
    assert scene.rule()["metadata"]["finalizers"] == ["example.com/theirs"]


def test_a_rule_deleted_by_force_still_loses_its_taints(scene):
    scene.add_rule()
    scene.add_node("a")
    scene.run()
    assert scene.tainted() == {"a"}

    scene.client.patch(RULES, "net", {"metadata": {"finalizers": None}})
    scene.client.delete(RULES, "net")
    scene.run()

    assert (scene.tainted(), scene.annotations("a")) == (set(), {})


def test_an_annotation_cannot_shed_a_taint_that_no_rule_could_manage(scene):
    theirs = {"key": "dedicated", "effect": "NoSchedule"}
    claims = {"1": "dedicated:NoSchedule", "2": f"{KEY}:NoSchedule"}
    annotations = {f"safety.mcm.internal/readiness-taint-{uid}": taint for uid, taint in claims.items()}
    scene.add_node("a", taints=[theirs, TAINT], annotations=annotations)

    scene.run()

    assert scene.taints("a") == [theirs]


def test_rules_that_share_a_taint_are_reported_and_it_stays_while_either_wants_it(scene):
    scene.add_rule()
    scene.add_rule("disk", conditions=needs("Disk"))
    scene.add_rule("other-pool", nodeSelector={"matchLabels": {"pool": "b"}})
    scene.add_node("a")

    for net, disk in (("True", "False"), ("False", "True"), ("True", "False")):
        scene.report("a", Net=net, Disk=disk)
        problems = scene.controller().run_once()
        assert scene.taints("a") == [TAINT]

    assert [each.object for each in problems] == ["NodeReadinessRule disk", "NodeReadinessRule net"]
    assert "also managed by rule net" in problems[0].message
    assert scene.failed() == scene.failed("disk") == {"a": "TaintConflict"}
    assert scene.events("TaintRemoved") == []

    scene.client.delete(RULES, "disk")
    scene.run()
    assert (scene.tainted(), scene.failed()) == (set(), {})


def test_a_finished_bootstrap_rule_does_not_hold_another_rules_taint(scene):
    scene.add_rule(enforcementMode="bootstrap-only")
    scene.add_rule("disk", conditions=needs("Disk"))
    scene.add_node("a", Net="True")
    scene.controller().run_once()
    assert scene.tainted() == {"a"}

    scene.report("a", Net="False", Disk="True")
    scene.controller().run_once()

    assert scene.tainted() == set()


def test_a_successor_takes_over_a_deleted_rules_taint_without_a_gap(scene):
    scene.add_rule()
    scene.add_node("a")
    scene.run()

    scene.add_rule("successor")
    scene.client.delete(RULES, "net")
    scene.run()

    assert (scene.rule(), scene.tainted(), scene.events("TaintRemoved")) == (None, {"a"}, [])


def test_a_dry_run_rule_counts_and_changes_nothing_until_it_is_switched_on(scene):
    scene.add_rule(dryRun=True)
    scene.add_node("silent")
    scene.add_node("unready", Net="False")
    scene.add_node("ready", taints=[TAINT], Net="True")
    scene.add_node("elsewhere", pool="b")

    scene.run()

    assert scene.tainted() == {"ready"}
    assert scene.status()["dryRunResults"] == {
        "affectedNodes": 3,
        "taintsToAdd": 2,
        "taintsToRemove": 1,
        "riskyOperations": 1,
        "summary": "would add 2 taints, would remove 1 taint, conditions are missing on 1 Node",
    }

    scene.client.patch(RULES, "net", {"spec": {"dryRun": False}})
    scene.run()
    assert scene.tainted() == {"silent", "unready"}
    assert "dryRunResults" not in scene.status()
    assert scene.status()["observedGeneration"] == 2


def test_a_rule_put_into_dry_run_keeps_its_taints_and_takes_only_those_when_deleted(scene):
    scene.add_rule()
    scene.add_node("ours")
    scene.run()
    scene.client.patch(RULES, "net", {"spec": {"dryRun": True}})
    scene.add_node("theirs", taints=[TAINT])
    scene.report("ours", Net="True")

    scene.run()
    assert scene.tainted() == {"ours", "theirs"}

    scene.client.delete(RULES, "net")
    scene.run()
    assert (scene.rule(), scene.tainted()) == (None, {"theirs"})


def test_the_dry_run_of_the_process_only_says_what_it_would_do(scene):
    scene.add_rule()
    scene.add_node("a")
    before = scene.client.writes

    with capture_logs() as logs:
        assert scene.controller(dry_run=True).run_once() == []

    assert scene.client.writes == before
    assert [(each["event"], each["node"]) for each in logs] == [("dry run: would add taint", "a")]
    assert scene.samples("taint_changes_total") == []


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"conditions": []}, "conditions"),
        ({"conditions": needs("Net", "Net")}, "a type twice"),
        ({"conditions": needs("Net", requiredStatus=True)}, "requiredStatus"),
        ({"enforcementMode": "sometimes"}, "sometimes"),
        ({"enforcementMode": "bootstrap-only", "conditionPolicy": "anyOf"}, "anyOf"),
        (
            {"enforcementMode": "bootstrap-only", "conditions": needs("Net", defaultStatus="True")},
            "defaultStatus",
        ),
        ({"taint": TAINT | {"key": "node.kubernetes.io/not-ready"}}, "spec.taint.key"),
        ({"taint": TAINT | {"value": "not ready"}}, "spec.taint.value"),
        ({"nodeSelector": None}, "nodeSelector"),
        ({"nodeSelector": {"matchExpressions": [{"key": "pool", "operator": "Is"}]}}, "operator 'Is'"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a b", "operator": "DoesNotExist"}]}}, "label key"),
        ({"nodeSelector": {"matchLabels": {"pool": "a,b"}}}, "label value"),
    ],
)
def test_an_invalid_rule_gets_an_event_and_the_others_carry_on(scene, spec, cause):
    scene.add_rule("bad", **spec)
    good = TAINT | {"key": "readiness.k8s.io/good"}
    scene.add_rule(taint=good)
    scene.add_node("a")

    (problem,) = scene.controller().run_once()

    (event,) = scene.events("InvalidRule")
    assert (problem.object, event["involvedObject"]["name"]) == ("NodeReadinessRule bad", "bad")
    assert cause in event["message"]
    assert scene.taints("a") == [good]
    assert scene.samples("rule_invalid", rule="bad") == [1]


def test_no_taint_goes_when_the_rules_cannot_be_read(scene):
    scene.add_rule()
    scene.add_node("a")
    scene.run()
    scene.client.uninstall(RULES)

    (problem,) = scene.controller().run_once()

    assert "not installed" in problem.message
    assert scene.tainted() == {"a"}


def test_a_taint_added_by_another_between_read_and_write_survives(scene):
    theirs = {"key": "theirs", "effect": "NoSchedule"}
    scene.add_rule()
    scene.add_node("a")
    meddling = [{"spec": {"taints": [theirs]}}]

    def meddle(verb, kind):
        if (verb, kind) == ("patch", "Node") and meddling:
            scene.client.put(NODES, "a", meddling.pop())

    scene.client.on_call(meddle)
    scene.run()

    assert scene.taints("a") == [theirs, TAINT]


def test_a_node_relabelled_between_read_and_write_loses_the_taint_it_came_with(scene):
    """NRC 83, 347, 382."""
    scene.add_rule()
    scene.add_node("a", taints=[TAINT])
    meddling = [{"metadata": {"labels": {"pool": "b"}}}]

    def meddle(verb, kind):
        if (verb, kind) == ("patch", "Node") and meddling:
            scene.client.put(NODES, "a", meddling.pop())

    scene.client.on_call(meddle)
    scene.run()

    assert (scene.node("a")["metadata"]["labels"], scene.tainted()) == ({"pool": "b"}, set())


def test_a_cut_status_keeps_the_nodes_that_are_held_back(scene):
    types = [f"example.com/{'Long' * 70}{number}" for number in range(32)]
    scene.add_rule(conditions=needs(*types, defaultStatus="True"))
    for number in range(60):
        scene.add_node(f"node-{number}")
    scene.add_node("zz-last", **{types[0]: "False"})

    scene.run()

    assert len(json.dumps(scene.status(), separators=(",", ":"))) < 513 * 1024
    assert len(scene.evaluated()) < len(scene.status()["appliedNodes"]) == 61
    assert scene.evaluated()["zz-last"] == "Present"
    assert scene.samples("readiness_nodes") == [1, 60]
