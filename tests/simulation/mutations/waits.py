"""Mutants of the rule that only a person or a Machine releases a VM that has needed a person."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("lost-keep", "needs a person", "its_keep_is_lost", "Losses.find_exposed",
           "(keep or self._pause_lost)", "self._pause_lost"),
    Mutant("lost-pause", "needs a person", "their_pause_is_lost", "Losses.find_exposed",
           "(keep or self._pause_lost)", "keep"),
    Mutant("restored-record", "needs a person", "from_a_backup", "OrphanVM.__post_init__",
           "needs_approval=cause, ", ""),
    Mutant("restored-approval", "grace", "from_a_backup", "OrphanVM.__post_init__",
           "replace(spec, approved_at=None)", "spec"),
    Mutant("lookalike-lasts", "needs a person", "come_to_look_like_it", "assess_cluster",
           "waits.setdefault(key, Wait.LOOKALIKE)", "pass"),
    Mutant("wait-outlasts-keep", "needs a person", "a_keep_that_ends_does_not", "assess_cluster",
           " and finding.verdict.reason in OWNED", ""),
    Mutant("doubt-lasts", "needs a person", "doubtful_target_is_right", "assess_cluster",
           "waits.setdefault(key, Wait.WRONG_TARGET)", "pass"),
)
# fmt: on
