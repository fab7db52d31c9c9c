"""Every way in which mcm deletes, stops or unlocks, with the vetoes that each may override, and why."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType

from mcm.safety.vetoes import Veto


class Step(StrEnum):
    DELETE = "delete"
    STOP = "stop"
    START = "start"
    UNLOCK = "unlock"


class Path:
    def __init__(self, step: Step, overrides: Mapping[Veto, str]) -> None:
        self.step, self.overrides = step, MappingProxyType(dict(overrides))

    def overriding(self, more: Mapping[Veto, str]) -> "Path":
        return Path(self.step, {**self.overrides, **more})


# The collector
DELETE_ORPHAN = Path(Step.DELETE, {Veto.ENDED_QUARANTINE: "the deletion is what ends a quarantine"})
STOP_ORPHAN = Path(
    Step.STOP, dict.fromkeys((Veto.QUARANTINE, Veto.ENDED_QUARANTINE), "a quarantine wants the VM stopped")
)
APPROVED = MappingProxyType(
    {
        Veto.APPROVAL: "a person has approved this very VM",
        Veto.CORDONED_NODE: "a person has cordoned the Node, and has approved its VM",
    }
)
"""What the collector overrides besides, for an approved VM."""

# The sweep
SWEEP_STOP = Path(Step.STOP, {})
SWEEP_DELETE = Path(Step.DELETE, {})

# The controller vm-locks
RELEASE = Path(
    Step.UNLOCK,
    {
        Veto.TERMINATING_MACHINE: "Gardener is deleting the VM, and the lock would make that fail",
        Veto.NODE: "Gardener drains the Node before it deletes the VM",
        Veto.CORDONED_NODE: "Gardener drains the Node before it deletes the VM",
        Veto.APPROVAL: "an approval is for mcm's own deletions",
        Veto.PROTECTION: "only mcm's own lock is lifted",
        Veto.OWNER: "mcm's lock would hinder that owner too",
    },
)
RELEASE_AFTER_KEEP = RELEASE.overriding({Veto.MACHINE: "--vm-locks=kept locks no VM for its Machine's sake"})

# mcm unlock
UNLOCK_ALL = RELEASE.overriding(
    {
        Veto.MACHINE: "the command exists to lift the locks that were set for Machines",
        Veto.PAUSE: "a pause must not prevent a person from removing mcm",
    }
)
UNLOCK_NAMED = UNLOCK_ALL.overriding(
    dict.fromkeys(
        (Veto.KEEP, Veto.KEEP_TAG, Veto.QUARANTINE, Veto.ENDED_QUARANTINE), "a person has named this very VM"
    )
)
