"""Decides, on every pass, whether a cluster may delete VMs, after which waits, and on whose word."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import msgspec

from mcm.controllers.orphans.judging.assessment import Assessment
from mcm.text import format_duration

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
    controller: str = ""
    """Its process, as the history of a VM names it."""


class PolicyValues(msgspec.Struct, frozen=True, rename="camel"):
    """The values in force and their sources, as people read them. A GuardedCluster has the same fields."""

    mode: str
    mode_source: str
    grace_period: str
    grace_period_source: str
    quarantine: str
    quarantine_source: str

    @classmethod
    def of(cls, holder: object) -> Self:
        return cls(*(getattr(holder, name) for name in cls.__struct_fields__))

    def __str__(self) -> str:
        values = (
            ("deletion", self.mode, self.mode_source),
            ("grace period", self.grace_period or "unknown", self.grace_period_source),
            ("quarantine", self.quarantine or "none", self.quarantine_source),
        )
        return ", ".join(f"{name} {value} ({source or 'source unknown'})" for name, value, source in values)


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """What is in force in one pass."""

    blocked: str
    """Why nothing may be deleted or stopped, approved or not; empty if it may."""
    approval_only: str
    """Why only approved VMs may be; empty if others may too."""
    rules: Rules
    """The strictest of the values that the flags and the policies give."""
    known: bool
    """False if the policies could not be read. No default applies then, or it would be stored as a wait."""
    mode_source: str
    grace_source: str
    quarantine_source: str

    @property
    def grace(self) -> float:
        return DEFAULT_GRACE if self.rules.grace is None else self.rules.grace

    def quarantine_for(self, *, approved: bool) -> float:
        """How long a VM stays stopped before its deletion."""
        if self.rules.quarantine is not None:
            return self.rules.quarantine
        return DEFAULT_QUARANTINE if self.known and not approved else 0

    def values(self, *, approved: bool) -> PolicyValues:
        quarantine = self.quarantine_for(approved=approved)
        return PolicyValues(
            mode=(Deletion.APPROVED if self.approval_only or not self.known else Deletion.AUTO).value,
            mode_source=self.mode_source,
            grace_period=format_duration(self.grace),
            grace_period_source=self.grace_source,
            quarantine=format_duration(quarantine) if quarantine else "",
            quarantine_source=self.quarantine_source,
        )


def strictest(given: Collection[Rules]) -> Rules:
    """Field by field, the strictest value that is given. A field that nobody gives stays None."""
    modes = {each.deletion for each in given}
    return Rules(
        deletion=next((each for each in (Deletion.APPROVED, Deletion.AUTO) if each in modes), None),
        grace=max((each.grace for each in given if each.grace is not None), default=None),
        quarantine=max((each.quarantine for each in given if each.quarantine is not None), default=None),
    )


def decide_policy(
    setup: ClusterSetup,
    policies: Mapping[str, Rules] | None,
    assessment: Assessment,
    refusal: str,
    pause: str,
) -> Policy:
    """Merge the flags with the `policies`, which are given by name, and are None if they are not known.

    `refusal` is the process's own reason to do nothing: a lapsed lease, an outage or a shutdown.
    `pause` describes a person's pause, or why the pause or the policies could not be read.
    """
    blocked = pause or assessment.blocked or refusal
    if setup.gone and assessment.listing.scopes:
        blocked = blocked or "the cluster has come back, and its collector has not been set up again yet"
    named = sorted((policies or {}).items())
    rules = strictest([setup.flags, *(each for _, each in named)])

    def source(field: str, flag: str) -> str:
        value = getattr(rules, field)
        if policies is None or value is None:
            return "unknown" if policies is None else "default"
        return next((f"OrphanPolicy {name}" for name, each in named if getattr(each, field) == value), flag)

    mode_source, approval_only = source("deletion", "--deletion"), ""
    if rules.deletion == Deletion.APPROVED:
        by_policy = any(each.deletion == Deletion.APPROVED for _, each in named)
        approval_only = f"{mode_source} says so" if by_policy else "--deletion=approved is set"
    elif rules.deletion is None:
        approval_only = "" if policies is None else "that is the default"
    elif obstacle := _why_not_auto(setup):
        approval_only = mode_source = obstacle
    return Policy(
        blocked=blocked,
        approval_only=approval_only,
        rules=rules,
        known=policies is not None,
        mode_source=mode_source,
        grace_source=source("grace", "--orphan-grace-period"),
        quarantine_source=source("quarantine", "--quarantine"),
    )


def _why_not_auto(setup: ClusterSetup) -> str:
    if not (setup.has_target or setup.target_waived or setup.gone):
        return "there is no target cluster, so live Nodes cannot be seen"
    if hidden := setup.hidden():
        return f"RBAC hides other namespaces' {hidden}; grant `list`, or pass --require-all-machines=false"
    return ""
