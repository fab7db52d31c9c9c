"""Everything that can happen. A step is plain data, so that a run can be shrunk, printed and replayed."""

from typing import NamedTuple

from tests.simulation.simulation import Simulation
from tests.simulation.world import DAY, HOUR, SCOPES, owner

_CALLS = (
    "list MachineClass",
    "get Secret",
    *(f"list {scope}" for scope in SCOPES),
    "list OrphanVM",
    "list Node",
    "list Machine",
    "list keeps",
    "pass writes OrphanVM",
    "pass writes Event",
    "worker writes OrphanVM",
    "worker writes Event",
    "delete VM",
    "get Lease",
    "write Lease",
)
POINTS = (*_CALLS, *(f"{call} done" for call in _CALLS))
_MOST_VMS = 14


class Step(NamedTuple):
    action: str
    choice: int = 0
    """Picks the object and the variant."""
    at: str = ""
    """One of POINTS, to happen there and not now."""


def take(simulation, step):
    def act():
        ACTIONS[step.action](simulation, step.choice)

    with simulation.checked():
        simulation.at(step.at, act) if step.at else act()


def replay(setup, steps):
    simulation = Simulation(setup)
    for step in steps:
        take(simulation, step)
    with simulation.checked():
        simulation.settle()
    return simulation


def _of(options, choice):
    return options[choice % len(options)]


def _on(candidates, act):
    """An action on one of the candidates, if there is any. The rest of the choice is left for a variant."""

    def action(simulation, choice):
        if found := candidates(simulation.world):
            act(simulation.world, _of(found, choice), choice // len(found))

    return action


def _vms(world):
    return list(world.vms.values())


def _unowned(world):
    return [vm for vm in world.vms.values() if not owner(vm, world.machines)]


def _machines(world):
    return list(world.machines)


def _namesakes(world):
    """Machines that have a second VM; else any."""
    spare = [vm.name for vm in _unowned(world) if vm.name in world.machines]
    return spare or _machines(world)


def _adoptable(world):
    return [vm for vm in _vms(world) if vm.name in world.machines and world.machines[vm.name].seeking]


def _newest_claims(world):
    return _machines(world)[-1:]


def _launch(world, name, choice):
    # A crowd of suspects would only keep the breaker tripped for the rest of the run.
    if len(world.vms) < _MOST_VMS and len(_unowned(world)) < 4 + choice % 3:
        return world.launch(name, _of(SCOPES, choice))
    return None


def _create(simulation, choice, *, launch=False):
    world = simulation.world
    if len(world.machines) < _MOST_VMS:
        # Half of the time under the name of a VM that is there, or that a lagging listing still shows.
        used = [vm.name for vm in (*_unowned(world), *(each.vm for each in simulation.oracle.deletions[-1:]))]
        name = (used and choice & 4 and not launch and _of(used, choice // 8)) or world.new_name()
        world.create_machine(name, _of(("", "Pending"), choice))
        if launch:
            _launch(world, name, choice // 2)


def _restore(world, vm, choice):
    name = vm.name if vm.name and vm.name not in world.machines else world.new_name()
    if choice % 5 == 4:
        world.claim_by_node(name, vm)
    else:
        world.claim(name, vm, phase=_of(("Running", "", "Terminating", "Failed"), choice), spelling=choice)


def _lose_machines(simulation, choice):
    for name in _machines(simulation.world)[choice % 3 :]:
        simulation.world.delete_machine(name)


def _mark(world, vm, choice):
    world.change(vm, **_of(({"protected": True}, {"foreign": True}, {"deleting": True}), choice))


def _join(world, vm, choice):
    world.join(vm, ready=not choice & 1, cordoned=bool(choice & 2), with_id=not choice & 4)


def _blink(simulation, choice):
    """A Machine claims a suspect for the length of one pass."""
    world = simulation.world
    if unowned := _unowned(world):
        world.claim(name := world.new_name(), _of(unowned, choice))
        simulation.cycle()
        if name in world.machines:
            world.delete_machine(name)


ACTIONS = {
    # The collector
    "tick": lambda s, c: s.tick(),
    "cycle": lambda s, c: s.cycle(),
    "pass": lambda s, c: s.find_leader() and s.run_pass(),
    "stale pass": lambda s, c: s.run_pass(),
    "work": lambda s, c: s.work(),
    # Machines and Nodes
    "create machine": _create,
    "create machine and VM": lambda s, c: _create(s, c, launch=True),
    "crash loop": _on(_namesakes, lambda w, name, c: w.crash_loop(name)),
    "get provider ID": _on(_adoptable, lambda w, vm, c: w.claim(vm.name, vm, spelling=c)),
    "garble provider ID": _on(_machines, lambda w, name, c: w.garble(name)),
    "lose provider ID": _on(_machines, lambda w, name, c: w.disown(name)),
    "delete machine": _on(_machines, lambda w, name, c: w.delete_machine(name)),
    "delete newest machine": _on(_newest_claims, lambda w, name, c: w.delete_machine(name)),
    "lose machines": _lose_machines,
    "restore machine": _on(_unowned, _restore),
    "claim for one pass": _blink,
    "node reports": _on(_vms, _join),
    "suspect's node reports": _on(_unowned, _join),
    "node leaves": _on(_vms, lambda w, vm, c: w.leave(vm)),
    # The cloud
    "leak VM": lambda s, c: _launch(s.world, s.world.new_name(), c),
    "launch late or twice": _on(_machines, _launch),
    "rename VM": _on(_vms, lambda w, vm, c: w.change(vm, name=_of([*w.machines, "", "renamed"], c))),
    "recreate VM": _on(_unowned, lambda w, vm, c: w.recreate(vm)),
    "recreate any VM": _on(_vms, lambda w, vm, c: w.recreate(vm)),
    "VM vanishes": _on(_vms, lambda w, vm, c: w.vanish(vm)),
    "mark VM": _on(_unowned, _mark),
    "unmark VM": _on(_unowned, lambda w, vm, c: w.change(vm, protected=False, foreign=False)),
    "listing lags": lambda s, c: s.world.lag(_of(SCOPES, c), backwards=c % 8 > 5),
    "listing catches up": lambda s, c: s.world.catch_up(),
    # People
    "approve": _on(_unowned, lambda w, vm, c: w.approve(vm)),
    "keep": _on(_unowned, lambda w, vm, c: w.keep(vm, _of((None, 900), c))),
    "withdraw": _on(_unowned, lambda w, vm, c: w.withdraw(vm)),
    "lose ledger": lambda s, c: s.lose_ledger(),
    # Faults and time
    "fail": lambda s, c: s.fail(),
    "kill": lambda s, c: s.kill(),
    "stop": lambda s, c: s.stop(),
    "take over": lambda s, c: s.take_over(),
    "pause": lambda s, c: s.world.clock.advance(_of((1, 9, 12, 31), c)),
    "elapse": lambda s, c: s.elapse(_of((1, 20, 31, 61, 300, 601), c)),
    "elapse long": lambda s, c: s.elapse(_of((HOUR // 2, HOUR + 1, HOUR + 1, DAY + 1, 3 * DAY), c)),
    "clock jumps": lambda s, c: s.set_clock_off(_of((0, 90, -90, 2 * HOUR, -2 * HOUR, 2 * DAY, -2 * DAY), c)),
}
