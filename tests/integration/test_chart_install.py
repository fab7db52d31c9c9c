"""`helm install` on a real API server, and the command with the pod's arguments and the pod's token."""

import json
import re
import sys
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

import mcm_gcp
from mcm.kube.api import ApiError, Named, Resource
from mcm.kube.resources import (
    CRDS,
    EVENTS,
    LEASES,
    MACHINE_CLASSES,
    MACHINE_SETS,
    NODE_READINESS_RULES,
    ORPHAN_VMS,
    SERVICES,
)
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from tests.integration.chart import (
    EVERYTHING,
    GARDENER_VALUES,
    MONITORED,
    PODS,
    ROOT,
    TARGET_RBAC,
    Release,
    alerts,
    assert_stops_and_was_never_refused,
    call,
    names,
    panel_queries,
    render,
    selectors,
    token_of,
)
from tests.integration.process import run_mcm
from tests.support import readiness_scene
from tests.support.clouds import arm as azure
from tests.support.clouds import ec2 as aws
from tests.support.clouds.gce import GCE
from tests.support.healthchecks_scene import Services
from tests.support.overshoot_scene import FROZEN, THAWED, Pools
from tests.support.unmanaged_nodes import marks
from tests.support.waiting import eventually

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
QUICK = {
    "extraArgs": [
        "--orphan-grace-period=0s",
        "--machine-creation-timeout=1ms",
        "--machine-safety-orphan-vms-period=1s",
    ]
}


@pytest.fixture(scope="module")
def plane():
    """Of its own, since releases read every namespace; and without the CRD that the chart brings."""
    with ControlPlane() as started:
        started.client.delete(CRDS, ORPHAN_VMS.qualified)
        eventually(lambda: ORPHAN_VMS.qualified not in names(started, CRDS))
        yield started


@pytest.fixture
def install(plane, tmp_path):
    releases = []

    def install(scene, values, *arguments, name="mcm"):
        releases.append(Release(plane, tmp_path, scene.namespace, name))
        releases[-1].install(values, *arguments)
        return releases[-1]

    yield install
    for each in releases:
        each.uninstall("--no-hooks")


@pytest.fixture
def gce():
    with GCE() as cloud:
        yield cloud


def states(plane, scene):
    records = plane.client.list(ORPHAN_VMS, dict, scene.namespace).items
    return {each["status"]["machine"]: each["status"]["state"] for each in records}


def add_shoot(scene, gce):
    """A Gardener cluster with a worker and an orphan."""
    name = scene.namespace
    scene.add_class("pool", provider="GCP", provider_spec=gce.provider_spec(name), secret=gce.secret())
    tags = tuple(gce.provider_spec(name)["tags"])
    worker = gce.add_instance(f"{name}-worker", tags=tags)
    gce.add_instance(f"{name}-leaked", tags=tags)
    scene.add_machine(worker.name, provider_id=worker.provider_id, node=worker.name)
    scene.add_node(worker.name, provider_id=worker.node_provider_id)
    return worker.name, f"{name}-leaked"


