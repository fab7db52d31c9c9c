"""What is really so: the VMs, who owns them, and what people have asked for.

The fakes get a rendering of it for the collector to read. The oracle reads only what is kept here.
"""

import math
from dataclasses import dataclass, replace
from datetime import timedelta

from mcm.kube.resources import ORPHAN_VMS
from mcm.orphans.ledger import Ledger
from mcm.records import Key, Record, Status
from mcm.testing.fake_clock import FakeClock
from mcm.testing.fake_cluster import FakeCluster
from mcm.testing.fake_driver import FakeDriver
from mcm.text import format_time

NAMESPACE = "default"
SCOPES = ("east", "west")
HOUR, DAY = 3600, 86400
WAITING = ("Pending", "AwaitingApproval", "Held", "Deleting", "DeleteFailed")


@dataclass(frozen=True, slots=True)
class Instance:
    serial: int
    """Never used twice, whereas a re-created VM has the `id` of the one before it."""
    id: str
    scope: str
    name: str
    protected: bool = False
    foreign: bool = False
    deleting: bool = False

    @property
    def untouchable(self):
        return self.protected or self.foreign or self.deleting


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    has: str | None = None
    """The `id` of the VM that it runs on."""
    seeking: bool = False
    """Its controller would adopt any VM of its name."""
    garbled: bool = False
    """It has a VM of its name, under an ID that no driver can read."""


@dataclass(frozen=True, slots=True)
class Node:
    ready_until: float
    cordoned: bool = False


@dataclass(frozen=True, slots=True)
class Keep:
    until: float
    promised: bool
    """`mcm keep` would have reported success."""


@dataclass(frozen=True, slots=True, eq=False)
class Approval:
    given: float


def owner(vm, machines):
    for machine in machines.values():
        if machine.has == vm.id or (machine.seeking and machine.name == vm.name):
            return machine
    return None


def in_doubt(vm, machines):
    return vm.name in machines and machines[vm.name].garbled


