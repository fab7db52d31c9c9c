"""All of a cluster's verdicts and its breaker, from one listing and one read. Pure."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from mcm.driver import VM
from mcm.model import RUNNING, Binding, Snapshot
from mcm.orphans.breaker import Breaker, Limits
from mcm.orphans.records import Key, Record, State
from mcm.orphans.verdicts import KEEP, ORPHAN, Claims, Reason, Verdict, judge, safest

SETTLED_HOLD = timedelta(days=1)
"""A Node that lives on for this long without a Machine is no sign of an accident in progress."""


@dataclass(frozen=True, slots=True)
class Scope:
    """One complete listing."""

    binding: Binding
    fingerprints: tuple[str, ...]
    """Of all the classes that share it."""
    vms: Sequence[tuple[Key, VM]]


@dataclass(frozen=True, slots=True)
class Finding:
    key: Key
    vm: VM
    scope: Scope
    verdict: Verdict
    approved: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """What this process knows beyond the ledger, which can lag or be emptied."""

    suspects: Set[Key] = frozenset()
    deleted: Set[Key] = frozenset()
    """Without approval, in the last hour."""
    void_approvals: Set[tuple[Key, str | None]] = frozenset()
    """They met a `keep`, whether or not we managed to remove them."""
    listings: tuple[Scope, ...] = ()
    """The last good one of each scope."""


def find(
    scopes: Iterable[tuple[Scope, Claims]], records: Mapping[Key, Record], memory: Memory, now: datetime
) -> dict[Key, Finding]:
    findings: dict[Key, Finding] = {}
    for scope, claims in scopes:
        for key, vm in scope.vms:
            spared = approved = False
            if record := records.get(key):
                spared = record.spared(now)
                approved = (
                    record.approved(now) and (key, record.spec.approved_at) not in memory.void_approvals
                )
            verdict = judge(vm, key.vm_id, claims, now, spared=spared, approved=approved)
            earlier = findings.get(key)
            if not earlier or safest((earlier.verdict, verdict)) is verdict:
                findings[key] = Finding(key, vm, scope, verdict, approved and verdict.kind != KEEP)
    return findings


def find_by_marks(
    scopes: Iterable[Scope], records: Mapping[Key, Record], now: datetime
) -> dict[Key, Finding]:
    """Without any Machine or Node, so only keeps and the cloud's own marks spare a VM."""
    nothing = Snapshot(machines=(), nodes=None)
    indexed = [(scope, Claims.index(nothing, scope.binding.driver.vm_id)) for scope in scopes]
    return find(indexed, records, Memory(), now)


def weigh(
    findings: Mapping[Key, Finding],
    records: Mapping[Key, Record],
    memory: Memory,
    limits: Limits,
    now: datetime,
    *,
    has_machines: bool,
    all_listed: bool,
    unlisted: Mapping[Key, Finding],
) -> Breaker:
    ours = {key for key, finding in findings.items() if not finding.vm.owner}
    suspects = {key for key in ours if findings[key].verdict.kind != KEEP}
    alive = {
        key
        for key in suspects
        if findings[key].verdict.reason != Reason.LIVE_NODE or not _settled(records.get(key), now)
    }
    # Also one that is still listed: the listing may lag.
    deleted = {key for key, record in records.items() if record.unapproved_lately(now)}.union(
        memory.deleted
    ) - alive
    if not all_listed:
        # Or a scope that fails would take its suspects with it and so clear the breaker for the rest.
        known = {key for key, record in records.items() if record.suspect} | memory.suspects
        closed = {
            key for key, record in records.items() if record.status.state in (State.DELETED, State.GONE)
        }
        known |= {key for key, each in unlisted.items() if each.verdict.kind != KEEP} - closed
        alive |= {key for key in known - findings.keys() - deleted if not _settled(records.get(key), now)}
    total = len(ours | alive | deleted)
    return Breaker(
        limits=limits, alive=len(alive), deleted=len(deleted), total=total, has_machines=has_machines
    )


def apply_breaker(findings: Mapping[Key, Finding], breaker: Breaker) -> Mapping[Key, Finding]:
    if not breaker.tripped:
        return findings
    return {
        key: replace(
            each, verdict=Verdict(Reason.MASS_DELETION, f"{each.verdict.message}, but the breaker is tripped")
        )
        if each.verdict.kind == ORPHAN and not each.approved
        else each
        for key, each in findings.items()
    }


def wrong_target(snapshot: Snapshot) -> bool:
    if snapshot.nodes is None:
        return False
    named = {machine.node_name for machine in snapshot.machines if machine.phase == RUNNING} - {""}
    return bool(named) and named.isdisjoint(node.name for node in snapshot.nodes)


def _settled(record: Record | None, now: datetime) -> bool:
    if record is None or (record.status.state, record.status.reason) != (State.HELD, Reason.LIVE_NODE):
        return False
    return record.unchanged_for(SETTLED_HOLD, now)
