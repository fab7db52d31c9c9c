"""Cluster API's Machines and infrastructure machines, in v1beta1 and v1beta2, as model records."""

from collections.abc import Iterator, Sequence

import msgspec

from mcm.kube.api import Identity, NotInstalled, Reader, Resource, Wire
from mcm.model import FAILED, Machine
from mcm.sources.base import Watch
from mcm.sources.caches import Caches
from mcm.sources.events import Event, MachineDeleted, MachineSeen

CORE = "cluster.x-k8s.io"
INFRASTRUCTURE = f"infrastructure.{CORE}"
CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name"
_WINDOWS_NAME = 15

ClusterMachines = tuple[tuple[str, Machine], ...]
"""Machines, each with the namespace/name of its cluster."""


class _Labels(Wire, frozen=True):
    cluster: str = msgspec.field(name=CLUSTER_LABEL, default="")


class _Meta(Identity, frozen=True):
    deletion_timestamp: str | None = None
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


class _InfraStatus(Wire, frozen=True):
    failure_reason: str | None = None
    vm_state: str | None = None


class _InfraMachine(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()
    status: _InfraStatus = _InfraStatus()


def require(control: Reader, group: str, kind: str) -> Resource:
    """Look up a kind that must be installed."""
    if resource := control.find(group, kind):
        return resource
    raise NotInstalled(
        f"{kind}.{group}", "the CRD is not installed in this cluster; check the kubeconfig, or install it"
    )


def read_machines(
    control: Reader, infra_kinds: Sequence[Resource], namespace: str = "", labels: str = ""
) -> ClusterMachines:
    infra = [
        each
        for kind in infra_kinds
        for each in control.list(kind, _InfraMachine, namespace, labels=labels).items
    ]
    core = control.list(require(control, CORE, "Machine"), _Machine, namespace, labels=labels).items
    return _with_clusters(core, infra)


def watched_machines(
    caches: Caches, core_kind: Resource, infra_kind: Resource, namespace: str
) -> ClusterMachines | None:
    core = caches.watched(core_kind, _Machine, namespace)
    infra = caches.watched(infra_kind, _InfraMachine, namespace)
    return None if core is None or infra is None else _with_clusters(core, infra)


def _with_clusters(core: Sequence[_Machine], infra: Sequence[_InfraMachine]) -> ClusterMachines:
    found: list[tuple[str, Machine]] = []
    clusters: dict[tuple[str, str], str] = {}
    for each in core:
        cluster = clusters[each.metadata.namespace, _vm_name(each)] = _cluster(each)
        found += [(cluster, record) for record in _records(each)]
    for other in infra:
        owner = clusters.get((other.metadata.namespace, other.metadata.name))
        records = _records(other)
        if not owner:
            records = tuple(msgspec.structs.replace(each, infrastructure_only=True) for each in records)
        found += [(owner or _cluster(other), record) for record in records]
    return tuple(found)


def machine_watches(control: Reader, infra_kinds: Sequence[Resource]) -> list[Watch]:
    return [
        Watch(require(control, CORE, "Machine"), _Machine, _events, of_machines=True),
        *(Watch(kind, _InfraMachine, _events, of_machines=True) for kind in infra_kinds),
    ]


def _events(old: _Machine | _InfraMachine | None, new: _Machine | _InfraMachine | None) -> Iterator[Event]:
    if new and (old is None or _records(old) != _records(new)):
        yield MachineSeen(_cluster(new), _records(new))
    elif old and not new:
        yield MachineDeleted(_cluster(old))


def _cluster(wire: _Machine | _InfraMachine) -> str:
    return f"{wire.metadata.namespace}/{wire.spec.cluster_name or wire.metadata.labels.cluster}"


def _vm_name(wire: _Machine | _InfraMachine) -> str:
    return wire.spec.infrastructure_ref.name or wire.metadata.name


def _records(wire: _Machine | _InfraMachine) -> tuple[Machine, ...]:
    """One record for each name that the machine's VM may have."""
    provider_id = wire.spec.provider_id.strip()
    if isinstance(wire, _Machine):
        phase, node, failed = wire.status.phase, wire.status.node_ref.name, wire.status.phase == FAILED
    else:
        phase, node = "Provisioned", ""
        failed = bool(wire.status.failure_reason) or wire.status.vm_state == FAILED
    record = Machine(
        name=_vm_name(wire),
        provider_id=provider_id,
        # Until it has a provider ID, a machine must protect the VMs of its name whatever its status says.
        phase=phase if provider_id else "",
        node_name=node,
        failed=failed,
        terminating=wire.metadata.deletion_timestamp is not None,
    )
    names = dict.fromkeys((record.name, wire.metadata.name))
    return tuple(alias for name in names for alias in _aliases(record, name))


def _aliases(record: Machine, name: str) -> Iterator[Machine]:
    yield record if name == record.name else msgspec.structs.replace(record, name=name)
    # Azure shortens a Windows VM's name. The name matters only to a machine without a provider ID.
    if len(name) > _WINDOWS_NAME and not record.provider_id:
        yield msgspec.structs.replace(record, name=f"{name[:9].removesuffix('-')}-{name[-5:]}")
