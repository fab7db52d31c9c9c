"""Mutants of keeps and pauses."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("keep-retention", "kept", "outlasts_a_week", "_has_expired",
           "now) and not record.is_kept(now)", "now)"),
    Mutant("keep-too-late", "kept", "reports_no_success", "_keep",
           "in (State.DELETING, State.DELETED):", "in ():"),
    Mutant("keep-recreated", "kept", "was_re_created", "_keep", "name != first.metadata.name", "False"),
    Mutant("keep-parts", "kept", "covers_the_parts", "Keeps.covering",
           "if not vm.parts_only:", "if True:"),
    Mutant("cluster-paused", "paused", "paused_in_the_middle", "ClusterApiCluster.snapshot",
           " or after.paused", ""),
    Mutant("cluster-pause-event", "called off", "paused_in_the_middle", "cluster_events",
           "if old.paused != new.paused:", "if False:"),
    Mutant("pause", "grace", "a_pause_restarts", "decide_policy", "blocked = pause or ", "blocked = "),
    Mutant("pause-last-check", "paused", "approved_and_queued", "Objections.check_vm",
           ", paused=reading.refusal", ""),
    Mutant("pause-event", "called off", "event_of_a_pause", "pause_events",
           "yield PauseChanged(changed.spec.cluster)", "yield from ()"),
    Mutant("pause-unread", "paused", "pause_that_cannot_be_read", "PauseReading.refusal",
           "if self.problem:", "if False:"),
)
# fmt: on
