"""The settings, fixture types and checks that all parts of DriverContract share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Protocol

import pytest

from mcm.driver import VM, Driver, DriverError, LockingDriver, RefusedError, StoppingDriver
from mcm.driver.calls import CallControl, current_call

SUFFIX = "-2"
"""Appended to the name of the driver's cluster, it gives the name of a neighbouring cluster."""


class AddVM(Protocol):
    def __call__(
        self, name: str, *, foreign: bool = False, stopped: bool = False, keep: bool = False
    ) -> str: ...


class ContractBase:
    page_size: int = 10
    """The most VMs on one page of the test cloud's listings."""
    secrets: Sequence[str] = ()
    """The driver's credentials, which neither its scope nor its errors may show."""

    def spellings(self, provider_id: str) -> Iterable[str]:
        """Other ways to write this VM's provider ID, such as its Node's."""
        return ()

    def _check_fails(self, call: Callable[[], object], member: str) -> None:
        """Check that a call to a broken cloud raises a DriverError that is fit to show."""
        try:
            call()
        except DriverError as error:
            self._check_error(error)
        else:
            pytest.fail(f"{member} returned although the cloud failed; raise a DriverError")

    def _check_error(self, error: DriverError) -> None:
        assert len(str(error).splitlines()) == 1, f"{str(error)!r} is not one line with cause and fix"
        cause: BaseException | None = error
        while cause is not None:
            self._check_no_secret(str(cause), "an error, or the one it was raised from,")
            cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__

    def _check_no_secret(self, text: str, where: str) -> None:
        if any(secret in text for secret in self.secrets):
            pytest.fail(f"{where} shows a secret")


def get_fixture(request: pytest.FixtureRequest, name: str, driver: object) -> Any:
    """Get a fixture that a subclass written for 0.1.0 lacks, and skip the test if it is missing.

    A driver that can stop or lock is newer than 0.1.0, so its test fails instead.
    """
    try:
        return request.getfixturevalue(name)
    except pytest.FixtureLookupError as error:
        if error.argname != name:
            raise
    message = f"add the fixture `{name}` to run this test; DriverContract's docstring describes it"
    if isinstance(driver, StoppingDriver | LockingDriver):
        pytest.fail(message)
    pytest.skip(message)


def find_vm(driver: Driver, provider_id: str) -> VM:
    vm_id = driver.vm_id(provider_id)
    found = [vm for vm in driver.list_vms() if driver.vm_id(vm.provider_id) == vm_id]
    assert len(found) == 1, f"{provider_id} was listed {len(found)} times"
    return found[0]


def list_names(driver: Driver) -> list[str]:
    return sorted(vm.machine_name for vm in driver.list_vms() if not vm.deleting)


def expect_names(driver: Driver, names: list[str]) -> None:
    listed = list_names(driver)
    assert listed == sorted(names), f"listed {listed}, but the scope holds {sorted(names)}"


def expect_refusal(call: Callable[[VM], object], vm: VM, message: str) -> None:
    try:
        call(vm)
    except RefusedError:
        return
    pytest.fail(message)


def call_unconfirmed(call: Callable[[VM], object], vm: VM) -> None:
    """Make a call in which `confirm_deletion()` refuses."""
    context = copy_context()
    context.run(current_call.set, CallControl(refusal=lambda: "the test says so"))
    with suppress(RefusedError):
        context.run(call, vm)
