"""Lists a cluster's scopes in parallel. Each is listed once, and one that fails does not affect the rest."""

from collections.abc import Callable, Sequence
from functools import partial

from mcm.cloud.calls import CallFailed, CloudCalls
from mcm.driver import ThrottledError, UnavailableError
from mcm.errors import Failure, Problem
from mcm.model import Binding, ClusterListing, ScopeListing
from mcm.runtime.deadlines import in_parallel

_PARALLEL_SCOPES = 16
_MAX_OUTAGES = 3


def list_cloud(
    read_bindings: Callable[[], Sequence[Binding | Problem]],
    calls: CloudCalls,
    progress: Callable[[int], object] = lambda _: None,
) -> ClusterListing:
    try:
        bindings = read_bindings()
    except Failure as failure:
        return ClusterListing(problems=(failure.problem,), complete=False)
    unbound = [each for each in bindings if isinstance(each, Problem)]
    groups: dict[tuple[str, str], list[Binding]] = {}
    for each in bindings:
        if isinstance(each, Binding):
            groups.setdefault((each.provider, each.scope), []).append(each)
    calls.retain({scope for _, scope in groups})
    out_of_time = calls.start_listing()
    results = in_parallel(
        [partial(_list_scope, group, calls, progress, out_of_time) for group in groups.values()],
        _PARALLEL_SCOPES,
        calls.runner,
    )
    failed = tuple(scope for (_, scope), (listing, _) in zip(groups, results, strict=True) if listing is None)
    return ClusterListing(
        scopes=tuple(listing for listing, _ in results if listing),
        failed=failed,
        problems=(*unbound, *(problem for _, problems in results for problem in problems)),
        complete=not unbound and not failed,
    )


def _list_scope(
    group: Sequence[Binding],
    calls: CloudCalls,
    progress: Callable[[int], object],
    out_of_time: Callable[[], bool],
) -> tuple[ScopeListing | None, list[Problem]]:
    """List a scope with the first of its classes that works."""
    problems: list[Problem] = []
    outages = 0
    for binding in group:
        if out_of_time():
            message = (
                "was not listed, because earlier listings took too long; check the way to the cloud's API"
            )
            return None, problems or [Problem(binding.object, message)]
        try:
            vms = calls.list_vms(binding, progress)
        except CallFailed as failure:
            problems.append(failure.problem)
            outages += failure.caused_by(UnavailableError)
            # Another class's credentials may work, but they do not help with throttling or an outage.
            if failure.caused_by(ThrottledError) or outages == _MAX_OUTAGES:
                break
        else:
            return ScopeListing(binding, tuple(sorted({each.fingerprint for each in group})), vms), problems
    return None, problems
