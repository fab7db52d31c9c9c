"""Cluster API and fleets, live. -A sees every namespace, so these tests have an API server of their own."""

import contextlib
import json
import uuid

import pytest

from mcm.kube.api import Conflict
from mcm.kube.kubeconfig import Kubeconfig
from mcm.kube.resources import CRDS, GARDENER, LEASES, NAMESPACES, ORPHAN_VMS
from mcm.kube.server import ApiServer
from mcm.runtime.clock import SystemClock
from mcm.testing.control_plane import ControlPlane
from mcm.testing.scenery import Scenery
from tests.integration.accounts import add_cluster, three_accounts
from tests.integration.process import run_mcm
from tests.support.clouds import ec2
from tests.support.cluster_api_scene import CORE, KINDS, Workload, everything, remove_all
from tests.support.waiting import eventually

RECORDS = ((ORPHAN_VMS.group, ORPHAN_VMS.kind),)


class Management:
    def __init__(self, plane, accounts):
        self.plane, self.client, self.accounts = plane, plane.client, accounts
        self.env = accounts.env | {"KUBECONFIG": str(plane.kubeconfig), "MCM_QUARANTINE": "0s"}
        self.namespace("capa-system")

    def namespace(self, name, labels=None):
        with contextlib.suppress(Conflict):
            self.client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels or {}}})
        return name

    def cluster(self, name, provider="AWS", namespace="team", **options):
        options.setdefault("kubeconfig", self.plane.kubeconfig_text())
        return add_cluster(self.client, self.accounts[provider], self.namespace(namespace), name, **options)

    def shoot(self, prefix, *, target=True, labels=None):
        """A Gardener namespace on AWS with the VMs PREFIX-worker and PREFIX-leaked."""
        aws, name = self.accounts.aws, self.namespace(f"{prefix}-{uuid.uuid4().hex[:6]}", labels)
        scene = Scenery(self.client, SystemClock(), name)
        if target:
            scene.add_secret("target", {"kubeconfig": self.plane.kubeconfig_text()})
        scene.add_machine(f"{prefix}-worker", provider_id=aws.add_gardener_vm(scene, f"{prefix}-worker"))
        aws.add_gardener_vm(scene, f"{prefix}-leaked")
        aws.add_class(scene)
        return scene

    def mcm(self, *arguments, exits=0):
        result = run_mcm(*arguments, env=self.env)
        assert result.returncode == exits, result.stderr
        return result

    def states(self):
        records = everything(self.client, RECORDS)
        return {each["status"]["machine"]: each["status"]["state"] for _, each in records}

    def leaked(self):
        return [name.removesuffix("-leaked") for name in self.accounts.names() if name.endswith("-leaked")]


@pytest.fixture(scope="module")
def own_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def new_scene():
    """Replaces the one that `start_mcm` would start the shared API server for."""


@pytest.fixture
def world(own_plane):
    with three_accounts() as accounts:
        yield Management(own_plane, accounts)
    others = ((GARDENER, "MachineClass"), (GARDENER, "Machine"), ("", "Secret"), ("", "Node"))
    remove_all(own_plane.client, (*KINDS, *RECORDS, *others))
    for lease in own_plane.client.list(LEASES, dict, "default").items:
        own_plane.client.delete(LEASES, lease["metadata"]["name"], "default")


@pytest.fixture
def run(world, start_mcm):
    return lambda *arguments: start_mcm(*arguments, env=world.env)


