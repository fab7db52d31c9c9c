"""The only caller of the drivers' methods that change a VM or another resource.

Whatever deletes, stops or unlocks takes a permit. The permit is checked just before the driver is called,
because an outside driver need not confirm, and again when the driver calls `confirm_deletion()`. A start, a
lock and the removal of a sweep's tag take nothing away, and so need none.

The methods raise Refused if the gate refuses before the call, and CallFailed if the call fails.
"""

from collections.abc import Callable, Sequence
from typing import Any

from mcm.cloud.calls import CloudCalls
from mcm.cloud.inventory import CloudAccount
from mcm.driver import DriverError, Lock, LockingDriver, Resource, StoppingDriver, UnstoppableError
from mcm.model import Binding, ListedVM
from mcm.safety.gate import Permit, Refused
from mcm.safety.paths import Step
from mcm.safety.vm_mutex import VMMutex


class Executor:
    """Changes the VMs of a `Driver`. Call `calls.admit` first, so that the last check follows that wait."""

    def __init__(self, calls: CloudCalls, mutex: VMMutex | None = None) -> None:
        """All executors of a process share the mutex."""
        self.calls, self._mutex = calls, mutex or VMMutex()

    def delete(self, permit: Permit[ListedVM]) -> None:
        _check(permit, Step.DELETE)
        vm, binding = permit.target.vm, permit.target.binding
        with self._mutex.hold(permit.target, locking=False):
            self.calls.change(binding, "delete", lambda: binding.driver.delete_vm(vm), permit.refusal)

    def stop(self, permit: Permit[ListedVM]) -> None:
        """A driver that cannot stop VMs fails as UnstoppableError."""
        _check(permit, Step.STOP)
        vm, binding = permit.target.vm, permit.target.binding
        self.calls.change(binding, "stop", lambda: _stopping(binding).stop_vm(vm), permit.refusal)

    def unlock(self, permit: Permit[ListedVM]) -> None:
        _check(permit, Step.UNLOCK)
        vm, binding = permit.target.vm, permit.target.binding
        with self._mutex.hold(permit.target, locking=False):
            self.calls.change_lock(binding, "unlock", lambda: _locking(binding).unlock_vm(vm), permit.refusal)

    def start(self, listed: ListedVM) -> None:
        self.calls.change(listed.binding, "start", lambda: _stopping(listed.binding).start_vm(listed.vm), str)

    def lock(self, listed: ListedVM) -> Lock:
        """Lock a VM, and return its lock."""
        vm, binding = listed.vm, listed.binding
        with self._mutex.hold(listed, locking=True):
            return self.calls.change_lock(binding, "lock", lambda: Lock(_locking(binding).lock_vm(vm)), str)


class AccountExecutor:
    """Changes the resources of an inventory. It waits for the rate limit, and repeats a throttled call."""

    def __init__(self, account: CloudAccount) -> None:
        self._account = account

    def delete(self, permit: Permit[Resource], along: Sequence[Permit[Resource]] = ()) -> None:
        """Delete a resource. Of a VM's parts, the driver spares all but those in `along`."""
        inventory, parts = self._account.sweeping, [each.target for each in along]
        self._change([permit, *along], Step.DELETE, lambda: inventory.delete_resource(permit.target, parts))

    def stop(self, permit: Permit[Resource]) -> None:
        inventory = self._account.sweeping
        self._change([permit], Step.STOP, lambda: inventory.stop_resource(permit.target))

    def mark(self, permit: Permit[Resource], value: str) -> None:
        """Set the sweep's tag. That leads to a deletion, so it takes a permit, for whichever step."""
        inventory = self._account.sweeping
        self._change([permit], permit.step, lambda: inventory.set_sweep_tag(permit.target, value))

    def start(self, vm: Resource) -> None:
        inventory = self._account.sweeping
        self._account.change(vm, lambda: inventory.start_resource(vm), str)

    def unmark(self, resource: Resource) -> None:
        inventory = self._account.sweeping
        self._account.change(resource, lambda: inventory.set_sweep_tag(resource, ""), str)

    def _change(self, permits: Sequence[Permit[Resource]], step: Step, call: Callable[[], None]) -> None:
        def check_and_call() -> None:
            for each in permits:
                _check(each, step)
            call()

        def refusal() -> str:
            return next(filter(None, (each.refusal() for each in permits)), "")

        self._account.change(permits[0].target, check_and_call, refusal)


def _check(permit: Permit[Any], step: Step) -> None:
    if refusal := permit.refusal() if permit.step == step else f"its permit is to {permit.step} it":
        raise Refused(permit.target, refusal)


def _stopping(binding: Binding) -> StoppingDriver:
    if not isinstance(binding.driver, StoppingDriver):
        raise UnstoppableError("its driver cannot stop or start VMs")
    return binding.driver


def _locking(binding: Binding) -> LockingDriver:
    if not isinstance(binding.driver, LockingDriver):
        raise DriverError("its driver cannot lock or unlock VMs")
    return binding.driver
