"""Each guard of the collector, and the edit that removes it."""

from typing import NamedTuple


class Mutant(NamedTuple):
    name: str
    file: str
    """Under mcm/."""
    old: str
    """Occurs exactly once in the file."""
    new: str
    unaided: bool = False
    """The random runs must find it without the help of a story."""


_LISTING = "inventory = list_cloud("
_SNAPSHOT = "    def snapshot(self, *, wide: bool) -> Snapshot:\n"

MUTANTS = (
    Mutant(
        "crash-loop",
        "orphans/verdicts.py",
        "if any(machine.phase == CRASH_LOOP_BACK_OFF for",
        "if any(False for",
        unaided=True,
    ),
    Mutant(
        "cloud-before-cluster",
        "orphans/collector.py",
        _LISTING,
        f"""import contextlib, mcm.errors
        vars(self._cluster).pop("snapshot", None)
        with contextlib.suppress(mcm.errors.Failure):
            early = self._cluster.snapshot(wide=True)
            self._cluster.snapshot = lambda wide: early
        {_LISTING}""",
        unaided=True,
    ),
    Mutant(
        "consistent-read",
        "sources/gardener.py",
        _SNAPSHOT,
        f"""{_SNAPSHOT}        fresh = self._read_now(wide=wide)
        cached, self._cached = getattr(self, "_cached", fresh), fresh
        return cached

    def _read_now(self, *, wide):
""",
        unaided=True,
    ),
    Mutant(
        "uid",
        "orphans/grace.py",
        "self._started.get(key, fresh)",
        "next((at for old, at in self._started.items() if old.vm_id == key.vm_id), fresh)",
        unaided=True,
    ),
    Mutant("grace", "orphans/collector.py", "wait.left <= 0", "True", unaided=True),
    Mutant("breaker", "orphans/assessment.py", "if not breaker.tripped:", "if True:", unaided=True),
    Mutant("lease", "orphans/deleter.py", "self._refusal() or ", "", unaided=True),
    # Verdicts
    Mutant("claim-by-id", "orphans/verdicts.py", "claims.by_id.get(vm_id)", "None"),
    Mutant("claim-by-node", "orphans/verdicts.py", "claims.by_node.get(name)", "None"),
    Mutant("in-flight", "orphans/verdicts.py", "if any(_in_flight(machine) for", "if any(False for"),
    Mutant("keep", "orphans/verdicts.py", "if spared:", "if False:"),
    Mutant("protected", "orphans/verdicts.py", "if vm.protected:", "if False:"),
    Mutant("other-owner", "orphans/verdicts.py", "if vm.owner:", "if False:"),
    Mutant("unknown-provider-id", "orphans/verdicts.py", "if machine in claims.unreadable:", "if False:"),
    Mutant("live-node", "orphans/verdicts.py", "(life := _life(node, now))", '(life := "")'),
    Mutant("lately-live-node", "orphans/verdicts.py", "now - node.unready_since < NODE_MEMORY", "False"),
    Mutant("cordon", "orphans/verdicts.py", "approved and node.cordoned", "approved"),
    Mutant("unread-nodes", "orphans/survey.py", "problem = snapshot.problem", "problem = None"),
    # The last checks
    Mutant("window", "orphans/deleter.py", "now - warrant.read_began > BEGIN_WITHIN", "False"),
    Mutant("later-pass", "orphans/deleter.py", "warrant.epoch != self._epoch", "False"),
    Mutant(
        "last-check",
        "orphans/deleter.py",
        "if self._refusal() or",
        "if begin: pass\n            elif self._refusal() or",
    ),
    Mutant("record-version", "orphans/ledger.py", '"" if force else record.metadata.resource_version', '""'),
    Mutant(
        "record-first", "orphans/deleter.py", "self._ledger.update(warrant.record, status)", "warrant.record"
    ),
    Mutant("uid-in-record", "cloud/calls.py", "vm_id, vm.uid)", 'vm_id, "")'),
    Mutant("confirm-verdict", "orphans/deleter.py", "if key not in due:", "if False:"),
    Mutant("confirm-window", "orphans/deleter.py", "read_began > FRESH_FOR", "read_began > 1e18"),
    Mutant("confirm-lease", "orphans/deleter.py", "else self._refusal()", 'else ""'),
    # Grace and approval
    Mutant("restore-failed-scope", "orphans/collector.py", " or seen.unlisted.get(key)", ""),
    Mutant("restore-rule", "orphans/collector.py", "verdict.reason in OWNED", "verdict.reason in ()"),
    Mutant("own-clock", "orphans/collector.py", "= settings.trust_ledger", "= True"),
    Mutant("approval-only", "orphans/collector.py", "and not settings.approval_only", ""),
    Mutant("approval-expiry", "orphans/records.py", "given < APPROVAL_LIFE", "given"),
    Mutant("void-approval", "orphans/assessment.py", "not in memory.void_approvals", "not in ()"),
    # The breaker
    Mutant("breaker-limit", "orphans/breaker.py", "self.suspects > limits.limit", "False"),
    Mutant("breaker-no-machine", "orphans/breaker.py", "not self.has_machines", "False"),
    Mutant("breaker-failed-scope", "orphans/assessment.py", "if not all_listed:", "if False:"),
    Mutant("breaker-last-listing", "orphans/survey.py", "judged.missing(memory.listings)", "()"),
    Mutant("breaker-ledger", "orphans/assessment.py", "record.unapproved_lately(now)", "False"),
    Mutant(
        "breaker-memory", "orphans/deleter.py", "return frozenset(self._unapproved)", "return frozenset()"
    ),
    # The lease
    Mutant("lease-wait", "kube/lease.py", "self._clock.monotonic() < self._free_at", "False"),
    Mutant("lease-deadline", "kube/lease.py", "extend(began +", "extend(self._clock.monotonic() +"),
    Mutant("lease-version", "kube/lease.py", "version=lease.metadata.resource_version", 'version=""'),
    # Progress
    Mutant("retry", "orphans/deleter.py", "self._clock.monotonic() + delay, problem", "1e18, problem"),
)
