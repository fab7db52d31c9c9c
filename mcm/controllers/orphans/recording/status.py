"""Moves a record's status to another state. It does no I/O."""

from datetime import datetime

from msgspec.structs import replace

from mcm.api.orphan_vm import (
    OrphanVMStatus,
    State,
)
from mcm.controllers.orphans.judging.findings import Finding
from mcm.text import format_time, printable

_MAX_FINGERPRINTS = 5
_MAX_TEXT = 1500


def describe(
    old: OrphanVMStatus, finding: Finding, state: State, now: datetime, message: str = ""
) -> OrphanVMStatus:
    """The status of a listed VM in this state."""
    fingerprints = finding.listing.fingerprints
    still_covered = old.covered_by and set(old.covered_by) <= set(fingerprints)
    return replace(
        moved(old, state, message or finding.verdict.message, now, finding.verdict.reason.value),
        machine=shorten(finding.vm.machine_name),
        size=shorten(finding.vm.size),
        parts_only=finding.vm.parts_only,
        covered_by=old.covered_by if still_covered else fingerprints[:_MAX_FINGERPRINTS],
    )


def moved(old: OrphanVMStatus, state: State, message: str, now: datetime, reason: str = "") -> OrphanVMStatus:
    """The status after a move to this state. It has no grace period."""
    reason = reason or old.reason
    since = old.since if (old.state, old.reason) == (state, reason) and old.since else format_time(now)
    return replace(
        old,
        state=state.value,
        reason=reason,
        message=shorten(message),
        since=since,
        orphan_since=None,
        due_at=None,
    )


def shorten(text: str) -> str:
    """Anybody who can tag a VM chooses some of this text."""
    return printable(text[:_MAX_TEXT])
