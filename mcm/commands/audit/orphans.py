"""Asks `mcm scan` for its verdicts on the known clusters that an audit has come across."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from mcm.cloud.calls import Timeouts
from mcm.cloud.inventory import AccountLimits
from mcm.commands.scan.scanner import Scan, ScanResult
from mcm.controllers.orphans.judging.breaker import Limits
from mcm.controllers.orphans.judging.verdicts import Kind, Reason
from mcm.errors import Failure, Problem
from mcm.sources.connection import Connection
from mcm.sources.known import KnownClusters


@dataclass(frozen=True, slots=True, kw_only=True)
class Orphans:
    vms: Set[tuple[str, str]] = frozenset()
    """The provider ID and uid of each orphan, whether or not the breaker holds it."""
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()


def scan_known_clusters(
    names: Set[str],
    *,
    known: KnownClusters,
    connections: Mapping[str, Connection],
    limits: AccountLimits,
    required: bool,
) -> Orphans:
    """A scan needs more rights than the rest of an audit, so its failure is a warning unless `required`."""
    homes = {home for name in names for home in known.homes.get(name.lower(), ())}
    vms: set[tuple[str, str]] = set()
    failures: list[Problem] = []
    caveats: list[Problem] = []
    for source in sorted({source for source, _ in homes}):
        result = _scan(connections[source], {namespace for s, namespace in homes if s == source}, limits)
        suspects = {
            (finding.vm.provider_id, finding.vm.uid): cluster
            for cluster, assessment in result.assessments.items()
            for finding in assessment.findings.values()
            if finding.verdict.kind == Kind.ORPHAN or finding.verdict.reason == Reason.MASS_DELETION
        }
        vms.update(suspects)
        caveats += [problem for cluster, problem in result.warnings if cluster in suspects.values()]
        if result.errors:
            more = f" (`mcm scan -A` shows all {len(result.errors)} errors)" if len(result.errors) > 1 else ""
            failures.append(Problem(source, f"some orphans may be missing: {result.errors[0][1]}{more}"))
    if required:
        return Orphans(vms=vms, errors=tuple(failures), warnings=tuple(caveats))
    return Orphans(vms=vms, warnings=(*failures, *caveats))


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
