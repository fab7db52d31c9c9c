"""Seeded runs of the sweep. A step is the name of a method of World, and its arguments."""

import random

from tests.simulation.facts import Violation
from tests.simulation.sweep.oracle import WAIT
from tests.simulation.sweep.world import EVERYTHING, Setup, World

LENGTH = 16
_VMS, _OTHERS = ("vm-0", "vm-1", "vm-2"), ("volume", "data", "address", "balancer", "snapshot", "nic")
_FLAGS = (
    *[EVERYTHING] * 4,
    (),
    ("leftovers",),
    ("volumes", "addresses"),
    ("leftovers", "bastion", "network"),
    ("snapshots", "bucket"),
)
_RUNS = {"stop": 8, "delete": 8, "undo": 1, "now": 0.3}
_EVENTS = {
    "start_vm": (3, _VMS),
    "stop_vm": (2, _VMS),
    "create": (1.5, ("vm", "disk")),
    "attach_foreign_disk": (1, _VMS),
    "remove": (2, (*_VMS, *_OTHERS, "new-1")),
    "keep": (1, _VMS),
    "restore_volume": (1, ("volume", "data")),
    "move_in": (1, ()),
    "fail_next_start": (1, ()),
    "hide_volumes": (0.3, ()),
    "revive": (0.3, ()),
    "lose_witness": (0.3, ()),
}
_DURING_A_RUN = ("keep", "restore_volume", "revive", "lose_witness")


def walk(seed):
    rng = random.Random(seed)
    setup = Setup(
        vms=rng.choice((0, 2, 3, 3)),
        garden=rng.random() < 0.4,
        managed=rng.random() < 0.2,
        records_starts=rng.random() < 0.5,
        shared_network=rng.random() < 0.15,
    )
    usual = rng.choice(_FLAGS)

    def event(names):
        (name,) = rng.choices(names, [_EVENTS[each][0] for each in names])
        return (name, rng.choice(_EVENTS[name][1])) if _EVENTS[name][1] else (name,)

    def step():
        kind = rng.random()
        if kind < 0.22:
            return event(list(_EVENTS))
        if kind < 0.45:
            return "elapse", rng.choice((60, WAIT - 60, WAIT + 60, WAIT + 60))
        (mode,) = rng.choices(list(_RUNS), _RUNS.values())
        trouble = rng.choice(
            (None, None, None, None, "dry run", ("crash",), ("crash",), event(_DURING_A_RUN))
        )
        return "run", mode, usual if rng.random() < 0.8 else rng.choice(_FLAGS), trouble, rng.randrange(12)

    return setup, [step() for _ in range(LENGTH)]


def replay(setup, steps):
    world = World(setup)
    for name, *arguments in steps:
        if name == "run":
            _run(world, *arguments)
        else:
            getattr(world, name)(*arguments)
    return world


def run(seed):
    """The finished world. A failure comes with the fewest steps that still show it."""
    setup, steps = walk(seed)
    try:
        return replay(setup, steps)
    except Violation as violation:
        error = violation
    for index in reversed(range(len(steps))):
        try:
            replay(setup, fewer := steps[:index] + steps[index + 1 :])
        except Violation as violation:
            steps, error = fewer, violation
    error.add_note(f"sweep seed {seed}:\nreplay({setup}, {steps})")
    raise error


def _run(world, mode, flags, trouble, number):
    def happen():
        getattr(world, trouble[0])(*trouble[1:])
        world.elapse(40)  # the call stalls, so the sweep's last read is too old

    if isinstance(trouble, tuple):
        world.at_change(number, happen)
    world.run(mode, flags, dry_run=trouble == "dry run")
