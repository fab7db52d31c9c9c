"""What is particular to EC2 about stopping and locking. The contract covers the rest."""

from contextlib import suppress
from functools import partial

import pytest

from mcm.driver import (
    LOCK_MARK,
    Lock,
    PermissionDeniedError,
    PowerState,
    RefusedError,
    UnavailableError,
    UnstoppableError,
)
from tests.support.clouds.ec2 import REGION, action
from tests.support.clouds.ec2_drivers import TAGS, gardener_driver
from tests.support.clouds.ec2_xml import ec2_error
from tests.support.clouds.gce_drivers import under_control
from tests.support.clouds.server import Reply

LOGIN_PAGE = Reply(200, "<html><body>Sign in to the proxy</body></html>")


@pytest.fixture
def driver(ec2):
    return gardener_driver(ec2.secret)


@pytest.fixture
def launch(ec2, driver):
    def launch(**fields):
        instance = ec2.add_instance("worker", TAGS, **fields)
        return next(vm for vm in driver.list_vms() if vm.uid == instance.id)

    return launch


def listed_locks(driver):
    return list(driver.list_locks(list(driver.list_vms())).values())


def lock_state(ec2, vm):
    instance = ec2.instance(vm.uid)
    return instance.tags.get(LOCK_MARK, "").removesuffix(
        f"-{vm.uid}"
    ) or None, instance.termination_protection


def test_an_instance_cannot_be_started_until_it_has_stopped(ec2, driver, launch):
    ec2.state_on_stop = "stopping"
    vm = launch()
    driver.stop_vm(vm)
    driver.stop_vm(vm)
    assert [each.state for each in driver.list_vms()] == [PowerState.STOPPING]
    with pytest.raises(RefusedError, match="still stopping"):
        driver.start_vm(vm)

    ec2.update(vm.uid, state="stopped")
    driver.start_vm(vm)
    assert (ec2.instance(vm.uid).state, ec2.writes) == ("running", ["StopInstances", "StartInstances"])


@pytest.mark.parametrize(
    ("outcome", "message"), [("stopped", "stopped again"), ("pending", "still starting")]
)
def test_a_start_that_is_accepted_counts_only_once_the_instance_runs(
    ec2, driver, launch, monkeypatch, outcome, message
):
    ec2.state_on_start = "pending"
    vm = launch(state="stopped")
    monkeypatch.setattr("mcm_aws.stopping.sleep", lambda seconds: ec2.update(vm.uid, state=outcome))
    with pytest.raises(UnavailableError, match=message):
        driver.start_vm(vm)

    monkeypatch.setattr("mcm_aws.stopping.sleep", lambda seconds: ec2.update(vm.uid, state="running"))
    driver.start_vm(vm)
    assert ec2.instance(vm.uid).state == "running"


@pytest.mark.parametrize(
    ("fields", "kind", "message"),
    [
        ({"spot": "one-time"}, UnstoppableError, "Spot"),
        ({"root_device": "instance-store"}, UnstoppableError, "UnsupportedOperation"),
        ({"type": "m5d.large"}, UnstoppableError, "erase its instance store"),
        ({"termination_protection": True}, RefusedError, "mcm did not set"),
        ({"stop_protection": True}, RefusedError, "stop or termination protection"),
        ({"state": "pending"}, RefusedError, "settled"),
    ],
)
def test_an_instance_that_cannot_be_stopped_runs_on(ec2, driver, launch, fields, kind, message):
    refused, stoppable = launch(**fields), launch(spot="persistent")
    with pytest.raises(RefusedError, match=message) as raised:
        driver.stop_vm(refused)
    driver.stop_vm(stoppable)

    assert raised.type is kind
    assert [vm.state for vm in driver.list_vms()] == [PowerState.RUNNING, PowerState.STOPPED]


