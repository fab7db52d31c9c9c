from datetime import timedelta

import pytest

from mcm.kube.resources import MACHINES, NODES
from mcm.testing import FakeClock, FakeCluster, FakeDriver, ManualCollector
from tests.support.world import NO_BREAKER, World

OTHER = "fake:///other"


def test_keeps_the_vm_of_a_crash_looping_machine():
    """MCM 583, with the public fakes alone."""
    clock, driver, cluster = FakeClock(), FakeDriver(), FakeCluster()
    cluster.add_class("pool")
    cluster.add_machine("worker-1", phase="CrashLoopBackOff")
    driver.add_machine("fake:///1", "worker-1")
    driver.add_machine("fake:///2", "leaked")

    reasons = ManualCollector(cluster, clock, {"pool": driver}, grace=0).run_pass()

    assert reasons == {"fake:///1": "CrashLoopBackOff", "fake:///2": "NoMachine"}
    assert [vm.machine_name for vm in driver.list_vms()] == ["worker-1"]


@pytest.mark.parametrize(
    ("reason", "machine", "node", "vm"),
    [
        ("Claimed", {"name": "renamed", "provider_id": "fake:///vm"}, None, {}),
        ("Claimed", {"provider_id": "FAKE:///zone/VM", "phase": "Failed"}, None, {}),
        ("Claimed", {"provider_id": " fake:///vm\n"}, None, {}),
        ("Claimed", {"name": "x", "node": "n"}, None, {"node_names": ("N",)}),
        ("Claimed", {"name": "x", "node": "n"}, {"provider_id": "fake:///vm", "down": 7200}, {}),
        ("CrashLoopBackOff", {"phase": "CrashLoopBackOff"}, None, {"protected": True}),
        ("CrashLoopBackOff", {"phase": "CrashLoopBackOff", "provider_id": OTHER}, None, {}),
        ("InFlight", {"phase": ""}, None, {}),
        ("InFlight", {"phase": "", "provider_id": OTHER}, None, {}),
        ("InFlight", {"phase": "Pending"}, None, {}),
        ("InFlight", {"phase": "Terminating"}, None, {}),
        ("InFlight", {"phase": "APhaseOfTheFuture"}, None, {}),
        ("Protected", None, None, {"protected": True, "owner": "a group"}),
        ("OtherOwner", None, None, {"owner": "a group", "deleting": True}),
        ("Deleting", None, {"provider_id": "fake:///vm"}, {"deleting": True}),
        ("UnknownProviderID", {"provider_id": "new-scheme://vm"}, None, {}),
        ("LiveNode", None, {"provider_id": "fake:///zone/vm"}, {}),
        ("LiveNode", None, {"provider_id": "fake:///vm", "down": 3599}, {}),
        ("LiveNode", None, {"provider_id": "fake:///vm", "down": -7200}, {}),
        ("LiveNode", None, {}, {"node_names": ("n",)}),
        ("LiveNode", None, {"provider_id": "unreadable"}, {"node_names": ("n",)}),
        ("LiveNode", {"provider_id": OTHER}, {"provider_id": "fake:///vm", "cordoned": True}, {}),
        ("Superseded", {"provider_id": OTHER}, None, {}),  # MCM aws 54
        ("Superseded", {"provider_id": OTHER, "phase": "Pending"}, None, {}),
        ("UnknownProviderID", {}, None, {}),  # MCM 589
        ("NoMachine", None, None, {}),
        ("NoMachine", None, {"provider_id": "fake:///vm", "down": 3600}, {}),
        ("NoMachine", None, {"provider_id": OTHER}, {"node_names": ("n",)}),
        (
            "NoMachine",
            {"name": "x", "provider_id": OTHER, "node": "n"},
            {"provider_id": OTHER},
            {"node_names": ("n",)},
        ),
    ],
)
def test_the_first_row_that_fits_decides(reason, machine, node, vm):
    world = World(grace=0, limits=NO_BREAKER)
    world.vm("vm", "m", **vm)
    world.vm("leak")
    if machine is not None:
        world.cluster.add_machine(**{"name": "m"} | machine)
    if node is not None or (machine or {}).get("node"):
        node = dict(node or {"provider_id": "", "down": 7200}) if node != {} else {}
        down = node.pop("down", None)
        since = world.clock.now() - timedelta(seconds=down or 0)
        world.cluster.add_node("n", ready=down is None, since=since, **node)

    world.run()

    assert world.reason("vm") == reason
    assert world.deleted == (["leak", "vm"] if reason in ("Superseded", "NoMachine") else ["leak"])


