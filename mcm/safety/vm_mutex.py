"""Prevents a process from locking a VM while it unlocks or deletes that VM.

A lock takes several requests. Between those of a deletion it would make the deletion fail, and between those
of an unlock it could leave a lock without its mark, which mcm would take for a person's.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mcm.cloud.calls import CallFailed
from mcm.driver import RefusedError
from mcm.model import ListedVM


class VMMutex:
    """The changes that are under way. It never blocks: a caller that is refused tries again later."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: list[tuple[str, str, bool]] = []

    @contextmanager
    def hold(self, listed: ListedVM, *, locking: bool) -> Iterator[None]:
        """Raises CallFailed if the opposite change of this VM is under way."""
        vm = listed.binding.provider, listed.vm.provider_id
        with self._lock:
            if (*vm, not locking) in self._under_way:
                other = "unlocking or deleting" if locking else "locking"
                raise CallFailed(
                    listed.binding, RefusedError(f"mcm is {other} it right now, and will try again")
                )
            self._under_way.append((*vm, locking))
        try:
            yield
        finally:
            with self._lock:
                self._under_way.remove((*vm, locking))
