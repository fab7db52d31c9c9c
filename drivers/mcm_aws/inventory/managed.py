"""Asks EKS which clusters it has."""

from collections.abc import Iterator

from mcm.driver import ManagedCluster
from mcm_aws.inventory.region import Region


def list_clusters(region: Region) -> Iterator[ManagedCluster]:
    # `all` adds the clusters that run elsewhere and are registered with EKS.
    return region.list_parsed(
        "eks:ListClusters",
        "clusters",
        lambda name: ManagedCluster(name=name, region=region.name),
        include=["all"],
    )
