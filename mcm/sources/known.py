"""Which clusters are known to exist: those that a kubeconfig shows, and those that a person names.

Evidence here only ever protects a cluster, so it is read generously: in every namespace, whatever the
provider or the object's state, and in any letter case.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from mcm.errors import Failure, Problem
from mcm.immutable import to_json
from mcm.kube.api import Identity, Reader, Wire
from mcm.kube.resources import GARDENER
from mcm.runtime.deadlines import in_parallel
from mcm.text import count

# AWS, Azure and GCP spell the cluster's tag with different separators; GCP's disks have a label instead.
_CLASS_MARK = re.compile(r'"(?:kubernetes[.-]io[/-]cluster[/-]|k8s-cluster-name":")([^"]+)"', re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class KnownClusters:
    checked: tuple[str, ...] = ()
    """What was read, one line for each kubeconfig. Empty if nothing could be checked."""
    is_blind: bool = False
    """Whether no kubeconfig that was read has any kind that could show a cluster."""
    warnings: tuple[Problem, ...] = ()
    evidence: Mapping[str, str] = field(default_factory=dict)
    """The object or flag that shows each cluster, by its name in lower case."""
    homes: Mapping[str, Set[tuple[str, str]]] = field(default_factory=dict)
    """The kubeconfigs and namespaces that have each cluster's Machines, by its name in lower case."""

    def find(self, name: str) -> str:
        """What shows that this cluster exists; empty if nothing does."""
        return self.evidence.get(name.lower(), "")


class _Spec(Wire, frozen=True):
    eks_cluster_name: str = ""


class _Object(Wire, frozen=True):
    metadata: Identity
    provider_spec: Any = None
    spec: _Spec = _Spec()
    status: Any = None


def _class_names(machine_class: _Object) -> Iterator[str]:
    yield from _CLASS_MARK.findall(to_json(machine_class.provider_spec).decode())
    if machine_class.metadata.namespace.startswith("shoot-"):
        yield machine_class.metadata.namespace


def _cluster_names(cluster: _Object) -> Iterator[str]:
    yield cluster.metadata.name


def _cluster_api_names(cluster: _Object) -> Iterator[str]:
    yield cluster.metadata.name
    yield f"{cluster.metadata.namespace}-{cluster.metadata.name}"  # as its OpenStack provider marks things


def _eks_names(control_plane: _Object) -> Iterator[str]:
    """Cluster API marks an EKS cluster's resources with this name, and not with the Cluster's."""
    if name := control_plane.spec.eks_cluster_name:
        yield name


def _shoot_names(shoot: _Object) -> Iterator[str]:
    if isinstance(shoot.status, Mapping) and (technical_id := shoot.status.get("technicalID")):
        yield str(technical_id)
    else:  # It is new, or was restored without its status. Gardener then derives the ID like this.
        yield f"shoot--{shoot.metadata.namespace.removeprefix('garden-')}--{shoot.metadata.name}"


class _Kind(NamedTuple):
    group: str
    kind: str
    noun: str
    names: Callable[[_Object], Iterable[str]]
    has_machines: bool = False


class _Sighting(NamedTuple):
    name: str
    object: str
    machine_namespace: str


_KINDS = (
    _Kind(GARDENER, "MachineClass", "MachineClass", _class_names, has_machines=True),
    _Kind("cluster.x-k8s.io", "Cluster", "Cluster", _cluster_api_names, has_machines=True),
    _Kind(
        "controlplane.cluster.x-k8s.io",
        "AWSManagedControlPlane",
        "EKS control plane",
        _eks_names,
        has_machines=True,
    ),
    _Kind("extensions.gardener.cloud", "Cluster", "Gardener Cluster", _cluster_names),
    _Kind("core.gardener.cloud", "Shoot", "Shoot", _shoot_names),
)


def read_known_clusters(kubeconfigs: Mapping[str, Reader], named: Iterable[str] = ()) -> KnownClusters:
    """Read each kubeconfig's API server, by the name that messages give it. `named` is from `--known`.

    Raises Failure if any read fails: a cluster that could not be seen must not pass for unknown.
    """
    evidence = {name.lower(): "--known" for name in named}
    homes: dict[str, set[tuple[str, str]]] = {}
    checked, warnings = [], []
    reads = in_parallel([partial(_read, *each) for each in kubeconfigs.items()], 8)
    for source, (sightings, counts) in zip(kubeconfigs, reads, strict=True):
        for each in sightings:
            evidence.setdefault(each.name, f"{each.object} in {source}")
            if each.machine_namespace:
                homes.setdefault(each.name, set()).add((source, each.machine_namespace))
        checked.append(f"{source} ({', '.join(counts) or 'no such kinds'})")
        if not sightings:
            message = "it shows no cluster; pass the kubeconfig of a seed, garden or management cluster"
            warnings.append(Problem(source, message))
    return KnownClusters(
        checked=tuple(checked),
        is_blind=not any(counts for _, counts in reads),
        warnings=tuple(warnings),
        evidence=evidence,
        homes=homes,
    )


def _read(source: str, reader: Reader) -> tuple[list[_Sighting], list[str]]:
    """The clusters that one API server shows, and a count for each installed kind."""
    sightings, counts = [], []
    try:
        for kind in _KINDS:
            if (resource := reader.find(kind.group, kind.kind)) is None:
                continue
            objects = reader.list(resource, _Object).items
            counts.append(count(len(objects), kind.noun))
            for each in objects:
                what = resource.describe(each.metadata.name, each.metadata.namespace)
                namespace = each.metadata.namespace if kind.has_machines else ""
                sightings += [_Sighting(name.lower(), what, namespace) for name in kind.names(each)]
    except Failure as failure:
        raise Failure(source, f"its clusters cannot be read: {failure}") from None
    return sightings, counts
