"""The collector's driver and the sweep's inventory delete, unlock and start a VM under the same rules."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest

from mcm.driver import KEEP_TAG, LOCK_MARK, DriverError, Lock, RefusedError, Role, UnavailableError
from tests.support.clouds.arm import resource_id
from tests.support.clouds.arm_api import call, error, throttled
from tests.support.clouds.arm_drivers import arm_fixture, gardener, inventory_fixture, listed  # noqa: F401
from tests.support.clouds.arm_locks import LOCKS
from tests.support.clouds.arm_resources import DISKS, NICS, VMS
from tests.support.clouds.gce_drivers import under_control

DELETE_VM = call("DELETE", "/virtualMachines/m")


@pytest.fixture(params=["collector", "sweep"])
def changes(request, arm, inventory):
    """Lists a VM, and returns its changes."""

    def of_collector(name):
        driver = gardener(arm)
        vm = listed(driver)[name]
        return SimpleNamespace(delete=partial(driver.delete_vm, vm), start=partial(driver.start_vm, vm))

    def of_sweep(name):
        found = [each for kind in ("vm", "disk", "nic") for each in inventory.list_resources(kind, "")]
        vm = next(each for each in found if each.name == name)
        along = [each for each in found if each.id in vm.parts and each.role is not Role.VOLUME]
        return SimpleNamespace(
            delete=partial(inventory.delete_resource, vm, along), start=partial(inventory.start_resource, vm)
        )

    return of_collector if request.param == "collector" else of_sweep


@pytest.fixture
def locked(arm, changes):
    arm.add_machine("m")
    driver = gardener(arm)
    assert driver.lock_vm(listed(driver)["m"]) is Lock.OURS
    return changes("m")


def keep(arm, resource_type, name, **where):
    with arm.edit(resource_type, name, **where) as resource:
        resource.setdefault("tags", {})[KEEP_TAG] = ""


def test_volumes_and_kept_disks_outlive_their_vm(arm, changes):
    arm.add_machine("m")
    arm.attach_volume("m", "pv--1", delete_option="Delete")
    arm.attach_volume("m", "kept-volume", delete_option="Delete")
    arm.attach_volume("m", "kept-disk", delete_option="Delete", csi=False, disk_group="data")
    vm = changes("m")
    keep(arm, DISKS, "kept-volume")
    keep(arm, DISKS, "kept-disk", group="data")

    vm.delete()

    assert (arm.names(), arm.names(group="data")) == (["kept-volume", "pv--1"], ["kept-disk"])


def test_a_kept_nic_of_another_group_outlives_its_vm(arm, changes):
    arm.add_machine("m")
    with arm.edit(VMS, "m") as vm:
        nic = arm.add_nic("second", {KEEP_TAG: ""}, group="network", vm=vm["id"])
        reference = {"id": nic, "properties": {"deleteOption": "Delete"}}
        vm["properties"]["networkProfile"]["networkInterfaces"].append(reference)

    changes("m").delete()

    assert (arm.names(), arm.names(group="network")) == ([], ["second"])


def test_a_vm_that_would_take_a_reserved_address_stays(arm, changes):
    arm.add_machine("plain")
    arm.add_machine("m", public_ip=arm.add_public_ip("reserved", {KEEP_TAG: ""}))
    with arm.edit(NICS, "m-nic") as nic:
        address = nic["properties"]["ipConfigurations"][0]["properties"]["publicIPAddress"]
        address["properties"] = {"deleteOption": "Delete"}

    changes("plain").delete()
    with pytest.raises(RefusedError, match="would take reserved"):
        changes("m").delete()

    assert arm.vm_names() == ["m"]


FAILURES = {
    "throttled": lambda arm: arm.fail(throttled(60), when=DELETE_VM, skip=1),
    "denied": lambda arm: arm.fail(error(403, "AuthorizationFailed"), when=DELETE_VM, skip=1),
    "dropped": lambda arm: arm.drop(when=DELETE_VM, skip=1),
    "failed operation": lambda arm: arm.failing_operations.update(m="InternalExecutionError"),
    "lost reply to the unlock": lambda arm: arm.drop(when=call("DELETE", LOCK_MARK), takes_effect=True),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_deletion_that_fails_after_the_unlock_locks_the_vm_again(arm, locked, failure):
    FAILURES[failure](arm)

    with pytest.raises(DriverError):
        locked.delete()
    assert (arm.calls[f"{LOCKS}/delete"], arm.lock_names("m")) == (1, [LOCK_MARK])

    locked.delete()
    assert (arm.names(), arm.locks) == ([], {})


@pytest.mark.parametrize("control", ["refusal", "expired"])
def test_a_deletion_that_mcm_ends_after_the_unlock_locks_the_vm_again(arm, locked, control):
    with pytest.raises(DriverError, match=r"halted|deadline"):
        under_control(locked.delete, **{control: lambda: "" if arm.locks else "it has halted"})
    assert arm.lock_names("m") == [LOCK_MARK]

    locked.delete()
    assert arm.names() == []


def test_says_so_if_the_vm_cannot_be_locked_again(arm, locked):
    FAILURES["failed operation"](arm)
    arm.denied = {f"{LOCKS}/write"}

    with pytest.raises(UnavailableError, match=f"InternalExecutionError.*left unlocked.*{LOCKS}/write"):
        locked.delete()


def while_the_lifted_lock_lingers(arm, delete, change):
    arm.locks.lag_seconds = 3600
    third_attempt = arm.hang(when=DELETE_VM, skip=2)
    with ThreadPoolExecutor(1) as pool:
        deletion = pool.submit(delete)
        assert third_attempt.reached.wait(30)
        change()
        refused = arm.hang(when=call("GET", "/locks"))
        third_attempt.release()
        assert refused.reached.wait(30)
        arm.locks.lag_seconds = 0
        refused.release()
        deletion.result()


def test_waits_out_a_lock_that_is_still_enforced_after_it_was_lifted(arm, locked):
    while_the_lifted_lock_lingers(arm, locked.delete, lambda: None)

    assert (arm.names(), arm.calls[f"{LOCKS}/delete"], arm.calls[f"{LOCKS}/write"]) == ([], 1, 1)


@pytest.mark.parametrize("change", [lambda arm: keep(arm, VMS, "m"), lambda arm: arm.lock(VMS, "m")])
def test_each_attempt_after_the_unlock_takes_a_fresh_look(arm, locked, change):
    with pytest.raises(RefusedError):
        while_the_lifted_lock_lingers(arm, locked.delete, lambda: change(arm))

    assert arm.vm_names() == ["m"]
    assert LOCK_MARK in arm.lock_names("m")


def test_a_disk_that_is_kept_while_the_lifted_lock_lingers_survives(arm, locked):
    with suppress(RefusedError):
        while_the_lifted_lock_lingers(arm, locked.delete, lambda: keep(arm, DISKS, "m-os-disk"))

    assert "m-os-disk" in arm.names()


def test_a_lock_that_lingers_past_the_deadline_is_set_again(arm, locked, monkeypatch):
    arm.locks.lag_seconds = 3600
    monkeypatch.setattr("mcm_azure.connection.POLL_SECONDS", 3600)

    with pytest.raises(UnavailableError, match="still enforced"):
        locked.delete()

    assert arm.lock_names("m") == [LOCK_MARK]


@pytest.mark.parametrize("protection", ["a person's lock", "a copy of mcm's lock"])
def test_a_mark_counts_only_on_the_vm_that_it_was_made_for(arm, changes, locked, protection):
    arm.add_machine("copy", tags={LOCK_MARK: "true"})
    copy = changes("copy")
    if protection == "a person's lock":
        arm.lock(VMS, "copy")
    else:
        arm.lock(VMS, "copy", called=LOCK_MARK)
        original, copied = ((resource_id(VMS, name).lower(), LOCK_MARK) for name in ("m", "copy"))
        arm.locks.notes[copied] = arm.locks.notes[original]
    driver = gardener(arm)

    driver.unlock_vm(listed(driver)["copy"])
    with pytest.raises(RefusedError):
        copy.delete()
    locked.delete()

    assert (arm.vm_names(), len(arm.lock_names("copy"))) == (["copy"], 1)


def test_a_lock_as_release_0_2_0_wrote_it_is_mcms(arm, changes):
    arm.add_machine("m")
    arm.lock(VMS, "m", called=LOCK_MARK)
    notes = "Set by mcm to protect this VM from other collectors. Lift it with `mcm unlock`."
    arm.locks.notes[resource_id(VMS, "m").lower(), LOCK_MARK] = notes

    changes("m").delete()

    assert arm.names() == []


@pytest.mark.parametrize(
    ("denied", "cause"),
    [(set(), "AllocationFailed"), ({"Microsoft.Compute/locations/operations/read"}, "did not come up")],
)
def test_a_start_that_is_accepted_and_then_fails_is_an_error(arm, changes, denied, cause):
    arm.add_machine("m", stopped=True)
    arm.failing_operations["m"], arm.denied = "AllocationFailed", denied
    vm = changes("m")

    with pytest.raises(UnavailableError, match=f"cannot start VM m: .*{cause}"):
        vm.start()
    assert arm.power("m") == "deallocated"

    vm.start()
    assert arm.power("m") == "running"


def test_a_vm_that_is_only_starting_has_not_been_started(arm, changes):
    arm.add_machine("m", stopped=True)
    vm = changes("m")
    arm.set_power("m", "starting")
    second_look = arm.hang(when=call("GET", "/m"), skip=2)

    with ThreadPoolExecutor(1) as pool, pytest.raises(UnavailableError, match="did not come up"):
        start = pool.submit(vm.start)
        assert second_look.reached.wait(30)
        arm.set_power("m", "deallocated")
        second_look.release()
        start.result()
