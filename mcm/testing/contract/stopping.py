"""The part of DriverContract for a StoppingDriver."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pytest

from mcm.driver import Driver, PowerState, RefusedError, StoppingDriver
from mcm.testing.contract.base import (
    SUFFIX,
    AddVM,
    ContractBase,
    call_unconfirmed,
    expect_refusal,
    find_vm,
    get_fixture,
)

_LAST_LOOK = "read the VM again and call check_last_look, as delete_vm does"


class StoppingContract(ContractBase):
    def test_lists_the_power_state(self, driver: Driver, add_vm: AddVM) -> None:
        _stopping(driver)
        states = [find_vm(driver, each).state for each in (add_vm("on"), add_vm("off", stopped=True))]
        assert states == [PowerState.RUNNING, PowerState.STOPPED], (
            f"a running and a stopped VM were listed as {states}; a StoppingDriver must fill in `VM.state`"
        )

    def test_stops_only_the_vm_it_is_given(self, driver: Driver, add_vm: AddVM) -> None:
        stopping = _stopping(driver)
        vm, other = find_vm(driver, add_vm("worker-1")), add_vm("worker-10")
        stopping.stop_vm(vm)
        stopping.stop_vm(vm)
        after = find_vm(driver, vm.provider_id)
        assert after.state in (PowerState.STOPPING, PowerState.STOPPED), "stop_vm left the VM running"
        assert not (after.deleting or after.protected) and after.uid == vm.uid, (
            f"{vm} became {after}; a stop must change only `state`"
        )
        assert _is_running(driver, other), "stop_vm stopped another VM too"

    def test_starts_only_the_vm_it_is_given_whatever_its_tags(self, driver: Driver, add_vm: AddVM) -> None:
        stopping = _stopping(driver)
        vm = find_vm(driver, add_vm("worker-1", stopped=True, keep=True))
        other = add_vm("worker-10", stopped=True)
        stopping.start_vm(vm)
        stopping.start_vm(vm)
        assert _is_running(driver, vm.provider_id), "start_vm left the VM stopped; a starting VM is RUNNING"
        assert not _is_running(driver, other), "start_vm started another VM too"

    def test_refuses_to_stop_a_vm_that_changed_since_it_was_listed(
        self, driver: Driver, add_vm: AddVM, request: pytest.FixtureRequest
    ) -> None:
        stopping, retag_vm = _stopping(driver), get_fixture(request, "retag_vm", driver)
        kept, adopted = add_vm("kept", keep=True), add_vm("adopted")
        stale = replace(find_vm(driver, kept), protected=False)
        expect_refusal(
            stopping.stop_vm, stale, f"stop_vm did not refuse a VM with the keep tag; {_LAST_LOOK}"
        )
        stale = find_vm(driver, adopted)
        retag_vm(adopted, SUFFIX)
        expect_refusal(stopping.stop_vm, stale, f"stop_vm did not refuse another cluster's VM; {_LAST_LOOK}")
        retag_vm(adopted, "")
        assert _is_running(driver, kept) and _is_running(driver, adopted), (
            "stop_vm refused only after the stop"
        )

    def test_asks_before_it_stops(self, driver: Driver, add_vm: AddVM) -> None:
        stopping = _stopping(driver)
        vm = find_vm(driver, add_vm("reprieved"))
        call_unconfirmed(stopping.stop_vm, vm)
        assert _is_running(driver, vm.provider_id), (
            "stop_vm must call confirm_deletion() just before the request that stops"
        )

    def test_a_vm_that_is_gone_counts_as_stopped_and_cannot_be_started(
        self, driver: Driver, add_vm: AddVM
    ) -> None:
        stopping = _stopping(driver)
        vm = find_vm(driver, add_vm("gone"))
        driver.delete_vm(vm)
        stopping.stop_vm(vm)
        expect_refusal(stopping.start_vm, vm, "start_vm must raise RefusedError for a VM that is gone")

    def test_neither_stops_nor_starts_a_later_vm_of_the_same_name(
        self, driver: Driver, add_vm: AddVM
    ) -> None:
        stopping = _stopping(driver)
        for name, call, stopped in (("stop", stopping.stop_vm, False), ("start", stopping.start_vm, True)):
            old = find_vm(driver, add_vm(name, stopped=stopped))
            driver.delete_vm(old)
            new = add_vm(name, stopped=stopped)
            with suppress(RefusedError):
                call(old)
            assert _is_running(driver, new) != stopped, (
                f"{name}_vm acted on a later VM of the same name; compare `uid` first"
            )

    def test_a_failed_stop_or_start_raises(
        self, driver: Driver, add_vm: AddVM, break_cloud: Callable[[], object]
    ) -> None:
        stopping = _stopping(driver)
        running, stopped = find_vm(driver, add_vm("on")), find_vm(driver, add_vm("off", stopped=True))
        break_cloud()
        self._check_fails(lambda: stopping.stop_vm(running), "stop_vm")
        self._check_fails(lambda: stopping.start_vm(stopped), "start_vm")


def _stopping(driver: Driver) -> StoppingDriver:
    if isinstance(driver, StoppingDriver):
        return driver
    pytest.skip("the driver is not a StoppingDriver")


def _is_running(driver: Driver, provider_id: str) -> bool:
    return find_vm(driver, provider_id).state == PowerState.RUNNING
