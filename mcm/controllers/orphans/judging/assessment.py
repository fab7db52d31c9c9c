"""Judges a cluster as a whole: lookalikes, the breaker, and whether the target is the right one. No I/O."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from mcm.api.migration import WRONG_TARGET
from mcm.api.orphan_vm import STOPPED_BY_MCM, OrphanVM, State, Wait
from mcm.controllers.orphans.judging.breaker import Breaker, Limits
from mcm.controllers.orphans.judging.findings import Approval, Finding
from mcm.controllers.orphans.judging.history import PassHistory
from mcm.controllers.orphans.judging.lookalikes import hold_lookalikes
from mcm.controllers.orphans.judging.verdicts import OWNED, Reason
from mcm.driver import PowerState
from mcm.errors import Problem
from mcm.model import RUNNING, UNKNOWN, ClusterListing, Key, ScopeListing, Snapshot

LONG_HOLD = timedelta(days=1)
"""A Node that lives this long without a Machine is no sign of an accident, so the breaker ignores its VM."""


WRONG_ACCOUNT = (
    "it has running Machines, but the cloud lists no VM, so a leak would not show; "
    "check that the credentials, the region and the tags are the cluster's"
)
LEFT_STOPPED = (
    "a Machine claims it, but it is stopped, and no record says that mcm stopped it; start it yourself"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """One listing and the read that followed it, with each VM's own verdict."""

    listing: ClusterListing
    now: datetime
    records: Mapping[Key, OrphanVM]
    snapshot: Snapshot | None = None
    """None if no scope was listed, or the read failed."""
    failure: Problem | None = None
    findings: Mapping[Key, Finding] = field(default_factory=dict)
    unlisted: Mapping[Key, Finding] = field(default_factory=dict)
    """The VMs that failed scopes last had, judged by this read. Only the guards use them."""
    consistent: bool = True
    """False if the Machines came from a cache, and no Nodes were read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """A Reading after the cluster-wide holds have been applied to its findings."""

    listing: ClusterListing
    now: datetime
    records: Mapping[Key, OrphanVM]
    records_read: bool = True
    """False if a read failed, so that `records` may lack some that exist."""
    findings: Mapping[Key, Finding] = field(default_factory=dict)
    unlisted: Mapping[Key, Finding] = field(default_factory=dict)
    breaker: Breaker | None = None
    """None if nothing was judged."""
    parts_breaker: Breaker | None = None
    """Counts the NICs and disks that have no VM, so that they do not stop the collection of VMs."""
    need_approval: Mapping[Key, str] = field(default_factory=dict)
    """The VMs that only an approval or a claim releases, each with its `Wait`."""
    wrong_target: bool = False
    target_confirmed: bool = False
    fault: Problem | None = None
    """Why the read cannot justify a deletion."""
    paused: str = ""
    machines: int = 0
    """How many Machines the cluster has."""
    wrong_account: bool = False
    """Machines are running, but nothing is listed. So the listing is probably of another place."""

    @property
    def problems(self) -> tuple[Problem, ...]:
        return tuple(dict.fromkeys((*self.listing.problems, *([self.fault] if self.fault else []))))

    @property
    def blocked(self) -> str:
        """What this read shows that forbids all deletions; empty if nothing does."""
        return self.paused or (str(self.fault) if self.fault else "")

    @property
    def tripped(self) -> Breaker | None:
        """The breaker that has tripped, if one has."""
        return next((each for each in (self.breaker, self.parts_breaker) if each and each.tripped), None)

    @property
    def left_stopped(self) -> list[Finding]:
        """The stopped VMs that a Machine claims, and that mcm will not start, as after a lost record."""
        ours = {key for key, each in self.records.items() if each.status.stop in STOPPED_BY_MCM}
        stopped = (each for each in self.findings.values() if each.vm.state == PowerState.STOPPED)
        return [each for each in stopped if each.verdict.reason == Reason.CLAIMED and each.key not in ours]

    def needing_approval(self, keys: Iterable[Key], cause: Wait) -> "Assessment":
        return replace(self, need_approval={**dict.fromkeys(keys, cause), **self.need_approval})

    def breaker_cause(self, finding: Finding) -> str:
        """Why the breaker holds this VM unless it is approved; empty if it does not."""
        return _breaker_cause(finding, self.breaker, self.parts_breaker)


def assess_cluster(name: str, reading: Reading, history: PassHistory, limits: Limits) -> Assessment:
    listing, records, snapshot = reading.listing, reading.records, reading.snapshot
    doubted = history.wrong_target or any(
        WRONG_TARGET in each.metadata.annotations and each.suspect for each in records.values()
    )
    stored = {key: cause for key, each in records.items() if (cause := each.status.needs_approval)}
    waits = {**stored, **history.need_approval}
    if snapshot is None:
        return Assessment(
            listing=listing,
            now=reading.now,
            records=records,
            need_approval=waits,
            wrong_target=doubted,
            records_read=reading.failure is None,
            fault=reading.failure,
        )

    hidden = not listing.complete and any(machine.provider_id for machine in snapshot.machines)
    findings, lookalikes = hold_lookalikes(
        reading.findings, reading.unlisted, records, claimed_vms_hidden=hidden
    )
    breaker, parts_breaker = evaluate_breaker(reading, history, limits, has_machines=bool(snapshot.machines))
    wrong_target, fault = is_wrong_target(snapshot, doubted=doubted), snapshot.problem
    if wrong_target and not fault:
        cause = "the target cluster has none of the Nodes that the Machines name"
        fault = Problem(f"cluster {name}", f"{cause}; check that its kubeconfig is the right one")

    held = {}
    for key, finding in findings.items():
        if not finding.suspect:
            if key in waits and finding.verdict.reason in OWNED and reading.consistent:
                del waits[key]
        elif cause := _breaker_cause(finding, breaker, parts_breaker):
            waits[key] = Wait.MASS_DELETION
            held[key] = finding.held(Reason.MASS_DELETION, f"the breaker has tripped: {cause}")
        elif waits.get(key) == Wait.MASS_DELETION:
            held[key] = finding.held(Reason.MASS_DELETION, "the breaker has held it, so it needs an approval")
        elif key in lookalikes:
            waits.setdefault(key, Wait.LOOKALIKE)
        elif finding.verdict.reason == Reason.RESTARTED:
            waits.setdefault(key, Wait.RESTARTED)
        elif wrong_target:
            waits.setdefault(key, Wait.WRONG_TARGET)
        elif history.unrecorded_waits and key not in history.suspects:
            waits.setdefault(key, Wait.RECORD_LOST)
    return Assessment(
        listing=listing,
        now=reading.now,
        records=records,
        findings={**findings, **held} if held else findings,
        unlisted=reading.unlisted,
        breaker=breaker,
        parts_breaker=parts_breaker,
        need_approval=waits,
        wrong_target=wrong_target,
        target_confirmed=_has_a_named_node(snapshot),
        fault=fault,
        paused=snapshot.paused,
        machines=len(snapshot.machines),
        wrong_account=bool(listing.complete and listing.scopes and not findings)
        and any(each.provider_id and each.phase == RUNNING for each in snapshot.machines),
    )


def evaluate_breaker(
    reading: Reading, history: PassHistory, limits: Limits, *, has_machines: bool
) -> tuple[Breaker, Breaker]:
    """Count the suspects: once the VMs, and once the parts that have no VM."""
    findings, records, now = reading.findings, reading.records, reading.now
    ours = {key for key, finding in findings.items() if not finding.vm.owner}
    alive = {
        key for key in ours if findings[key].suspect and not _is_exempt(findings[key], records.get(key), now)
    }
    # A deleted VM counts even while it looks claimed, because the listing may lag.
    deleted = {key for key, record in records.items() if record.unapproved_lately(now)}
    deleted = deleted.union(history.deleted) - alive
    if not reading.listing.complete:
        # Otherwise a scope that fails would hide its suspects, and so clear the breaker for the rest.
        known = {key for key, record in records.items() if record.suspect}.union(history.suspects)
        closed = {key for key, each in records.items() if each.status.state in (State.DELETED, State.GONE)}
        known |= {key for key, each in reading.unlisted.items() if each.suspect} - closed
        alive |= {
            key
            for key in known - findings.keys() - deleted
            if not _is_long_live_node_hold(records.get(key), now)
        }
    parts = {key for key, each in records.items() if each.status.parts_only}
    parts |= {key for key, parts_only in history.deleted.items() if parts_only}
    parts |= {key for key, each in (*findings.items(), *reading.unlisted.items()) if each.vm.parts_only}

    def count(counted: Set[Key], total: Set[Key]) -> Breaker:
        return Breaker(
            limits=limits,
            alive=len(alive & counted),
            deleted=len(deleted & counted),
            total=len(total),
            has_machines=has_machines,
        )

    vms = (ours | alive | deleted) - parts
    # The parts' total includes existing VMs. A deleted VM is left out, as its parts may be counted already.
    return count(vms, vms), count(parts, ours | alive | (deleted & parts))


def is_wrong_target(snapshot: Snapshot, *, doubted: bool) -> bool:
    """Whether the target cluster seems to be another cluster's.

    It does if it has none of the Nodes of the Machines that are or were running. Once `doubted`, it stays
    so until it shows a Node that some Machine names.
    """
    if snapshot.nodes is None:
        return doubted and snapshot.problem is not None
    if _has_a_named_node(snapshot):
        return False
    return doubted or any(each.node_name and each.phase in (RUNNING, UNKNOWN) for each in snapshot.machines)


def _has_a_named_node(snapshot: Snapshot) -> bool:
    nodes = snapshot.nodes or ()
    names, ids = {each.name for each in nodes}, {each.provider_id for each in nodes} - {""}
    return any(machine.node_name in names or machine.provider_id in ids for machine in snapshot.machines)


def remember(history: PassHistory, assessment: Assessment) -> PassHistory:
    """The history for the next pass. What a failed read or listing does not show stays as it was."""
    findings, records, complete = assessment.findings, assessment.records, assessment.listing.complete
    listed = {each.binding.scope for each in assessment.listing.scopes}
    suspects = {key for key, finding in findings.items() if finding.suspect}
    approvals: set[Approval] = {
        (key, each.spec.approved_at) for key, each in records.items() if each.spec.approved_at
    }
    ended = {(key, given) for key, given in approvals if key in findings and key not in suspects}
    # An ended approval is forgotten only once a complete pass finds it gone from its record.
    ended |= (history.ended_approvals & approvals) if complete else history.ended_approvals
    if not complete:
        unseen = history.suspects - findings.keys()
        suspects |= {key for key in unseen if history.scope_of.get(key) not in listed}
    return PassHistory(
        suspects=suspects,
        ended_approvals=ended,
        need_approval={
            key: each
            for key, each in assessment.need_approval.items()
            if key in suspects or key in records or not complete
        },
        wrong_target=assessment.wrong_target,
        listings=_last_good_listings(history, assessment.listing),
        scope_of={
            key: findings[key].binding.scope if key in findings else history.scope_of[key]
            for key in suspects | records.keys()
            if key in findings or key in history.scope_of
        },
    )


def _last_good_listings(history: PassHistory, listing: ClusterListing) -> tuple[ScopeListing, ...]:
    if not listing.scopes:
        return () if listing.complete else history.listings
    # When a cluster's only scope fails, nothing is judged. So its listing need not be remembered.
    if listing.complete and len(listing.scopes) == 1:
        return ()
    return (*listing.scopes, *listing.not_renewed(history.listings))


def _breaker_cause(finding: Finding, breaker: Breaker | None, parts_breaker: Breaker | None) -> str:
    if breaker and breaker.tripped:
        return breaker.cause
    if finding.vm.parts_only and parts_breaker and parts_breaker.tripped:
        return "too many NICs and disks are left without a VM"
    return ""


def _is_exempt(finding: Finding, record: OrphanVM | None, now: datetime) -> bool:
    """Whether the breaker leaves a suspect out: a long LiveNode hold, or a quarantine that was approved."""
    if finding.verdict.reason == Reason.LIVE_NODE:
        return _is_long_live_node_hold(record, now)
    return finding.approved and record is not None and record.quarantined


def _is_long_live_node_hold(record: OrphanVM | None, now: datetime) -> bool:
    if record is None or (record.status.state, record.status.reason) != (State.HELD, Reason.LIVE_NODE):
        return False
    return record.unchanged_for(LONG_HOLD, now)
