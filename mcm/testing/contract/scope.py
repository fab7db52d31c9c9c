"""The part of DriverContract that checks how a driver tells its cluster from a neighbouring one."""

from collections.abc import Callable

import pytest

from mcm.driver import Driver, LocatedDriver, Location
from mcm.testing.contract.base import (
    SUFFIX,
    AddVM,
    ContractBase,
    expect_names,
    expect_refusal,
    find_vm,
    get_fixture,
    list_names,
)

_CONSTANT_SCOPE = (
    "mcm lists equal scopes once, and would judge one cluster's VMs by another's Machines; "
    "build `scope` from the account, the place and the cluster's tag"
)
_PREFIX_MATCH = "compare the whole tag for equality, not by prefix, substring or wildcard"


class ScopeContract(ContractBase):
    def test_the_scope_differs_between_clusters(self, driver: Driver, request: pytest.FixtureRequest) -> None:
        constant = getattr(type(driver), "scope", None) is driver.scope
        assert not constant, f"`scope` is the constant {driver.scope!r}. {_CONSTANT_SCOPE}"
        neighbour = get_fixture(request, "neighbour_driver", driver)(SUFFIX)
        assert neighbour.scope != driver.scope, (
            f"two clusters have the scope {driver.scope!r}. {_CONSTANT_SCOPE}"
        )

    def test_the_scope_is_the_same_for_one_cluster(
        self, driver: Driver, request: pytest.FixtureRequest
    ) -> None:
        again = get_fixture(request, "neighbour_driver", driver)("")
        assert again.scope == driver.scope, (
            f"one cluster has the scopes {driver.scope!r} and {again.scope!r}; "
            "build `scope` from the configuration alone, because mcm builds drivers again"
        )

    def test_lists_no_vm_of_a_cluster_with_a_longer_name(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        retag_vm = get_fixture(request, "retag_vm", driver)
        add_vm("ours")
        retag_vm(add_vm("theirs"), SUFFIX)
        assert "theirs" not in list_names(driver), (
            f"the driver of cluster NAME listed a VM of cluster NAME{SUFFIX}; {_PREFIX_MATCH}"
        )
        expect_names(driver, ["ours"])

    def test_lists_no_vm_of_a_cluster_with_a_shorter_name(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        neighbour = get_fixture(request, "neighbour_driver", driver)(SUFFIX)
        add_vm("ours")
        get_fixture(request, "retag_vm", driver)(add_vm("theirs"), SUFFIX)
        assert "ours" not in list_names(neighbour), (
            f"the driver of cluster NAME{SUFFIX} listed a VM of cluster NAME; {_PREFIX_MATCH}"
        )
        expect_names(neighbour, ["theirs"])

    def test_refuses_a_vm_that_left_the_cluster_since_it_was_listed(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        retag_vm = get_fixture(request, "retag_vm", driver)
        provider_id = add_vm("adopted")
        adopted, leaked = find_vm(driver, provider_id), find_vm(driver, add_vm("leaked"))
        retag_vm(provider_id, SUFFIX)
        expect_refusal(
            driver.delete_vm,
            adopted,
            f"delete_vm did not refuse a VM that was re-tagged for cluster NAME{SUFFIX} after the listing; "
            "read the VM again, compare its tags as list_vms does, and pass the result to check_last_look",
        )
        driver.delete_vm(leaked)
        retag_vm(provider_id, "")
        expect_names(driver, ["adopted"])

    def test_states_its_location_without_calling_the_cloud(
        self, driver: Driver, break_cloud: Callable[[], object]
    ) -> None:
        break_cloud()
        location = _location(driver)
        assert isinstance(location, Location), "`location` must be a property that returns a Location"
        assert location.account.strip(), (
            "`location.account` is empty; name the account, or hash the credential"
        )
        assert isinstance(location.tags, tuple), "`location.tags` is not a tuple"
        self._check_no_secret(repr(location), "the location")

    def test_clusters_of_one_account_differ_in_location_but_not_in_account(
        self, driver: Driver, request: pytest.FixtureRequest
    ) -> None:
        ours = _location(driver)
        theirs = _location(get_fixture(request, "neighbour_driver", driver)(SUFFIX))
        assert (ours.account, ours.region) == (theirs.account, theirs.region), (
            f"{ours} and {theirs} are in one place, and must share its rate limit; "
            "leave the cluster out of `account` and `region`"
        )
        assert not ours.cluster or theirs.cluster == ours.cluster + SUFFIX, (
            f"clusters NAME and NAME{SUFFIX} are called {ours.cluster!r} and {theirs.cluster!r}; "
            "set `location.cluster` to the name in the cluster's tag"
        )


def _location(driver: Driver) -> Location:
    if not isinstance(driver, LocatedDriver):
        pytest.skip("the driver is not a LocatedDriver")
    return driver.location
