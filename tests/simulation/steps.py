"""Everything that can happen. A step is plain data, so that a run can be shrunk, printed and replayed."""

import math
from typing import NamedTuple

from mcm.kube.api import Forbidden
from mcm.kube.calls import Unauthorized
from tests.simulation.facts import CLUSTER_API, DAY, GARDENER, HOUR, SCOPES, STRANGER
from tests.simulation.replica import LOCK_TASKS
from tests.simulation.simulation import Simulation

_CALLS = (
    "list MachineClass",
    "get Secret",
    *(f"list {scope}" for scope in SCOPES),
    "list OrphanVM",
    "list Node",
    "list Machine",
    "get Cluster",
    "pass gets pause",
    "worker gets pause",
    "pass lists policies",
    "worker lists policies",
    "list FakeMachine",
    "pass lists keeps",
    "worker lists keeps",
    "stop VM",
    "start VM",
    "find clusters",
    "locks: lock VM",
    "locks: unlock VM",
    "locks: list Machine",
    "locks: releaser lists keeps",
    "pass writes OrphanVM",
    "pass writes Event",
    "worker writes OrphanVM",
    "worker writes Event",
    "delete VM",
    "get Lease",
    "write Lease",
)
POINTS = (*_CALLS, *(f"{call} done" for call in _CALLS), "ping", "watch", "catch up", "columns")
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
        simulation.after_step()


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
    return world.unowned()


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


def _launch(world, name, choice, **fields):
    # A crowd of suspects would only keep the breaker tripped for the rest of the run.
    if len(world.vms) < _MOST_VMS and len(_unowned(world)) < 4 + choice % 3:
        return world.launch(name, _of(world.scopes, choice), **fields)
    return None


