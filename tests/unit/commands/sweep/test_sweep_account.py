"""The two steps of a sweep by name, on a fake account."""

from datetime import UTC, datetime

import pytest

from mcm.commands.sweep.plan import Action
from mcm.commands.sweep.rules import Mode
from mcm.driver import (
    KEEP_TAG,
    SWEEP_TAG,
    InUseError,
    PowerState,
    Role,
    UnavailableError,
    UnstoppableError,
)
from mcm.errors import Failure
from tests.support.audit_scene import add_worker
from tests.support.sweep_scene import Account, add_keep

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
OUTAGE = UnavailableError("the cloud is down")


@pytest.fixture
def account():
    account = Account()
    for name in "ab":
        account.cloud.add("vm", name, "old")
    return account


def test_the_second_run_deletes_only_the_vms_that_are_still_stopped(account):
    account.cloud.add("disk", "loose", "old")
    first = account.sweep(leftovers=True)
    assert (first.plan.step, account.changed("stop"), account.changed("delete")) == ("stop", ["a", "b"], [])

    account.cloud.change("a", state=PowerState.RUNNING)
    second = account.sweep(leftovers=True)
    account.sweep(mode=Mode.NOW)

    assert (account.changed("delete"), second.problems) == (["b", "loose"], ())
    assert "somebody has started it" in {each.resource.id: each.reason for each in second.plan.items}["a"]


def test_a_vm_that_somebody_else_stopped_waits_for_the_second_run_too(account):
    for name in "ab":
        account.cloud.change(name, state=PowerState.STOPPED)

    account.sweep()
    assert account.changed("delete") == []
    account.sweep()
    assert account.changed("delete") == ["a", "b"]


@pytest.mark.parametrize("mode", [Mode.TWO_STEPS, Mode.NOW])
@pytest.mark.parametrize(
    "gain",
    [
        lambda cloud: cloud.add("vm", "new", "old", created=LONG_AGO),
        lambda cloud: cloud.add("vm", "new", "old", owner="a scaling group"),
        lambda cloud: cloud.add("vm", "new", "old", tags=cloud.resources["a"].tags),
        lambda cloud: cloud.add("vm", "a", "old", tags=cloud.resources["a"].tags, state=PowerState.STOPPED),
    ],
    ids=["plain", "spared", "copied tags", "re-created"],
)
def test_a_cluster_that_has_gained_a_vm_is_refused_until_the_sweep_begins_again(account, gain, mode):
    account.sweep()
    gain(account.cloud)

    with pytest.raises(Failure, match="has gained a VM"):
        account.sweep(mode=mode)
    assert "has gained a VM" in account.sweep(mode=Mode.STOP).plan.warnings[0]
    assert account.changed("delete") == []

    account.sweep()
    assert account.changed("delete")[:2] == ["a", "b"]


def test_a_cluster_that_has_replaced_every_stopped_vm_is_stopped_again_and_not_deleted(account):
    account.sweep()
    for name in "ab":
        account.cloud.remove(name)
    account.cloud.add("vm", "new", "old")
    account.cloud.add("disk", "loose", "old")

    account.sweep(leftovers=True)

    assert (account.changed("stop"), account.changed("delete")) == (["a", "b", "new"], [])


def test_the_second_run_shows_how_long_ago_the_first_was(account):
    account.sweep()
    account.clock.advance(120)

    assert all("the first run was 2m" in each.reason for each in account.build().plan().items)


def test_leftovers_beside_a_running_vm_are_not_deleted_by_a_first_run(account):
    for name in "ab":
        account.cloud.change(name, owner="a scaling group")
    account.cloud.add("disk", "loose", "old")

    plan = account.sweep(leftovers=True).plan
    assert not account.cloud.changes
    assert (
        "a scaling group still runs a VM" in {each.resource.id: each.reason for each in plan.items}["loose"]
    )

    account.sweep(mode=Mode.NOW, leftovers=True)
    assert account.changed("delete") == ["loose"]


def test_spared_vms_that_stay_or_go_are_no_gain(account):
    for name in ("master-1", "master-2"):
        account.cloud.add("vm", name, "old", role=Role.CONTROL_PLANE, created=LONG_AGO)
    account.sweep()
    account.cloud.remove("master-1")

    account.sweep()

    assert list(account.cloud.resources) == ["master-2"]


def test_a_wider_second_run_stops_the_added_vms_before_it_deletes_any(account):
    account.cloud.add("vm", "master", "old", role=Role.CONTROL_PLANE)
    account.sweep()

    account.sweep(include={Role.CONTROL_PLANE})
    assert (account.changed("stop"), account.changed("delete")) == (["a", "b", "master"], [])
    account.sweep(include={Role.CONTROL_PLANE})
    assert not account.cloud.resources


@pytest.mark.parametrize("member", ["set_sweep_tag", "stop_resource"])
def test_an_interrupted_first_run_is_finished_before_anything_is_deleted(account, member):
    account.cloud.fail(member, OUTAGE, id="b")
    assert "still has 1 VM not stopped (b)" in account.sweep().problems[-1].message

    assert not account.sweep().problems
    assert (account.changed("stop"), account.changed("delete")) == (["a", "b"], [])
    account.sweep()
    assert not account.cloud.resources


