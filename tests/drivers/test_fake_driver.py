import pytest

from mcm.driver import Driver, PermissionDeniedError, RefusedError, ThrottledError, UnavailableError
from mcm.testing.contract.driver import DriverContract
from mcm.testing.fakes.driver import FakeDriver


@pytest.fixture
def driver():
    return FakeDriver()


def names(vms):
    return [vm.machine_name for vm in vms]


def public(cls):
    return {name for name in dir(cls) if not name.startswith("_")}


class TestFakeDriverContract(DriverContract):
    def spellings(self, provider_id):
        return [provider_id.upper(), provider_id.replace("///", "///zone-a/")]

    @pytest.fixture
    def add_vm(self, driver):
        def add(name, *, foreign=False, stopped=False, keep=False):
            cloud = FakeDriver() if foreign else driver
            return cloud.add_machine(f"fake:///{name}", name, protected=keep).provider_id

        return add

    @pytest.fixture
    def break_cloud(self, driver):
        def deny():
            driver.fail_list(PermissionDeniedError("denied"), times=None)
            driver.fail_delete(PermissionDeniedError("denied"), times=None)

        return deny


def test_the_driver_interface_has_none_of_the_fakes_own_methods():
    assert public(Driver) == {"scope", "list_vms", "delete_vm", "vm_id"}
    assert public(FakeDriver) - public(Driver) == {
        "add_machine",
        "remove_machine",
        "deleted",
        "listings",
        "fail_list",
        "fail_delete",
        "on_list",
        "on_delete",
        "clear_faults",
    }


def test_two_fakes_share_nothing(driver):
    other = FakeDriver()
    other.add_machine("fake:///1", "theirs")
    other.fail_list(ThrottledError("slow"))
    other.on_delete(lambda vm: pytest.fail("another fake's callback ran"))

    driver.delete_vm(driver.add_machine("fake:///1", "ours"))

    assert list(driver.list_vms()) == []
    assert (names(driver.deleted), driver.listings) == (["ours"], 1)
    assert (other.deleted, other.listings) == ((), 0)
    assert not any(
        value is vars(other)[name]
        for name, value in vars(driver).items()
        if not isinstance(value, str | int | tuple)
    )


def test_adding_again_is_a_re_creation(driver):
    old = driver.add_machine("fake:///a", "worker")
    new = driver.add_machine("FAKE:///zone/A", "worker")
    driver.delete_vm(old)
    assert list(driver.list_vms()) == [new]
    driver.delete_vm(new)
    assert driver.deleted == (new,)


def test_refuses_a_vm_that_became_protected(driver):
    vm = driver.add_machine("fake:///1", "worker")
    driver.add_machine("fake:///1", "worker", uid=vm.uid, protected=True)
    with pytest.raises(RefusedError):
        driver.delete_vm(vm)
    assert driver.deleted == ()


def test_a_removed_vm_does_not_count_as_deleted(driver):
    driver.add_machine("fake:///1", "worker")
    driver.remove_machine("fake:///zone/1")
    assert (list(driver.list_vms()), driver.deleted) == ([], ())


def test_rejects_a_provider_id_of_another_cloud(driver):
    with pytest.raises(ValueError, match="write fake:///ID"):
        driver.add_machine("aws:///eu-west-1/i-1", "worker")


def test_a_listing_fails_after_some_vms_and_then_recovers(driver):
    driver.add_machine("fake:///1", "a")
    driver.add_machine("fake:///2", "b")
    driver.fail_list(UnavailableError("down"), times=2, after=1)
    for _ in range(2):
        listing = driver.list_vms()
        assert next(listing).machine_name == "a"
        with pytest.raises(UnavailableError):
            next(listing)
    assert names(driver.list_vms()) == ["a", "b"]
    assert driver.listings == 3


def test_a_deletion_fault_can_be_for_one_vm_and_lasts_until_cleared(driver):
    stuck, other = driver.add_machine("fake:///1", "stuck"), driver.add_machine("fake:///2", "other")
    driver.fail_delete(RefusedError("locked"), times=None, provider_id="fake:///zone/1")
    driver.delete_vm(other)
    for _ in range(3):
        with pytest.raises(RefusedError):
            driver.delete_vm(stuck)
    assert driver.deleted == (other,)
    driver.clear_faults()
    driver.delete_vm(stuck)
    assert driver.deleted == (other, stuck)


def test_a_deletion_can_fail_after_taking_effect(driver):
    vm = driver.add_machine("fake:///1", "worker")
    driver.fail_delete(UnavailableError("timed out"), takes_effect=True)
    with pytest.raises(UnavailableError):
        driver.delete_vm(vm)
    assert driver.deleted == (vm,)


def test_a_vm_added_during_a_listing_shows_in_the_next(driver):
    driver.on_list(lambda: driver.add_machine("fake:///1", "late"))
    assert names(driver.list_vms()) == []
    assert names(driver.list_vms()) == ["late"]


def test_the_deletion_callback_runs_while_the_vm_exists(driver):
    seen = []
    driver.on_delete(lambda vm: seen.append(vm in driver.list_vms()))
    driver.delete_vm(driver.add_machine("fake:///1", "worker"))
    assert (seen, names(driver.deleted)) == ([True], ["worker"])
