"""The steps of a quarantine: stop a due orphan, wait, and only then delete it. It does no I/O."""

from datetime import datetime, timedelta

from mcm.api.orphan_vm import STOPPED_BY_MCM, Notes, Stop
from mcm.driver import VM, PowerState
from mcm.safety.paths import Step
from mcm.text import parse_time

_TIME_TO_STOP = timedelta(minutes=10)
"""A VM that still runs this long after the cloud accepted its stop has been started again."""


def observe_stop(notes: Notes, vm: VM, now: datetime) -> str | None:
    """Bring the record's `stop` note up to date with the VM's power state."""
    down = vm.state in (PowerState.STOPPING, PowerState.STOPPED)
    if down and notes.stop in (Stop.REQUESTED, Stop.ACCEPTED):
        return Stop.CONFIRMED
    if vm.state == PowerState.STOPPED and notes.stop == Stop.IMPOSSIBLE:
        return Stop.NOT_NEEDED  # somebody else has stopped it, so a later start is noticed too
    if vm.state == PowerState.RUNNING:
        overdue = now - (parse_time(notes.quarantined_at) or now) > _TIME_TO_STOP
        if notes.stop in (Stop.CONFIRMED, Stop.NOT_NEEDED) or (notes.stop == Stop.ACCEPTED and overdue):
            return Stop.UNDONE
    return notes.stop


def next_step(notes: Notes, vm: VM, now: datetime, quarantine: float) -> Step | None:
    """What to do with a due orphan now; None while it has to wait.

    A quarantine that has begun runs to its recorded end, whatever `quarantine` is by now.
    """
    stop = observe_stop(notes, vm, now)
    if notes.quarantined_at is None or stop == Stop.UNDONE:
        return Step.STOP if quarantine else Step.DELETE
    until = parse_time(notes.quarantined_until)
    if stop == Stop.REQUESTED or until is None:
        return Step.STOP
    if now >= until and (vm.state == PowerState.STOPPED or stop == Stop.IMPOSSIBLE):
        return Step.DELETE
    return None


def owes_start(notes: Notes, vm: VM, *, claimed: bool) -> bool:
    """Whether mcm stopped this VM, and a Machine has claimed it or a person has restored it since."""
    return notes.stop in STOPPED_BY_MCM and not vm.deleting and (claimed or notes.restore is not None)


def describe_quarantine(notes: Notes) -> str:
    match notes.stop:
        case Stop.REQUESTED:
            state = "mcm is stopping it"
        case Stop.IMPOSSIBLE:
            state = "it cannot be stopped, so it waits running"
        case Stop.NOT_NEEDED:
            state = "it was stopped already"
        case _:
            state = "mcm has stopped it"
    return f"{state}, and it is not deleted before {notes.quarantined_until}"
