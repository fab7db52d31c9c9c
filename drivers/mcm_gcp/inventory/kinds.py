"""The kinds of resource that the inventory lists and sweeps. A kind is one entry here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from mcm.driver import DriverError, Resource, ResourceKind, ThrottledError, UnreachableRegion
from mcm_gcp.compute import names
from mcm_gcp.compute.client import Client
from mcm_gcp.compute.documents import (
    Address,
    Disk,
    Document,
    Firewall,
    ForwardingRule,
    InstanceGroup,
    Network,
    Route,
    Router,
    Snapshot,
    Subnetwork,
)
from mcm_gcp.compute.instance import INVENTORY_FIELDS, Instance
from mcm_gcp.compute.pages import field_mask, list_collection, list_everywhere
from mcm_gcp.errors import Call
from mcm_gcp.inventory import load_balancers, nat, networks, resources
from mcm_gcp.inventory.project import Project
from mcm_gcp.transport import API


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    path: str
    """`global/COLLECTION`, or `aggregated/COLLECTION` for one that is in zones or regions."""
    shape: type[Document]
    describer: Callable[[Any, Project], Iterable[Resource]]
    """A document may hold several resources, or none that has a life of its own."""
    fields: str = ""
    """The field mask of its listing, if that is not every field of `shape`."""
    delete_entry: Callable[[Client[Any], Resource], None] | None = None
    """For a kind that is an entry in a document, and whose ID is that document's plus `/FIELD/NAME`."""

    @property
    def collection(self) -> str:
        return names.last_part(self.path)

    def list_resources(self, project: Project) -> Iterator[Resource | UnreachableRegion]:
        reported = set()
        for document in self._list_documents(project.api):
            if isinstance(document, UnreachableRegion):
                yield document
                continue
            try:
                yield from self.describe(document, project)
            except ThrottledError:
                raise
            except DriverError as error:
                link = names.match_link(document.self_link)
                gap = UnreachableRegion(region=link.region if link else "", cause=str(error))
                if gap not in reported:
                    reported.add(gap)
                    yield gap

    def describe(self, document: Document, project: Project) -> list[Resource]:
        with Call(f"read {document.name!r:.70}", "").validating():
            return list(self.describer(document, project))

    def _list_documents(self, api: API) -> Iterator[Document | UnreachableRegion]:
        fields = self.fields or field_mask(self.shape)
        if self.path.startswith("aggregated/"):
            return list_everywhere(api, self.collection, self.shape, fields)
        call = Call(f"list the {self.collection} of {api.project}", names.permission(self.path, "list"))
        return list_collection(api, call, self.path, self.shape, fields)


# In the order in which they can be deleted.
_KINDS = (
    Kind(ResourceKind.VM, "aggregated/instances", Instance, resources.describe_instance, INVENTORY_FIELDS),
    Kind(ResourceKind.DISK, "aggregated/disks", Disk, resources.describe_disk),
    Kind(ResourceKind.SNAPSHOT, "global/snapshots", Snapshot, resources.describe_snapshot),
    Kind(
        ResourceKind.LOAD_BALANCER, "aggregated/forwardingRules", ForwardingRule, load_balancers.describe_rule
    ),
    Kind(
        ResourceKind.NAT_GATEWAY, "aggregated/routers", Router, nat.describe_nats, delete_entry=nat.delete_nat
    ),
    Kind(ResourceKind.IP, "aggregated/addresses", Address, load_balancers.describe_address),
    Kind(
        ResourceKind.TARGET_GROUP,
        "aggregated/instanceGroups",
        InstanceGroup,
        networks.describe_instance_group,
    ),
    Kind(ResourceKind.ROUTE_TABLE, "global/routes", Route, networks.describe_route),
    Kind(ResourceKind.SECURITY_GROUP, "global/firewalls", Firewall, networks.describe_firewall),
    Kind(ResourceKind.ROUTER, "aggregated/routers", Router, networks.describe_router),
    Kind(ResourceKind.SUBNET, "aggregated/subnetworks", Subnetwork, networks.describe_subnet),
    Kind(ResourceKind.NETWORK, "global/networks", Network, networks.describe_network),
)
KINDS = MappingProxyType({kind.name: kind for kind in _KINDS})
ABSENT_KINDS = (ResourceKind.NIC, ResourceKind.INTERNET_GATEWAY, ResourceKind.VPC_ENDPOINT)
"""On GCP these are part of an instance, part of a network, and a forwarding rule. None is left unexamined."""
