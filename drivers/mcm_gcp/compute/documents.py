"""The fields that the driver reads of Compute Engine's resources, instances apart."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from mcm.driver import KEEP_TAG
from mcm_gcp.compute import names

_MAX_LABELS = 64


def parse_time(text: str) -> datetime | None:
    """A timestamp in UTC; None if it is unreadable or has no time zone."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else None
    except (OverflowError, ValueError):
        return None


class Document(msgspec.Struct, frozen=True, gc=False, rename="camel", kw_only=True):
    id: str
    name: str
    self_link: str = ""
    creation_timestamp: str = ""
    description: str = ""

    def validate(self) -> None:
        """Raise ValueError if this is not what Compute Engine sends."""
        if not names.NUMBER.fits(self.id) or self.link.name != self.name:
            raise ValueError("a resource has no valid name or ID")

    @property
    def link(self) -> names.Link:
        return names.parse_link(self.self_link)

    @property
    def path(self) -> str:
        """Its ID in an inventory."""
        return names.path_of(self.self_link)

    @property
    def created(self) -> datetime | None:
        return parse_time(self.creation_timestamp)


class Labelled(Document, frozen=True, gc=False):
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    label_fingerprint: str = ""

    @property
    def has_keep_tag(self) -> bool:
        return KEEP_TAG in self.labels

    def has_room_for(self, label: str) -> bool:
        return label in self.labels or len(self.labels) < _MAX_LABELS


class Disk(Labelled, frozen=True, gc=False):
    status: str = ""
    type: str = ""
    size_gb: str = "0"
    provisioned_iops: str = "0"
    provisioned_throughput: str = "0"
    storage_pool: str = ""
    source_image: str = ""
    licenses: tuple[str, ...] = ()
    guest_os_features: tuple[object, ...] = ()
    users: tuple[str, ...] = ()


class Snapshot(Labelled, frozen=True, gc=False):
    status: str = ""
    snapshot_type: str = "STANDARD"
    storage_bytes: str = "0"
    storage_locations: tuple[str, ...] = ()
    source_snapshot_schedule_policy: str = ""


class Address(Labelled, frozen=True, gc=False):
    status: str = ""
    address_type: str = "EXTERNAL"
    address: str = ""
    purpose: str = ""
    subnetwork: str = ""
    network: str = ""
    users: tuple[str, ...] = ()


class ForwardingRule(Labelled, frozen=True, gc=False):
    address: str = msgspec.field(default="", name="IPAddress")
    load_balancing_scheme: str = ""
    network: str = ""
    subnetwork: str = ""
    target: str = ""
    backend_service: str = ""


class Firewall(Document, frozen=True, gc=False):
    network: str = ""
    target_tags: tuple[str, ...] = ()


class Subnetwork(Document, frozen=True, gc=False):
    network: str = ""


class Peering(msgspec.Struct, frozen=True, gc=False):
    network: str = ""


class Network(Document, frozen=True, gc=False):
    auto_create_subnetworks: bool = False
    peerings: tuple[Peering, ...] = ()


class Router(Document, frozen=True):
    network: str = ""
    nats: tuple[dict[str, Any], ...] = ()
    """With all their fields, because deleting one sends the others back."""
    interfaces: tuple[dict[str, Any], ...] = ()


class Route(Document, frozen=True, gc=False):
    network: str = ""
    next_hop_instance: str = ""
    next_hop_network: str = ""
    next_hop_peering: str = ""


class InstanceGroup(Document, frozen=True, gc=False):
    network: str = ""