class Work:
    """Something to do for each controller."""

    def __init__(self, plane, scene, gce):
        self.plane, self.scene, self.gce = plane, scene, gce
        self.worker, self.leaked = add_shoot(scene, gce)
        self.pools = Pools(plane.client, scene, SystemClock())
        self.pools.add_deployment("pool", replicas=1)
        self.pools.add_set("a", deployment="pool", machines=4)
        self.rules = readiness_scene.Scene(plane.client, SystemClock())
        self.rules.add_rule(enforcementMode="bootstrap-only")
        self.stray = f"{scene.namespace}-stray"
        self.rules.add_node(self.stray)
        self.services = Services(mcm_gcp, [], threading.Lock(), plane.client, scene.namespace)
        self.services.add("web")

    def see_done(self, mcm):
        plane, scene = self.plane, self.scene
        mcm.wait(lambda: states(plane, scene) == {self.leaked: "AwaitingApproval"}, "a record")
        mcm.wait(lambda: self.pools.both("a", "pool") == (FROZEN, FROZEN), "a freeze")
        mcm.wait(lambda: marks(plane.client) == {self.stray: "1"}, "a mark")
        mcm.wait(lambda: self.rules.evaluated() == {self.stray: "Present"}, "a taint")
        mcm.wait(lambda: self.services.link("web"), "a health check")
        mcm.wait(lambda: mcm.metric("mcm_safety_vm_locks", state="locked") == 1, "a lock")
        assert self.gce.names() == [self.leaked, self.worker]

        where = (f"--kubeconfig={plane.kubeconfig}", f"--namespace={scene.namespace}")
        assert run_mcm("approve", "--all", "--yes", *where).returncode == 0
        self.pools.ask_to_thaw(MACHINE_SETS, "a")
        self.pools.scale("a", 1)
        scene.add_machine("adopter", phase="Pending", node=self.stray)
        self.rules.report(self.stray, Net="True")
        self.services.delete("web")

        mcm.wait(lambda: states(plane, scene) == {self.leaked: "Deleted"}, "a deletion")
        mcm.wait(lambda: self.pools.both("a", "pool") == (THAWED, THAWED), "a thaw")
        mcm.wait(lambda: marks(plane.client) == {}, "no mark")
        mcm.wait(lambda: self.rules.evaluated() == {self.stray: "Absent"}, "no taint")
        mcm.wait(lambda: self.services.get("web") is None, "the Service's end")
        assert self.gce.names() == [self.worker]
        assert self.gce.balancing.resources() == {}
        assert {"AwaitingApproval", "FrozeMachineSet", "HealthCheckReady"} <= set(self.pools.events())

        (record,) = names(plane, ORPHAN_VMS, scene.namespace)
        scene.put(ORPHAN_VMS, record, {"status": {"since": "2020-01-01T00:00:00Z"}})
        mcm.wait(lambda: states(plane, scene) == {}, "the old record's removal")


@pytest.fixture
def work(plane, new_scene, gce):
    made = Work(plane, new_scene(RESTRICTED), gce)
    yield made
    for resource, namespace in ((NODE_READINESS_RULES, ""), (SERVICES, made.scene.namespace)):
        for name in names(plane, resource, namespace) & {"net", "web"}:
            plane.client.patch(resource, name, {"metadata": {"finalizers": None}}, namespace)
        for name in names(plane, resource, namespace) & {"net", "web"}:
            plane.client.delete(resource, name, namespace)


def assert_documents(served):
    def labels(family):
        found = {label for sample in family.samples for label in sample.labels}
        return found - {"cluster", "le"}, "cluster" in found

    documented = {}
    for section in (ROOT / "docs" / "metrics.md").read_text().split("\n## "):
        for name, kind, further in re.findall(r"^\| `(mcm_\w+)` \| (\w+) \|(.*?)\|", section, re.MULTILINE):
            per_cluster = not section.startswith("The process") or "`cluster`" in further
            if sys.platform == "linux" or "_process_" not in name:
                documented[name] = (kind, set(re.findall(r"`(\w+)`", further)) - {"cluster"}, per_cluster)
    assert documented == {
        family.name + ("_total" if family.type == "counter" else ""): (family.type, *labels(family))
        for family in served
    }


def assert_every_query_finds_series(served):
    """Prometheus adds job and namespace, and Grafana fills in $cluster."""

    def fits(labels, label, operator, value):
        if label in ("job", "namespace"):
            return label not in labels
        if operator == "!=":
            return labels.get(label, value) != value
        pattern = value.replace("$cluster", ".+") if operator == "=~" else re.escape(value)
        return re.fullmatch(pattern, labels.get(label, ""))

    objects = render(EVERYTHING | {"monitoring": MONITORED})
    samples = [sample for family in served for sample in family.samples]
    for query in [rule["expr"] for rule in alerts(objects).values()] + panel_queries(objects):
        if sys.platform != "linux" and "_process_" in query:
            continue
        assert len(list(selectors(query))) == query.count("mcm_safety_") > 0, query
        seen = set()
        for name, matchers in selectors(query):
            found = [s for s in samples if s.name == name and all(fits(s.labels, *m) for m in matchers)]
            assert found, query
            seen.update(*(sample.labels for sample in found))
        assert set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) <= seen, query


