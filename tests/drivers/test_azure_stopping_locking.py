import pytest

from mcm.driver import (
    KEEP_TAG,
    LOCK_MARK,
    Lock,
    PermissionDeniedError,
    PowerState,
    RefusedError,
    UnstoppableError,
)
from tests.support.clouds.arm_drivers import arm_fixture, gardener, listed  # noqa: F401
from tests.support.clouds.arm_locks import LOCKS
from tests.support.clouds.arm_resources import DISKS, NICS, VMS

READ = {f"{each}/read" for each in (VMS, NICS, DISKS)}
DELETE = {f"{each}/delete" for each in (VMS, NICS, DISKS)}
PERSONS_LOCKS = {
    "VM": lambda arm: arm.lock(VMS, "m"),
    "group": lambda arm: arm.lock(),
    "subscription": lambda arm: arm.lock(group=None),
    "group, with our name": lambda arm: arm.lock(called=LOCK_MARK),
    "VM, with our name and another level": lambda arm: arm.lock(VMS, "m", called=LOCK_MARK, level="ReadOnly"),
}


@pytest.fixture
def driver(arm):
    arm.add_machine("m")
    return gardener(arm)


@pytest.fixture
def vm(driver):
    return listed(driver)["m"]


@pytest.mark.parametrize("power", ["running", "stopped"])
def test_deallocates_and_starts_a_vm_with_the_documented_role(arm, driver, vm, power):
    arm.actions = READ | {f"{VMS}/deallocate/action", f"{VMS}/start/action", f"{LOCKS}/read"}
    arm.set_power("m", power)

    driver.stop_vm(vm)
    driver.stop_vm(vm)
    assert (arm.power("m"), listed(driver)["m"].state) == ("deallocated", PowerState.STOPPED)
    driver.start_vm(vm)
    driver.start_vm(vm)

    assert (arm.power("m"), listed(driver)["m"].state) == ("running", PowerState.RUNNING)
    assert arm.calls[f"{VMS}/deallocate/action"] == arm.calls[f"{VMS}/start/action"] == 1


def test_a_vm_that_is_being_deallocated_is_not_listed_as_running_and_cannot_be_started(arm, driver, vm):
    arm.operation_seconds = 3600
    driver.stop_vm(vm)

    assert listed(driver)["m"].state is PowerState.UNKNOWN
    with pytest.raises(RefusedError, match="still being deallocated"):
        driver.start_vm(vm)


def test_a_vm_with_an_ephemeral_disk_and_bare_parts_cannot_be_stopped(arm, driver):
    arm.add_machine("ephemeral", ephemeral=True)
    arm.add_nic("failed-nic")
    vms = listed(driver)

    for name in ("ephemeral", "failed"):
        with pytest.raises(UnstoppableError):
            driver.stop_vm(vms[name])
    driver.stop_vm(vms["m"])

    assert (arm.power("ephemeral"), arm.power("m")) == ("running", "deallocated")


def test_a_keep_tag_on_a_disk_refuses_the_stop(arm, driver, vm):
    with arm.edit(DISKS, "m-os-disk") as disk:
        disk["tags"][KEEP_TAG] = ""

    with pytest.raises(RefusedError, match="keep tag"):
        driver.stop_vm(vm)
    assert arm.power("m") == "running"


def test_does_not_stop_a_vm_whose_locks_it_cannot_read(arm, driver, vm):
    arm.denied = {f"{LOCKS}/read"}

    with pytest.raises(PermissionDeniedError, match=f"grant {LOCKS}/read"):
        driver.stop_vm(vm)
    assert arm.power("m") == "running"


def test_touches_no_vm_that_was_re_created_under_the_name(arm, driver, vm):
    arm.remove(VMS, "m")
    arm.add_machine("m")

    driver.stop_vm(vm)
    assert driver.lock_vm(vm) is Lock.NONE
    assert (arm.power("m"), arm.lock_names("m")) == ("running", [])
    arm.lock(VMS, "m", called=LOCK_MARK)
    driver.unlock_vm(vm)
    assert arm.lock_names("m") == [LOCK_MARK]
    with pytest.raises(RefusedError, match="deleted"):
        driver.start_vm(vm)


