"""Works out when a cluster's next pass is wanted. It does no I/O."""

from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import datetime

from mcm.api.guarded_cluster import PauseReading
from mcm.api.orphan_vm import Stop
from mcm.controllers.orphans.grace import GracePeriod
from mcm.controllers.orphans.judging.assessment import Assessment
from mcm.controllers.orphans.judging.verdicts import OWNED
from mcm.controllers.orphans.quarantine import TIME_TO_START
from mcm.model import Key
from mcm.runtime.ratelimit import backoff
from mcm.text import parse_time

_FIRST_RETRY = 5.0
_RECHECK_STOP = 15.0
"""Seconds between passes while a quarantine is over but the VM has not been seen stopped."""
_RECHECK_STOP_FOR = 600.0


class Schedule:
    def __init__(self, period: float) -> None:
        self._period = period
        self._bad_passes = 0

    def next_pass_in(self, waits: Iterable[float], *, bad_pass: bool) -> float:
        """The shortest of `waits` and the period. After a bad pass the next comes early, with backoff."""
        self._bad_passes = self._bad_passes + 1 if bad_pass else 0
        retry = backoff(self._bad_passes, _FIRST_RETRY, self._period) if bad_pass else self._period
        return max(0, min((retry, *waits)))


def waits_for_pause(reading: PauseReading, now: datetime) -> Iterator[float]:
    """The seconds until the pause ends, if it has an end."""
    if reading.pause and (ends := parse_time(reading.pause.until)):
        yield (ends - now).total_seconds()


def waits_for_vms(
    assessment: Assessment, grace: Mapping[Key, GracePeriod], busy: Set[Key], read_age: float
) -> Iterator[float]:
    """The seconds until each grace period and each quarantine ends."""
    running = (each for key, each in grace.items() if key not in assessment.need_approval)
    yield from (each.left - read_age for each in running if each.left > 0)
    for key, record in assessment.records.items():
        until = parse_time(record.status.quarantined_until)
        if until and key in grace and (left := (until - assessment.now).total_seconds()) > -_RECHECK_STOP_FOR:
            yield left if left > 0 else _RECHECK_STOP
        if record.status.stop == Stop.STARTING and key in assessment.findings:
            yield TIME_TO_START.total_seconds()
    if any(key in assessment.findings and assessment.findings[key].verdict.reason in OWNED for key in busy):
        yield 1  # a worker may have stopped the VM just as it was claimed
