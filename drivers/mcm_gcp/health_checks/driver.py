"""The HealthCheckDriver of one class."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from mcm.driver import ConfigurationError, FirewallRule, HealthCheck, Location
from mcm_gcp.compute import names
from mcm_gcp.compute.client import Client, GoneError
from mcm_gcp.compute.documents import Subnetwork
from mcm_gcp.connection import Connection
from mcm_gcp.health_checks import probes
from mcm_gcp.selection import GardenerSelector
from mcm_gcp.transport import open_api


class GCPHealthChecks:
    def __init__(self, connection: Connection, selector: GardenerSelector, interfaces: object) -> None:
        self._connection, self._region, self._node_tag = connection, selector.region, selector.cluster_tag
        self.scope = f"gcp:{connection.project} {self._region} {self._node_tag}"
        self.location = Location(
            account=connection.project, region=self._region, cluster=selector.cluster, tags=(self._node_tag,)
        )
        # Probes arrive at the first interface.
        first = interfaces[0] if isinstance(interfaces, tuple | list) and interfaces else None
        if not isinstance(first, Mapping) or not (first.get("network") or first.get("subnetwork")):
            raise ConfigurationError(
                "providerSpec.networkInterfaces[0] names no network or subnetwork; "
                "name the one that the nodes are in"
            )
        key = "network" if first.get("network") else "subnetwork"
        named = names.RESOURCE.check(first[key], f"providerSpec.networkInterfaces[0].{key}")
        self._network, self._subnetwork = (named, "") if key == "network" else ("", named)

    def read_check(self, name: str, *, regional: bool) -> HealthCheck | None:
        with self._open("healthChecks", name, regional) as client:
            return (found := client.find()) and probes.read_check(found, regional)

    def read_rule(self, name: str) -> FirewallRule | None:
        # The network is looked up here, so that a later change needs no other request first. A rule
        # whose subnetwork is gone must still be readable, or it could not be deleted.
        with suppress(GoneError):
            self._look_up_network()
        with self._open("firewalls", name) as client:
            return (found := client.find()) and probes.read_rule(found, self._network, self._node_tag)

    def create(self, resource: HealthCheck | FirewallRule) -> None:
        with self._open_for(resource) as client:
            client.change("create", "create", body=self._body(resource))

    def update(self, resource: HealthCheck | FirewallRule) -> None:
        with self._open_for(resource) as client:
            client.change("update", "update", body=self._body(resource))

    def delete(self, resource: HealthCheck | FirewallRule) -> None:
        with self._open_for(resource) as client:
            client.delete()

    def _body(self, resource: HealthCheck | FirewallRule) -> dict[str, Any]:
        if isinstance(resource, HealthCheck):
            return probes.write_check(resource)
        self._look_up_network()
        found = resource.original
        if isinstance(found, probes.Rule) and (current := names.last_part(found.network)) != self._network:
            raise ConfigurationError(
                f"firewall rule {resource.name} is in the network {current}, but the class's VMs are in "
                f"{self._network}; a rule cannot move, so delete it to have it made again"
            )
        link = f"projects/{self._connection.project}/global/networks/{self._network}"
        return probes.write_rule(resource, link, self._node_tag)

    def _look_up_network(self) -> None:
        if not self._network:
            with self._open("subnetworks", self._subnetwork, regional=True) as client:
                network = names.last_part(client.read().network)
            self._network = names.RESOURCE.check(network, f"the network of {client.subject}")

    def _open_for(self, resource: HealthCheck | FirewallRule) -> Any:
        if isinstance(resource, HealthCheck):
            return self._open("healthChecks", resource.name, resource.regional)
        return self._open("firewalls", resource.name)

    @contextmanager
    def _open(self, collection: str, name: str, regional: bool = False) -> Iterator[Client[Any]]:
        shape, noun = {
            "healthChecks": (probes.Check, f"{'regional' if regional else 'global'} health check"),
            "firewalls": (probes.Rule, "firewall rule"),
            "subnetworks": (Subnetwork, "subnetwork"),
        }[collection]
        place = f"regions/{self._region}" if regional else "global"
        with open_api(self._connection) as api:
            yield Client(api, names.Link(api.project, place, collection, name), shape, noun)
