"""Drivers that meet the contract, written in small steps so that a test can break one step."""

import inspect
import itertools
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from mcm.driver import (
    VM,
    Location,
    Lock,
    PermissionDeniedError,
    PowerState,
    Protection,
    RefusedError,
    check_last_look,
    check_unlock,
    confirm_deletion,
)
from mcm.testing.contract.driver import DriverContract

SECRET = "hunter2"


@dataclass
class Row:
    vm: VM
    cluster: str
    stopped: bool
    marked: bool = False
    locked: bool = False


@dataclass
class Cloud:
    """As on some real clouds, a provider ID holds only the name."""

    rows: dict = field(default_factory=dict)
    broken: bool = False
    uids: itertools.count = field(default_factory=itertools.count)

    def add(self, name, *, foreign=False, stopped=False, keep=False):
        marks = {"protected": True, "protection": Protection.KEEP_TAG} if keep else {}
        vm = VM(provider_id=f"sound:///{name}", machine_name=name, uid=str(next(self.uids)), **marks)
        self.rows[name] = Row(vm, "theirs" if foreign else "ours", stopped)
        return vm.provider_id

    def row(self, provider_id):
        return self.rows[provider_id.removeprefix("sound:///")]


class Sound:
    """A driver with the four members."""

    def __init__(self, cloud, cluster):
        self.cloud, self.cluster = cloud, cluster

    @property
    def scope(self):
        return f"sound {self.cluster}"

    def call(self):
        if self.cloud.broken:
            raise PermissionDeniedError("denied; check the key")

    def pages(self):
        rows = list(self.cloud.rows.values())
        for start in range(0, len(rows) or 1, 2):
            self.call()
            yield rows[start : start + 2]

    def wanted(self, row):
        return row.cluster == self.cluster

    def describe(self, row):
        return row.vm

    def list_vms(self):
        return (self.describe(row) for page in self.pages() for row in page if self.wanted(row))

    def read(self, vm):
        self.call()
        row = self.cloud.rows.get(vm.machine_name)
        return row if row and row.vm.uid == vm.uid else None

    def look(self, vm, row):
        check_last_look(vm, self.describe(row) if self.wanted(row) else None)

    def ask(self):
        confirm_deletion()

    def remove(self, row):
        del self.cloud.rows[row.vm.machine_name]

    def delete_vm(self, vm):
        if row := self.read(vm):
            self.look(vm, row)
            self.ask()
            self.remove(row)

    def vm_id(self, provider_id):
        scheme, _, name = provider_id.lower().partition(":///")
        return name if scheme == "sound" and name else None


class Complete(Sound):
    """A driver that also locates, stops and locks."""

    @property
    def location(self):
        return Location(account="sound", region="north", cluster=self.cluster)

    def describe(self, row):
        return replace(row.vm, state=PowerState.STOPPED if row.stopped else PowerState.RUNNING)

    def stop_vm(self, vm):
        if row := self.read(vm):
            self.look(vm, row)
            self.ask()
            row.stopped = True

    def start_vm(self, vm):
        if not (row := self.read(vm)):
            raise RefusedError("gone")
        row.stopped = False

    def list_locks(self, vms):
        return {vm.provider_id: Lock.OURS if self.read(vm).marked else Lock.NONE for vm in vms}

    def lock_vm(self, vm):
        row = self.read(vm)
        if not (row and self.wanted(row)):
            return Lock.NONE
        if row.locked and not row.marked:
            return Lock.FOREIGN
        row.marked = row.locked = True
        return Lock.OURS

    def lift(self, row):
        if row.marked:
            row.marked = row.locked = False

    def unlock_vm(self, vm):
        if row := self.read(vm):
            self.check_keep(vm, row)
            self.ask()
            self.lift(row)

    def check_keep(self, vm, row):
        check_unlock(vm, tagged_to_keep=row.vm.protection is Protection.KEEP_TAG)

    def remove(self, row):
        self.lift(row)
        if row.locked:
            raise RefusedError("locked")
        super().remove(row)


class Contract(DriverContract):
    page_size = 2
    secrets = (SECRET,)

    def spellings(self, provider_id):
        return [provider_id.upper()]


def run_test(test, kind):
    cloud = Cloud()
    fixtures = {
        "driver": kind(cloud, "ours"),
        "add_vm": cloud.add,
        "break_cloud": lambda: setattr(cloud, "broken", True),
        "neighbour_driver": lambda suffix: kind(cloud, f"ours{suffix}"),
        "retag_vm": lambda provider_id, suffix: setattr(cloud.row(provider_id), "cluster", f"ours{suffix}"),
        "is_locked": lambda provider_id: cloud.row(provider_id).locked,
        "set_cloud_lock": lambda provider_id, locked: setattr(cloud.row(provider_id), "locked", locked),
    }
    fixtures["request"] = SimpleNamespace(getfixturevalue=fixtures.__getitem__)
    test(*(fixtures[name] for name in inspect.signature(test).parameters))


def run_contract(kind):
    """The messages of the tests that a kind of driver fails, and of those that are skipped, by test."""
    failed, skipped = {}, {}
    for name, test in inspect.getmembers(Contract()):
        if name.startswith("test_"):
            try:
                run_test(test, kind)
            except pytest.skip.Exception as skip:
                skipped[name.removeprefix("test_")] = str(skip)
            except (Exception, pytest.fail.Exception) as error:
                failed[name.removeprefix("test_")] = str(error)
    return SimpleNamespace(failed=failed, skipped=skipped)