def test_a_complete_lock_shows_in_the_listing_and_is_not_written_again(ec2, driver, launch):
    vm, _, spot = launch(), launch(), launch(spot="one-time")
    assert [driver.lock_vm(each) for each in (vm, vm, spot)] == [Lock.OURS, Lock.OURS, Lock.UNSUPPORTED]
    assert ec2.writes == ["CreateTags", "ModifyInstanceAttribute", "CreateTags"]

    ec2.requests.clear()
    assert listed_locks(driver) == [Lock.OURS, Lock.NONE, Lock.UNSUPPORTED]
    assert ec2.call_counts() == {"DescribeInstances": 1}


@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_lock_that_was_interrupted_is_incomplete_until_it_is_repaired(ec2, driver, launch, takes_effect):
    vm = launch()
    ec2.drop(when=action("ModifyInstanceAttribute"), takes_effect=takes_effect)
    with pytest.raises(UnavailableError):
        driver.lock_vm(vm)
    assert listed_locks(driver) == [Lock.INCOMPLETE]

    assert driver.lock_vm(vm) is Lock.OURS
    assert lock_state(ec2, vm) == ("locked", True)


def test_a_denied_lock_leaves_no_mark_that_could_claim_a_persons_later_lock(ec2, driver, launch):
    vm = launch()
    ec2.denied.add("ModifyInstanceAttribute")
    with pytest.raises(PermissionDeniedError, match="ec2:ModifyInstanceAttribute"):
        driver.lock_vm(vm)

    ec2.denied.clear()
    ec2.update(vm.uid, termination_protection=True)
    assert driver.lock_vm(vm) is Lock.FOREIGN
    driver.unlock_vm(vm)
    assert lock_state(ec2, vm) == (None, True)


def test_a_denied_lock_does_not_turn_an_inherited_mark_into_the_copys_own(ec2, driver):
    copy = ec2.add_instance("copy", TAGS | {LOCK_MARK: "locked"})
    ec2.denied.add("ModifyInstanceAttribute")
    with pytest.raises(PermissionDeniedError):
        driver.lock_vm(*driver.list_vms())
    assert LOCK_MARK not in ec2.instance(copy.id).tags


def test_an_instance_with_no_room_for_the_mark_is_not_locked(ec2, driver, launch):
    vm = launch()
    ec2.update(vm.uid, tags=vm.tags | {f"tag-{number}": "" for number in range(47)})
    with pytest.raises(RefusedError, match="50 tags"):
        driver.lock_vm(vm)
    assert lock_state(ec2, vm) == (None, False)


@pytest.mark.parametrize("call", ["DescribeInstanceAttribute", "CreateTags", "ModifyInstanceAttribute"])
def test_a_proxys_page_confirms_no_step_of_a_lock(ec2, driver, launch, call):
    vm = launch()
    ec2.fail(LOGIN_PAGE, when=action(call))
    with pytest.raises(UnavailableError):
        driver.lock_vm(vm)
    assert lock_state(ec2, vm) in [(None, False), ("pending", False)]


def test_the_mark_stays_until_the_lock_is_known_to_be_lifted(ec2, driver, launch):
    vm = launch()
    driver.lock_vm(vm)
    ec2.fail(LOGIN_PAGE, when=action("ModifyInstanceAttribute"))
    with pytest.raises(UnavailableError):
        driver.unlock_vm(vm)
    assert lock_state(ec2, vm) == ("locked", True)

    driver.unlock_vm(vm)
    assert lock_state(ec2, vm) == (None, False)


def test_a_deletion_lifts_our_lock_and_not_a_persons(ec2, driver, launch):
    ours, theirs = launch(), launch(termination_protection=True)
    driver.lock_vm(ours)

    with pytest.raises(RefusedError, match="termination protection"):
        driver.delete_vm(theirs)
    driver.delete_vm(ours)

    assert (ec2.terminated, lock_state(ec2, theirs)) == ([ours.uid], (None, True))


