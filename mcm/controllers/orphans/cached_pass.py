"""Lets a pass that can change nothing end on a cache, without reading Machines or Nodes.

A cache can lag. So it may show that a VM is claimed, or that a recorded suspect still waits for a person.
Opening a record, counting a grace period and every action need a consistent read.
"""

import contextlib
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from itertools import islice

from mcm.api.orphan_vm import OrphanVM, State
from mcm.controllers.orphans.judging.assessment import Assessment, Reading, assess_cluster
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.judging.findings import Finding
from mcm.controllers.orphans.judging.history import PassHistory
from mcm.controllers.orphans.judging.verdicts import OWNED
from mcm.controllers.orphans.quarantine import owes_start
from mcm.controllers.orphans.reading import judge_listing
from mcm.controllers.orphans.recording.plan import MAX_OPEN
from mcm.errors import Failure
from mcm.kube.api import Reader
from mcm.model import RUNNING, UNKNOWN, ClusterListing, Key, Snapshot
from mcm.runtime.clock import Clock
from mcm.runtime.runner import Runner
from mcm.sources.base import Cluster
from mcm.sources.nodes import shows_a_node

_WAITING_STATES = frozenset((State.AWAITING_APPROVAL, State.HELD))


class CacheShortcut:
    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        runner: Runner,
        limits: Limits,
        target: Reader | None,
        *,
        check_period: float,
        read_ahead: bool,
    ) -> None:
        """At least every `check_period` a pass reads the server, in case the watch has stalled.

        With `read_ahead`, the first pass makes its cheap read beside the listing, which takes a thread.
        """
        self._read_ahead = read_ahead
        self._cluster, self._clock, self._runner = cluster, clock, runner
        self._limits, self._target = limits, target
        self._target_confirmed = False
        """Whether the target has shown a Node that a Machine names."""
        # Each cluster takes a little off the period, so that a fleet's checks do not all come at once.
        self._check_period = check_period * (1 - zlib.crc32(cluster.name.encode()) % 100 / 400)
        self._trusted_until: float | None = None
        """None before the first pass."""
        self._doubts = self._doubts_before_read = 0
        """The calls of `distrust`, now and when the pass began. One during a pass outlasts that pass."""
        self._first_read: Future[Snapshot | None] | None = None

    def begin_pass(self) -> None:
        """Before the first listing, start a cheap read from the API server's own cache beside it."""
        self._doubts_before_read = self._doubts
        first_pass = self._trusted_until is None
        if first_pass and self._read_ahead and self._check_period and not self._cluster.is_watched():
            with contextlib.suppress(Failure):  # no thread; the pass reads the server instead
                self._first_read = self._runner.submit(self._cluster.cheap_snapshot)

    def distrust(self) -> None:
        """Make the next pass read the server. Any thread may call this."""
        self._doubts += 1
        self._trusted_until = float("-inf")

    def note_consistent_pass(self, assessment: Assessment) -> None:
        """Trust the cache again after a pass that read the server, unless that pass met an obstacle.

        A cache does not show faults, all kinds of pause, or Nodes, so it would seem to lift the obstacle.
        """
        obstacle = assessment.problems or assessment.paused or assessment.wrong_target
        trusted = not obstacle and self._doubts == self._doubts_before_read
        self._target_confirmed |= assessment.target_confirmed
        self._trusted_until = self._clock.monotonic() + self._check_period if trusted else float("-inf")

    def read(
        self,
        listing: ClusterListing,
        read_records: Callable[[], Mapping[Key, OrphanVM]],
        history: PassHistory,
    ) -> Reading | None:
        """Judge the listing by a cache. Returns None unless that shows that there is nothing to do."""
        first_pass = self._trusted_until is None
        first_read, self._first_read = self._first_read, None
        if self._trusted_until is None:
            self._trusted_until = self._clock.monotonic() + self._check_period
        if self._clock.monotonic() >= self._trusted_until or not (listing.complete and listing.scopes):
            return None
        try:
            snapshot = first_read.result() if first_read else self._cluster.watched_snapshot()
            if snapshot is None and not first_read:
                snapshot = self._cluster.cheap_snapshot()
            if snapshot is None or not self._confirm_target(snapshot):
                return None
            records, now = read_records(), self._clock.now()
        except Failure:  # the consistent read reports it
            return None
        judged, findings = judge_listing(listing, snapshot, records, history, now)
        if not judged.complete:
            return None
        reading = Reading(
            listing=judged, now=now, records=records, snapshot=snapshot, findings=findings, consistent=False
        )
        if any(each.suspect for each in findings.values()):
            if first_pass:  # a new process checks its suspects against the server at least once
                return None
            findings = dict(assess_cluster(self._cluster.name, reading, history, self._limits).findings)
        if all(self._changes_nothing(each, reading, history) for each in findings.values()):
            return reading
        return None

    def _confirm_target(self, snapshot: Snapshot) -> bool:
        """A wrong target shows only while Machines name Nodes, so it is checked then. Raises Failure."""
        if self._target is None or self._target_confirmed:
            return True
        names = [
            each.node_name
            for each in snapshot.machines
            if each.node_name and each.phase in (RUNNING, UNKNOWN)
        ]
        self._target_confirmed = shows_a_node(self._target, names)
        return self._target_confirmed or not names

    def _changes_nothing(self, finding: Finding, reading: Reading, history: PassHistory) -> bool:
        record = reading.records.get(finding.key)
        if finding.suspect:
            return record is not None and self._waits_for_a_person(finding, record)
        if record is None:
            return finding.key not in history.suspects
        claimed = finding.verdict.reason in OWNED
        if record.suspect or (claimed and record.status.needs_approval):
            return False
        return not owes_start(record, finding.vm, reading.now, claimed=claimed)

    def _waits_for_a_person(self, finding: Finding, record: OrphanVM) -> bool:
        """A LiveNode hold never passes this test, because without Nodes its VM gets another reason."""
        as_recorded = (
            record.status.state in _WAITING_STATES and record.status.reason == finding.verdict.reason
        )
        goes_by_itself = finding.orphan and not record.status.needs_approval
        return as_recorded and record.spec.approved_at is None and not goes_by_itself


def watched_vms(assessment: Assessment) -> list[Key]:
    """The VMs for which a Machine that claims them brings the next pass forward: suspects and stopped VMs."""
    findings, records = assessment.findings, assessment.records
    recorded = [
        key
        for key, record in records.items()
        if key in findings
        and findings[key].verdict.reason not in OWNED
        and (record.suspect or record.status.stop)
    ]
    # The limit bounds the cost of each event. While a suspect has no record, no pass ends on a cache.
    new = (
        key
        for key, each in findings.items()
        if each.suspect and not (key in records and records[key].suspect)
    )
    return [*recorded, *islice(new, MAX_OPEN)]
