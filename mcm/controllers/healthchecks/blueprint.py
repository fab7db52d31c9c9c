"""The health check and firewall rule that a claim needs. Their names and mark are a stored format."""

import hashlib
from dataclasses import dataclass, replace
from typing import TypeVar

from mcm.controllers.healthchecks.service import Claim, Service
from mcm.driver import FirewallRule, HealthCheck

R = TypeVar("R", HealthCheck, FirewallRule)

_KUBE_PROXY_PORT = 10256


def owner_id(cluster_uid: str, scope: str) -> str:
    """Identify the owner of cloud resources.

    The UID separates clusters that share a project and a tag. The scope separates namespaces that share
    a cluster.
    """
    return _short_hash(f"{cluster_uid} {scope}")


@dataclass(frozen=True, slots=True)
class Blueprint:
    check: HealthCheck
    rule: FirewallRule
    mark: str

    def owns(self, found: HealthCheck | FirewallRule) -> bool:
        """Whether `found` is ours. Neither kind can carry labels, so the mark is in the description."""
        return self.mark in found.description.split()


def blueprint(owner: str, service: Service, claim: Claim) -> Blueprint:
    if claim.shared:
        name, purpose = f"mcm-l4-{owner}-shared", "Shared by Services with externalTrafficPolicy Cluster."
        port, interval, unhealthy_after = _KUBE_PROXY_PORT, 8, 3
    else:
        path = "/".join(service.key)
        name, purpose = f"mcm-l4-{owner}-{service.key[1][:20]}-{_short_hash(path)}", f"For Service {path}."
        port, interval, unhealthy_after = service.node_port, 3, 2
    mark = f"safety.mcm.internal/owner={owner}"
    description = f"{mark} {purpose}"
    check = HealthCheck(
        name=name,
        description=description,
        regional=claim.external,
        port=port,
        path="/healthz",
        interval=interval,
        timeout=1,
        healthy_after=1,
        unhealthy_after=unhealthy_after,
    )
    return Blueprint(check, FirewallRule(name=name, description=description, port=port), mark)


def repaired(wanted: R, found: R) -> R:
    """Return what `found` should be. Longer times, higher thresholds and the description are preserved."""
    if isinstance(wanted, HealthCheck):
        wanted = replace(
            wanted,
            interval=max(wanted.interval, found.interval),
            timeout=max(wanted.timeout, found.timeout),
            healthy_after=max(wanted.healthy_after, found.healthy_after),
            unhealthy_after=max(wanted.unhealthy_after, found.unhealthy_after),
        )
    return replace(wanted, description=found.description, original=found.original)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
