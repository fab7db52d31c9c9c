"""A cloud in memory, with the four members of `Driver` and hooks for tests.

The hooks live here and not in the protocol, so that `Driver` holds only what production calls.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

from mcm.driver import VM, RefusedError, check_last_look, confirm_deletion

_PROVIDER_ID = re.compile(r"fake:///(?:[^/]+/)?([^/]+)", re.IGNORECASE)


@dataclass
class _Fault:
    error: BaseException
    times: int | None
    after: int = 0
    vm_id: str | None = None
    takes_effect: bool = False


class FakeDriver:
    """A `Driver` whose provider IDs are `fake:///ID` or `fake:///ZONE/ID`, in any letter case.

    Faults are raised in the order they were queued; `times=None` means every time. Callbacks run outside
    the fake's mutex, so they may change the fake or block.
    """

    def __init__(self, scope: str = "fake") -> None:
        self._scope = scope
        self._mutex = threading.RLock()
        self._vms: dict[str, VM] = {}
        self._added = 0
        self._listings = 0
        self._deleted: list[VM] = []
        self._faults: defaultdict[str, list[_Fault]] = defaultdict(list)
        self._callbacks: defaultdict[str, tuple[Callable[..., object], ...]] = defaultdict(tuple)

    @property
    def scope(self) -> str:
        return self._scope

    def list_vms(self) -> Iterator[VM]:
        with self._mutex:
            self._listings += 1
            vms = [vm for vm in self._vms.values() if self._in_scope(vm)]
            fault = self._take_fault("list")
        for callback in self._callbacks["list"]:
            callback()
        if fault:
            yield from vms[: fault.after]
            raise fault.error.with_traceback(None)
        yield from vms

    def delete_vm(self, vm: VM) -> None:
        self._call("delete", vm, self._delete, confirm=True)

    def vm_id(self, provider_id: str) -> str | None:
        match = _PROVIDER_ID.fullmatch(provider_id)
        return match[1].lower() if match else None

    def add_machine(self, provider_id: str, name: str, **vm_fields: Any) -> VM:
        """Add a VM, or replace the one with this ID. Unless `uid` is given, that is a re-creation."""
        key = self._key(provider_id)
        with self._mutex:
            self._added += 1
            vm_fields.setdefault("uid", f"uid-{self._added}")
            vm = self._vms[key] = VM(provider_id=provider_id, machine_name=name, **vm_fields)
        return vm

    def remove_machine(self, provider_id: str) -> None:
        """Remove a VM as if someone else had deleted it. Does nothing if it is already gone."""
        key = self._key(provider_id)
        with self._mutex:
            self._vms.pop(key, None)

    @property
    def deleted(self) -> tuple[VM, ...]:
        """The VMs that `delete_vm` removed, in order."""
        with self._mutex:
            return tuple(self._deleted)

    @property
    def listings(self) -> int:
        """How many listings began, failed ones included."""
        return self._listings

    def fail_list(self, error: BaseException, *, times: int | None = 1, after: int = 0) -> None:
        """Make listings raise `error` after they have yielded `after` VMs, or all VMs if there are fewer."""
        with self._mutex:
            self._faults["list"].append(_Fault(error, times, after=after))

    def _fail(
        self,
        action: str,
        error: BaseException,
        *,
        times: int | None = 1,
        provider_id: str | None = None,
        takes_effect: bool = False,
    ) -> None:
        """Make an action, on any VM or on one, raise `error`. With `takes_effect` it is carried out first."""
        key = None if provider_id is None else self._key(provider_id)
        with self._mutex:
            self._faults[action].append(_Fault(error, times, vm_id=key, takes_effect=takes_effect))

    def _on(self, action: str, callback: Callable[..., object]) -> None:
        """Call back with the VM at the start of an action, or in a listing once its content is fixed."""
        with self._mutex:
            self._callbacks[action] += (callback,)

    fail_delete = partialmethod(_fail, "delete")
    on_list = partialmethod(_on, "list")
    on_delete = partialmethod(_on, "delete")

    def clear_faults(self) -> None:
        """Forget all queued faults. Callbacks stay."""
        with self._mutex:
            self._faults.clear()

    def _delete(self, listed: VM, current: VM | None) -> None:
        if current:
            self._check_last_look(listed, current)
            self._deleted.append(self._vms.pop(self._key(current.provider_id)))

    def _in_scope(self, vm: VM) -> bool:
        """Whether the VM has the cluster's tags. Only a FakeCloudDriver can take them away."""
        return True

    def _check_last_look(self, listed: VM, current: VM) -> None:
        check_last_look(listed, current if self._in_scope(current) else None)

    def _call(self, action: str, vm: VM, apply: Callable[[VM, VM | None], None], *, confirm: bool) -> None:
        """Make one call about one VM: run the callbacks, then `apply(vm, the VM as it is now)` or a fault."""
        for callback in self._callbacks[action]:
            callback(vm)
        if confirm:
            confirm_deletion()
        key = self.vm_id(vm.provider_id)
        if key is None:
            raise RefusedError(f"{vm.provider_id} is not a provider ID of this driver")
        with self._mutex:
            fault = self._take_fault(action, key)
            if fault is None or fault.takes_effect:
                apply(vm, self._current(vm))
        if fault:
            raise fault.error.with_traceback(None)

    def _current(self, vm: VM) -> VM | None:
        """This very VM as it is now. A VM with the same ID and another uid is a later one."""
        current = self._vms.get(self._key(vm.provider_id))
        return current if current and current.uid == vm.uid else None

    def _take_fault(self, action: str, vm_id: str | None = None) -> _Fault | None:
        for fault in self._faults[action]:
            if fault.times != 0 and fault.vm_id in (None, vm_id):
                if fault.times is not None:
                    fault.times -= 1
                return fault
        return None

    def _key(self, provider_id: str) -> str:
        key = self.vm_id(provider_id)
        if key is None:
            raise ValueError(f"{provider_id!r} is not a fake provider ID; write fake:///ID")
        return key
