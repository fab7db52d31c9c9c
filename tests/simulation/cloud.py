"""A collector's way to the cloud. Like the API servers' calls, each of these passes `simulation.reach`."""

from mcm.driver import Location, Lock, RefusedError, UnavailableError, hookimpl
from tests.simulation.facts import CAPI


class Plugin:
    def __init__(self, simulation):
        self._simulation = simulation

    @hookimpl
    def mcm_driver(self, machine_class):
        return _Driver(self._simulation, machine_class.name)

    @hookimpl
    def mcm_cluster_api_driver(self):
        return _Driver(self._simulation, CAPI.scopes[0])


class _Driver:
    def __init__(self, simulation, scope):
        self._simulation, self.scope = simulation, scope
        self._world, self._oracle = simulation.world, simulation.oracle
        self._fake = self._world.drivers[scope]
        self.location = Location(account="shared", cluster=scope)

    def vm_id(self, provider_id):
        return self._fake.vm_id(provider_id)

    def list_vms(self):
        view = self._simulation.reader()
        self._reach(f"list {self.scope}")
        listing = self._world.listing(self.scope)
        yield from listing[: len(listing) // 2]
        self._reach(f"list {self.scope} done")  # a failure here is that of the second page
        yield from listing[len(listing) // 2 :]
        if view:
            self._oracle.of[view.cluster].listed(view, self.scope, [each.original for each in listing])

    def delete_vm(self, shown):
        vm, took_effect = self._remove(shown, "deletes", "delete VM", self._fake.delete_vm)
        if self._world.exists(vm):
            self._world.vanish(vm)
            took_effect()
        self._reach("delete VM done")

    def stop_vm(self, shown):
        vm, took_effect = self._remove(shown, "stops", "stop VM", self._fake.stop_vm)
        if self._world.runs(vm):
            self._world.change(vm, running=False)
            took_effect()
        self._reach("stop VM done")

    def start_vm(self, shown):
        simulation, vm = self._simulation, shown.original
        simulation.reach("")
        with simulation.own_code():
            self._oracle.check_start(simulation.thread.view, vm)
        self._reach("start VM")
        self._call(self._fake.start_vm, shown)
        self._world.change(vm, running=True)
        self._reach("start VM done")

    def list_locks(self, vms):
        shown = dict.fromkeys(each.provider_id for each in vms)
        try:
            self._reach("list locks")
            return (shown := self._fake.list_locks(vms))
        finally:
            for each in vms:
                self._simulation.locks.shown(each.original, shown[each.provider_id])

    def lock_vm(self, shown):
        self._reach("lock VM")
        if (lock := self._fake.lock_vm(shown)) is Lock.OURS:
            self._simulation.locks.locked(self._world.vms[shown.original.id])
        self._reach("lock VM done")
        return lock

    def unlock_vm(self, shown):
        simulation, view = self._simulation, self._simulation.thread.view
        simulation.reach("")
        with simulation.own_code():
            simulation.locks.check_unlock(view, shown.original)
        self._reach("unlock VM")
        self._call(self._fake.unlock_vm, shown)
        with simulation.own_code():
            simulation.locks.check_unlock(view, shown.original)
        self._oracle.seen["unlock"] += 1
        self._reach("unlock VM done")

    def _remove(self, shown, verb, point, call):
        simulation, vm, view = self._simulation, shown.original, self._simulation.thread.view
        simulation.reach("")  # a dead process makes no call
        with simulation.own_code():
            took_effect = self._oracle.removal_begins(view, vm, verb)
        self._reach(point)  # the driver's last look
        self._call(call, shown)
        with simulation.own_code():
            self._oracle.check_removal(view, vm, verb)
        return vm, took_effect

    def _call(self, call, shown):
        try:
            call(shown)
        except RefusedError:
            self._simulation.failures += 1
            raise

    def _reach(self, point):
        if self._simulation.reach(point):
            raise UnavailableError("the cloud does not answer")
