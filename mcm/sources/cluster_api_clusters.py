"""Cluster API's Cluster objects, and which of them the cloud cannot tell apart."""

from collections.abc import Iterable, Mapping
from typing import Any

from mcm.kube.api import Forbidden, NotFound, Object, Reader, Wire
from mcm.sources.cluster_api_machines import CORE, INFRASTRUCTURE, require

PAUSED = "cluster.x-k8s.io/paused"
_PLACE = ("project", "region", "subscriptionID", "resourceGroup", "location")
_TAGS_NAMESPACE = "AWSCluster"
"""The one kind whose VMs name their namespace, in the tag MachineName."""


class _Reference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    api_group: str = ""
    api_version: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.partition("/")[0] or INFRASTRUCTURE


class _Spec(Wire, frozen=True):
    paused: bool = False
    infrastructure_ref: _Reference = _Reference()


class ClusterObject(Object, frozen=True):
    spec: _Spec = _Spec()

    @property
    def paused(self) -> bool:
        return self.spec.paused or PAUSED in self.metadata.annotations


class InfraObject(Object, frozen=True):
    spec: Mapping[str, Any] = {}


def read_clusters(control: Reader, namespace: str = "", labels: str = "") -> tuple[ClusterObject, ...]:
    return control.list(require(control, CORE, "Cluster"), ClusterObject, namespace, labels=labels).items


def read_infra(control: Reader, cluster: ClusterObject) -> InfraObject:
    reference = cluster.spec.infrastructure_ref
    resource = require(control, reference.group, reference.kind)
    return control.get(resource, InfraObject, reference.name, cluster.metadata.namespace)


def find_twin(
    control: Reader, ours: ClusterObject, infra: InfraObject, clusters: Iterable[ClusterObject]
) -> str:
    """A Cluster whose VMs carry the same marks in the same place, as far as we can tell.

    An unclaimed VM may be the twin's, whose pause, Nodes, keeps and breaker we do not see.
    """
    meta, kind = ours.metadata, ours.spec.infrastructure_ref.kind
    for other in () if kind == _TAGS_NAMESPACE else clusters:
        namesake = (other.metadata.name, other.spec.infrastructure_ref.kind) == (meta.name, kind)
        if not namesake or other.metadata.namespace == meta.namespace:
            continue
        try:
            theirs = read_infra(control, other).spec
        except (NotFound, Forbidden):
            theirs = {}
        if not any(_differ(infra.spec.get(field), theirs.get(field)) for field in _PLACE):
            return f"{other.metadata.namespace}/{other.metadata.name}"
    return ""


def _differ(*values: object) -> bool:
    return all(values) and len({str(value).replace(" ", "").lower() for value in values}) > 1
