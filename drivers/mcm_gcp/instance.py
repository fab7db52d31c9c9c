"""The few fields of a GCE instance that decide its fate, as the listing and the last look both read them."""

from __future__ import annotations

import msgspec

FIELDS = (
    "id,name,status,creationTimestamp,machineType,hostname,deletionProtection,"
    "labels,tags/items,metadata/items"
)
"""The field mask for `Instance`."""


class Tags(msgspec.Struct, frozen=True, gc=False):
    items: tuple[str, ...] = ()


class MetadataItem(msgspec.Struct, frozen=True, gc=False):
    key: str
    value: str = ""


class Metadata(msgspec.Struct, frozen=True, gc=False):
    items: tuple[MetadataItem, ...] = ()


class Instance(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    id: str
    name: str
    status: str
    creation_timestamp: str
    machine_type: str = ""
    hostname: str = ""
    deletion_protection: bool = False
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    tags: Tags = Tags()
    metadata: Metadata = Metadata()
