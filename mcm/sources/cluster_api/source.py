"""Cluster API. A cluster is a Cluster object, named namespace/name."""

import threading
from collections.abc import Set
from dataclasses import replace
from functools import partial

from mcm.cloud.binder import Binder
from mcm.driver import ConfigurationError, Driver, DriverError, InfraCluster
from mcm.errors import Problem
from mcm.immutable import read_only
from mcm.kube.api import Named, Reader, Resource
from mcm.model import Binding, Snapshot
from mcm.sources.base import Access, DiscoveredCluster, Discovery, Watch
from mcm.sources.by_cluster import MachinesByCluster
from mcm.sources.cluster_api.clusters import (
    PAUSED,
    ClusterObject,
    Reference,
    cluster_events,
    find_twin,
    read_clusters,
    read_infra,
)
from mcm.sources.cluster_api.machines import (
    CLUSTER_LABEL,
    CORE,
    INFRASTRUCTURE,
    ClusterMachines,
    machine_watches,
    read_machines,
    require,
    watched_machines,
)
from mcm.sources.cluster_api.references import ClusterReferences, NoReferences
from mcm.sources.nodes import read_nodes
from mcm.sources.shared_read import SharedRead
from mcm.sources.strict_readers import WidestReader

API = "cluster-api"
_HOOK = "mcm_cluster_api_driver"
_USUAL_PROVIDERS = frozenset(("AWS", "Azure", "GCP", "OpenStack"))
"""Their infrastructure machines claim VMs even where no Cluster names the provider."""
_Everything = tuple[MachinesByCluster, tuple[ClusterObject, ...]]


class ClusterApi:
    api = API
    machine_group = CORE

    def __init__(self, access: Access) -> None:
        self._access = access
        self._wide: dict[Resource, SharedRead[_Everything]] = {}
        self._lock = threading.Lock()
        self._widest = WidestReader(access)
        self._providers: set[str] = set()

    def installed(self) -> bool:
        return self._access.control.find(CORE, "Cluster") is not None

    def machines(self) -> ClusterMachines:
        control = self._access.control
        names = (f"{provider}Machine" for provider in sorted(_USUAL_PROVIDERS | self._providers))
        kinds = [resource for name in names if (resource := control.find(INFRASTRUCTURE, name))]
        return read_machines(control, kinds, self._access.namespace)

    def cluster_of_namespace(self, namespace: str) -> None:
        return None

    def watches(self) -> list[Watch]:
        control = self._access.control
        kinds = (control.find(INFRASTRUCTURE, f"{provider}Machine") for provider in sorted(self._providers))
        return [
            Watch(require(control, CORE, "Cluster"), ClusterObject, cluster_events),
            *machine_watches(control, [kind for kind in kinds if kind]),
        ]

    def discover(self, recorded: Set[str]) -> Discovery:
        access = self._access
        resource = require(access.control, CORE, "Cluster")
        found, skipped, providers = {}, [], set()
        for each in read_clusters(access.control, access.namespace, access.selector):
            meta, kind = each.metadata, each.spec.infrastructure_ref.kind
            reference = self.infra_reference(each)
            if self._has_driver(reference.kind):
                providers.add(reference.provider)
                found[meta.namespace, meta.name] = self._describe_cluster(meta.namespace, meta.name, meta.uid)
            else:
                cause = (
                    f"no driver takes its infrastructure kind {kind}"
                    if kind
                    else "it has no infrastructureRef"
                )
                skipped.append(Problem(resource.describe(meta.name, meta.namespace), cause))
        self._providers = providers
        # A name without a slash is a Gardener cluster's.
        gone_clusters = {(home, name) for home, _, name in (each.partition("/") for each in recorded) if name}
        gone_clusters -= found.keys()
        if gone_clusters and access.selector:  # the others may be another release's
            existing = access.control.list(resource, Named, access.namespace).items
            gone_clusters -= {(each.metadata.namespace, each.metadata.name) for each in existing}
        found |= {place: self._describe_cluster(*place, gone=True) for place in sorted(gone_clusters)}
        return Discovery(list(found.values()), skipped)

    def _describe_cluster(
        self, namespace: str, name: str, uid: str = "", *, gone: bool = False
    ) -> DiscoveredCluster:
        return DiscoveredCluster(
            name=f"{namespace}/{name}",
            namespace=namespace,
            api=API,
            uid=uid,
            kubeconfig_secret=f"{name}-kubeconfig",
            gone=gone,
            open=partial(ClusterApiCluster, self._access, self, namespace, name, gone),
        )

    def infra_reference(self, cluster: ClusterObject) -> Reference:
        """The object that says where a cluster's VMs are.

        That is its infrastructure cluster, unless a driver takes only its managed control plane, as on EKS.
        """
        infrastructure, control_plane = cluster.spec.infrastructure_ref, cluster.spec.control_plane_ref
        managed = control_plane.kind.endswith("ManagedControlPlane")
        if managed and not self._has_driver(infrastructure.kind) and self._has_driver(control_plane.kind):
            return control_plane
        return infrastructure

    def _has_driver(self, kind: str) -> bool:
        """Whether a driver takes this kind. It is asked with an empty spec, as RBAC may hide the real one."""
        blank = InfraCluster(kind=kind, name="", namespace="", cluster_name="", spec={})
        references = NoReferences()
        try:
            return (
                self._access.plugins.ask(_HOOK, cluster=blank, references=references, ambient=False)
                is not None
            )
        except DriverError:
            return True

    def read_everything(self, infra_machines: Resource) -> _Everything:
        """Read the Machines and Clusters of every namespace that RBAC allows."""

        def read() -> _Everything:
            machines = MachinesByCluster(read_machines(self._widest, [infra_machines]))
            return machines, read_clusters(self._widest)

        with self._lock:
            shared = self._wide.setdefault(infra_machines, SharedRead(read))
        return shared.get()


