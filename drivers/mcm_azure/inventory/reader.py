"""Reads the resources of a whole subscription, in lists or one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mcm.driver import Resource, UnavailableError
from mcm_azure.connection import Client
from mcm_azure.inventory.kinds import KINDS, InventoryKind
from mcm_azure.marks import Group
from mcm_azure.model.records import Kind, ResourceType, billed_state
from mcm_azure.model.replies import Item

GROUP_TYPE = ResourceType("resource group", "resourcegroups", "2021-04-01")


@dataclass(frozen=True, slots=True)
class SubscriptionReader:
    """Serves one call of the inventory."""

    scope: str
    """The subscription's resource ID."""
    azure: Client

    def list_regions(self) -> list[str]:
        locations = self.azure.list_items(f"{self.scope}/locations", "2022-12-01", "locations")
        return sorted(location.name.lower() for location in locations)

    def list_groups(self) -> dict[str, Group]:
        items = self.azure.list_items(
            f"{self.scope}/resourcegroups", GROUP_TYPE.api_version, "resource groups"
        )
        return {group.name: group for group in map(Group.of, items)}

    def list_items(self, kind: ResourceType, query: str = "") -> Iterator[Item]:
        path = f"{self.scope}/providers/{kind.resource_type}"
        return self.azure.list_items(path, kind.api_version + query, f"{kind.noun}s")

    def list_resources(self, kind: InventoryKind) -> Iterator[Resource]:
        groups = self.list_groups()
        # Power states come in a list of their own, which leaves out most other fields.
        statuses = self.list_items(Kind.VM, "&statusOnly=true") if kind.type is Kind.VM else ()
        states = {item.id.lower(): billed_state(item.power) for item in statuses}

        seen = set()  # Pages shift while resources come and go, so one may be served twice.
        for item in self.list_items(kind.type):
            name = _group_name(item)
            if name not in groups:
                groups[name] = self._read_group(name)
            resource = kind.describe(item, groups[name])
            if resource.id not in seen:
                seen.add(resource.id)
                yield replace(resource, state=states[resource.id]) if resource.id in states else resource

    def read_again(self, listed: Resource) -> Resource | None:
        """Read this very resource. Returns None if it is gone, or another has taken its name."""
        kind = KINDS[listed.kind]
        item = self.azure.read(kind.type, listed.id, listed.uid)
        return self.describe(kind, item) if item else None

    def describe(self, kind: InventoryKind, item: Item) -> Resource:
        return kind.describe(item, self._read_group(_group_name(item)))

    def _read_group(self, name: str) -> Group:
        item = self.azure.read(GROUP_TYPE, f"{self.scope}/resourcegroups/{name}")
        return Group.of(item) if item else Group(name)


def _group_name(item: Item) -> str:
    name = item.id.lower().partition("/resourcegroups/")[2].partition("/")[0]
    if not name:
        raise UnavailableError(
            f"Azure lists {item.name!r} in no resource group; check for a proxy in between"
        )
    return name
