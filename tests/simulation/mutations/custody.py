"""Mutants of the rule that one process acts on a cluster at a time."""

from tests.simulation.mutation import Mutant

RULE = "one controller"

# fmt: off
MUTANTS = (
    Mutant("custody-taken", RULE, "second_controller_waits", "Custody._may_have",
           "holder is None or self._has_stopped(stored, holder)", "True"),
    Mutant("custody-hidden-lease", RULE, "second_controller_waits", "Custody._read_lease",
           "return None, str(refusal)", 'return LeaseSpec(), ""'),
    Mutant("custody-answer", RULE, "second_controller_waits", "Custody.notice",
           "status.holder.asked or not ours", "not ours"),
    Mutant("custody-renewals", RULE, "without_its_watch", "Custody._has_stopped",
           "holder.answers, renewed)", "holder.answers)"),
    Mutant("custody-version", RULE, "start_together", "_write_status",
           "version=meta.resource_version", 'version=""'),
    Mutant("custody-deadline", RULE, "stalls_before_a_deletion", "Custody._settle",
           "began + self._process.times.renew_deadline", "math.inf"),
    Mutant("custody-gate", RULE, "stalls_before_a_deletion", "ClusterControllers.__init__",
           "refusal() or custody.confirm() or refusal()", "refusal()"),
    Mutant("custody-lock", RULE, "unawares_locks_nothing", "ClusterControllers.__init__",
           "not custody.confirm()", "True"),
    Mutant("custody-takeover", RULE, "takes_over_within", "Custody._has_stopped",
           "holder.answer_seconds or", "1e6 or"),
)
# fmt: on
