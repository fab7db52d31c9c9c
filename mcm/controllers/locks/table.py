"""The listed VMs and what is known of their locks, so that a release needs no listing."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType

from mcm.driver import Lock
from mcm.model import Key, ListedVM

OURS_OR_MAYBE = frozenset((Lock.OURS, Lock.INCOMPLETE))
LOCKED = frozenset((Lock.OURS, Lock.FOREIGN))


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    listed: ListedVM
    lock: Lock
    """INCOMPLETE also stands for "not known". Such a VM is locked or unlocked again, whichever is due."""
    shown: Lock | None
    """What the last listing showed, which on AWS is less than a call finds out."""
    checked: float
    """When a call last read its lock or, before that, when it was first listed, as a Unix time."""


class LockTable:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Key, Entry] = {}
        self._changed_since_listing: set[Key] = set()

    def entries(self) -> Mapping[Key, Entry]:
        with self._lock:
            return MappingProxyType(dict(self._entries))

    def get(self, key: Key) -> Entry | None:
        return self._entries.get(key)

    def begin_listing(self) -> None:
        """From now on, what a call finds out overrules the listing, which may be older."""
        with self._lock:
            self._changed_since_listing = set()

    def store_listing(
        self, found: Iterable[tuple[ListedVM, Lock | None]], now: float, *, complete: bool
    ) -> list[Entry]:
        """Store the VMs, each with its lock or None if that could not be read.

        Only a complete listing removes VMs. Returns those that it has removed.
        """
        with self._lock:
            entries = {} if complete else dict(self._entries)
            for listed, shown in found:
                old = self._entries.get(listed.key)
                if old is None:
                    lock = Lock.INCOMPLETE if shown is None else shown
                elif shown is None or listed.key in self._changed_since_listing:
                    lock = old.lock
                else:
                    lock = _reconcile(old, shown)
                checked = old.checked if old else now
                entries[listed.key] = Entry(listed=listed, lock=lock, shown=shown, checked=checked)
            removed = [each for key, each in self._entries.items() if key not in entries]
            self._entries = entries
        return removed

    def expire_checks(self) -> None:
        """Make every lock due for its check for drift."""
        with self._lock:
            self._entries = {key: replace(each, checked=0) for key, each in self._entries.items()}

    def store_result(self, key: Key, lock: Lock, now: float) -> None:
        with self._lock:
            self._changed_since_listing.add(key)
            if old := self._entries.get(key):
                self._entries[key] = replace(old, lock=lock, checked=now)


def _reconcile(old: Entry, shown: Lock) -> Lock:
    if old.lock in (Lock.FOREIGN, Lock.UNSUPPORTED) and shown is old.shown:
        return old.lock  # a call has seen what listings do not show
    if old.lock is Lock.OURS and shown is Lock.NONE:
        return Lock.INCOMPLETE  # the listing may lag
    return shown
