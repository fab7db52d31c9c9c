"""The API servers that a sweep asks whether its cluster is alive, and which VMs people keep.

A server counts as absent only if its address accepts no connection during the whole probe, as with a deleted
cluster. Once a server has answered in any way, every read of it must succeed, or the sweep is refused.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_vm import OrphanVM
from mcm.driver import VM
from mcm.errors import Failure
from mcm.kube.api import Absent, Client, NotInstalled, Resource, Unreachable
from mcm.kube.kubeconfig import Kubeconfig, NoKubeconfig
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_VMS
from mcm.kube.server import ApiServer
from mcm.model import Machine, Node, Snapshot
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.safety.claims import Claims, short_id
from mcm.safety.vetoes import Evidence
from mcm.sources.base import Source
from mcm.sources.connection import NONE, ConnectionOptions, LiveConnection
from mcm.sources.known import KnownClusters, read_known_clusters
from mcm.sources.nodes import read_nodes
from mcm.text import count, format_duration

T = TypeVar("T")

_PROBE_INTERVAL = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Witness:
    name: str
    client: Client
    sources: Sequence[Source] = ()
    """Empty for the swept cluster's own API server, which is asked only for Nodes."""
    required: bool = False
    """Whether the sweep is refused if it does not answer. Otherwise it counts as absent."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterView:
    """What one witness showed in one read."""

    witness: Witness
    nodes: tuple[Node, ...]
    machines: tuple[Machine, ...] = ()
    known: KnownClusters = field(default_factory=KnownClusters)
    records: tuple[OrphanVM, ...] = ()
    guarded: tuple[GuardedCluster, ...] = ()
    is_garden: bool = False

    def __str__(self) -> str:
        nodes = count(len(self.nodes), "Node")
        if not self.witness.sources:
            return f"{self.witness.name}: {nodes}"
        others = f"{count(len(self.machines), 'Machine')}, {nodes} and {count(len(self.records), 'OrphanVM')}"
        return f"{self.known.checked[0]}, with {others}"

    def find_cluster(self, name: str) -> str:
        """Name the class, Cluster or Shoot of this cluster; empty if there is none."""
        return self.known.find(name).removesuffix(f" in {self.witness.name}")

    def find_claim(self, vms: Iterable[VM], vm_id: Callable[[str], str | None]) -> str:
        """Name any Machine or Node of one of these VMs, in whatever state; empty if there is none."""
        claims = Claims.index(Snapshot(machines=self.machines, nodes=self.nodes), vm_id)
        for vm in vms:
            own_id = vm_id(vm.provider_id) or ""
            machines = [claims.by_id.get(own_id), *claims.namesakes_of(vm)]
            machines += [claims.by_node.get(name.lower()) for name in vm.node_names]
            if machine := next(filter(None, machines), None):
                return f"Machine {machine.name} of {vm.provider_id}"
            if nodes := claims.nodes_of(vm, own_id):
                return f"Node {nodes[0].name} of {vm.provider_id}"
        return ""


def connect_witnesses(
    kubeconfigs: Sequence[str], options: ConnectionOptions, *, required: bool
) -> list[Witness]:
    """Without `kubeconfigs`, use kubectl's default if there is one. A wrong one raises Failure."""
    options = replace(options, namespace="", all_namespaces=True, machine_api="auto", target=NONE)
    witnesses = []
    for path in dict.fromkeys(kubeconfigs or [""]):
        try:
            live = LiveConnection(replace(options, kubeconfig=path))
        except NoKubeconfig:
            if options.context:  # the person has named a witness
                raise
            continue
        listed = path or os.environ.get("KUBECONFIG")
        name = f"kubeconfig {listed}" if listed else "the default kubeconfig"
        witnesses.append(
            Witness(name=name, client=live.control, sources=live.finder.sources, required=required)
        )
    return witnesses


def connect_target(path: str, clock: Clock) -> list[Witness]:
    """The witness for `--target-kubeconfig`, if it names one. A wrong path raises Failure."""
    if path in ("", NONE):
        return []
    try:
        return [Witness(name=f"the target kubeconfig {path}", client=ApiServer(Kubeconfig(path), clock))]
    except NoKubeconfig:
        return []