def test_every_controller_does_its_job_in_one_namespace(plane, work, install, start_mcm):
    release = install(work.scene, EVERYTHING | QUICK)
    mcm = release.start(start_mcm, work.gce.environment())

    work.see_done(mcm)

    assert "TaintAdded" in {each["reason"] for each in plane.client.list(EVENTS, dict, "default").items}
    main = release.pod()["spec"]["containers"][0]
    probes = [main[f"{each}Probe"]["httpGet"]["path"] for each in ("startup", "liveness", "readiness")]
    assert [mcm.get(path)[0] for path in probes] == [200, 200, 200]
    served = list(text_string_to_metric_families(mcm.get("/metrics")[1]))
    assert_documents(served)
    assert_every_query_finds_series(served)

    standby = release.start(start_mcm, work.gce.environment())
    standby.wait(lambda: standby.get("/readyz")[0] == 200 and standby.logged("standing by"), "a standby")
    plane.client.delete(NODE_READINESS_RULES, "net")
    mcm.wait(lambda: work.rules.rule() is None, "the rule's end")
    assert_stops_and_was_never_refused(mcm)
    standby.wait_for_log("pass")
    assert_stops_and_was_never_refused(standby)


def test_a_dry_run_reports_every_job_and_an_upgrade_to_auto_deletes(plane, work, install, start_mcm):
    scene = work.scene
    release = install(scene, EVERYTHING | QUICK | {"dryRun": True, "deletion": "auto", "quarantine": "0s"})
    mcm = release.start(start_mcm, work.gce.environment())

    for job in ("delete", "freeze", "lock", "mark", "add taint", "create"):
        mcm.wait_for_log(f"dry run: would {job}")
    mcm.wait(lambda: mcm.get("/readyz")[0] == 200, "ready")
    assert_stops_and_was_never_refused(mcm)
    assert work.gce.names() == [work.leaked, work.worker]
    assert work.gce.balancing.changes() == []
    assert [names(plane, each, scene.namespace) for each in (LEASES, ORPHAN_VMS, EVENTS)] == [set()] * 3

    release.upgrade({"dryRun": False, "controllers": ["orphan-vms"]})
    mcm = release.start(start_mcm, work.gce.environment())

    mcm.wait(lambda: states(plane, scene) == {work.leaked: "Deleted"}, "a deletion")
    assert work.gce.names() == [work.worker]
    assert_stops_and_was_never_refused(mcm)

    release.uninstall()
    assert states(plane, scene) == {work.leaked: "Deleted"}


def test_the_gardener_example_works_with_the_example_of_a_targets_rbac(plane, work, install, start_mcm):
    """One server plays seed and shoot, with an account for each, so a call to the wrong one fails."""
    scene = work.scene
    call("kubectl", f"--kubeconfig={plane.kubeconfig}", "apply", "--validate=false", "-f", TARGET_RBAC)
    priorities = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", namespaced=False)
    scene.put(priorities, "gardener-system-300", {"value": 300})
    generic = json.loads(plane.kubeconfig_text())
    generic["users"][0]["user"] = {
        "tokenFile": "/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig/token"
    }
    scene.add_secret("generic-token-kubeconfig", {"kubeconfig": json.dumps(generic)})
    scene.add_secret("shoot-access-mcm-safety", {"token": token_of(plane, "kube-system", "mcm-safety")})
    no_operator = {"monitoring": {part: {"enabled": part == "dashboard"} for part in MONITORED}}
    release = install(scene, EVERYTHING | QUICK | no_operator, f"--values={GARDENER_VALUES}")
    mcm = release.start(start_mcm, work.gce.environment())

    work.see_done(mcm)

    assert_stops_and_was_never_refused(mcm)


