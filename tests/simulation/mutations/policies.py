"""Mutants of OrphanPolicies."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("policy-mode", "policy", "the_strictest_policy_wins", "strictest",
           "(Deletion.APPROVED, Deletion.AUTO)", "(Deletion.AUTO, Deletion.APPROVED)"),
    Mutant("policy-grace", "policy", "the_strictest_policy_wins", "strictest", "grace=max(", "grace=min("),
    Mutant("policy-quarantine", "policy", "the_strictest_policy_wins", "strictest",
           "quarantine=max(", "quarantine=min("),
    Mutant("policy-pause", "policy", "the_strictest_policy_wins", "PauseReading.pause",
           "self.policies or ()", "()"),
    Mutant("policy-over-flag", "approval", "no_policy_loosens_a_flag", "strictest",
           "for each in given}", "for each in list(given)[-1:]}"),
    Mutant("policy-selector", "approval", "only_the_clusters_with_its_label", "_select",
           " if each.selects(labels)", ""),
    Mutant("policy-last-check", "policy", "a_deletion_that_is_queued", "Objections.check_vm",
           "!= policy.rules:", "is None:"),
    Mutant("policy-event", "policy", "the_event_of_a_policy", "_compare", "elif old != new:", "elif False:"),
    Mutant("policy-pause-event", "called off", "the_event_of_a_policy", "_compare",
           "yield PauseChanged(cluster)", "return"),
    Mutant("policy-grace-lost", "policy", "a_policy_that_goes", "Collector._count_grace",
           "assessment.records[key].status.grace_seconds or 0", "0"),
    Mutant("policy-quarantine-lost", "policy", "a_policy_that_goes", "_plan_suspect",
           "lengthen(status, quarantine,", "lengthen(status, 0,"),
    Mutant("policy-unread", "policy", "policies_or_labels_that_cannot", "read_pause",
           "stored=stored, problem=failure.problem", "stored=stored, policies=()"),
    Mutant("policy-unlock", "paused", "only_the_read_shows", "EvidenceReader._read_pause",
           "context.policies.read", "tuple"),
)
# fmt: on
