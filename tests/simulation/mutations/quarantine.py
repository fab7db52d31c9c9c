"""Mutants of the quarantine."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("quarantine", "quarantine", "its_time_is_over", "next_step", "Step.STOP if quarantine else ", ""),
    Mutant("quarantine-wait", "quarantine", "its_time_is_over", "next_step", "now >= until", "True"),
    Mutant("quarantine-running", "quarantine", "not_seen_stopped", "next_step",
           "(vm.state == PowerState.STOPPED or", "(True or"),
    Mutant("quarantine-anew", "quarantine", "lasts_as_long", "_end_suspicion",
           ", quarantined_at=None, quarantined_until=None", ""),
    Mutant("stop-confirm", "called off", "a_stop_is_called_off", "Executor.stop",
           "stop_vm(vm), permit.refusal)", "stop_vm(vm), str)"),
    Mutant("stop-counts", "breaker", "a_stop_counts", "Actions._record_attempt",
           "if finding.approved else stamp", "if finding.approved or order.step == Step.STOP else stamp"),
    Mutant("stop-retry", "progress", "a_stop_that_failed", "next_step",
           "(Stop.UNDONE, Stop.REQUESTED)", "(Stop.UNDONE,)"),
    Mutant("unstoppable", "progress", "cannot_be_stopped", "next_step", " or stop == Stop.IMPOSSIBLE", ""),
    Mutant("stop-expired", "approval", "only_requested", "OrphanVM.is_approved",
           "self.status.stop != Stop.REQUESTED", "True"),
    Mutant("restarted-unstoppable", "restarted", "only_a_person_could_stop", "observe_stop",
           "return Stop.NOT_NEEDED", "return Stop.IMPOSSIBLE"),
    Mutant("restarted", "restarted", "waits_for_a_person", "judge_vms", "if restarted:", "if False:"),
    Mutant("restarted-approval", "restarted", "a_later_start", "judge_vms", "approved = False  #", "pass  #"),
    Mutant("start-on-claim", "start again", "a_claim_starts", "owes_start", "= claimed or ", "= "),
    Mutant("start-on-restore", "start again", "a_restore_starts", "owes_start",
           " or record.spec.restore_at is not None", ""),
    Mutant("start-unasked", "start", "leaves_a_quarantined_vm_stopped", "owes_start",
           "record.spec.restore_at is not None", "True"),
    Mutant("start-only-ours", "start", "a_person_stopped", "Actions._record_attempt",
           "else Stop.NOT_NEEDED", "else Stop.CONFIRMED"),
)
# fmt: on
