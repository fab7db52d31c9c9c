"""Asks `mcm scan` for its verdicts on the known clusters that an audit has come across."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from mcm.cloud.calls import Timeouts
from mcm.cloud.inventory import AccountLimits
from mcm.commands.audit.report import FLAGGED, Finding
from mcm.commands.scan.scanner import Scan, ScanResult
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.judging.verdicts import Kind, Reason, Verdict
from mcm.driver import Resource
from mcm.errors import Failure, Problem
from mcm.sources.connection import Connection
from mcm.sources.known import KnownClusters


@dataclass(frozen=True, slots=True, kw_only=True)
class Orphans:
    verdicts: Mapping[tuple[str, str], Finding] = field(default_factory=dict)
    """The finding of each VM that a scan has judged, by its provider ID and uid."""
    incomplete: Set[str] = frozenset()
    """The clusters that may have more orphans, because a scan failed."""
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    def find(self, vm: Resource) -> Finding | None:
        return self.verdicts.get((vm.provider_id, vm.uid))


def scan_known_clusters(
    names: Set[str],
    *,
    known: KnownClusters,
    connections: Mapping[str, Connection],
    limits: AccountLimits,
    required: bool,
) -> Orphans:
    """A scan needs more rights than the rest of an audit, so its failure is a warning unless `required`."""
    homes: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name in names:
        for source, namespace in known.homes.get(name.lower(), ()):
            homes[source][namespace].add(name)
    verdicts: dict[tuple[str, str], Finding] = {}
    incomplete: set[str] = set()
    failures: list[Problem] = []
    caveats: list[Problem] = []
    for source, namespaces in sorted(homes.items()):
        result = _scan(connections[source], namespaces.keys(), limits)
        for cluster, assessment in result.assessments.items():
            own = {(f.vm.provider_id, f.vm.uid): _translate(f.verdict) for f in assessment.findings.values()}
            verdicts |= {vm: each for vm, each in own.items() if verdicts.get(vm) not in FLAGGED}
            if any(each in FLAGGED for each in own.values()):
                caveats += [_reword(problem) for about, problem in result.warnings if about == cluster]
        if result.errors:
            incomplete.update(*namespaces.values())
            more = f", and {len(result.errors) - 1} more failed" if len(result.errors) > 1 else ""
            failures.append(Problem(source, f"some orphans may be missing: {result.errors[0][1]}{more}"))
    errors, warnings = (failures, caveats) if required else ([], failures + caveats)
    return Orphans(verdicts=verdicts, incomplete=incomplete, errors=tuple(errors), warnings=tuple(warnings))


def _translate(verdict: Verdict) -> Finding:
    if verdict.kind is Kind.ORPHAN or verdict.reason is Reason.MASS_DELETION:
        return Finding.ORPHAN
    return Finding.HELD if verdict.kind is Kind.HOLD else Finding.IN_USE


def _reword(caveat: Problem) -> Problem:
    """An audit has many target clusters, so it lacks the flag that names a single one."""
    return Problem(caveat.object, caveat.message.replace("--target-kubeconfig or ", ""))


def _scan(connection: Connection, namespaces: Set[str], limits: AccountLimits) -> ScanResult:
    def prepare(connection: Connection) -> Scan:
        return Scan(connection, Limits(), Timeouts(listing=limits.list_timeout), limits.qps)

    try:
        scan = prepare(connection)
        # As in a plain `mcm scan`, a kubeconfig's only cluster may have its Nodes in that same kubeconfig.
        if len(scan.clusters) == 1 and connection.target(scan.clusters[0]) is None:
            result = prepare(_with_own_nodes(connection)).run()
            if not result.errors:
                return result
        scan.clusters = [each for each in scan.clusters if each.namespace in namespaces]
        return scan.run()
    except Failure as failure:
        return ScanResult(errors=[("", failure.problem)])


def _with_own_nodes(connection: Connection) -> Connection:
    return Connection(
        connection.options,
        control=connection.control,
        target_of=lambda _: connection.control,
        clock=connection.clock,
        plugins=connection.plugins,
        runner=connection.runner,
    )