def test_locks_once_and_unlocks_with_the_documented_role(arm, driver, vm):
    arm.actions = READ | {f"{LOCKS}/{verb}" for verb in ("read", "write", "delete")}

    assert [driver.lock_vm(vm), driver.lock_vm(vm)] == [Lock.OURS, Lock.OURS]
    assert list(arm.locks.values()) == ["CanNotDelete"]
    assert not listed(driver)["m"].protected
    driver.unlock_vm(vm)
    driver.unlock_vm(vm)

    assert arm.locks == {}
    assert arm.calls[f"{LOCKS}/write"] == arm.calls[f"{LOCKS}/delete"] == 1


def test_a_keep_tag_on_a_part_holds_the_lock_even_after_the_listing(arm, driver, vm):
    driver.lock_vm(vm)
    arm.add_disk("m-os-disk", {KEEP_TAG: ""})

    with pytest.raises(RefusedError, match="keep tag"):
        driver.unlock_vm(vm)
    assert list(arm.locks.values()) == ["CanNotDelete"]

    driver.unlock_vm(listed(driver)["m"])
    assert arm.locks == {}


def test_lists_the_locks_of_all_vms_in_one_listing(arm, driver):
    for name in ("m-2", "both", "person", "disk"):
        arm.add_machine(name)
    arm.add_nic("failed-nic")
    for name in ("m", "both"):
        arm.lock(VMS, name, called=LOCK_MARK)
    for resource_type, name in [(VMS, "both"), (VMS, "person"), (DISKS, "disk-os-disk")]:
        arm.lock(resource_type, name)
    arm.lock(group="other")
    vms = listed(driver)
    arm.calls.clear()

    locks = driver.list_locks(list(vms.values()))

    assert {name: locks[vm.provider_id] for name, vm in vms.items()} == {
        "m": Lock.OURS,
        "both": Lock.OURS,
        "person": Lock.FOREIGN,
        "m-2": Lock.NONE,
        "disk": Lock.NONE,
        "failed": Lock.UNSUPPORTED,
    }
    assert arm.calls == {f"{LOCKS}/read": 2}  # five locks, in pages of three


@pytest.mark.parametrize("where", PERSONS_LOCKS)
def test_never_adopts_lifts_or_overrides_a_persons_lock(arm, driver, vm, where):
    PERSONS_LOCKS[where](arm)
    before = dict(arm.locks)

    assert driver.list_locks([vm]) == {vm.provider_id: Lock.FOREIGN}
    assert driver.lock_vm(vm) is Lock.FOREIGN
    driver.unlock_vm(vm)
    for action in (driver.stop_vm, driver.delete_vm):
        with pytest.raises(RefusedError, match="remove the lock"):
            action(vm)
    assert (arm.locks, arm.power("m")) == (before, "running")

    arm.locks.clear()
    driver.delete_vm(vm)
    assert arm.names() == []


def test_our_lock_hinders_neither_a_stop_nor_our_deletion(arm, driver, vm):
    driver.lock_vm(vm)

    driver.stop_vm(vm)
    assert (arm.power("m"), arm.lock_names("m")) == ("deallocated", [LOCK_MARK])
    driver.delete_vm(vm)

    assert (arm.names(), arm.locks) == ([], {})


def test_our_lock_stays_when_a_persons_lock_refuses_the_deletion(arm, driver, vm):
    driver.lock_vm(vm)
    arm.lock()

    with pytest.raises(RefusedError, match="ScopeLocked"):
        driver.delete_vm(vm)
    assert arm.lock_names("m") == [LOCK_MARK]


def test_a_role_without_lock_permissions_deletes_all_but_locked_vms(arm, driver):
    arm.add_machine("plain")
    arm.lock(VMS, "m", called=LOCK_MARK)
    arm.actions = READ | DELETE
    vms = listed(driver)

    driver.delete_vm(vms["plain"])
    assert not [action for action in arm.calls if action.startswith(LOCKS)]
    with pytest.raises(RefusedError, match="ScopeLocked"):
        driver.delete_vm(vms["m"])

    assert arm.vm_names() == ["m"]


def test_a_missing_lock_permission_is_named(arm, driver, vm):
    arm.denied = {f"{LOCKS}/write"}

    with pytest.raises(PermissionDeniedError, match=f"cannot lock VM m: .*grant {LOCKS}/write"):
        driver.lock_vm(vm)
