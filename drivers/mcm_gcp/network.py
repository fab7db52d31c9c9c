"""The VPC network of a class's VMs. A class may name only a subnetwork, so the cloud may have to be asked."""

from __future__ import annotations

from collections.abc import Mapping

from mcm.driver import ConfigurationError
from mcm_gcp import names
from mcm_gcp.connection import Connection


class Network:
    def __init__(self, interfaces: object, region: str) -> None:
        # Probes arrive at the first interface.
        first = interfaces[0] if isinstance(interfaces, tuple | list) and interfaces else None
        if not isinstance(first, Mapping) or not (first.get("network") or first.get("subnetwork")):
            raise ConfigurationError(
                "providerSpec.networkInterfaces[0] names no network or subnetwork; "
                "name the one that the nodes are in"
            )
        key = "network" if first.get("network") else "subnetwork"
        named = names.RESOURCE.check(first[key], f"providerSpec.networkInterfaces[0].{key}")
        self._region = region
        self._name, self._subnetwork = (named, "") if key == "network" else ("", named)

    def name(self, connection: Connection) -> str:
        if not self._name:
            self._name = self._look_up(connection)
        return self._name

    def _look_up(self, connection: Connection) -> str:
        from google.cloud import compute_v1

        from mcm_gcp.api import TIMEOUT
        from mcm_gcp.errors import Call
        from mcm_gcp.sdk_client import open_client

        call = Call(f"read subnetwork {self._subnetwork}", "compute.subnetworks.get")
        request = {"project": connection.project, "region": self._region, "subnetwork": self._subnetwork}
        with call.translated(), open_client(connection, compute_v1.SubnetworksClient) as client:
            name: str = client.get(request, retry=None, timeout=TIMEOUT).network.rpartition("/")[2]
        if not names.RESOURCE.fits(name):
            raise call.untrusted("the reply names no network")
        return name
