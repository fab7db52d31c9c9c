"""Reads the cluster after the cloud has been listed, and gives each VM its own verdict."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime

from mcm.api.orphan_vm import STOPPED_BY_MCM, OrphanVM, State
from mcm.controllers.orphans.judging.assessment import Reading
from mcm.controllers.orphans.judging.findings import Finding, judge_vms
from mcm.controllers.orphans.judging.history import PassHistory
from mcm.errors import Failure
from mcm.model import ClusterListing, Key, Snapshot
from mcm.runtime.clock import Clock
from mcm.safety.claims import Claims
from mcm.sources.base import Cluster


def read_cluster(
    cluster: Cluster,
    listing: ClusterListing,
    read_records: Callable[[], Mapping[Key, OrphanVM]],
    history: PassHistory,
    clock: Clock,
) -> Reading:
    """Read the records, Nodes and Machines. A read that fails leaves every VM unjudged.

    It takes the finished listing because a Machine exists before its VM does, so a read that begins after
    the listing has the Machine of every VM in it. In the other order, a Machine and its VM could both be
    created in between, and the VM would look like an orphan.
    """
    records: Mapping[Key, OrphanVM] = {}
    try:
        records = read_records()
        if not listing.scopes:
            return Reading(listing=listing, now=clock.now(), records=records)
        # Other clusters' Machines are read only if they may claim a suspect or a VM that mcm has stopped.
        claim_matters = bool(history.suspects) or any(
            each.suspect or (each.status.stop in STOPPED_BY_MCM and each.status.state != State.DELETED)
            for each in records.values()
        )
        snapshot = cluster.snapshot(wide=claim_matters)
        judged, findings = judge_listing(listing, snapshot, records, history, clock.now())
        if not snapshot.complete and any(each.suspect for each in findings.values()):
            first, wide = findings, cluster.snapshot(wide=True)
            snapshot = replace(
                wide, problem=wide.problem or snapshot.problem, paused=wide.paused or snapshot.paused
            )
            judged, findings = judge_listing(listing, snapshot, records, history, clock.now())
            # A VM that either read accounts for is left alone.
            findings |= {key: each for key, each in first.items() if not each.suspect}
    except Failure as failure:
        unjudged = ClusterListing(
            failed=(*listing.failed, *(each.binding.scope for each in listing.scopes)),
            problems=(*listing.problems, failure.problem),
            complete=False,
        )
        return Reading(listing=unjudged, now=clock.now(), records=records, failure=failure.problem)
    now = clock.now()
    last_known = ClusterListing(scopes=judged.not_renewed(history.listings), complete=False)
    _, unlisted = judge_listing(last_known, snapshot, records, history, now)
    return Reading(
        listing=judged, now=now, records=records, snapshot=snapshot, findings=findings, unlisted=unlisted
    )


def judge_listing(
    listing: ClusterListing,
    snapshot: Snapshot,
    records: Mapping[Key, OrphanVM],
    history: PassHistory,
    now: datetime,
) -> tuple[ClusterListing, dict[Key, Finding]]:
    """Judge the listed VMs. A scope whose driver fails on a provider ID counts as failed."""
    indexed = []
    for scope in listing.scopes:
        try:
            indexed.append((scope, Claims.index(snapshot, scope.binding.vm_id)))
        except Failure as failure:  # that provider ID may be the one that claims a VM
            listing = ClusterListing(
                scopes=tuple(each for each in listing.scopes if each is not scope),
                failed=(*listing.failed, scope.binding.scope),
                problems=(*listing.problems, failure.problem),
                complete=False,
            )
    return listing, judge_vms(indexed, records, now, history.ended_approvals)
