"""node-readiness against a real API server, with upstream's CRD and samples if they are given."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from mcm.controllers.readiness.evaluation import Outcome
from mcm.controllers.readiness.rule import RuleObject, read_rule
from mcm.controllers.readiness.status import status_patch
from mcm.kube.api import ApiError, Named, Resource
from mcm.kube.documents import parse_documents
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.resources import EVENTS, NODES
from mcm.kube.resources import NODE_READINESS_RULES as RULES
from mcm.kube.server import ApiServer
from mcm.runtime.clock import SystemClock
from mcm.runtime.tasks import Tasks
from tests.integration.process import run_mcm
from tests.support.readiness_scene import BOOTSTRAPPED, KEY, TAINT, Scene, needs
from tests.support.waiting import eventually

THEIRS = {"key": "dedicated", "value": "gpu", "effect": "NoExecute", "timeAdded": "2025-01-01T00:00:00Z"}


class Recording:
    """Notes every write that is attempted."""

    def __init__(self, client):
        self._client, self.writes = client, []

    def __getattr__(self, verb):
        def call(resource, *arguments, **options):
            if verb in ("create", "patch", "delete"):
                self.writes.append((resource.kind, arguments[0] if verb != "create" else ""))
            return getattr(self._client, verb)(resource, *arguments, **options)

        return call


@pytest.fixture
def scene(plane, new_scene):
    yield Scene(plane.client, SystemClock())
    for rule in plane.client.list(RULES, Named).items:
        plane.client.patch(RULES, rule.metadata.name, {"metadata": {"finalizers": None}})
    for rule in plane.client.list(RULES, Named).items:
        plane.client.delete(RULES, rule.metadata.name)


@pytest.fixture
def start(scene):
    tasks = Tasks(scene.clock)

    def start(**options):
        client = Recording(scene.client)
        scene.controller(client, **options).start(tasks)
        return client.writes

    yield start
    assert tasks.stuck() == []
    tasks.stop()
    tasks.join(30)


@pytest.fixture
def least_privilege(plane, new_scene, tmp_path):
    """Makes the flags of a command that has only the permissions that the docs list."""
    name = new_scene().namespace
    group = "rbac.authorization.k8s.io"
    roles = Resource(group, "v1", "clusterroles", "ClusterRole", namespaced=False)
    bindings = Resource(group, "v1", "clusterrolebindings", "ClusterRoleBinding", namespaced=False)

    def flags(*, dry_run=False):
        verbs = ["list", "watch"] if dry_run else ["get", "list", "watch", "patch"]
        grants = [("", "nodes", verbs), (RULES.group, RULES.plural, verbs)]
        if not dry_run:
            grants += [(RULES.group, f"{RULES.plural}/status", ["patch"]), ("", "events", ["create"])]
        rules = [{"apiGroups": [api], "resources": [plural], "verbs": verbs} for api, plural, verbs in grants]
        named = {"metadata": {"name": name}}
        subject = {"kind": "ServiceAccount", "name": name, "namespace": name}
        plane.client.create(Resource("", "v1", "serviceaccounts", "ServiceAccount"), named, name)
        plane.client.create(roles, named | {"rules": rules})
        plane.client.create(
            bindings, named | {"roleRef": {"kind": roles.kind, "name": name}, "subjects": [subject]}
        )
        tokens = Resource("", "v1", f"serviceaccounts/{name}/token", "TokenRequest")
        token = plane.client.create(tokens, {"apiVersion": "authentication.k8s.io/v1", "spec": {}}, name)
        kubeconfig = tmp_path / "kubeconfig"
        kubeconfig.write_text(plane.kubeconfig_text(token["status"]["token"], name))
        client = ApiServer(Kubeconfig(str(kubeconfig)), SystemClock())
        eventually(lambda: may_list_nodes(client))
        chosen = ["--controllers=node-readiness", "--node-concurrent-reconciles=4", "--leader-elect=false"]
        return [f"--kubeconfig={kubeconfig}", *chosen, *(["--dry-run"] if dry_run else [])]

    yield flags
    plane.client.delete(bindings, name)
    plane.client.delete(roles, name)


def may_list_nodes(client):
    try:
        return client.list(NODES, Named)
    except ApiError:
        return None


def events_about(scene, uid):
    found = scene.client.list(EVENTS, dict[str, Any], "default").items
    return [each for each in found if each["involvedObject"].get("uid") == uid]


def sample_rules():
    if folder := os.environ.get("MCM_TEST_SAMPLES"):
        files = sorted(Path(folder).glob("*-rule.yaml"))
        return [rule for file in files for rule in parse_documents(file.read_bytes(), file.name)]
    page = (Path(__file__).parents[2] / "docs" / "node-readiness.md").read_text()
    blocks = [part.partition("```")[0] for part in page.split("```yaml\n")[1:]]
    return [rule for block in blocks for rule in parse_documents(block.encode(), "the docs")]


def test_the_sample_rules_gate_a_node(scene):
    rules = sample_rules()
    assert rules
    scene.add_node("a", taints=[THEIRS])
    for rule in rules:
        scene.client.create(RULES, rule)
        labels = rule["spec"]["nodeSelector"].get("matchLabels", {})
        scene.client.patch(NODES, "a", {"metadata": {"labels": labels}})
    required = {each["type"]: each["requiredStatus"] for rule in rules for each in rule["spec"]["conditions"]}

    scene.report("a", **dict.fromkeys(required, "Unknown"))
    scene.run()
    assert scene.taints("a") == [THEIRS, *(rule["spec"]["taint"] for rule in rules)]

    scene.report("a", **required)
    scene.run()
    assert scene.taints("a") == [THEIRS]
    assert [scene.evaluated(rule["metadata"]["name"]) for rule in rules] == [{"a": "Absent"}] * len(rules)


def test_the_crd_refuses_bad_rules_and_every_change_but_dry_run(scene):
    for spec in (
        {"taint": TAINT | {"key": "node.kubernetes.io/not-ready"}},
        {"taint": TAINT | {"effect": "Never"}},
        {"conditions": []},
        {"conditions": needs("Net", "Net")},
        {"enforcementMode": "sometimes"},
    ):
        with pytest.raises(ApiError, match="422"):
            scene.add_rule(**spec)
    scene.add_rule()
    for spec in (
        {"taint": {"key": KEY + "2"}},
        {"conditions": needs("Disk")},
        {"conditionPolicy": "anyOf"},
        {"nodeSelector": {"matchLabels": {"pool": "b"}}},
        {"enforcementMode": "bootstrap-only"},
    ):
        with pytest.raises(ApiError, match="422"):
            scene.client.patch(RULES, "net", {"spec": spec})

    scene.client.patch(RULES, "net", {"spec": {"dryRun": True, "conditionPolicy": "allOf"}})


def test_the_server_takes_every_kind_of_status_and_a_restart_writes_none_again(scene):
    bad = scene.add_rule("bad", taint=TAINT | {"value": "not ready"})
    scene.add_rule("trial", dryRun=True)
    scene.add_rule("rival", conditions=needs("Disk"))
    scene.add_rule("no-nodes", nodeSelector={"matchLabels": {"pool": "none"}})
    scene.add_rule()
    scene.add_node("a", Net="sort of")

    problems = scene.controller().run_once()

    assert [each.object.split()[1] for each in problems] == ["bad", "net", "rival"]
    assert ["spec.taint.value" in each["message"] for each in events_about(scene, bad)] == [True]
    assert scene.status("trial")["dryRunResults"]["taintsToRemove"] == 0
    assert (scene.failed(), scene.evaluated()) == ({"a": "TaintConflict"}, {"a": "Present"})
    client = Recording(scene.client)
    scene.controller(client).run_once()
    assert {kind for kind, _ in client.writes} == {"Event"}


def test_a_node_that_the_server_refuses_is_listed_until_it_recovers(scene, start):
    """NRC 331, 333."""
    scene.add_rule()
    scene.add_node("full", annotations={"a": "x" * (256 * 1024 - 1)})
    scene.add_node("fine")
    start()
    assert eventually(scene.failed) == {"full": "EvaluationError"}
    assert scene.tainted() == {"fine"}

    scene.client.patch(NODES, "full", {"metadata": {"annotations": None}})

    eventually(lambda: not scene.failed())
    assert scene.tainted() == {"fine", "full"}


def test_heartbeats_cause_no_write(scene, start):
    scene.add_rule()
    scene.add_node("held", Net="False")
    scene.add_node("ready", Net="True")
    scene.run()
    writes = start(workers=1)
    eventually(lambda: scene.samples("readiness_nodes"))

    for second in range(10):
        scene.report("held", at=f"2026-01-01T00:00:0{second}Z", Net="False")
        scene.report("ready", at=f"2026-01-01T00:00:0{second}Z", Net="True")
    scene.add_node("last")

    eventually(lambda: "last" in scene.evaluated() and ("Event", "") in writes)
    assert sorted(writes) == [("Event", ""), ("Node", "last"), ("NodeReadinessRule", "net")]


def test_sixteen_workers_lose_no_result_while_200_nodes_flip(scene, start):
    """NRC 331, 333, and the clean-up of NRC 330, 338."""
    names = [f"node-{number:03}" for number in range(200)]
    disk = "readiness.k8s.io/disk"
    scene.add_rule()
    scene.add_rule("disk", conditions=needs("Disk"), taint=TAINT | {"key": disk})
    writes = start(workers=16)

    def flip(name):
        dice = random.Random(name)
        scene.add_node(name, taints=[THEIRS, TAINT])
        for _ in range(3):
            last = {"Net": dice.choice(["True", "False"]), "Disk": dice.choice(["True", "False"])}
            scene.report(name, **last)
        return last

    with ThreadPoolExecutor(8) as pool:
        final = dict(zip(names, pool.map(flip, names), strict=True))

    for rule, condition, key in (("net", "Net", KEY), ("disk", "Disk", disk)):
        held = {name for name in names if final[name][condition] == "False"}
        expected = {name: "Present" if name in held else "Absent" for name in names}
        eventually(
            lambda r=rule, k=key, h=held, e=expected: scene.evaluated(r) == e and scene.tainted(k) == h
        )
        assert (scene.status(rule)["appliedNodes"], scene.failed(rule)) == (names, {})
    assert writes.count(("NodeReadinessRule", "net")) < len(names) / 2

    scene.client.delete(NODES, names.pop())
    eventually(lambda: sorted(scene.evaluated()) == scene.status()["appliedNodes"] == names)

    scene.client.delete(RULES, "net")
    scene.client.delete(RULES, "disk")
    eventually(lambda: not scene.rule() and not scene.rule("disk"))
    for node in scene.client.list(NODES, dict[str, Any]).items:
        assert (node["spec"]["taints"], node["metadata"].get("annotations")) == ([THEIRS], None)
    eventually(lambda: scene.samples() == [])


def test_the_status_of_5000_nodes_fits_with_its_managed_fields(scene):
    scene.add_rule(conditions=needs("A", "B", "C", "D"))
    rule = read_rule(scene.client.get(RULES, RuleObject, "net"))
    outcomes = {
        f"ip-10-250-{number // 250}-{number % 250}.eu-central-1.compute.internal": Outcome(
            statuses=("True",) * 4, error="refused" if number % 10 == 0 else ""
        )
        for number in range(5000)
    }

    patch = status_patch(rule, outcomes, {}, "2026-01-01T00:00:00Z")
    stored = scene.client.patch(RULES, "net", {"status": patch}, status=True)

    assert len(stored["status"]["appliedNodes"]) == 4500
    assert stored["status"]["failedNodes"] and stored["status"]["nodeEvaluations"]
    # The server drops them to squeeze in an object that is too large.
    assert any(each.get("subresource") == "status" for each in stored["metadata"]["managedFields"])


def test_the_command_serves_a_rule_from_creation_to_deletion(scene, least_privilege, start_mcm):
    mcm = start_mcm(*least_privilege())
    uid = scene.add_rule(enforcementMode="bootstrap-only")
    for name in ("passes", "moves", "stays"):
        scene.add_node(name)
    mcm.wait(lambda: mcm.metric("mcm_safety_readiness_nodes", rule="net", state="tainted") == 3)

    scene.report("passes", Net="True")
    scene.relabel("moves", "b")

    mcm.wait(lambda: scene.evaluated() == {"passes": "Absent", "stays": "Present"})
    assert scene.tainted() == {"stays"}
    assert list(scene.annotations("passes")) == [BOOTSTRAPPED + uid]
    moved = scene.node("moves")["metadata"]["uid"]
    mcm.wait(
        lambda: {each["reason"] for each in events_about(scene, moved)} == {"TaintAdded", "TaintRemoved"}
    )

    scene.client.delete(RULES, "net")

    mcm.wait(lambda: scene.rule() is None and 'rule="net"' not in mcm.get("/metrics")[1])
    assert scene.tainted() == set()
    assert mcm.stop() == 0
    assert "access is denied" not in mcm.output


def test_the_commands_dry_run_needs_only_to_read(scene, least_privilege, start_mcm):
    scene.add_rule()
    scene.add_node("a")
    mcm = start_mcm(*least_privilege(dry_run=True))
    mcm.wait_for_log("dry run: would add taint", node="a")

    scene.report("a", Net="False")
    scene.add_node("b")

    mcm.wait(lambda: mcm.metric("mcm_safety_readiness_nodes", state="untainted") == 2)
    assert len(mcm.logged("dry run: would add taint", node="a")) == 1
    assert "access is denied" not in mcm.output


def test_a_single_run_does_its_work_and_fails_for_an_invalid_rule(scene, least_privilege):
    scene.add_rule("bad", enforcementMode="bootstrap-only", conditionPolicy="anyOf")
    scene.add_rule()
    scene.add_node("a")

    result = run_mcm("run", "--once", *least_privilege())

    assert result.returncode == 1
    assert "spec.conditionPolicy anyOf cannot be used with bootstrap-only" in result.stderr
    assert scene.evaluated() == {"a": "Present"}
