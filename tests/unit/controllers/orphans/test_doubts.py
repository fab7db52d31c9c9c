"""A guard lifts on evidence, and not because the evidence that raised it has gone out of sight."""

import pytest

from mcm.driver import UnavailableError
from mcm.kube.api import Unreachable
from mcm.kube.resources import MACHINE_CLASSES, MACHINES
from mcm.testing import FakeCloudDriver, FakeDriver
from tests.support.cluster_api_bench import Bench, reasons
from tests.support.cluster_api_scene import CORE, INFRA, Workload
from tests.support.world import World


def test_a_cluster_that_comes_back_deletes_nothing_until_it_has_its_target():
    bench = Bench()
    shoot = bench.control.in_namespace("shoot")
    shoot.add_class("pool"), shoot.add_machine("worker", provider_id="fake:///worker")
    bench.vms("worker", "live")
    bench.target.add_node("n", provider_id="fake:///live")
    collector = bench.collector("shoot")
    collector.run_pass()
    bench.control.delete(MACHINE_CLASSES, "pool", "shoot")
    collector.manual.operator.supervisor.sync()

    shoot.add_class("pool"), bench.vms("leak")
    bench.rbac.denied[MACHINE_CLASSES.qualified, ""] = Unreachable("API server", "no answer")
    assert "has come back" in collector.run_pass().policy.blocked
    assert bench.deleted == []

    bench.rbac.denied.clear()
    collector.manual.operator.supervisor.sync()
    collector.run_pass()
    assert bench.deleted == ["leak"]


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("phase", ["Unknown", "Failed", "Terminating", "Pending", None])
def test_a_wrong_target_stays_blocked_until_it_shows_a_node_that_a_machine_names(phase, restarted):
    world = World(grace=0)
    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="ours")
    world.cluster.add_node("theirs")
    world.vm("leak")
    world.run()
    world.cluster.add_machine(
        "anchor", provider_id="fake:///anchor", phase=phase or "Running", node=phase and "ours"
    )
    if restarted:
        world.restart(grace=0)

    world.run(), world.run()
    assert (world.deleted, world.state("leak")) == ([], "Held")

    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="ours")
    world.cluster.add_node("ours"), world.vm("later")
    world.run()
    assert (world.deleted, world.waiting) == (["later"], ["leak"])


def test_another_namespaces_machine_claims_a_vm_by_its_node():
    world = World(grace=0)
    world.vm("wanted", node_names=("n",)), world.vm("leak")
    world.cluster.in_namespace("other").add_machine("elsewhere", node="n")

    world.run()

    assert (world.reason("wanted"), world.deleted) == ("Claimed", ["leak"])


@pytest.mark.parametrize("kind", [(CORE, "Cluster"), (INFRA, "GCPMachine"), None])
def test_a_machine_api_that_vanishes_is_an_error(kind):
    bench = Bench()
    shoot, prod = bench.control.in_namespace("shoot"), bench.cluster()
    (
        shoot.add_class("pool"),
        shoot.add_machine("a", provider_id="fake:///a"),
        prod.add_machine("b", "fake:///b"),
    )
    bench.vms("a", "b", "first")
    collector = bench.collector("shoot" if kind else "team/prod")
    collector.run_pass()
    vanished = kind or (MACHINES.group, "MachineClass")
    bench.rbac.find = lambda *asked: None if asked == vanished else bench.control.find(*asked)

    bench.vms("second")
    assert "is not installed" in collector.run_pass().problems[0].message
    assert bench.deleted == ["first"]

    del bench.rbac.find
    collector.run_pass()
    assert bench.deleted == ["first", "second"]


def test_a_keep_outlasts_a_vm_that_is_missing_for_weeks():
    world = World(grace=1)
    world.vm("kept", uid="1")
    world.run()
    world.edit("kept", spec={"keep": True})
    world.driver.remove_machine("fake:///kept")
    world.run(), world.run(), world.run(after=30 * 86400)

    world.vm("kept", uid="1"), world.vm("leak")
    world.run(), world.run(after=1)

    assert (world.deleted, world.state("kept")) == (["leak"], "Kept")


def test_a_keep_covers_what_is_left_of_a_machine_but_not_its_successor():
    world = World(grace=1)
    world.vm("kept"), world.vm("recreated")
    world.run()
    world.edit("kept", spec={"keep": True}), world.edit("recreated", spec={"keep": True})
    world.vm("recreated")

    for parts in ("nic and disk", "disk"):
        world.vm("kept", uid=parts, parts_only=True)
        world.run(), world.run(after=1)

    assert (world.deleted, world.reason("kept"), world.state("kept")) == (["recreated"], "Protected", "Kept")


