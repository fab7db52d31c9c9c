"""`mcm unlock`, and what it may and must do. No fault hits it."""

import contextlib

from mcm.cloud.calls import Timeouts
from mcm.cloud.plugins import Plugins
from mcm.commands.unlock import Unlock
from mcm.driver import Lock
from mcm.errors import Failure
from mcm.sources.connection import Connection, ConnectionOptions
from mcm.testing.loop import FixedDrivers
from mcm.testing.manual_runner import ManualRunner
from tests.simulation.facts import MAIN, Violation
from tests.simulation.world import spell


class UnlockCommand:
    def __init__(self, world, people, locks, seen):
        self._world, self._people, self._locks, self._seen = world, people, locks, seen
        self._asked = []
        for driver in world.drivers.values():
            driver.on_unlock(lambda shown: self._asked.append(shown.original))

    def named(self, vm):
        was_locked = self._locks.is_locked(vm)
        for other in self._run([spell(vm.id)], lambda: None):
            if other.serial != vm.serial:
                raise Violation("unlock command", f"it was asked for {vm}, and unlocks {other}")
        if was_locked and MAIN in self._world.present and self._locks.is_locked(vm):
            raise Violation("unlock command", f"it was asked for {vm}, and leaves it locked")

    def everything(self, meanwhile=lambda: None):
        """`meanwhile` happens while the command waits for the person's answer."""
        world = self._world
        for vm in self._run([], meanwhile):
            if any(
                k.promised and k.covers(vm) and k.until > world.now + 1 for k in self._people.keeps.values()
            ):
                raise Violation("kept", f"at {world.now:g} s `mcm unlock --all` unlocks {vm}")
            records = (self._people.records(each).get(vm.serial) for each in world.clusters)
            if any(each and each.status.state == "Quarantined" for each in records):
                raise Violation("quarantine", f"at {world.now:g} s `mcm unlock --all` unlocks {vm}")

    def _run(self, names, meanwhile):
        """Returns the VMs that it asked the driver to unlock."""
        world = self._world
        connection = Connection(
            ConnectionOptions(namespace=MAIN.namespace),
            control=world.cluster,
            target_of=lambda _: None,
            clock=world.clock,
            plugins=Plugins({"fixed": FixedDrivers(world.drivers)}),
            runner=ManualRunner(world.clock),
        )
        self._asked.clear()
        with contextlib.suppress(Failure):
            command = Unlock(connection, Timeouts(), 1e6, None)
            selection = command.select(names)
            meanwhile()
            command.unlock(selection)
        for vm in self._asked:
            if self._locks.lock_of(vm) is Lock.FOREIGN:
                raise Violation("person's lock", f"at {world.now:g} s `mcm unlock` sets out to unlock {vm}")
            self._locks.lifted(vm)
            self._seen["unlock by a person"] += 1
        return list(self._asked)
