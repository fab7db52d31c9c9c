"""The consistent read that an unlock rests on."""

from collections.abc import Collection
from dataclasses import replace

from mcm.api.guarded_cluster import PauseReading, read_pause
from mcm.controllers.base import Context
from mcm.controllers.locks.watched import KEEP_LABEL, LabelledRecord
from mcm.errors import Failure
from mcm.kube.api import Identity, NotInstalled, Reader
from mcm.kube.resources import ORPHAN_VMS
from mcm.model import Key, Snapshot
from mcm.safety.vetoes import Evidence
from mcm.sources.base import Cluster
from mcm.sources.nodes import read_nodes
from mcm.sources.strict_readers import KnownKinds
from mcm.sources.vm_records import read_records_of


class EvidenceReader:
    def __init__(self, context: Context, cluster: Cluster, everywhere: Reader) -> None:
        """`cluster` need not read Nodes. `everywhere` reads all namespaces."""
        self._context, self._cluster, self._everywhere = context, cluster, everywhere
        self._clock, self._control = context.clock, KnownKinds(context.control)

    def read(self, keys: Collection[Key], *, keeps_ended: bool) -> tuple[Evidence, dict[Key, Identity]]:
        """Read the pause, all Machines and these VMs' records. Raises Failure.

        With `keeps_ended`, it also returns the records that say that their VM was locked for a keep.
        """
        clock, context = self._clock, self._context
        paused = context.refusal() or self._read_pause().refusal
        if paused:
            return Evidence(now=clock.now(), paused=paused), {}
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
        evidence = Evidence(now=clock.now(), snapshot=snapshot, records=records)
        return evidence, {key: each for key, each in labelled.items() if each.uid in present}

    def _read_pause(self) -> PauseReading:
        context, now = self._context, self._clock.now()
        return read_pause(self._control, context.cluster, context.policies.read, now, dry_run=context.dry_run)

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