def _create(simulation, choice, *, launch=False):
    world = simulation.world
    if len(world.machines) < _MOST_VMS:
        # Half of the time under the name of a VM that is there, or that a lagging listing still shows.
        used = [vm.name for vm in (*_unowned(world), *(each.vm for each in simulation.oracle.deletions[-1:]))]
        name = (used and choice & 4 and not launch and _of(used, choice // 8)) or world.new_name()
        world.create_machine(name, _of(("", "Pending"), choice), _of(world.clusters, choice // 2))
        if launch:
            _launch(world, name, choice // 2)


def _crash_loop(world, name, choice):
    """Its failed attempt often leaves a second VM, which only the crash loop protects."""
    world.crash_loop(name)
    if choice % 4 and sum(vm.name == name for vm in _vms(world)) < 2:
        world.launch(name, _of(world.scopes, choice))


def _restore(world, vm, choice, home=None):
    name = vm.name if vm.name and vm.name not in world.machines else world.new_name()
    if choice % 5 == 4:
        world.claim_by_node(name, vm, home)
    else:
        phase = _of(("Running", "", "Terminating", "Failed"), choice)
        world.claim(name, vm, phase=phase, spelling=choice, home=home, node=choice % 7 == 6)


def _adopt(world, vm, choice):
    """A Machine of another namespace, or of the other machine API, claims the VM."""
    _restore(world, vm, choice, _of((STRANGER, *world.clusters[1:]), choice // 2))


def _ask(request, candidates=_unowned, variants=((),)):
    """A person's request about one VM, made in one of the clusters that list it."""

    def action(simulation, choice):
        if found := candidates(simulation.world):
            vm, choice = _of(found, choice), choice // len(found)
            cluster = _of(simulation.world.listing_it(vm), choice // 2)
            getattr(simulation.people, request)(vm, *_of(variants, choice), cluster=cluster)

    return action


def _stopped(world):
    return [vm for vm in _vms(world) if not vm.running]


def _switch(candidates, *, on):
    return lambda s, c: (found := candidates(s.world)) and s.people.switch(_of(found, c), on=on)


def _cluster(simulation, choice):
    return _of(simulation.world.clusters, choice)


def _spoil_target(simulation, choice):
    simulation.world.targets[_cluster(simulation, choice)] = _of(("wrong", "wrong", "missing"), choice // 2)


def _refuse(simulation, choice):
    kind = _of(("OrphanVM", "Machine", "MachineClass"), choice)
    simulation.world.refused[kind] = _of((Forbidden, Forbidden, Unauthorized), choice // 3)


def _outage(simulation, choice):
    """An API server is down for long enough that two probes fail."""
    simulation.world.down.add(server := _of(("control", "target"), choice))
    simulation.probe()
    simulation.elapse(_of((5, 31, 31), choice // 2))
    simulation.probe()
    simulation.world.down.discard(server)


def _for_a_while(fault):
    """A lasting fault begins. In two cases of three all such faults end instead, or little would happen."""
    return lambda s, c: fault(s, c // 3) if c % 3 == 0 else s.end_faults()


def _lose_machines(simulation, choice):
    for name in _machines(simulation.world)[choice % 3 :]:
        simulation.world.delete_machine(name)


def _unlock_all(simulation, choice):
    """Half of the time, somebody keeps a VM while the command waits for its answer."""
    vms = _vms(simulation.world)
    keeps = vms and choice % 2
    simulation.unlocks.everything(lambda: keeps and simulation.people.keep(_of(vms, choice // 2)))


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


def _put_policy(simulation, choice):
    values = (
        *({"deletion": each} for each in ("auto", "auto", "approved")),
        *({"grace": each} for each in (0, 120, 900)),
        *({"quarantine": each} for each in (0, 600)),
        {"deletion": "auto", "grace": 1500, "quarantine": 120},
        {"pause": _of((900, math.inf), choice // 10)},
    )
    env = _of(("", "dev", "prod"), choice // 20)
    simulation.people.policies.put(_of("ab", choice // 10), env=env, **_of(values, choice))


ACTIONS = {
    # The collector
    "tick": lambda s, c: s.tick(),
    "cycle": lambda s, c: s.cycle(),
    "pass": lambda s, c: s.find_leader() and s.run_pass(),
    "stale pass": lambda s, c: s.run_pass(),
    "work": lambda s, c: s.work(),
    "probe": lambda s, c: s.probe(),
    "find clusters": lambda s, c: s.discover(),
    "events arrive": lambda s, c: s.setup.watches == "never" or s.deliver_events(),
    "watches expire": lambda s, c: s.world.cluster.compact(),
    # Locks, and Gardener's own machine controller
    "locks": lambda s, c: s.run_locks(),
    "one task of locks": lambda s, c: s.run_locks(_of(LOCK_TASKS, c)),
    "scale down": _on(_machines, lambda w, name, c: w.terminate(name)),
    "Gardener deletes": lambda s, c: s.locks.finish_deletions(),
    "Gardener collects": lambda s, c: s.locks.collect_at_once(),
    "lock is lifted": lambda s, c: _vms(s.world) and s.locks.lift_by_hand(_of(_vms(s.world), c)),
    "person locks VM": lambda s, c: _vms(s.world) and s.locks.lock_by_hand(_of(_vms(s.world), c)),
    "mcm unlock": lambda s, c: _vms(s.world) and s.unlocks.named(_of(_vms(s.world), c)),
    "mcm unlock --all": _unlock_all,
    # Clusters
    "cluster goes": _for_a_while(lambda s, c: s.remove_cluster(_cluster(s, c))),
    "Cluster is paused": _for_a_while(lambda s, c: s.world.pause(s.world.clusters[-1])),
    "target is spoilt": _for_a_while(_spoil_target),
    "permission is lost": _for_a_while(_refuse),
    "API is not served": _for_a_while(lambda s, c: s.world.unserved.add(_of((CLUSTER_API, GARDENER), c))),
    "API server is down": _for_a_while(lambda s, c: s.world.down.add(_of(("control", "target"), c))),
    "watches fall silent": _for_a_while(lambda s, c: setattr(s.world, "silent", True)),
    "outage": _outage,
    # Machines and Nodes
    "create machine": _create,
    "create machine and VM": lambda s, c: _create(s, c, launch=True),
    "crash loop": _on(_namesakes, _crash_loop),
    "get provider ID": _on(_adoptable, lambda w, vm, c: w.claim(vm.name, vm, spelling=c)),
    "garble provider ID": _on(_machines, lambda w, name, c: w.garble(name)),
    "lose provider ID": _on(_machines, lambda w, name, c: w.disown(name)),
    "delete machine": _on(_machines, lambda w, name, c: w.delete_machine(name)),
    "delete newest machine": _on(_newest_claims, lambda w, name, c: w.delete_machine(name)),
    "lose machines": _lose_machines,
    "restore machine": _on(_unowned, _restore),
    "neighbour claims": _on(_unowned, _adopt),
    "phases change": lambda s, c: s.world.change_phases(_cluster(s, c), _of(("Unknown", "Failed"), c // 2)),
    "claim for one pass": _blink,
    "node reports": _on(_vms, _join),
    "suspect's node reports": _on(_unowned, _join),
    "node leaves": _on(_vms, lambda w, vm, c: w.leave(vm)),
    # The cloud
    "leak VM": lambda s, c: _launch(s.world, s.world.new_name(), c),
    "leak parts": lambda s, c: _launch(s.world, s.world.new_name(), c, parts=True),
    "leak unstoppable VM": lambda s, c: _launch(s.world, s.world.new_name(), c, unstoppable=True),
    "namesake's VM": lambda s, c: _launch(
        s.world, "theirs", c, **{_of(("network", "team"), c // 2): "theirs"}
    ),
    "only parts are left": _on(_unowned, lambda w, vm, c: w.recreate(vm, parts=True)),
    "listing omits VM": _on(_unowned, lambda w, vm, c: w.omitted.symmetric_difference_update({vm.serial})),
    "launch late or twice": _on(_machines, _launch),
    "rename VM": _on(_vms, lambda w, vm, c: w.change(vm, name=_of([*w.machines, "", "renamed"], c))),
    "recreate VM": _on(_unowned, lambda w, vm, c: w.recreate(vm)),
    "recreate any VM": _on(_vms, lambda w, vm, c: w.recreate(vm)),
    "VM vanishes": _on(_vms, lambda w, vm, c: w.vanish(vm)),
    "mark VM": _on(_unowned, _mark),
    "unmark VM": _on(_unowned, lambda w, vm, c: w.change(vm, protected=False, foreign=False)),
    "listing lags": lambda s, c: s.world.lag(_of(s.world.scopes, c), backwards=c % 8 > 5),
    "listing catches up": lambda s, c: s.world.catch_up(),
    # People
    "approve": _ask("approve"),
    "keep": _ask("keep", variants=((), (900,))),
    "pause": _for_a_while(lambda s, c: s.people.pause(_cluster(s, c), _of((None, 900), c // 2))),
    "policy is written": _put_policy,
    "policy is deleted": lambda s, c: s.people.policies.delete(_of("ab", c)),
    "cluster is labelled": lambda s, c: s.people.policies.label(_cluster(s, c), _of(("dev", "prod"), c // 2)),
    "withdraw": _ask("withdraw"),
    "restore": _ask("restore", _stopped),
    "somebody starts VM": _switch(_stopped, on=True),
    "somebody stops VM": _switch(_unowned, on=False),
    "old records pile up": lambda s, c: c == 0 and s.people.leave_old_records(s.world.clusters[0]),
    "lose ledger": lambda s, c: s.lose_ledger(),
    "back up records": lambda s, c: s.people.back_up(),
    "restore older records": lambda s, c: s.restore_backup(),
    "lose pause": lambda s, c: s.lose_pause(_of(s.world.clusters, c)),
    # Faults and time
    "fail": lambda s, c: s.fail(),
    "kill": lambda s, c: s.kill(),
    "stop": lambda s, c: s.stop(),
    "take over": lambda s, c: s.take_over(),
    "process stalls": lambda s, c: s.world.clock.advance(_of((1, 9, 12, 31), c)),
    "elapse": lambda s, c: s.elapse(_of((1, 20, 31, 61, 300, 601), c)),
    "elapse long": lambda s, c: s.elapse(_of((HOUR // 2, HOUR + 1, HOUR + 1, DAY + 1, 8 * DAY), c)),
    "clock jumps": lambda s, c: s.set_clock_off(_of((0, 90, -90, 2 * HOUR, -2 * HOUR, 2 * DAY, -2 * DAY), c)),
}
