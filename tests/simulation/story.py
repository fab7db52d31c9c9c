"""What the scripted stories share."""

import contextlib

from tests.simulation.facts import Setup
from tests.simulation.simulation import Simulation

NO_BREAKER = (50, 100, 50)
TWO_AN_HOUR = (50, 100, 2)


@contextlib.contextmanager
def story(**setup):
    """Ends by checking that all orphans go."""
    with Simulation(Setup(**setup)).checked() as simulation:
        yield simulation, simulation.world
        simulation.settle()
    assert simulation.oracle.deletions


def blink(simulation, vm):
    """One pass sees the VM owned."""
    simulation.world.claim("restored", vm)
    simulation.cycle()
    simulation.world.delete_machine("restored")