def test_pod_security_would_refuse_a_laxer_pod(plane, new_scene, install):
    scene = new_scene(RESTRICTED)
    pod = install(scene, {"podSecurityContext": {"runAsNonRoot": None}}).pod()
    pod["metadata"]["name"] = "lax"

    with pytest.raises(ApiError, match="violates PodSecurity"):
        plane.client.create(PODS, pod, scene.namespace)


class ClusterApi:
    """Clusters whose credentials are in the namespace `vault`. Each has a worker and an orphan."""

    def __init__(self, plane, vault, gce, ec2, arm):
        self.plane, self.vault, self.gce, self.ec2, self.arm = plane, vault, gce, ec2, arm
        self.environment = gce.environment() | ec2.env | arm.environment()
        self.values = {"extraEnv": [{"name": "MCM_AWS_IDENTITY_NAMESPACE", "value": vault.namespace}]}

    def put(self, scene, kind, name, spec, labels=None, group=INFRASTRUCTURE):
        body = {"metadata": {"labels": labels or {}}, "spec": spec}
        scene.put(self.plane.client.find(group, kind), name, body)

    def add_cluster(self, scene, cloud, spec, labels):
        name = f"{cloud.lower()}-{scene.namespace}"
        self.put(scene, f"{cloud}Cluster", name, spec)
        reference = {"apiGroup": INFRASTRUCTURE, "kind": f"{cloud}Cluster", "name": name}
        self.put(scene, "Cluster", name, {"infrastructureRef": reference}, labels, "cluster.x-k8s.io")
        scene.add_secret(f"{name}-kubeconfig", {"value": self.plane.kubeconfig_text()})
        return name

    def add_machine(self, scene, cloud, cluster, name, provider_id):
        spec = {
            "clusterName": cluster,
            "providerID": provider_id,
            "bootstrap": {"dataSecretName": "none"},
            "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": f"{cloud}Machine", "name": name},
        }
        self.put(scene, "Machine", name, spec, {"cluster.x-k8s.io/cluster-name": cluster}, "cluster.x-k8s.io")

    def add_all(self, scene, labels):
        vault, home, key = self.vault, scene.namespace, self.ec2.key
        admitted = {"selector": {"matchLabels": {"kubernetes.io/metadata.name": home}}}
        vault.add_secret("aws", {"AccessKeyID": key.id, "SecretAccessKey": key.secret})
        self.put(vault, "AWSClusterStaticIdentity", home, {"secretRef": "aws", "allowedNamespaces": admitted})
        role = {
            "roleARN": self.ec2.add_role("mcm", trusts=key.id),
            "sourceIdentityRef": {"kind": "AWSClusterStaticIdentity", "name": home},
            "allowedNamespaces": admitted,
        }
        self.put(vault, "AWSClusterRoleIdentity", home, role)
        spec = {"region": aws.REGION, "identityRef": {"kind": "AWSClusterRoleIdentity", "name": home}}
        name = self.add_cluster(scene, "AWS", spec, labels)
        worker, _ = (
            self.ec2.add_instance(each, aws.cluster_api_tags(name, f"{home}/{each}"))
            for each in ("aws-worker", "aws-leaked")
        )
        self.add_machine(scene, "AWS", name, worker.name, worker.node_provider_id)

        vault.add_secret("gcp", self.gce.secret("credentials"))
        name = self.add_cluster(scene, "GCP", self.gce.cluster_spec("gcp", vault.namespace), labels)
        worker, _, moved = (
            self.gce.add_cluster_api_instance(f"gcp-{each}", name) for each in ("worker", "leaked", "moved")
        )
        self.add_machine(scene, "GCP", name, worker.name, worker.node_provider_id)
        self.add_machine(vault, "GCP", "elsewhere", moved.name, moved.node_provider_id)

        vault.add_secret("azure", self.arm.secret())
        self.put(vault, "AzureClusterIdentity", "azure", self.arm.identity_spec(namespace=vault.namespace))
        spec = self.arm.cluster_spec()
        spec["identityRef"]["namespace"] = vault.namespace
        name = self.add_cluster(scene, "Azure", spec, labels)
        self.arm.add_cluster_api_machine("azure-leaked", cluster=name)
        worker = self.arm.add_cluster_api_machine("azure-worker", cluster=name)
        self.add_machine(scene, "Azure", name, "azure-worker", worker)

    def see_collected(self, mcm, scene, others=()):
        deleted = dict.fromkeys(("aws-leaked", "gcp-leaked", "azure-leaked"), "Deleted")
        mcm.wait(lambda: states(self.plane, scene) == deleted, "three deletions")
        assert [each.name for each in self.ec2.alive()] == ["aws-worker"]
        assert self.gce.names() == sorted(["gcp-moved", "gcp-worker", *others])
        assert self.arm.vm_names() == ["azure-worker"]


