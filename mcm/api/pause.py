"""A person's pause, as a GuardedCluster or an OrphanPolicy stores it."""

from datetime import datetime

from mcm.api.orphan_vm import MAX_REASON
from mcm.kube.api import Wire
from mcm.text import parse_time, printable


class Pause(Wire, frozen=True):
    reason: str = ""
    by: str | None = None
    at: str | None = None
    until: str | None = None

    def in_force(self, now: datetime) -> bool:
        """An unreadable `until` counts as paused, to be safe."""
        until = parse_time(self.until)
        return until is None or now < until

    def __str__(self) -> str:
        who = f" by {self.by[:MAX_REASON]}" if self.by else ""
        until = f" until {self.until}" if self.until else ""
        return printable(f"it is paused{who}{until} ({self.reason[:MAX_REASON] or 'no reason given'})")


class PolicyPause(Pause, frozen=True):
    """A pause with the name of the policy that holds it. It is never stored."""

    policy: str = ""

    def __str__(self) -> str:
        return f"{Pause.__str__(self)} through OrphanPolicy {self.policy}"
