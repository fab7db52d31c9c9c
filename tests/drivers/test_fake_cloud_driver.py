import functools
from types import MappingProxyType

import pytest

from mcm.driver import (
    KEEP_TAG,
    LocatedDriver,
    Location,
    Lock,
    LockingDriver,
    PermissionDeniedError,
    PowerState,
    Protection,
    RefusedError,
    StoppingDriver,
    UnavailableError,
    UnstoppableError,
)
from mcm.testing import DriverContract, FakeCloudDriver, FakeDriver

ID = "fake:///1"


@pytest.fixture
def driver():
    return FakeCloudDriver()


@pytest.fixture
def vm(driver):
    return driver.add_machine(ID, "worker")


def state(driver):
    (vm,) = driver.list_vms()
    return vm.state


class TestContract(DriverContract):
    @pytest.fixture
    def driver(self):
        return FakeCloudDriver("account ours")

    @pytest.fixture
    def neighbour_driver(self):
        return functools.cache(lambda suffix: FakeCloudDriver(f"account ours{suffix}"))

    @pytest.fixture
    def add_vm(self, driver):
        def add(name, *, foreign=False, stopped=False, keep=False):
            state = PowerState.STOPPED if stopped else PowerState.RUNNING
            tags = MappingProxyType({KEEP_TAG: ""} if keep else {})
            vm = driver.add_machine(f"fake:///{name}", name, protected=keep, tags=tags, state=state)
            driver.set_in_scope(vm.provider_id, not foreign)
            return vm.provider_id

        return add

    @pytest.fixture
    def retag_vm(self, driver, neighbour_driver):
        def retag(provider_id, suffix):
            driver.set_in_scope(provider_id, not suffix)
            neighbour_driver(suffix).add_machine(provider_id, driver.vm_id(provider_id))

        return retag

    @pytest.fixture
    def break_cloud(self, driver):
        def deny():
            for call in ("list", "delete", "stop", "start", "lock", "unlock"):
                getattr(driver, f"fail_{call}")(PermissionDeniedError("denied"), times=None)

        return deny

    @pytest.fixture
    def is_locked(self, driver):
        return lambda provider_id: driver.lock_of(provider_id) in (Lock.OURS, Lock.FOREIGN)

    @pytest.fixture
    def set_cloud_lock(self, driver):
        return lambda provider_id, locked: driver.set_lock(
            provider_id, Lock.FOREIGN if locked else Lock.INCOMPLETE
        )


@pytest.mark.parametrize("protocol", [LocatedDriver, StoppingDriver, LockingDriver])
def test_only_the_cloud_driver_has_the_optional_protocols(driver, protocol):
    assert isinstance(driver, protocol)
    assert not isinstance(FakeDriver(), protocol)


def test_the_location_comes_from_the_scope_unless_it_is_given():
    assert FakeCloudDriver("account prod").location == Location(account="account", cluster="prod")
    assert FakeCloudDriver(location=Location(account="a", region="r")).location.region == "r"


def test_records_only_the_calls_that_changed_a_vm(driver, vm):
    for call in (driver.stop_vm, driver.start_vm, driver.lock_vm, driver.unlock_vm):
        call(vm)
        call(vm)
    driver.set_state(ID, PowerState.STOPPED)
    driver.set_lock(ID, Lock.OURS)
    assert driver.stopped == driver.started == driver.locked == driver.unlocked == (vm,)
    assert state(driver) is PowerState.STOPPED


def test_a_vm_that_is_still_stopping_cannot_be_started(driver, vm):
    driver.set_state(ID, PowerState.STOPPING)
    with pytest.raises(RefusedError, match="still stopping"):
        driver.start_vm(vm)


def test_an_unstoppable_vm_goes_on_running_and_can_be_deleted(driver, vm):
    driver.make_unstoppable(ID)
    with pytest.raises(UnstoppableError):
        driver.stop_vm(vm)
    assert state(driver) is PowerState.RUNNING
    driver.delete_vm(vm)
    assert driver.deleted == (vm,)


@pytest.mark.parametrize(
    ("before", "after"),
    [(Lock.INCOMPLETE, Lock.OURS), (Lock.FOREIGN, Lock.FOREIGN), (Lock.UNSUPPORTED, Lock.UNSUPPORTED)],
)
def test_locking_completes_only_our_own_lock(driver, vm, before, after):
    driver.set_lock(ID, before)
    assert driver.list_locks([vm]) == {ID: before}
    assert driver.lock_vm(vm) is driver.lock_of(ID) is after


@pytest.mark.parametrize("lock", Lock)
def test_any_lock_refuses_another_collector(driver, vm, lock):
    driver.set_lock(ID, lock)
    refused = lock in (Lock.OURS, Lock.FOREIGN)
    assert driver.try_delete(ID) is not refused
    assert (list(driver.list_vms()), driver.deleted) == ([vm] if refused else [], ())


def test_another_collector_ignores_the_keep_tag_but_not_deletion_protection(driver):
    driver.add_machine("fake:///1", "tagged", protected=True, protection=Protection.KEEP_TAG)
    driver.add_machine("fake:///2", "safe", protected=True, protection=Protection.DELETION_PROTECTION)
    assert [driver.try_delete(f"fake:///{number}") for number in (1, 2, 3)] == [True, False, False]


def test_a_changed_vm_retains_its_state_and_lock_and_a_re_created_one_does_not(driver, vm):
    driver.stop_vm(vm)
    driver.lock_vm(vm)
    driver.add_machine(ID, "renamed", uid=vm.uid)
    assert (state(driver), driver.lock_of(ID)) == (PowerState.STOPPED, Lock.OURS)
    driver.add_machine(ID, "worker")
    assert (state(driver), driver.lock_of(ID)) == (PowerState.RUNNING, Lock.NONE)


@pytest.mark.parametrize("takes_effect", [False, True])
@pytest.mark.parametrize(
    ("action", "record"),
    [("stop", "stopped"), ("start", "started"), ("lock", "locked"), ("unlock", "unlocked")],
)
def test_each_call_has_a_callback_and_can_fail(driver, vm, action, record, takes_effect):
    driver.set_state(ID, PowerState.STOPPED if action == "start" else PowerState.RUNNING)
    driver.set_lock(ID, Lock.INCOMPLETE)
    call, seen = getattr(driver, f"{action}_vm"), []
    getattr(driver, f"on_{action}")(seen.append)
    getattr(driver, f"fail_{action}")(UnavailableError("down"), provider_id=ID, takes_effect=takes_effect)

    with pytest.raises(UnavailableError):
        call(vm)
    assert getattr(driver, record) == ((vm,) if takes_effect else ())
    call(vm)
    assert (getattr(driver, record), seen) == ((vm,), [vm, vm])


def test_listing_locks_can_fail(driver, vm):
    driver.fail_list_locks(UnavailableError("down"), times=None)
    with pytest.raises(UnavailableError):
        driver.list_locks([vm])
    driver.clear_faults()
    assert driver.list_locks([vm]) == {ID: Lock.NONE}


def test_a_hook_names_a_vm_that_does_not_exist(driver):
    with pytest.raises(ValueError, match="there is no VM fake:///1"):
        driver.set_lock(ID, Lock.FOREIGN)
