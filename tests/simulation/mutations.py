"""Each guard of the product, and the edit that removes it."""

from typing import NamedTuple


class Mutant(NamedTuple):
    name: str
    guarantee: str
    """The one that its story must report as broken."""
    story: str
    """Part of the name of the test that catches it; empty if the random runs must do so unaided."""
    file: str
    """Under mcm/."""
    old: str
    """Occurs exactly once in the file."""
    new: str


_LISTING = "        listed = self.gate.list_cloud(self._list)"
_READ_FIRST = """        import contextlib
        vars(self._cluster).pop("snapshot", None)
        with contextlib.suppress(Failure):
            early = self._cluster.snapshot(wide=True)
            self._cluster.snapshot = lambda wide: early
"""
_SNAPSHOT = "    def snapshot(self, *, wide: bool) -> Snapshot:\n"
_CACHED = """        fresh = self._read_now(wide=wide)
        cached, self._cached = getattr(self, "_cached", fresh), fresh
        return cached

    def _read_now(self, *, wide):
"""
_SAME_ID = "next((at for old, at in self._started.items() if old.vm_id == key.vm_id), fresh)"

_ACTIONS, _ASSESSMENT, _COLLECTOR = "orphans/actions.py", "orphans/assessment.py", "orphans/collector.py"
_GATE, _PLAN, _POLICY = "orphans/gate.py", "orphans/plan.py", "orphans/policy.py"
_QUARANTINE, _VERDICTS = "orphans/quarantine.py", "orphans/verdicts.py"
_RELEASER, _EVIDENCE, _SHORTCUT = "locks/releaser.py", "locks/evidence.py", "orphans/shortcut.py"
_CONTROLLER, _LOOKALIKES = "orphans/controller.py", "orphans/lookalikes.py"

