"""The kinds of resource that the inventory lists and sweeps. A kind is one entry here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from mcm.driver import DriverError, Resource, ResourceKind, ThrottledError, UnreachableRegion
from mcm_gcp.compute import documents, names
from mcm_gcp.compute.instance import INVENTORY_FIELDS, Instance
from mcm_gcp.compute.pages import field_mask, list_everywhere
from mcm_gcp.errors import Call
from mcm_gcp.inventory import load_balancers, resources
from mcm_gcp.inventory.project import Project


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    collection: str
    shape: type[documents.Document]
    describer: Callable[[Any, Project], Resource]
    fields: str = ""
    """The field mask of its listing, if that is not every field of `shape`."""

    def list_resources(self, project: Project) -> Iterator[Resource | UnreachableRegion]:
        fields, reported = self.fields or field_mask(self.shape), set()
        for document in list_everywhere(project.api, self.collection, self.shape, fields):
            if isinstance(document, UnreachableRegion):
                yield document
                continue
            try:
                yield self.describe(document, project)
            except ThrottledError:
                raise
            except DriverError as error:
                link = names.match_link(document.self_link)
                gap = UnreachableRegion(region=link.region if link else "", cause=str(error))
                if gap not in reported:
                    reported.add(gap)
                    yield gap

    def describe(self, document: documents.Document, project: Project) -> Resource:
        with Call(f"read {document.name!r:.70}", "").validating():
            return self.describer(document, project)


_KINDS = (
    Kind(ResourceKind.VM, "instances", Instance, resources.describe_instance, INVENTORY_FIELDS),
    Kind(ResourceKind.DISK, "disks", documents.Disk, resources.describe_disk),
    Kind(ResourceKind.IP, "addresses", documents.Address, load_balancers.describe_address),
    Kind(
        ResourceKind.LOAD_BALANCER, "forwardingRules", documents.ForwardingRule, load_balancers.describe_rule
    ),
)
KINDS = MappingProxyType({kind.name: kind for kind in _KINDS})