def test_one_process_serves_both_apis_and_three_clouds_while_a_fifth_cluster_is_broken(world, run):
    shoot = world.shoot("shoot")
    for account in world.accounts:
        name = account.provider.lower()
        cluster = world.cluster(name, account.provider)
        account.add_vm(cluster, f"{name}-master", "control-plane")
        account.add_vm(cluster, f"{name}-member", pool=True)
        account.add_vm(cluster, f"{name}-new")
        cluster.add_machine(f"{name}-new", phase="Provisioning")
        shoot.add_node(f"{name}-node", provider_id=account.add_vm(cluster, f"{name}-live"))
    world.cluster("broken", valid=False)
    Workload(world.client, "team", "eks", "AWSManaged").create()
    orphans = {f"{name}-leaked" for name in ("shoot", "aws", "gcp", "azure")}
    others = sorted(set(world.accounts.names()) - orphans)

    report = world.mcm("scan", "-A", "--target-kubeconfig-secret=target", exits=1)

    totals, vms, _ = ([line.split() for line in part.splitlines()] for part in report.stdout.split("\n\n"))
    assert [[*row[:5], row[-1]] for row in totals] == [
        ["CLUSTER", "VMS", "ORPHANED", "HELD", "KEPT", "ERRORS"],
        [shoot.namespace, "2", "1", "0", "1", "0"],
        ["team/aws", "6", "1", "1", "4", "0"],
        ["team/azure", "6", "1", "1", "4", "0"],
        ["team/broken", "0", "0", "0", "0", "1"],
        ["team/gcp", "6", "1", "1", "4", "0"],
    ]
    assert vms[0][5:7] == ["AGE", "SIZE"]
    assert {row[2]: row[6] for row in vms if row[3] == "orphan" and row[5][0].isdigit()} == {
        "shoot-leaked": "m5.large",
        "aws-leaked": "m5.large",
        "gcp-leaked": "n2-standard-4",
        "azure-leaked": "Standard_D4s_v5",
    }
    assert "Skipped Cluster team/eks" in report.stdout
    assert report.stderr.startswith("error: AWSCluster team/broken-infra: ")

    mcm = run("-A", "--target-kubeconfig-secret=target", "--deletion=auto", "--orphan-grace-period=1s")

    mcm.wait(lambda: len(mcm.logged("recorded", state="Deleted")) == 4)
    mcm.wait_for_log("pass", cluster="team/broken")
    errors = {each.labels["cluster"]: each.value for each in mcm.samples("mcm_safety_pass_errors")}
    healthy = (shoot.namespace, "team/aws", "team/gcp", "team/azure")
    assert errors == dict.fromkeys(healthy, 0) | {"team/broken": 1}
    assert (mcm.get("/readyz")[0], mcm.get("/healthz")[0], mcm.stop()) == (200, 200, 0)
    assert world.accounts.names() == others
    assert "revoked-credential" not in mcm.output + report.stdout + report.stderr


def test_clusters_come_and_go_and_each_has_its_own_breaker_and_freeze(world, run):
    mcm = run(
        "-A",
        "--deletion=auto",
        "--orphan-grace-period=0s",
        "--machine-safety-apiserver-statuscheck-timeout=0s",
    )
    mcm.wait_for_log("no cluster")
    restored = Workload(world.client, "team", "restored")
    for number in range(5):
        world.accounts.aws.add_vm(restored, f"restored-{number}")
    world.cluster("restored")
    dark = world.cluster("dark", kubeconfig=world.plane.kubeconfig_text(url="https://127.0.0.1:9"))
    healthy = world.cluster("healthy")

    def flagged(metric):
        return [each.labels.get("cluster") for each in mcm.samples(f"mcm_safety_{metric}") if each.value]

    mcm.wait(lambda: flagged("breaker_tripped") == ["team/restored"] and flagged("frozen") == ["team/dark"])
    mcm.wait(lambda: world.states().items() >= {("healthy-leaked", "Deleted"), ("dark-leaked", "Held")})
    assert world.leaked() == ["dark", "restored"]

    dark.remove()
    mcm.wait(lambda: world.states()["dark-leaked"] == "Unreachable" and not flagged("frozen"))
    healthy.remove()
    world.client.delete(
        ORPHAN_VMS,
        next(
            r["metadata"]["name"]
            for _, r in everything(world.client, RECORDS)
            if r["spec"]["cluster"] == "team/healthy"
        ),
        "team",
    )
    world.cluster("late")
    mcm.wait(lambda: world.states().get("late-leaked") == "Deleted")
    mcm.wait(lambda: 'cluster="team/healthy"' not in mcm.get("/metrics")[1])
    assert world.leaked() == ["dark", "restored"]


