"""One project as an inventory that can be swept."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import nullcontext, suppress
from typing import Any
from urllib.parse import quote

from mcm.driver import (
    SWEEP_TAG,
    InUseError,
    Resource,
    ResourceKind,
    check_deletion,
    check_resource,
    confirm_deletion,
    parts_to_spare,
)
from mcm_openstack import deletion, stopping
from mcm_openstack.connection import NETWORK, Connection, Region
from mcm_openstack.errors import NotFoundError
from mcm_openstack.inventory.kinds import KINDS, Surroundings
from mcm_openstack.listing import list_servers, read_server
from mcm_openstack.locking import lock_lifted
from mcm_openstack.wire import PORTS, ROUTERS, SECURITY_GROUPS, Server


class OpenStackInventory:
    lists_by_region = True
    kinds = tuple(KINDS)

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def account_id(self) -> str:
        return self._connection.project_id

    def list_regions(self) -> Sequence[str]:
        return self._connection.list_regions()

    def list_resources(self, kind: str, region: str) -> Iterator[Resource]:
        around = Surroundings(Region(self._connection, region))
        is_server = kind == ResourceKind.VM
        items = list_servers(around.region) if is_server else around.region.list(KINDS[kind].collection)
        return filter(None, (KINDS[kind].to_resource(kind, each, around) for each in items))

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        """OpenStack has no price list, so prices come from a file."""
        return {}

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        around = self._surroundings(resource)
        region, (item, current) = around.region, self._read(resource, around)
        if current is None or current.deleting:
            return
        check_deletion(resource, current)
        if isinstance(item, Server):
            spared = parts_to_spare(current, along, lambda part: self._read(part, around)[1])
            deletion.delete_server(region, item, around.ports_by_device.get(item.id, ()), spared)
            deletion.wait_until_gone(region, item)
            return
        if resource.kind == ResourceKind.SECURITY_GROUP:
            _refuse_other_groups_rules(region, resource, along)
        elif resource.kind == ResourceKind.ROUTER:
            _remove_interfaces(around, resource)
        deletion.delete(region, KINDS[resource.kind].collection, resource.id)

    def stop_resource(self, vm: Resource) -> None:
        around = self._surroundings(vm)
        server, current = self._read(vm, around)
        if current:
            check_resource(vm, current)
            stopping.stop(around.region, server)

    def start_resource(self, vm: Resource) -> None:
        region = Region(self._connection, vm.region)
        stopping.start(region, vm.id, read_server(region, vm.id))

    def set_sweep_tag(self, resource: Resource, value: str) -> None:
        around = self._surroundings(resource)
        region, (item, current) = around.region, self._read(resource, around)
        if current is None or current.tags.get(SWEEP_TAG, "") == value:
            return
        if value:
            check_resource(resource, current)
        kind = KINDS[resource.kind].collection
        path = kind.path(resource.id)
        confirm_deletion()
        if kind.service == NETWORK:
            # Tags are added and removed singly, as replacing them all could drop a keep tag just set.
            if value:
                region.send(NETWORK, "PUT", f"{path}/tags/{SWEEP_TAG}={value}")
            for old in item.tags:
                if old.partition("=")[0] == SWEEP_TAG:
                    region.send(NETWORK, "DELETE", f"{path}/tags/{quote(old, safe='=')}")
            return
        with lock_lifted(region, item) if isinstance(item, Server) else nullcontext():
            if value:  # a POST merges, and a PUT would replace every key
                region.send(kind.service, "POST", f"{path}/metadata", {"metadata": {SWEEP_TAG: value}})
            else:
                region.send(kind.service, "DELETE", f"{path}/metadata/{SWEEP_TAG}")

    def _surroundings(self, resource: Resource) -> Surroundings:
        return Surroundings(Region(self._connection, resource.region))

    def _read(self, listed: Resource, around: Surroundings) -> tuple[Any, Resource | None]:
        """Read a resource afresh, as the API has it and as it would be listed."""
        kind = KINDS[listed.kind]
        if listed.kind == ResourceKind.VM:
            item = read_server(around.region, listed.id)
            around.ports_by_device = {listed.id: list(around.region.list(PORTS, device_id=listed.id))}
        else:
            item = around.region.read(kind.collection, listed.id)
        return item, kind.to_resource(listed.kind, item, around) if item else None


def _refuse_other_groups_rules(region: Region, group: Resource, along: Sequence[Resource]) -> None:
    """Neutron would silently delete every rule that refers to the group, whoever's it is."""
    doomed = {group.id, *(each.id for each in along)}
    for other in region.list(SECURITY_GROUPS):
        if other.id not in doomed and any(r.remote_group_id == group.id for r in other.security_group_rules):
            raise InUseError(f"security group {group.id} is in a rule of the group {other.id}")


def _remove_interfaces(around: Surroundings, router: Resource) -> None:
    """Disconnect a router, which Neutron would also do while servers still rely on it."""
    ports = around.ports_in(router.network) if router.network else []
    if user := next((each for each in ports if not each.serves_network), None):
        raise InUseError(f"router {router.id} still serves the port {user.id}")
    for port in ports:
        if port.device_id == router.id and port.is_router_interface:
            confirm_deletion()
            with suppress(NotFoundError):
                path = f"{ROUTERS.path(router.id)}/remove_router_interface"
                around.region.send(NETWORK, "PUT", path, {"port_id": port.id})
