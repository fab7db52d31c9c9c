"""A sound driver passes the contract, and each way of breaking that driver fails it."""

import itertools
import sqlite3
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import pytest

from mcm.driver import DriverError, PermissionDeniedError, check_last_look
from mcm.testing.contract.driver import DriverContract
from tests.drivers.sound_driver import SECRET, Cloud, Complete, Sound, run_contract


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
        return super().wanted(row) and not row.stopped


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
        if self.cloud.broken:
            raise ConnectionError


class DeletesNothing(Sound):
    def delete_vm(self, vm):
        self.call()


class DeletesByPrefix(Sound):
    def delete_vm(self, vm):
        for name, row in list(self.cloud.rows.items()):
            if name.startswith(vm.machine_name):
                super().delete_vm(row.vm)


class DeletesByName(Sound):
    def delete_vm(self, vm):
        row = self.cloud.rows.get(vm.machine_name)
        super().delete_vm(row.vm if row else vm)


class FailsOnWhatIsGone(Sound):
    def delete_vm(self, vm):
        if vm.machine_name not in self.cloud.rows:
            raise DriverError("not found")
        super().delete_vm(vm)


class TakesNoLastLook(Sound):
    def delete_vm(self, vm):
        if row := self.cloud.rows.get(vm.machine_name):
            row.vm = replace(row.vm, protected=vm.protected)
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
        if self.cloud.broken:
            raise PermissionDeniedError("denied; check the key") from ValueError(SECRET)


class BoundToOneThread(Sound):
    def __init__(self, cloud, cluster):
        super().__init__(cloud, cluster)
        self.connection = sqlite3.connect(":memory:")

    def call(self):
        self.connection.execute("select 1")
        super().call()


class ConstantScope(Sound):
    scope = "sound"


class ScopeWithoutTheCluster(Sound):
    @property
    def scope(self):
        return "sound"


class ScopeOfTheInstance(Sound):
    @property
    def scope(self):
        return f"sound {id(self)}"


class MatchesLongerTags(Sound):
    def wanted(self, row):
        return row.cluster.startswith(self.cluster)


class MatchesShorterTags(Sound):
    def wanted(self, row):
        return self.cluster.startswith(row.cluster)


class DoesNotCheckTheTagsAgain(Sound):
    def look(self, vm, row):
        check_last_look(vm, row.vm)


class ChecksTheTagsAgainByPrefix(Sound):
    def look(self, vm, row):
        check_last_look(vm, row.vm if row.cluster.startswith(self.cluster) else None)


class HasWritableTags(Sound):
    def describe(self, row):
        return replace(row.vm, tags={"cluster": row.cluster})


def failures(kind):
    return set(run_contract(kind).failed)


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


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (ConstantScope, "build `scope` from the account, the place and the cluster's tag"),
        (ScopeWithoutTheCluster, "build `scope` from the account, the place and the cluster's tag"),
        (ScopeOfTheInstance, "build `scope` from the configuration alone"),
        (MatchesLongerTags, "compare the whole tag for equality"),
        (MatchesShorterTags, "compare the whole tag for equality"),
        (DoesNotCheckTheTagsAgain, "read the VM again, compare its tags"),
        (ChecksTheTagsAgainByPrefix, "read the VM again, compare its tags"),
        (HasWritableTags, "wrap it in types.MappingProxyType"),
    ],
)
def test_a_broken_driver_is_told_what_to_change(kind, advice):
    assert advice in "\n".join(run_contract(kind).failed.values())


@pytest.mark.parametrize(("kind", "outcome"), [(Sound, pytest.skip), (Complete, pytest.fail)])
def test_only_a_driver_that_cannot_stop_or_lock_may_lack_the_newer_fixtures(request, kind, outcome):
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="`neighbour_driver`") as raised:
        DriverContract().test_the_scope_differs_between_clusters(kind(Cloud(), "ours"), request)
    assert raised.type is outcome.Exception
