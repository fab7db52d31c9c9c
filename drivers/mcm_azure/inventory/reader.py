"""Reads the resources of a whole subscription, in lists or one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from mcm.driver import Lock, PermissionDeniedError, PowerState, Resource, UnavailableError, UnreachableRegion
from mcm_azure.connection import Client
from mcm_azure.inventory.kinds import KINDS, InventoryKind, address_aliases
from mcm_azure.inventory.scale_sets import SCALE_SET, list_instances
from mcm_azure.locking import Locks, locks_on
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

    def list_resources(self, kind: InventoryKind) -> Iterator[Resource | UnreachableRegion]:
        groups, locks = self.list_groups(), None
        try:
            locks = Locks(self.azure, self.scope)
        except PermissionDeniedError as error:
            yield UnreachableRegion(region="", cause=str(error))
        # Power states come in a list of their own, which leaves out most other fields.
        statuses = self.list_items(Kind.VM, "&statusOnly=true") if kind.type is Kind.VM else ()
        states = {item.id.lower(): billed_state(item.power) for item in statuses}
        addresses = cache(
            lambda: {item.id.lower(): address_aliases(item) for item in self.list_items(Kind.IP)}
        )
        stops = cache(self._list_stops)

        seen = set()  # Pages shift while resources come and go, so one may be served twice.
        for item in self._list_kind(kind):
            if isinstance(item, UnreachableRegion):
                yield item
                continue
            name = _group_name(item)
            if name not in groups:
                groups[name] = self._read_group(name)
            locked = bool(locks and Lock.FOREIGN in locks.on(item.id, item.uid))
            resource = kind.describe(item, groups[name], locked=locked)
            if resource.id in states:
                resource = replace(resource, state=states[resource.id])
            disk = item.properties.storage_profile.os_disk.managed_disk
            if disk and resource.clusters and resource.state is PowerState.STOPPED:
                resource = replace(resource, stopped=stops().get(disk.id.lower()))
            # A Service knows its load balancer by a public address, which is a resource of its own.
            if aliases := [alias for used in resource.uses for alias in addresses().get(used, ())]:
                resource = replace(resource, aliases=(*resource.aliases, *aliases))
            if resource.id not in seen:
                seen.add(resource.id)
                yield resource

    def read_again(self, listed: Resource) -> Resource | None:
        """Read this very resource. Returns None if it is gone, or another has taken its name."""
        kind = KINDS[listed.kind]
        item = self.azure.read(kind.type, listed.id, listed.uid)
        return self.describe(kind, item) if item else None

    def describe(self, kind: InventoryKind, item: Item) -> Resource:
        locked = Lock.FOREIGN in locks_on(self.azure, item)
        return kind.describe(item, self._read_group(_group_name(item)), locked=locked)

    def _list_stops(self) -> dict[str, datetime | None]:
        """When the VM of each disk was deallocated. The time in a VM's own status also moves with a tag."""
        try:
            return {
                disk.id.lower(): disk.properties.owned_since
                for disk in self.list_items(Kind.DISK)
                if disk.properties.disk_state.lower() in ("reserved", "frozen")
            }
        except PermissionDeniedError:  # the listing of disks reports it
            return {}

    def _list_kind(self, kind: InventoryKind) -> Iterator[Item | UnreachableRegion]:
        yield from self.list_items(kind.type)
        if kind.in_instance:
            try:
                for instance in list_instances(self.azure, self.list_items(SCALE_SET)):
                    yield from kind.in_instance(instance)
            except PermissionDeniedError as error:
                yield UnreachableRegion(region="", cause=str(error))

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
