"""What mcm relies on in a driver, as pytest tests for its author to inherit."""

from collections.abc import Callable, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from mcm.driver import Driver, DriverError, PowerState, Protection, RefusedError
from mcm.testing.contract.base import (
    AddVM,
    call_unconfirmed,
    expect_names,
    expect_refusal,
    find_vm,
    list_names,
)
from mcm.testing.contract.locking import LockingContract
from mcm.testing.contract.scope import ScopeContract
from mcm.testing.contract.stopping import StoppingContract


class DriverContract(ScopeContract, StoppingContract, LockingContract):
    """Subclass this under a name that starts with `Test`, and give it these fixtures:

    `driver`
        The driver, on a cloud that is empty at the start of each test.
    `add_vm(name, *, foreign=False, stopped=False, keep=False) -> provider ID`
        Puts a VM for the Machine `name` into that cloud. A `foreign` one belongs to another cluster;
        one to `keep` has `KEEP_TAG`.
    `break_cloud()`
        Makes every later call to the cloud fail. Pick a failure that is not retried, such as a 403.
    `neighbour_driver(suffix) -> Driver`
        Builds a new driver like `driver`, with the same credentials and place, for the cluster whose name
        is that of `driver`'s cluster plus `suffix`. The suffix is "-2" or empty.
    `retag_vm(provider_id, suffix)`
        Replaces the cluster's tag on an existing VM, and on its NICs and disks, with the tag of the cluster
        that `neighbour_driver(suffix)` serves. An empty suffix moves the VM back.

    The tests that need the last two are skipped without them, unless the driver can stop or lock.
    A LockingDriver needs two more, which go to the cloud and not through the driver:

    `is_locked(provider_id) -> bool`
        Whether the VM has the cloud's lock against deletion, whoever set it. A mark alone is not a lock.
    `set_cloud_lock(provider_id, locked)`
        Sets a lock without `LOCK_MARK`, or lifts whatever lock the VM has, as a person would in the cloud's
        console. It changes no tag.

    Each `provider_id` is one that `add_vm` returned. The tests of an optional protocol are skipped for a
    driver that lacks it. Set `page_size` and `secrets`, and override `spellings`, where they apply.
    """

    def test_is_a_driver_with_a_steady_scope(self, driver: Driver) -> None:
        assert isinstance(driver, Driver), "it needs scope, list_vms, delete_vm and vm_id"
        scope = driver.scope
        assert scope.strip() and scope.isprintable(), f"the scope {scope!r} is not one readable line"
        list(driver.list_vms())
        assert driver.scope == scope, "the scope changed with use"

    def test_lists_nothing_in_an_empty_cloud(self, driver: Driver) -> None:
        expect_names(driver, [])

    def test_describes_a_vm(self, driver: Driver, add_vm: AddVM) -> None:
        vm = find_vm(driver, add_vm("worker-a"))
        assert vm.machine_name == "worker-a", f"{vm} does not name its Machine"
        assert not (vm.protected or vm.owner or vm.deleting), f"{vm} could never be collected"
        assert vm.created is None or vm.created.utcoffset() is not None, "`created` has no time zone"
        assert isinstance(vm.node_names, tuple), "`node_names` is not a tuple"
        assert isinstance(vm.tags, Mapping) and not isinstance(vm.tags, MutableMapping), (
            "`tags` is not a read-only mapping; wrap it in types.MappingProxyType"
        )
        assert find_vm(driver, vm.provider_id) == vm, "an unchanged VM changed between listings"

    def test_lists_no_vm_of_another_cluster(self, driver: Driver, add_vm: AddVM) -> None:
        add_vm("ours")
        add_vm("theirs", foreign=True)
        expect_names(driver, ["ours"])

    def test_lists_every_page(self, driver: Driver, add_vm: AddVM) -> None:
        expect_names(driver, _add_workers(add_vm, 2 * self.page_size + 1))

    def test_lists_and_deletes_a_stopped_vm(self, driver: Driver, add_vm: AddVM) -> None:
        vm = find_vm(driver, add_vm("stopped", stopped=True))
        assert not vm.deleting, "a stopped VM is not being deleted"
        assert vm.state in (PowerState.STOPPED, PowerState.UNKNOWN), f"a stopped VM is listed as {vm.state}"
        driver.delete_vm(vm)
        expect_names(driver, [])

    def test_deletes_only_the_vm_it_is_given(self, driver: Driver, add_vm: AddVM) -> None:
        add_vm("worker-1-0")
        provider_id = add_vm("worker-1")
        add_vm("worker-10")
        driver.delete_vm(find_vm(driver, provider_id))
        expect_names(driver, ["worker-1-0", "worker-10"])

    def test_deleting_again_succeeds(self, driver: Driver, add_vm: AddVM) -> None:
        vm = find_vm(driver, add_vm("leaked"))
        driver.delete_vm(vm)
        driver.delete_vm(vm)
        expect_names(driver, [])

    def test_spares_a_later_vm_of_the_same_name(self, driver: Driver, add_vm: AddVM) -> None:
        old = find_vm(driver, add_vm("again"))
        driver.delete_vm(old)
        new = find_vm(driver, add_vm("again"))
        assert (driver.vm_id(new.provider_id), new.uid) != (driver.vm_id(old.provider_id), old.uid), (
            "a re-created VM needs a new provider ID or a new uid"
        )
        with suppress(RefusedError):
            driver.delete_vm(old)
        expect_names(driver, ["again"])

    def test_refuses_a_vm_tagged_to_keep_since_it_was_listed(self, driver: Driver, add_vm: AddVM) -> None:
        vm = find_vm(driver, add_vm("kept", keep=True))
        assert vm.protected, "a VM with the keep tag is not `protected`"
        assert vm.protection in (Protection.KEEP_TAG, Protection.UNSPECIFIED), (
            f"a VM with the keep tag has the `protection` {vm.protection!r}"
        )
        expect_refusal(
            driver.delete_vm,
            replace(vm, protected=False),
            "delete_vm did not refuse a VM with the keep tag; read the VM again and call check_last_look",
        )
        expect_names(driver, ["kept"])

    def test_asks_before_it_deletes(self, driver: Driver, add_vm: AddVM) -> None:
        call_unconfirmed(driver.delete_vm, find_vm(driver, add_vm("reprieved")))
        assert list_names(driver), (
            "delete_vm must call confirm_deletion() just before the request that deletes"
        )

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
        find_vm(driver, add_vm("worker"))
        break_cloud()
        self._check_fails(lambda: list(driver.list_vms()), "list_vms")

    def test_a_listing_that_fails_halfway_raises(
        self, driver: Driver, add_vm: AddVM, break_cloud: Callable[[], object]
    ) -> None:
        names = _add_workers(add_vm, 2 * self.page_size + 1)
        listing = iter(driver.list_vms())
        first = next(listing)
        break_cloud()
        try:
            vms = [first, *listing]
        except DriverError as error:
            self._check_error(error)
        else:
            # A driver that reads every page before it yields has the whole list already.
            assert len(vms) == len(names), f"{len(vms)} of {len(names)} VMs passed for a whole listing"

    def test_a_failed_deletion_raises(
        self, driver: Driver, add_vm: AddVM, break_cloud: Callable[[], object]
    ) -> None:
        vm = find_vm(driver, add_vm("leaked"))
        break_cloud()
        self._check_fails(lambda: driver.delete_vm(vm), "delete_vm")

    def test_shows_no_secret(self, driver: Driver, add_vm: AddVM) -> None:
        vm = find_vm(driver, add_vm("worker"))
        self._check_no_secret(driver.scope, "the scope")
        self._check_no_secret(repr(driver), "the driver's repr")
        self._check_no_secret(repr(vm), "a VM")

    def test_serves_several_threads(self, driver: Driver, add_vm: AddVM) -> None:
        names = _add_workers(add_vm, self.page_size + 1)
        leaks = [add_vm(f"leaked-{number}") for number in range(8)]
        with ThreadPoolExecutor(8) as pool:
            # The driver's first use is on all threads at once, where lazy set-up can go wrong.
            vms = list(pool.map(lambda provider_id: find_vm(driver, provider_id), leaks))
            list(pool.map(driver.delete_vm, vms))
        expect_names(driver, names)


def _add_workers(add_vm: AddVM, count: int) -> list[str]:
    names = [f"worker-{number}" for number in range(count)]
    for name in names:
        add_vm(name)
    return names
