"""The tag in which a sweep's first run records what its second run needs. Does no I/O.

The state is in the cloud and not in a file, so that anybody can continue or undo a sweep from anywhere.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Self

from mcm.driver import SWEEP_TAG, Resource
from mcm.immutable import digest


class Phase(StrEnum):
    STOPPING = "stopping"
    """Written before the call, which may not have reached the cloud."""
    STOPPED = "stopped"
    OFF = "off"
    """It was stopped already, so an undo does not start it."""
    UNSTOPPABLE = "unstoppable"


_VALUE = re.compile(
    rf"({'|'.join(Phase)})-([0-9]{{1,10}})-([0-9a-f]{{8}})-([0-9a-f]{{8}})-([0-9]{{1,6}})-([0-9a-f]{{8}})"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Census:
    """Which VMs the cluster had at the first run. The spared ones cannot be tagged, so they are hashed."""

    time: int
    everything: str
    spared: str
    spared_count: int

    @classmethod
    def take(cls, vms: Sequence[Resource], spared: Sequence[Resource], now: datetime) -> Self:
        return cls(
            time=int(now.timestamp()), everything=_hash(vms), spared=_hash(spared), spared_count=len(spared)
        )

    def explains(self, vms: Sequence[Resource], unmarked: Sequence[Resource]) -> bool:
        """Whether the first run saw those of today's VMs that have no mark."""
        if _hash(vms) == self.everything or _hash(unmarked) == self.spared:
            return True
        # Some of the spared VMs have gone since, so the hashes say nothing.
        began = datetime.fromtimestamp(self.time, UTC)
        return len(unmarked) < self.spared_count and all(vm.created and vm.created < began for vm in unmarked)


@dataclass(frozen=True, slots=True)
class Mark:
    phase: Phase
    census: Census

    @classmethod
    def read(cls, vm: Resource) -> Self | None:
        """A value that is damaged, or was copied from another VM, is no mark."""
        match = _VALUE.fullmatch(vm.tags.get(SWEEP_TAG, ""))
        if not match or match[6] != _hash([vm]):
            return None
        census = Census(time=int(match[2]), everything=match[3], spared=match[4], spared_count=int(match[5]))
        return cls(Phase(match[1]), census)

    def value_for(self, vm: Resource) -> str:
        census = self.census
        fields = (self.phase, census.time, census.everything, census.spared, census.spared_count, _hash([vm]))
        return "-".join(map(str, fields))


def find_gained(vms: Sequence[Resource]) -> list[Resource]:
    """The unmarked VMs, if any of them may be new since the first run. Empty before that run."""
    marks = {vm.id: Mark.read(vm) for vm in vms}
    censuses = {mark.census for mark in marks.values() if mark}
    present = [vm for vm in vms if not vm.deleting]
    unmarked = [vm for vm in present if not marks[vm.id]]
    return unmarked if censuses and not any(each.explains(present, unmarked) for each in censuses) else []


def _hash(vms: Sequence[Resource]) -> str:
    return digest(sorted((vm.id, vm.uid) for vm in vms))[:8]
