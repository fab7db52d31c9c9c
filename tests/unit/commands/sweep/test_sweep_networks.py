"""Networks, snapshots, a plugin's own kinds and managed clusters, on a fake account."""

import pytest

from mcm.commands.sweep.plan import Mode
from mcm.driver import GLOBAL, KEEP_TAG, ManagedCluster, PermissionDeniedError, Role
from mcm.errors import Failure
from tests.support.sweep_scene import EVERYTHING, Account, reasons

PARTS = {"vpc", "private", "public", "routes", "nat", "gateway", "nodes", "balancers"}


@pytest.fixture
def account():
    """Linked as on AWS, and added in the worst order."""
    account = Account()

    def add(kind, id, *uses, **fields):
        account.add(kind, id, network="vpc", uses=uses, **fields)

    add("network", "vpc"), add("internet-gateway", "gateway"), add("route-table", "routes")
    account.add("ip", "address")
    add("subnet", "public", "gateway"), add("nat-gateway", "nat", "public", "address")
    add("subnet", "private", "routes", "nat")
    (
        add("security-group", "nodes", "balancers", role=Role.BASTION),
        add("security-group", "balancers", "nodes"),
    )
    add("target-group", "targets", attached_to=("ingress",))
    add("load-balancer", "ingress", "public", "balancers", attached_to=("worker",))
    add("vm", "worker", "private", "nodes")
    account.add("snapshot", "snapshot")
    return account


def test_a_whole_cluster_goes_in_dependency_order_after_the_wait(account):
    account.sweep(**EVERYTHING)
    assert account.deleted == []

    result = account.delete(**EVERYTHING)

    assert (result.problems, account.cloud.resources) == ((), {})
    attempts = [about["id"] for member, about in account.cloud.calls if member == "delete_resource"]
    assert attempts == account.deleted and attempts[-1] == "vpc"


@pytest.mark.parametrize(
    ("include", "left"),
    [
        ((), {*PARTS, "address", "snapshot"}),
        (("snapshots", "addresses"), {*PARTS, "address"}),
        (("network",), {"address", "snapshot"}),
    ],
)
def test_snapshots_and_the_network_each_take_their_flag(account, include, left):
    assert not account.now(leftovers=True, include=set(include)).problems
    assert set(account.cloud.resources) == left


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda cloud: cloud.change("vpc", shared=True), "its network vpc is shared"),
        (lambda cloud: cloud.change("vpc", clusters=("old", "web")), "its network vpc stays"),
        (lambda cloud: cloud.change("vpc", tags={KEEP_TAG: ""}), "its network vpc stays"),
        (lambda cloud: cloud.add("nic", "database", network="vpc"), "its network holds database"),
        (lambda cloud: cloud.change("routes", tags={KEEP_TAG: ""}), "its network holds routes"),
        (lambda cloud: cloud.remove("vpc"), "its network vpc was not listed"),
    ],
)
def test_a_network_that_is_shared_or_holds_anything_is_spared_with_all_that_serves_it(
    account, prepare, cause
):
    prepare(account.cloud)

    result = account.now(**EVERYTHING)

    assert set(account.deleted) == {"worker", "ingress", "targets", "snapshot"} and not result.problems
    assert reasons(result)["private"].startswith(cause)


def test_in_somebody_elses_network_a_clusters_own_parts_go_unless_a_neighbour_uses_them(account):
    account.cloud.change("vpc", clusters=()), account.cloud.change("public", uses=())
    account.cloud.add("subnet", "theirs", "web", network="vpc", uses=("nat",))

    assert not account.now(**EVERYTHING).problems
    assert set(account.cloud.resources) == {"vpc", "gateway", "theirs", "nat", "public", "address"}


def test_a_services_own_nic_goes_with_it_and_holds_nothing(account):
    cloud = account.cloud
    cloud.add(
        "nic", "its-nic", network="vpc", owner="the NAT service", attached_to=("nat",), uses=("public",)
    )
    cloud.attach("address", "its-nic")
    cloud.on_call(lambda _, about: about.get("id") == "nat" and cloud.remove("its-nic"))

    assert not account.now(**EVERYTHING).problems and not cloud.resources


def test_a_gateway_that_is_attached_to_its_network_goes_after_it():
    account = Account()
    account.add("nat-gateway", "nat", network="vnet", attached_to=("vnet",))
    account.add("network", "vnet", network="vnet"), account.add("vm", "worker", network="vnet")

    assert not account.now(**EVERYTHING).problems and account.deleted == ["worker", "vnet", "nat"]


def test_a_global_network_is_spared_unless_all_regions_are_listed():
    account = Account(lists_by_region=False)
    account.add("network", "net", network="net", region=GLOBAL), account.add("vm", "worker", network="net")

    account.now(regions=("north", GLOBAL), **EVERYTHING)
    assert account.deleted == ["worker"]
    account.now(**EVERYTHING)
    assert account.deleted == ["worker", "net"]


@pytest.mark.parametrize(("include", "goes"), [("network", False), ("bucket", True), ("all", True)])
def test_a_plugins_own_kind_goes_only_if_it_is_named(include, goes):
    account = Account()
    account.cloud.kinds = ("vm", "bucket")
    account.add("vm", "worker"), account.add("bucket", "logs")

    result = account.now(leftovers=True, include={include})

    assert set(account.deleted) == {"worker", *["logs"] * goes} and result.plan.kinds == ("vm", "bucket")


@pytest.fixture
def eks():
    """A deleted EKS cluster, with no other witness."""
    account = Account()
    account.cloud.managed_service, account.witnesses = "EKS", []
    for name in ("karpenter-1", "karpenter-2"):
        account.add("vm", name, managed_by="EKS")
    account.add("vm", "member", managed_by="EKS", owner="Auto Scaling group nodes")
    return account


def test_the_services_denial_is_a_witness_and_a_scaling_groups_vms_stay(eks):
    plan = eks.sweep().plan
    eks.delete()

    assert (plan.checked, plan.warnings) == (("EKS, which has no cluster old",), ())
    assert list(eks.cloud.resources) == ["member"]


def revive(account):
    account.cloud.managed_clusters.append(ManagedCluster(name="OLD", region="south"))


def silence(account):
    account.cloud.fail("list_managed_clusters", PermissionDeniedError("it is denied"), times=None)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (revive, "is managed by EKS; delete it there"),
        (silence, "could not be asked about it .*it is denied"),
        (
            lambda account: account.add("vm", "self-managed-master", role=Role.CONTROL_PLANE),
            "without a witness",
        ),
    ],
)
def test_a_cluster_that_the_service_has_or_cannot_speak_for_is_refused(eks, event, message):
    event(eks)

    with pytest.raises(Failure, match=message):
        eks.build(mode=Mode.NOW).plan()


def test_a_name_that_the_service_has_is_refused_whatever_its_marks(account):
    account.cloud.managed_service = "EKS"
    revive(account)

    with pytest.raises(Failure, match="is managed by EKS"):
        account.now()


@pytest.mark.parametrize(("event", "cause"), [(revive, "delete it there"), (silence, "it is denied")])
def test_the_service_is_asked_again_as_the_sweep_runs(eks, event, cause):
    def during_the_last_look(member, about):
        if about.get("id") == "karpenter-2":
            event(eks), eks.clock.advance(15)

    eks.cloud.on_call(during_the_last_look)

    assert cause in " ".join(map(str, eks.now().problems))
    assert eks.deleted == ["karpenter-1"]
