"""Mutants of what other clusters claim, keep and hold."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("twin-keep", "kept", "holds_in_its_twin", "Objections.check_vm",
           "records=records,", ""),
    Mutant("keeps-before-attempt", "kept", "holds_in_its_twin", "Objections.check_vm",
           "version = attempt.metadata.resource_version", 'version = "1"'),
    Mutant("twin-approval", "needs a person", "through_a_twin", "Evidence._waits_of",
           "if record.suspect and", "if False and"),
    Mutant("twin-quarantine", "quarantine", "holds_in_a_twin", "Evidence._waits_of",
           "if record.quarantined:", "if False:"),
    Mutant("lost-access", "unowned", "does_not_narrow", "WidestReader.list", " or lost_access", ""),
    Mutant("bad-credentials", "unowned", "does_not_narrow", "WidestReader.list",
           "if bad_credentials or", "if"),
    Mutant("neighbour-node", "unowned", "a_neighbour_that_only", "_Machines.index",
           "by_node[machine.node_name.lower()] = machine",
           "by_node[machine.node_name.lower() * own] = machine"),
    Mutant("other-api", "unowned", "a_neighbour_that_only", "_WithForeignMachines.snapshot",
           " + self._foreign.read.get()", ""),
    Mutant("vanished-api", "unowned", "not_served", "KnownKinds.find",
           "elif (group, kind) in self._seen:", "elif False:"),
    Mutant("lookalike-network", "lookalike", "of_a_namesake", "_difference",
           "vm.network not in networks", "False"),
    Mutant("lookalike-tag", "lookalike", "of_a_namesake", "_difference",
           "value) != value:", "value) is None:"),
)
# fmt: on
