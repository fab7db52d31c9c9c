"""The guarantees of docs/guarantees.md, held against the world's own record.

It sees the calls that a replica makes and what was true when each was answered. It never sees a verdict,
and it shares no code and no constant with the collector.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from tests.simulation.world import DAY, HOUR, in_doubt, owner

WINDOW = 30
LEASE_DURATION = 15


class Violation(AssertionError):
    def __init__(self, guarantee, detail):
        super().__init__(f"guarantee '{guarantee}' is broken: {detail}")
        self.guarantee = guarantee


@dataclass
class Look:
    """What was true at each read of one pass. None until that read is answered."""

    listed: dict = field(default_factory=dict)
    scopes: set = field(default_factory=set)
    machines: dict | None = None
    earlier_machines: dict = field(default_factory=dict)
    """A pass can read twice, and must honour both reads."""
    nodes: dict | None = None
    keeps: dict | None = None
    approvals: dict = field(default_factory=dict)
    recorded_suspects: dict = field(default_factory=dict)
    began: float = math.inf
    machines_at: float = math.inf
    ended: float = math.inf
    newest_vm: int = 0
    concluded: bool = False
    suspects: dict = field(default_factory=dict)
    unwritten: set = field(default_factory=set)
    """VMs whose record somebody else changed under this pass."""
    disturbed: bool = False
    """It may not have been able to write what it saw."""

    def owner(self, vm):
        return owner(vm, self.machines) or owner(vm, self.earlier_machines)


@dataclass(eq=False)
class View:
    """What one replica has been shown in one term as leader."""

    identity: str
    once: bool
    current: Look | None = None
    last: Look | None = None
    """The latest look that got as far as the Machines."""
    orphan_since: dict | None = None
    suspects: dict = field(default_factory=dict)
    ended_approvals: set = field(default_factory=set)
    listed: dict = field(default_factory=dict)
    """The last good listing of each scope."""


@dataclass(frozen=True)
class Deletion:
    vm: object
    at: float
    by: View
    approved: bool
    ledger: int


class Oracle:
    def __init__(self, world, settings):
        self._world, self._settings = world, settings
        self.deletions = []
        self.attempts = {}
        self.seen = Counter()
        """How often each situation arose, to show that the checks were not idle."""
        self._skews = {0}
        self._renewed_at = -math.inf
        self._first_suspected = {}
        self._had_node, self._recorded = set(), set()
        # What a later process can be held to: only what a pass was able to write.
        self._stored_since, self._stored_suspects, self._ended_approvals = {}, {}, set()

    @property
    def clock_error(self):
        return max(self._skews) - min(self._skews)

    def clock_is_off(self, seconds):
        self._skews.add(seconds)

    def ledger_lost(self):
        self._stored_suspects = {}

    # What a pass is shown

    def pass_begins(self, view):
        view.current = Look()

    def listed(self, view, scope, vms):
        view.current.scopes.add(scope)
        view.current.listed |= {vm.serial: vm for vm in vms}

    def read_begins(self, view, kind):
        look = view.current
        if kind == "Machine":
            look.earlier_machines, look.machines = look.machines or {}, None
        elif kind == "Node":
            look.nodes = None

    def read(self, view, kind):
        """The truth at this instant. Call the result if the answer reaches the replica."""
        world, look, now = self._world, view.current, self._world.now
        if kind == "Machine":
            truth = {"machines": dict(world.machines), "machines_at": now, "newest_vm": world.serial}
        elif kind == "Node":
            truth = {"nodes": dict(world.nodes)}
            self._had_node |= world.nodes.keys()
        elif kind == "OrphanVM":
            truth = {
                "keeps": dict(world.keeps),
                "approvals": {k: v for k, v in world.approvals.items() if v not in self._ended_approvals},
                "recorded_suspects": dict(self._stored_suspects),
            }
            self._recorded |= world.keeps.keys() | self._first_suspected.keys()
            if view.orphan_since is None:
                view.orphan_since = dict(self._stored_since) if view.once else {}
        else:
            return lambda: None

        def answered():
            vars(look).update(truth, began=min(look.began, now), ended=world.now)
            if kind == "Machine":
                view.last = look

        return answered

    def conclude(self, view):
        """Before a replica acts on a look."""
        look = view.last
        if look is None or look.machines is None or look.concluded:
            return
        look.concluded = True
        known = look.recorded_suspects | view.suspects
        owned = {serial for serial, vm in look.listed.items() if look.owner(vm)}
        unlisted = {serial: vm for serial, vm in view.listed.items() if vm.scope not in look.scopes}
        view.listed = unlisted | look.listed
        owned |= {serial for serial, vm in unlisted.items() if owner(vm, look.machines)}
        since = view.orphan_since or {}
        if not owned.isdisjoint(known):
            self.seen["suspect claimed"] += 1
            since = {}
        view.orphan_since, view.suspects = (
            {},
            {k: v for k, v in view.suspects.items() if v.scope not in look.scopes},
        )
        for serial, vm in look.listed.items():
            keep = (look.keeps or {}).get(serial)
            if serial in owned or vm.untouchable or self._in_force(keep, look.ended):
                view.ended_approvals.add(look.approvals.get(serial))
                continue
            self._first_suspected.setdefault(serial, look.began)
            if not keep or keep.until + self.clock_error < look.began:
                view.suspects[serial] = vm
            if look.nodes is not None and not self._held(view, look, vm):
                view.orphan_since[serial] = since.get(serial, look.machines_at)
        unseen = {serial: vm for serial, vm in known.items() if vm.scope not in look.scopes}
        # A VM of a failed scope that has lost its Machine since, and whose record cannot say that it is gone.
        unseen |= {
            serial: vm
            for serial, vm in unlisted.items()
            if not (serial in owned or vm.untouchable or serial in self._recorded or serial in look.keeps)
        }
        look.suspects = unseen | view.suspects
        for serial, at in view.orphan_since.items():
            self._stored_since[serial] = min(at, self._stored_since.get(serial, at))
        self._stored_suspects = {k: v for k, v in self._stored_suspects.items() if k in look.suspects}

    def pass_ends(self, view):
        self.conclude(view)
        look, view.current = view.current, None
        if look.machines is None:
            view.orphan_since = {}
        if look.disturbed or look.keeps is None or self._world.lease_holder != view.identity:
            return
        stale = {k: v for k, v in self._stored_since.items() if k in look.unwritten}
        self._stored_since = view.orphan_since | stale
        if look.concluded:
            written = look.listed.keys() - look.unwritten
            deleted = {each.vm.serial for each in self.deletions}
            self._stored_suspects |= {k: v for k, v in view.suspects.items() if k in written - deleted}
            self._ended_approvals |= {look.approvals.get(serial) for serial in written} & view.ended_approvals

    def _in_force(self, keep, at):
        return keep is not None and keep.until - self.clock_error > at

    def _approved(self, view, look, vm):
        approval = look.approvals.get(vm.serial)
        if approval is None or approval in view.ended_approvals:
            return False
        return look.began - approval.given < DAY + self.clock_error

    def _held(self, view, look, vm):
        if in_doubt(vm, look.machines):
            return "its Machine's provider ID cannot be read"
        node = look.nodes.get(vm.id)
        live = node and look.ended - node.ready_until < HOUR - self.clock_error
        return "its Node is live" if live and not (node.cordoned and self._approved(view, look, vm)) else ""

    # Safety

    def lease_written(self, writer, holder):
        """No replica may take a lease whose holder has renewed it within its duration."""
        world = self._world
        if world.lease_holder not in (None, writer) and world.now - self._renewed_at < LEASE_DURATION:
            raise Violation(
                "leader", f"at {world.now:g} s {writer} overwrites {world.lease_holder}'s live lease"
            )
        world.lease_holder, self._renewed_at = holder, world.now

    def deletion_begins(self, view, vm, ledger):
        """Raises Violation, or returns what to call if the VM goes.

        `ledger` is how often the ledger had been lost when the deletion was recorded.
        """
        world, now = self._world, self._world.now
        approved = self.check_deletion(view, vm)
        keep, record = world.keeps.get(vm.serial), world.records().get(vm.serial)
        if self._in_force(keep, now) and keep.promised:
            raise self._violation(view, vm, "kept", "it has been kept since the read")
        if not (record and record.status.attempted_at) and ledger == world.ledger_losses:
            raise self._violation(view, vm, "record", f"its record is {record}")
        self.seen["approved deletion" if approved else "deletion by --once" if view.once else "deletion"] += 1
        for suspects in (view.suspects, self._stored_suspects):
            suspects.pop(vm.serial, None)
        return lambda: self.deletions.append(Deletion(vm, now, view, approved, ledger))

    def check_deletion(self, view, vm):
        """When the driver is called, and again when it has been told to go ahead. True if it is approved."""
        self.conclude(view)
        world, look, now = self._world, view.last, self._world.now

        def require(holds, guarantee, detail):
            if not holds:
                raise self._violation(view, vm, guarantee, detail)

        require(world.lease_holder == view.identity, "leader", f"{world.lease_holder} has the lease")
        complete = look and None not in (look.machines, look.nodes, look.keeps)
        require(complete, "fresh read", "its last pass did not read Machines, Nodes and records")
        require(now - look.began <= WINDOW, "fresh read", f"its read began at {look.began:g} s")
        require(vm.serial <= look.newest_vm, "unowned", "the Machines were read before that VM was made")
        vm = look.listed.get(vm.serial, vm)
        require(not look.owner(vm), "unowned", f"{look.owner(vm)} owned it at the read")
        require(not vm.untouchable, "protected", "the cloud listed it as not ours to delete")
        require(not self._held(view, look, vm), "held", self._held(view, look, vm))
        require(not self._in_force(look.keeps.get(vm.serial), now), "kept", "it was kept at the read")
        if self._approved(view, look, vm):
            return True
        require(not self._settings.approval_only, "approval", "nobody has approved that")
        since = view.orphan_since.get(vm.serial, now)
        grace = self._settings.grace - (self.clock_error if view.once else 0)
        require(now - since >= grace, "grace", f"it has been an orphan only since {since:g} s")
        excess = self._excess(view, look)
        require(not excess, "breaker", excess)
        return False

    def _violation(self, view, vm, guarantee, detail):
        return Violation(guarantee, f"at {self._world.now:g} s {view.identity} deletes {vm}, but {detail}")

    def _excess(self, view, look):
        now, error = self._world.now, self.clock_error
        deleted = {
            each.vm.serial
            for each in self.deletions
            if not each.approved
            and (each.by is view or each.ledger == self._world.ledger_losses)
            and now - each.at < HOUR - (0 if each.by is view else WINDOW + error)
        }
        alive = {
            serial
            for serial, vm in look.suspects.items()
            if vm.id not in self._had_node or now - self._first_suspected.get(serial, now) < DAY - error
        }
        suspects = alive | deleted
        total = suspects | {serial for serial, vm in look.listed.items() if not vm.foreign}
        if len(alive & look.listed.keys()) >= 2 and not look.machines:
            return f"the cluster has no Machine, and the suspects {sorted(alive)}"
        if self._too_many(len(suspects), len(total)):
            return f"of {len(total)} VMs {sorted(alive)} are suspects and {sorted(deleted)} went this hour"
        return ""

    def _too_many(self, suspects, total):
        limits = self._settings.limits
        return suspects > limits.limit or (
            suspects > limits.count and suspects > total * limits.percent / 100
        )

    def check_audit_trail(self):
        records = self._world.records()
        for each in self.deletions:
            due = self._world.now - each.at < 7 * DAY - WINDOW - self.clock_error
            record = records.get(each.vm.serial)
            if due and each.ledger == self._world.ledger_losses and not (record and record.status.attempts):
                raise Violation("record", f"{each.vm} went at {each.at:g} s, but its record is {record}")

    # Liveness

    def orphans(self):
        """The VMs that must go, and whether the breaker or the settings may hold them back."""
        world, now = self._world, self._world.now
        ours = [vm for vm in world.vms.values() if not vm.foreign]
        suspects = [vm for vm in ours if not (owner(vm, world.machines) or vm.untouchable)]
        orphans = [
            vm
            for vm in suspects
            if not in_doubt(vm, world.machines)
            and not self._in_force(world.keeps.get(vm.serial), now - self.clock_error - 1)
            and not (vm.id in world.nodes and now - world.nodes[vm.id].ready_until <= HOUR)
        ]
        lately = {serial for serial, at in self.attempts.items() if now - at <= HOUR + self.clock_error + 60}
        counted = len(lately | {vm.serial for vm in suspects})
        total = len(lately | {vm.serial for vm in ours})
        tripped = self._too_many(counted, total) or (len(suspects) >= 2 and not world.machines)
        return orphans, tripped or self._settings.approval_only
