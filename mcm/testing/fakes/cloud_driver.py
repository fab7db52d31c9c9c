"""A cloud in memory that also has the optional protocols for locating, stopping and locking."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partialmethod
from typing import Any, TypeGuard

from mcm.driver import VM, Location, Lock, PowerState, Protection, RefusedError, UnstoppableError
from mcm.driver.last_look import check_unlock, has_keep_tag
from mcm.testing.fakes.driver import FakeDriver


class FakeCloudDriver(FakeDriver):
    """A FakeDriver that is also a LocatedDriver, a StoppingDriver and a LockingDriver.

    Without a `location`, the scope's first word is the account and the rest is the cluster. VMs start
    running and unlocked, and stop at once. The `fail_` and `on_` hooks work like those for deletions.
    """

    def __init__(self, scope: str = "fake", *, location: Location | None = None) -> None:
        super().__init__(scope)
        account, _, cluster = scope.partition(" ")
        self.location = location or Location(account=account, cluster=cluster)
        self._locks: dict[str, Lock] = {}
        self._unstoppable: set[str] = set()
        self._out_of_scope: set[str] = set()
        self._stopped: list[VM] = []
        self._started: list[VM] = []
        self._locked: list[VM] = []
        self._unlocked: list[VM] = []

    def stop_vm(self, vm: VM) -> None:
        self._call("stop", vm, self._stop, confirm=True)

    def start_vm(self, vm: VM) -> None:
        self._call("start", vm, self._start, confirm=False)

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        with self._mutex:
            if fault := self._take_fault("list_locks"):
                raise fault.error.with_traceback(None)
            return {vm.provider_id: self._read_lock(vm) for vm in vms}

    def lock_vm(self, vm: VM) -> Lock:
        self._call("lock", vm, self._lock, confirm=False)
        with self._mutex:
            return self._read_lock(vm) if self._is_lockable(self._current(vm)) else Lock.NONE

    def unlock_vm(self, vm: VM) -> None:
        self._call("unlock", vm, self._unlock, confirm=True)

    def add_machine(self, provider_id: str, name: str, **vm_fields: Any) -> VM:
        """Add or replace a VM. One that is replaced under the same `uid` retains its state and its lock."""
        key = self._key(provider_id)
        with self._mutex:
            earlier = self._vms.get(key)
            if earlier and earlier.uid == vm_fields.get("uid"):
                vm_fields.setdefault("state", earlier.state)
            else:
                vm_fields.setdefault("state", PowerState.RUNNING)
                self._locks.pop(key, None)
                self._unstoppable.discard(key)
                self._out_of_scope.discard(key)
            return super().add_machine(provider_id, name, **vm_fields)

    def set_state(self, provider_id: str, state: PowerState) -> None:
        """Stop or start a VM as if someone else had done it."""
        with self._mutex:
            key = self._existing_key(provider_id)
            self._vms[key] = replace(self._vms[key], state=state)

    def make_unstoppable(self, provider_id: str) -> None:
        """Make `stop_vm` raise UnstoppableError for this VM."""
        with self._mutex:
            self._unstoppable.add(self._existing_key(provider_id))

    def set_in_scope(self, provider_id: str, in_scope: bool) -> None:
        """Take the cluster's tags from a VM, or give them back. Without them it exists but is not listed."""
        with self._mutex:
            change = self._out_of_scope.discard if in_scope else self._out_of_scope.add
            change(self._existing_key(provider_id))

    def lock_of(self, provider_id: str) -> Lock:
        """The VM's lock; NONE if the VM is gone."""
        key = self._key(provider_id)
        with self._mutex:
            return self._locks.get(key, Lock.NONE) if key in self._vms else Lock.NONE

    def set_lock(self, provider_id: str, lock: Lock) -> None:
        """Change a VM's lock from outside.

        FOREIGN is a person's lock. As on AWS, it refuses deletions but does not make the VM `protected`.
        INCOMPLETE is a lock that was half made or was lifted, and UNSUPPORTED a VM that cannot be locked.
        """
        with self._mutex:
            self._locks[self._existing_key(provider_id)] = lock

    def try_delete(self, provider_id: str) -> bool:
        """Delete a VM as another collector would, and return whether it was deleted.

        Any lock or deletion protection refuses it; the keep tag does not. `deleted` does not record it.
        """
        key = self._key(provider_id)
        with self._mutex:
            vm = self._vms.get(key)
            if vm is None or vm.protection is Protection.DELETION_PROTECTION:
                return False
            if self.lock_of(provider_id) in (Lock.OURS, Lock.FOREIGN):
                return False
            self.remove_machine(provider_id)
            return True

    @property
    def stopped(self) -> tuple[VM, ...]:
        """The VMs that `stop_vm` stopped, in order."""
        return tuple(self._stopped)

    @property
    def started(self) -> tuple[VM, ...]:
        """The VMs that `start_vm` started, in order."""
        return tuple(self._started)

    @property
    def locked(self) -> tuple[VM, ...]:
        """The VMs on which `lock_vm` set or completed a lock, in order."""
        return tuple(self._locked)

    @property
    def unlocked(self) -> tuple[VM, ...]:
        """The VMs from which `unlock_vm` removed a lock or a mark, in order."""
        return tuple(self._unlocked)

    fail_stop = partialmethod(FakeDriver._fail, "stop")
    fail_start = partialmethod(FakeDriver._fail, "start")
    fail_lock = partialmethod(FakeDriver._fail, "lock")
    fail_unlock = partialmethod(FakeDriver._fail, "unlock")
    fail_list_locks = partialmethod(FakeDriver._fail, "list_locks")
    on_stop = partialmethod(FakeDriver._on, "stop")
    on_start = partialmethod(FakeDriver._on, "start")
    on_lock = partialmethod(FakeDriver._on, "lock")
    on_unlock = partialmethod(FakeDriver._on, "unlock")

    def _delete(self, listed: VM, current: VM | None) -> None:
        if self._read_lock(listed) is Lock.FOREIGN:
            raise RefusedError(
                f"VM {listed.provider_id} has somebody else's lock; lift it to have it deleted"
            )
        super()._delete(listed, current)

    def _stop(self, listed: VM, current: VM | None) -> None:
        if current is None:
            return
        self._check_last_look(listed, current)
        if current.state in (PowerState.STOPPING, PowerState.STOPPED):
            return
        if current.parts_only or self._key(current.provider_id) in self._unstoppable:
            raise UnstoppableError(f"the cloud cannot stop VM {current.provider_id}")
        self.set_state(current.provider_id, PowerState.STOPPED)
        self._stopped.append(current)

    def _start(self, listed: VM, current: VM | None) -> None:
        if current is None or current.deleting:
            raise RefusedError(f"VM {listed.provider_id} is gone, so it cannot be started")
        if current.state is PowerState.STOPPING:
            raise RefusedError(f"VM {listed.provider_id} is still stopping; try again when it has stopped")
        if current.state is not PowerState.RUNNING:
            self.set_state(current.provider_id, PowerState.RUNNING)
            self._started.append(current)

    def _lock(self, listed: VM, current: VM | None) -> None:
        if self._is_lockable(current) and self._read_lock(listed) in (Lock.NONE, Lock.INCOMPLETE):
            self.set_lock(current.provider_id, Lock.OURS)
            self._locked.append(current)

    def _unlock(self, listed: VM, current: VM | None) -> None:
        if current and self._read_lock(listed) in (Lock.OURS, Lock.INCOMPLETE):
            check_unlock(listed, tagged_to_keep=has_keep_tag(current))
            self.set_lock(current.provider_id, Lock.NONE)
            self._unlocked.append(current)

    def _in_scope(self, vm: VM) -> bool:
        return not self._out_of_scope or self._key(vm.provider_id) not in self._out_of_scope

    def _is_lockable(self, vm: VM | None) -> TypeGuard[VM]:
        return vm is not None and not vm.deleting and self._in_scope(vm)

    def _read_lock(self, vm: VM) -> Lock:
        return self.lock_of(vm.provider_id) if self._current(vm) else Lock.NONE

    def _existing_key(self, provider_id: str) -> str:
        key = self._key(provider_id)
        if key not in self._vms:
            raise ValueError(f"there is no VM {provider_id}; add it with add_machine first")
        return key
