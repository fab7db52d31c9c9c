"""The two steps of a sweep, and what happens between them, on a fake account."""

from datetime import timedelta

import pytest

from mcm.commands.sweep.plan import Mode
from mcm.driver import KEEP_TAG, SWEEP_TAG, InUseError, PowerState, Role, UnavailableError, UnstoppableError
from mcm.errors import Failure
from tests.support.audit_scene import add_worker
from tests.support.sweep_scene import DAY, EVERYTHING, LONG_AGO, SHOOTS, Account, add_keep, reasons

OUTAGE = UnavailableError("the cloud is down")


@pytest.fixture
def account():
    account = Account()
    for name in "ab":
        account.add("vm", name)
    return account


def test_repeating_the_first_step_changes_nothing_more(account):
    account.add("nic", "loose")
    account.sweep(leftovers=True)
    first = list(account.cloud.changes)

    for _ in range(2):
        account.clock.advance(2 * DAY)
        assert not account.sweep(leftovers=True).problems

    assert account.cloud.changes == first
    assert (account.changed("stop"), account.deleted) == (["a", "b"], [])
    assert not account.delete(0, leftovers=True).problems and account.deleted == ["a", "b", "loose"]


def test_a_deletion_that_comes_too_soon_says_when_it_will_work(account):
    due = account.sweep().plan.due

    early = account.delete(0)
    assert f"from {due:%Y-%m-%dT%H:%M:%SZ}, in " in early.problems[0].message
    assert account.delete((due - account.clock.now()).total_seconds() - 60).problems
    assert account.deleted == []

    assert not account.delete(60).problems and account.deleted == ["a", "b"]


def test_a_shorter_wait_can_be_asked_for(account):
    account.sweep()

    assert account.delete(60, wait=timedelta(hours=1)).problems and account.deleted == []
    assert not account.delete(3600, wait=timedelta(hours=1)).problems and account.deleted == ["a", "b"]


def test_nothing_is_deleted_that_no_run_has_marked(account):
    account.cloud.change("a", state=PowerState.STOPPED)
    assert "run the same command without --delete first" in account.delete().problems[0].message
    account.add("disk", "volume")
    account.sweep()

    result = account.delete(include={"volumes"})

    assert account.deleted == ["a", "b"] and "(volume)" in result.problems[0].message


def test_what_a_wider_run_adds_has_its_own_wait(account):
    account.add("disk", "volume")
    account.sweep()
    account.clock.advance(DAY)
    account.sweep(include={"volumes"})

    assert "1 disk from" in account.delete(60, include={"volumes"}).problems[0].message
    assert account.deleted == ["a", "b"]
    assert not account.delete(include={"volumes"}).problems and not account.cloud.resources


def test_a_vm_that_a_wider_run_adds_holds_back_all_the_others(account):
    account.add("vm", "master", role=Role.CONTROL_PLANE)
    account.sweep()
    account.clock.advance(DAY)
    account.sweep(**EVERYTHING)

    assert account.delete(60, **EVERYTHING).problems and account.deleted == []
    assert not account.delete(**EVERYTHING).problems and not account.cloud.resources


@pytest.mark.parametrize("member", ["set_sweep_tag", "stop_resource"])
def test_a_first_step_that_failed_is_finished_by_the_retry_and_its_wait_counts_from_then(account, member):
    account.cloud.fail(member, OUTAGE, id="b")
    assert "still has 1 VM not stopped (b)" in account.sweep().problems[-1].message
    assert account.delete().problems

    retry = account.sweep()
    assert (retry.problems, retry.plan.warnings, account.changed("stop")) == ((), (), ["a", "b"])
    assert account.delete(60).problems and account.deleted == []
    assert not account.delete().problems and not account.cloud.resources


def test_an_interrupted_deletion_can_be_run_again(account):
    account.add("ip", "kept", created=None, tags={KEEP_TAG: ""}, attached_to=("a",))
    account.add("disk", "data", attached_to=("b",))
    account.add("load-balancer", "balancer", attached_to=("a", "b"))
    account.add("nic", "plain", taggable=False)
    account.sweep(**EVERYTHING)
    account.cloud.fail("delete_resource", OUTAGE, id="b")

    assert "still has 1 VM, 1 disk" in account.delete(**EVERYTHING).problems[-1].message
    assert not account.delete(0, **EVERYTHING).problems
    assert list(account.cloud.resources) == ["kept"]


def start_and_stop(account):
    account.cloud.change("a", started=account.clock.now())


