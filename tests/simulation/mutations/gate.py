"""Mutants of the last checks before a change."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    # The last checks
    Mutant("window", "fresh read", "a_deletion_that_waits", "Permit.refusal",
           "grant.read.age > FRESH_FOR - needed", "False"),
    Mutant("later-pass", "unowned", "a_call_that_stalls", "Read.decide",
           "others | grants", "grants | gate._grants"),
    Mutant("last-check", "leader", "paused_after_its_record", "Permit.refusal", "gate._refusal()", '""'),
    Mutant("record-version", "approval", "withdrawn_after_the_read", "OrphanVMStore.update",
           '"" if force else record.metadata.resource_version', '""'),
    Mutant("record-first", "record", "a_machine_that_only_names", "Actions._record_attempt",
           "self._store.update(order.record, status)", "order.record"),
    Mutant("uid-in-record", "record", "a_machine_that_only_names", "_key", "printable(vm.uid))", '"")'),
    Mutant("confirm-verdict", "unowned", "a_call_that_stalls", "Permit.refusal",
           'return "the VM is no longer due"', 'return ""'),
    Mutant("confirm-window", "fresh read", "a_call_that_stalls", "Permit.refusal",
           "> FRESH_FOR - needed:", "> FRESH_FOR - needed and needed:"),
    Mutant("confirm-lease", "leader", "paused_after_its_record", "Executor.delete",
           "delete_vm(vm), permit.refusal)", "delete_vm(vm), str)"),
    # Watch events
    Mutant("machine-event", "called off", "event_of_a_machine", "OrphanController.notify",
           "notice_machines(machines,", "notice_machines((),"),
    Mutant("event-during-read", "called off", "event_of_a_machine", "Read.decide",
           "grants.values(), self.news)", "grants.values(), _News())"),
    Mutant("neighbour-event", "called off", "event_of_a_machine", "Gate.notice_machines",
           "_News(neighbours=set(machines))", "_News()"),
    Mutant("keep-event", "called off", "event_of_a_keep", "OrphanController.notify",
           "gate.call_off_vm(record.key,", "(record.key,"),
    Mutant("called-off-pass", "called off", "voids_its_read", "Read.decide", " or self.called_off", ""),
)
# fmt: on
