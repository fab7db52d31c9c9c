"""Cluster API. A cluster is a Cluster object, named namespace/name."""

import threading
from collections.abc import Mapping, Set
from functools import partial
from typing import Any

from mcm.driver import ConfigurationError, Driver, DriverError, InfraCluster
from mcm.errors import Problem
from mcm.frozen import freeze
from mcm.kube.api import Forbidden, Named, Object, Reader, Resource, Wire
from mcm.model import Binding, Machine, Snapshot
from mcm.sources.base import Access, Discovery, Found
from mcm.sources.binder import Binder
from mcm.sources.cluster_api_machines import CLUSTER_LABEL, CORE, Placed, read_machines, require
from mcm.sources.cluster_api_references import ClusterReferences
from mcm.sources.nodes import read_nodes
from mcm.sources.shared_read import SharedRead

API = "cluster-api"
_HOOK = "mcm_cluster_api_driver"
_PAUSED = "cluster.x-k8s.io/paused"


class _Reference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    api_group: str = ""
    api_version: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.partition("/")[0] or f"infrastructure.{CORE}"


class _Spec(Wire, frozen=True):
    paused: bool = False
    infrastructure_ref: _Reference = _Reference()


class _Cluster(Object, frozen=True):
    spec: _Spec = _Spec()


class _InfraCluster(Wire, frozen=True):
    spec: Mapping[str, Any] = {}


class _NoReferences:
    def identity(self, kind: str, name: str, namespace: str = "") -> Mapping[str, Any]:
        raise ConfigurationError("no identity")

    def secret(self, name: str, namespace: str) -> Mapping[str, bytes]:
        raise ConfigurationError("no Secret")


class ClusterApi:
    api = API

    def __init__(self, access: Access) -> None:
        self._access = access
        self._wide: dict[tuple[str, str], SharedRead[Placed]] = {}
        self._lock = threading.Lock()
        self._may_read_all = not access.namespace

    def installed(self) -> bool:
        return self._access.control.find(CORE, "Cluster") is not None

    def machines(self) -> list[Machine]:
        return [machine for _, machine in read_machines(self._access.control, "", "", self._access.namespace)]

    def watched(self) -> tuple[Resource, Resource]:
        return require(self._access.control, CORE, "Cluster"), require(self._access.control, CORE, "Machine")

    def discover(self, recorded: Set[str]) -> Discovery:
        access = self._access
        resource = require(access.control, CORE, "Cluster")
        found, skipped = {}, []
        for each in access.control.list(resource, _Cluster, access.namespace, labels=access.selector).items:
            meta, kind = each.metadata, each.spec.infrastructure_ref.kind
            if self._takes(kind):
                found[meta.namespace, meta.name] = self._found(meta.namespace, meta.name, meta.uid)
            else:
                cause = (
                    f"no driver takes its infrastructure kind {kind}"
                    if kind
                    else "it has no infrastructureRef"
                )
                skipped.append(Problem(resource.describe(meta.name, meta.namespace), cause))
        ended = {
            (home, name) for home, _, name in (each.partition("/") for each in recorded) if name
        } - found.keys()
        if ended and access.selector:  # the others may be another release's
            existing = access.control.list(resource, Named, access.namespace).items
            ended -= {(each.metadata.namespace, each.metadata.name) for each in existing}
        found |= {place: self._found(*place, gone=True) for place in sorted(ended)}
        return Discovery(list(found.values()), skipped)

    def _found(self, namespace: str, name: str, uid: str = "", *, gone: bool = False) -> Found:
        return Found(
            name=f"{namespace}/{name}",
            namespace=namespace,
            api=API,
            uid=uid,
            kubeconfig_secret=f"{name}-kubeconfig",
            gone=gone,
            open=partial(ClusterApiCluster, self._access, self, namespace, name, gone),
        )

    def _takes(self, kind: str) -> bool:
        """Asks with an empty spec, since RBAC need not let us read a kind that no driver takes."""
        blank = InfraCluster(kind=kind, name="", namespace="", cluster_name="", spec={})
        try:
            return (
                self._access.plugins.ask(_HOOK, cluster=blank, references=_NoReferences(), ambient=False)
                is not None
            )
        except DriverError:
            return True

    def all_machines(self, group: str, kind: str) -> Placed:
        with self._lock:
            shared = self._wide.setdefault((group, kind), SharedRead(partial(self._read_all, group, kind)))
        return shared.get()

    def _read_all(self, group: str, kind: str) -> Placed:
        try:
            placed = read_machines(self._access.control, group, kind)
        except Forbidden:
            # Access that we once had and lost is a fault, and must not hide the claims that it showed.
            if self._may_read_all:
                raise
            return read_machines(self._access.control, group, kind, self._access.namespace)
        self._may_read_all = True
        return placed


class ClusterApiCluster:
    def __init__(
        self, access: Access, source: ClusterApi, namespace: str, name: str, gone: bool, target: Reader | None
    ) -> None:
        self.name, self.namespace = f"{namespace}/{name}", namespace
        self._access, self._source, self._name, self._gone, self._target = access, source, name, gone, target
        self._binder = Binder(access.build_timeout)

    def bindings(self) -> list[Binding | Problem]:
        if self._gone:
            return []
        access, reference = self._access, self._read().spec.infrastructure_ref
        resource = require(access.control, reference.group, reference.kind)
        spec = freeze(access.control.get(resource, _InfraCluster, reference.name, self.namespace).spec)
        infra = InfraCluster(
            kind=reference.kind,
            name=reference.name,
            namespace=self.namespace,
            cluster_name=self._name,
            spec=spec,
        )
        references = ClusterReferences(access, reference.group, self.namespace)

        def build() -> Driver:
            driver: Driver | None = access.plugins.ask(
                _HOOK, cluster=infra, references=references, ambient=access.ambient
            )
            if driver is None:
                raise ConfigurationError("no driver takes its kind; install one (`mcm drivers` lists them)")
            return driver

        self._binder.next_pass()
        name, provider = (
            resource.describe(reference.name, self.namespace),
            reference.kind.removesuffix("Cluster"),
        )
        return [self._binder.bind(name, provider, spec, build, references.secrets, references.read)]

    def snapshot(self, *, wide: bool) -> Snapshot:
        """`clusterctl move` pauses a Cluster while its Machines are missing on either side.

        It may begin or end during the read, so the Cluster is read both before and after.
        """
        control, before = self._access.control, self._read()
        reference = before.spec.infrastructure_ref
        infra = control.get(
            require(control, reference.group, reference.kind), Object, reference.name, self.namespace
        )
        nodes, problem = read_nodes(self._target)
        kind = reference.kind.removesuffix("Cluster") + "Machine"
        if wide:
            placed = self._source.all_machines(reference.group, kind)
        else:
            placed = read_machines(
                control, reference.group, kind, self.namespace, f"{CLUSTER_LABEL}={self._name}"
            )
        after = self._read()
        paused = (
            before.spec.paused
            or after.spec.paused
            or before.metadata.uid != after.metadata.uid
            or any(_PAUSED in each.metadata.annotations for each in (before, infra, after))
        )
        return Snapshot(
            machines=tuple(machine for cluster, machine in placed if cluster == self.name),
            neighbours=tuple(machine for cluster, machine in placed if cluster != self.name),
            nodes=nodes,
            complete=wide,
            paused=f"Cluster {self.name} is paused" if paused else "",
            problem=problem,
        )

    def _read(self) -> _Cluster:
        control = self._access.control
        return control.get(require(control, CORE, "Cluster"), _Cluster, self._name, self.namespace)
