"""Shows on the Lease that its holder runs `vm-locks`, so that `mcm unlock` can warn of it or wait for it."""

from collections.abc import Container, Mapping
from datetime import datetime

from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_vm import PREFIX
from mcm.kube.api import Client, Identity, NotFound, Reader, Wire
from mcm.kube.resources import GUARDED_CLUSTERS, LEASES
from mcm.text import parse_time

_ANNOTATION = PREFIX + "vm-locks-holder"
"""Its value is a holder's identity, so it means nothing once another replica holds the Lease."""
_CLOCK_SKEW = 15.0


class _Meta(Identity, frozen=True):
    annotations: Mapping[str, str] = {}


class _Spec(Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: str | None = None


class _Lease(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()


def announce_presence(client: Client, name: str, namespace: str) -> None:
    """Note that the current holder locks VMs. Call it while leading. Raises Failure."""
    lease = client.get(LEASES, _Lease, name, namespace)
    if (holder := lease.spec.holder_identity) != lease.metadata.annotations.get(_ANNOTATION):
        client.patch(LEASES, name, {"metadata": {"annotations": {_ANNOTATION: holder}}}, namespace)


def locking_holder(reader: Reader, name: str, namespace: str, now: datetime) -> str:
    """The replica that holds this Lease and locks VMs; empty if there is none. Raises Failure."""
    try:
        lease = reader.get(LEASES, _Lease, name, namespace)
    except NotFound:
        return ""
    spec = lease.spec
    if not spec.holder_identity or spec.holder_identity != lease.metadata.annotations.get(_ANNOTATION):
        return ""
    age = (now - (parse_time(spec.renew_time) or now)).total_seconds()
    return spec.holder_identity if age <= (spec.lease_duration_seconds or 0) + _CLOCK_SKEW else ""


def leases_of(reader: Reader, namespace: str, clusters: Container[str]) -> set[tuple[str, str]]:
    """The namespace and name of each Lease that these clusters' status names. Raises Failure."""
    if reader.find(GUARDED_CLUSTERS.group, GUARDED_CLUSTERS.kind) is None:
        return set()
    stored = reader.list(GUARDED_CLUSTERS, GuardedCluster, namespace).items
    named = (each.status.lease.partition("/") for each in stored if each.spec.cluster in clusters)
    return {(home, name) for home, _, name in named if name}
