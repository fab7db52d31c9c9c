"""What the controller remembers of the cloud between two Services. No deletion rests on it."""

import threading
from collections.abc import Callable

from mcm.healthchecks.service import Claim

_DOUBT_SECONDS = 600.0


class Memory:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._lock = threading.Lock()
        self._links: dict[Claim, str] = {}
        self._doubts: dict[str, float] = {}

    def saw(self, claim: Claim, link: str) -> None:
        """The shared check and its rule were in order just now."""
        with self._lock:
            self._links[claim] = link

    def link(self, claim: Claim) -> str:
        with self._lock:
            return self._links.get(claim, "")

    def forget(self, *claims: Claim) -> None:
        with self._lock:
            for claim in claims:
                self._links.pop(claim, None)

    def doubt(self, name: str) -> None:
        """A deletion of this name failed, and the cloud may carry it out all the same."""
        now = self._now()
        with self._lock:
            self._doubts = {each: until for each, until in self._doubts.items() if now < until}
            self._doubts[name] = now + _DOUBT_SECONDS

    def in_doubt(self, name: str) -> bool:
        with self._lock:
            return name in self._doubts and self._now() < self._doubts[name]