SIGNS = {
    "started": lambda a: a.cloud.change("a", state=PowerState.RUNNING),
    "started and stopped": start_and_stop,
    "new VM": lambda a: a.add("vm", "new", created=a.clock.now()),
    "new spared VM": lambda a: a.add("vm", "new", owner="a scaling group"),
    "copied tags": lambda a: a.add("vm", "new", tags=a.cloud.resources["a"].tags),
    "re-created": lambda a: a.add("vm", "a", tags=a.cloud.resources["a"].tags, state=PowerState.STOPPED),
    "newly tagged disk": lambda a: a.add("disk", "new"),
    "undated address": lambda a: a.add("ip", "new", created=None),
    "two go, one comes": lambda a: [
        *map(a.cloud.remove, ("data", "address")),
        a.add("ip", "new", created=None),
    ],
    "spared disk attached": lambda a: a.cloud.attach("data", "foreign"),
    "marked NIC attached": lambda a: a.cloud.attach("nic", "foreign"),
    "foreign disk attached": lambda a: a.cloud.add("disk", "new", attached_to=("a",)),
}


@pytest.fixture
def marked(account):
    account.cloud.add("vm", "foreign")
    account.add("disk", "data"), account.add("nic", "nic"), account.add("ip", "address", created=None)
    account.sweep(leftovers=True)
    account.clock.advance(DAY + 1)
    return account


@pytest.mark.parametrize("mode", [Mode.DELETE, Mode.NOW])
@pytest.mark.parametrize("sign", SIGNS)
def test_a_sign_of_life_refuses_the_whole_sweep_until_it_begins_again(marked, sign, mode):
    SIGNS[sign](marked)

    with pytest.raises(Failure, match="begin again"):
        marked.sweep(mode=mode, leftovers=True)
    assert "begin again" in marked.sweep(leftovers=True).plan.warnings[0]
    assert marked.delete(DAY - 60, leftovers=True).problems and marked.deleted == []

    assert not marked.delete(leftovers=True).problems and {"a", "b"} <= set(marked.deleted)


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_sign_of_life_that_a_run_has_seen_counts_after_it_has_gone(marked, dry_run):
    marked.cloud.change("a", state=PowerState.RUNNING)
    writes = len(marked.cloud.changes)
    with pytest.raises(Failure, match=r"was started since it was marked \(a\)"):
        marked.build(mode=Mode.DELETE, dry_run=dry_run).plan()
    marked.cloud.change("a", state=PowerState.STOPPED)

    if dry_run:
        assert len(marked.cloud.changes) == writes
    else:
        with pytest.raises(Failure, match="showed a sign of life to an earlier run"):
            marked.delete()
        marked.sweep(mode=Mode.UNDO)
        assert marked.changed("start") == ["a", "b"]


def test_beginning_again_also_voids_the_marks_that_it_does_not_renew(marked):
    start_and_stop(marked)
    marked.sweep()

    marked.delete(leftovers=True)

    assert marked.deleted == ["a", "b"] and SWEEP_TAG in marked.cloud.resources["nic"].tags


@pytest.mark.parametrize(
    "event",
    [
        lambda a: a.cloud.remove("data"),
        lambda a: a.cloud.remove("address"),
        lambda a: a.cloud.remove("nic"),
        lambda a: a.cloud.add("vm", "another", "web"),
        lambda a: a.add("nic", "scaled", owner="the load balancer service", created=None),
        lambda a: a.add("snapshot", "nightly", owner="a backup tool", created=a.clock.now()),
    ],
)
def test_what_goes_or_comes_by_itself_is_no_sign_of_life(marked, event):
    event(marked)

    assert not marked.delete(leftovers=True).problems and marked.deleted[:2] == ["a", "b"]


def test_a_cluster_that_has_replaced_every_stopped_vm_is_not_deleted(account):
    account.sweep()
    for name in "ab":
        account.cloud.remove(name)
    account.add("vm", "new")

    assert account.delete().problems and account.deleted == []


def test_what_cannot_carry_a_mark_goes_with_the_marked_if_it_is_known_to_be_older(account):
    account.add("nic", "older", taggable=False), account.add("nic", "undated", taggable=False, created=None)
    account.cloud.add("nic", "part", taggable=False), account.cloud.attach("part", "a", part=True)
    account.sweep(leftovers=True)
    assert account.delete(60, leftovers=True).problems and account.deleted == []

    result = account.delete(leftovers=True)

    assert list(account.cloud.resources) == ["undated"] and "--now deletes it" in reasons(result)["undated"]
    assert "--now deletes its 1 NIC" in account.sweep(leftovers=True).problems[0].message
    assert not account.now(leftovers=True).problems and not account.cloud.resources


