"""Asks AKS which clusters it has."""

from collections.abc import Iterator

from mcm.driver import ManagedCluster
from mcm_azure.inventory.reader import SubscriptionReader
from mcm_azure.model.place import location_name
from mcm_azure.model.records import ResourceType

_CLUSTER = ResourceType("AKS cluster", "Microsoft.ContainerService/managedClusters", "2024-05-01")


def list_aks_clusters(reader: SubscriptionReader) -> Iterator[ManagedCluster]:
    clusters = {item.id.lower(): item for item in reader.list_items(_CLUSTER)}
    # Azure silently leaves out of a list what the role may not read. A direct read tells that from "gone".
    for cluster_id in {group.aks_cluster_id for group in reader.list_groups().values()} - {"", *clusters}:
        if item := reader.azure.read(_CLUSTER, cluster_id):
            clusters[cluster_id] = item
    for item in clusters.values():
        node_group = item.properties.node_resource_group.lower()
        yield ManagedCluster(
            name=item.name.lower(),
            region=location_name(item.location),
            other_names=(node_group,) if node_group else (),
        )
