"""The fields that the driver reads of OpenStack's resources."""

from collections.abc import Mapping
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import field

from mcm.driver import PowerState
from mcm_openstack.connection import COMPUTE, NETWORK, STORAGE, Collection

_STOPPED = ("SHUTOFF", "SHELVED", "SHELVED_OFFLOADED")


class Wire(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    id: str
    name: str | None = None
    metadata: dict[str, str] | None = None
    tags: tuple[str, ...] = ()
    created_at: datetime | None = None

    @property
    def labels(self) -> Mapping[str, str]:
        """Tags and metadata together. A tag `KEY=VALUE` counts as a key with a value."""
        return MappingProxyType(
            {**dict(tag.partition("=")[::2] for tag in self.tags), **(self.metadata or {})}
        )

    @property
    def created(self) -> datetime | None:
        """Cinder leaves out the time zone, which is UTC."""
        return self.created_at and self.created_at.replace(tzinfo=self.created_at.tzinfo or UTC)


class AttachedVolume(Wire, frozen=True, kw_only=True):
    delete_on_termination: bool = True


class Server(Wire, frozen=True, kw_only=True):
    created_at: datetime | None = field(name="created", default=None)
    status: str = "UNKNOWN"
    tenant_id: str = ""
    task: str | None = field(name="OS-EXT-STS:task_state", default=None)
    zone: str | None = field(name="OS-EXT-AZ:availability_zone", default=None)
    launched_at: str | None = field(name="OS-SRV-USG:launched_at", default=None)
    flavor: dict[str, Any] = {}
    locked: bool = False
    locked_reason: str | None = None
    security_groups: tuple[dict[str, str], ...] = ()
    volumes: tuple[AttachedVolume, ...] = field(name="os-extended-volumes:volumes_attached", default=())

    @property
    def is_gone(self) -> bool:
        return self.status in ("DELETED", "SOFT_DELETED")

    @property
    def deleting(self) -> bool:
        return self.task in ("deleting", "soft-deleting")

    @property
    def state(self) -> PowerState:
        if self.task == "powering-off":
            return PowerState.STOPPING
        starting = self.task in ("powering-on", "unshelving", "spawning") or "reboot" in (self.task or "")
        return PowerState.STOPPED if self.status in _STOPPED and not starting else PowerState.RUNNING

    @property
    def size(self) -> str:
        return str(self.flavor.get("original_name", ""))


class Attachment(msgspec.Struct, frozen=True):
    server_id: str | None = None
    device: str | None = None


class Volume(Wire, frozen=True, kw_only=True):
    status: str
    size: int = 0
    volume_type: str | None = None
    bootable: str = ""
    attachments: tuple[Attachment, ...] = ()
    snapshot_id: str | None = None
    source_volid: str | None = None


class Snapshot(Wire, frozen=True, kw_only=True):
    status: str
    size: int = 0
    volume_id: str


class Neutron(Wire, frozen=True, kw_only=True):
    project_id: str = ""
    description: str | None = None


class Port(Neutron, frozen=True, kw_only=True):
    network_id: str
    device_id: str
    device_owner: str
    security_groups: tuple[str, ...] = ()

    @property
    def is_router_interface(self) -> bool:
        return "router_interface" in self.device_owner or "router_replicated_interface" in self.device_owner

    @property
    def serves_network(self) -> bool:
        """Whether Neutron made it for a router, DHCP or a floating IP, and removes it with that."""
        return self.device_owner.startswith("network:")


class FloatingIP(Neutron, frozen=True, kw_only=True):
    floating_ip_address: str
    port_id: str | None
    router_id: str | None = None


class Rule(msgspec.Struct, frozen=True):
    remote_group_id: str | None = None


class SecurityGroup(Neutron, frozen=True, kw_only=True):
    security_group_rules: tuple[Rule, ...] = ()
    shared: bool = False


class Network(Neutron, frozen=True, kw_only=True):
    shared: bool = False
    external: bool = field(name="router:external", default=False)


SERVERS = Collection(COMPUTE, "server", Server, "/detail")
SERVER_NAMES = Collection(COMPUTE, "server", Wire)
VOLUMES = Collection(STORAGE, "volume", Volume, "/detail")
SNAPSHOTS = Collection(STORAGE, "snapshot", Snapshot, "/detail")
PORTS = Collection(NETWORK, "port", Port)
FLOATING_IPS = Collection(NETWORK, "floatingip", FloatingIP)
ROUTERS = Collection(NETWORK, "router", Neutron)
SECURITY_GROUPS = Collection(NETWORK, "security_group", SecurityGroup)
NETWORKS = Collection(NETWORK, "network", Network)
