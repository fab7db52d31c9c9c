"""The contract has teeth: a sound driver passes it, and each way of breaking that driver fails it."""

import inspect
import itertools
import sqlite3
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import pytest

from mcm.driver import VM, DriverError, PermissionDeniedError, RefusedError, confirm_deletion
from mcm.testing.contract import DriverContract

SECRET = "hunter2"


class Sound:
    """A driver and its cloud in one. As on some real clouds, a provider ID holds only the name."""

    scope = "sound"

    def __init__(self):
        self.cloud = {}
        self.broken = False
        self.uids = itertools.count()

    def add(self, name, *, foreign=False, stopped=False, keep=False):
        vm = VM(provider_id=f"sound:///{name}", machine_name=name, uid=str(next(self.uids)), protected=keep)
        self.cloud[name] = {"vm": vm, "foreign": foreign, "stopped": stopped}
        return vm.provider_id

    def call(self):
        if self.broken:
            raise PermissionDeniedError("denied; check the key")

    def pages(self):
        rows = list(self.cloud.values())
        for start in range(0, len(rows) or 1, 2):
            self.call()
            yield rows[start : start + 2]

    def wanted(self, row):
        return not row["foreign"]

    def list_vms(self):
        return (row["vm"] for page in self.pages() for row in page if self.wanted(row))

    def delete_vm(self, vm):
        self.call()
        row = self.cloud.get(vm.machine_name)
        if row and row["vm"].uid == vm.uid:
            if row["vm"].protected:
                raise RefusedError("protected")
            self.ask()
            del self.cloud[vm.machine_name]

    def ask(self):
        confirm_deletion()

    def vm_id(self, provider_id):
        scheme, _, name = provider_id.lower().partition(":///")
        return name if scheme == "sound" and name else None


class FirstPageOnly(Sound):
    def pages(self):
        return itertools.islice(super().pages(), 1)


class NeverAsks(Sound):
    def ask(self):
        pass


class NoTagFilter(Sound):
    def wanted(self, row):
        return True


class RunningOnly(Sound):
    def wanted(self, row):
        return super().wanted(row) and not row["stopped"]


class SwallowsListingErrors(Sound):
    def pages(self):
        with suppress(DriverError):
            yield from super().pages()


class SwallowsErrorsOfLaterPages(Sound):
    def pages(self):
        pages = super().pages()
        yield next(pages)
        with suppress(DriverError):
            yield from pages


class SwallowsDeletionErrors(Sound):
    def delete_vm(self, vm):
        with suppress(PermissionDeniedError):
            super().delete_vm(vm)


class RaisesTheSDKsErrors(Sound):
    def call(self):
        if self.broken:
            raise ConnectionError


class DeletesNothing(Sound):
    def delete_vm(self, vm):
        self.call()


class DeletesByPrefix(Sound):
    def delete_vm(self, vm):
        for name, row in list(self.cloud.items()):
            if name.startswith(vm.machine_name):
                super().delete_vm(row["vm"])


class DeletesByName(Sound):
    def delete_vm(self, vm):
        super().delete_vm(self.cloud.get(vm.machine_name, {"vm": vm})["vm"])


class FailsOnWhatIsGone(Sound):
    def delete_vm(self, vm):
        if vm.machine_name not in self.cloud:
            raise DriverError("not found")
        super().delete_vm(vm)


class TakesNoLastLook(Sound):
    def delete_vm(self, vm):
        if row := self.cloud.get(vm.machine_name):
            row["vm"] = replace(row["vm"], protected=vm.protected)
        super().delete_vm(vm)


class KnowsOneSpelling(Sound):
    def vm_id(self, provider_id):
        return super().vm_id(provider_id) if provider_id.islower() else None


class TakesAnyCloudsID(Sound):
    def vm_id(self, provider_id):
        return provider_id.lower().rpartition("/")[2].strip() or None


class HasNaiveTimes(Sound):
    def list_vms(self):
        return [replace(vm, created=datetime.fromisoformat("2024-01-01")) for vm in super().list_vms()]


class SecretInScope(Sound):
    scope = f"sound:{SECRET}"


class SecretInCause(Sound):
    def call(self):
        if self.broken:
            raise PermissionDeniedError("denied; check the key") from ValueError(SECRET)


class BoundToOneThread(Sound):
    def __init__(self):
        super().__init__()
        self.connection = sqlite3.connect(":memory:")

    def call(self):
        self.connection.execute("select 1")
        super().call()


class Contract(DriverContract):
    page_size = 2
    secrets = (SECRET,)

    def spellings(self, provider_id):
        return [provider_id.upper()]


def passes(test, driver):
    fixtures = {
        "driver": driver,
        "add_vm": driver.add,
        "break_cloud": lambda: setattr(driver, "broken", True),
    }
    try:
        test(*(fixtures[name] for name in inspect.signature(test).parameters))
    except (Exception, pytest.fail.Exception):
        return False
    return True


def failures(kind):
    tests = [(name, test) for name, test in inspect.getmembers(Contract()) if name.startswith("test_")]
    return {name.removeprefix("test_") for name, test in tests if not passes(test, kind())}


def test_a_sound_driver_passes():
    assert failures(Sound) == set()


@pytest.mark.parametrize(
    ("kind", "test"),
    [
        (FirstPageOnly, "lists_every_page"),
        (NeverAsks, "asks_before_it_deletes"),
        (NoTagFilter, "lists_no_vm_of_another_cluster"),
        (RunningOnly, "lists_and_deletes_a_stopped_vm"),
        (SwallowsListingErrors, "a_failed_listing_raises"),
        (SwallowsErrorsOfLaterPages, "a_listing_that_fails_halfway_raises"),
        (SwallowsDeletionErrors, "a_failed_deletion_raises"),
        (RaisesTheSDKsErrors, "a_failed_listing_raises"),
        (DeletesNothing, "deletes_only_the_vm_it_is_given"),
        (DeletesByPrefix, "deletes_only_the_vm_it_is_given"),
        (DeletesByName, "spares_a_later_vm_of_the_same_name"),
        (FailsOnWhatIsGone, "deleting_again_succeeds"),
        (TakesNoLastLook, "refuses_a_vm_tagged_to_keep_since_it_was_listed"),
        (KnowsOneSpelling, "gives_all_spellings_one_id"),
        (TakesAnyCloudsID, "gives_no_id_to_what_is_not_its_own"),
        (HasNaiveTimes, "describes_a_vm"),
        (SecretInScope, "shows_no_secret"),
        (SecretInCause, "a_failed_listing_raises"),
        (BoundToOneThread, "serves_several_threads"),
    ],
)
def test_a_broken_driver_fails(kind, test):
    assert test in failures(kind)
