"""`mcm audit` as a process: on each cloud's emulator, on moto, and with a real API server."""

import contextlib
import json
import os
import pty
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from mcm.kube.api import guess_resource
from mcm.kube.resources import PERSISTENT_VOLUMES
from mcm.testing.moto_scene import DELETED_CLUSTER, DELETED_CLUSTER_REGION, REGION, set_scene, start_moto
from tests.integration.garden import SHOOTS, shoot_crd, temporary_crd
from tests.integration.process import COMMAND, run_mcm
from tests.support.clouds import gce, gce_wire
from tests.support.clouds.arm import Arm
from tests.support.clouds.arm_api import SUBSCRIPTION, call, error, throttled
from tests.support.clouds.arm_resources import DISKS, IPS
from tests.support.clouds.ec2 import EC2, action, cluster_api_tags, gardener_tags
from tests.support.clouds.ec2_network import Snapshot
from tests.support.clouds.ec2_resources import ACCOUNT
from tests.support.cluster_api_scene import INFRA, Workload, remove_all

OLD = "shoot--dev--old"


@pytest.fixture(autouse=True)
def own_price_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MCM_PRICE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def ec2():
    with EC2(page_size=3, regions=("eu-west-1", "us-east-1", "sa-east-1")) as cloud:
        yield cloud


def audit(provider, env, *flags, code=0):
    result = run_mcm("audit", f"--provider={provider}", "-o=json", *flags, env=env)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def statuses(report):
    return {each["name"]: each["status"] for each in report["clusters"]}


def counts(totals):
    return {kind: number for kind, number in totals["counts"].items() if number}


def test_aws_with_paging_throttling_and_a_denied_region(ec2):
    for number in range(7):
        ec2.add_instance(f"old-{number}", gardener_tags(OLD), type="m5.large")
    ec2.add_address(gardener_tags(OLD))
    ec2.add_load_balancer("ingress", {f"kubernetes.io/cluster/{OLD}": "owned"})
    ec2.add_instance("eks", {"eks:cluster-name": "prod"}, region="us-east-1")
    ec2.eks_clusters[ACCOUNT, "us-east-1"].append("prod")
    ec2.add_instance("database", {})
    ec2.denied_regions.add("sa-east-1")
    fault = ec2.throttle(
        when=lambda request: action("DescribeInstances")(request) and "NextToken" in request.form
    )

    report = audit("aws", ec2.ambient_env, "--fail-on=unknown-cluster", code=1)

    assert statuses(report) == {OLD: "unknown", "prod": "managed"}
    assert counts(report["clusters"][0]) == {
        "vm": 7,
        "disk": 7,
        "nic": 7,
        "ip": 1,
        "load-balancer": 1,
        "target-group": 1,
    }
    costs = {each["kind"]: each["monthlyCost"] for each in report["resources"] if each["cluster"] == OLD}
    assert (costs["vm"], costs["ip"]) == (70.08, 3.65) and costs["disk"] > 0 and costs["load-balancer"] > 0
    assert report["accounts"][0]["unmarked"]["vm"] == 1
    assert report["errors"] and all("sa-east-1" in each["object"] for each in report["errors"])
    assert fault.reached.is_set() and not ec2.writes
    assert ec2.key.secret not in json.dumps(report)

    asked = len(ec2.calls("GetProducts"))
    again = audit("aws", ec2.ambient_env, "--region=eu-west-1", "--fail-on=unknown-cluster", code=3)
    assert again["clusters"] == report["clusters"][:1]
    assert len(ec2.calls("GetProducts")) == asked > 0


