"""What people ask of mcm, and what they do behind its back."""

import math
from datetime import timedelta

from mcm.guarded import guarded_name
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_VMS
from mcm.orphans.ledger import Ledger
from mcm.records import PREFIX, Key, Record, Status
from mcm.testing.scenery import Scenery
from mcm.text import format_time
from tests.simulation.facts import Approval, Keep, Pause
from tests.simulation.world import spell

WAITING = ("Pending", "AwaitingApproval", "Held", "Quarantined", "Deleting", "DeleteFailed")


class People:
    """Without a `cluster`, a request goes to the first cluster that lists the VM."""

    def __init__(self, world):
        self._world = world
        self.keeps, self.approvals = {}, {}
        """By cluster and serial."""
        self.pauses = {}
        self.once_kept = set()
        """The cluster and serial of each keep since the ledger was last lost."""
        self.restored = set()
        """The cluster and serial of each VM that anybody has asked to have restored."""
        self.awaiting_start = set()
        """Those of them whose keep has not been changed since."""
        self.switched = set()
        """The serials of the VMs that somebody has stopped or started."""
        self.ledger_lost_at, self.ledger_losses = -math.inf, 0
        self._read = (0, ())

    def records(self, cluster=None):
        """A cluster's OrphanVMs, by the VM's serial."""
        name = (cluster or self._world.clusters[0]).name
        return {
            int(each.spec.uid): each for each in self._all() if each.spec.uid and each.spec.cluster == name
        }

    def approve(self, vm, cluster=None):
        """As `mcm approve`, which refuses a VM that is kept or not waiting."""
        world, cluster = self._world, cluster or self._world.listing_it(vm)[0]
        record, keep = self.records(cluster).get(vm.serial), self.keeps.get((cluster, vm.serial))
        if record and record.status.state in WAITING and not (keep and keep.until > world.now):
            self._ask(record, approvedAt=format_time(world.clock.now()))
            self.approvals[cluster, vm.serial] = Approval(world.now)

    def keep(self, vm, seconds=None, cluster=None):
        world, cluster = self._world, cluster or self._world.listing_it(vm)[0]
        until = format_time(world.clock.now() + timedelta(seconds=seconds)) if seconds else None
        record = self.records(cluster).get(vm.serial) or self._ledger(cluster).create(
            Key("fake", vm.id, str(vm.serial)), spell(vm.id), Status(state="Kept", reason="Protected")
        )
        self._ask(record, keep=None if seconds else True, keepUntil=until, approvedAt=None)
        records = [each for each in self._all() if each.spec.vm_id == vm.id]
        # A record that was deleted in mid-deletion cannot say that the deletion has begun.
        unknown = world.now - self.ledger_lost_at <= 30
        keep = self.keeps[cluster, vm.serial] = Keep(
            cluster,
            vm,
            world.now + (seconds or math.inf),
            promised=not (unknown or any(each.status.state in ("Deleting", "Deleted") for each in records)),
            before_stop=not (unknown or any(each.notes.stop == "requested" for each in records)),
        )
        self.approvals.pop((cluster, vm.serial), None)
        self.awaiting_start.discard((cluster, vm.serial))
        self.once_kept.add((cluster, vm.serial))
        if not (record.spec.keep or record.spec.keep_until):
            world.announce(keep)

    def restore(self, vm, cluster=None):
        """As `mcm restore`: keep a quarantined VM, and ask for it to be started."""
        cluster = cluster or self._world.listing_it(vm)[0]
        record = self.records(cluster).get(vm.serial)
        if record and record.status.state == "Quarantined":
            self.keep(vm, cluster=cluster)
            patch = {"metadata": {"annotations": {f"{PREFIX}restore": format_time(self._world.clock.now())}}}
            self._world.cluster.patch(ORPHAN_VMS, record.metadata.name, patch, cluster.namespace)
            self.restored.add((cluster, vm.serial))
            self.awaiting_start.add((cluster, vm.serial))

    def withdraw(self, vm, cluster=None):
        """End a keep or an approval."""
        cluster = cluster or self._world.listing_it(vm)[0]
        if record := self.records(cluster).get(vm.serial):
            self._ask(record, keep=None, keepUntil=None, approvedAt=None)
            self.keeps.pop((cluster, vm.serial), None)
            self.awaiting_start.discard((cluster, vm.serial))
            self.approvals.pop((cluster, vm.serial), None)

    def pause(self, cluster, seconds=None):
        world = self._world
        until = format_time(world.clock.now() + timedelta(seconds=seconds)) if seconds else None
        self._write_pause(cluster, {"reason": world.new_name(), "until": until})
        self.pauses[cluster] = Pause(world.now + (seconds or math.inf))
        world.announce(cluster)

    def resume(self, cluster):
        if self.pauses.pop(cluster, None):
            self._write_pause(cluster, None)

    def _write_pause(self, cluster, pause):
        scenery = Scenery(self._world.cluster, self._world.clock, cluster.namespace)
        scenery.put(
            GUARDED_CLUSTERS, guarded_name(cluster.name), {"spec": {"cluster": cluster.name, "pause": pause}}
        )

    def switch(self, vm, *, on):
        """Stop or start a VM in the cloud's console."""
        self._world.unusual.add("restart")
        self.switched.add(vm.serial)
        return self._world.change(vm, running=on)

    def lose_ledger(self):
        for record in self._all():
            self._world.cluster.delete(ORPHAN_VMS, record.metadata.name, record.metadata.namespace)
        self.keeps, self.approvals, self.once_kept = {}, {}, set()
        self.ledger_lost_at = self._world.now
        self.ledger_losses += 1

    def leave_old_records(self, cluster, count=1000):
        """Add the records of VMs that no class has covered for a long time."""
        if len(self._all()) < count:
            for number in range(count):
                status = Status(state="Unreachable", reason="NoMachine", since="2025-12-01T00:00:00Z")
                self._ledger(cluster).create(Key("fake", f"old{number}", ""), spell(f"old{number}"), status)

    def _all(self):
        world = self._world
        if self._read[0] != world.changes["OrphanVM"]:
            self._read = (world.changes["OrphanVM"], world.cluster.list(ORPHAN_VMS, Record).items)
        return self._read[1]

    def _ledger(self, cluster):
        return Ledger(self._world.cluster, self._world.clock, cluster.name, cluster.namespace)

    def _ask(self, record, **spec):
        self._world.unusual.add("request")
        self._world.cluster.patch(ORPHAN_VMS, record.metadata.name, {"spec": spec}, record.metadata.namespace)
