"""Remembers shared checks and failed deletions between Services. No deletion is based on it."""

import threading
from collections.abc import Callable

from mcm.controllers.healthchecks.service import Claim

_LATE_DELETION_SECONDS = 600.0


class Memory:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._lock = threading.Lock()
        self._links: dict[Claim, str] = {}
        self._failed_deletions: dict[str, float] = {}

    def remember_link(self, claim: Claim, link: str) -> None:
        """Note that the shared check and its rule have just been found correct."""
        with self._lock:
            self._links[claim] = link

    def link(self, claim: Claim) -> str:
        with self._lock:
            return self._links.get(claim, "")

    def forget(self, *claims: Claim) -> None:
        with self._lock:
            for claim in claims:
                self._links.pop(claim, None)

    def note_failed_deletion(self, name: str) -> None:
        """Note that a deletion of this name failed. The cloud may still carry it out."""
        now = self._now()
        with self._lock:
            self._failed_deletions = {
                each: until for each, until in self._failed_deletions.items() if now < until
            }
            self._failed_deletions[name] = now + _LATE_DELETION_SECONDS

    def may_be_deleted(self, name: str) -> bool:
        with self._lock:
            return name in self._failed_deletions and self._now() < self._failed_deletions[name]