def test_gcp_with_paging_throttling_and_an_unreachable_region(tmp_path):
    with gce.GCE(page_size=3) as cloud:
        for number in range(7):
            cloud.add_instance(f"old-{number}", tags=gce.gardener_tags(OLD))
        cloud.add_cluster_api_instance("node", "capi")
        cloud.resources.unreachable.add("us-central1")
        fault = cloud.fail(gce_wire.throttled(429, 0), when=lambda request: request.query.get("pageToken"))

        report = audit("gcp", cloud.login(tmp_path), f"--project={cloud.project}", "--known=capi", code=1)

    assert statuses(report) == {OLD: "unknown", "capi": "known"}
    assert report["clusters"][0]["monthlyCost"] == pytest.approx(7 * (730 * 0.22 + 5))
    assert report["errors"] and all("us-central1" in each["object"] for each in report["errors"])
    assert fault.reached.is_set()


def test_azure_with_paging_throttling_and_a_failing_kind():
    with Arm(page_size=3) as arm:
        for number in range(7):
            arm.add_machine(f"old-{number}", cluster=OLD)
        fault = arm.fail(throttled(), when=call("GET", DISKS), skip=1)
        arm.fail(error(403, "AuthorizationFailed", "denied"), when=call("GET", IPS), times=None)

        report = audit("azure", arm.login_environment(), f"--subscription={SUBSCRIPTION}", code=1)

    (cluster,) = report["clusters"]
    assert counts(cluster) == {"vm": 7, "disk": 7, "nic": 7} and cluster["partial"]
    assert cluster["monthlyCost"] == pytest.approx(7 * (730 * 0.23 + 4.8))
    assert [each["object"] for each in report["errors"]] == [f"azure account {SUBSCRIPTION}, ip"]
    assert fault.reached.is_set()


def test_finds_the_sandboxs_deleted_cluster_and_its_orphans_on_moto(plane, scene):
    with start_moto() as cloud:
        vms = set_scene(scene, cloud)
        env = {**cloud.environment, "KUBECONFIG": str(plane.kubeconfig)}

        report = audit(
            "aws", env, f"--region={REGION}", f"--region={DELETED_CLUSTER_REGION}", "--fail-on=orphan", code=3
        )

    assert list(statuses(report).items()) == [(DELETED_CLUSTER, "unknown"), ("demo", "known")]
    assert report["total"]["unpriced"] == 0
    orphans = {f"aws:///{REGION}/{each['id']}" for each in report["resources"] if each["finding"] == "orphan"}
    assert (orphans, report["warnings"]) == ({vms["duplicate"], vms["leaked"]}, [])


def test_a_hibernated_shoot_is_known_and_an_unreadable_kubeconfig_is_an_error(plane, scene, ec2, tmp_path):
    with shoot_crd(plane):
        scene.put(SHOOTS, "asleep", {"status": {"technicalID": "shoot--dev--asleep", "hibernated": True}})
        for cluster in ("shoot--dev--asleep", OLD):
            ec2.add_volume(gardener_tags(cluster))
        garden = f"--kubeconfig={plane.kubeconfig}"

        report = audit("aws", ec2.ambient_env, garden, "--prices=none")

    assert statuses(report) == {"shoot--dev--asleep": "known", OLD: "unknown"}
    assert [each["finding"] for each in report["resources"]] == ["unattached", "unknown-cluster"]
    assert "1 Shoot" in report["checked"][0] and not ec2.calls("GetProducts")

    revoked = tmp_path / "revoked"
    revoked.write_text(plane.kubeconfig_text(token="revoked-token"))
    result = run_mcm("audit", "--provider=aws", garden, f"--kubeconfig={revoked}", env=ec2.ambient_env)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"error: kubeconfig {revoked}: " in result.stderr and "revoked-token" not in result.stderr


def test_a_seeds_own_nodes_are_not_taken_for_its_shoots(shoot):
    shoot.scene.add_machine("healthy", provider_id=shoot.healthy.provider_id, node="in-the-shoot")
    shoot.scene.add_node("in-the-seed")
    leaked = shoot.vm("leaked")
    env, flags = shoot.ec2.ambient_env | shoot.env, (f"--region={REGION}", "--prices=none")

    report = audit("aws", env, *flags, "--fail-on=orphan", code=3)

    assert [each["id"] for each in report["resources"] if each["finding"] == "orphan"] == [leaked.id]
    assert re.findall(r"--[a-z-]+", report["warnings"][0]["message"]) == ["--target-kubeconfig-secret"]


