"""Mutants of the Lease."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("lease-wait", "leader", "a_machine_that_only_names", "Elector._take_or_renew",
           "self._clock.monotonic() < self._free_at", "False"),
    Mutant("lease-deadline", "leader", "was_overtaken", "Elector._take_or_renew",
           "extend(began +", "extend(self._clock.monotonic() +"),
    Mutant("lease-version", "leader", "was_overtaken", "Elector._write",
           "version=lease.metadata.resource_version", 'version=""'),
    Mutant("stalled-leader", "stall", "gives_up_its_lease", "Leadership._elect",
           "self._work.stuck(self._stall_limit)", "[]"),
)
# fmt: on
