"""The HealthCheckDriver. Like the Driver, it loads the SDK only when it is called."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mcm.driver import ConfigurationError, FirewallRule, HealthCheck, Location
from mcm_gcp.connection import Connection
from mcm_gcp.network import Network
from mcm_gcp.selection import CLUSTER_TAG

if TYPE_CHECKING:
    from mcm_gcp.collection import Collection


class GCPHealthChecks:
    def __init__(self, connection: Connection, region: str, network: Network, node_tag: str) -> None:
        self._connection, self._region, self._network, self._node_tag = connection, region, network, node_tag

    @property
    def scope(self) -> str:
        return f"gcp:{self._connection.project} {self._region} {self._node_tag}"

    @property
    def location(self) -> Location:
        return Location(
            account=self._connection.project,
            region=self._region,
            cluster=self._node_tag.removeprefix(CLUSTER_TAG),
            tags=(self._node_tag,),
        )

    def read_check(self, name: str, *, regional: bool) -> HealthCheck | None:
        from mcm_gcp import probes

        found = self._checks(regional).get(name)
        return None if found is None else probes.read_check(found, regional)

    def read_rule(self, name: str) -> FirewallRule | None:
        from mcm_gcp import probes
        from mcm_gcp.errors import NotFoundError

        # The network is looked up here, so that a later change needs no other request first. A rule
        # whose subnetwork is gone must still be readable, or it could not be deleted.
        network = ""
        with suppress(NotFoundError):
            network = self._network.name(self._connection)
        found = self._rules().get(name)
        return None if found is None else probes.read_rule(found, network, self._node_tag)

    def create(self, resource: HealthCheck | FirewallRule) -> None:
        self._collection(resource).insert(self._body(resource))

    def update(self, resource: HealthCheck | FirewallRule) -> None:
        self._collection(resource).update(self._body(resource))

    def delete(self, resource: HealthCheck | FirewallRule) -> None:
        self._collection(resource).delete(resource.name)

    def _body(self, resource: HealthCheck | FirewallRule) -> Any:
        from mcm_gcp import probes

        if isinstance(resource, HealthCheck):
            return probes.write_check(resource)
        network = self._network.name(self._connection)
        if (current := probes.network_of(resource.original)) not in ("", network):
            raise ConfigurationError(
                f"firewall rule {resource.name} is in the network {current}, but the class's VMs are in "
                f"{network}; a rule cannot move, so delete it to have it made again"
            )
        link = f"projects/{self._connection.project}/global/networks/{network}"
        return probes.write_rule(resource, link, self._node_tag)

    def _collection(self, resource: HealthCheck | FirewallRule) -> Collection:
        return self._checks(resource.regional) if isinstance(resource, HealthCheck) else self._rules()

    def _checks(self, regional: bool) -> Collection:
        from mcm_gcp import collection

        if regional:
            return collection.Collection(self._connection, collection.REGIONAL_CHECKS, self._region)
        return collection.Collection(self._connection, collection.GLOBAL_CHECKS)

    def _rules(self) -> Collection:
        from mcm_gcp import collection

        return collection.Collection(self._connection, collection.FIREWALLS)
