"""A person's last clean-up of a cluster that is gone. Only keeps and the cloud's own marks spare a VM."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from mcm.claims import Claims
from mcm.cloud.calls import CallFailed, CloudCalls
from mcm.cloud.listing import list_cloud
from mcm.errors import Failure, Problem
from mcm.model import Key, Snapshot
from mcm.orphans.findings import Finding, judge_without_cluster
from mcm.orphans.verdicts import Kind, Reason
from mcm.records import Record
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.runtime.ratelimit import backoff
from mcm.sources.base import Cluster


class Sweep:
    def __init__(
        self, cluster: Cluster, calls: CloudCalls, clock: Clock, keeps: Mapping[Key, Record]
    ) -> None:
        self._cluster, self._calls, self._clock, self._keeps = cluster, calls, clock, keeps

    def look(self, progress: Callable[[int], object] = lambda _: None) -> list[Finding]:
        """Raises Failure unless every class was listed: a part proves nothing."""
        inventory = list_cloud(self._cluster.bindings, self._calls, progress)
        if not inventory.complete:
            raise Failure(inventory.problems[0].object, inventory.problems[0].message)
        return list(judge_without_cluster(inventory.scopes, self._keeps, self._clock.now()).values())

    def delete(
        self, doomed: Sequence[Finding], workers: int, progress: Callable[[], object]
    ) -> list[Problem]:
        def one(finding: Finding) -> Problem | None:
            try:
                self._calls.admit(finding.binding)
                self._calls.delete(finding.binding, finding.vm)
            except CallFailed as failure:
                return Problem(f"VM {finding.vm.provider_id}", f"was not deleted: {failure}")
            finally:
                progress()
            return None

        return [each for each in in_parallel([partial(one, each) for each in doomed], workers) if each]

    def remaining(self, deleted: Sequence[Finding], seconds: float) -> list[Finding]:
        """What fresh listings still show that is not spared, once `deleted` are gone or the time is up."""
        deadline, keys, looks = self._clock.monotonic() + seconds, {each.key for each in deleted}, 0
        while True:
            left = [each for each in self.look() if not spared(each)]
            going = any(each.key in keys or each.vm.deleting for each in left)
            if not going or self._clock.monotonic() >= deadline:
                return left
            looks += 1
            self._clock.sleep(min(backoff(looks, 0.5, 15), max(0, deadline - self._clock.monotonic())))


def spared(finding: Finding) -> bool:
    return finding.verdict.kind != Kind.ORPHAN and finding.verdict.reason != Reason.DELETING


def sign_of_life(findings: Sequence[Finding], live: Snapshot) -> str:
    """Any Machine or Node of one of these VMs, in whatever state."""
    indexes: dict[int, Claims] = {}
    for finding in findings:
        if id(finding.listing) not in indexes:
            indexes[id(finding.listing)] = Claims.index(live, finding.binding.vm_id)
        claims, vm = indexes[id(finding.listing)], finding.vm
        names = [name.lower() for name in vm.node_names]
        machines = [claims.by_id.get(finding.key.vm_id), *claims.by_name.get(vm.machine_name.lower(), ())]
        machines += [claims.by_node.get(name) for name in names]
        if machine := next(filter(None, machines), None):
            return f"Machine {machine.name} of {vm.provider_id}"
        nodes = [*claims.nodes_by_id.get(finding.key.vm_id, ())]
        nodes += [node for name in names for node in claims.nodes_by_name.get(name, ())]
        if nodes:
            return f"Node {nodes[0].name} of {vm.provider_id}"
    return ""
