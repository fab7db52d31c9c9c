"""`mcm sweep` through each cloud's real SDK, by name and from files.

The command runs in this process, so that an SDK is imported once.
"""

import json
import os
import shlex
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from mcm.cli.subcommands.sweep import sweep as command
from mcm.kube.resources import MACHINE_CLASSES, PERSISTENT_VOLUMES, SECRETS
from mcm.testing import FakeCluster
from tests.support.clouds.arm import CAPZ_CLUSTER
from tests.support.clouds.ec2 import ACCOUNT, REGION, action
from tests.support.dead_clusters import OLD, PROVIDERS, dead_cluster

MARKS_0_2_0 = json.loads((Path(__file__).parents[1] / "fixtures" / "sweep-marks-0.2.0.json").read_text())
DUE = "--delete", "--wait=0s"
ALL = "--leftovers", "--include=all"

on_each_cloud = pytest.mark.parametrize("provider", PROVIDERS)
both_ways = pytest.mark.parametrize("from_files", [False, True], ids=["by name", "from files"])


@pytest.fixture
def from_files():
    return False


@pytest.fixture
def cloud(provider, tmp_path, monkeypatch):
    with dead_cluster(provider, tmp_path) as cloud:
        for name, value in cloud.env.items():
            monkeypatch.setenv(name, str(value))
        yield cloud


def invoke(*flags):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, flags, catch_exceptions=False)


@pytest.fixture
def sweep(cloud, from_files, tmp_path):
    selector = f"--provider={cloud.provider}", f"--cluster={OLD}", *cloud.flags
    if from_files:
        seed = FakeCluster(namespace=OLD)
        seed.add_class("pool", **cloud.machine_class)
        saved = [each for kind in (MACHINE_CLASSES, SECRETS) for each in seed.list(kind, dict).items]
        (tmp_path / "saved.json").write_text(json.dumps(saved, default=dict))
        selector = (f"--from-file={tmp_path / 'saved.json'}",)

    def run(*flags, code=0, witness="none"):
        fixed = f"--confirm={OLD}", f"--kubeconfig={witness}", "-o", "json", "--prices=none", "--timeout=1s"
        result = invoke(*selector, *fixed, *flags)
        assert result.exit_code == code, result.stderr
        return json.loads(result.stdout)

    return run


def errors(report):
    return " ".join(each["message"] for each in report["errors"])


def reason(report, name):
    return next(f"{each['action']}: {each['reason']}" for each in report["resources"] if each["name"] == name)


@both_ways
@on_each_cloud
def test_a_retry_finishes_the_first_step_and_only_delete_deletes(cloud, sweep):
    cloud.add_vm("a"), cloud.add_vm("b"), cloud.add_vm("neighbour", f"{OLD}-2")
    cloud.fail_stops()
    assert "run the same command again" in errors(sweep(code=1))
    assert "not wholly marked and stopped" in errors(sweep(*DUE, code=1))
    cloud.heal()

    sweep()
    again = sweep()
    early = sweep("--delete", code=1)

    assert cloud.running() == {"a": False, "b": False, "neighbour": True}
    assert {each["result"] for each in again["resources"]} == {"untouched"}
    assert f"from {again['dueAt']}" in errors(early)
    finished = invoke(*shlex.split(again["nextCommand"])[2:], "--wait=0s", f"--confirm={OLD}")
    assert (finished.exit_code, cloud.running()) == (0, {"neighbour": True})


@both_ways
@on_each_cloud
def test_a_restarted_vm_refuses_the_sweep_even_once_it_is_stopped_again(cloud, sweep):
    cloud.add_vm("a"), cloud.add_vm("b")
    sweep()

    cloud.set_running("a", True)
    assert "was started since it was marked" in errors(sweep(*DUE, code=1))
    cloud.set_running("a", False)
    assert "begin again" in errors(sweep(*DUE, code=1))
    assert len(cloud.running()) == 2

    sweep(), sweep(*DUE)
    assert cloud.running() == {}


@on_each_cloud
def test_a_restart_that_no_run_has_seen_is_noticed(cloud, sweep):
    cloud.add_vm("a")
    sweep()

    cloud.set_running("a", True), cloud.set_running("a", False)

    assert "was started since it was marked" in errors(sweep(*DUE, code=1))


@on_each_cloud
def test_a_new_disk_refuses_the_sweep(cloud, sweep):
    cloud.add_vm("a")
    sweep()

    cloud.add_disk("new")

    assert "has gained a resource" in errors(sweep(*DUE, code=1)) and cloud.running() == {"a": False}