def test_the_workers_of_a_deleted_namesake_which_a_scan_holds_are_a_finding(shoot):
    shoot.ec2.update(shoot.healthy.id, tags={**shoot.healthy.tags, "generation": "second"})
    left = [shoot.vm(f"left-{number}", tags={"generation": "first"}) for number in range(2)]
    env, flags = shoot.ec2.ambient_env | shoot.env, (f"--region={REGION}", "--prices=none")

    report = audit("aws", env, *flags, "--fail-on=orphan", code=3)

    assert [each["id"] for each in report["resources"] if each["finding"] == "held"] == [vm.id for vm in left]
    assert not report["clusters"][0]["unchecked"]


def test_an_audit_and_a_scan_agree_on_an_orphan_of_cluster_apis_eks_template(plane, scene, ec2):
    planes = guess_resource("controlplane.cluster.x-k8s.io", "v1beta2", "AWSManagedControlPlane")
    cluster, eks_name = Workload(plane.client, scene.namespace, "prod"), f"{scene.namespace}_prod-cp"
    worker, leaked = (
        ec2.add_instance(name, cluster_api_tags(eks_name, f"{scene.namespace}/machine-of-{name}"))
        for name in ("worker", "leaked")
    )
    env = ec2.ambient_env | {"KUBECONFIG": str(plane.kubeconfig), "MCM_AMBIENT_CREDENTIALS": "true"}
    with temporary_crd(plane, planes), contextlib.ExitStack() as after:
        after.callback(remove_all, plane.client)
        cluster.put(INFRA, "AWSClusterControllerIdentity", "default", {"spec": {"allowedNamespaces": {}}})
        scene.put(planes, "prod-cp", {"spec": {"region": REGION, "eksClusterName": eks_name}})
        cluster.set_kubeconfig(plane.kubeconfig_text())
        cluster.add_machine("worker", worker.node_provider_id)
        spec = {
            "infrastructureRef": {"apiGroup": INFRA, "kind": "AWSManagedCluster", "name": "prod"},
            "controlPlaneRef": {"apiGroup": planes.group, "kind": planes.kind, "name": "prod-cp"},
        }
        cluster.put("cluster.x-k8s.io", "Cluster", "prod", {"spec": spec})

        scan = run_mcm("scan", f"--namespace={scene.namespace}", "--fail-on-orphans", env=env)
        assert scan.returncode == 3, scan.stderr
        report = audit("aws", env, "--prices=none", "--fail-on=orphan", code=3)

    assert statuses(report) == {eks_name: "known"}
    assert [each["id"] for each in report["resources"] if each["finding"] == "orphan"] == [leaked.id]


def test_loose_csi_volumes_are_priced_and_one_that_a_persistent_volume_names_is_in_use(plane, ec2):
    lost, named = (
        ec2.add_volume({"ebs.csi.aws.com/cluster": "true", "CSIVolumeName": "pvc"}) for _ in range(2)
    )
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec["csi"] = {"driver": "ebs.csi.aws.com", "volumeHandle": named.id}
    plane.client.create(PERSISTENT_VOLUMES, {"metadata": {"name": "audited"}, "spec": spec})
    try:
        report = audit(
            "aws", ec2.ambient_env, f"--kubeconfig={plane.kubeconfig}", "--fail-on=unattached", code=3
        )
    finally:
        plane.client.patch(PERSISTENT_VOLUMES, "audited", {"metadata": {"finalizers": None}})
        plane.client.delete(PERSISTENT_VOLUMES, "audited")

    assert {each["id"]: each["finding"] for each in report["resources"]} == {
        lost.id: "unattached",
        named.id: "in-use",
    }
    assert all(each["monthlyCost"] > 0 for each in report["resources"])