@pytest.mark.parametrize("conditions", [[], [{"type": "Ready", "status": "False"}]])
def test_a_node_that_may_just_have_been_ready_holds_its_vm(conditions):
    world = World(grace=0)
    world.vm("vm"), world.vm("leak")
    world.cluster.put(
        NODES, "n", {"spec": {"providerID": "fake:///vm"}, "status": {"conditions": conditions}}
    )

    world.run()

    assert (world.reason("vm"), world.deleted) == ("LiveNode", ["leak"])


def test_keeps_a_vm_that_is_made_while_the_pass_runs():
    """MCM aws 127: the Machine and its VM appear just as the cloud is listed."""
    world = World(grace=0)
    world.vm("new"), world.vm("leak")
    world.driver.on_list(lambda: world.cluster.add_machine("new", phase=""))

    world.run()

    assert (world.reason("new"), world.deleted) == ("InFlight", ["leak"])


def test_a_vm_that_two_scopes_list_counts_once_and_gets_the_safer_verdict():
    world = World(grace=0)
    second = world.add_class("second", FakeDriver("second"))
    world.vm("both", uid="1"), world.vm("both", driver=second, uid="1", protected=True)
    world.vm("leak")

    world.run()

    assert (world.reason("both"), world.deleted) == ("Protected", ["leak"])
    assert world.outcome.assessment.breaker.total == 3


def test_deletes_nothing_on_the_wrong_target_cluster():
    world = World(grace=0)
    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="ours")
    world.cluster.add_node("theirs")
    world.vm("leak")

    (problem,) = world.run().problems
    assert "none of the Nodes" in problem.message
    assert (world.deleted, world.state("leak")) == ([], "Held")

    world.cluster.add_node("ours"), world.vm("later")
    world.run()
    assert (world.deleted, world.waiting) == (["later"], ["leak"])


def test_deletes_nothing_while_a_machine_cannot_be_decoded():
    world = World(grace=0)
    world.cluster.put(MACHINES, "odd", {"spec": {"providerID": ["fake:///leak"]}})
    world.vm("leak")

    (problem,) = world.run().problems
    assert (problem.object, world.deleted) == ("Machine default/odd", [])

    world.cluster.remove_machine("odd")
    world.run()
    assert world.deleted == ["leak"]


def test_a_machine_of_another_namespace_can_keep_a_vm_but_not_supersede_one():
    world = World(grace=0)
    world.vm("claimed"), world.vm("crashing"), world.vm("leak")
    other = world.cluster.in_namespace("other")
    other.add_machine("elsewhere", provider_id="fake:///claimed")
    other.add_machine("crashing", phase="CrashLoopBackOff")
    other.add_machine("leak", provider_id=OTHER)

    world.run()

    assert (world.reason("leak"), world.deleted) == ("NoMachine", ["leak"])


@pytest.mark.parametrize(
    ("namespace", "name", "machine"),
    [
        ("default", "wanted", {}),
        ("default", "wanted", {"node": "a-node-that-is-gone"}),
        ("default", "renamed", {"provider_id": "fake:/wanted"}),
        ("other", "renamed", {"provider_id": "fake:/wanted"}),
    ],
)
def test_holds_a_vm_that_a_running_machine_may_mean_but_does_not_name(namespace, name, machine):
    world = World(grace=0)
    world.cluster.add_machine("anchor", provider_id="fake:///anchor", node="n"), world.cluster.add_node("n")
    world.cluster.in_namespace(namespace).add_machine(name, **machine)
    world.cluster.in_namespace("other").add_machine("another-clouds", provider_id="gce://project/zone/leak")
    world.vm("wanted"), world.vm("leak")

    world.run()

    assert (world.reason("wanted"), world.deleted) == ("UnknownProviderID", ["leak"])
