"""What mcm relies on in a driver, as pytest tests for its author to inherit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Protocol

import pytest

from mcm.driver import VM, Driver, DriverError, RefusedError
from mcm.driver.calls import CallControl, current_call


class AddVM(Protocol):
    def __call__(
        self, name: str, *, foreign: bool = False, stopped: bool = False, keep: bool = False
    ) -> str: ...


class DriverContract:
    """Subclass this under a name that starts with `Test`, and give three fixtures:

    `driver`
        The driver, on a cloud that is empty at the start of each test.
    `add_vm(name, *, foreign=False, stopped=False, keep=False) -> provider ID`
        Puts a VM for the Machine `name` into that cloud. A `foreign` one belongs to another cluster;
        one to `keep` has `KEEP_TAG`.
    `break_cloud()`
        Makes every later call to the cloud fail. Pick a failure that is not retried, such as a 403.

    Set `page_size` and `secrets`, and override `spellings`, where they apply.
    """

    page_size: int = 10
    """The most VMs on one page of the test cloud's listings."""
    secrets: Sequence[str] = ()
    """The driver's credentials, which neither its scope nor its errors may show."""

    def spellings(self, provider_id: str) -> Iterable[str]:
        """Other ways to write this VM's provider ID, such as its Node's."""
        return ()

    def test_is_a_driver_with_a_steady_scope(self, driver: Driver) -> None:
        assert isinstance(driver, Driver), "it needs scope, list_vms, delete_vm and vm_id"
        scope = driver.scope
        assert scope.strip() and scope.isprintable(), f"the scope {scope!r} is not one readable line"
        list(driver.list_vms())
        assert driver.scope == scope, "the scope changed with use"

    def test_lists_nothing_in_an_empty_cloud(self, driver: Driver) -> None:
        _expect(driver, [])

    def test_describes_a_vm(self, driver: Driver, add_vm: AddVM) -> None:
        vm = _find(driver, add_vm("worker-a"))
        assert vm.machine_name == "worker-a", f"{vm} does not name its Machine"
        assert not (vm.protected or vm.owner or vm.deleting), f"{vm} could never be collected"
        assert vm.created is None or vm.created.utcoffset() is not None, "`created` has no time zone"
        assert isinstance(vm.node_names, tuple), "`node_names` is not a tuple"
        assert _find(driver, vm.provider_id) == vm, "an unchanged VM changed between listings"

    def test_lists_no_vm_of_another_cluster(self, driver: Driver, add_vm: AddVM) -> None:
        add_vm("ours")
        add_vm("theirs", foreign=True)
        _expect(driver, ["ours"])

    def test_lists_every_page(self, driver: Driver, add_vm: AddVM) -> None:
        _expect(driver, _fill(add_vm, 2 * self.page_size + 1))

    def test_lists_and_deletes_a_stopped_vm(self, driver: Driver, add_vm: AddVM) -> None:
        vm = _find(driver, add_vm("stopped", stopped=True))
        assert not vm.deleting, "a stopped VM is not being deleted"
        driver.delete_vm(vm)
        _expect(driver, [])

    def test_deletes_only_the_vm_it_is_given(self, driver: Driver, add_vm: AddVM) -> None:
        add_vm("worker-1-0")
        provider_id = add_vm("worker-1")
        add_vm("worker-10")
        driver.delete_vm(_find(driver, provider_id))
        _expect(driver, ["worker-1-0", "worker-10"])

    def test_deleting_again_succeeds(self, driver: Driver, add_vm: AddVM) -> None:
        vm = _find(driver, add_vm("leaked"))
        driver.delete_vm(vm)
        driver.delete_vm(vm)
        _expect(driver, [])

    def test_spares_a_later_vm_of_the_same_name(self, driver: Driver, add_vm: AddVM) -> None:
        old = _find(driver, add_vm("again"))
        driver.delete_vm(old)
        new = _find(driver, add_vm("again"))
        assert (driver.vm_id(new.provider_id), new.uid) != (driver.vm_id(old.provider_id), old.uid), (
            "a re-created VM needs a new provider ID or a new uid"
        )
        with suppress(RefusedError):
            driver.delete_vm(old)
        _expect(driver, ["again"])

    def test_refuses_a_vm_tagged_to_keep_since_it_was_listed(self, driver: Driver, add_vm: AddVM) -> None:
        vm = _find(driver, add_vm("kept", keep=True))
        assert vm.protected, "a VM with the keep tag is not `protected`"
        with pytest.raises(RefusedError):
            driver.delete_vm(replace(vm, protected=False))
        _expect(driver, ["kept"])

    def test_asks_before_it_deletes(self, driver: Driver, add_vm: AddVM) -> None:
        vm, call = _find(driver, add_vm("reprieved")), copy_context()
        call.run(current_call.set, CallControl(refusal=lambda: "the test says so"))
        with suppress(RefusedError):
            call.run(driver.delete_vm, vm)
        left = [each for each in driver.list_vms() if not each.deleting]
        assert left, "delete_vm must call confirm_deletion() just before the request that deletes"

    def test_gives_all_spellings_one_id(self, driver: Driver, add_vm: AddVM) -> None:
        first, second = add_vm("first"), add_vm("second")
        vm_id = driver.vm_id(first)
        assert vm_id, f"{first} was not recognised"
        assert vm_id != driver.vm_id(second), "two VMs have one ID"
        for spelling in self.spellings(first):
            assert driver.vm_id(spelling) == vm_id, f"{spelling} was not taken for {first}"

    def test_gives_no_id_to_what_is_not_its_own(self, driver: Driver, add_vm: AddVM) -> None:
        scheme, _, rest = add_vm("first").partition("://")
        for text in ("", "/", "\n", f"{scheme}://", f"{scheme}:///", f"elsewhere://{rest}"):
            assert driver.vm_id(text) is None, f"{text!r} was taken for a provider ID"

    def test_a_failed_listing_raises(
        self, driver: Driver, add_vm: AddVM, break_cloud: Callable[[], object]
    ) -> None:
        _find(driver, add_vm("worker"))
        break_cloud()
        with pytest.raises(DriverError) as raised:
            list(driver.list_vms())
        self._check_error(raised.value)

    def test_a_listing_that_fails_halfway_raises(
        self, driver: Driver, add_vm: AddVM, break_cloud: Callable[[], object]
    ) -> None:
        names = _fill(add_vm, 2 * self.page_size + 1)
        listing = iter(driver.list_vms())
        first = next(listing)
        break_cloud()
        try:
            vms = [first, *listing]
        except DriverError as error:
            self._check_error(error)
        else:
            # Right for a driver that had read every page before it yielded.
            assert len(vms) == len(names), f"{len(vms)} of {len(names)} VMs passed for a whole listing"

    def test_a_failed_deletion_raises(
        self, driver: Driver, add_vm: AddVM, break_cloud: Callable[[], object]
    ) -> None:
        vm = _find(driver, add_vm("leaked"))
        break_cloud()
        with pytest.raises(DriverError) as raised:
            driver.delete_vm(vm)
        self._check_error(raised.value)

    def test_shows_no_secret(self, driver: Driver, add_vm: AddVM) -> None:
        vm = _find(driver, add_vm("worker"))
        self._check_no_secret(driver.scope, "the scope")
        self._check_no_secret(repr(driver), "the driver's repr")
        self._check_no_secret(repr(vm), "a VM")

    def test_serves_several_threads(self, driver: Driver, add_vm: AddVM) -> None:
        names = _fill(add_vm, self.page_size + 1)
        leaks = [add_vm(f"leaked-{number}") for number in range(8)]
        with ThreadPoolExecutor(8) as pool:
            # The driver's first use is on all threads at once, where lazy set-up can go wrong.
            vms = list(pool.map(lambda provider_id: _find(driver, provider_id), leaks))
            list(pool.map(driver.delete_vm, vms))
        _expect(driver, names)

    def _check_error(self, error: DriverError) -> None:
        assert len(str(error).splitlines()) == 1, f"{str(error)!r} is not one line with cause and fix"
        cause: BaseException | None = error
        while cause is not None:
            self._check_no_secret(str(cause), "an error, or the one it was raised from,")
            cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__

    def _check_no_secret(self, text: str, where: str) -> None:
        if any(secret in text for secret in self.secrets):
            pytest.fail(f"{where} shows a secret")


def _fill(add_vm: AddVM, count: int) -> list[str]:
    names = [f"worker-{number}" for number in range(count)]
    for name in names:
        add_vm(name)
    return names


def _find(driver: Driver, provider_id: str) -> VM:
    vm_id = driver.vm_id(provider_id)
    found = [vm for vm in driver.list_vms() if driver.vm_id(vm.provider_id) == vm_id]
    assert len(found) == 1, f"{provider_id} was listed {len(found)} times"
    return found[0]


def _expect(driver: Driver, names: list[str]) -> None:
    listed = sorted(vm.machine_name for vm in driver.list_vms() if not vm.deleting)
    assert listed == sorted(names), f"listed {listed}, but the scope holds {sorted(names)}"