class Witnesses:
    """Reads the witnesses, and remembers what they showed. One thread at a time may use it."""

    def __init__(
        self,
        witnesses: Sequence[Witness],
        clock: Clock,
        probe_timeout: float = 30,
        notify: Callable[[str], object] = lambda _: None,
    ) -> None:
        """`notify` is told when a witness makes the sweep wait."""
        self._witnesses, self._clock = list(witnesses), clock
        self._probe_timeout, self._notify = probe_timeout, notify
        self._answered: set[str] = set()
        self._absent: dict[str, Failure] = {}
        self._views: list[ClusterView] = []
        self._records: dict[tuple[str, str, str], OrphanVM] = {}

    def add(self, witness: Witness) -> None:
        self._witnesses.append(witness)

    def remember(self, source: str, records: Iterable[OrphanVM]) -> None:
        """A record that vanishes later, as when its namespace is deleted, still counts."""
        self._records |= {(source, each.metadata.namespace, each.metadata.name): each for each in records}

    def read(self, cluster: str, find_live_object: Callable[[ClusterView], str]) -> Evidence:
        """Read every witness afresh. Raises Failure if a read fails, or `find_live_object` names one."""
        try:
            answers = in_parallel([partial(self._ask, each) for each in self._witnesses], 8)
            self._views = [each for each in answers if each]
            signs = [(each.witness.name, find_live_object(each)) for each in self._views]
        except Failure as failure:
            cause = f"{failure.problem.message}. Until then the sweep cannot see that the cluster is gone"
            raise Failure(failure.problem.object, cause) from None
        for witness, sign in signs:
            if sign:
                raise Failure(
                    f"cluster {cluster}", f"is alive: {witness} shows {sign}; use `mcm run` instead"
                )
        now = self._clock.now()
        pauses: dict[str, str] = {}
        for view in self._views:
            self.remember(view.witness.name, view.records)
            pauses |= {each.spec.cluster: str(p) for each in view.guarded if (p := each.pause_in_force(now))}
        own = (f"in {name}, {pauses[name]}" for name in pauses if short_id(name) == cluster.lower())
        return Evidence(
            now=now,
            cluster=cluster,
            snapshot=Snapshot(
                machines=tuple(each for view in self._views for each in view.machines),
                nodes=tuple(each for view in self._views for each in view.nodes),
            ),
            records=tuple(self._records.values()),
            paused=next(own, ""),
            pauses=pauses,
        )

    @property
    def checked(self) -> tuple[str, ...]:
        return tuple(map(str, self._views))

    @property
    def unchecked(self) -> tuple[str, ...]:
        """The witnesses that are absent, and the kinds of witness that were not given."""
        gaps = [f"{name}, which is absent ({failure})" for name, failure in self._absent.items()]
        if not any(each.witness.sources for each in self._views):
            gaps.append("Machines, classes and keeps; pass a seed or management cluster with --kubeconfig")
        if all(each.sources for each in self._witnesses):
            gaps.append("the cluster's own API server; pass it with --target-kubeconfig")
        if not any(each.is_garden for each in self._views):
            gaps.append("Shoots, which show a shoot on any seed; pass the garden cluster with --kubeconfig")
        return tuple(gaps)

    @property
    def warnings(self) -> tuple[str, ...]:
        warning = "nothing shows whether the cluster is gone"
        if not self._witnesses:
            return (f"{warning} (there is no kubeconfig)",)
        if not self._views:
            return tuple(f"{warning} ({failure})" for failure in self._absent.values())
        return tuple(f"{name} shows nothing ({failure})" for name, failure in self._absent.items())

    def _ask(self, witness: Witness) -> ClusterView | None:
        """Returns None if the witness is absent. One that was absent before gets a single try."""
        deadline, waited = self._clock.monotonic() + self._probe_timeout, False
        while True:
            try:
                witness.client.ping()
                self._note_answer(witness)
                return _read(witness)
            except Unreachable as failure:
                if not isinstance(failure, Absent):
                    self._note_answer(witness)
                if witness.name in self._absent or self._clock.monotonic() >= deadline:
                    if witness.required or witness.name in self._answered:
                        raise
                    self._absent[witness.name] = failure
                    return None
            if not waited:
                wait = format_duration(self._probe_timeout)
                self._notify(f"{witness.name} does not answer; trying for up to {wait}")
            waited = True
            self._clock.sleep(min(_PROBE_INTERVAL, max(0, deadline - self._clock.monotonic())))

    def _note_answer(self, witness: Witness) -> None:
        self._answered.add(witness.name)
        self._absent.pop(witness.name, None)


def _read(witness: Witness) -> ClusterView:
    nodes, problem = read_nodes(witness.client)
    if problem:
        raise Failure(problem.object, problem.message)
    if not witness.sources:
        return ClusterView(witness=witness, nodes=nodes or ())
    known = read_known_clusters({witness.name: witness.client})
    machines = tuple(each for source in witness.sources if source.installed() for each in source.machines())
    return ClusterView(
        witness=witness,
        nodes=nodes or (),
        machines=machines,
        known=known,
        records=_list_if_installed(witness.client, ORPHAN_VMS, OrphanVM),
        guarded=_list_if_installed(witness.client, GUARDED_CLUSTERS, GuardedCluster),
        is_garden=witness.client.find("core.gardener.cloud", "Shoot") is not None,
    )


def _list_if_installed(client: Client, resource: Resource, into: type[T]) -> tuple[T, ...]:
    try:
        return client.list(resource, into).items
    except NotInstalled:
        return ()
