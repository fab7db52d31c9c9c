"""The part of DriverContract for a LockingDriver."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pytest

from mcm.driver import Driver, Lock, LockingDriver, PowerState, Protection, RefusedError, StoppingDriver
from mcm.testing.contract.base import (
    SUFFIX,
    AddVM,
    ContractBase,
    call_unconfirmed,
    expect_names,
    expect_refusal,
    find_vm,
    get_fixture,
)


class LockingContract(ContractBase):
    def test_locks_and_unlocks_only_the_vm_it_is_given(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        ours, other = add_vm("worker-1"), add_vm("worker-10")
        vm = find_vm(driver, ours)
        for _ in range(2):
            assert locking.lock_vm(vm) == Lock.OURS, "lock_vm must return OURS once the VM has our lock"
        assert is_locked(ours), "lock_vm returned OURS without setting the cloud's lock"
        assert not is_locked(other), "lock_vm locked another VM too"
        _expect_locks(driver, {ours: Lock.OURS, other: Lock.NONE})

        locking.lock_vm(find_vm(driver, other))
        vm = find_vm(driver, ours)
        for _ in range(2):
            locking.unlock_vm(vm)
        assert not is_locked(ours), "unlock_vm did not lift the cloud's lock"
        assert is_locked(other), "unlock_vm unlocked another VM too"
        _expect_locks(driver, {ours: Lock.NONE, other: Lock.OURS})

    def test_its_own_lock_hinders_neither_a_stop_nor_a_deletion(self, driver: Driver, add_vm: AddVM) -> None:
        locking = _locking(driver)
        provider_id = add_vm("leaked")
        locking.lock_vm(find_vm(driver, provider_id))
        vm = find_vm(driver, provider_id)
        assert not vm.protected, (
            "mcm's own lock made the VM `protected`; tell it from a person's by LOCK_MARK"
        )
        if isinstance(driver, StoppingDriver):
            driver.stop_vm(vm)
            vm = find_vm(driver, provider_id)
            assert vm.state != PowerState.RUNNING, "stop_vm left a locked VM running"
            _expect_locks(driver, {provider_id: Lock.OURS})
        try:
            driver.delete_vm(vm)
        except RefusedError as error:
            pytest.fail(f"delete_vm must lift mcm's own lock, but refused: {error}")
        expect_names(driver, [])

    def test_a_refused_deletion_leaves_the_lock(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        kept, reprieved = add_vm("kept", keep=True), add_vm("reprieved")
        for each in (kept, reprieved):
            assert locking.lock_vm(find_vm(driver, each)) == Lock.OURS, f"lock_vm did not lock {each}"
        stale = replace(find_vm(driver, kept), protected=False)
        expect_refusal(driver.delete_vm, stale, "delete_vm did not refuse a locked VM with the keep tag")
        call_unconfirmed(driver.delete_vm, find_vm(driver, reprieved))
        assert is_locked(kept) and is_locked(reprieved), (
            "delete_vm must lift the lock only after the last look and confirm_deletion()"
        )

    def test_asks_before_it_unlocks(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        provider_id = add_vm("reprieved")
        locking.lock_vm(find_vm(driver, provider_id))
        call_unconfirmed(locking.unlock_vm, find_vm(driver, provider_id))
        assert is_locked(provider_id), "unlock_vm must call confirm_deletion() before it lifts the lock"
        _expect_locks(driver, {provider_id: Lock.OURS})

    def test_does_not_unlock_a_vm_tagged_to_keep_since_it_was_listed(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        provider_id = add_vm("kept", keep=True)
        locking.lock_vm(find_vm(driver, provider_id))
        vm = find_vm(driver, provider_id)
        stale = replace(vm, protected=False, protection=Protection.UNSPECIFIED, tags={})
        advice = "read the VM again and call check_unlock"
        expect_refusal(locking.unlock_vm, stale, f"unlock_vm did not refuse a newly kept VM; {advice}")
        assert is_locked(provider_id), f"unlock_vm unlocked a newly kept VM; {advice} first"
        locking.unlock_vm(vm)
        assert not is_locked(provider_id), "unlock_vm must unlock a VM that was listed with the keep tag"

    def test_never_adopts_or_lifts_a_persons_lock(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        provider_id = add_vm("precious")
        vm = find_vm(driver, provider_id)
        get_fixture(request, "set_cloud_lock", driver)(provider_id, True)

        assert locking.lock_vm(vm) == Lock.FOREIGN, (
            "lock_vm must read the lock first, and return FOREIGN for one without LOCK_MARK"
        )
        # NONE is right where a listing shows only the mark.
        assert _list_lock(driver, provider_id) in (Lock.FOREIGN, Lock.NONE), "lock_vm marked a person's lock"
        locking.unlock_vm(vm)
        assert is_locked(provider_id), "unlock_vm lifted a person's lock; lift only one that has LOCK_MARK"
        expect_refusal(
            driver.delete_vm, vm, "delete_vm must raise RefusedError for a VM with a person's lock"
        )
        assert is_locked(provider_id), "delete_vm lifted a person's lock; lift only one that has LOCK_MARK"

    def test_repairs_a_lock_that_was_lifted(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        provider_id = add_vm("drifted")
        locking.lock_vm(find_vm(driver, provider_id))
        vm = find_vm(driver, provider_id)
        get_fixture(request, "set_cloud_lock", driver)(provider_id, False)
        assert locking.lock_vm(vm) == Lock.OURS and is_locked(provider_id), (
            "lock_vm did not restore a lifted lock; read the cloud's lock, and do not rely on the mark"
        )

    def test_locks_no_vm_that_is_gone_or_has_left_the_cluster(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        adopted = add_vm("adopted")
        stale, gone = find_vm(driver, adopted), find_vm(driver, add_vm("gone"))
        driver.delete_vm(gone)
        assert locking.lock_vm(gone) == Lock.NONE, "lock_vm must return NONE for a VM that is gone"
        locking.unlock_vm(gone)
        get_fixture(request, "retag_vm", driver)(adopted, SUFFIX)
        assert locking.lock_vm(stale) == Lock.NONE and not is_locked(adopted), (
            "lock_vm locked another cluster's VM; read the VM again, and return NONE if it has left the scope"
        )

    def test_neither_locks_nor_unlocks_a_later_vm_of_the_same_name(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        locking, is_locked = _locking(driver), get_fixture(request, "is_locked", driver)
        old = find_vm(driver, add_vm("again"))
        driver.delete_vm(old)
        new = add_vm("again")
        locking.lock_vm(old)
        assert not is_locked(new), "lock_vm locked a later VM of the same name; compare `uid` first"
        locking.lock_vm(find_vm(driver, new))
        for name, call in (("unlock_vm", locking.unlock_vm), ("delete_vm", driver.delete_vm)):
            with suppress(RefusedError):
                call(old)
            assert is_locked(new), f"{name} unlocked a later VM of the same name; compare `uid` first"

    def test_a_failed_lock_or_unlock_raises(
        self, driver: Driver, add_vm: AddVM, break_cloud: Callable[[], object]
    ) -> None:
        locking = _locking(driver)
        provider_id = add_vm("locked")
        locking.lock_vm(find_vm(driver, provider_id))
        locked, unlocked = find_vm(driver, provider_id), find_vm(driver, add_vm("unlocked"))
        break_cloud()
        self._check_fails(lambda: locking.lock_vm(unlocked), "lock_vm")
        self._check_fails(lambda: locking.unlock_vm(locked), "unlock_vm")


def _locking(driver: Driver) -> LockingDriver:
    if isinstance(driver, LockingDriver):
        return driver
    pytest.skip("the driver is not a LockingDriver")


def _list_lock(driver: Driver, provider_id: str) -> Lock | None:
    vm = find_vm(driver, provider_id)
    return _locking(driver).list_locks([vm]).get(vm.provider_id)


def _expect_locks(driver: Driver, expected: dict[str, Lock]) -> None:
    vms = {provider_id: find_vm(driver, provider_id) for provider_id in expected}
    locks = _locking(driver).list_locks(list(vms.values()))
    listed = {provider_id: locks.get(vm.provider_id) for provider_id, vm in vms.items()}
    assert listed == expected, f"list_locks gave {listed}, but the locks are {expected}"