@pytest.mark.parametrize(
    ("flags", "commands"),
    [
        (["--kubeconfig=KUBECONFIG", "--all-contexts"], ["sweep"]),
        (["--kubeconfig=none"], ["audit"]),
        (["--kubeconfig=KUBECONFIG", f"--known={OLD}"], ["audit", "audit"]),
    ],
    ids=["a-witness", "no-witness", "a-known-cluster"],
)
def test_each_printed_command_runs(plane, ec2, flags, commands):
    ec2.add_instance("old", gardener_tags(OLD))
    ec2.add_volume(gardener_tags(OLD))
    words = [
        "audit",
        "--provider=aws",
        *(each.replace("KUBECONFIG", str(plane.kubeconfig)) for each in flags),
    ]
    result = run_mcm(*words, env=ec2.ambient_env)
    assert ("get a kubeconfig" in result.stdout) == (flags == ["--kubeconfig=none"])

    for command in commands:
        program, *words = shlex.split(result.stdout.splitlines()[-1].removesuffix(" > audit.html"))
        result = run_mcm(*words, env=ec2.ambient_env)

        assert (program, words[0], result.returncode) == ("mcm", command, 0), result.stderr
        assert OLD in result.stdout
    assert not ec2.writes


def test_a_scan_that_fails_is_a_warning_unless_orphans_decide_the_exit_code(shoot):
    shoot.add_class("pool", secret={"accessKeyID": "REVOKED", "secretAccessKey": "revoked-credential"})
    env, flags = shoot.ec2.ambient_env | shoot.env, (f"--region={REGION}", "--prices=none")

    report, strict = audit("aws", env, *flags), audit("aws", env, *flags, "--fail-on=orphan", code=1)

    assert statuses(report) == statuses(strict) == {shoot.namespace: "known"}
    assert "some orphans may be missing" in report["warnings"][0]["message"]
    assert strict["errors"] == report["warnings"]


def test_a_check_after_a_teardown_passes_once_the_cluster_has_nothing_left(ec2):
    ec2.denied.add("GetProducts")
    left, _ = ec2.add_volume(gardener_tags("ci-1")), ec2.add_volume(gardener_tags("ci-12"))
    check = ("audit", "--provider=aws", "--cluster=ci-1", "--fail-on=unknown-cluster,orphan,unattached")

    before = run_mcm(*check, env=ec2.ambient_env)
    ec2.forget(left.id)
    after = run_mcm(*check, env=ec2.ambient_env)

    assert (before.returncode, after.returncode) == (3, 0)
    assert left.id in before.stdout and "ci-12" not in before.stdout
    assert "Could not check" in before.stdout
    assert before.stderr.startswith("warning: aws prices: ")


def test_a_network_a_snapshot_and_a_cilium_nic_are_listed_and_priced_and_fail_a_teardown_check(ec2, tmp_path):
    tags = {"kubernetes.io/cluster/ci-1": "owned"}
    vpc = ec2.add_network(tags).vpc.id
    ec2.add(Snapshot, tags, size=2048)
    ec2.add_load_balancer("ingress", tags, type="classic", vpc=vpc)
    nic = ec2.add_nic({"io.cilium/cluster-name": "ci-1"}, vpc=vpc)
    prices = tmp_path / "prices.yaml"
    prices.write_text("nat-gateway/gateway: 32.85\nsnapshot/standard: 0.05\nload-balancer/classic: 18.25\n")

    report = audit(
        "aws", ec2.ambient_env, "--cluster=ci-1", "--fail-on=unknown-cluster", f"--prices={prices}", code=3
    )

    costs = {each["kind"]: each["monthlyCost"] for each in report["resources"]}
    assert [costs[kind] for kind in ("nat-gateway", "snapshot", "load-balancer", "network")] == [
        32.85,
        102.4,
        18.25,
        0,
    ]
    assert nic.id in {each["id"] for each in report["resources"]}


