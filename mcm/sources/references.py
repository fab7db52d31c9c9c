"""The cloud resources that a cluster's PersistentVolumes, snapshots and Services name.

A reference only ever protects a resource, so names are compared by their last part and in any letter case.
That covers `aws://ZONE/vol-1` and `vol-1`, a GCP disk's name and its path, and Azure's IDs.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcm.driver import Resource, ResourceKind
from mcm.kube.api import Forbidden, Meta, Reader, Wire
from mcm.kube.calls import Unauthorized
from mcm.kube.resources import PERSISTENT_VOLUMES, SERVICES
from mcm.model import short_id

_VOLUME_FIELDS = (
    "csi.volumeHandle",
    "awsElasticBlockStore.volumeID",
    "gcePersistentDisk.pdName",
    "azureDisk.diskURI",
    "azureDisk.diskName",
    "cinder.volumeID",
)
_CLOUD_ANNOTATION = re.compile(r"load-?balancer|azure-pip|gke\.io/")


@dataclass(frozen=True, slots=True, kw_only=True)
class References:
    names: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The object that refers to a resource, by the kind of that object and the resource's short name."""
    unread: frozenset[str] = frozenset()
    """The kinds of object that the reader may not list."""

    def find(self, resource: Resource) -> str:
        """The object that names this resource; empty if none does."""
        kind = _referring_kind(resource)
        found = (self.names.get((kind, short_id(name))) for name in (resource.id, *resource.aliases))
        return next(filter(None, found), "")

    def find_unread(self, resource: Resource) -> str:
        """The kind of object that may name this resource unseen; empty if there is none."""
        kind = _referring_kind(resource)
        return kind if kind in self.unread else ""


class _Object(Wire, frozen=True):
    metadata: Meta
    spec: Any = None
    status: Any = None


def _referring_kind(resource: Resource) -> str:
    """The kind of object that can name this resource; empty if there is none."""
    match resource.kind:
        case ResourceKind.DISK:
            return PERSISTENT_VOLUMES.kind
        case ResourceKind.SNAPSHOT:
            return "VolumeSnapshotContent"
        case ResourceKind.LOAD_BALANCER | ResourceKind.IP:
            return SERVICES.kind
    return ""


def read_references(reader: Reader) -> References:
    """Raises Failure if a read fails for any reason but a missing permission."""
    snapshots = reader.find("snapshot.storage.k8s.io", "VolumeSnapshotContent")
    names: dict[tuple[str, str], str] = {}
    unread = set()
    for resource, read in ((PERSISTENT_VOLUMES, _disks), (SERVICES, _balancers), (snapshots, _snapshots)):
        if resource is None:
            continue
        try:
            objects = reader.list(resource, _Object).items
        except Unauthorized:
            raise
        except Forbidden:
            unread.add(resource.kind)
            continue
        for each in objects:
            described = resource.describe(each.metadata.name, each.metadata.namespace)
            names |= {(resource.kind, name): described for name in map(short_id, read(each)) if name}
    return References(names=names, unread=frozenset(unread))


def _disks(volume: _Object) -> Iterable[str]:
    return _pick(volume.spec, *_VOLUME_FIELDS)


def _snapshots(content: _Object) -> Iterable[str]:
    return (*_pick(content.spec, "source.snapshotHandle"), *_pick(content.status, "snapshotHandle"))


def _balancers(service: _Object) -> Iterator[str]:
    yield from _pick(service.status, "loadBalancer.ingress.ip", "loadBalancer.ingress.hostname")
    yield from _pick(service.spec, "loadBalancerIP", "externalIPs")
    # The cloud controllers name a load balancer after its Service's uid, before the status shows it.
    yield f"a{service.metadata.uid.replace('-', '')}"[:32]
    for key, value in service.metadata.annotations.items():
        if _CLOUD_ANNOTATION.search(key):
            yield from value.split(",")


def _pick(value: Any, *paths: str) -> Iterator[str]:
    """The strings at these dotted paths, through any lists on the way."""
    for path in paths:
        key, _, rest = path.partition(".")
        if isinstance(value, list | tuple):
            yield from (found for item in value for found in _pick(item, path))
        elif key and isinstance(value, Mapping):
            yield from _pick(value.get(key), rest)
        elif not key and isinstance(value, str):
            yield value
