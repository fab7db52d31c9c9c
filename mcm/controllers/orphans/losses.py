"""Notices a keep or a pause that has vanished with its object, as in a restore. Nobody has ended it."""

from datetime import datetime

from mcm.api.guarded_cluster import GuardedCluster, PauseReading
from mcm.api.orphan_policy import OrphanPolicy
from mcm.api.orphan_vm import Keeps, OrphanVM
from mcm.controllers.orphans.judging.assessment import Assessment
from mcm.model import Key

_Stored = OrphanVM | GuardedCluster | OrphanPolicy


class Losses:
    """It compares each read with the last, so it sees only what is lost while this process runs."""

    def __init__(self) -> None:
        self._keeps: dict[Key, OrphanVM] = {}
        self._lost_keeps: dict[Key, OrphanVM] = {}
        """Those whose VM has not been listed since."""
        self._pausing: list[GuardedCluster | OrphanPolicy] = []
        self._pause_lost = False

    def find_exposed(self, assessment: Assessment, pause: PauseReading) -> set[Key]:
        """The suspects that a lost keep or pause protected."""
        now, records = assessment.now, assessment.records
        if assessment.records_read:
            self._lost_keeps |= {
                key: old for key, old in self._keeps.items() if _has_lost_keep(old, records.get(key), now)
            }
            self._keeps = {key: each for key, each in records.items() if each.is_kept(now)}
        if not pause.problem:
            holders = {each.metadata.uid: each for each in (pause.stored, *(pause.policies or ())) if each}
            for old in self._pausing:
                new = holders.get(old.metadata.uid)
                if old.pause_in_force(now) and not (new and new.pause_in_force(now)):
                    self._pause_lost |= not _is_edit_of(old, new)
            self._pausing = [each for each in holders.values() if each.pause_in_force(now)]

        exposed = set()
        if self._lost_keeps or self._pause_lost:
            lost = Keeps(self._lost_keeps.values(), now)
            for key, finding in assessment.findings.items():
                if keep := lost.covering(key, finding.vm):
                    self._lost_keeps.pop(keep.key, None)
                if finding.suspect and (keep or self._pause_lost):
                    exposed.add(key)
            self._pause_lost &= not assessment.listing.complete
        return exposed


def _has_lost_keep(old: OrphanVM, new: OrphanVM | None, now: datetime) -> bool:
    """A backup that replaces a record in place passes for an edit, but it lacks the latest request."""
    if not old.is_kept(now) or (new and new.is_kept(now)):
        return False
    return not (new and _is_edit_of(old, new) and set(old.spec.requests[-1:]) <= set(new.spec.requests))


def _is_edit_of(old: _Stored, new: _Stored | None) -> bool:
    """A new object has another uid, and a restore of etcd brings back an earlier generation."""
    before = old.metadata
    return new is not None and new.metadata.uid == before.uid and new.metadata.generation > before.generation