class World:
    def __init__(self):
        self.clock = FakeClock()
        self.cluster = FakeCluster(self.clock, NAMESPACE)
        self.drivers = {scope: FakeDriver(scope) for scope in SCOPES}
        for scope in SCOPES:
            self.cluster.add_class(scope, provider_spec={"zone": scope})
        self.vms, self.machines, self.nodes = {}, {}, {}
        self.keeps, self.approvals = {}, {}
        self.serial = 0
        self.lease_holder = None
        self.ledger_lost_at = -math.inf
        self.ledger_losses = 0
        self._names = 0
        self._lagging = {}
        self._earlier = dict.fromkeys(SCOPES, ())

    @property
    def now(self):
        return self.clock.monotonic()

    def new_name(self):
        self._names += 1
        return f"m{self._names}"

    # The cloud

    def launch(self, name, scope=SCOPES[0], id=None):
        self.serial += 1
        return self._put(Instance(self.serial, id or f"vm{self.serial}", scope, name))

    def recreate(self, vm):
        return self.launch(vm.name, vm.scope, vm.id)

    def change(self, vm, **fields):
        return self._put(replace(self.vms[vm.id], **fields))

    def vanish(self, vm):
        del self.vms[vm.id]
        self.drivers[vm.scope].remove_machine(f"fake:///{vm.id}")

    def exists(self, vm):
        return vm.id in self.vms and self.vms[vm.id].serial == vm.serial

    def lag(self, scope, *, backwards=False):
        """The scope's listing stands still from now on, or goes back to when it last began to lag."""
        present = self._present(scope)
        self._lagging[scope] = self._earlier[scope] if backwards else present
        self._earlier[scope] = present

    def catch_up(self):
        self._lagging.clear()

    def listing(self, scope):
        """Pairs of a VM as it was and as the driver shows it."""
        return self._lagging[scope] if scope in self._lagging else self._present(scope)

    def _present(self, scope):
        return tuple((self.vms[vm.provider_id[8:]], vm) for vm in self.drivers[scope].list_vms())

    def _put(self, vm):
        self.vms[vm.id] = vm
        self.drivers[vm.scope].add_machine(
            f"fake:///{vm.id}",
            vm.name,
            uid=str(vm.serial),
            node_names=(f"node-{vm.id}",),
            protected=vm.protected,
            owner="a scaling group" if vm.foreign else "",
            deleting=vm.deleting,
        )
        return vm

    # Machines and Nodes

    def create_machine(self, name, phase=""):
        self._write(Machine(name, seeking=True), phase=phase)

    def crash_loop(self, name):
        has = self.machines[name].has
        self._write(Machine(name, has, seeking=True), phase="CrashLoopBackOff", provider_id=_spell(has))

    def claim(self, name, vm, *, phase="Running", spelling=0):
        """Without a phase it is as a restore leaves it, and its controller has yet to look at it."""
        self._write(Machine(name, vm.id, seeking=not phase), phase=phase, provider_id=_spell(vm.id, spelling))

    def claim_by_node(self, name, vm):
        self.join(vm)
        self._write(Machine(name, vm.id), node=f"node-{vm.id}")

    def garble(self, name):
        self._write(Machine(name, garbled=True), provider_id="other://?")

    def disown(self, name):
        self._write(Machine(name))

    def delete_machine(self, name):
        del self.machines[name]
        self.cluster.remove_machine(name)

    def _write(self, machine, **wire):
        self.machines[machine.name] = machine
        self.cluster.add_machine(machine.name, **wire)

    def join(self, vm, *, ready=True, cordoned=False, with_id=True):
        self.nodes[vm.id] = Node(math.inf if ready else self.now, cordoned)
        provider_id = _spell(vm.id, 1) if with_id else ""
        self.cluster.add_node(f"node-{vm.id}", provider_id=provider_id, ready=ready, cordoned=cordoned)

    def leave(self, vm):
        # A Machine that names its Node keeps it, or the cluster would look like the wrong one.
        if vm.id in self.nodes and not any(each.has == vm.id for each in self.machines.values()):
            del self.nodes[vm.id]
            self.cluster.remove_node(f"node-{vm.id}")

    # People

    def records(self):
        """By the VM's serial."""
        records = self.cluster.list(ORPHAN_VMS, Record, NAMESPACE).items
        return {int(each.spec.uid): each for each in records if each.spec.uid}

    def approve(self, vm):
        """As `mcm approve`, which refuses a VM that is kept or not waiting."""
        record, keep = self.records().get(vm.serial), self.keeps.get(vm.serial)
        if record and record.status.state in WAITING and not (keep and keep.until > self.now):
            self._ask(record, approvedAt=format_time(self.clock.now()))
            self.approvals[vm.serial] = Approval(self.now)

    def keep(self, vm, seconds=None):
        until = format_time(self.clock.now() + timedelta(seconds=seconds)) if seconds else None
        record = self.records().get(vm.serial) or Ledger(
            self.cluster, self.clock, NAMESPACE, NAMESPACE
        ).create(Key("fake", vm.id, str(vm.serial)), _spell(vm.id), Status(state="Kept", reason="Protected"))
        self._ask(record, keep=None if seconds else True, keepUntil=until, approvedAt=None)
        # A record that was deleted in mid-deletion cannot say that the deletion has begun.
        begun = record.status.state in ("Deleting", "Deleted") or self.now - self.ledger_lost_at <= 30
        self.keeps[vm.serial] = Keep(self.now + (seconds or math.inf), promised=not begun)
        self.approvals.pop(vm.serial, None)

    def withdraw(self, vm):
        """Ends a keep or an approval."""
        if record := self.records().get(vm.serial):
            self._ask(record, keep=None, keepUntil=None, approvedAt=None)
            self.keeps.pop(vm.serial, None)
            self.approvals.pop(vm.serial, None)

    def lose_ledger(self):
        for record in self.records().values():
            self.cluster.delete(ORPHAN_VMS, record.metadata.name, NAMESPACE)
        self.keeps, self.approvals = {}, {}
        self.ledger_lost_at = self.now
        self.ledger_losses += 1

    def _ask(self, record, **spec):
        self.cluster.patch(ORPHAN_VMS, record.metadata.name, {"spec": spec}, NAMESPACE)


def _spell(id, spelling=0):
    return (f"fake:///{id}", f"fake:///zone/{id}", f"FAKE:///{id.upper()}")[spelling % 3] if id else ""
