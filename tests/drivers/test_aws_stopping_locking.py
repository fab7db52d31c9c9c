"""What is particular to EC2 about stopping and locking. The contract covers the rest."""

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
from tests.support.clouds.ec2 import action
from tests.support.clouds.ec2_drivers import TAGS, gardener_driver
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
    return instance.tags.get(LOCK_MARK), instance.termination_protection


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


def test_a_deletion_that_fails_after_the_unlock_shows_the_instance_as_unlocked(ec2, driver, launch):
    vm = launch()
    driver.lock_vm(vm)
    ec2.denied.add("TerminateInstances")
    with pytest.raises(PermissionDeniedError):
        driver.delete_vm(vm)
    assert listed_locks(driver) == [Lock.NONE]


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
