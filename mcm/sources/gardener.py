"""Gardener's machine API. A cluster is a namespace."""

from collections.abc import Iterator, Mapping, Set
from functools import cache, partial
from types import MappingProxyType
from typing import Any

import msgspec

from mcm.cloud.binder import Binder
from mcm.driver import ConfigurationError, Driver, MachineClass
from mcm.errors import Failure, Problem
from mcm.immutable import read_only
from mcm.kube.api import Identity, Named, NotFound, Object, Reader, Wire, decode
from mcm.kube.resources import GARDENER, MACHINE_CLASSES, MACHINES, NAMESPACES
from mcm.kube.secrets import read_secret
from mcm.model import FAILED, Binding, ClassWithSecret, Machine, Snapshot
from mcm.sources.base import Access, DiscoveredCluster, Discovery, Watch
from mcm.sources.by_cluster import MachinesByCluster
from mcm.sources.events import ClusterEdited, Event, FleetChanged, MachineDeleted, MachineSeen
from mcm.sources.nodes import read_nodes
from mcm.sources.shared_read import SharedRead
from mcm.sources.strict_readers import WidestReader

API = "gardener"


class _Reference(Wire, frozen=True):
    name: str = ""
    namespace: str = ""


class _Class(Named, frozen=True):
    provider: str = ""
    provider_spec: Mapping[str, Any] = {}
    secret_ref: _Reference = _Reference()
    credentials_secret_ref: _Reference = _Reference()


class _Labels(Wire, frozen=True):
    node: str = ""


class _Meta(Identity, frozen=True):
    deletion_timestamp: str | None = None
    labels: _Labels = _Labels()


class _Spec(Wire, frozen=True):
    provider_id: str = msgspec.field(name="providerID", default="")


class _Phase(Wire, frozen=True):
    phase: str = ""


class _Status(Wire, frozen=True):
    current_status: _Phase = _Phase()
    node: str = ""
    """Where older Gardeners named the Node."""


