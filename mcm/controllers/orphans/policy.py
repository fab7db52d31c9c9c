"""Decides, on every pass, whether a cluster may delete VMs and whether a person must approve each."""

from dataclasses import dataclass
from enum import StrEnum

from mcm.controllers.orphans.judging.assessment import Assessment


class Deletion(StrEnum):
    AUTO = "auto"
    APPROVED = "approved"


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterSetup:
    """How one cluster's collector was set up."""

    deletion: Deletion | None = None
    """The value of --deletion, if it was given."""
    approval_by_default: bool = False
    has_target: bool = True
    target_waived: bool = False
    gone: bool = False
    """The cluster had no class or Cluster, so its collector got no target."""
    lease: str = ""
    """The Lease that its controller holds, for `mcm status` to look up."""


@dataclass(frozen=True, slots=True)
class Policy:
    blocked: str
    """Why nothing may be deleted or stopped, approved or not; empty if it may."""
    approval_only: str
    """Why only approved VMs may be; empty if others may too."""


def decide_policy(setup: ClusterSetup, assessment: Assessment, refusal: str, pause: str = "") -> Policy:
    """`refusal` is the process's own reason to do nothing: a lapsed lease, an outage or a shutdown.

    `pause` describes a person's pause, or why it could not be read.
    """
    blocked = pause or assessment.blocked or refusal
    if setup.gone and assessment.listing.scopes:
        blocked = blocked or "the cluster has come back, and its collector has not been set up again yet"

    return Policy(blocked, why_approval_only(setup))


def why_approval_only(setup: ClusterSetup) -> str:
    if setup.deletion == Deletion.APPROVED:
        return "--deletion=approved is set"
    if setup.deletion is None and setup.approval_by_default:
        return "that is the default for this machine API"
    if not setup.has_target and not setup.target_waived:
        return "there is no target cluster, so live Nodes cannot be seen"
    return ""