def test_leftovers_beside_another_managers_running_vm_take_now(account):
    for name in "ab":
        account.cloud.change(name, owner="a scaling group")
    account.add("nic", "loose")

    assert "a still runs" in reasons(account.sweep(leftovers=True))["loose"]
    assert not account.cloud.changes

    account.now(leftovers=True)
    assert account.deleted == ["loose"]


def test_a_vm_that_cannot_be_stopped_is_deleted_only_with_now(account):
    account.cloud.fail("stop_resource", UnstoppableError("it is a Spot VM"), id="b", times=None)

    assert "Only --now deletes it" in account.sweep().failed["b"]
    account.delete()
    assert account.deleted == ["a"]
    account.now()
    assert account.deleted == ["a", "b"]


@pytest.mark.parametrize("garden", [False, True])
def test_the_volumes_of_a_shoot_without_vms_take_a_garden_cluster_or_now(garden):
    account = Account("shoot--dev--asleep")
    account.add("disk", "volume"), account.add("ip", "address"), account.add("load-balancer", "balancer")
    if garden:
        account.seed.install(SHOOTS)

    account.sweep(**EVERYTHING)
    assert (sorted(account.changed("tag")), account.deleted) == (["address", "balancer", "volume"], [])
    account.delete(**EVERYTHING)

    assert list(account.cloud.resources) == ([] if garden else ["volume"])
    assert not account.now(**EVERYTHING).problems and not account.cloud.resources


def test_undo_reverses_exactly_what_the_sweep_did_even_if_the_cluster_is_alive(account):
    account.add("vm", "off", state=PowerState.STOPPED), account.add("disk", "volume")
    before = account.cloud.resources
    account.sweep(**EVERYTHING)
    copy = account.add("vm", "copy", state=PowerState.STOPPED, tags=account.cloud.resources["a"].tags)
    account.seed.add_machine("a", provider_id="fake:///a")
    account.cloud.unreachable.add("south")

    result = account.sweep(mode=Mode.UNDO)

    assert account.cloud.resources == {**before, "copy": copy}
    assert ["south" in each.object for each in result.problems] == [True]


def test_undo_keeps_the_mark_of_a_vm_whose_start_was_accepted_and_then_failed(account, monkeypatch):
    account.sweep()
    start = account.cloud.start_resource
    with monkeypatch.context() as patch:
        patch.setattr(account.cloud, "start_resource", lambda vm: start(vm) if vm.id == "a" else None)
        result = account.sweep(mode=Mode.UNDO)

    assert (result.done, account.changed("untag")) == ({"a"}, ["a"])
    assert "1 VM not started (b)" in result.problems[0].message
    assert not account.sweep(mode=Mode.UNDO).problems and account.changed("start") == ["a", "b"]


def test_nothing_that_appears_while_the_question_waits_is_deleted(account):
    job = account.build(mode=Mode.NOW, leftovers=True)
    job.plan()
    account.add("nic", "unseen")

    with pytest.raises(Failure, match="has changed since it was shown"):
        job.carry_out()
    assert not account.cloud.changes


@pytest.mark.parametrize(
    ("event", "deleted"),
    [
        (lambda a: add_keep(a.seed, "fake", "b", ""), ["a", "loose"]),
        (lambda a: a.seed.add_machine("b"), ["a"]),
        (lambda a: a.add("vm", "replacement"), ["a", "b"]),
        (lambda a: a.add("disk", "claimed"), ["a", "b"]),
    ],
    ids=["keep", "Machine", "new VM", "new disk"],
)
def test_what_happens_during_a_long_sweep_still_counts(account, event, deleted):
    def during_the_last_look(member, about):
        if (member, about.get("id")) == ("delete_resource", "b"):
            event(account)
            account.clock.advance(15)

    account.add("nic", "loose", attached_to=("a",))
    account.cloud.on_call(during_the_last_look)

    assert account.now(leftovers=True).problems
    assert account.deleted == deleted


