"""Many suspects at once mean that our view is wrong more often than that the VMs are. Pure."""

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
    """The cluster's VMs, those deleted ones included."""
    has_machines: bool

    @property
    def suspects(self) -> int:
        return self.alive + self.deleted

    @property
    def cause(self) -> str:
        limits = self.limits
        if self.alive >= 2 and not self.has_machines:
            return "the cluster has no Machine"
        if self.suspects > limits.limit:
            return f"more than the limit of {limits.limit}"
        if self.suspects > limits.count and self.suspects * 100 > limits.percent * self.total:
            return f"more than both {limits.count} and {limits.percent:g}%"
        return ""

    @property
    def tripped(self) -> bool:
        return bool(self.cause)

    def __str__(self) -> str:
        share = 100 * self.suspects / self.total if self.total else 0
        text = f"{count(self.suspects, 'suspect')} of {count(self.total, 'VM')} ({share:.3g}%)"
        if self.deleted:
            text += f", {self.deleted} of them deleted in the last hour"
        if self.tripped:
            return f"tripped: {text}; {self.cause}"
        limits = self.limits
        rule = f"above both {limits.count} and {limits.percent:g}%, or above {limits.limit}"
        return f"clear: {text}; it trips {rule}"
