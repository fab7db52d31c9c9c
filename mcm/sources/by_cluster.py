"""Splits one read of Machines among the clusters that share it, without a copy of the whole for each."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from mcm.model import Machine, Neighbours

T = TypeVar("T")


class SharedNeighbours(Neighbours):
    """The Machines of one read of all clusters. Those clusters share it, and the work of indexing it."""

    def __init__(self, machines: Iterable[Machine]) -> None:
        super().__init__(machines)
        self._lock = threading.Lock()
        self._last: tuple[Hashable, Any] | None = None

    def derive(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return `build()`, or the last result if its key is equal. Holding only one bounds the memory."""
        with self._lock:
            if self._last is None or self._last[0] != key:
                self._last = (key, build())
            result: T = self._last[1]
            return result


class MachinesByCluster:
    def __init__(self, found: Iterable[tuple[str, Machine]]) -> None:
        """`found` has each Machine with the name of its cluster."""
        groups: dict[str, list[Machine]] = defaultdict(list)
        for cluster, machine in found:
            groups[cluster].append(machine)
        self._groups = {cluster: tuple(machines) for cluster, machines in groups.items()}
        self._all = SharedNeighbours(machine for machines in groups.values() for machine in machines)

    def own(self, cluster: str) -> tuple[Machine, ...]:
        return self._groups.get(cluster, ())

    def neighbours(self, cluster: str) -> tuple[Neighbours, ...]:
        return (self._all,) if len(self._all.machines) > len(self.own(cluster)) else ()
