"""Splits one read of Machines among the clusters that share it, without a copy of the whole for each."""

from collections import defaultdict
from collections.abc import Iterable

from mcm.model import Machine, Neighbours


class MachinesByCluster:
    def __init__(self, found: Iterable[tuple[str, Machine]]) -> None:
        """`found` has each Machine with the name of its cluster."""
        groups: dict[str, list[Machine]] = defaultdict(list)
        for cluster, machine in found:
            groups[cluster].append(machine)
        self._groups = {cluster: tuple(machines) for cluster, machines in groups.items()}
        self._all = Neighbours(machine for machines in groups.values() for machine in machines)

    def own(self, cluster: str) -> tuple[Machine, ...]:
        return self._groups.get(cluster, ())

    def neighbours(self, cluster: str) -> tuple[Neighbours, ...]:
        return (self._all,) if len(self._all.machines) > len(self.own(cluster)) else ()
