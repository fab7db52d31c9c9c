"""The kinds that a project's inventory lists, and how each becomes a Resource."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from mcm.driver import Charge, Lock, PowerState, Protection, Resource, ResourceKind, Role
from mcm_openstack import marks, wire
from mcm_openstack.connection import Collection, Region
from mcm_openstack.errors import NotFoundError
from mcm_openstack.listing import read_last_start
from mcm_openstack.locking import lock_of

Fields = dict[str, Any]
_ROOT_DEVICES = ("/dev/vda", "/dev/sda")


class Surroundings:
    """What one listing or one last look must know of other resources. Each is read once, when needed."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self._networks: dict[str, wire.Network | None] = {}

    @cached_property
    def ports_by_device(self) -> Mapping[str, Sequence[wire.Port]]:
        found = defaultdict(list)
        for port in self.region.list(wire.PORTS):
            found[port.device_id].append(port)
        return found

    def network(self, id: str) -> wire.Network | None:
        if id not in self._networks:
            self._networks[id] = self.region.read(wire.NETWORKS, id)
        return self._networks[id]

    def ports_in(self, network: str) -> list[wire.Port]:
        """A network's owner also sees the ports that other projects have in it."""
        return list(self.region.list(wire.PORTS, network_id=network))


def _describe_server(server: wire.Server, around: Surroundings) -> Fields:
    ports, is_gardeners = around.ports_by_device.get(server.id, ()), bool(marks.find_clusters(server))
    fields: Fields = {
        "size": server.size,
        "state": server.state,
        "deleting": server.deleting,
        "parts": tuple(each.id for each in server.volumes if each.delete_on_termination),
        "charges": (Charge(server.size),) if server.size else None,
        "taggable": server.status in ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED"),
        "provider_id": f"openstack:///{around.region.name}/{server.id}",
    }
    if server.state is PowerState.STOPPED:
        with suppress(NotFoundError):
            fields["started"] = read_last_start(around.region, server)
    if lock_of(server) is Lock.FOREIGN:
        fields["protection"] = Protection.DELETION_PROTECTION
    if is_gardeners:
        is_worker = any(key.startswith(marks.ROLE_PREFIX) for key in server.labels)
        return fields | {"role": Role.WORKER if is_worker else Role.UNSPECIFIED}
    # Cluster API's server has no mark. It is the cluster's if a port and that port's network both say so.
    described = {(name, each.network_id) for each in ports if (name := marks.described_cluster(each))}
    if described:
        clusters = {name for name, _ in described}
        fields |= {"clusters": clusters, "role": marks.guess_role(server, min(clusters))}
        fields["provider_id"] = f"openstack:///{server.id}"
        networks = ((name, around.network(id)) for name, id in described)
        if not any(network and marks.described_cluster(network) == name for name, network in networks):
            fields["owner"] = "another cluster, perhaps: only its port names this one, and not its network"
    return fields


def _describe_volume(volume: wire.Volume, _: Surroundings) -> Fields:
    persistent = marks.is_persistent(volume)
    is_root = volume.bootable == "true" and any(each.device in _ROOT_DEVICES for each in volume.attachments)
    busy = () if volume.status in ("available", "error", "deleting", "error_deleting") else ("unknown",)
    return {
        "size": f"{volume.volume_type or ''} {volume.size} GiB".strip(),
        "role": Role.VOLUME if persistent else Role.UNSPECIFIED,
        "boot_disk": marks.is_boot_volume(volume) or (is_root and not persistent),
        "attached_to": tuple(each.server_id or "unknown" for each in volume.attachments) or busy,
        "deleting": volume.status == "deleting",
        "charges": (Charge(volume.volume_type or "default", volume.size),),
    }


def _describe_snapshot(snapshot: wire.Snapshot, _: Surroundings) -> Fields:
    return {
        "size": f"{snapshot.size} GiB",
        "uses": (snapshot.volume_id,),
        "deleting": snapshot.status == "deleting",
        "charges": (Charge("standard", snapshot.size),),
    }