class ClusterApiCluster:
    def __init__(
        self, access: Access, source: ClusterApi, namespace: str, name: str, gone: bool, target: Reader | None
    ) -> None:
        self.name, self.namespace = f"{namespace}/{name}", namespace
        self._access, self._source, self._name, self._gone, self._target = access, source, name, gone, target
        self._binder = Binder(access.build_timeout, access.runner)
        self._bound_uid: str | None = None
        self._reference = Reference()
        self._marks_name_namespace = False
        self._paused = ""
        """These three are as `bindings` last saw them."""

    def bindings(self) -> list[Binding | Problem]:
        if self._gone:
            return []
        access, cluster = self._access, self._read()
        self._bound_uid, reference = cluster.metadata.uid, self._source.infra_reference(cluster)
        resource = require(access.control, reference.group, reference.kind)
        stored = read_infra(access.control, cluster, reference)
        spec = read_only(stored.spec)
        self._paused = self._describe_pause(cluster.paused or PAUSED in stored.metadata.annotations)
        self._reference = reference
        infra = InfraCluster(
            kind=reference.kind,
            name=reference.name,
            namespace=self.namespace,
            cluster_name=self._name,
            spec=spec,
            status=read_only(stored.status),
        )
        references = ClusterReferences(access, _infrastructure_group(reference), self.namespace)

        def build() -> Driver:
            driver: Driver | None = access.plugins.ask(
                _HOOK, cluster=infra, references=references, ambient=access.ambient
            )
            if driver is None:
                raise ConfigurationError("no driver takes its kind; install one (`mcm drivers` lists them)")
            return driver

        self._binder.next_pass()
        name = resource.describe(reference.name, self.namespace)
        bound = self._binder.bind(name, reference.provider, spec, build, references.secrets, references.read)
        qualified = f"{self.namespace}-{self._name}"
        self._marks_name_namespace = isinstance(bound, Binding) and bound.location.cluster == qualified
        return [bound]

    def snapshot(self, *, wide: bool) -> Snapshot:
        """Read the Machines and Nodes, and the Cluster both before and after them.

        `clusterctl move` pauses a Cluster while its Machines are missing. It may begin or end at any time.
        """
        control, before = self._access.control, self._read()
        reference = self._source.infra_reference(before)
        infra = read_infra(control, before, reference)
        nodes, problem = read_nodes(self._target)
        kind = self._infra_machines(reference)
        # Hand-written manifests lack the label that Cluster API adds.
        wide = wide or self._access.from_files
        twin = ""
        if wide:
            found, clusters = self._source.read_everything(kind)
            twin = "" if self._marks_name_namespace else find_twin(control, before, infra, clusters)
        else:
            found = MachinesByCluster(
                read_machines(control, [kind], self.namespace, f"{CLUSTER_LABEL}={self._name}")
            )
        after, paused = self._read(), ""
        if before.paused or after.paused or PAUSED in infra.metadata.annotations:
            paused = self._describe_pause(True)
        elif len({before.metadata.uid, after.metadata.uid, self._bound_uid} - {None}) > 1:
            paused = f"Cluster {self.name} was replaced since its VMs were listed"
        elif twin:
            paused = (
                f"the cloud cannot tell the VMs of Cluster {self.name} from those of {twin}; "
                "remove one of the two, or delete the orphans yourself"
            )
        return Snapshot(
            machines=found.own(self.name),
            neighbours=found.neighbours(self.name),
            nodes=nodes,
            complete=wide,
            paused=paused,
            problem=problem,
        )

    def watched_snapshot(self) -> Snapshot | None:
        kinds = require(self._access.control, CORE, "Machine"), self._infra_machines(self._reference)
        found = watched_machines(self._access.caches, *kinds, self.namespace)
        if found is None:
            return None
        own = tuple(machine for cluster, machine in found if cluster == self.name)
        return Snapshot(machines=own, nodes=None, complete=False, paused=self._paused)

    def is_watched(self) -> bool:
        return self._access.caches.has(CORE, "Machine")

    def cheap_snapshot(self) -> Snapshot | None:
        kind, labels = require(self._access.control, CORE, "Machine"), f"{CLUSTER_LABEL}={self._name}"
        found = self._access.caches.claims_by_id(kind, self.namespace, labels)
        return found and replace(found, paused=self._describe_pause(self._read().paused))

    def _infra_machines(self, reference: Reference) -> Resource:
        return require(self._access.control, _infrastructure_group(reference), f"{reference.provider}Machine")

    def _describe_pause(self, paused: bool) -> str:
        return f"Cluster {self.name} is paused" if paused else ""

    def _read(self) -> ClusterObject:
        control = self._access.control
        return control.get(require(control, CORE, "Cluster"), ClusterObject, self._name, self.namespace)


def _infrastructure_group(reference: Reference) -> str:
    """The API group of a cluster's machines and identities."""
    return INFRASTRUCTURE if reference.kind.endswith("ControlPlane") else reference.group
