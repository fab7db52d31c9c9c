"""What a Service asks for, and what mcm stores on it. The keys here are a stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import msgspec

from mcm.kube.api import Client, Identity, Wire
from mcm.kube.resources import SERVICES

OPT_IN = "safety.mcm.internal/health-check"
LINK = "safety.mcm.internal/health-check-link"
OWNER = "safety.mcm.internal/health-check-owner"


class Claim(Enum):
    """A finalizer, one for each check that a Service can use.

    It is set before the check is created and removed after the check is released. The finalizers are
    therefore the record of what is left to clean up.
    """

    SHARED_INTERNAL = "safety.mcm.internal/health-check-shared-internal"
    SHARED_EXTERNAL = "safety.mcm.internal/health-check-shared-external"
    OWN_INTERNAL = "safety.mcm.internal/health-check-own-internal"
    OWN_EXTERNAL = "safety.mcm.internal/health-check-own-external"

    @classmethod
    def of(cls, *, shared: bool, external: bool) -> "Claim":
        return next(each for each in cls if (each.shared, each.external) == (shared, external))

    @property
    def shared(self) -> bool:
        return self in (Claim.SHARED_INTERNAL, Claim.SHARED_EXTERNAL)

    @property
    def external(self) -> bool:
        return self in (Claim.SHARED_EXTERNAL, Claim.OWN_EXTERNAL)

    @property
    def sibling(self) -> "Claim":
        """The other check behind the same firewall rule."""
        return Claim.of(shared=self.shared, external=not self.external)


class _Meta(Identity, frozen=True):
    deletion_timestamp: str | None = None
    annotations: Mapping[str, str] = {}
    finalizers: tuple[str, ...] = ()


class _Spec(Wire, frozen=True):
    type: str = "ClusterIP"
    external_traffic_policy: str = "Cluster"
    health_check_node_port: int = 0
    ip_families: tuple[str, ...] = ("IPv4",)


class ServiceObject(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()


@dataclass(frozen=True, slots=True)
class Notice:
    """What an Event tells a Service's owner."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    """A Service as this controller sees it. Two are equal if they need the same work."""

    metadata: _Meta = field(compare=False)
    uid: str
    wants: Claim | None
    flaw: Notice | None
    """Why it asks for a check and cannot have one."""
    is_paused: bool
    """Whether its checks are left as they are, because its flaw may be only a typing mistake."""
    has_ipv6: bool
    node_port: int
    claims: tuple[Claim, ...]
    owner: str
    link: str

    @property
    def key(self) -> tuple[str, str]:
        return self.metadata.namespace, self.metadata.name

    @property
    def object(self) -> str:
        return SERVICES.describe(self.metadata.name, self.metadata.namespace)

    @property
    def concerns_us(self) -> bool:
        return bool(self.wants or self.flaw or self.claims)

    def uses(self, claim: Claim) -> bool:
        return claim == self.wants or claim in self.claims

    def is_foreign(self, owner: str) -> bool:
        """Whether another owner serves it. Without a claim, the annotation is only a copied one."""
        return bool(self.claims) and self.owner not in ("", owner)


def parse(found: ServiceObject) -> Service:
    meta, spec = found.metadata, found.spec
    asked = None if meta.deletion_timestamp else meta.annotations.get(OPT_IN)
    flaw = None if asked is None else _flaw(asked, spec)
    shared = spec.external_traffic_policy != "Local"
    return Service(
        metadata=meta,
        uid=meta.uid,
        wants=None if asked is None or flaw else Claim.of(shared=shared, external=asked == "external"),
        flaw=flaw,
        is_paused=flaw is not None and spec.type == "LoadBalancer",
        has_ipv6="IPv6" in spec.ip_families,
        node_port=spec.health_check_node_port,
        claims=tuple(claim for claim in Claim if claim.value in meta.finalizers),
        owner=meta.annotations.get(OWNER, ""),
        link=meta.annotations.get(LINK, ""),
    )


def _flaw(asked: str, spec: _Spec) -> Notice | None:
    if spec.type != "LoadBalancer":
        return Notice(
            "InvalidHealthCheck",
            f"is of type {spec.type} and so gets no health check; make it a LoadBalancer, or remove the"
            f" annotation {OPT_IN}",
        )
    if asked not in ("internal", "external"):
        return Notice(
            "InvalidHealthCheck",
            f"has the annotation {OPT_IN}: {asked[:40]!r}; set it to internal or external, or remove it",
        )
    if "IPv4" not in spec.ip_families:
        return Notice(
            "IPv6NotSupported",
            f"is IPv6 only, and health checks are IPv4 only; add IPv4, or remove the annotation {OPT_IN}",
        )
    if spec.external_traffic_policy == "Local" and not spec.health_check_node_port:
        return Notice(
            "InvalidHealthCheck",
            "has externalTrafficPolicy Local but no healthCheckNodePort; set one, or use the policy Cluster",
        )
    return None


def store(client: Client, service: Service, *, claims: tuple[Claim, ...], owner: str, link: str) -> Service:
    """Write the finalizers and annotations if they differ, conditional on the version that was read."""
    owner, link = (owner, link) if claims else ("", "")
    if (set(claims), owner, link) == (set(service.claims), service.owner, service.link):
        return service
    meta = service.metadata
    dropped = {claim.value for claim in service.claims if claim not in claims}
    finalizers = [each for each in meta.finalizers if each not in dropped]
    finalizers += [claim.value for claim in claims if claim not in service.claims]
    changes: dict[str, Any] = {
        "finalizers": finalizers,
        "annotations": {OWNER: owner or None, LINK: link or None},
    }
    stored = client.patch(
        SERVICES, meta.name, {"metadata": changes}, meta.namespace, version=meta.resource_version
    )
    return parse(msgspec.convert(stored, ServiceObject))