def _describe_port(port: wire.Port, _: Surroundings) -> Fields | None:
    if port.serves_network:
        return None
    user = port.device_id or (port.device_owner and "unknown")
    return {"network": port.network_id, "attached_to": (user,) if user else (), "uses": port.security_groups}


def _describe_address(address: wire.FloatingIP, _: Surroundings) -> Fields:
    return {
        "name": address.floating_ip_address,
        "aliases": (address.floating_ip_address,),
        "attached_to": (address.port_id,) if address.port_id else (),
        "uses": (address.router_id,) if address.router_id else (),
        "charges": (Charge("public"),),
    }


def _describe_group(group: wire.SecurityGroup, _: Surroundings) -> Fields:
    others = {rule.remote_group_id or group.id for rule in group.security_group_rules} - {group.id}
    return {"clusters": marks.named_cluster(group), "uses": tuple(sorted(others)), "shared": group.shared}


def _describe_router(router: wire.Neutron, around: Surroundings) -> Fields:
    clusters = marks.named_cluster(router)
    ports = around.region.list(wire.PORTS, device_id=router.id)
    networks = sorted({each.network_id for each in ports if each.is_router_interface})
    fields: Fields = {"clusters": clusters, "network": networks[0] if networks else ""}
    # Somebody has connected a network to it that is not its cluster's.
    clusters |= marks.find_clusters(router)
    served = [around.network(id) for id in networks]
    foreign = any(
        not each or marks.find_clusters(each) | marks.named_cluster(each) != clusters for each in served
    )
    return fields | {"shared": bool(clusters) and (foreign or len(networks) > 1)}


def _describe_network(network: wire.Network, around: Surroundings) -> Fields:
    clusters = marks.named_cluster(network)
    ports = around.ports_in(network.id) if clusters or marks.find_clusters(network) else []
    routers = {each.device_id for each in ports if each.is_router_interface}
    strangers = {
        each.id for each in ports if each.project_id != network.project_id and not each.serves_network
    }
    return {
        "clusters": clusters,
        "network": network.id,
        "shared": network.shared or network.external,
        "attached_to": tuple(sorted(routers | strangers)),
    }


class Kind(NamedTuple):
    collection: Collection[Any]
    describe: Callable[[Any, Surroundings], Fields | None]
    """Gives the fields that are particular to the kind, or None for an item that is not listed."""

    def to_resource(self, name: str, item: wire.Wire, around: Surroundings) -> Resource | None:
        if (own := self.describe(item, around)) is None:
            return None
        clusters = marks.find_clusters(item) | own.pop("clusters", set())
        fields: Fields = {"name": item.name or "", "owner": marks.find_owner(item)}
        fields |= {"charges": (), "taggable": True}
        fields |= own | ({"protection": Protection.KEEP_TAG} if marks.is_kept(item) else {})
        return Resource(
            id=item.id,
            uid=item.id,
            kind=name,
            region=around.region.name,
            created=item.created,
            tags=item.labels,
            clusters=tuple(sorted(clusters)),
            **fields,
        )


KINDS = MappingProxyType[str, Kind](
    {
        ResourceKind.VM: Kind(wire.SERVERS, _describe_server),
        ResourceKind.DISK: Kind(wire.VOLUMES, _describe_volume),
        ResourceKind.NIC: Kind(wire.PORTS, _describe_port),
        ResourceKind.IP: Kind(wire.FLOATING_IPS, _describe_address),
        ResourceKind.SNAPSHOT: Kind(wire.SNAPSHOTS, _describe_snapshot),
        ResourceKind.SECURITY_GROUP: Kind(wire.SECURITY_GROUPS, _describe_group),
        ResourceKind.ROUTER: Kind(wire.ROUTERS, _describe_router),
        ResourceKind.NETWORK: Kind(wire.NETWORKS, _describe_network),
    }
)
