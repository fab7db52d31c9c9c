"""The steps of a quarantine: stop a due orphan, wait, and only then delete it. It does no I/O."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from mcm.api.orphan_vm import STOPPED_BY_MCM, OrphanVM, OrphanVMStatus, Stop
from mcm.driver import VM, PowerState
from mcm.safety.paths import Step
from mcm.text import format_time, parse_time

_TIME_TO_STOP = timedelta(minutes=10)
"""A VM that still runs this long after the cloud accepted its stop has been started again."""
TIME_TO_START = timedelta(minutes=1)
"""A VM that is stopped this long after the cloud accepted its start has failed to start."""
_TIME_TO_SETTLE = timedelta(minutes=10)
"""Clouds list a VM as running while they start it, and the start can fail until then."""


def observe_stop(status: OrphanVMStatus, vm: VM, now: datetime) -> str | None:
    """Bring the record's `stop` up to date with the VM's power state."""
    down = vm.state in (PowerState.STOPPING, PowerState.STOPPED)
    if down and status.stop in (Stop.REQUESTED, Stop.ACCEPTED):
        return Stop.CONFIRMED
    if vm.state == PowerState.STOPPED and status.stop == Stop.IMPOSSIBLE:
        return Stop.NOT_NEEDED  # somebody else has stopped it, so a later start is noticed too
    if vm.state == PowerState.RUNNING:
        if status.stop == Stop.STARTING and _started_longer_than(_TIME_TO_SETTLE, status, now):
            return None
        overdue = now - (parse_time(status.quarantined_at) or now) > _TIME_TO_STOP
        if status.stop in (Stop.CONFIRMED, Stop.NOT_NEEDED) or (status.stop == Stop.ACCEPTED and overdue):
            return Stop.UNDONE
    return status.stop


def lengthen(status: OrphanVMStatus, quarantine: float, *, asked_for: bool) -> OrphanVMStatus:
    """The status with a quarantine of at least this length, if one has begun. None is ever shortened."""
    began, until = parse_time(status.quarantined_at), parse_time(status.quarantined_until)
    if not (began and until):
        return status
    end = began + timedelta(seconds=int(quarantine))
    return replace(
        status,
        quarantined_until=format_time(end) if end > until else status.quarantined_until,
        default_quarantine=status.default_quarantine and not asked_for,
    )


def next_step(
    status: OrphanVMStatus, vm: VM, now: datetime, quarantine: float, *, approved: bool
) -> Step | None:
    """What to do with a due orphan now; None while it has to wait.

    A quarantine that has begun runs at least to its recorded end, however short `quarantine` is by now. Only
    one that nobody asked for is ended by an approval.
    """
    stop = observe_stop(status, vm, now)
    if status.quarantined_at is None or stop in (Stop.UNDONE, Stop.REQUESTED):
        return Step.STOP if quarantine else Step.DELETE
    if approved and status.default_quarantine and not quarantine:
        return Step.DELETE
    until = parse_time(lengthen(status, quarantine, asked_for=False).quarantined_until)
    if until is None:  # it begins again
        return Step.STOP
    if now >= until and (vm.state == PowerState.STOPPED or stop == Stop.IMPOSSIBLE):
        return Step.DELETE
    return None


def owes_start(record: OrphanVM, vm: VM, now: datetime, *, claimed: bool) -> bool:
    """Whether mcm stopped this VM, and a Machine has claimed it or a person has restored it since."""
    if record.status.stop == Stop.STARTING and not start_has_failed(record.status, vm, now):
        return False
    wanted = claimed or record.spec.restore_at is not None
    return record.status.stop in STOPPED_BY_MCM and not vm.deleting and wanted


def start_has_failed(status: OrphanVMStatus, vm: VM, now: datetime) -> bool:
    stopped = status.stop == Stop.STARTING and vm.state == PowerState.STOPPED
    return stopped and _started_longer_than(TIME_TO_START, status, now)


def _started_longer_than(duration: timedelta, status: OrphanVMStatus, now: datetime) -> bool:
    accepted = parse_time(status.start_accepted_at)
    return accepted is None or now - accepted >= duration


def describe_quarantine(status: OrphanVMStatus) -> str:
    match status.stop:
        case Stop.REQUESTED:
            cause = status.power_failure
            return f"it could not be stopped, so it still runs: {cause}" if cause else "mcm is stopping it"
        case Stop.IMPOSSIBLE:
            state = f"it cannot be stopped, so it waits running ({status.power_failure or 'no cause given'})"
        case Stop.NOT_NEEDED:
            state = "it was stopped already"
        case _:
            state = "mcm has stopped it"
    return f"{state}, and it is not deleted before {status.quarantined_until}"
