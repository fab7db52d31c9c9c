"""The contract's parts for the optional protocols fail each way of breaking a driver that has them."""

from contextlib import suppress
from dataclasses import replace

import pytest

from mcm.driver import Location, Lock, PermissionDeniedError, PowerState, RefusedError
from tests.drivers.sound_driver import SECRET, Complete, Sound, run_contract


def locating(make_location):
    return type("Mislocated", (Complete,), {"location": property(make_location)})


def without(step, member):
    """A driver that leaves out one step, such as `ask`, in one member."""

    def call(self, vm):
        setattr(self, step, lambda *arguments: None)
        try:
            return getattr(Complete, member)(self, vm)
        finally:
            delattr(self, step)

    return type(f"No_{step}_in_{member}", (Complete,), {member: call})


def by_name(member):
    """A driver whose member acts on whichever VM has the name now."""

    def call(self, vm):
        row = self.cloud.rows.get(vm.machine_name)
        return getattr(Complete, member)(self, row.vm if row else vm)

    return type(f"By_name_in_{member}", (Complete,), {member: call})


def by_prefix(member):
    """A driver whose member also acts on the VMs whose names start alike."""

    def call(self, vm):
        for name, row in self.cloud.rows.items():
            if name.startswith(vm.machine_name) and name != vm.machine_name:
                getattr(Complete, member)(self, row.vm)
        return getattr(Complete, member)(self, vm)

    return type(f"By_prefix_in_{member}", (Complete,), {member: call})


def swallowing(member, error=PermissionDeniedError):
    def call(self, vm):
        with suppress(error):
            return getattr(Complete, member)(self, vm)

    return type(f"Swallows_in_{member}", (Complete,), {member: call})


class HasNoPowerState(Complete):
    def describe(self, row):
        return row.vm


class TakesStoppingForDeleting(Complete):
    def describe(self, row):
        return replace(row.vm, deleting=row.stopped, state=PowerState.STOPPING if row.stopped else "running")


class StartsOnlyWhatItCouldDelete(Complete):
    def start_vm(self, vm):
        if not vm.protected:
            super().start_vm(vm)


class OnlyMarks(Complete):
    def lock_vm(self, vm):
        self.read(vm).marked = True
        return Lock.OURS


class LeavesTheMark(Complete):
    def lift(self, row):
        row.locked &= not row.marked


class TrustsTheMark(Complete):
    def lock_vm(self, vm):
        row = self.read(vm)
        return Lock.OURS if row and row.marked else super().lock_vm(vm)


class AdoptsAnyLock(Complete):
    def lock_vm(self, vm):
        if row := self.read(vm):
            row.locked = False
        return super().lock_vm(vm)


class LiftsAnyLock(Complete):
    def lift(self, row):
        row.marked = row.locked = False


class DeletesPastAnyLock(Complete):
    remove = Sound.remove


class ProtectedByItsOwnLock(Complete):
    def describe(self, row):
        return replace(super().describe(row), protected=row.vm.protected or row.locked)


class UnlocksBeforeTheLastLook(Complete):
    def delete_vm(self, vm):
        if row := self.read(vm):
            self.lift(row)
        super().delete_vm(vm)


class LocksAnyCluster(Complete):
    def lock_vm(self, vm):
        row = self.read(vm)
        return Complete(self.cloud, row.cluster).lock_vm(vm) if row else Lock.NONE


def test_a_complete_driver_passes_every_test():
    result = run_contract(Complete)
    assert (result.failed, result.skipped) == ({}, {})


def test_a_driver_without_a_protocol_skips_only_that_protocols_tests():
    assert set(run_contract(Sound).skipped.values()) == {
        f"the driver is not a {name}Driver" for name in ("Located", "Stopping", "Locking")
    }


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (locating(lambda self: Location(account="")), "`location.account` is empty"),
        (locating(lambda self: Location(account=SECRET)), "the location shows a secret"),
        (locating(lambda self: Location(account=self.scope)), "leave the cluster out of `account`"),
        (locating(lambda self: Location(account="a", cluster="ours")), "set `location.cluster`"),
        (locating(lambda self: self.call() or Location(account="a")), "denied"),
        (HasNoPowerState, "must fill in `VM.state`"),
        (TakesStoppingForDeleting, "a stop must change only `state`"),
        (StartsOnlyWhatItCouldDelete, "start_vm left the VM stopped"),
        (without("look", "stop_vm"), "stop_vm did not refuse"),
        (without("ask", "stop_vm"), "stop_vm must call confirm_deletion()"),
        (by_name("stop_vm"), "stop_vm acted on a later VM"),
        (by_name("start_vm"), "start_vm acted on a later VM"),
        (by_prefix("stop_vm"), "stop_vm stopped another VM"),
        (by_prefix("start_vm"), "start_vm started another VM"),
        (swallowing("stop_vm"), "stop_vm returned although the cloud failed"),
        (swallowing("start_vm"), "start_vm returned although the cloud failed"),
        (swallowing("start_vm", RefusedError), "start_vm must raise RefusedError for a VM that is gone"),
        (OnlyMarks, "without setting the cloud's lock"),
        (LeavesTheMark, "list_locks gave"),
        (TrustsTheMark, "did not restore a lifted lock"),
        (AdoptsAnyLock, "return FOREIGN"),
        (LiftsAnyLock, "unlock_vm lifted a person's lock"),
        (DeletesPastAnyLock, "must raise RefusedError for a VM with a person's lock"),
        (ProtectedByItsOwnLock, "mcm's own lock made the VM `protected`"),
        (UnlocksBeforeTheLastLook, "lift the lock only after the last look"),
        (LocksAnyCluster, "lock_vm locked another cluster's VM"),
        (without("lift", "delete_vm"), "delete_vm must lift mcm's own lock"),
        (without("lift", "unlock_vm"), "unlock_vm did not lift"),
        (without("ask", "unlock_vm"), "unlock_vm must call confirm_deletion()"),
        (by_name("lock_vm"), "lock_vm locked a later VM"),
        (without("check_keep", "unlock_vm"), "unlock_vm did not refuse a newly kept VM"),
        (by_name("unlock_vm"), "unlock_vm unlocked a later VM"),
        (by_prefix("lock_vm"), "lock_vm locked another VM"),
        (by_prefix("unlock_vm"), "unlock_vm unlocked another VM"),
        (swallowing("lock_vm"), "lock_vm returned although the cloud failed"),
        (swallowing("unlock_vm"), "unlock_vm returned although the cloud failed"),
    ],
)
def test_a_broken_driver_is_told_what_to_change(kind, message):
    assert message in "\n".join(run_contract(kind).failed.values())