@contextlib.contextmanager
def serving_only(plane, version):
    """As a management cluster of an older release does."""

    def serve(versions):
        for kind, listed in versions.items():
            plane.client.patch(CRDS, f"{kind.lower()}s.{CORE}", {"spec": {"versions": listed}})
        wanted = next(each["name"] for each in versions["Cluster"] if each["storage"])

        def served():
            plane.client = ApiServer(Kubeconfig(str(plane.kubeconfig)), SystemClock())
            return all(getattr(plane.client.find(CORE, kind), "version", "") == wanted for kind in versions)

        eventually(served)

    before = {
        kind: plane.client.get(CRDS, dict, f"{kind.lower()}s.{CORE}")["spec"]["versions"]
        for kind in ("Cluster", "Machine")
    }
    serve(
        {
            kind: [each | dict.fromkeys(("served", "storage"), each["name"] == version) for each in listed]
            for kind, listed in before.items()
        }
    )
    try:
        yield plane.client
    finally:
        remove_all(plane.client)
        serve(before)


def test_under_v1beta1_deletion_waits_for_approval_and_a_keep_outlasts_approving_all(world, run):
    with serving_only(world.plane, "v1beta1") as world.client:
        for account in world.accounts:
            cluster = world.cluster(account.provider.lower(), account.provider)
        wanted = world.accounts.azure.add_vm(cluster, "azure-wanted")
        mcm = run("-n", "team", "--orphan-grace-period=0s")
        mcm.wait(lambda: list(world.states().values()) == ["AwaitingApproval"] * 4)
        assert world.leaked() == ["aws", "azure", "gcp"]

        world.mcm("keep", "-n", "team", wanted)
        world.mcm("approve", "-n", "team", "gcp-leaked")
        mcm.wait(lambda: world.leaked() == ["aws", "azure"])
        world.mcm("approve", "-A", "--all", "--yes")

        expected = {f"{name}-leaked": "Deleted" for name in ("aws", "gcp", "azure")} | {
            "azure-wanted": "Kept"
        }
        mcm.wait(lambda: world.states() == expected)
        assert mcm.stop() == 0
        assert world.accounts.names() == ["aws-worker", "azure-wanted", "azure-worker", "gcp-worker"]


def test_five_instances_of_one_awsmachine_are_reported_and_the_recorded_one_kept_capa_5794(world):
    cluster, aws = world.cluster("prod"), world.accounts.aws
    launched = [aws.add_vm(cluster, "crashing") for _ in range(5)]
    cluster.add_machine("crashing", launched[2])

    report = json.loads(world.mcm("scan", "-n", "team", "-o", "json").stdout)

    verdicts = {vm["providerID"]: vm["verdict"] for vm in report["vms"] if vm["machine"] == "crashing"}
    assert verdicts == dict.fromkeys(launched, "hold") | {launched[2]: "keep"}
    once = ("run", "-n", "team", "--once", "--orphan-grace-period=0s")
    world.mcm(*once, "--deletion=auto")
    assert aws.cloud.terminated == []
    world.mcm("approve", "-n", "team", *launched[:2], *launched[3:])
    world.mcm(*once)
    assert aws.names() == ["crashing", "prod-leaked", "prod-worker"]
    assert launched[2] in [each.node_provider_id for each in aws.cloud.alive()]


def test_namesakes_in_one_account_and_bad_kubeconfigs_cost_no_vm(world):
    for account in world.accounts:
        name = account.provider.lower()
        world.cluster(name, account.provider)
        twin = Workload(world.client, world.namespace("other"), name, account.provider)
        twin.create(account.infra_spec(twin, True), paused=True)
        twin.set_kubeconfig(world.plane.kubeconfig_text())
        account.add_vm(twin, f"{name}-arriving")
    config = json.loads(world.plane.kubeconfig_text())
    config["users"][0]["user"]["exec"] = {"command": "true"}
    world.cluster("plugin", kubeconfig=json.dumps(config))
    world.cluster("keyless").remove_kubeconfig()
    before = world.accounts.names()

    log = world.mcm("run", "-A", "--once", "--deletion=auto", "--orphan-grace-period=0s", exits=1).stderr

    assert world.accounts.names() == [name for name in before if name != "aws-leaked"]
    assert "VMs of Cluster team/gcp from those of other/gcp" in log
    assert "VMs of Cluster team/azure from those of other/azure" in log
    assert "Secret team/plugin-kubeconfig: the target's Nodes cannot be read: the kubeconfig uses exec" in log
    assert "Secret team/keyless-kubeconfig" in log


