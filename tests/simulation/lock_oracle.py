"""The guarantees of the controller `vm-locks`, and the second collector that its locks must hold against."""

from mcm.driver import Lock
from tests.simulation.evidence import WINDOW
from tests.simulation.facts import GARDENER, Keep, Machine, Violation, may_be_in_doubt, owner
from tests.simulation.world import spell


class LockOracle:
    def __init__(self, world, people, oracle, setup):
        self._world, self._people, self._oracle, self._setup = world, people, oracle, setup
        self._locked_while_claimed = set()
        self._locked_by_people = {}
        self._maybe_ours = set()
        """The serials of the VMs that some listing of locks did not show with a person's lock."""

    def lock_of(self, vm):
        return self._world.drivers[vm.scope].lock_of(spell(vm.id)) if self._world.exists(vm) else None

    def is_locked(self, vm):
        return self.lock_of(vm) is Lock.OURS

    def shown(self, vm, lock):
        """`lock` is None if the listing failed."""
        if lock is not Lock.FOREIGN:
            self._maybe_ours.add(vm.serial)

    def locked(self, vm):
        self._oracle.seen["lock"] += 1
        if self._setup.locks == "all" and owner(vm, self._world.machines.values()):
            self._locked_while_claimed.add(vm.serial)

    def lift_by_hand(self, vm):
        if self.is_locked(vm):
            self._world.drivers[vm.scope].set_lock(spell(vm.id), Lock.INCOMPLETE)
            self.lifted(vm)

    def lifted(self, vm):
        self._locked_while_claimed.discard(vm.serial)

    def lock_by_hand(self, vm):
        if self.lock_of(vm) is Lock.NONE:
            self._world.drivers[vm.scope].set_lock(spell(vm.id), Lock.FOREIGN)
            self._locked_by_people[vm.serial] = vm
            self._oracle.seen["person's lock"] += 1

    def end_peoples_locks(self):
        """People lift their locks, which must all be there still."""
        for vm in filter(self._world.exists, self._locked_by_people.values()):
            if self.lock_of(vm) is not Lock.FOREIGN:
                raise Violation("person's lock", f"at {self._world.now:g} s {vm} has lost a person's lock")
            self._world.drivers[vm.scope].set_lock(spell(vm.id), Lock.NONE)

    def check_unlock(self, view, vm):
        """Some read of the last 30 s must justify it. Each unlock rests on the read that ordered it."""
        world, now = self._world, self._world.now
        if self.lock_of(vm) is Lock.FOREIGN and vm.serial not in self._maybe_ours:
            raise Violation("person's lock", f"at {now:g} s {view.identity} sets out to unlock {vm}")
        self._oracle.seen["unlock by --once"] += view.once
        recent = [look for look in view.earlier if now - look.began <= WINDOW]
        objections = [self._objection(view, look, vm) for look in recent] or [
            ("fresh read", "it has read nothing")
        ]
        if world.lease_holder != view.identity:
            objections = [("leader", f"{world.lease_holder} has the lease")]
        elif view.collector and view.collector.down_since is not None:
            objections = [("outage", "the last probe of an API server failed")]
        if all(objections):
            guarantee, detail = objections[-1]
            raise Violation(guarantee, f"at {now:g} s {view.identity} unlocks {vm}, but {detail}")

    def _objection(self, view, look, vm):
        evidence, now = self._oracle.of[view.cluster], self._world.now
        if not (look.complete and look.pause_read):
            return "fresh read", "it did not read the Machines, the keeps and the pause"
        if evidence.in_force(look.pause, now):
            return "paused", "a person had paused the cluster at the read"
        rules = evidence.policies.read_by(look)
        if rules is None or evidence.policies.pauses(rules, now):
            return "paused", "a policy had paused the cluster at the read, or it did not learn that"
        keeps = [each for each in look.keeps if each.cluster is view.cluster or not view.keeps_hidden]
        if evidence.kept(keeps, vm, now):
            return "kept", "it was kept at the read"
        for news in look.news:
            if (
                isinstance(news, str)
                or news is view.cluster
                or (isinstance(news, Keep) and evidence.kept([news], vm, now))
            ):
                return "called off", f"since the read it was told of {news}"
        if self._setup.locks == "kept" and (view.cluster, vm.serial) in look.once_kept:
            return None
        # Gardener deletes by name when a Machine has no provider ID.
        if not any(
            each.terminating and (each.has == vm.id or each.name == vm.name) for each in look.machines
        ):
            return "unlock", "no Machine of it was being deleted at the read, and no keep had ended"
        unread = [each for each in look.unread if each.home.api not in look.covered]
        if claim := owner(vm, [each for each in look.claims + unread if not each.terminating]):
            return "unlock", f"{claim} owned it too at the read"
        if claim := owner(
            vm, [each for each in look.news if isinstance(each, Machine) and not each.terminating]
        ):
            return "called off", f"since the read it was told of {claim}"
        return None

    # Gardener's own machine controller

    def collect_at_once(self):
        """Its collector deletes every unclaimed VM that the cloud lets it: no grace, no breaker, no keeps."""
        world = self._world
        for vm in world.unowned():
            if vm.foreign or world.listing_it(vm)[0].api != GARDENER:
                continue
            if not self._delete(vm):
                self._oracle.seen["other collector refused"] += 1
            elif vm.serial in self._locked_while_claimed and not self._may_be_released(vm):
                raise Violation("locked", f"at {world.now:g} s another collector gets {vm}")

    def _may_be_released(self, vm):
        names = {name for serial, name in self._world.vm_names if serial == vm.serial}
        return any(each.has == vm.id or each.name in names for each in self._world.ever_terminating)

    def finish_deletions(self):
        """It deletes each terminating Machine's VM, and then the Machine."""
        world = self._world
        for machine in [each for each in world.machines.values() if each.terminating]:
            if machine.has not in world.vms or self._delete(world.vms[machine.has]):
                world.delete_machine(machine.name)

    def _delete(self, vm):
        deleted = self._world.drivers[vm.scope].try_delete(spell(vm.id))
        if deleted:
            self._world.vanish(vm)
        return deleted

    # Once the faults have stopped

    def to_be_locked(self):
        world, wanted = self._world, []
        for vm in world.vms.values():
            homes = [each for each in world.listing_it(vm) if each.api == GARDENER]
            machines = [each for each in world.machines.values() if each.has == vm.id or each.name == vm.name]
            claimed = (
                self._setup.locks == "all"
                and not vm.parts
                and owner(vm, [m for m in machines if m.home in homes and not m.by_node])
            )
            kept = any(
                (keep := self._people.keeps.get((home, vm.serial))) and keep.until > world.now + 3600
                for home in homes
            )
            # A lock that no listing showed can be lifted unseen. Only the drift check finds that.
            lockable = not vm.deleting and vm.serial not in self._locked_by_people
            if (claimed or kept) and lockable and not any(each.terminating for each in machines):
                wanted.append(vm)
        return wanted

    def to_be_unlocked(self):
        world = self._world
        live = [each for each in world.machines.values() if not each.terminating]
        return [
            vm
            for machine in world.machines.values()
            if machine.terminating
            and not machine.by_node
            and (vm := world.vms.get(machine.has))
            and machine.home in world.listing_it(vm)
            and not (owner(vm, live) or may_be_in_doubt(vm, live))
            and not any(
                each.covers(vm) and each.until >= world.now - 1 for each in self._people.keeps.values()
            )
        ]