@both_ways
@on_each_cloud
def test_undo_starts_only_what_the_sweep_stopped(cloud, sweep):
    cloud.add_vm("a"), cloud.add_vm("off"), cloud.set_running("off", False), cloud.add_address("address")
    sweep(*ALL)
    cloud.add_vm("later"), cloud.set_running("later", False)

    sweep("--undo")

    assert cloud.running() == {"a": True, "off": False, "later": False}
    assert {each["action"] for each in sweep("--undo")["resources"]} == {"spare"}


@pytest.mark.parametrize("provider", ["aws", "azure"])
def test_a_vm_keeps_its_mark_until_it_runs(cloud, sweep):
    cloud.add_vm("a")
    sweep()
    cloud.fail_starts("a")

    sweep("--undo", code=1)
    assert cloud.mark_of("a") and cloud.running() == {"a": False}

    cloud.heal(), sweep("--undo")
    assert not cloud.mark_of("a") and cloud.running() == {"a": True}


@on_each_cloud
def test_what_a_hibernated_shoot_has_is_only_marked_and_its_volumes_take_now(cloud, sweep):
    cloud.add_disk("volume"), cloud.add_address("address"), cloud.add_balancer("ingress")

    sweep(*ALL), sweep(*ALL)
    assert cloud.others() == ["address", "ingress", "volume"]
    assert "hibernated" in reason(sweep(*ALL, *DUE), "volume") and cloud.others() == ["volume"]

    sweep(*ALL, "--now")
    assert cloud.others() == []


@both_ways
@on_each_cloud
def test_data_and_addresses_outlive_a_sweep_of_the_leftovers(cloud, sweep):
    cloud.add_vm("a"), cloud.add_disk("part", vm="a"), cloud.add_disk("kept", vm="a", keep=True)
    cloud.add_disk("loose"), cloud.add_address("address"), cloud.add_balancer("ingress")

    sweep("--leftovers", "--now")
    assert (cloud.running(), cloud.others()) == ({}, ["address", "kept", "loose", "part"])
    sweep("--include=addresses", "--now")
    assert cloud.others() == ["kept", "loose", "part"]
    sweep("--include=volumes", "--now")
    assert cloud.others() == ["kept"]


@on_each_cloud
def test_a_volume_that_was_restored_elsewhere_or_by_a_backup_tool_is_spared(cloud, sweep, plane):
    handle = cloud.add_disk("restored")
    cloud.add_disk("backed-up", backup=True), cloud.add_disk("forgotten")
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec["csi"] = {"driver": "disk.csi.example", "volumeHandle": handle}
    plane.client.create(PERSISTENT_VOLUMES, {"metadata": {"name": "data"}, "spec": spec})
    try:
        report = sweep(*ALL, "--now", witness=plane.kubeconfig)
    finally:
        plane.client.patch(PERSISTENT_VOLUMES, "data", {"metadata": {"finalizers": None}})
        plane.client.delete(PERSISTENT_VOLUMES, "data")

    assert cloud.others() == ["backed-up", "restored"]
    assert reason(report, "restored").startswith("spare: PersistentVolume data names it")


@pytest.mark.parametrize("provider", ["aws", "azure"])
def test_the_plan_spares_a_load_balancer_with_deletion_protection(cloud, sweep):
    cloud.add_balancer("protected", protected=True), cloud.add_balancer("plain")

    report = sweep("--leftovers", "--now")

    assert reason(report, "protected") == "spare: it has the cloud's deletion protection"
    assert cloud.others() == ["protected"]


@both_ways
@pytest.mark.parametrize("provider", ["aws"])
def test_a_vm_that_a_persistent_spot_request_would_launch_again_is_spared(cloud, sweep):
    cloud.add_vm("spot"), cloud.add_vm("plain")
    cloud.cloud.update(cloud.identify("spot"), spot="persistent")

    report = sweep("--now")

    assert "persistent Spot request sir-" in reason(report, "spot") and cloud.running() == {"spot": True}


@on_each_cloud
@pytest.mark.parametrize("step", ["delete", "undo", "gain"])
def test_the_marks_of_release_0_2_0_are_understood(cloud, sweep, step):
    for name, stored in MARKS_0_2_0[cloud.provider].items():
        cloud.restore(name, **stored)

    if step == "undo":
        sweep("--undo")
        assert (cloud.running(), cloud.mark_of("off")) == ({"worker": True, "off": False}, None)
    elif step == "gain":
        cloud.add_vm("new")
        assert "has gained a resource" in errors(sweep(*DUE, code=1))
    else:
        assert "marked too recently" in errors(sweep("--delete", "--wait=800000h", code=1))
        report = sweep(*DUE)
        assert cloud.running() == {} and {each["result"] for each in report["resources"]} == {"done"}