def test_a_pause_calls_off_the_deletions_that_wait_for_a_worker(world, run):
    cluster, cloud = world.cluster("prod"), world.accounts.aws.cloud
    world.accounts.aws.add_vm(cluster, "second-leaked")
    first = cloud.hang(when=ec2.action("TerminateInstances"))
    mcm = run("-n", "team", "--deletion=auto", "--orphan-grace-period=0s", "--concurrent-deletions=1")
    mcm.wait(first.reached.is_set)

    cluster.pause()
    mcm.wait_for_log("nothing is deleted", cause="Cluster team/prod is paused")
    first.release()

    mcm.wait(lambda: sorted(world.states().values()) == ["Deleted", "Held"])
    assert len(world.leaked()) == 1
    cluster.pause(False)
    mcm.wait(lambda: not world.leaked())


def test_a_gardener_namespace_without_a_target_is_warned_of_and_needs_approval(world, run):
    shoot = world.shoot("blind", target=False)
    assert "it has no target cluster" in world.mcm("scan", "-A").stderr

    mcm = run("-A", "--deletion=auto", "--orphan-grace-period=0s")

    mcm.wait(lambda: world.states() == {"blind-leaked": "AwaitingApproval"})
    world.mcm("approve", "-n", shoot.namespace, "blind-leaked")
    mcm.wait(lambda: world.accounts.names() == ["blind-worker"])


def test_selectors_split_a_fleet_between_releases_that_each_hold_a_lease(world, run):
    world.shoot("shoot", labels={"shard": "a"})
    for shard in "abc":
        last = world.cluster(shard, labels={"shard": shard})
    shared = ("-A", "--target-kubeconfig-secret=target", "--deletion=auto", "--orphan-grace-period=0s")

    first, second = (run(*shared, f"--cluster-selector=shard={shard}") for shard in "ab")

    first.wait(lambda: world.leaked() == ["c"])
    first.wait(lambda: [each.metric("mcm_safety_clusters") for each in (first, second)] == [2, 1])
    assert len(world.client.list(LEASES, dict, "default").items) == 2
    last.create(labels={"shard": "b"})
    second.wait_for_log("recorded", cluster="team/c", state="Deleted")
    assert not first.logged("cluster added", cluster="team/c")


def test_clusters_of_one_account_share_its_rate_limit(world, run):
    for name in ("a", "b"):
        world.cluster(name, "GCP")
    world.cluster("apart", "AWS")

    # A bucket of one call, which never fills again.
    mcm = run("-A", "--cloud-qps=0.0001", "--machine-safety-orphan-vms-period=1s")

    mcm.wait_for_log("pass", cluster="team/apart")
    mcm.wait(lambda: len(mcm.logged("pass")) >= 2)
    assert len(mcm.logged("cluster added")) == 3
    assert (
        sum(request.path.endswith("/regions/europe-west1") for request in world.accounts.gcp.cloud.requests)
        == 1
    )


def test_a_single_run_names_what_any_controller_could_not_do(world):
    world.cluster("keyless").remove_kubeconfig()

    log = world.mcm("run", "-A", "--once", "--controllers=node-readiness", exits=1).stderr

    assert "Secret team/keyless-kubeconfig: does not exist" in log


def test_sweep_refuses_while_the_management_cluster_shows_the_cluster_or_a_claim(world, tmp_path):
    cluster = world.cluster("prod")
    saved = tmp_path / "saved.json"
    objects = [each for _, each in everything(world.client, (*KINDS, ("", "Secret")))]
    # The cluster's own kubeconfig leads to a server that answers, which alone would refuse the sweep.
    saved.write_text(json.dumps([each for each in objects if each["metadata"]["name"] != "prod-kubeconfig"]))
    sweep = ("sweep", f"--from-file={saved}", "--now", "--confirm=prod")

    assert "shows its Cluster" in world.mcm(*sweep, exits=1).stderr
    cluster.remove()
    cluster.delete(CORE, "Machine", "machine-of-prod-worker")
    assert "shows Machine prod-worker" in world.mcm(*sweep, exits=1).stderr
    assert world.accounts.names() == ["prod-leaked", "prod-worker"]

    cluster.remove_machines()
    world.mcm(*sweep)
    assert world.accounts.names() == []
