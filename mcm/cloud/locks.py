"""Reads the locks of listed VMs."""

from mcm.cloud.calls import CloudCalls
from mcm.driver import DriverError, Lock, LockingDriver
from mcm.model import Binding, Key, ScopeListing


def can_lock(binding: Binding) -> bool:
    return isinstance(binding.driver, LockingDriver)


def list_locks(calls: CloudCalls, scope: ScopeListing) -> dict[Key, Lock]:
    """The lock of each VM of a scope. A driver without locks has only unlocked VMs. Raises CallFailed."""
    driver = scope.binding.driver
    if not scope.vms or not isinstance(driver, LockingDriver):
        return {key: Lock.NONE for key, _ in scope.vms}

    def read() -> dict[Key, Lock]:
        locks = driver.list_locks([vm for _, vm in scope.vms])
        if any(vm.provider_id not in locks for _, vm in scope.vms):
            raise DriverError("the driver left a VM out of its list of locks; report this to its authors")
        return {key: Lock(locks[vm.provider_id]) for key, vm in scope.vms}

    return calls.follow_listing(scope.binding, "list_locks", read)
