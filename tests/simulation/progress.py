"""The guarantees that say what must happen once the faults have stopped."""

from tests.simulation.evidence import too_many
from tests.simulation.facts import HOUR, may_be_in_doubt, owner


class Progress:
    def __init__(self, world, people, oracle, setup):
        self._world, self._people, self._oracle, self._setup = world, people, oracle, setup

    def orphans(self):
        """The VMs that must go, at the latest when a person approves."""
        world, now = self._world, self._world.now
        return [
            vm
            for vm in world.unowned()
            if not (vm.untouchable or may_be_in_doubt(vm, world.machines.values()) or self._kept(vm))
            and not (vm.id in world.nodes and now - world.nodes[vm.id].ready_until <= HOUR)
        ]

    def owed_a_start(self):
        """The VMs that mcm stopped last, and that a Machine has claimed or a person has restored since."""
        world, people = self._world, self._people
        last = {each.vm.serial: each for each in sorted(self._oracle.stops, key=lambda each: each.at)}
        return [
            vm
            for vm in world.vms.values()
            if (stop := last.get(vm.serial))
            and stop.ledger == people.ledger_losses
            and (vm.serial, stop.at) not in self._oracle.of[stop.by.cluster].stops_listed_late
            and not (vm.running or vm.deleting or vm.serial in people.switched)
            and (owner(vm, world.machines.values()) or (stop.by.cluster, vm.serial) in people.awaiting_start)
        ]

    def may_need_approval(self, vm):
        return any(self._may_hold(cluster, vm) for cluster in self._world.listing_it(vm))

    def _kept(self, vm):
        return any(
            (each.covers(vm) or (vm.parts and vm.name in (each.vm.name, self._recorded_name(each))))
            and each.until >= self._world.now - 1
            for each in self._people.keeps.values()
        )

    def _recorded_name(self, keep):
        """A keep covers the parts that have the name which its VM had last."""
        record = self._people.records(keep.cluster).get(keep.vm.serial)
        return record and record.status.machine

    def _may_hold(self, cluster, vm):
        world, unusual = self._world, self._world.unusual
        ours = [each for each in world.vms.values() if each.scope in cluster.scopes]
        used = {each.has for each in world.machines.values()}
        return (
            self._setup.needs_approval(cluster)
            or self._breaker_may_trip(cluster, [each for each in ours if not each.foreign], parts=vm.parts)
            or self._oracle.of[cluster].may_have_tripped()
            or self._oracle.seen["breaker tripped"]
            or self._oracle.seen["target in doubt"]
            or ("restart" in unusual and self._people.policies.longest_quarantine > 0)
            or self._people.policies.may_have_held
            or ("request" in unusual and self._setup.fleet == "twins")
            or "loss" in unusual
            or (self._people.ledger_losses and "request" in unusual)
            or self._people.lost
            or "lookalike" in unusual
            # With no claimed VM to compare it with, a lookalike's hold does not lift.
            or not any(each.id in used for each in ours)
        )

    def _breaker_may_trip(self, cluster, ours, *, parts):
        world, oracle = self._world, self._oracle
        machines = world.machines.values()
        suspects = {vm.serial for vm in ours if not (owner(vm, machines) or vm.untouchable)}
        lately = {
            serial
            for (home, serial), attempt in oracle.attempts.items()
            if home is cluster and world.now - attempt.at <= HOUR + oracle.clock_error + 60
        }
        if len(suspects) >= 2 and not any(each.home is cluster for each in machines):
            return True
        counted, existing = suspects | lately, {vm.serial for vm in ours}
        return too_many(self._setup, len(counted - world.parts), len((existing | lately) - world.parts)) or (
            parts
            and too_many(self._setup, len(counted & world.parts), len(existing | (lately & world.parts)))
        )
