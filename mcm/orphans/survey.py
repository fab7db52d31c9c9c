"""Reads the cluster after the cloud, and gives each VM its verdict. It changes nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from mcm.cloud.calls import CallFailed
from mcm.cloud.listing import Inventory
from mcm.errors import Failure, Problem
from mcm.model import Cluster, Snapshot
from mcm.orphans.assessment import Finding, Memory, apply_breaker, find, weigh, wrong_target
from mcm.orphans.breaker import Breaker, Limits
from mcm.orphans.records import Key, Record
from mcm.orphans.verdicts import KEEP, Claims
from mcm.runtime.clock import Clock


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    inventory: Inventory
    now: datetime
    read_began: float
    records: Mapping[Key, Record] = field(default_factory=dict)
    findings: Mapping[Key, Finding] = field(default_factory=dict)
    unlisted: Mapping[Key, Finding] = field(default_factory=dict)
    """The VMs that failed scopes last had, judged by this read. They count towards the guards only."""
    breaker: Breaker | None = None
    """None if nothing was judged."""
    blocked: str = ""
    """Why nothing of this cluster may be deleted."""
    paused: bool = False
    machines: int = 0
    """How many the cluster has."""

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.inventory.problems


def survey(
    cluster: Cluster,
    inventory: Inventory,
    read_records: Callable[[], Mapping[Key, Record]],
    clock: Clock,
    limits: Limits,
    memory: Memory,
) -> Survey:
    """Takes the finished listing, because a Machine exists before its VM does.

    So a read that begins after the listing has the Machine of every VM in it. The other way round, a
    Machine and its VM could both be made between the two, and the VM would look like an orphan.
    """
    began = clock.monotonic()
    records: Mapping[Key, Record] = {}
    try:
        records = read_records()
        if not inventory.scopes:
            return Survey(inventory=inventory, now=clock.now(), read_began=began, records=records)
        # With a known suspect the narrow read would only have to be followed by the wide one.
        snapshot = cluster.snapshot(
            wide=bool(memory.suspects) or any(each.suspect for each in records.values())
        )
        judged, findings = _judge(inventory, snapshot, records, memory, clock.now())
        if not snapshot.complete and any(each.verdict.kind != KEEP for each in findings.values()):
            first, wide = findings, cluster.snapshot(wide=True)
            snapshot = replace(
                wide, problem=wide.problem or snapshot.problem, paused=wide.paused or snapshot.paused
            )
            judged, findings = _judge(inventory, snapshot, records, memory, clock.now())
            findings |= {key: each for key, each in first.items() if each.verdict.kind == KEEP}
    except Failure as failure:
        unjudged = Inventory(
            failed=(*inventory.failed, *(scope.binding.scope for scope in inventory.scopes)),
            problems=(*inventory.problems, failure.problem),
            complete=False,
        )
        return Survey(
            inventory=unjudged, now=clock.now(), read_began=began, records=records, blocked=str(failure)
        )

    problem = snapshot.problem
    if wrong_target(snapshot):
        cause = "the target cluster has none of the Nodes that Running Machines name"
        problem = Problem(f"cluster {cluster.name}", f"{cause}; check that its kubeconfig is the right one")
    now = clock.now()
    last_known = Inventory(scopes=judged.missing(memory.listings), complete=False)
    _, unlisted = _judge(last_known, snapshot, records, memory, now)
    breaker = weigh(
        findings,
        records,
        memory,
        limits,
        now,
        has_machines=bool(snapshot.machines),
        all_listed=judged.complete,
        unlisted=unlisted,
    )
    return Survey(
        inventory=replace(judged, problems=(*judged.problems, problem)) if problem else judged,
        now=now,
        read_began=began,
        records=records,
        findings=apply_breaker(findings, breaker),
        unlisted=unlisted,
        breaker=breaker,
        blocked=snapshot.paused or (str(problem) if problem else ""),
        paused=bool(snapshot.paused),
        machines=len(snapshot.machines),
    )


def _judge(
    inventory: Inventory, snapshot: Snapshot, records: Mapping[Key, Record], memory: Memory, now: datetime
) -> tuple[Inventory, dict[Key, Finding]]:
    indexed = []
    for scope in inventory.scopes:
        try:
            indexed.append((scope, Claims.index(snapshot, scope.binding.driver.vm_id)))
        except Exception as error:  # the ID that the driver choked on may be the one that claims
            inventory = Inventory(
                scopes=tuple(each for each in inventory.scopes if each is not scope),
                failed=(*inventory.failed, scope.binding.scope),
                problems=(*inventory.problems, CallFailed(scope.binding, error).problem),
                complete=False,
            )
    return inventory, find(indexed, records, memory, now)
