"""Gives each listed VM its own verdict. It does no I/O."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from datetime import datetime

from mcm.api.orphan_vm import Keeps, OrphanVM, Stop
from mcm.controllers.orphans.judging.verdicts import SUSPECT, Kind, Reason, Verdict, judge, safest
from mcm.controllers.orphans.quarantine import observe_stop
from mcm.driver import VM
from mcm.model import Binding, Key, ListedVM, Node, ScopeListing, Snapshot
from mcm.safety.claims import Claims

Approval = tuple[Key, str | None]
"""One approval: the VM, and the time that its record states."""


@dataclass(frozen=True, slots=True)
class Finding:
    """A listed VM and its verdict."""

    key: Key
    vm: VM
    listing: ScopeListing
    """Without its VMs, because a queued order holds its finding throughout the next listing."""
    verdict: Verdict
    approved: bool = False
    nodes: tuple[Node, ...] = ()
    """The Nodes of a suspect."""

    @property
    def binding(self) -> Binding:
        return self.listing.binding

    @property
    def listed(self) -> ListedVM:
        return ListedVM(self.key, self.vm, self.binding, self.nodes)

    @property
    def suspect(self) -> bool:
        return self.verdict.reason in SUSPECT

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
                restarted = observe_stop(record.status, vm, now) == Stop.UNDONE
                if restarted and record.status.stop != Stop.UNDONE:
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
