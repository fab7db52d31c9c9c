"""The mass-deletion breaker. It does no I/O.

When many VMs look unclaimed at once, it is more likely that Machines are missing than that VMs have leaked.
"""

import math
from dataclasses import dataclass

from mcm.text import count


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    count: int = 3
    percent: float = 20
    limit: int = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class Breaker:
    limits: Limits
    alive: int
    """Suspects that still exist, as far as we know."""
    deleted: int
    """VMs deleted without approval in the last hour."""
    total: int
    """The cluster's VMs, including those deleted ones."""
    has_machines: bool

    @property
    def suspects(self) -> int:
        return self.alive + self.deleted

    @property
    def cause(self) -> str:
        """Why the breaker is tripped; empty if it is not."""
        limits = self.limits
        if self.alive >= 2 and not self.has_machines:
            return "the cluster has no Machine"
        if self.suspects > limits.limit:
            return f"more than {count(limits.limit, 'VM')} are unclaimed"
        if self.suspects > limits.count and self.suspects * 100 > limits.percent * self.total:
            return f"more than {count(limits.count, 'VM')} and more than {limits.percent:g}% are unclaimed"
        return ""

    @property
    def tripped(self) -> bool:
        return bool(self.cause)

    def __str__(self) -> str:
        text = (
            f"{self.suspects} of {count(self.total, 'VM')} {'is' if self.suspects == 1 else 'are'} unclaimed"
        )
        if self.deleted:
            text += f", counting {self.deleted} deleted in the last hour"
        if self.tripped:
            advice = "Check that no Machines are missing before you approve a deletion."
            return f"{text}. The mass-deletion breaker has tripped, because {self.cause}. {advice}"
        limits = self.limits
        allowed = min(limits.limit, max(limits.count, math.floor(limits.percent * self.total / 100)))
        return f"{text}. The mass-deletion breaker would trip at {allowed + 1}."
