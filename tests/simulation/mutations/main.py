"""Mutants of the main seven guards, which the random runs must catch without a story."""

from tests.simulation.mutation import Mutant

# fmt: off
MUTANTS = (
    Mutant("crash-loop", "", "", "Claims.claim_on", "if machine.phase == CRASH_LOOP_BACK_OFF:", "if False:"),
    Mutant("cloud-before-cluster", "", "", "Collector._pass",
           "        listing = self._list()",
           "        import contextlib\n"
           '        vars(self._cluster).pop("snapshot", None)\n'
           "        with contextlib.suppress(Failure):\n"
           "            early = self._cluster.snapshot(wide=True)\n"
           "            self._cluster.snapshot = lambda wide: early\n"
           "        listing = self._list()"),
    Mutant("consistent-read", "", "", "GardenerCluster.snapshot",
           "    def snapshot(self, *, wide: bool) -> Snapshot:\n",
           "    def snapshot(self, *, wide: bool) -> Snapshot:\n"
           "        fresh = self._read_now(wide=wide)\n"
           '        cached, self._cached = getattr(self, "_cached", fresh), fresh\n'
           "        return cached\n"
           "\n"
           "    def _read_now(self, *, wide):\n"),
    Mutant("uid", "", "", "GraceClocks.observe",
           "self._started.get(key, fresh)",
           "next((at for old, at in self._started.items() if old.vm_id == key.vm_id), fresh)"),
    Mutant("grace", "", "", "Collector._find_due", "period.left <= 0", "True"),
    Mutant("breaker", "", "", "_breaker_cause", "if breaker and breaker.tripped:", "if False:"),
    Mutant("lease", "", "", "ClusterControllers.__init__", "fence() or self._probe", "self._probe"),
)
# fmt: on
