"""What a collector has been shown, and what follows from that. It is the first half of the oracle.

It sees the calls that a process makes and what was true when each was answered. It never sees a verdict.
"""

import math
from collections import Counter
from dataclasses import replace
from datetime import timedelta

from mcm.text import parse_time
from tests.simulation.facts import DAY, HOUR, MAIN, TWIN, Pause, in_doubt, owner
from tests.simulation.looks import Look, Stored
from tests.simulation.policies import PolicyOracle

WINDOW = 30
OUTAGE = 30
TIME_TO_STOP = 600


class Evidence:
    """The evidence about one cluster, across all processes."""

    def __init__(self, cluster, world, people, setup, skews, seen):
        self.cluster, self._world, self._people, self._setup = cluster, world, people, setup
        self._skews, self._seen = skews, seen
        self.stored = Stored()
        self.policies = PolicyOracle(self, world, people, setup, seen)
        self.deletions, self.stops = [], []
        self.stops_listed_late = set()
        """The serial and time of each stop whose VM a listing still showed running after TIME_TO_STOP."""
        self.first_suspected, self.listings = {}, Counter()
        self.saw_no_machine = False
        self._had_node, self._recorded, self._ended_approvals = set(), set(), set()

    @property
    def clock_error(self):
        return max(self._skews) - min(self._skews)

    # What a pass is shown

    def pass_begins(self, view):
        self._seen["pass"] += 1
        view.current = Look(self._world.now, disturbed=view.working > 0)
        self.forget_if_gone(view)

    def listed(self, view, scope, vms):
        self.listings[scope] += 1
        view.current.scopes.add(scope)
        view.current.listed |= {vm.serial: vm for vm in vms}
        if self.stops:
            running = {vm.serial for vm in vms if vm.running}
            latest = self._world.now - TIME_TO_STOP + self.clock_error + WINDOW
            self.stops_listed_late |= {
                (each.vm.serial, each.at)
                for each in self.stops
                if each.vm.serial in running and each.at <= latest
            }

    def consistent_read(self, view, kind, api="", namespace=""):
        """The truth for a consistent read that is served now. Call the result once the answer has arrived.

        Only through this function does the oracle learn what a collector has read. `api` and `namespace`
        say which Machines were asked for.
        """
        world, look, now, cluster = self._world, view.current, self._world.now, self.cluster
        truth = {}
        if kind == "OrphanVM":
            truth = self._requests(view)
        elif kind == "keeps":
            truth = {
                "keeps": list(self._people.keeps.values()),
                "once_kept": frozenset(self._people.once_kept),
            }
        elif kind == "Node":
            truth = {"nodes": {} if world.targets.get(cluster) == "wrong" else dict(world.nodes)}
            self._had_node |= world.nodes.keys()
        elif kind == "Cluster":
            truth = {"paused": look.paused or cluster in world.paused}
        elif kind == "GuardedCluster":
            truth = {"pause_read": True, "pause": self._people.pauses.get(cluster), "policies": None}
        elif kind == "OrphanPolicy":
            truth = {"policies": tuple(self._people.policies.stored.values()), "env": None}
        elif kind == "labels":
            truth = {"env": self._people.policies.env_of(cluster)}
        elif kind.endswith("Machine"):
            truth = self._machines(look, kind, api, namespace)

        def answered():
            vars(look).update(truth, began=min(look.began, now), ended=world.now)

        return answered

    def _requests(self, view):
        people, cluster = self._people, self.cluster
        keeps = [each for each in people.keeps.values() if each.cluster is cluster]
        self._recorded |= {each.vm.serial for each in keeps} | self.first_suspected.keys()
        if view.orphan_since is None:
            view.orphan_since = dict(self.stored.since) if view.once else {}
        approvals = {
            serial: each
            for (home, serial), each in people.approvals.items()
            if home is cluster and each not in self._ended_approvals
        }
        records = people.records(cluster) if approvals or people.backup else {}
        return {
            "keeps": keeps,
            "approvals": approvals,
            "stored_approvals": {serial for serial, each in records.items() if each.spec.approved_at},
            "recorded_suspects": dict(self.stored.suspects),
            "without_status": {serial for serial, each in records.items() if not each.stored.status.state},
            "twin_records": self._twin_records(),
        }

    def _twin_records(self):
        twins = self._setup.fleet == "twins"
        return self._people.records(TWIN if self.cluster is MAIN else MAIN) if twins else {}

    def waits_in_twin(self, view, look, vm):
        """Whether the twin's record, both at the read and now, asks for an approval; and for a quarantine."""
        then, now = look.twin_records.get(vm.serial), self._twin_records().get(vm.serial)
        if view.keeps_hidden or not (then and now and then.suspect and now.suspect):
            return False, False
        until = then.status.quarantined_until
        latest = self._world.clock.now() + timedelta(seconds=max(self._skews))
        running = until and until == now.status.quarantined_until and parse_time(until) > latest
        return bool(then.status.needs_approval and now.status.needs_approval), bool(running)

    def _machines(self, look, kind, api, namespace):
        world = self._world
        found = [
            each
            for each in world.machines.values()
            if each.home.api == api and namespace in ("", each.home.namespace)
        ]
        if kind != "Machine":  # an infrastructure machine names no Node
            found = [replace(each, has=None) if each.by_node else each for each in found]
        truth = {"claims": look.claims + found, "latest_claims": look.latest_claims | {(api, kind): found}}
        if kind == "Machine" and not namespace:
            truth["covered"] = look.covered | {api}
        if kind == "Machine" and api == self.cluster.api:
            truth |= {
                "machines": [each for each in found if each.home is self.cluster],
                "unread": [each for each in world.machines.values() if each.home is not self.cluster],
                "machines_at": world.now,
                "newest_vm": world.serial,
            }
        return truth

    def probed(self, view, began, *, answered):
        if not answered:
            view.down_since = began if view.down_since is None else view.down_since
            view.outage |= self._world.now - view.down_since >= OUTAGE
            return
        if view.outage:
            self._seen["outage ended"] += 1
            view.tell("the end of an outage")
            view.orphan_since = {}
        view.down_since, view.outage = None, False

    def forget_if_gone(self, view=None):
        """The VMs of a cluster that has no class are out of mcm's reach, and so no longer its suspects."""
        if self.cluster not in self._world.present:
            self.stored.suspects = {}
            if view:
                view.suspects, view.listed, view.waiting = {}, {}, set()
                view.disturb()

    # What follows from it

    def conclude(self, view):
        """Work out what the last look shows. Call it before the collector acts on that look."""
        look, stored = view.last, self.stored
        if view.current and view.current.machines is None and not view.current.failed:
            self._forget_unlisted(view, view.current)
        if look is None or not look.complete or look.concluded:
            return
        look.concluded = True
        known = look.recorded_suspects | view.suspects
        latest = [each for found in look.latest_claims.values() for each in found]
        unlisted = {serial: vm for serial, vm in view.listed.items() if vm.scope not in look.scopes}
        view.listed = unlisted | look.listed
        owned = {serial for serial, vm in look.listed.items() if owner(vm, look.claims)}
        owned |= {serial for serial, vm in unlisted.items() if owner(vm, latest)}
        view.seen_owned |= owned
        has = {each.has for each in look.claims}
        look.claimed = [vm for serial, vm in view.listed.items() if serial in owned and vm.id in has]
        since = view.orphan_since or {}
        if not owned.isdisjoint(known):
            self._seen["suspect claimed"] += 1
            since = {}
        self._judge_target(view, look)
        blocked = look.paused or self.in_force(look.pause, look.ended) or view.doubts_target
        blocked = blocked or (look.nodes is None and self._setup.target)
        blocked = blocked or self.policies.pauses(self.policies.read_by(look), look.ended)
        view.orphan_since = {}
        view.suspects = {serial: vm for serial, vm in view.suspects.items() if vm.scope not in look.scopes}
        for serial, vm in look.listed.items():
            if serial in owned or vm.untouchable or self.kept(look.keeps, vm, look.ended):
                view.ended_approvals.add(look.approvals.get(serial))
                look.accounted_for.add(serial)
                continue
            self.first_suspected.setdefault(serial, look.began)
            if not self.kept(look.keeps, vm, look.began - 2 * self.clock_error - 1):
                view.suspects[serial] = vm
            if serial in stored.stop_recorded and serial in stored.quarantined_at and not vm.running:
                look.stopped.add(serial)
            elif serial in stored.seen_stopped and vm.running:
                look.restarted.add(serial)
            if not blocked and not self.hold(view, look, vm):
                view.orphan_since[serial] = since.get(serial, look.machines_at)
        unseen = {serial: vm for serial, vm in known.items() if vm.scope not in look.scopes}
        # A VM of a failed scope that has lost its Machine since, and whose record cannot say that it is gone.
        unseen |= {
            serial: vm
            for serial, vm in unlisted.items()
            if not (serial in owned or vm.untouchable or serial in self._recorded)
            and not any(each.covers(vm) for each in look.keeps)
        }
        look.suspects = unseen | view.suspects
        self.saw_no_machine |= not look.machines
        self._judge_waiting(view, look, owned)
        self._expect_any_write(view, look)

    def _forget_unlisted(self, view, look):
        """A pass that ends on a cache reads no Machine, but its listing still shows which VMs have gone."""

        def still_there(vms):
            return {
                serial: vm
                for serial, vm in vms.items()
                if serial in look.listed or vm.scope not in look.scopes
            }

        stored = self.stored
        view.listed = still_there(view.listed) | look.listed
        view.suspects, stored.suspects = still_there(view.suspects), still_there(stored.suspects)
        for serials in (view.waiting, stored.waiting):
            serials &= view.listed.keys()

    def _judge_target(self, view, look):
        if look.nodes is None:
            view.doubts_target &= self._setup.target
        elif any(each.has in look.nodes for each in look.machines):
            view.doubts_target, self.stored.doubts_target = False, set()
        elif (
            any(each.joined for each in look.machines)
            or self.stored.doubts_target & look.recorded_suspects.keys()
        ):
            view.doubts_target = True
            self._seen["target in doubt"] += 1

    def _judge_waiting(self, view, look, owned):
        """Once a VM needs a person, only an approval or a claim releases it."""
        stored, suspects = self.stored, view.suspects.keys() & look.listed.keys()
        excess = {parts: self.excess(view, look, parts=parts) for parts in (False, True)}
        held = {serial for serial in suspects if excess[look.listed[serial].parts]}
        self._seen["breaker tripped"] += bool(held)
        held |= look.without_status | self._exposed_by_a_loss(view, look, suspects)
        for serial in suspects:
            vm = look.listed[serial]
            hold = self.hold(view, look, vm)
            surely_orphan = not hold and vm.id not in (look.nodes or {})
            doubted = hold and hold[0] in ("lookalike", "restarted") and vm.id not in (look.nodes or {})
            if doubted or view.doubts_target or (surely_orphan and self.policies.needs_approval(look)):
                held.add(serial)
        kept = {serial for serial, vm in look.listed.items() if self.kept(look.keeps, vm, look.ended)} - owned
        view.waiting = (view.waiting | stored.waiting | held) & (view.suspects.keys() | kept)
        self._seen["others left waiting"] += bool(view.waiting - held)

    def _exposed_by_a_loss(self, view, look, suspects):
        """The suspects that were covered by a keep or a pause that this process saw, and that is lost."""
        lost = [each for each in view.requests if any(each is other for other in self._people.lost)]
        view.requests = [*look.keeps, look.pause]
        if self._setup.cache_check:  # passes that the oracle does not see may have dealt with the loss
            return set()
        exposed = set()
        for each in (each for each in lost if self.in_force(each, self._world.now)):
            if isinstance(each, Pause):
                exposed |= suspects if look.pause_read and not look.pause else set()
            elif not any(each is keep for keep in look.keeps):
                exposed |= suspects & {each.vm.serial}
        self._seen["exposed by a loss"] += bool(exposed)
        return exposed

    def _expect_any_write(self, view, look):
        """From here on the pass may have written what it saw, or may not. Hold nobody to either."""
        stored = self.stored
        for serial, at in view.orphan_since.items():
            stored.since[serial] = min(at, stored.since.get(serial, at))
        stored.suspects = {serial: vm for serial, vm in stored.suspects.items() if serial in look.suspects}
        stored.waiting &= view.waiting
        stored.longest_grace = {s: each for s, each in stored.longest_grace.items() if s in view.suspects}
        stored.seen_stopped = stored.seen_stopped & view.suspects.keys() - look.restarted
        stored.restarted &= view.suspects.keys()

    def pass_ends(self, view, *, leading):
        self.conclude(view)
        self.forget_if_gone(view)
        look, view.current, stored = view.current, None, self.stored
        if not look.complete:
            view.orphan_since = {}
        if (
            look.disturbed
            or look.paused
            or look.keeps is None
            or not leading
            or look.started < self._world.now
        ):
            return
        stale = {serial: at for serial, at in stored.since.items() if serial in look.unwritten}
        stored.since = view.orphan_since | stale
        if not look.concluded:
            return
        written = look.listed.keys() - look.unwritten
        open_records = written & view.suspects.keys() - {each.vm.serial for each in self.deletions}
        stored.suspects |= {serial: view.suspects[serial] for serial in open_records}
        stored.waiting |= view.waiting & open_records
        self.policies.pass_wrote(view, look, open_records)
        stored.doubts_target = open_records if view.doubts_target else set()
        stored.seen_stopped |= look.stopped & open_records
        stored.restarted |= look.restarted & open_records
        stored.listed_in |= {
            s: (vm.scope, self.listings[vm.scope]) for s, vm in look.listed.items() if s in open_records
        }
        for serial in (look.accounted_for | look.restarted) & written:
            stored.quarantined_at.pop(serial, None)
            view.ended_approvals.add(look.approvals.get(serial))
        self._ended_approvals |= {look.approvals.get(serial) for serial in written} & view.ended_approvals

    def may_have_tripped(self):
        """Whether the breaker can have tripped at any time, however cautiously a collector counts."""
        count, _, limit = self._setup.limits
        return self.saw_no_machine or len(self.first_suspected) > min(count, limit)

    # Questions about one look

    def in_force(self, request, at):
        return request is not None and request.until - self.clock_error > at

    def kept(self, keeps, vm, at):
        return any(each.covers(vm) and self.in_force(each, at) for each in keeps)

    def approved(self, view, look, vm, *, surely=False):
        """Whether an approval may be in force, given the clocks' error; or whether it `surely` is."""
        approval = look.approvals.get(vm.serial)
        if approval is None or approval in view.ended_approvals or vm.serial in look.restarted:
            return False
        if surely:
            stored = vm.serial in look.stored_approvals
            return stored and not self.clock_error and look.ended - approval.given < DAY - 1
        used = min(look.began, self.stored.quarantined_at.get(vm.serial, math.inf))
        return used - approval.given < DAY + self.clock_error

    def hold(self, view, look, vm):
        """The guarantee that holds this VM back, and why; None if none does."""
        if in_doubt(vm, look.machines):
            return "held", "its Machine's provider ID cannot be read"
        node, approved = (look.nodes or {}).get(vm.id), self.approved(view, look, vm)
        if (
            node
            and look.ended - node.ready_until < HOUR - self.clock_error
            and not (node.cordoned and approved)
        ):
            return "held", "its Node is live"
        if approved:
            return None
        if vm.serial in look.restarted or vm.serial in self.stored.restarted:
            return "restarted", "somebody started it during its quarantine"
        networks, teams = {each.network for each in look.claimed}, {each.team for each in look.claimed}
        if (networks and vm.network not in networks) or (len(teams) == 1 and vm.team not in teams):
            return "lookalike", f"the claimed VMs have the networks {networks} and the teams {teams}"
        return None

    def excess(self, view, look, *, parts):
        """Why the breaker must hold a VM, or parts that have no VM; empty if it need not."""
        now, error, losses = self._world.now, self.clock_error, self._people.ledger_losses
        removed = {
            each.vm.serial: each.vm
            for each in (*self.deletions, *self.stops)
            if not each.approved
            and (each.by is view or each.ledger == losses)
            and now - each.at < HOUR - WINDOW - (0 if each.by is view else error)
        }
        alive = {
            serial: vm
            for serial, vm in look.suspects.items()
            if (vm.id not in self._had_node or now - self.first_suspected.get(serial, now) < DAY - error)
            and not (serial in look.approvals and serial in self.stored.quarantined_at)
        }
        suspects = alive | removed
        if len(suspects) < 2:
            return ""
        existing = alive | {serial: vm for serial, vm in look.listed.items() if not vm.foreign}
        for sort in (False, True)[: 1 + parts]:
            counted = {serial for serial, vm in suspects.items() if vm.parts == sort}
            total = len(counted | {serial for serial, vm in existing.items() if sort or not vm.parts})
            if len(counted & alive.keys() & look.listed.keys()) >= 2 and not look.machines:
                return f"the cluster has no Machine, and the suspects {sorted(alive)}"
            if too_many(self._setup, len(counted), total):
                return f"of {total} VMs {sorted(alive)} are suspects and {sorted(removed)} went this hour"
        return ""


def too_many(setup, suspects, total):
    count, percent, limit = setup.limits
    return suspects > limit or (suspects > count and suspects > total * percent / 100)
