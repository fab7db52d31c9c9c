"""Reads the locks of listed VMs."""

from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial

from mcm.cloud.calls import CallFailed, CloudCalls
from mcm.driver import DriverError, Lock, LockingDriver
from mcm.errors import Failure, Problem
from mcm.model import Binding, ClusterListing, Key, ListedVM, ScopeListing
from mcm.runtime.runner import ThreadRunner


def can_lock(binding: Binding) -> bool:
    return isinstance(binding.driver, LockingDriver)


def describe_lock_limit(binding: Binding) -> str:
    """What the driver says that its cloud's lock does not prevent; usually nothing."""
    return str(getattr(binding.driver, "lock_limit", ""))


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


def list_vms_with_locks(
    calls: CloudCalls, listing: ClusterListing
) -> tuple[list[tuple[ListedVM, Lock | None]], list[Problem]]:
    """Each listed VM once, with its lock or None if that could not be read; and why it could not."""
    found: dict[Key, tuple[ListedVM, Lock | None]] = {}
    problems = []
    for scope in listing.scopes:
        try:
            locks = list_locks(calls, scope)
        except CallFailed as failure:
            locks = {}
            problems.append(failure.problem)
        for key, vm in scope.vms:
            found.setdefault(key, (ListedVM(key, vm, scope.binding), locks.get(key)))
    return list(found.values()), problems


class BackgroundLockListing:
    """Lists the locks of some scopes while the caller does other work, for a report that can do without."""

    def __init__(self, calls: CloudCalls, scopes: Sequence[ScopeListing]) -> None:
        runner = calls.runner or ThreadRunner(idle_seconds=0)
        self._reads = {runner.submit(partial(list_locks, calls, each)): each.binding for each in scopes}

    def result(self, seconds: float) -> tuple[dict[Key, Lock], list[Problem]]:
        """The locks that have been read within `seconds`, and why the others have not."""
        locks: dict[Key, Lock] = {}
        problems = []
        done = wait(self._reads, seconds).done
        for read, binding in self._reads.items():
            if read not in done:
                problems.append(Problem(binding.object, f"its locks were not listed within {seconds:g}s"))
                continue
            try:
                locks |= read.result()
            except Failure as failure:
                problems.append(failure.problem)
        return locks, problems