def test_a_vm_that_is_started_during_the_deletion_ends_it_and_voids_the_marks(account):
    def start(member, about):
        if member == "delete_resource":
            account.cloud.change("b", state=PowerState.RUNNING)

    account.add("disk", "volume", attached_to=("a",))
    account.sweep(**EVERYTHING)
    account.cloud.on_call(start)

    assert "started during the sweep (b)" in account.delete(**EVERYTHING).problems[-1].message
    account.cloud.change("b", state=PowerState.STOPPED)
    with pytest.raises(Failure, match="sign of life"):
        account.delete(**EVERYTHING)
    assert account.deleted == ["a"]


def test_what_blocks_a_deletion_is_named(account):
    account.add("nic", "nic"), account.cloud.add("vm", "foreign")
    account.cloud.on_call(lambda _, about: about.get("id") == "a" and account.cloud.attach("nic", "foreign"))
    account.cloud.fail("delete_resource", InUseError("something still uses it"), id="nic", times=None)

    result = account.now(leftovers=True)

    assert result.problems[0].message.endswith("It is used by foreign") and account.deleted == ["a", "b"]


def test_an_interruption_says_what_was_stopped_and_lets_nothing_more_begin(account):
    add_worker(account.cloud, "c", "old")
    account.cloud.change("c", created=LONG_AGO)
    account.cloud.fail("stop_resource", KeyboardInterrupt(), id="b")

    result = account.sweep()

    assert result.interrupted and "it has stopped a" in result.problems[0].message
    assert "it may have stopped b" in result.problems[0].message
    assert not account.sweep().problems and sorted(account.changed("stop")) == ["a", "b", "c"]


def refuse_stops(account):
    for name in "ab":
        account.cloud.fail("stop_resource", UnstoppableError("it has an ephemeral disk"), id=name)


RUNNING_ON = {
    "unstoppable": refuse_stops,
    "control plane": lambda a: [a.cloud.change(name, role=Role.CONTROL_PLANE) for name in "ab"],
    "kept": lambda a: [a.cloud.change(name, tags={KEEP_TAG: ""}) for name in "ab"],
    "long stopped": lambda a: [
        a.cloud.change("a", owner="a scaling group"),
        a.cloud.change("b", state=PowerState.STOPPED),
    ],
}


@pytest.mark.parametrize("cause", RUNNING_ON)
def test_a_cluster_that_runs_on_with_no_vm_stopped_loses_nothing_without_now(account, cause):
    RUNNING_ON[cause](account)
    account.add("disk", "data"), account.add("ip", "address"), account.add("load-balancer", "balancer")
    flags = {"leftovers": True, "include": {"volumes", "addresses"}}
    account.sweep(**flags)

    result = account.delete(**flags)

    assert set(account.deleted) <= {"b"} and "a still runs" in reasons(result)["data"]
    account.now(**flags)
    assert {"data", "address", "balancer"} <= set(account.deleted)


def test_a_bastion_that_runs_on_holds_back_no_leftover():
    account = Account()
    account.add("vm", "bastion", role=Role.BASTION), account.add("nic", "loose")
    account.sweep(leftovers=True)

    assert not account.delete(leftovers=True).problems and account.deleted == ["loose"]


@pytest.mark.parametrize(("minutes", "is_alive"), [(3, False), (60, True)])
def test_a_stop_that_the_first_step_did_not_see_end_counts_only_if_it_is_late(account, minutes, is_alive):
    account.sweep()
    account.cloud.change("a", stopped=account.clock.now() + timedelta(minutes=minutes))

    if is_alive:
        with pytest.raises(Failure, match="was started"):
            account.delete()
    else:
        assert not account.delete().problems and account.deleted == ["a", "b"]


def test_an_old_start_that_the_cloud_shows_only_for_a_stopped_vm_is_no_sign_of_life(account):
    account.sweep()
    account.cloud.change("a", started=LONG_AGO)

    assert not account.delete().problems and account.deleted == ["a", "b"]


def test_a_spared_vm_whose_time_of_stopping_has_moved_is_a_sign_of_life(account):
    account.add("vm", "master", role=Role.CONTROL_PLANE, state=PowerState.STOPPED, stopped=LONG_AGO)
    account.sweep()
    account.cloud.change("master", stopped=account.clock.now())

    with pytest.raises(Failure, match="run a VM"):
        account.delete()


def test_a_stray_vm_that_was_stopped_already_does_not_show_that_a_shoot_is_not_hibernated():
    account = Account("shoot--dev--old")
    account.add("vm", "stray", state=PowerState.STOPPED), account.add("disk", "data")
    account.sweep(**EVERYTHING)

    assert "hibernated" in reasons(account.delete(**EVERYTHING))["data"] and account.deleted == ["stray"]