@pytest.mark.parametrize("call", ["ModifyInstanceAttribute", "TerminateInstances"])
@pytest.mark.parametrize("by_sweep", [False, True])
def test_a_deletion_that_fails_after_lifting_the_lock_sets_it_again(ec2, driver, launch, call, by_sweep):
    vm, inventory = launch(), driver.inventory()
    driver.lock_vm(vm)
    listed = [each for kind in ("vm", "disk", "nic") for each in inventory.list_resources(kind, REGION)]
    delete = (
        partial(inventory.delete_resource, listed[0], listed[1:])
        if by_sweep
        else partial(driver.delete_vm, vm)
    )
    ec2.fail(ec2_error(500, "InternalError"), when=action(call), takes_effect=call != "TerminateInstances")
    with pytest.raises(UnavailableError):
        delete()
    assert lock_state(ec2, vm) == ("locked", True)

    delete()
    assert ec2.terminated == [vm.uid]


def test_a_lock_that_cannot_be_set_again_shows_as_incomplete(ec2, driver, launch):
    vm = launch()
    driver.lock_vm(vm)
    ec2.drop(when=action("TerminateInstances"))
    ec2.drop(when=action("ModifyInstanceAttribute"), skip=1)
    with pytest.raises(UnavailableError):
        driver.delete_vm(vm)
    assert listed_locks(driver) == [Lock.INCOMPLETE]


@pytest.mark.parametrize("mark", ["locked", "pending", "locked-i-0000000000000dead"])
@pytest.mark.parametrize("parts_have", ["all its tags", "no tags", "a CNI's tags", "their originals' tags"])
def test_a_copy_that_inherited_the_mark_keeps_a_persons_protection(ec2, driver, launch, mark, parts_have):
    original = TAGS | {"Name": "worker"}
    tags = original | {LOCK_MARK: mark}
    if parts_have == "their originals' tags":
        tags |= {"aws:backup:source-resource": "i-0000000000000dead"}
    at_launch = {"all its tags": tags, "no tags": {}, "a CNI's tags": TAGS}.get(parts_have, original)
    ec2.update(ec2.add_instance(None, at_launch, termination_protection=True).id, tags=tags)
    [copy] = driver.list_vms()

    assert driver.lock_vm(copy) is Lock.FOREIGN
    with suppress(RefusedError):
        driver.unlock_vm(copy)
    for change in (driver.stop_vm, driver.delete_vm):
        with pytest.raises(RefusedError):
            change(copy)
    assert ec2.writes == []

    ec2.update(copy.uid, termination_protection=False, tags=original | {LOCK_MARK: mark})
    driver.delete_vm(copy)
    assert ec2.terminated == [copy.uid]


@pytest.mark.parametrize(("mark", "listed"), [("locked", Lock.OURS), ("pending", Lock.INCOMPLETE)])
def test_a_lock_of_the_last_release_is_still_ours(ec2, driver, launch, mark, listed):
    relocked, unlocked, deleted = vms = [launch() for _ in range(3)]
    for vm in vms:
        ec2.update(vm.uid, tags=vm.tags | {LOCK_MARK: mark}, termination_protection=True)
    assert listed_locks(driver) == [listed] * 3

    assert driver.lock_vm(relocked) is Lock.OURS
    driver.unlock_vm(unlocked)
    driver.delete_vm(deleted)

    assert ec2.instance(relocked.uid).tags[LOCK_MARK] == f"locked-{relocked.uid}"
    assert (lock_state(ec2, unlocked), ec2.terminated) == ((None, False), [deleted.uid])


def test_a_deletion_that_is_called_off_after_lifting_the_lock_sets_it_again(ec2, driver, launch):
    vm = launch()
    driver.lock_vm(vm)

    def refusal():
        return "" if ec2.instance(vm.uid).termination_protection else "a person has kept it"

    with pytest.raises(RefusedError, match="has kept it"):
        under_control(driver.delete_vm, vm, refusal=refusal)
    assert lock_state(ec2, vm) == ("locked", True)

    driver.delete_vm(vm)
    assert ec2.terminated == [vm.uid]