@pytest.fixture
def cluster_api(plane, new_scene, gce):
    with aws.EC2() as ec2, azure.Arm() as arm:
        made = ClusterApi(plane, new_scene(), gce, ec2, arm)
        yield made
    # They would claim the next test's VMs, which have the same IDs.
    machines = plane.client.find("cluster.x-k8s.io", "Machine")
    for each in plane.client.list(machines, Named).items:
        plane.client.delete(machines, each.metadata.name, each.metadata.namespace)


def test_one_cluster_api_namespace_has_its_credentials_in_another(new_scene, cluster_api, install, start_mcm):
    scene = new_scene(RESTRICTED)
    cluster_api.add_all(scene, {})
    values = {
        "machineAPI": "cluster-api",
        "deletion": "auto",
        "quarantine": "0s",
        "rbac": {"credentialNamespaces": [cluster_api.vault.namespace]},
    }
    mcm = install(scene, QUICK | cluster_api.values | values).start(start_mcm, cluster_api.environment)

    cluster_api.see_collected(mcm, scene)

    assert_stops_and_was_never_refused(mcm)


def test_two_cluster_wide_releases_split_a_fleet(plane, new_scene, gce, cluster_api, install, start_mcm):
    home, team = new_scene(RESTRICTED), new_scene()
    first, second = new_scene({"shard": "a"}), new_scene({"shard": "b"})
    cluster_api.add_all(team, {"shard": "a"})
    (worker_a, _), (worker_b, leaked_b) = add_shoot(first, gce), add_shoot(second, gce)
    for each in (first, second):
        each.add_secret("target", {"kubeconfig": plane.kubeconfig_text()})
    pools = Pools(plane.client, first, SystemClock())
    pools.add_deployment("pool", replicas=1)
    pools.add_set("a", deployment="pool", machines=4)
    values = QUICK | cluster_api.values | {"allNamespaces": True, "target": {"kubeconfigSecret": "target"}}
    deleting = {
        "clusterSelector": "shard=a",
        "deletion": "auto",
        "quarantine": "0s",
        "controllers": ["orphan-vms", "overshooting"],
    }
    a = install(home, values | deleting, name="mcm-a").start(start_mcm, cluster_api.environment)
    b = install(home, values | {"clusterSelector": "shard=b"}, name="mcm-b").start(
        start_mcm, gce.environment()
    )

    a.wait(lambda: list(states(plane, first).values()) == ["Deleted"], "the shoot's deletion")
    cluster_api.see_collected(a, team, others=[worker_a, worker_b, leaked_b])
    a.wait(lambda: pools.both("a", "pool") == (FROZEN, FROZEN), "a freeze")
    b.wait(lambda: states(plane, second) == {leaked_b: "AwaitingApproval"}, "a record")
    assert [each.metric("mcm_safety_leader") for each in (a, b)] == [1, 1]
    assert len(names(plane, LEASES, home.namespace)) == 2
    assert (len(a.logged("cluster added")), len(b.logged("cluster added"))) == (4, 1)

    plane.client.delete(MACHINE_CLASSES, "pool", second.namespace)
    b.wait(lambda: b.metric("mcm_safety_records", state="Unreachable") == 1, "what the alert reads")
    for each in (a, b):
        assert_stops_and_was_never_refused(each)
