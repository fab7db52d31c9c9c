"""Mutants of the breaker."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("breaker-limit", "breaker", "breaker_outlasts", "Breaker.cause",
           "self.suspects > limits.limit", "False"),
    Mutant("breaker-no-machine", "breaker", "without_machines", "Breaker.cause",
           "not self.has_machines", "False"),
    Mutant("breaker-failed-scope", "breaker", "does_not_clear_the_breaker", "evaluate_breaker",
           "if not reading.listing.complete:", "if False:"),
    Mutant("breaker-last-listing", "breaker", "become_suspects", "read_cluster",
           "judged.not_renewed(history.listings)", "()"),
    Mutant("breaker-ledger", "breaker", "breaker_outlasts", "evaluate_breaker",
           "record.unapproved_lately(now)", "False"),
    Mutant("breaker-memory", "breaker", "breaker_outlasts", "evaluate_breaker",
           "deleted.union(history.deleted)", "deleted"),
    Mutant("breaker-parts-memory", "breaker", "still_count_as_parts", "evaluate_breaker",
           ".items() if parts_only}", ".items() if False}"),
    Mutant("breaker-parts", "breaker", "a_breaker_of_their_own", "_breaker_cause",
           "and parts_breaker.tripped:", "and False:"),
    Mutant("breaker-parts-share", "breaker", "do_not_dilute", "evaluate_breaker",
           "(deleted & parts)", "deleted"),
    Mutant("breaker-hold-lasts", "needs a person", "releases_no_other", "assess_cluster",
           "waits[key] = Wait.MASS_DELETION", "pass"),
    Mutant("wait-stored", "needs a person", "releases_no_other", "assess_cluster", "{**stored, ", "{"),
    Mutant("wait-memory", "needs a person", "records_are_lost", "assess_cluster",
           ", **history.need_approval}", "}"),
)
# fmt: on
