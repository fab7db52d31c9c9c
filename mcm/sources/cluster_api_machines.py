"""Cluster API's Machines and infrastructure machines, in v1beta1 and v1beta2, as model records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from mcm.kube.api import NotInstalled, Reader, Resource, Wire
from mcm.model import Machine

CORE = "cluster.x-k8s.io"
INFRASTRUCTURE = f"infrastructure.{CORE}"
CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name"
_WINDOWS_NAME = 15

Placed = tuple[tuple[str, Machine], ...]
"""Each record with the namespace/name of its cluster."""


class _Labels(Wire, frozen=True):
    cluster: str = msgspec.field(name=CLUSTER_LABEL, default="")


class _Meta(Wire, frozen=True):
    name: str
    namespace: str = ""
    labels: _Labels = _Labels()


class _Name(Wire, frozen=True):
    name: str = ""


class _Spec(Wire, frozen=True):
    provider_id: str = msgspec.field(name="providerID", default="")
    cluster_name: str = ""
    infrastructure_ref: _Name = _Name()


class _Status(Wire, frozen=True):
    phase: str = ""
    node_ref: _Name = _Name()


class _Machine(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _InfraMachine(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()


def require(control: Reader, group: str, kind: str) -> Resource:
    if resource := control.find(group, kind):
        return resource
    raise NotInstalled(
        f"{kind}.{group}", "the CRD is not installed in this cluster; check the kubeconfig, or install it"
    )


def read_machines(
    control: Reader, infra_kinds: Sequence[Resource], namespace: str = "", labels: str = ""
) -> Placed:
    infra = [
        each
        for kind in infra_kinds
        for each in control.list(kind, _InfraMachine, namespace, labels=labels).items
    ]
    core = control.list(require(control, CORE, "Machine"), _Machine, namespace, labels=labels).items
    placed: list[tuple[str, Machine]] = []
    clusters: dict[tuple[str, str], str] = {}
    for each in core:
        meta, provider_id = each.metadata, each.spec.provider_id.strip()
        vm_name = each.spec.infrastructure_ref.name or meta.name
        cluster = clusters[meta.namespace, vm_name] = each.spec.cluster_name or meta.labels.cluster
        # Without a provider ID it has no phase for us, whatever its status says: so it keeps its namesakes.
        record = Machine(
            name=vm_name,
            provider_id=provider_id,
            phase=each.status.phase if provider_id else "",
            node_name=each.status.node_ref.name,
        )
        names = {vm_name} if provider_id else {vm_name, meta.name}
        placed += [(f"{meta.namespace}/{cluster}", one) for name in names for one in _aliases(record, name)]
    for other in infra:
        meta, provider_id = other.metadata, other.spec.provider_id.strip()
        cluster = clusters.get((meta.namespace, meta.name)) or meta.labels.cluster
        record = Machine(name=meta.name, provider_id=provider_id, phase="Provisioned" if provider_id else "")
        placed += [(f"{meta.namespace}/{cluster}", one) for one in _aliases(record, meta.name)]
    return tuple(placed)


def _aliases(record: Machine, name: str) -> Iterator[Machine]:
    yield record if name == record.name else replace(record, name=name)
    # Azure shortens a Windows VM's name. Only a record without an ID depends on the name to keep its VM.
    if len(name) > _WINDOWS_NAME and not record.provider_id:
        yield replace(record, name=f"{name[:9].removesuffix('-')}-{name[-5:]}")
