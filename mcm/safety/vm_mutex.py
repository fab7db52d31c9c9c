"""Prevents a process from locking a VM while it unlocks or deletes that VM.

A lock takes several requests. Between those of a deletion it would make the deletion fail, and between those
of an unlock it could leave a lock without its mark, which mcm would take for a person's.
"""

import threading
from collections import Counter
from collections.abc import Hashable
from enum import Enum


class Change(Enum):
    LOCK = "lock"
    REMOVE = "unlock or delete"


class VMMutex:
    """The changes that are under way. It never blocks: a caller that is refused tries again later."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: Counter[tuple[Hashable, Change]] = Counter()

    def begin(self, vm: Hashable, change: Change) -> bool:
        """Return whether the change may begin. If so, `end` must follow."""
        with self._lock:
            if any(self._under_way[vm, other] for other in Change if other is not change):
                return False
            self._under_way[vm, change] += 1
            return True

    def end(self, vm: Hashable, change: Change) -> None:
        with self._lock:
            self._under_way -= Counter([(vm, change)])
