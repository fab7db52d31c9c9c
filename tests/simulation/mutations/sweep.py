"""Mutants of the sweep."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    # The two steps
    Mutant("sweep-repeats", "repeat", "plain_sweeps_crashes", "Planner._needs_mark",
           "(mark is None or mark.phase is Phase.STOPPING)", "True"),
    Mutant("sweep-retry-deletes", "first step", "plain_sweeps_crashes", "Sweep.carry_out",
           "if plan.step is Action.STOP:", "if plan.step is Action.STOP and not self._cluster.marks:"),
    Mutant("sweep-unmarked", "wait", "nothing_unmarked", "Planner._find_why_not_due",
           'return "no earlier run has marked it"', 'return ""'),
    Mutant("sweep-early", "wait", "nothing_unmarked", "Planner._is_ripe", "not self._request.wait", "True"),
    Mutant("sweep-unstopped", "wait", "stop_never_reached", "Planner._find_why_not_due",
           "resource.state is PowerState.STOPPED", "True"),
    Mutant("sweep-undated", "wait", "plain_sweeps_crashes", "_is_older",
           "resource.created is not None and time is not None and resource.created <= time", "True"),
    Mutant("sweep-hibernated", "hibernation", "may_be_hibernated", "Planner._find_hibernation_doubt",
           "self._garden_asked", "True"),
    # Signs of life
    Mutant("sweep-running", "life", "a_sweep_begins_again", "MarkedCluster._was_started",
           "return True", "return False"),
    Mutant("sweep-restarted", "life", "a_sweep_begins_again", "MarkedCluster._was_started",
           "!= mark.own.started", "is None"),
    Mutant("sweep-first-start", "life", "a_sweep_begins_again", "MarkedCluster._was_started",
           "resource.started is not None", "False"),
    Mutant("sweep-gained", "life", "a_sweep_begins_again", "MarkedCluster._explains", "not unmarked", "True"),
    Mutant("sweep-attached", "life", "a_sweep_begins_again", "MarkedCluster._has_new_link",
           "then is not None", "False"),
    Mutant("sweep-forgets", "life", "a_sweep_begins_again", "Sweep.plan", "self._void_marks()", "pass"),
    Mutant("sweep-old-round", "life", "that_it_does_not_renew", "Changes.mark_all",
           "cluster.round + begin_again", "0"),
    # Witnesses
    Mutant("sweep-alive", "witness", "its_witness_changes", "Witnesses.read", "if signs:", "if False:"),
    Mutant("sweep-service", "witness", "its_witness_changes", "Sweep._ask_managed_service",
           "found.account.list_managed_clusters(found.listing.regions)", "found.listing.managed"),
    Mutant("sweep-keep", "veto", "a_witness_claims", "Witnesses.read", "tuple(self._records.values())", "()"),
    Mutant("sweep-volume", "veto", "a_witness_claims", "_disks", "_pick(volume.spec, *_VOLUME_FIELDS)", "()"),
    Mutant("sweep-unread", "veto", "a_witness_claims", "read_references",
           "unread.add(resource.kind)", "pass"),
    # What goes
    Mutant("sweep-data", "asked", "kinds_that_were_asked", "_find_include",
           '"volumes", "it holds data"', '"", ""'),
    Mutant("sweep-address", "asked", "kinds_that_were_asked", "_find_include", '"addresses",', '"",'),
    Mutant("sweep-snapshot", "asked", "kinds_that_were_asked", "_find_include", '"snapshots",', '"",'),
    Mutant("sweep-network", "asked", "kinds_that_were_asked", "_find_include", '"network",', '"",'),
    Mutant("sweep-own-kind", "asked", "kinds_that_were_asked", "_find_include", "(resource.kind,", '("",'),
    Mutant("sweep-held-network", "network", "serves_somebody_else", "_serves_network",
           "cluster in network.clusters", "False"),
    Mutant("sweep-shared-network", "network", "serves_somebody_else", "_find_held_networks",
           "_index_networks(staying).items()", "()"),
    # Undoing it
    Mutant("sweep-undo-all", "undo", "an_undone_sweep", "Changes._mark",
           "else Phase.OFF", "else Phase.STOPPED"),
    Mutant("sweep-undo-early", "undo", "an_undone_sweep", "Changes.undo_all",
           " if r.id not in keep_mark", ""),
)
# fmt: on
