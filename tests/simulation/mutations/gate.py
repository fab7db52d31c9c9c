"""Mutants of the last checks before a change."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    # The last checks
    Mutant("window", "fresh read", "a_deletion_that_waits", "Permit.may_begin",
           "self.read_age <= BEGIN_WITHIN", "True"),
    Mutant("later-pass", "unowned", "a_deletion_that_waits", "Permit.may_begin",
           "self._round is self._gate._reading", "True"),
    Mutant("last-check", "leader", "paused_after_its_record", "Actions.prepare",
           "if objection or not permit.may_begin():", "if objection:"),
    Mutant("record-version", "approval", "withdrawn_after_the_read", "OrphanVMStore.update",
           '"" if force else record.metadata.resource_version', '""'),
    Mutant("record-first", "record", "a_machine_that_only_names", "Actions._record_attempt",
           "self._ledger.update(order.record, status, notes)", "order.record"),
    Mutant("uid-in-record", "record", "a_machine_that_only_names", "_key", "printable(vm.uid))", '"")'),
    Mutant("confirm-verdict", "unowned", "a_call_that_stalls", "Permit.refusal",
           "if latest.steps.get(self.key) != self.step:", "if False:"),
    Mutant("confirm-window", "fresh read", "a_call_that_stalls", "Permit.refusal",
           "read_began > FRESH_FOR", "read_began > 1e18"),
    Mutant("confirm-lease", "leader", "paused_after_its_record", "Permit.refusal",
           "return gate._refusal()", 'return ""'),
    # Watch events
    Mutant("machine-event", "called off", "event_of_a_machine", "OrphanController.notify",
           "notice_machines(machines,", "notice_machines((),"),
    Mutant("event-during-read", "called off", "event_of_a_machine", "Read.permit",
           "gate._news or _News()", "_News()"),
    Mutant("neighbour-event", "called off", "event_of_a_machine", "Gate.notice_machines",
           "_News(neighbours=set(machines))", "_News()"),
    Mutant("keep-event", "called off", "event_of_a_keep", "OrphanController.notify",
           "gate.call_off_vm(record.key)", "pass"),
    Mutant("called-off-pass", "called off", "voids_its_read", "Read.permit",
           "if not this_round.called_off:", "if True:"),
)
# fmt: on