def test_an_interrupted_deletion_can_be_run_again(account):
    account.cloud.add("vm", "bastion", "old", role=Role.BASTION)
    account.cloud.add("disk", "data", "old", attached_to=("b",))
    account.sweep()
    account.cloud.fail("delete_resource", OUTAGE, id="b")

    assert "still has 1 VM, 1 disk" in account.sweep(leftovers=True).problems[-1].message
    assert not account.sweep(leftovers=True).problems
    assert account.changed("delete") == ["a", "b", "data"]


def test_a_vm_that_cannot_be_stopped_is_deleted_only_with_now(account):
    account.cloud.fail("stop_resource", UnstoppableError("it is a Spot VM"), id="b", times=None)

    assert "Only --now deletes it" in account.sweep().failed["b"]
    account.sweep()
    assert account.changed("delete") == ["a"]
    account.sweep(mode=Mode.NOW)
    assert account.changed("delete") == ["a", "b"]


def test_undo_starts_only_what_the_sweep_stopped_even_if_the_cluster_is_alive(account):
    account.cloud.add("vm", "off", "old", state=PowerState.STOPPED)
    account.sweep()
    account.seed.add_machine("a", provider_id="fake:///a")
    account.cloud.add("vm", "new", "old", state=PowerState.STOPPED)
    account.cloud.unreachable.add("south")

    result = account.sweep(mode=Mode.UNDO)

    assert account.changed("start") == ["a", "b"]
    assert not any(SWEEP_TAG in each.tags for each in account.cloud.resources.values())
    assert ["south" in each.object for each in result.problems] == [True]


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda a: a.seed.add_class("c", provider_spec={"tags": ["kubernetes-io-cluster-old"]}), "Class"),
        (lambda a: a.seed.add_machine("m", provider_id="fake://another/spelling/A"), "shows Machine m"),
        (lambda a: a.seed.add_node("n", provider_id="fake:///b", ready=False), "shows Node n"),
        (lambda a: a.cloud.add("nic", "n", "old", managed_by="EKS"), "is managed by EKS"),
        (lambda a: a.cloud.add("disk", "d", "old", region="south"), "several places"),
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


def test_nothing_that_appears_while_the_question_waits_is_deleted(account):
    job = account.build(mode=Mode.NOW, leftovers=True)
    job.plan()
    account.cloud.add("disk", "unseen", "old")

    with pytest.raises(Failure, match="has changed since it was shown"):
        job.carry_out()
    assert not account.cloud.changes


def test_leftovers_go_in_dependency_order_and_one_in_use_is_tried_again(account):
    cloud = account.cloud
    cloud.add("ip", "address", "old", attached_to=("balancer",))
    cloud.add("load-balancer", "balancer", "old", attached_to=("nic",))
    cloud.add("nic", "nic", "old", attached_to=("a",))
    cloud.fail("delete_resource", InUseError("it is reserved"), id="nic", times=3)

    assert not account.sweep(mode=Mode.NOW, leftovers=True).problems
    assert account.changed("delete") == ["a", "b", "nic", "balancer", "address"]


def test_without_leftovers_only_the_vms_and_their_own_parts_go(account):
    cloud = account.cloud
    add_worker(cloud, "c", "old")
    cloud.add("disk", "loose", "old")
    cloud.add("disk", "volume", role=Role.VOLUME), cloud.attach("volume", "c", part=True)
    cloud.add("disk", "kept", tags={KEEP_TAG: ""}), cloud.attach("kept", "c", part=True)

    result = account.sweep(mode=Mode.NOW)

    assert list(cloud.resources) == ["loose", "volume", "kept"]
    assert (result.done, result.problems) == ({"a", "b", "c", "c-disk", "c-nic"}, ())


def test_a_keep_covers_a_vm_and_the_loose_parts_of_a_machine(account):
    for name in ("lost-nic", "pip-lost", "lost2-nic"):
        account.cloud.add("nic", name, "old")
    add_keep(account.seed, "fake", "/group/vms/lost", "gone")
    add_keep(account.seed, "fake", "a", account.cloud.resources["a"].uid)

    account.sweep(mode=Mode.NOW, leftovers=True)

    assert account.changed("delete") == ["b", "lost2-nic"]


@pytest.mark.parametrize(
    ("event", "deleted"),
    [
        (lambda a: add_keep(a.seed, "fake", "b", ""), ["a", "loose"]),
        (lambda a: a.seed.add_machine("b"), ["a"]),
        (lambda a: a.cloud.add("vm", "replacement", "old"), ["a", "b"]),
    ],
    ids=["keep", "Machine", "new VM"],
)
def test_what_happens_during_a_long_sweep_still_counts(account, event, deleted):
    def during_the_last_look(member, about):
        if (member, about.get("id")) == ("delete_resource", "b"):
            event(account)
            account.clock.advance(15)

    account.cloud.add("disk", "loose", "old")
    account.cloud.on_call(during_the_last_look)

    assert account.sweep(mode=Mode.NOW, leftovers=True).problems
    assert account.changed("delete") == deleted


def test_a_name_in_another_letter_case_is_pointed_out_and_left_alone(account):
    account.cloud.add("vm", "other", "OLD")

    plan = account.sweep(mode=Mode.NOW).plan

    assert [(each.resource.id, each.action) for each in plan.items] == [
        ("a", Action.DELETE),
        ("b", Action.DELETE),
    ]
    assert "leaves out cluster OLD" in plan.warnings[0]
