"""Mutants of the locks."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("lock", "lock", "was_lifted", "_lacks_lock",
           "(Lock.NONE, Lock.INCOMPLETE)", "(Lock.NONE,)"),
    Mutant("release", "release", "a_scale_down", "Releaser._candidates",
           "elif state.terminating_machine(entry.listed):", "elif False:"),
    Mutant("release-retry", "release", "an_unlock_that_failed", "Releaser._carry_out",
           "store_result(listed.key, Lock.INCOMPLETE,", "store_result(listed.key, Lock.FOREIGN,"),
    Mutant("unlock-read", "unlock", "a_late_event", "Releaser._order",
           "machine := state.terminating_machine(listed)",
           "machine := self._watched.state().terminating_machine(listed)"),
    Mutant("unlock-kept", "kept", "only_the_read_shows", "EvidenceReader.read",
           "ClusterState(snapshot, records,", "ClusterState(snapshot, (),"),
    Mutant("unlock-paused", "paused", "only_the_read_shows", "EvidenceReader.read",
           "clock.now()).refusal", "clock.now()).problem"),
    Mutant("unlock-neighbour", "unlock", "only_the_read_shows", "EvidenceReader._read_machines",
           "snapshot(wide=True)", "snapshot(wide=False)"),
    Mutant("unlock-keep-event", "called off", "an_unlock_is_called_off", "EvidenceReader.refusal",
           "in news.held:", "in ():"),
    Mutant("unlock-claim-event", "called off", "an_unlock_is_called_off", "EvidenceReader.refusal",
           "if by_claims and", "if False and"),
    Mutant("unlock-pause-event", "called off", "an_unlock_is_called_off", "EvidenceReader.refusal",
           "return news.called_off or ", "return "),
    Mutant("unlock-lease", "leader", "an_unlock_is_called_off", "EvidenceReader.refusal",
           "called_off or self._context.refusal()", "called_off"),
    Mutant("unlock-window", "fresh read", "an_unlock_is_called_off", "EvidenceReader.refusal",
           "if self.age(evidence) >", "if 0 >"),
    Mutant("unlock-confirm", "called off", "an_unlock_is_called_off", "Releaser._carry_out",
           ", partial(refusal, begun=True))", ")"),
    Mutant("unlock-lost-keep", "unlock", "the_end_of_its_keep", "update_keep_labels",
           "kept, entry = record.is_kept(now),", "kept, entry = not record.closed,"),
)
# fmt: on
