"""Cluster API's Cluster objects, and which of them the cloud cannot tell apart."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mcm.kube.api import Forbidden, NotFound, Object, Reader, Wire
from mcm.sources.cluster_api.machines import CORE, INFRASTRUCTURE, require
from mcm.sources.events import ClusterEdited, Event, FleetChanged, PauseChanged, Relabelled

PAUSED = "cluster.x-k8s.io/paused"
_PLACE = ("project", "region", "subscriptionID", "resourceGroup", "location")


class Reference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    api_group: str = ""
    api_version: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.partition("/")[0] or INFRASTRUCTURE

    @property
    def provider(self) -> str:
        """As in "AWS" for an AWSCluster or an AWSManagedControlPlane."""
        return self.kind.removesuffix("Cluster").removesuffix("ManagedControlPlane")


class _Spec(Wire, frozen=True):
    paused: bool = False
    infrastructure_ref: Reference = Reference()
    control_plane_ref: Reference = Reference()


class ClusterObject(Object, frozen=True):
    spec: _Spec = _Spec()

    @property
    def paused(self) -> bool:
        return self.spec.paused or PAUSED in self.metadata.annotations


class InfraObject(Object, frozen=True):
    spec: Mapping[str, Any] = {}
    status: Mapping[str, Any] = {}


def read_clusters(control: Reader, namespace: str = "", labels: str = "") -> tuple[ClusterObject, ...]:
    return control.list(require(control, CORE, "Cluster"), ClusterObject, namespace, labels=labels).items


def cluster_events(old: ClusterObject | None, new: ClusterObject | None) -> Iterator[Event]:
    if old is None or new is None:
        yield FleetChanged()
        return
    was, now = old.metadata, new.metadata
    same_infrastructure = old.spec.infrastructure_ref == new.spec.infrastructure_ref
    if (was.uid, was.labels) != (now.uid, now.labels) or not same_infrastructure:
        yield FleetChanged()
    if was.labels != now.labels:
        yield Relabelled(f"{now.namespace}/{now.name}", was.labels, now.labels)
    if old.paused != new.paused:
        yield PauseChanged(f"{now.namespace}/{now.name}")
    elif (was.generation, was.annotations) != (now.generation, now.annotations):
        yield ClusterEdited(f"{now.namespace}/{now.name}")


def read_infra(control: Reader, cluster: ClusterObject, reference: Reference) -> InfraObject:
    resource = require(control, reference.group, reference.kind)
    return control.get(resource, InfraObject, reference.name, cluster.metadata.namespace)


def find_twin(
    control: Reader, ours: ClusterObject, infra: InfraObject, clusters: Iterable[ClusterObject]
) -> str:
    """Name another Cluster whose VMs may carry the same marks in the same place, if there is one.

    An unclaimed VM may be the twin's, whose pause, Nodes, keeps and breaker we do not see.
    """
    meta, kind = ours.metadata, ours.spec.infrastructure_ref.kind
    if kind.startswith("AWS"):  # only its VMs name their namespace, in the tag MachineName
        return ""
    for other in clusters:
        namesake = (other.metadata.name, other.spec.infrastructure_ref.kind) == (meta.name, kind)
        if not namesake or other.metadata.namespace == meta.namespace:
            continue
        try:
            theirs = read_infra(control, other, other.spec.infrastructure_ref).spec
        except (NotFound, Forbidden):
            theirs = {}
        if not any(_differ(infra.spec.get(field), theirs.get(field)) for field in _PLACE):
            return f"{other.metadata.namespace}/{other.metadata.name}"
    return ""


def _differ(*values: object) -> bool:
    """Whether all values are set and not the same. "West Europe" and "westeurope" are the same."""
    return all(values) and len({str(value).replace(" ", "").lower() for value in values}) > 1
