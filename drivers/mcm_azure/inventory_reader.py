"""Reads the resources of a whole subscription, in lists or one at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mcm.driver import Resource, UnavailableError, paginate
from mcm_azure.connection import Connection
from mcm_azure.errors import ignore_gone, translate_errors
from mcm_azure.fast_listing import Page, decode
from mcm_azure.inventory_records import KINDS, build_group, build_resource, group_name
from mcm_azure.inventory_replies import Item
from mcm_azure.marks import Group
from mcm_azure.resources import Kind

RESOURCES_API_VERSION = "2021-04-01"


@dataclass(frozen=True, slots=True)
class SubscriptionReader:
    """Serves one call of the inventory."""

    connection: Connection
    subscription: str
    deadline: float

    def list_regions(self) -> list[str]:
        return sorted(item.name.lower() for item in self._list("locations", "2022-12-01", "locations"))

    def list_resources(self, kind: str) -> Iterator[Resource]:
        azure_kind = KINDS[kind]
        path, version = f"providers/{azure_kind.resource_type}", azure_kind.api_version
        listed_groups = self._list("resourcegroups", RESOURCES_API_VERSION, "resource groups")
        groups = {group.name: group for group in map(build_group, listed_groups)}
        # Power states come in a list of their own, which leaves out most other fields.
        statuses = self._list(path, f"{version}&statusOnly=true", "VMs") if azure_kind is Kind.VM else ()
        power = {item.id.lower(): item.power for item in statuses}

        seen = set()  # Pages shift while resources come and go, so one may be served twice.
        for item in self._list(path, version, f"{azure_kind.noun}s"):
            with translate_errors(f"read the list of {azure_kind.noun}s"):
                name = group_name(item.id)
            if name not in groups:
                groups[name] = self._read_group(name)
            resource = build_resource(kind, item, groups[name], power.get(item.id.lower(), ""))
            if resource.id not in seen:
                seen.add(resource.id)
                yield resource

    def read_again(self, listed: Resource) -> Resource | None:
        """Read this very resource. Returns None if it is gone, or another has taken its name."""
        item = self.read_item(KINDS[listed.kind], listed.id)
        if item is None:
            return None
        current = build_resource(listed.kind, item, self._read_group(group_name(listed.id)), item.power)
        return current if current.uid == listed.uid else None

    def read_item(self, kind: Kind, resource_id: str) -> Item | None:
        version = kind.api_version + ("&$expand=instanceView" if kind is Kind.VM else "")
        return self._read(resource_id, version, f"{kind.noun} {resource_id.rpartition('/')[2]}")

    def _read_group(self, name: str) -> Group:
        path = f"/subscriptions/{self.subscription}/resourcegroups/{name}"
        item = self._read(path, RESOURCES_API_VERSION, f"resource group {name}")
        return build_group(item) if item else Group(name)

    def _read(self, path: str, version: str, what: str) -> Item | None:
        with ignore_gone(), translate_errors(f"read {what}"):
            url = self.connection.url(path, version)
            item = decode(self.connection.get(url, self.deadline, retry_total=1, retry_status=0), Item, what)
            if item.id.lower() != path:
                raise UnavailableError(f"Azure's reply is not about {what}; check for a proxy in between")
            return item
        return None

    def _list(self, path: str, version: str, what: str) -> Iterator[Item]:
        url = self.connection.url(f"/subscriptions/{self.subscription}/{path}", version)

        def fetch(link: str) -> tuple[list[Item], str | None]:
            with translate_errors(f"list the {what} of subscription {self.subscription}"):
                page = decode(self.connection.get(link or url, self.deadline), Page[Item], f"list of {what}")
            return page.value, page.next_link

        return paginate(fetch)
