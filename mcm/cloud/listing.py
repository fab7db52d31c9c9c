"""Lists a cluster's scopes: each once, all in parallel, and each failure on its own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from mcm.cloud.calls import CallFailed, CloudCalls
from mcm.errors import Failure, Problem
from mcm.model import Binding, Cluster
from mcm.orphans.assessment import Scope
from mcm.runtime.deadlines import in_parallel

_PARALLEL_SCOPES = 16
_OUTAGES_A_SCOPE = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Inventory:
    scopes: tuple[Scope, ...] = ()
    failed: tuple[str, ...] = ()
    """Scopes that no class could list."""
    problems: tuple[Problem, ...] = ()
    complete: bool
    """Every class has a scope, and every scope was listed."""

    def missing(self, earlier: Iterable[Scope]) -> tuple[Scope, ...]:
        """Those of these listings that a fault has kept us from renewing."""
        troubled = {problem.object for problem in self.problems}
        listed = {scope.binding.scope for scope in self.scopes}
        covered = {each for scope in self.scopes for each in scope.fingerprints}
        return tuple(
            scope
            for scope in earlier
            if (scope.binding.scope in self.failed or scope.binding.object in troubled)
            and scope.binding.scope not in listed
            and covered.isdisjoint(scope.fingerprints)
        )


def list_cloud(cluster: Cluster, calls: CloudCalls, progress: Callable[[int], object]) -> Inventory:
    try:
        bindings = cluster.bindings()
    except Failure as failure:
        return Inventory(problems=(failure.problem,), complete=False)
    unbound = [each for each in bindings if isinstance(each, Problem)]
    groups: dict[tuple[str, str], list[Binding]] = {}
    for each in bindings:
        if isinstance(each, Binding):
            groups.setdefault((each.provider, each.scope), []).append(each)
    calls.retain({scope for _, scope in groups})
    results = in_parallel(
        [partial(_list_scope, group, calls, progress) for group in groups.values()], _PARALLEL_SCOPES
    )
    failed = tuple(name for (_, name), (scope, _) in zip(groups, results, strict=True) if scope is None)
    return Inventory(
        scopes=tuple(scope for scope, _ in results if scope),
        failed=failed,
        problems=(*unbound, *(problem for _, problems in results for problem in problems)),
        complete=not unbound and not failed,
    )


def _list_scope(
    group: Sequence[Binding], calls: CloudCalls, progress: Callable[[int], object]
) -> tuple[Scope | None, list[Problem]]:
    problems, outages = [], 0
    for binding in group:
        try:
            vms = calls.list(binding, progress)
        except CallFailed as failure:
            problems.append(failure.problem)
            outages += failure.outage
            # Another class's credentials may work; but asking 30 times cures no throttling or outage.
            if failure.throttled or outages == _OUTAGES_A_SCOPE:
                break
        else:
            return Scope(binding, tuple(sorted({each.fingerprint for each in group})), vms), problems
    return None, problems
