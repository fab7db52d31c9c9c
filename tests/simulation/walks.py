"""Seeded runs. Each uses a few kinds of step often, which reaches deeper than using all of them rarely."""

import os
import random

from tests.simulation.facts import Setup
from tests.simulation.steps import ACTIONS, POINTS, Step, replay

LENGTH = 300
SETUPS = {
    "mode": ("run", "run", "once", "mixed"),
    "grace": (600, 600, 60, 0),
    "period": (300, 300, 60),
    "limits": ((3, 20, 50), (2, 50, 50), (2, 100, 4), (50, 100, 50), (50, 100, 50)),
    "fleet": ("one", "one", "all", "all", "twins", "capi", "both"),
    "quarantine": (0, 0, 300),
    "deletion": ("auto",) * 6 + ("", "approved"),
    "watches": ("prompt", "late", "late", "never"),
    "cache_check": (0, 600, 600),
    "catch_up": (False, True),
    "locks": ("", "", "", "all", "all", "kept"),
    "target": (True,) * 15 + (False,),
    "require_all": (False, False, True),
    "nodes": (False, False, True),
    "machines": (4, 2, 3, 6),
}
_ALWAYS = {"tick": 0.7, "leak VM": 0.7}
_OFTEN = ("fail", "fail", "kill", "take over", "elapse", "pass", "approve", "claim for one pass")
_COSTLY = {"tick", "cycle", "pass", "stale pass", "claim for one pass", "take over", "kill", "stop", "locks"}
_COSTLY |= {"elapse", "elapse long", "outage", "find clusters", "keep", "restore", "approve"}
"""These run the product, and so take ten to a hundred times as long as a step of the world."""
_WITH_LOCKS = (
    "locks",
    "one task of locks",
    "Gardener deletes",
    "Gardener collects",
    "keep",
    "withdraw",
    "lose machines",
    "mcm unlock",
    "mcm unlock --all",
    "person locks VM",
)
_WITH_QUARANTINE = ("restore", "restore machine", "somebody starts VM", "somebody stops VM", "approve")
_LOCK_POINTS = [point for point in POINTS if point.startswith("locks")]
_LATE_POINTS = [
    point for point in POINTS if point.startswith(("worker", "delete", "stop", "pass writes OrphanVM"))
]


def make_setup(**choices):
    has_locks = choices["fleet"] != "capi"
    return Setup(**choices | {"locks": choices["locks"] if has_locks else ""})


def walk(seed):
    """A setup and LENGTH steps."""
    rng = random.Random(seed)
    setup = make_setup(**{name: rng.choice(options) for name, options in SETUPS.items()})
    kinds = [(action, "") for action in _ALWAYS]
    weights = [weight * rng.uniform(1, 3) for weight in _ALWAYS.values()]
    points = [*rng.sample(POINTS, 3), *rng.sample(_LATE_POINTS, 2)]
    actions = [*rng.sample(list(ACTIONS), rng.choice((6, 12, 20))), *rng.sample(_OFTEN, 3)]
    if setup.locks:
        points += rng.sample(_LOCK_POINTS, 3)
        actions += ["scale down", "events arrive", *rng.sample(_WITH_LOCKS, 3)]
    if setup.quarantine:
        actions += rng.sample(_WITH_QUARANTINE, 2)
    if seed % 3 == 1:
        actions += ["policy is written", "policy is deleted", "cluster is labelled"]
    for action in actions:
        for _ in range(2):
            kinds.append((action, rng.choice(points) if action == "fail" or rng.random() < 0.4 else ""))
            weights.append(rng.uniform(0.1, 1) * (0.2 if action in _COSTLY else 1))
    steps = [Step(action, rng.randrange(240), at) for action, at in rng.choices(kinds, weights, k=LENGTH)]
    if seed % 4 == 0:  # only between the record and the call does the lease alone prevent a deletion
        steps[0] = Step("take over", 0, rng.choice(("worker gets pause done", "delete VM")))
    elif setup.grace == 0:  # with a grace period, a VM that is misjudged for one pass comes to no harm
        steps[:2] = Step("create machine and VM", 0, "list MachineClass"), Step("tick")
    return setup, steps


def run(seed):
    """The finished simulation. A failure comes with the fewest steps that still show it."""
    setup, steps = walk(seed)
    try:
        return replay(setup, steps)
    except Exception as error:
        if os.environ.get("MCM_SIMULATION_SHRINKS") != "no":  # of a mutant, the first failure is enough
            steps, error = _shrink(setup, steps, error)
        story = "".join(f"    Step{tuple(step)},\n" for step in steps)
        error.add_note(f"seed {seed}:\nreplay({setup}, [\n{story}])")
        raise error from None


def _shrink(setup, steps, error):
    def kind(error):
        return type(error), getattr(error, "guarantee", "")

    for size in (64, 32, 16, 8, 4, 2, 1, 2, 1, 1):
        for start in range(len(steps) - size, -size, -size):
            fewer = steps[: max(0, start)] + steps[start + size :]
            try:
                replay(setup, fewer)
            except Exception as again:
                if kind(again) == kind(error):
                    steps, error = fewer, again
    return steps, error
