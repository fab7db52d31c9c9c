"""Asks GKE which clusters a project has."""

from collections.abc import Iterator

import msgspec

from mcm.driver import ManagedCluster, UnreachableRegion
from mcm_gcp import endpoints
from mcm_gcp.compute import names
from mcm_gcp.errors import Call
from mcm_gcp.marks import read_marks
from mcm_gcp.transport import API

# GKE shortens a long cluster name inside the names that it makes. Any long beginning counts, to be safe.
_SHORTEST_CUT = 16


class _Cluster(msgspec.Struct, rename="camel"):
    name: str
    location: str
    resource_labels: dict[str, str] = msgspec.field(default_factory=dict)


class _Reply(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A project without clusters is answered with `{}`, so only its lack of other fields tells it."""

    clusters: tuple[_Cluster, ...] = ()
    missing_zones: tuple[str, ...] = ()


def list_clusters(api: API) -> Iterator[ManagedCluster | UnreachableRegion]:
    call = Call(f"list the GKE clusters of {api.project}", "container.clusters.list", "Kubernetes Engine")
    url = f"{endpoints.container()}/v1/projects/{api.project}/locations/-/clusters"
    query = {"fields": "clusters(name,location,resourceLabels),missingZones"}
    reply = api.read_with_retries(call, url, _Reply, query)
    for cluster in reply.clusters:
        shortened = {cluster.name[:length].rstrip("-") for length in range(_SHORTEST_CUT, len(cluster.name))}
        other_names = tuple(sorted(shortened | read_marks(cluster.resource_labels).clusters))
        region = names.region_of_place(cluster.location)
        yield ManagedCluster(name=cluster.name, region=region, other_names=other_names)
    for zone in reply.missing_zones:
        cause = str(call.failure(503, (), f"{zone} did not answer"))
        yield UnreachableRegion(region=names.region_of_place(zone), cause=cause)
