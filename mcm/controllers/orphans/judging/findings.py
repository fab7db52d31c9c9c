"""Gives each listed VM its own verdict. It does no I/O."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from datetime import datetime

from mcm.api.orphan_vm import Keeps, OrphanVM, Stop
from mcm.controllers.orphans.judging.verdicts import OWNED, Kind, Reason, Verdict, judge, safest
from mcm.controllers.orphans.quarantine import observe_stop
from mcm.driver import VM
from mcm.model import Binding, Key, Machine, Neighbours, Node, ScopeListing, Snapshot
from mcm.safety.claims import Claims

Approval = tuple[Key, str | None]
"""One approval: the VM, and the time that its record states."""


@dataclass(frozen=True, slots=True)
class Finding:
    """A listed VM and its verdict."""

    key: Key
    vm: VM
    listing: ScopeListing
    """Without its VMs, because the gate holds a suspect's finding throughout the next listing."""
    verdict: Verdict
    approved: bool = False
    nodes: tuple[Node, ...] = ()
    """The Nodes of a suspect."""

    @property
    def binding(self) -> Binding:
        return self.listing.binding

    @property
    def suspect(self) -> bool:
        return self.verdict.kind != Kind.LEAVE

    @property
    def orphan(self) -> bool:
        return self.verdict.kind == Kind.ORPHAN

    def held(self, reason: Reason, doubt: str) -> "Finding":
        """Turn an orphan into a hold, unless a person has approved it."""
        if not self.orphan or self.approved:
            return self
        return replace(self, verdict=Verdict(reason, f"{self.verdict.message}, but {doubt}"))


def judge_vms(
    listings: Iterable[tuple[ScopeListing, Claims]],
    records: Mapping[Key, OrphanVM],
    now: datetime,
    ended_approvals: Set[Approval] = frozenset(),
) -> dict[Key, Finding]:
    """Judge every VM. One that several scopes list gets the safest of its verdicts."""
    keeps = Keeps(records.values(), now)
    findings: dict[Key, Finding] = {}
    for listing, claims in listings:
        scope = replace(listing, vms=())
        for key, vm in listing.vms:
            approved = restarted = False
            if record := records.get(key):
                approved = record.is_approved(now) and (key, record.spec.approved_at) not in ended_approvals
                restarted = observe_stop(record.notes, vm, now) == Stop.UNDONE
                if restarted and record.notes.stop != Stop.UNDONE:
                    approved = False  # the approval was given before somebody started the VM
            kept = keeps.covering(key, vm) is not None
            verdict = judge(vm, key.vm_id, claims, now, kept=kept, approved=approved)
            if verdict.kind == Kind.LEAVE:
                finding = Finding(key, vm, scope, verdict)
            else:
                finding = Finding(key, vm, scope, verdict, approved, claims.nodes_of(vm, key.vm_id))
            if restarted:
                finding = finding.held(Reason.RESTARTED, "somebody started it during its quarantine")
            earlier = findings.get(key)
            if not earlier or safest((earlier.verdict, finding.verdict)) is finding.verdict:
                findings[key] = finding
    return findings


def judge_without_cluster(
    listings: Iterable[ScopeListing], records: Mapping[Key, OrphanVM], now: datetime
) -> dict[Key, Finding]:
    """Judge as if there were no Machine and no Node. Only keeps and the cloud's marks protect a VM."""
    nothing = Claims.index(Snapshot(machines=(), nodes=None), lambda _: None)
    keeps = {key: record for key, record in records.items() if record.is_kept(now)}
    return judge_vms([(listing, nothing) for listing in listings], keeps, now)


def contradicted_by(
    findings: Iterable[Finding], own: Iterable[Machine], neighbours: Iterable[Machine], now: datetime
) -> set[Key]:
    """The suspects that one of these Machines claims or puts in doubt. Raises Failure if a driver does."""
    findings = list(findings)
    nodes = tuple(node for finding in findings for node in finding.nodes)
    snapshot = Snapshot(machines=tuple(own), neighbours=(Neighbours(neighbours),), nodes=nodes)
    bindings = {id(finding.binding): finding.binding for finding in findings}
    claims = {number: Claims.index(snapshot, binding.vm_id) for number, binding in bindings.items()}
    verdicts = {
        each.key: judge(each.vm, each.key.vm_id, claims[id(each.binding)], now, kept=False, approved=True)
        for each in findings
    }
    return {
        key
        for key, verdict in verdicts.items()
        if verdict.reason in OWNED or verdict.reason == Reason.UNKNOWN_PROVIDER_ID
    }
