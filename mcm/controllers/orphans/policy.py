"""Decides, on every pass, whether a cluster may delete VMs, after which waits, and on whose word."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from mcm.controllers.orphans.judging.assessment import Assessment

DEFAULT_GRACE = 600.0
DEFAULT_QUARANTINE = 86400.0
"""Unless a quarantine is given, a VM that nobody has approved stays stopped for this long."""


class Deletion(StrEnum):
    AUTO = "auto"
    APPROVED = "approved"


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """What somebody has asked for. A value that they did not give is None. Times are in seconds."""

    deletion: Deletion | None = None
    grace: float | None = None
    quarantine: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterSetup:
    """How one cluster's collector was set up."""

    flags: Rules
    has_target: bool = True
    target_waived: bool = False
    hidden: Callable[[], str] = str
    """What RBAC hides in other namespaces, unless a flag has accepted that; empty if nothing."""
    gone: bool = False
    """The cluster had no class or Cluster, so its collector got no target."""
    lease: str = ""
    """The Lease that its controller holds, for `mcm status` to look up."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """What is in force in one pass."""

    blocked: str
    """Why nothing may be deleted or stopped, approved or not; empty if it may."""
    approval_only: str
    """Why only approved VMs may be; empty if others may too."""
    grace: float
    quarantine: float | None
    """None unless somebody has given one."""

    def quarantine_for(self, *, approved: bool) -> float:
        """How long a VM stays stopped before its deletion."""
        if self.quarantine is not None:
            return self.quarantine
        return 0 if approved else DEFAULT_QUARANTINE


def decide_policy(setup: ClusterSetup, assessment: Assessment, refusal: str, pause: str = "") -> Policy:
    """Fill in the defaults, which no other place does.

    `refusal` is the process's own reason to do nothing: a lapsed lease, an outage or a shutdown.
    `pause` describes a person's pause, or why it could not be read.
    """
    blocked = pause or assessment.blocked or refusal
    if setup.gone and assessment.listing.scopes:
        blocked = blocked or "the cluster has come back, and its collector has not been set up again yet"
    rules = setup.flags
    return Policy(
        blocked=blocked,
        approval_only=_why_approval_only(setup, rules),
        grace=DEFAULT_GRACE if rules.grace is None else rules.grace,
        quarantine=rules.quarantine,
    )


def _why_approval_only(setup: ClusterSetup, rules: Rules) -> str:
    if rules.deletion is None:
        return "that is the default"
    if rules.deletion == Deletion.APPROVED:
        return "--deletion=approved is set"
    if not (setup.has_target or setup.target_waived or setup.gone):
        return "there is no target cluster, so live Nodes cannot be seen"
    if hidden := setup.hidden():
        return f"RBAC hides other namespaces' {hidden}; grant `list`, or pass --require-all-machines=false"
    return ""
