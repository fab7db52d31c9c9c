"""The consistent read that an unlock rests on, and all that can void it."""

import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from mcm.api.guarded_cluster import read_pause
from mcm.api.orphan_vm import OrphanVM
from mcm.controllers.base import Context
from mcm.controllers.locks.rules import ClusterState
from mcm.controllers.locks.watched import KEEP_LABEL, LabelledRecord
from mcm.errors import Failure
from mcm.kube.api import Identity, NotInstalled, Reader
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Key, ListedVM, Machine, Neighbours, Snapshot
from mcm.safety.gate import BEGIN_WITHIN, FRESH_FOR
from mcm.sources.base import Cluster
from mcm.sources.nodes import read_nodes
from mcm.sources.strict_readers import KnownKinds
from mcm.sources.vm_records import read_records_of


@dataclass(slots=True, eq=False)
class _News:
    """What the watches have reported since one read began."""

    began: float
    own: set[Machine] = field(default_factory=set)
    neighbours: set[Machine] = field(default_factory=set)
    held: set[tuple[str, str]] = field(default_factory=set)
    called_off: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    news: _News
    obstacle: str = ""
    """Why this read allows no unlock at all."""
    state: ClusterState
    labelled: dict[Key, Identity] = field(default_factory=dict)
    """The cluster's records that say that their VM was locked for a keep."""


class EvidenceReader:
    def __init__(self, context: Context, cluster: Cluster, everywhere: Reader) -> None:
        """`cluster` need not read Nodes. `everywhere` reads all namespaces."""
        self._context, self._cluster, self._everywhere = context, cluster, everywhere
        self._clock, self._control = context.clock, KnownKinds(context.control)
        self._lock = threading.Lock()
        self._recent: list[_News] = []

    def read(self, keys: Collection[Key], *, keeps_ended: bool) -> Evidence:
        """Read the pause, all Machines and these VMs' records. Raises Failure."""
        news, clock = _News(self._clock.monotonic()), self._clock
        with self._lock:
            self._recent = [*self._fresh_news(), news]
        obstacle = (
            self._context.refusal() or read_pause(self._control, self._cluster.name, clock.now()).refusal
        )
        if obstacle:
            nothing = ClusterState(Snapshot(machines=(), nodes=None), (), clock.now())
            return Evidence(news=news, obstacle=obstacle, state=nothing)
        snapshot = self._read_machines()
        try:
            labelled = self._read_labelled() if keeps_ended else {}
            records = read_records_of(self._everywhere, keys)
        except NotInstalled:
            if not self._context.dry_run:
                raise
            labelled, records = {}, []
        # A record that has vanished between the two reads does not show that its keep has ended.
        present = {each.metadata.uid for each in records}
        return Evidence(
            news=news,
            obstacle=snapshot.paused,
            state=ClusterState(snapshot, records, clock.now()),
            labelled={key: each for key, each in labelled.items() if each.uid in present},
        )

    def age(self, evidence: Evidence) -> float:
        return self._clock.monotonic() - evidence.news.began

    def refusal(self, evidence: Evidence, listed: ListedVM, *, by_claims: bool, begun: bool) -> str:
        """Why the evidence no longer allows this VM's unlock; empty if it does.

        With `by_claims`, a Machine that has claimed the VM since the read is such a cause.
        """
        news = evidence.news
        with self._lock:
            seen = Snapshot(machines=tuple(news.own), neighbours=(Neighbours(news.neighbours),), nodes=None)
            if listed.key.without_uid in news.held:
                return "it has been kept or quarantined since the read"
        try:
            if by_claims and (machine := ClusterState(seen, (), self._clock.now()).live_machine(listed)):
                return f"Machine {machine.name} has claimed it since the read"
        except Failure as failure:  # the provider ID that the driver failed on may claim it
            return str(failure)
        if self.age(evidence) > (limit := FRESH_FOR if begun else BEGIN_WITHIN):
            return f"the last read is older than {limit:.0f}s"
        return news.called_off or self._context.refusal()

    def notice_machines(self, machines: Iterable[Machine], *, own: bool) -> None:
        with self._lock:
            for news in self._fresh_news():
                (news.own if own else news.neighbours).update(machines)

    def notice_record(self, record: OrphanVM) -> None:
        if record.quarantined or record.is_kept(self._clock.now()):
            with self._lock:
                for news in self._fresh_news():
                    news.held.add(record.key.without_uid)

    def call_off(self, cause: str) -> None:
        with self._lock:
            for news in self._fresh_news():
                news.called_off = cause

    def _fresh_news(self) -> list[_News]:
        if self._recent:
            oldest = self._clock.monotonic() - FRESH_FOR
            self._recent = [each for each in self._recent if each.began >= oldest]
        return self._recent

    def _read_machines(self) -> Snapshot:
        """Nodes are read only if a Machine can claim a VM through one, as a scale-down waits for this."""
        snapshot = self._cluster.snapshot(wide=True)
        groups = (snapshot.machines, *(each.machines for each in snapshot.neighbours))
        live = (each for group in groups for each in group if not each.terminating)
        if not any(each.node_name and not each.provider_id for each in live):
            return snapshot
        nodes, problem = read_nodes(self._context.node_reader)
        if problem:
            raise Failure(problem.object, problem.message)
        return replace(snapshot, nodes=nodes)

    def _read_labelled(self) -> dict[Key, Identity]:
        found = self._control.list(ORPHAN_VMS, LabelledRecord, self._context.namespace, labels=KEEP_LABEL)
        return {
            each.key: Identity(each.metadata.name, each.metadata.namespace, each.metadata.uid)
            for each in found.items
            if each.spec.cluster == self._context.cluster
        }