# fmt: off
_TABLE = (
    # The main seven
    ("crash-loop", "", "", _VERDICTS, "if any(machine.phase == CRASH_LOOP_BACK_OFF for", "if any(False for"),
    ("cloud-before-cluster", "", "", _COLLECTOR, _LISTING, _READ_FIRST + _LISTING),
    ("consistent-read", "", "", "sources/gardener.py", _SNAPSHOT, _SNAPSHOT + _CACHED),
    ("uid", "", "", "orphans/grace.py", "self._started.get(key, fresh)", _SAME_ID),
    ("grace", "", "", _COLLECTOR, "period.left <= 0", "True"),
    ("breaker", "", "", _ASSESSMENT, "if breaker and breaker.tripped:", "if False:"),
    ("lease", "", "", "operator/controllers.py", "lease() or self._probe", "self._probe"),

    # Verdicts
    ("claim-by-id", "unowned", "a_vm_that_is_accounted_for", _VERDICTS, "claims.by_id.get(vm_id)", "None"),
    ("claim-by-node", "unowned", "a_machine_that_only_names", _VERDICTS,
     "claims.by_node.get(name.lower())", "None"),
    ("in-flight", "unowned", "a_vm_that_is_accounted_for", _VERDICTS,
     "if any(is_in_flight(machine) for", "if any(False for"),
    ("keep", "kept", "a_vm_that_is_accounted_for", "records.py",
     "each in records if each.is_kept(now)}", "each in records if False}"),
    ("protected", "protected", "a_vm_that_is_accounted_for", _VERDICTS, "if vm.protected:", "if False:"),
    ("other-owner", "protected", "a_vm_that_is_accounted_for", _VERDICTS, "if vm.owner:", "if False:"),
    ("unknown-provider-id", "held", "a_vm_that_is_accounted_for", _VERDICTS,
     "if machine in claims.unreadable:", "if False:"),
    ("live-node", "held", "a_live_node", _VERDICTS, "_sign_of_life(node, now))", '"")'),
    ("lately-live-node", "held", "a_live_node", _VERDICTS, "now - node.unready_since < NODE_MEMORY", "False"),
    ("cordon", "held", "a_live_node", _VERDICTS, "approved and node.cordoned", "approved"),
    ("unread-nodes", "fresh read", "nodes_cannot_be_read", _ASSESSMENT,
     "doubted=doubted), snapshot.problem", "doubted=doubted), None"),

    # The last checks
    ("window", "fresh read", "a_deletion_that_waits", _GATE, "self.read_age <= BEGIN_WITHIN", "True"),
    ("later-pass", "unowned", "a_deletion_that_waits", _GATE, "self._round is self._gate._reading", "True"),
    ("last-check", "leader", "paused_after_its_record", _ACTIONS,
     "if objection or not permit.may_begin():", "if objection:"),
    ("record-version", "approval", "withdrawn_after_the_read", "orphans/ledger.py",
     '"" if force else record.metadata.resource_version', '""'),
    ("record-first", "record", "a_machine_that_only_names", _ACTIONS,
     "self._ledger.update(order.record, status, notes)", "order.record"),
    ("uid-in-record", "record", "a_machine_that_only_names", "cloud/calls.py", "printable(vm.uid))", '"")'),
    ("confirm-verdict", "unowned", "a_call_that_stalls", _GATE,
     "if latest.steps.get(self.key) != self.step:", "if False:"),
    ("confirm-window", "fresh read", "a_call_that_stalls", _GATE,
     "read_began > FRESH_FOR", "read_began > 1e18"),
    ("confirm-lease", "leader", "paused_after_its_record", _GATE, "return gate._refusal()", 'return ""'),

    # Grace and approval
    ("restore-failed-scope", "grace", "claimed_suspect_of_a_failed_scope", _COLLECTOR,
     " or assessment.unlisted.get(key)", ""),
    ("restore-rule", "grace", "a_claimed_suspect_restarts", _COLLECTOR,
     "each and each.verdict.reason in OWNED", "False"),
    ("own-clock", "grace", "a_new_leader", _COLLECTOR, "        if resume:", "        if True:"),
    ("approval-only", "approval", "an_approval_expires", _COLLECTOR, "and not policy.approval_only", ""),
    ("approval-expiry", "approval", "an_approval_expires", "records.py",
     "- given < APPROVAL_LIFE", "is not None"),
    ("void-approval", "approval", "a_claim_ends_an_approval", "orphans/findings.py",
     "not in ended_approvals", "not in ()"),

    # The breaker
    ("breaker-limit", "breaker", "breaker_outlasts", "orphans/breaker.py",
     "self.suspects > limits.limit", "False"),
    ("breaker-no-machine", "breaker", "without_machines", "orphans/breaker.py",
     "not self.has_machines", "False"),
    ("breaker-failed-scope", "breaker", "does_not_clear_the_breaker", _ASSESSMENT,
     "if not reading.listing.complete:", "if False:"),
    ("breaker-last-listing", "breaker", "become_suspects", "orphans/reading.py",
     "judged.not_renewed(history.listings)", "()"),
    ("breaker-ledger", "breaker", "breaker_outlasts", _ASSESSMENT, "record.unapproved_lately(now)", "False"),
    ("breaker-memory", "breaker", "breaker_outlasts", _ASSESSMENT,
     "deleted.union(history.deleted)", "deleted"),
    ("breaker-parts-memory", "breaker", "still_count_as_parts", _ASSESSMENT,
     ".items() if parts_only}", ".items() if False}"),
    ("breaker-parts", "breaker", "a_breaker_of_their_own", _ASSESSMENT,
     "and parts_breaker.tripped:", "and False:"),
    ("breaker-parts-share", "breaker", "do_not_dilute", _ASSESSMENT, "(deleted & parts)", "deleted"),
    ("one-at-a-time", "one at a time", "releases_no_other", _ASSESSMENT,
     "elif key in need_approval:", "elif False:"),
    ("one-at-a-time-keep", "one at a time", "releases_no_other", _ASSESSMENT,
     "finding.verdict.reason == Reason.PROTECTED", "False"),
    ("one-at-a-time-stored", "one at a time", "releases_no_other", _ASSESSMENT,
     "if each.notes.needs_approval", "if False"),
    ("one-at-a-time-memory", "one at a time", "records_are_lost", _ASSESSMENT, "*history.need_approval,", ""),

    # The lease
    ("lease-wait", "leader", "a_machine_that_only_names", "kube/lease.py",
     "self._clock.monotonic() < self._free_at", "False"),
    ("lease-deadline", "leader", "was_overtaken", "kube/lease.py",
     "extend(began +", "extend(self._clock.monotonic() +"),
    ("lease-version", "leader", "was_overtaken", "kube/lease.py",
     "version=lease.metadata.resource_version", 'version=""'),
    ("stalled-leader", "stall", "gives_up_its_lease", "operator/leadership.py",
     "self._work.stuck(self._stall_limit)", "[]"),

    # Targets and outages
    ("returned-cluster", "fresh read", "a_cluster_that_returns", _POLICY,
     "if setup.gone and", "if False and"),
    ("no-target", "approval", "without_a_target", _POLICY, "if not setup.has_target", "if False"),
    ("default-approval", "approval", "an_approval_by_default", _POLICY,
     "and setup.approval_by_default", "and False"),
    ("wrong-target", "target", "the_wrong_target", _ASSESSMENT,
     "if wrong_target and not fault:", "if False:"),
    ("wrong-target-unknown", "target", "phase_unknown", _ASSESSMENT, "(RUNNING, UNKNOWN)", "(RUNNING,)"),
    ("wrong-target-memory", "target", "outlasts_the_records", _ASSESSMENT, "history.wrong_target or ", ""),
    ("wrong-target-stored", "target", "the_wrong_target", _PLAN, "_flag(assessment.wrong_target)", "None"),
    ("outage", "outage", "until_a_probe", "operator/probe.py", "self._refusal = cause", "pass"),
    ("outage-end", "grace", "an_outage_restarts", "operator/probe.py", "self._on_outage_end()", "pass"),

    # Watch events
    ("machine-event", "called off", "event_of_a_machine", _CONTROLLER,
     "notice_machines(machines,", "notice_machines((),"),
    ("event-during-read", "called off", "event_of_a_machine", _GATE, "gate._news or _News()", "_News()"),
    ("neighbour-event", "called off", "event_of_a_machine", _GATE,
     "_News(neighbours=set(machines))", "_News()"),
    ("keep-event", "called off", "event_of_a_keep", _CONTROLLER, "gate.call_off_vm(record.key)", "pass"),
    ("called-off-pass", "called off", "voids_its_read", _GATE, "if not this_round.called_off:", "if True:"),

    # Other clusters
    ("twin-keep", "kept", "holds_in_its_twin", "orphans/objections.py",
     "        if record:\n", "        if False:\n"),
    ("keeps-before-attempt", "kept", "holds_in_its_twin", "orphans/objections.py",
     "version = attempt.metadata.resource_version", 'version = "1"'),
    ("twin-approval", "one at a time", "through_a_twin", "orphans/objections.py",
     "theirs.notes.needs_approval and", "False and"),
    ("twin-quarantine", "quarantine", "holds_in_a_twin", "orphans/objections.py", "now < until", "False"),
    ("lost-access", "unowned", "does_not_narrow", "sources/widest.py", " or lost_access", ""),
    ("bad-credentials", "unowned", "does_not_narrow", "sources/widest.py", "if bad_credentials or", "if"),
    ("neighbour-node", "unowned", "a_neighbour_that_only", "claims.py",
     "by_node[machine.node_name.lower()] = machine", 'by_node[machine.node_name.lower() * own] = machine'),
    ("other-api", "unowned", "a_neighbour_that_only", "sources/finder.py", " + self._foreign.read.get()", ""),
    ("vanished-api", "unowned", "not_served", "sources/widest.py",
     "elif (group, kind) in self._seen:", "elif False:"),
    ("lookalike-network", "lookalike", "of_a_namesake", _LOOKALIKES, "vm.network not in networks", "False"),
    ("lookalike-tag", "lookalike", "of_a_namesake", _LOOKALIKES, "value) != value:", "value) is None:"),

    # Keeps and pauses
    ("keep-retention", "kept", "outlasts_a_week", _PLAN, "now) and not record.is_kept(now)", "now)"),
    ("keep-too-late", "kept", "reports_no_success", "orphans/keeps.py",
     "in (State.DELETING, State.DELETED):", "in ():"),
    ("keep-recreated", "kept", "was_re_created", "orphans/keeps.py", "name != first.metadata.name", "False"),
    ("keep-parts", "kept", "covers_the_parts", "records.py", "if vm.parts_only else", "if False else"),
    ("cluster-paused", "paused", "paused_in_the_middle", "sources/cluster_api.py", " or after.paused", ""),
    ("cluster-pause-event", "called off", "paused_in_the_middle", "sources/cluster_api_clusters.py",
     "if old.paused != new.paused:", "if False:"),
    ("pause", "grace", "a_pause_restarts", _POLICY, "blocked = pause or ", "blocked = "),
    ("pause-last-check", "paused", "approved_and_queued", "orphans/objections.py",
     "return reading.refusal", 'return ""'),
    ("pause-event", "called off", "event_of_a_pause", "sources/events.py",
     "yield PauseChanged(changed.spec.cluster)", "yield from ()"),
    ("pause-unread", "paused", "pause_that_cannot_be_read", "guarded.py", "if self.problem:", "if False:"),

    # The quarantine
    ("quarantine", "quarantine", "its_time_is_over", _QUARANTINE, "Step.STOP if quarantine else ", ""),
    ("quarantine-wait", "quarantine", "its_time_is_over", _QUARANTINE, "now >= until", "True"),
    ("quarantine-running", "quarantine", "not_seen_stopped", _QUARANTINE,
     "(vm.state == PowerState.STOPPED or", "(True or"),
    ("quarantine-anew", "quarantine", "lasts_as_long", _PLAN,
     "replace(notes, stop=stop, restore", "replace(record.notes, stop=stop, restore"),
    ("stop-confirm", "called off", "a_stop_is_called_off", _ACTIONS,
     "stop(finding.binding, finding.vm, permit.refusal)", "stop(finding.binding, finding.vm)"),
    ("stop-counts", "breaker", "a_stop_counts", _ACTIONS,
     "if finding.approved else stamp", "if finding.approved or order.step == Step.STOP else stamp"),
    ("stop-retry", "progress", "a_stop_that_failed", _QUARANTINE, "stop == Stop.REQUESTED or until", "until"),
    ("unstoppable", "progress", "cannot_be_stopped", _QUARANTINE, " or stop == Stop.IMPOSSIBLE", ""),
    ("stop-expired", "approval", "only_requested", "records.py", "self.notes.stop != Stop.REQUESTED", "True"),
    ("restarted-unstoppable", "restarted", "only_a_person_could_stop", "orphans/quarantine.py",
     "return Stop.NOT_NEEDED", "return Stop.IMPOSSIBLE"),
    ("restarted", "restarted", "waits_for_a_person", "orphans/findings.py", "if restarted:", "if False:"),
    ("restarted-approval", "restarted", "a_later_start", "orphans/findings.py",
     "approved = False  #", "pass  #"),
    ("start-on-claim", "start again", "a_claim_starts", _QUARANTINE, "(claimed or ", "("),
    ("start-on-restore", "start again", "a_restore_starts", _QUARANTINE, " or notes.restore is not None", ""),
    ("start-unasked", "start", "leaves_a_quarantined_vm_stopped", _QUARANTINE,
     "notes.restore is not None", "True"),
    ("start-only-ours", "start", "a_person_stopped", _ACTIONS, "else Stop.NOT_NEEDED", "else Stop.CONFIRMED"),

    # Locks
    ("lock", "lock", "was_lifted", "locks/locker.py", "(Lock.NONE, Lock.INCOMPLETE)\n\n", "(Lock.NONE,)\n\n"),
    ("release", "release", "a_scale_down", _RELEASER,
     "elif state.terminating_machine(entry.listed):", "elif False:"),
    ("release-retry", "release", "an_unlock_that_failed", _RELEASER,
     "store_result(listed.key, Lock.INCOMPLETE,", "store_result(listed.key, Lock.FOREIGN,"),
    ("unlock-read", "unlock", "a_late_event", _RELEASER,
     "machine := state.terminating_machine(listed)",
     "machine := self._watched.state().terminating_machine(listed)"),
    ("unlock-kept", "kept", "only_the_read_shows", _EVIDENCE,
     "ClusterState(snapshot, records,", "ClusterState(snapshot, (),"),
    ("unlock-paused", "paused", "only_the_read_shows", _EVIDENCE,
     "clock.now()).refusal", "clock.now()).problem"),
    ("unlock-neighbour", "unlock", "only_the_read_shows", _EVIDENCE,
     "snapshot(wide=True)", "snapshot(wide=False)"),
    ("unlock-keep-event", "called off", "an_unlock_is_called_off", _EVIDENCE, "in news.held:", "in ():"),
    ("unlock-claim-event", "called off", "an_unlock_is_called_off", _EVIDENCE,
     "if by_claims and", "if False and"),
    ("unlock-pause-event", "called off", "an_unlock_is_called_off", _EVIDENCE,
     "return news.called_off or ", "return "),
    ("unlock-lease", "leader", "an_unlock_is_called_off", _EVIDENCE,
     "called_off or self._context.refusal()", "called_off"),
    ("unlock-window", "fresh read", "an_unlock_is_called_off", _EVIDENCE,
     "if self.age(evidence) >", "if 0 >"),
    ("unlock-confirm", "called off", "an_unlock_is_called_off", _RELEASER,
     ", partial(refusal, begun=True))", ")"),
    ("unlock-lost-keep", "unlock", "the_end_of_its_keep", "locks/keep_labels.py",
     "kept, entry = record.is_kept(now),", "kept, entry = not record.closed,"),

    # Caches and copies
    ("cache-check", "progress", "a_stalled_watch", _SHORTCUT,
     "self._clock.monotonic() >= self._trusted_until or ", ""),
    ("cache-suspect", "grace", "a_new_suspect", _SHORTCUT,
     "record is not None and self._waits", "record is None or self._waits"),
    ("cache-approval", "progress", "not_hide_an_approval", _SHORTCUT,
     " and record.spec.approved_at is None", ""),
    ("catch-up", "unowned", "has_not_caught_up", "kube/catch_up.py",
     "        if reached < goal:", "        if False:"),
    ("catch-up-count", "unowned", "a_copy_of_one_namespace", "kube/catch_up.py",
     "len(items) == size.count", "True"),

    # Progress, and what the records say
    ("retry", "progress", "a_stop_that_failed", "orphans/workers.py",
     "self._clock.monotonic() + delay,", "1e18,"),
    ("parts-apart", "progress", "do_not_stop_the_collection", _ASSESSMENT,
     "vms = (ours | alive | deleted) - parts", "vms = ours | alive | deleted"),
    ("pool-tags", "progress", "a_removed_pool", _LOOKALIKES, " if not _SET_BY_TOOLS.search(key)", ""),
    ("unreachable-records", "progress", "old_records", _PLAN,
     "{State.KEPT, State.UNREACHABLE}", "{State.KEPT}"),
    ("gone-at-once", "gone", "one_listing_omits", _PLAN, "if successor or notes.missing_since", "if True"),
    ("suspect-age", "age", "one_listing_omits", _PLAN, "old.suspect_since or first_seen or ", ""),
)
# fmt: on
MUTANTS = tuple(Mutant(*row) for row in _TABLE)