def test_the_karpenter_vms_of_a_deleted_eks_cluster_are_a_leak_that_the_printed_sweep_takes(ec2):
    def add_node(cluster):
        tags = {"eks:eks-cluster-name": cluster, f"kubernetes.io/cluster/{cluster}": "owned"}
        return ec2.add_instance(cluster, tags | {"karpenter.sh/nodepool": "default"})

    leaked, live = [add_node("deleted") for _ in range(3)], add_node("live")
    ec2.eks_clusters[ACCOUNT, REGION].append("live")

    result = run_mcm("audit", "--provider=aws", "--fail-on=unknown-cluster", env=ec2.ambient_env)
    _, *words, dry_run = shlex.split(result.stdout.splitlines()[-1])
    swept = run_mcm(*words, "--now", "--confirm=deleted", env=ec2.ambient_env)

    assert (result.returncode, dry_run, swept.returncode) == (3, "--dry-run", 0), swept.stderr
    assert "unknown (EKS has no such cluster)" in result.stdout and "managed (EKS)" in result.stdout
    assert (sorted(ec2.terminated), ec2.alive()) == ([each.id for each in leaked], [live])


def test_the_manuals_weekly_job_posts_each_teams_share_although_an_account_fails(ec2, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/audit.md").read_text()
    (job,) = re.findall(r"```sh\n(set -eu.*?)```", manual, re.DOTALL)
    commands = f'mcm() {{ {shlex.join(COMMAND)} "$@"; }}; gh() {{ cat "${{5#*=}}" > "posted-${{3##*/}}"; }}'
    volumes = {}
    for team, number in (("blue", "111111111111"), ("red", "222222222222")):
        ec2.add_member(number, "mcm-audit")
        volumes[team] = ec2.add_volume(gardener_tags(OLD) | {"team": team}, account=number)

    def run_job(week):
        script = f"{commands}; date() {{ echo {week}; }}; {job}"
        return subprocess.run(
            ["sh", "-c", script], cwd=tmp_path, env=os.environ | ec2.ambient_env, capture_output=True
        )

    first = run_job("week-1")
    ec2.forget(volumes["blue"].id)
    ec2.organisation["333333333333"] = "ACTIVE"  # it has no such role
    second = run_job("week-2")

    assert (first.returncode, second.returncode) == (0, 1), first.stderr
    blue, red = ((tmp_path / f"posted-{team}").read_text() for team in volumes)
    assert f"| gone | {volumes['blue'].id} |" in blue and volumes["red"].id not in blue
    assert "0 new, 0 gone" in red and volumes["red"].id in red and "333333333333" in red


def test_a_terminal_shows_a_progress_bar_that_stays_out_of_the_report(ec2):
    ec2.add_volume(gardener_tags(OLD))
    ours, theirs = pty.openpty()
    command = [*COMMAND, "audit", "--provider=aws", "--prices=none", "-o=html"]
    env = os.environ | ec2.ambient_env | {"TERM": "xterm"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=theirs, text=True) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a closed terminal's input with an error
            while chunk := os.read(ours, 4096):
                shown += chunk
        page = process.stdout.read()
    os.close(ours)

    assert b"Listings" in shown and b"42/42" in shown
    assert page.startswith("<!doctype html>") and OLD in page


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--provider=aws", "--project=p"], 2, "use --profile"),
        (["--provider=aws", "--cluster="], 2, "it is empty"),
        (["--provider=aws", "--fail-on=orphans"], 2, "'orphans' is not one of"),
        (["--provider=aws", "--group-by=team"], 2, "tag:team"),
        (["--provider=nimbus"], 1, "provider nimbus: no installed driver"),
        (["--provider=aws", "--kubeconfig=missing.yaml"], 1, "kubeconfig missing.yaml: "),
    ],
)
def test_bad_input_is_named_and_prints_no_report(flags, code, message):
    result = run_mcm("audit", *flags)

    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr
