"""Shows on the Lease that its holder runs `vm-locks`, so that `mcm unlock` can warn of it or wait for it."""

from collections.abc import Container
from datetime import datetime

from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_vm import PREFIX
from mcm.kube.api import Client, NotFound, Reader
from mcm.kube.lease import Lease
from mcm.kube.resources import GUARDED_CLUSTERS, LEASES

_ANNOTATION = PREFIX + "vm-locks-holder"
"""Its value is a holder's identity, so it means nothing once another replica holds the Lease."""


def announce_presence(client: Client, name: str, namespace: str) -> None:
    """Note that the current holder locks VMs. Call it while leading. Raises Failure."""
    lease = client.get(LEASES, Lease, name, namespace)
    if (holder := lease.spec.holder_identity) != lease.metadata.annotations.get(_ANNOTATION):
        client.patch(LEASES, name, {"metadata": {"annotations": {_ANNOTATION: holder}}}, namespace)


def locking_holder(reader: Reader, name: str, namespace: str, now: datetime) -> str:
    """The replica that holds this Lease and locks VMs; empty if there is none. Raises Failure."""
    try:
        lease = reader.get(LEASES, Lease, name, namespace)
    except NotFound:
        return ""
    spec = lease.spec
    if not spec.holder_identity or spec.holder_identity != lease.metadata.annotations.get(_ANNOTATION):
        return ""
    return "" if spec.has_lapsed(now) else spec.holder_identity


def leases_of(reader: Reader, namespace: str, clusters: Container[str]) -> set[tuple[str, str]]:
    """The namespace and name of each Lease that these clusters' status names. Raises Failure."""
    if reader.find(GUARDED_CLUSTERS.group, GUARDED_CLUSTERS.kind) is None:
        return set()
    stored = reader.list(GUARDED_CLUSTERS, GuardedCluster, namespace).items
    named = (each.status.lease.partition("/") for each in stored if each.spec.cluster in clusters)
    return {(home, name) for home, _, name in named if name}
