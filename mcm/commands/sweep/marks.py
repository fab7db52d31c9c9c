"""The tag in which a sweep's first step records what its second step needs. Does no I/O.

The state is in the cloud and not in a file, so that anybody can continue or undo a sweep from anywhere.
A tag holds only 63 characters, so what the cluster looked like is stored as counts and short hashes.
"""

import base64
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple, Self

from mcm.driver import SWEEP_TAG, Resource
from mcm.immutable import digest


class Phase(StrEnum):
    MARKED = "marked"
    """It is no VM, so there is nothing to stop."""
    STOPPING = "stopping"
    """Written before the call, which may not have reached the cloud."""
    STOPPED = "stopped"
    OFF = "off"
    """It was stopped already, so an undo does not start it."""
    RUNNING = "running"
    """The cloud cannot stop it."""


class ClusterCensus(NamedTuple):
    """What the cluster held when a run began to mark it."""

    unmarked_count: int
    """How many resources the run meant to leave without a mark."""
    everything: str
    unmarked: str
    undated: str
    """Those of the unmarked resources that have no time of creation."""


class OwnCensus(NamedTuple):
    """What the marked resource was attached to, and when it had last been started."""

    link_count: int
    links: str
    started: str


class VMCensus(NamedTuple):
    """What release 0.2.0 stored instead. It counted only VMs, and marked only them."""

    everything: str
    unmarked: str
    unmarked_count: int


_HASH = "([a-z2-7]{4})"
_VALUE = re.compile(
    rf"({'|'.join(Phase)})-([0-9]{{10}})-([0-9]+)-([a-z2-7]{{6}})"
    rf"(?:-([0-9]+)-{_HASH * 3}-([0-9]+)-{_HASH * 2})?"
)
_VALUE_0_2_0 = re.compile(
    r"(stopping|stopped|off|unstoppable)-([0-9]{1,10})-([0-9a-f]{8})-([0-9a-f]{8})-([0-9]{1,6})-([0-9a-f]{8})"
)


@dataclass(frozen=True, slots=True)
class Mark:
    phase: Phase
    time: datetime
    round: int
    """It grows when the sweep begins again, so that one write makes all earlier marks count for nothing."""
    census: ClusterCensus | VMCensus | None = None
    """None in a mark that only records that a run has seen a sign of life."""
    own: OwnCensus | None = None

    @classmethod
    def read(cls, resource: Resource) -> Self | None:
        """A value that is damaged, or was copied from another resource, is no mark."""
        value = resource.tags.get(SWEEP_TAG, "")
        if (new := _VALUE.fullmatch(value)) and new[4] == _seal(resource):
            head = Phase(new[1]), datetime.fromtimestamp(int(new[2]), UTC), int(new[3])
            if new[5] is None:
                return cls(*head)
            census = ClusterCensus(int(new[5]), new[6], new[7], new[8])
            return cls(*head, census, OwnCensus(int(new[9]), new[10], new[11]))
        if (old := _VALUE_0_2_0.fullmatch(value)) and old[6] == hash_vms([resource]):
            phase = Phase.RUNNING if old[1] == "unstoppable" else Phase(old[1])
            time = datetime.fromtimestamp(int(old[2]) + 1, UTC)  # it was rounded down
            return cls(phase, time, 0, VMCensus(old[3], old[4], int(old[5])))
        return None

    def value_for(self, resource: Resource) -> str:
        value = f"{self.phase}-{self.time.timestamp():010.0f}-{self.round}-{_seal(resource)}"
        return value + (
            "-{}-{}{}{}-{}-{}{}".format(*self.census, *self.own) if self.census and self.own else ""
        )


def was_stopped_by_sweep(vm: Resource) -> bool:
    """In whichever round."""
    mark = Mark.read(vm)
    return mark is not None and mark.phase in (Phase.STOPPING, Phase.STOPPED)


def short_hash(value: object, length: int = 4) -> str:
    return base64.b32encode(bytes.fromhex(digest(value))).decode().lower()[:length]


def hash_vms(vms: list[Resource]) -> str:
    """The hash in a VMCensus."""
    return digest(sorted((vm.id, vm.uid) for vm in vms))[:8]


def _seal(resource: Resource) -> str:
    return short_hash((resource.id, resource.uid), 6)
