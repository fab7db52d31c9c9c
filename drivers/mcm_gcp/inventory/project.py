"""What else a project holds, for describing a resource whose cluster or users are recorded elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

import msgspec

from mcm.driver import DriverError, PowerState, UnreachableRegion
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Document, Firewall, Network
from mcm_gcp.compute.instance import Instance
from mcm_gcp.compute.pages import field_mask, list_collection, list_everywhere
from mcm_gcp.errors import Call
from mcm_gcp.transport import API

T = TypeVar("T")
D = TypeVar("D", bound=Document)

UNKNOWN_USER = ("unknown",)
_VM_FIELDS = "id,name,selfLink,status,tags/items,networkInterfaces(network,subnetwork)"


class _Member(msgspec.Struct):
    instance: str


class _Settings(msgspec.Struct, rename="camel"):
    kind: Literal["compute#project"]
    xpn_project_status: str = ""


@dataclass(slots=True)
class _VMIndex:
    by_tag: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """For a network and a network tag, the IDs of the VMs."""
    by_place: dict[tuple[str, str], list[Instance]] = field(default_factory=lambda: defaultdict(list))
    """For a network or subnet, and a region."""
    missing_regions: set[str] = field(default_factory=set)


class Project:
    """Serves one driver call. It reads each thing at most once, and only when it is needed."""

    def __init__(self, api: API) -> None:
        self.api = api
        self._answers: dict[Hashable, Any] = {}

    def documents(self, path: str, shape: type[D], *, masked: bool = True) -> dict[str, D]:
        """One collection, by name. The API rejects a mask with a field that the collection lacks."""

        def read() -> dict[str, D]:
            call = Call(f"list {self.api.project}/{path}", names.permission(path, "list"))
            listed = list_collection(self.api, call, path, shape, field_mask(shape) if masked else "")
            return {each.name: each for each in listed}

        return self._once((path, shape), read)

    def firewall(self, name: str) -> Firewall | None:
        return self.documents("global/firewalls", Firewall).get(name)

    def network(self, link: str) -> Network | None:
        found = self.documents("global/networks", Network).get(names.last_part(link))
        return found if found and found.path == names.path_of(link) else None

    def is_shared_vpc_host(self) -> bool:
        call = Call(f"read the project {self.api.project}", "compute.projects.get")
        query = {"fields": "kind,xpnProjectStatus"}
        settings = self._once(_Settings, lambda: self.api.read_with_retries(call, "", _Settings, query))
        return settings.xpn_project_status == "HOST"

    def group_members(self, group: names.Link) -> tuple[str, ...]:
        def read() -> tuple[str, ...]:
            call = Call(f"list the members of {group.path}", "compute.instanceGroups.list")
            members = list_collection(self.api, call, f"{group.path}/listInstances", _Member, "instance")
            return tuple(names.path_of(each.instance) for each in members)

        return self._once(group, read)

    def existing_vms(self, urls: Iterable[str]) -> tuple[str, ...]:
        """The IDs of these VMs, less the deleted ones that a target pool or a route goes on naming."""
        links = {names.path_of(url): names.parse_link(url) for url in urls}
        return tuple(
            path
            for path, link in links.items()
            if not self.api.serves(link.project) or link.name in self.documents(link.parent, Document)
        )

    def find_tagged_vms(self, network: str, tags: Iterable[str]) -> tuple[str, ...]:
        index = self._once(_VMIndex, self._index_vms)
        found = {vm for tag in tags for vm in index.by_tag.get((names.path_of(network), tag), ())}
        return (*sorted(found), *(UNKNOWN_USER if index.missing_regions else ()))

    def find_vms_in(self, places: Iterable[str], region: str) -> tuple[tuple[str, ...], int]:
        """The IDs of a region's VMs in these networks or subnets, and how many of them run."""
        index = self._once(_VMIndex, self._index_vms)
        vms = {vm.path: vm for each in places for vm in index.by_place.get((names.path_of(each), region), ())}
        unknown = UNKNOWN_USER if index.missing_regions & {region, ""} else ()
        return (*sorted(vms), *unknown), sum(vm.power_state is PowerState.RUNNING for vm in vms.values())

    def _index_vms(self) -> _VMIndex:
        index = _VMIndex()
        for vm in list_everywhere(self.api, "instances", Instance, _VM_FIELDS):
            if isinstance(vm, UnreachableRegion):
                index.missing_regions.add(vm.region)
                continue
            for interface in vm.network_interfaces:
                for tag in vm.tags.items:
                    index.by_tag[names.path_of(interface.network), tag].append(vm.path)
                for place in (interface.network, interface.subnetwork):
                    index.by_place[names.path_of(place), vm.link.region].append(vm)
        return index

    def _once(self, key: Hashable, read: Callable[[], T]) -> T:
        """A failure is remembered too."""
        if key not in self._answers:
            try:
                self._answers[key] = read()
            except DriverError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], DriverError):
            raise answer.with_traceback(None)
        return cast("T", answer)
