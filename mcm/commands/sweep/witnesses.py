"""The API servers that a sweep asks whether its cluster is alive, and what must be left alone.

Each witness must answer every read, or the sweep is refused. The cluster's own API server must not answer: it
counts as gone only if its address accepts no connection during the whole probe.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from typing import TypeVar

from mcm.api.guarded_cluster import GuardedCluster
from mcm.api.orphan_policy import OrphanPolicy
from mcm.api.orphan_vm import OrphanVM
from mcm.driver import VM
from mcm.errors import Failure
from mcm.kube.api import Absent, Client, Forbidden, NotInstalled, Resource, Unreachable
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_POLICIES, ORPHAN_VMS
from mcm.model import Machine, Node, Snapshot, short_id
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.safety.claims import Claims
from mcm.safety.vetoes import Evidence
from mcm.sources.base import Source
from mcm.sources.known import KnownClusters, read_known_clusters
from mcm.sources.nodes import read_nodes
from mcm.sources.references import References, read_references
from mcm.text import count, format_duration

T = TypeVar("T")

_PROBE_INTERVAL = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Witness:
    name: str
    client: Client
    sources: Sequence[Source]
    is_default: bool = False
    """Nobody chose it. It is no witness if it could not show a cluster, though what it shows still spares."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterView:
    """What one witness showed in one read."""

    witness: Witness
    nodes: tuple[Node, ...]
    machines: tuple[Machine, ...]
    known: KnownClusters
    records: tuple[OrphanVM, ...]
    guarded: tuple[GuardedCluster, ...]
    policies: tuple[OrphanPolicy, ...]
    references: References
    is_garden: bool

    def __str__(self) -> str:
        counts = f"{count(len(self.machines), 'Machine')}, {count(len(self.nodes), 'Node')}"
        return f"{self.known.checked[0]}, with {counts} and {count(len(self.records), 'OrphanVM')}"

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


@dataclass(frozen=True, slots=True)
class Probe:
    """How long to try a server that does not answer, and whom to tell of that wait."""

    timeout: float = 30
    notify: Callable[[str], object] = str


