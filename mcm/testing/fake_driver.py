"""A cloud in memory. What only tests need lives here, so that `Driver` holds only what production calls."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mcm.driver import VM, RefusedError, confirm_deletion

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

    Faults are met in the order they were queued; `times=None` means every time. Callbacks run outside
    the lock, so they may change the fake or block.
    """

    def __init__(self, scope: str = "fake") -> None:
        self._scope = scope
        self._lock = threading.Lock()
        self._vms: dict[str, VM] = {}
        self._added = 0
        self._listings = 0
        self._deleted: list[VM] = []
        self._list_faults: list[_Fault] = []
        self._delete_faults: list[_Fault] = []
        self._list_callbacks: tuple[Callable[[], object], ...] = ()
        self._delete_callbacks: tuple[Callable[[VM], object], ...] = ()

    @property
    def scope(self) -> str:
        return self._scope

    def list_vms(self) -> Iterator[VM]:
        with self._lock:
            self._listings += 1
            vms = list(self._vms.values())
            fault = _take(self._list_faults)
        for callback in self._list_callbacks:
            callback()
        if fault:
            yield from vms[: fault.after]
            raise fault.error.with_traceback(None)
        yield from vms

    def delete_vm(self, vm: VM) -> None:
        for callback in self._delete_callbacks:
            callback(vm)
        confirm_deletion()
        key = self.vm_id(vm.provider_id)
        if key is None:
            raise RefusedError(f"{vm.provider_id} is not a provider ID of this driver")
        with self._lock:
            fault = _take(self._delete_faults, key)
            current = self._vms.get(key)
            # Under another uid it is a later VM, and the one asked for is gone.
            if current and current.uid == vm.uid and (fault is None or fault.takes_effect):
                if current.protected:
                    raise RefusedError(f"{vm.provider_id} is protected; lift that to have it deleted")
                self._deleted.append(self._vms.pop(key))
        if fault:
            raise fault.error.with_traceback(None)

    def vm_id(self, provider_id: str) -> str | None:
        match = _PROVIDER_ID.fullmatch(provider_id)
        return match[1].lower() if match else None

    def add_machine(self, provider_id: str, name: str, **vm_fields: Any) -> VM:
        """Add a VM, or replace the one with this ID. Unless `uid` is given, that is a re-creation."""
        key = self._key(provider_id)
        with self._lock:
            self._added += 1
            vm_fields.setdefault("uid", f"uid-{self._added}")
            vm = self._vms[key] = VM(provider_id=provider_id, machine_name=name, **vm_fields)
        return vm

    def remove_machine(self, provider_id: str) -> None:
        """Make a VM vanish, as if someone else had deleted it. One that is gone stays gone."""
        key = self._key(provider_id)
        with self._lock:
            self._vms.pop(key, None)

    @property
    def deleted(self) -> tuple[VM, ...]:
        """The VMs that `delete_vm` removed, in order."""
        with self._lock:
            return tuple(self._deleted)

    @property
    def listings(self) -> int:
        """How many listings began, failed ones included."""
        return self._listings

    def fail_list(self, error: BaseException, *, times: int | None = 1, after: int = 0) -> None:
        """Have listings raise `error` once they have yielded `after` VMs, or all there are."""
        with self._lock:
            self._list_faults.append(_Fault(error, times, after=after))

    def fail_delete(
        self,
        error: BaseException,
        *,
        times: int | None = 1,
        provider_id: str | None = None,
        takes_effect: bool = False,
    ) -> None:
        """Have deletions, of any VM or of one, raise `error`; with `takes_effect`, after deleting."""
        key = None if provider_id is None else self._key(provider_id)
        with self._lock:
            self._delete_faults.append(_Fault(error, times, vm_id=key, takes_effect=takes_effect))

    def on_list(self, callback: Callable[[], object]) -> None:
        """Call back in each listing, once its content is fixed."""
        with self._lock:
            self._list_callbacks += (callback,)

    def on_delete(self, callback: Callable[[VM], object]) -> None:
        """Call back at the start of each `delete_vm`."""
        with self._lock:
            self._delete_callbacks += (callback,)

    def clear_faults(self) -> None:
        """Forget what `fail_list` and `fail_delete` queued. Callbacks stay."""
        with self._lock:
            self._list_faults.clear()
            self._delete_faults.clear()

    def _key(self, provider_id: str) -> str:
        key = self.vm_id(provider_id)
        if key is None:
            raise ValueError(f"{provider_id!r} is not a fake provider ID; write fake:///ID")
        return key


def _take(faults: list[_Fault], vm_id: str | None = None) -> _Fault | None:
    for fault in faults:
        if fault.times != 0 and fault.vm_id in (None, vm_id):
            if fault.times is not None:
                fault.times -= 1
            return fault
    return None
