"""What else a project holds, for describing a resource whose cluster or users are recorded elsewhere."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec

from mcm.driver import DriverError
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Document, Firewall
from mcm_gcp.compute.pages import field_mask, list_collection
from mcm_gcp.errors import Call
from mcm_gcp.transport import API

T = TypeVar("T", bound=msgspec.Struct)
D = TypeVar("D", bound=Document)


class _Member(msgspec.Struct):
    instance: str


class Project:
    """Serves one driver call. It lists each collection at most once, and only when it is needed."""

    def __init__(self, api: API) -> None:
        self.api = api
        self._lists: dict[tuple[str, type], dict[str, Any] | DriverError] = {}

    def documents(self, path: str, shape: type[D], *, masked: bool = True) -> dict[str, D]:
        """One collection, by name. The API rejects a mask with a field that the collection lacks."""
        permission = names.permission(path, "list")
        return self._list(path, shape, field_mask(shape) if masked else "", permission, "name")

    def firewall(self, name: str) -> Firewall | None:
        return self.documents("global/firewalls", Firewall).get(name)

    def group_members(self, group: names.Link) -> list[str]:
        path = f"{group.path}/listInstances"
        members = self._list(path, _Member, "instance", "compute.instanceGroups.list", "instance")
        return list(map(names.path_of, members))

    def _list(self, path: str, shape: type[T], fields: str, permission: str, key: str) -> dict[str, T]:
        if (path, shape) not in self._lists:
            call = Call(f"list {self.api.project}/{path}", permission)
            try:
                listed = list_collection(self.api, call, path, shape, fields)
                self._lists[path, shape] = {getattr(each, key): each for each in listed}
            except DriverError as error:
                self._lists[path, shape] = error
        found = self._lists[path, shape]
        if isinstance(found, DriverError):
            raise found.with_traceback(None)
        return found