OURS = {"network": "vpc-1", "tags": {"team": "web", "worker.gardener.cloud/pool": "a", "Name": "x"}}


@pytest.fixture
def tagged():
    world = World(grace=0)
    world.vm("anchor", **OURS)
    return world


@pytest.mark.parametrize(
    ("fields", "held"),
    [
        ({"network": "vpc-2"}, True),
        ({"tags": {"team": "db"}}, True),
        ({"tags": {"Team": "db"}}, True),
        ({"network": ""}, False),
        ({"tags": {}}, False),
        ({"tags": {"team": "web", "owner": "somebody"}}, False),
        ({"tags": {"team": "web", "worker.gardener.cloud/pool": "removed", "Name": "y"}}, False),
    ],
)
def test_a_suspect_that_differs_from_all_claimed_vms_is_held(tagged, fields, held):
    tagged.vm("suspect", **OURS | fields), tagged.vm("leak", **OURS)

    tagged.run()

    assert tagged.reason("suspect") == ("Lookalike" if held else "NoMachine")
    assert tagged.deleted == (["leak"] if held else ["leak", "suspect"])


def test_a_tag_or_network_that_claimed_vms_disagree_on_holds_nothing(tagged):
    tagged.healthy("second")
    tagged.vm("second", network="vpc-2", tags={"team": "db"})
    tagged.vm("leak", network="vpc-2", tags={"team": "third"})

    tagged.run()

    assert tagged.deleted == ["leak"]


def test_a_lookalike_stays_held_without_claimed_vms_until_it_is_approved(tagged):
    tagged.vm("theirs", network="vpc-2")
    tagged.run()
    tagged.driver.remove_machine("fake:///anchor")

    tagged.run()
    assert (tagged.reason("theirs"), tagged.deleted) == ("Lookalike", [])

    tagged.approve("theirs")
    tagged.run()
    assert tagged.deleted == ["theirs"]


def test_a_lookalike_is_held_while_the_claimed_vms_cannot_be_listed(tagged):
    other = tagged.add_class("other", FakeDriver("other"))
    tagged.vm("theirs", driver=other, network="vpc-2"), tagged.vm("leak", driver=other, **OURS)
    tagged.driver.fail_list(UnavailableError("down"))

    tagged.run()
    assert tagged.deleted == []

    tagged.run()
    assert tagged.deleted == ["leak"]


def test_an_eks_cluster_with_ordinary_machines_is_judged():
    bench = Bench()
    eks = Workload(bench.control, "team", "eks", "AWS").create({"region": "one"})
    plane = bench.install("controlplane.cluster.x-k8s.io", "AWSManagedControlPlane")
    eks.put(plane.group, plane.kind, "eks-plane", {"spec": {"region": "one"}})
    references = {
        "infrastructureRef": {"kind": "AWSManagedCluster"},
        "controlPlaneRef": {"apiGroup": plane.group, "kind": plane.kind, "name": "eks-plane"},
    }
    eks.put(CORE, "Cluster", "eks", {"spec": references})
    eks.add_machine("worker", "fake:///worker")
    bench.vms("worker", "leak")

    assert reasons(bench.run_pass("team/eks")) == {"worker": "Claimed", "leak": "NoMachine"}
    assert bench.deleted == ["leak"]


def test_a_machine_protects_the_vm_that_has_its_name_in_another_tag():
    bench = Bench()
    prod = bench.cluster()
    prod.add_machine("worker", "fake:///worker"), prod.add_machine("new", phase="Provisioning")
    for name in ("worker", "new", "leak"):
        bench.cloud.add_machine(f"fake:///{name}", "one-name-for-all", other_names=(f"machine-of-{name}",))

    assert reasons(bench.run_pass())["new"] == "InFlight"
    assert bench.deleted == ["leak"]


def test_a_machine_whose_vm_is_gone_claims_the_parts_of_its_name():
    world = World(FakeCloudDriver(), grace=0)
    world.healthy("live")
    world.driver.remove_machine("fake:///live")
    world.vm("parts:live", machine="live", parts_only=True), world.vm("parts-2", parts_only=True)

    world.run(), world.run(), world.run()

    assert world.deleted == ["parts-2"]
