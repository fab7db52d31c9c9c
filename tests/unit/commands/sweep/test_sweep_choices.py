"""What a sweep takes, what it spares, and when it refuses, on a fake account."""

import pytest

from mcm.commands.sweep.plan import Mode
from mcm.driver import KEEP_TAG, InUseError, Role, UnavailableError
from mcm.errors import Failure
from mcm.kube.api import Forbidden
from mcm.kube.resources import PERSISTENT_VOLUMES, SERVICES
from tests.support.audit_scene import add_worker
from tests.support.sweep_scene import EVERYTHING, Account, add_keep, reasons

OUTAGE = UnavailableError("the cloud is down")


@pytest.fixture
def account():
    account = Account()
    for name in "ab":
        account.add("vm", name)
    return account


@pytest.mark.parametrize(
    ("flags", "taken"),
    [
        ({}, ""),
        ({"leftovers": True}, "balancer boot nic"),
        ({"include": {"volumes"}}, "data part volume"),
        ({"include": {"addresses"}}, "address"),
        ({"include": {"control-plane"}}, "master"),
        ({"include": {"control-plane", "addresses"}}, "address api master"),
        ({"include": {"all"}}, "address api bastion data master part volume"),
    ],
)
def test_data_addresses_and_other_roles_each_take_their_flag(account, flags, taken):
    add_worker(account.cloud, "c", "old")
    account.cloud.add("disk", "part"), account.cloud.attach("part", "c", part=True)
    account.add("disk", "boot", boot_disk=True), account.add("disk", "data", role=Role.WORKER)
    account.add("disk", "volume", boot_disk=True, role=Role.VOLUME)
    account.add("nic", "nic"), account.add("load-balancer", "balancer")
    account.add("ip", "address"), account.add("ip", "api", role=Role.CONTROL_PLANE)
    account.add("vm", "master", role=Role.CONTROL_PLANE), account.add("vm", "bastion", role=Role.BASTION)

    result = account.now(**flags)

    assert result.done == set(account.deleted) == {"a", "b", "c", "c-disk", "c-nic", *taken.split()}
    assert not result.problems


def test_a_kept_part_outlives_its_vm(account):
    account.cloud.add("disk", "kept", boot_disk=True, tags={KEEP_TAG: ""})
    account.cloud.attach("kept", "a", part=True)

    account.now(**EVERYTHING)

    assert list(account.cloud.resources) == ["kept"]


def test_whatever_has_a_part_of_another_cluster_is_spared(account):
    account.cloud.add("disk", "theirs", "web", attached_to=("a",))
    account.add("load-balancer", "front"), account.cloud.add("ip", "address", "web", attached_to=("front",))
    account.add("load-balancer", "back", uses=("group",)), account.cloud.add("target-group", "group", "web")

    result = account.now(**EVERYTHING)

    assert account.deleted == ["b"] and reasons(result)["a"] == "its disk theirs belongs to cluster web"


def test_what_a_witnesss_volume_or_service_names_is_spared(account):
    for name in ("used", "unused"):
        account.add("disk", f"{name}-disk"), account.add("load-balancer", f"{name}-lb", aliases=(name,))
    account.add("ip", "its-address", attached_to=("used-lb",))
    account.seed.put(PERSISTENT_VOLUMES, "data", {"spec": {"csi": {"volumeHandle": "used-disk"}}})
    account.seed.put(SERVICES, "web", {"status": {"loadBalancer": {"ingress": [{"hostname": "used"}]}}})

    result = account.now(**EVERYTHING)

    assert list(account.cloud.resources) == ["used-disk", "used-lb", "its-address"]
    assert reasons(result)["used-disk"] == "PersistentVolume data names it, in the seed"


@pytest.mark.parametrize(
    ("kind", "spared"), [("PersistentVolume", ["disk"]), ("Service", ["balancer", "ip"])]
)
def test_what_a_witness_may_not_list_could_name_anything(account, kind, spared):
    add_worker(account.cloud, "c", "old")
    account.add("disk", "disk"), account.add("load-balancer", "balancer"), account.add("ip", "ip")
    account.seed.fail("list", kind, error=Forbidden(kind, "denied"), times=None)

    result = account.now(**EVERYTHING)

    assert list(account.cloud.resources) == spared
    assert f"{kind}s, which the seed may not list" in result.plan.unchecked


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda a: a.seed.add_class("c", provider_spec={"tags": ["kubernetes-io-cluster-old"]}), "Class"),
        (lambda a: a.seed.add_machine("m", provider_id="fake://another/spelling/A"), "shows Machine m"),
        (lambda a: a.seed.add_node("n", provider_id="fake:///b", ready=False), "shows Node n"),
        (lambda a: a.witnesses.clear(), "without a witness"),
        (lambda a: a.add("nic", "n", managed_by="EKS"), "is managed by EKS"),
        (lambda a: a.add("disk", "d", region="south"), "several places"),
        (lambda a: [a.cloud.change(name, network=name) for name in "ab"], "several places"),
        (lambda a: a.cloud.unreachable.add("south"), "until everything is listed"),
        (lambda a: a.cloud.fail("list_resources", OUTAGE, kind="ip"), "until everything is listed"),
    ],
)
@pytest.mark.parametrize("while_asking", [False, True])
def test_a_refused_sweep_changes_nothing(account, prepare, message, while_asking):
    job = account.build(mode=Mode.NOW)
    if while_asking:
        job.plan()
    prepare(account)

    with pytest.raises(Failure, match=message):
        job.carry_out() if while_asking else job.plan()
    assert not account.cloud.changes


def test_leftovers_go_in_dependency_order_and_one_in_use_is_tried_again(account):
    account.add("ip", "address", attached_to=("balancer",))
    account.add("load-balancer", "balancer", attached_to=("nic",))
    account.add("nic", "nic", attached_to=("a",))
    account.cloud.fail("delete_resource", InUseError("it is reserved"), id="nic", times=3)

    assert not account.now(**EVERYTHING).problems
    assert account.deleted == ["a", "b", "nic", "balancer", "address"]


def test_a_keep_covers_a_vm_and_the_loose_parts_of_a_machine(account):
    for name in ("lost-nic", "pip-lost", "lost2-nic"):
        account.add("nic", name)
    add_keep(account.seed, "fake", "/group/vms/lost", "gone")
    add_keep(account.seed, "fake", "a", account.cloud.resources["a"].uid)

    account.now(leftovers=True)

    assert account.deleted == ["b", "lost2-nic"]


def test_a_keep_covers_loose_parts_that_have_only_the_machines_name_in_common(account):
    for name in ("lost", "lost2"):
        account.add("nic", name)
    add_keep(account.seed, "fake", "5f0c", "5f0c", machine="lost")

    account.now(leftovers=True)

    assert account.deleted == ["a", "b", "lost2"]


def test_a_name_in_another_letter_case_is_pointed_out_and_left_alone(account):
    account.cloud.add("vm", "other", "OLD")

    plan = account.now().plan

    assert account.deleted == ["a", "b"] and "leaves out cluster OLD" in plan.warnings[0]
