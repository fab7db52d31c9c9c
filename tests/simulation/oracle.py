"""The guarantees of docs/guarantees.md that say what must never happen.

The oracle holds each call that a process makes against the world's own record. It shares no code and no
constant with the product.
"""

import math
from collections import Counter
from typing import NamedTuple

from tests.simulation.evidence import WINDOW, Evidence
from tests.simulation.facts import DAY, Keep, Machine, Pause, Violation, owner
from tests.simulation.looks import Removal, Stored

LEASE_DURATION = 15
LONGEST_STALL = 600
_OPEN = ("Pending", "AwaitingApproval", "Held", "Quarantined", "StopFailed", "Deleting", "DeleteFailed")


class Attempt(NamedTuple):
    """What was true when a deletion or a stop was recorded."""

    at: float
    ledger_losses: int
    pause: Pause | None
    policy_edits: int


class Oracle:
    def __init__(self, world, people, setup):
        self._world, self._people, self._setup = world, people, setup
        self.seen = Counter()
        """How often each situation arose, to show that the checks were not idle."""
        self._skews = {0}
        self.of = {
            each: Evidence(each, world, people, setup, self._skews, self.seen) for each in world.clusters
        }
        self.attempts = {}
        """The latest, by cluster and serial."""
        self.may_have_stopped = set()
        self._renewed_at = -math.inf
        self._suspect_since, self._without_approval = {}, set()

    @property
    def deletions(self):
        return [each for evidence in self.of.values() for each in evidence.deletions]

    @property
    def stops(self):
        return [each for evidence in self.of.values() for each in evidence.stops]

    @property
    def clock_error(self):
        return max(self._skews) - min(self._skews)

    def clock_is_off(self, seconds):
        self._skews.add(seconds)

    def ledger_lost(self):
        for evidence in self.of.values():
            old = evidence.stored
            evidence.stored = Stored(since=old.since, quarantined_at=old.quarantined_at)

    # The lease

    def lease_written(self, writer, holder, stalled_for):
        """`stalled_for` is how long a pass of the writer had been running when it set out to renew."""
        world = self._world
        if world.lease_holder not in (None, writer) and world.now - self._renewed_at < LEASE_DURATION:
            raise Violation(
                "leader", f"at {world.now:g} s {writer} overwrites {world.lease_holder}'s live lease"
            )
        if stalled_for > LONGEST_STALL and holder:
            raise Violation("stall", f"{writer} renews its lease, though a pass hangs for {stalled_for:g} s")
        self.seen["stalled leader gave up"] += stalled_for > LONGEST_STALL
        world.lease_holder, self._renewed_at = holder, world.now

    # Records

    def record_written(self, view, record, *, attempt):
        """`attempt` is `delete` or `stop` if this write announces one."""
        evidence, people, now = self.of[view.cluster], self._people, self._world.now
        serial, state = int(record["spec"]["uid"] or 0), record["status"].get("state")
        if attempt:
            self.attempts[view.cluster, serial] = Attempt(
                now, people.ledger_losses, people.pauses.get(view.cluster), people.policies.edits
            )
            self._without_approval.discard((view.cluster, serial))
            if (view.cluster, serial) not in self._people.approvals:
                self._without_approval.add((view.cluster, serial))
        if attempt == "stop":
            evidence.stored.quarantined_at[serial] = now
            evidence.stored.stop_recorded.add(serial)
            view.seen_owned.discard(serial)
            evidence.stored.restarted.discard(serial)
            evidence.stored.seen_stopped.discard(serial)
            if serial not in view.listed or view.listed[serial].running:
                self.may_have_stopped.add((view.cluster, serial))
        if state == "Gone" and serial in evidence.stored.listed_in:
            self._check_gone(view, serial, record["spec"]["vmID"])
        uid = record["metadata"]["uid"]
        since = record["status"].get("suspectSince") if state in _OPEN else None
        suspected = state in _OPEN and not (view.last and serial in view.last.accounted_for)
        if suspected and self._suspect_since.get(uid) not in (None, since):
            raise Violation(
                "age", f"at {now:g} s the record of serial {serial} forgets since when it is open"
            )
        self._suspect_since[uid] = since

    def _check_gone(self, view, serial, id):
        evidence = self.of[view.cluster]
        scope, listing = evidence.stored.listed_in.pop(serial)
        replaced = any(vm.id == id for vm in view.last.listed.values())
        if evidence.listings[scope] - listing < 2 and not replaced:
            raise Violation("gone", f"serial {serial} is recorded as Gone, though only one listing lacked it")

    # Calls to the cloud

    def removal_begins(self, view, vm, verb):
        """Check a call that `deletes` or `stops` a VM. Returns what to call if it takes effect."""
        evidence, people, now = self.of[view.cluster], self._people, self._world.now
        approved = self.check_removal(view, vm, verb)
        keeps = [
            each
            for each in people.keeps.values()
            if (each.promised if verb == "deletes" else each.before_stop)
            and (each.cluster is view.cluster or not view.keeps_hidden)
        ]
        if evidence.kept(keeps, vm, now):
            raise self._violation(view, vm, verb, "kept", "a keep that reported success is in force")
        _, ledger, pause, _ = self.attempts.get(
            (view.cluster, vm.serial), (now, people.ledger_losses, None, 0)
        )
        if pause is people.pauses.get(view.cluster) and evidence.in_force(pause, now):
            raise self._violation(
                view, vm, verb, "paused", "a person paused it before the attempt was recorded"
            )
        record = people.records(view.cluster).get(vm.serial)
        recorded = record and (
            record.status.attempted_at if verb == "deletes" else record.status.quarantined_at
        )
        if not recorded and ledger == people.ledger_losses:
            raise self._violation(view, vm, verb, "record", f"its record is {record}")
        if (
            approved
            and (view.cluster, vm.serial) in self._without_approval
            and evidence.policies.needs_approval(view.last)
        ):
            raise self._violation(
                view, vm, verb, "approval", "the approval ended before the attempt was recorded"
            )
        removal = Removal(vm, now, view, approved, ledger)
        if verb == "stops":
            self.seen["stop"] += 1
            return lambda: evidence.stops.append(removal)
        self.seen["approved deletion" if approved else "deletion by --once" if view.once else "deletion"] += 1
        self.seen[f"deletion in {view.cluster}"] += 1
        for suspects in (view.suspects, evidence.stored.suspects):
            suspects.pop(vm.serial, None)
        return lambda: evidence.deletions.append(removal)

    def check_removal(self, view, vm, verb):
        """Check when the driver is called, and again when it is told to go ahead. True if it is approved."""
        evidence, world, setup = self.of[view.cluster], self._world, self._setup
        evidence.conclude(view)
        look, now = view.last, world.now

        def require(holds, guarantee, detail):
            if not holds:
                raise self._violation(view, vm, verb, guarantee, detail)

        require(world.lease_holder == view.identity, "leader", f"{world.lease_holder} has the lease")
        require(look and look.machines is not None, "fresh read", "its last pass did not read the Machines")
        require(vm.serial <= look.newest_vm, "unowned", "the Machines were read before that VM was made")
        vm = look.listed.get(vm.serial, vm)
        claim = owner(vm, look.claims + [each for each in look.unread if each.home.api not in look.covered])
        require(not claim, "unowned", f"{claim} owned it at the read")
        require(look.complete, "fresh read", "a read of its last pass failed")
        require(
            look.nodes is not None or not setup.target, "fresh read", "its last pass did not read the Nodes"
        )
        require(now - look.began <= WINDOW, "fresh read", f"its read began at {look.began:g} s")
        require(not vm.untouchable, "protected", "the cloud listed it as not ours to delete")
        require(not evidence.kept(look.keeps, vm, now), "kept", "it was kept at the read")
        require(not look.paused, "paused", "the cluster was paused at the read")
        require(look.pause_read, "paused", "its last pass did not learn whether a person has paused it")
        require(not evidence.in_force(look.pause, now), "paused", "a person had paused it at the read")
        require(not view.doubts_target, "target", "the target has shown none of the Machines' Nodes")
        require(view.down_since is None, "outage", "the last probe of an API server failed")
        for news in look.news:
            require(not _calls_off(news, view, vm), "called off", f"since the read it was told of {news}")
        if hold := evidence.hold(view, look, vm):
            require(False, *hold)
        if verb == "deletes" and setup.quarantine:
            began = evidence.stored.quarantined_at.get(vm.serial, math.inf)
            require(
                now - began >= setup.quarantine - self.clock_error, "quarantine", f"it began at {began:g} s"
            )
            require(not vm.running or vm.unstoppable or vm.parts, "quarantine", "it was listed as running")
        twin_wants_approval, twin_quarantines = evidence.waits_in_twin(view, look, vm)
        require(verb != "deletes" or not twin_quarantines, "quarantine", "its twin's has not ended")
        approved, attempt = evidence.approved(view, look, vm), self.attempts.get((view.cluster, vm.serial))
        by_policy = evidence.policies.objection(
            view, look, vm, verb, approved=approved, edits_at_attempt=attempt and attempt.policy_edits
        )
        if approved:
            require(not by_policy, "policy", by_policy)
            return True
        require(not twin_wants_approval, "needs a person", "it waits for a person in the twin")
        asked = setup.needs_approval(view.cluster) and evidence.policies.needs_approval(look)
        require(not asked, "approval", "nobody has approved that")
        since = view.orphan_since.get(vm.serial, now)
        grace = setup.grace - (self.clock_error if view.once else 0)
        require(now - since >= grace, "grace", f"it has been an orphan only since {since:g} s")
        require(not by_policy, "policy", by_policy)
        excess = evidence.excess(view, look, parts=vm.parts)
        require(not excess, "breaker", excess)
        require(
            vm.serial not in view.waiting,
            "needs a person",
            "it has needed a person, and no Machine has claimed it since",
        )
        return False

    def check_start(self, view, vm):
        self.seen["start"] += 1
        self.of[view.cluster].conclude(view)
        if (view.cluster, vm.serial) not in self.may_have_stopped:
            raise self._violation(view, vm, "starts", "start", "mcm has never set out to stop it")
        if vm.serial not in view.seen_owned and (view.cluster, vm.serial) not in self._people.restored:
            raise self._violation(view, vm, "starts", "start", "nothing has claimed or restored it")

    def _violation(self, view, vm, verb, guarantee, detail):
        actor = f"{view.identity} for {view.cluster}"
        return Violation(guarantee, f"at {self._world.now:g} s {actor} {verb} {vm}, but {detail}")

    def check_audit_trail(self):
        people = self._people
        for each in self.deletions:
            due = self._world.now - each.at < 7 * DAY - WINDOW - self.clock_error
            record = people.records(each.by.cluster).get(each.vm.serial)
            if due and each.ledger == people.ledger_losses and not (record and record.status.attempts):
                raise Violation("record", f"{each.vm} went at {each.at:g} s, but its record is {record}")


def _calls_off(news, view, vm):
    if isinstance(news, Machine):
        return owner(vm, [news])
    if isinstance(news, Keep):
        return news.covers(vm)
    return isinstance(news, str) or news is view.cluster  # the end of an outage, or a cluster that is paused