@on_each_cloud
def test_the_plan_shows_what_each_step_saves_and_ends_with_the_next_command(cloud, tmp_path):
    cloud.add_vm("a"), cloud.add_address("address")
    flags = [f"--provider={cloud.provider}", f"--cluster={OLD}", *cloud.flags, "--include=all"]
    flags += ["--kubeconfig=none", f"--price-cache={tmp_path}"]

    lines = invoke(*flags, "--dry-run").stdout.splitlines()
    report = json.loads(invoke(*flags, "--dry-run", "-o", "json").stdout)

    costs = {each["kind"]: each["monthlyCost"] or 0 for each in report["resources"]}
    stop, delete = costs.pop("vm"), sum(costs.values())
    assert report["monthlySavings"] == pytest.approx({"stop": stop, "delete": delete}, abs=0.01)
    assert stop > 0 and delete > 0 and lines[-4].startswith(f"The step `stop` saves {stop:,.2f} USD a month")
    assert lines[-2:] == [
        f"Next: mcm sweep {' '.join(flags)}",
        f"After 1d: mcm sweep {' '.join(flags)} --delete",
    ]
    assert cloud.running() == {"a": True}


@pytest.mark.parametrize("provider", ["aws"])
def test_a_denied_region_refuses_the_sweep_and_throttling_does_not(cloud, sweep):
    ec2 = cloud.cloud
    cloud.add_vm("a"), cloud.add_balancer("ingress")
    ec2.denied_regions.add("sa-east-1")
    assert "sa-east-1" in errors(sweep(*ALL, "--now", code=1)) and not ec2.writes

    fault = ec2.throttle(when=action("TerminateInstances"))
    sweep(*ALL, "--now", f"--region={REGION}")

    assert (cloud.running(), cloud.others(), fault.reached.is_set()) == ({}, [], True)


@pytest.mark.parametrize("provider", ["aws"])
def test_karpenters_vms_are_swept_once_eks_has_lost_their_cluster(cloud, sweep):
    ec2, marks = cloud.cloud, {f"kubernetes.io/cluster/{OLD}": "owned", "eks:eks-cluster-name": OLD}
    ec2.add_instance("karpenter", marks | {"karpenter.sh/nodepool": "default"})
    ec2.add_instance("member", marks | {"aws:autoscaling:groupName": "nodes"})
    ec2.eks_clusters[ACCOUNT, REGION].append(OLD)
    assert "is managed by EKS" in errors(sweep(code=1, witness=os.devnull))

    ec2.eks_clusters.clear()
    sweep(witness=os.devnull), sweep(*DUE, witness=os.devnull)

    assert cloud.running() == {"member": True}


@pytest.mark.parametrize("provider", ["gcp"])
def test_a_load_balancer_is_swept_once_gke_has_lost_its_cluster(cloud):
    for name in ("dead", "live"):
        cloud.cloud.resources.add_service_load_balancer(name, f"gke-{name}-0a1b2c3d-node")
    cloud.cloud.services.add_cluster("live", id="0a1b2c3d")

    def sweep(name):
        flags = f"--cluster={name}", f"--confirm={name}", "--leftovers", "--now", "--prices=none"
        return invoke("--provider=gcp", *cloud.flags, *flags)

    assert "is managed by GKE" in sweep("live").stderr
    assert (sweep("dead").exit_code, cloud.others()) == (0, ["live"])


@pytest.mark.parametrize("provider", ["azure"])
def test_an_azure_network_goes_before_what_serves_it(cloud, sweep):
    arm, owned = cloud.cloud, {CAPZ_CLUSTER + OLD: "owned"}
    arm.add_network("neighbour", served_by=[arm.add_route_table("neighbours-routes")])
    before = arm.names()
    nat = arm.add_nat_gateway("nat", owned, public_ip=arm.add_public_ip("nat-ip", owned))
    arm.add_network("vnet", owned, served_by=[nat, arm.add_security_group("nodes", owned)])
    arm.add_cluster_api_machine("worker", cluster=OLD, network="vnet")

    sweep(*ALL), sweep(*ALL, *DUE)

    assert arm.names() == before