class WireMachine(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()


def to_machine(wire: WireMachine) -> Machine:
    phase = wire.status.current_status.phase
    return Machine(
        name=wire.metadata.name,
        provider_id=wire.spec.provider_id.strip(),
        phase=phase,
        node_name=wire.metadata.labels.node or wire.status.node,
        failed=phase == FAILED,
        terminating=wire.metadata.deletion_timestamp is not None,
    )


def _read_machines(control: Reader, namespace: str) -> MachinesByCluster:
    found = control.list(MACHINES, WireMachine, namespace).items
    return MachinesByCluster((each.metadata.namespace, to_machine(each)) for each in found)


def _machine_events(old: WireMachine | None, new: WireMachine | None) -> Iterator[Event]:
    if new and (old is None or to_machine(old) != to_machine(new)):
        yield MachineSeen(new.metadata.namespace, (to_machine(new),))
    elif old and not new:
        yield MachineDeleted(old.metadata.namespace)


def _class_events(old: Object | None, new: Object | None) -> Iterator[Event]:
    if old is None or new is None:
        yield FleetChanged()
        return
    was, now = old.metadata, new.metadata
    if (was.generation, was.annotations) != (now.generation, now.annotations):
        yield ClusterEdited(now.namespace)


def read_classes(access: Access, namespace: str) -> list[ClassWithSecret | Problem]:
    """Read a namespace's MachineClasses with their Secrets. A class that cannot be read is a Problem."""

    @cache  # for this call only: classes tend to share their credentials
    def secret(name: str, home: str) -> Mapping[str, bytes]:
        try:
            return read_secret(access.control, name, home) if name else {}
        except NotFound:
            if access.from_files and access.ambient:
                return {}
            raise

    classes: list[ClassWithSecret | Problem] = []
    for raw in access.control.list(MACHINE_CLASSES, msgspec.Raw, namespace).items:
        name = ""
        try:
            wire = decode(raw, _Class, MACHINE_CLASSES)
            name = MACHINE_CLASSES.describe(wire.metadata.name, namespace)
            base, overlay = (
                secret(r.name, r.namespace or namespace)
                for r in (wire.secret_ref, wire.credentials_secret_ref)
            )
        except Failure as failure:
            classes.append(Problem(name, str(failure)) if name else failure.problem)
            continue
        machine_class = MachineClass(
            name=wire.metadata.name,
            namespace=namespace,
            provider=wire.provider,
            provider_spec=read_only(wire.provider_spec),
        )
        classes.append(
            ClassWithSecret(
                object=name, machine_class=machine_class, secret=MappingProxyType({**base, **overlay})
            )
        )
    return classes


class Gardener:
    api = API
    machine_group = GARDENER

    def __init__(self, access: Access) -> None:
        self._access = access
        self._all_machines = SharedRead(partial(_read_machines, WidestReader(access), ""))

    def installed(self) -> bool:
        return self._access.control.find(GARDENER, MACHINE_CLASSES.kind) is not None

    def machines(self) -> list[tuple[str, Machine]]:
        found = self._access.control.list(MACHINES, WireMachine, self._access.namespace).items
        return [(each.metadata.namespace, to_machine(each)) for each in found]

    def watches(self) -> list[Watch]:
        return [
            Watch(MACHINE_CLASSES, Object, _class_events),
            Watch(MACHINES, WireMachine, _machine_events, of_machines=True),
        ]

    def discover(self, recorded: Set[str]) -> Discovery:
        access = self._access
        present = {
            each.metadata.namespace
            for each in access.control.list(MACHINE_CLASSES, Named, access.namespace).items
        }
        names = present | {name for name in recorded if "/" not in name}
        if access.selector:
            names &= {
                each.metadata.name
                for each in access.control.list(NAMESPACES, Named, labels=access.selector).items
            }
        return Discovery(
            [self.cluster_of_namespace(name, gone=name not in present) for name in sorted(names)]
        )

    def cluster_of_namespace(self, namespace: str, *, gone: bool = False) -> DiscoveredCluster:
        opener = partial(GardenerCluster, self._access, namespace, self._all_machines)
        return DiscoveredCluster(name=namespace, namespace=namespace, api=API, gone=gone, open=opener)


class GardenerCluster:
    def __init__(
        self,
        access: Access,
        namespace: str,
        all_machines: SharedRead[MachinesByCluster],
        target: Reader | None,
    ) -> None:
        self.name = self.namespace = namespace
        self._access, self._all_machines, self._target = access, all_machines, target
        self._binder = Binder(access.build_timeout, access.runner)

    def bindings(self) -> list[Binding | Problem]:
        classes = read_classes(self._access, self.namespace)
        self._binder.next_pass()
        return [each if isinstance(each, Problem) else self._bind(each) for each in classes]

    def _bind(self, found: ClassWithSecret) -> Binding | Problem:
        machine_class = found.machine_class

        def build() -> Driver:
            driver: Driver | None = self._access.plugins.ask(
                "mcm_driver", machine_class=machine_class, secret=found.secret, ambient=self._access.ambient
            )
            if driver is None:
                raise ConfigurationError(
                    f"no driver takes provider {machine_class.provider!r}; "
                    "correct the field or install a driver (`mcm drivers` lists them)"
                )
            return driver

        return self._binder.bind(
            found.object,
            machine_class.provider,
            machine_class.provider_spec,
            build,
            list(found.secret.values()),
            list(found.secret),
        )

    def snapshot(self, *, wide: bool) -> Snapshot:
        nodes, problem = read_nodes(self._target)
        found = self._all_machines.get() if wide else _read_machines(self._access.control, self.namespace)
        return Snapshot(
            machines=found.own(self.namespace),
            neighbours=found.neighbours(self.namespace),
            nodes=nodes,
            complete=wide,
            problem=problem,
        )

    def watched_snapshot(self) -> Snapshot | None:
        found = self._access.caches.watched(MACHINES, WireMachine, self.namespace)
        if found is None:
            return None
        return Snapshot(machines=tuple(map(to_machine, found)), nodes=None, complete=False)

    def is_watched(self) -> bool:
        return self._access.caches.has(MACHINES.group, MACHINES.kind)

    def cheap_snapshot(self) -> Snapshot | None:
        return self._access.caches.claims_by_id(MACHINES, self.namespace)
