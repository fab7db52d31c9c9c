"""What people ask of mcm, and what they do behind its back."""

import contextlib
import math
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

from mcm.api.guarded_cluster import guarded_name
from mcm.api.orphan_vm import Key, OrphanVM, OrphanVMStatus
from mcm.cloud.plugins import Plugins
from mcm.commands.requests.approvals import approve, select
from mcm.commands.requests.keeps import keep, restore
from mcm.commands.requests.lookup import RecordFinder
from mcm.commands.requests.requester import Requester
from mcm.commands.status.overview import Overview
from mcm.controllers.orphans.recording.store import OrphanVMStore
from mcm.errors import Failure
from mcm.kube.resources import GUARDED_CLUSTERS, ORPHAN_VMS
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing.loop import FixedDrivers
from mcm.testing.manual_runner import ManualRunner
from mcm.testing.scenery import Scenery
from mcm.text import format_time
from tests.simulation.facts import CAPI, Approval, Keep, Pause
from tests.simulation.policies import Policies
from tests.simulation.world import spell


class People:
    """Without a `cluster`, a request goes to the first cluster that lists the VM."""

    def __init__(self, world, setup):
        self._world = world
        self.keeps, self.approvals = {}, {}
        """By cluster and serial."""
        self.pauses = {}
        self.policies = Policies(world, setup)
        self.once_kept = set()
        """The cluster and serial of each keep since the ledger was last lost."""
        self.restored = set()
        """The cluster and serial of each VM that anybody has asked to have restored."""
        self.awaiting_start = set()
        """Those of them whose keep has not been changed since."""
        self.switched = set()
        """The serials of the VMs that somebody has stopped or started."""
        self.ledger_lost_at, self.ledger_losses = -math.inf, 0
        self.lost = []
        """The keeps and pauses that went with their objects, and that nobody had ended."""
        self.backup = None
        self._read = (0, ())

    def records(self, cluster=None):
        """A cluster's OrphanVMs, by the VM's serial."""
        name = (cluster or self._world.clusters[0]).name
        return {
            int(each.spec.uid): each for each in self._all() if each.spec.uid and each.spec.cluster == name
        }

    def approve(self, vm, cluster=None):
        """`mcm approve`, with the name of the VM's record."""
        world, cluster = self._world, cluster or self._world.listing_it(vm)[0]
        if record := self.records(cluster).get(vm.serial):
            requester, finder = self._connect(cluster)
            overview = Overview(requester.connection)
            with contextlib.suppress(Failure):
                (chosen,) = select(finder, overview, [record.metadata.name], world.clock.now()).records
                approve(requester, overview, chosen)
                self.approvals[cluster, vm.serial] = Approval(world.now)

    def keep(self, vm, seconds=None, cluster=None):
        """`mcm keep`, with the VM's provider ID."""
        self._keep(
            vm, seconds, cluster, lambda requester, finder: keep(requester, finder, spell(vm.id), seconds)
        )

    def restore(self, vm, cluster=None):
        """`mcm restore`, which starts the VM itself if no controller is running."""
        world, cluster = self._world, cluster or self._world.listing_it(vm)[0]

        def command(requester, finder):
            return restore(requester, finder, Overview(requester.connection), spell(vm.id))

        started = len(world.drivers[vm.scope].started)
        self.restored.add((cluster, vm.serial))
        if self._keep(vm, None, cluster, command):
            self.awaiting_start.add((cluster, vm.serial))
        if len(world.drivers[vm.scope].started) > started:
            self.switch(vm, on=True)

    def _keep(self, vm, seconds, cluster, command):
        """Run a command that keeps a VM, and return whether it reported success."""
        world, cluster = self._world, cluster or self._world.listing_it(vm)[0]
        before = self.records(cluster)
        try:
            command(*self._connect(cluster))
            succeeded = True
        except Failure:
            succeeded = False
        # A record that was deleted in mid-deletion cannot say that the deletion has begun.
        promised = succeeded and world.now - self.ledger_lost_at > 30
        stopping = any(each.spec.vm_id == vm.id and each.status.stop == "requested" for each in self._all())
        # It may have marked the record of an earlier VM of this ID too, or have marked it and then failed.
        written = {
            serial: each for serial, each in self.records(cluster).items() if each != before.get(serial)
        }
        meant = {vm.serial} if succeeded and cluster in world.present else set()  # or it cannot list
        for serial in written.keys() | meant:
            until = math.ceil(world.now + seconds) if seconds else math.inf
            news = Keep(cluster, replace(vm, serial=serial), until, promised, promised and not stopping)
            self.keeps[cluster, serial] = news
            self.once_kept.add((cluster, serial))
            self.approvals.pop((cluster, serial), None)
            old = before.get(serial)
            if serial in written and not (old and (old.spec.keep or old.spec.keep_until)):
                world.news[written[serial].metadata.resource_version] = news
        if seconds:
            self.awaiting_start.discard((cluster, vm.serial))
        return succeeded

    def _connect(self, cluster):
        """A person's own way to the API server and the cloud. No fault hits it."""
        world = self._world
        world.unusual.add("request")
        connection = Connection(
            ConnectionOptions(namespace=cluster.namespace),
            control=world.cluster,
            target_of=lambda _: None,
            clock=world.clock,
            plugins=self._plugins,
            runner=ManualRunner(world.clock),
        )
        return Requester(connection=connection, user="somebody"), RecordFinder(connection)

    @cached_property
    def _plugins(self):
        drivers = self._world.drivers
        return Plugins({"fixed": FixedDrivers(drivers | {"web": drivers[CAPI.scopes[0]]})})

    def withdraw(self, vm, cluster=None):
        """End a keep or an approval by editing the record, as with kubectl."""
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
        self.lost = [each for each in self.lost if not isinstance(each, Pause)]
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
        self.lost += self.keeps.values()
        self.keeps, self.approvals, self.once_kept = {}, {}, set()
        self.ledger_lost_at = self._world.now
        self.ledger_losses += 1

    def back_up(self):
        self.backup = self._world.cluster.list(ORPHAN_VMS, dict).items, dict(self.keeps)

    def restore_backup(self):
        """Create the saved records without their status, as a backup tool does once they are lost."""
        records, keeps = self.backup
        for each in records:
            metadata = {name: each["metadata"][name] for name in ("name", "labels")}
            body = {"metadata": metadata, "spec": each["spec"]}
            self._world.cluster.create(ORPHAN_VMS, body, each["metadata"]["namespace"])
        self.keeps = {key: replace(each, promised=False, before_stop=False) for key, each in keeps.items()}
        self.once_kept = set(self.keeps)
        self._world.unusual.add("loss")

    def lose_pause(self, cluster):
        self._world.cluster.delete(GUARDED_CLUSTERS, guarded_name(cluster.name), cluster.namespace)
        self.lost.append(self.pauses.pop(cluster))

    def leave_old_records(self, cluster, count=1000):
        """Add the records of VMs that no class has covered for a long time."""
        if len(self._all()) < count:
            for number in range(count):
                status = OrphanVMStatus(state="Unreachable", reason="NoMachine", since="2025-12-01T00:00:00Z")
                self._ledger(cluster).create(Key("fake", f"old{number}", ""), spell(f"old{number}"), status)

    def _all(self):
        world = self._world
        if self._read[0] != world.changes["OrphanVM"]:
            self._read = (world.changes["OrphanVM"], world.cluster.list(ORPHAN_VMS, OrphanVM).items)
        return self._read[1]

    def _ledger(self, cluster):
        return OrphanVMStore(self._world.cluster, self._world.clock, cluster.name, cluster.namespace)

    def _ask(self, record, **spec):
        self._world.unusual.add("request")
        self._world.cluster.patch(ORPHAN_VMS, record.metadata.name, {"spec": spec}, record.metadata.namespace)
