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
           ", records=records", ""),
    Mutant("unlock-paused", "paused", "only_the_read_shows", "EvidenceReader.read",
           "_read_pause().refusal", "_read_pause().problem"),
    Mutant("unlock-neighbour", "unlock", "only_the_read_shows", "EvidenceReader._read_machines",
           "snapshot(wide=True)", "snapshot(wide=False)"),
    Mutant("unlock-keep-event", "called off", "an_unlock_is_called_off", "VMLocks._notice_record",
           " or record.is_kept(self._context.clock.now())", ""),
    Mutant("unlock-claim-event", "called off", "an_unlock_is_called_off", "VMLocks.notify",
           "notice_machines(machines,", "notice_machines((),"),
    Mutant("unlock-pause-event", "called off", "an_unlock_is_called_off", "VMLocks.notify",
           "self._releaser.gate.call_off_everything(cause)", "pass"),
    Mutant("unlock-lease", "leader", "an_unlock_is_called_off", "Releaser.__init__",
           ", refusal=context.refusal", ""),
    Mutant("unlock-window", "fresh read", "an_unlock_is_called_off", "Permit.refusal",
           "if grant.read.age >", "if 0 >"),
    Mutant("unlock-confirm", "called off", "an_unlock_is_called_off", "Executor.unlock",
           "unlock_vm(vm), permit.refusal)", "unlock_vm(vm), str)"),
    Mutant("unlock-last-check", "called off", "an_unlock_is_called_off", "Executor.unlock",
           "_check(permit, Step.UNLOCK)", "pass"),
    Mutant("unlock-lost-keep", "unlock", "the_end_of_its_keep", "WatchedCluster.update_keep_labels",
           "kept, entry = record.is_kept(now),", "kept, entry = not record.closed,"),
    # --once
    Mutant("once-lock", "lock", "single_runs_lock", "VMLocks.run_once", " self._lock_all,", ""),
    Mutant("once-release", "release", "single_runs_lock", "VMLocks.run_once", "self._release_all, ", ""),
    Mutant("once-lease", "leader", "a_single_run_unlocks_nothing", "Releaser.__init__",
           ", refusal=context.refusal", ""),
    # A person's lock
    Mutant("release-theirs", "person's lock", "a_persons_lock", "Releaser._candidates",
           "not in OURS_OR_MAYBE:", "is Lock.NONE:"),
    Mutant("command-theirs", "person's lock", "a_persons_lock", "Unlock.select",
           "if each.lock in OURS_OR_MAYBE]", "if each.lock is not Lock.NONE]"),
    # mcm unlock
    Mutant("command-kept", "kept", "spares_a_kept_vm", "UNLOCK_ALL",
           "Veto.MACHINE:", 'Veto.KEEP: "", Veto.MACHINE:'),
    Mutant("command-quarantined", "quarantine", "spares_a_quarantined_vm", "UNLOCK_ALL",
           "Veto.MACHINE:", 'Veto.QUARANTINE: "", Veto.MACHINE:'),
    Mutant("command-reread", "kept", "spares_a_kept_vm", "Unlock.unlock",
           "selection.ours, selection.named)", "(), selection.named)"),
    Mutant("command-named", "unlock command", "spares_a_kept_vm", "Unlock.select",
           "for each in named}", "for each in found}"),
)
# fmt: on