class Witnesses:
    """Reads the witnesses, and remembers what they showed. One thread at a time may use it."""

    def __init__(
        self, witnesses: Sequence[Witness], clock: Clock, probe: Probe | None = None, *, waived: bool = False
    ) -> None:
        """`waived` says that a person accepts having no witness."""
        self._witnesses, self._clock, self._probe, self._waived = witnesses, clock, probe or Probe(), waived
        self.own_servers: dict[str, Client] = {}
        """The ways to the cluster's own API server, by the name that messages give each."""
        self._absent: dict[str, Failure] = {}
        self._denial = ""
        self._views: list[ClusterView] = []
        self._records: dict[tuple[str, str, str], OrphanVM] = {}

    def remember(self, source: str, records: Iterable[OrphanVM]) -> None:
        """A record that vanishes later, as when its namespace is deleted, still counts."""
        self._records |= {(source, each.metadata.namespace, each.metadata.name): each for each in records}

    def read(
        self, cluster: str, find_live_object: Callable[[ClusterView], str], denial: str = ""
    ) -> Evidence:
        """Read every witness afresh. Raises Failure if a read fails, or `find_live_object` names one.

        `denial` is a managed service's answer that it has no such cluster, which counts as a witness.
        """
        self._denial = denial
        subject = f"cluster {cluster}"
        try:
            answers = in_parallel([partial(self._answers, *each) for each in self.own_servers.items()], 8)
            signs = [f"its API server answers at {name}" for name in compress(self.own_servers, answers)]
            self._views = in_parallel([partial(self._ask, each) for each in self._witnesses], 8)
            signs += [f"{v.witness.name} shows {sign}" for v in self._views if (sign := find_live_object(v))]
        except Failure as failure:
            cause = f"{failure.problem.message}. Until then the sweep cannot see that the cluster is gone"
            raise Failure(failure.problem.object, cause) from None
        if signs:
            raise Failure(subject, f"is alive: {signs[0]}; use `mcm run` instead")
        if not (self._is_witnessed or self._waived):
            blind = "".join(f" ({each.witness.name} manages no clusters)" for each in self._views)
            raise Failure(
                subject,
                f"cannot be swept without a witness that it is gone{blind}. Pass a seed, garden or "
                "management cluster with --kubeconfig, or --kubeconfig=none if there is none",
            )
        now = self._clock.now()
        pauses: dict[str, str] = {}
        for view in self._views:
            self.remember(view.witness.name, view.records)
            pauses |= {each.spec.cluster: str(p) for each in view.guarded if (p := each.pause_in_force(now))}
        own = (
            f"in {name}, {pauses[name]}"
            for name in pauses
            if cluster.lower() in (short_id(name), name.replace("/", "-"))  # the second as OpenStack marks it
        )
        # A dead cluster has no labels that could rule a selector out, so every policy's pause covers it.
        by_policy = (
            str(p) for view in self._views for each in view.policies if (p := each.pause_in_force(now))
        )
        return Evidence(
            now=now,
            cluster=cluster,
            snapshot=Snapshot(
                machines=tuple(each for view in self._views for each in view.machines),
                nodes=tuple(each for view in self._views for each in view.nodes),
            ),
            records=tuple(self._records.values()),
            paused=next(chain(own, by_policy), ""),
            pauses=pauses,
            references={view.witness.name: view.references for view in self._views},
        )

    @property
    def has_garden(self) -> bool:
        return any(each.is_garden for each in self._views)

    @property
    def checked(self) -> tuple[str, ...]:
        absent = (f"{name}, where no API server answers ({cause})" for name, cause in self._absent.items())
        return (*map(str, self._views), *filter(None, [self._denial]), *absent)

    @property
    def unchecked(self) -> tuple[str, ...]:
        """What the witnesses may not list, and the kinds of witness that were not given."""
        gaps = [
            f"{kind}s, which {view.witness.name} may not list"
            for view in self._views
            for kind in sorted(view.references.unread)
        ]
        if not self._views:
            gaps.append("Machines, classes and keeps; pass a seed or management cluster with --kubeconfig")
        if not self.own_servers:
            gaps.append("the cluster's own API server; pass it with --target-kubeconfig")
        if not self.has_garden:
            gaps.append("Shoots, which show a shoot on any seed; pass the garden cluster with --kubeconfig")
        return tuple(gaps)

    @property
    def warnings(self) -> tuple[str, ...]:
        warning = "nothing shows whether the cluster is gone (--kubeconfig=none)"
        return () if self._is_witnessed else (warning,)

    @property
    def _is_witnessed(self) -> bool:
        return bool(self._denial) or not all(v.witness.is_default and v.known.is_blind for v in self._views)

    def _ask(self, witness: Witness) -> ClusterView:
        for _ in self._attempts(witness.name):
            try:
                witness.client.ping()
                return _read(witness)
            except Unreachable as failure:
                last = failure
        raise Failure(witness.name, str(last))

    def _answers(self, name: str, server: Client) -> bool:
        """Raises Failure if something there gives no clear answer. One that was absent gets one try."""
        failures = []
        for _ in [None] if name in self._absent else self._attempts(name):
            try:
                with suppress(Forbidden):  # only a server that is there can refuse
                    server.ping()
                return True
            except Unreachable as failure:
                failures.append(failure)
        for unclear in (each for each in failures if not isinstance(each, Absent)):
            raise Failure(name, f"{unclear}. If it no longer leads to the cluster, remove it")
        self._absent[name] = failures[-1]
        return False

    def _attempts(self, name: str) -> Iterator[None]:
        """Yield at once, and then each second of the probe, as a server may only be restarting."""
        deadline = self._clock.monotonic() + self._probe.timeout
        yield
        self._probe.notify(f"{name} does not answer; trying for up to {format_duration(self._probe.timeout)}")
        while (rest := deadline - self._clock.monotonic()) > 0:
            self._clock.sleep(min(_PROBE_INTERVAL, rest))
            yield


def _read(witness: Witness) -> ClusterView:
    client = witness.client
    nodes, problem = read_nodes(client)
    if problem:
        raise Failure(problem.object, problem.message)
    return ClusterView(
        witness=witness,
        nodes=nodes or (),
        known=read_known_clusters({witness.name: client}),
        machines=tuple(
            each for source in witness.sources if source.installed() for _, each in source.machines()
        ),
        records=_list_if_installed(client, ORPHAN_VMS, OrphanVM),
        guarded=_list_if_installed(client, GUARDED_CLUSTERS, GuardedCluster),
        policies=_list_if_installed(client, ORPHAN_POLICIES, OrphanPolicy),
        references=read_references(client),
        is_garden=client.find("core.gardener.cloud", "Shoot") is not None,
    )


def _list_if_installed(client: Client, resource: Resource, into: type[T]) -> tuple[T, ...]:
    try:
        return client.list(resource, into).items
    except NotInstalled:
        return ()
