"""An audit, step by step: list the accounts, sort what they hold into clusters, judge it and price it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

from mcm.cloud.inventory import AccountListing, CloudAccount, ListingProgress
from mcm.commands.audit.changes import EarlierReport, compare
from mcm.commands.audit.findings import Usage, find_groups, is_loose_volume
from mcm.commands.audit.grouping import ClusterGroup, group_by_cluster
from mcm.commands.audit.next_steps import choose_flags
from mcm.commands.audit.orphans import Orphans
from mcm.commands.audit.prices import PriceList, PriceSource, needed_prices
from mcm.commands.audit.report import FLAGGED, AuditedCluster, AuditedResource, AuditReport, Status, Summary
from mcm.commands.audit.scope import AuditedAccount, AuditRequest, Gap
from mcm.driver import Resource, ResourceKind
from mcm.errors import Failure, Problem
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.sources.known import KnownClusters
from mcm.sources.references import References

_PARALLEL_ACCOUNTS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class _Holdings:
    """What one account holds. It does not refer to the driver, whose clients take much memory."""

    account: AuditedAccount
    clusters: Sequence[AuditedCluster]
    listed: Set[str]
    """The ID of every resource, marked or not, if there is an earlier report to compare with."""
    missing_prices: Set[str]
    errors: Sequence[Problem]
    warnings: Sequence[Problem]


@dataclass(frozen=True, slots=True, kw_only=True)
class Auditor:
    open_account: Callable[[str], CloudAccount]
    clock: Clock
    known: KnownClusters = field(default_factory=KnownClusters)
    references: Sequence[References] = ()
    prices: PriceSource | None = None
    find_orphans: Callable[[Set[str]], Orphans] = lambda names: Orphans()
    """Scans the known clusters of these names."""
    earlier: EarlierReport | None = None
    progress: ListingProgress = lambda done, planned: None

    def audit(self, request: AuditRequest) -> AuditReport:
        """Change nothing. What fails is in the report's `errors`, and the rest is still reported."""
        calls = [partial(self._examine, each, request) for each in request.accounts]
        results = dict(zip(request.accounts, in_parallel(calls, _PARALLEL_ACCOUNTS), strict=True))
        failures = {selector: each for selector, each in results.items() if isinstance(each, Problem)}
        # Two profiles can lead to one account, which must not be counted twice.
        by_id = {each.account.id: each for each in reversed(results.values()) if isinstance(each, _Holdings)}
        holdings = [by_id[id] for id in sorted(by_id)]

        clusters = [cluster for each in holdings for cluster in each.clusters]
        names = {each.name for each in clusters if _needs_scan(each)}
        orphans = self.find_orphans(names) if names else Orphans()
        clusters = [_add_verdicts(each, orphans) if _needs_scan(each) else each for each in clusters]

        errors = [*failures.values(), *(error for each in holdings for error in each.errors), *orphans.errors]
        warnings = [*self.known.warnings, *orphans.warnings, *(w for each in holdings for w in each.warnings)]
        report = AuditReport(
            request=request,
            time=self.clock.now(),
            accounts=tuple(each.account for each in holdings),
            failed_accounts=tuple(failures),
            clusters=tuple(sorted(clusters, key=lambda cluster: cluster.summary.rank)),
            checked=self.known.checked,
            is_blind=self.known.is_blind,
            price_source=self.prices.description if self.prices else "",
            missing_prices=tuple(sorted({key for each in holdings for key in each.missing_prices})),
            errors=tuple(dict.fromkeys(errors)),
            warnings=tuple(dict.fromkeys(warnings)),
        )
        if self.earlier is None:
            return report
        listed = {each.account.id: each.listed for each in holdings}
        return replace(report, changes=compare(self.earlier, report, listed))

    def _examine(self, selector: str, request: AuditRequest) -> _Holdings | Problem:
        try:
            cloud = self.open_account(selector)
            listing = cloud.list_resources(request.regions, self.progress)
        except Failure as failure:
            return failure.problem
        # A resource with several marks is shown under the cluster that was asked for, or one that exists.
        groups, unmarked = group_by_cluster(
            listing,
            lambda name: (
                name in request.clusters
                if request.clusters
                else bool(self.known.find(name)) or listing.managed.has(name)
            ),
        )
        account = _describe_account(cloud, listing, unmarked)
        usage = Usage(listing.resources, groups, self.known.find, self.references)
        places: dict[str, list[ClusterGroup]] = defaultdict(list)
        for group in (*groups, *_group_loose_volumes(unmarked)):
            places[group.name].append(group)
        chosen = [g for each in places.values() for g in each if request.includes([g.name], g.network)]
        keys = needed_prices(each for group in chosen for each in group.resources)
        prices = self.prices.look_up(cloud, keys) if self.prices else None
        shares = find_groups(request, account.id, listing.resources)

        def judge(group: ClusterGroup) -> AuditedCluster:
            status, evidence = self._find_status(group)
            resources = _judge_resources(group, status, account.id, usage, prices, shares)
            return AuditedCluster(
                name=group.name,
                account=account,
                region=group.region,
                network=group.network,
                status=status,
                evidence=evidence,
                unchecked=status is Status.MANAGED and not listing.managed.has(group.name),
                flags=choose_flags(request, account, group, places[group.name]),
                resources=resources,
                summary=Summary.of(resources, account.failed_kinds(group.region)),
            )

        unknown = {each.name for each in groups if self._find_status(each)[0] is Status.UNKNOWN}
        misspelled = _find_misspelled(request, places.keys(), unknown)
        return _Holdings(
            account=account,
            clusters=[judge(group) for group in chosen],
            listed={each.id for each in listing.resources} if self.earlier else set(),
            missing_prices={str(key) for key in keys - prices.prices.keys()} if prices else set(),
            errors=[*(each.problem for each in listing.problems), *misspelled],
            warnings=[*listing.managed.problems, *(prices.warnings if prices else ())],
        )

    def _find_status(self, group: ClusterGroup) -> tuple[Status, str]:
        if not group.name:
            return Status.UNMARKED, ""
        if evidence := self.known.find(group.name):
            return Status.KNOWN, evidence
        if group.managed_by:
            return Status.MANAGED, group.managed_by
        return Status.UNKNOWN, group.abandoned_by and f"{group.abandoned_by} has no such cluster"


def _describe_account(
    cloud: CloudAccount, listing: AccountListing, unmarked: Sequence[Resource]
) -> AuditedAccount:
    return AuditedAccount(
        id=cloud.id,
        selector=cloud.selector,
        regions=listing.regions,
        kinds=cloud.kinds,
        gaps=tuple(Gap(region=each.region, kinds=each.kinds) for each in listing.problems),
        unmarked=Counter(each.kind for each in unmarked),
        is_read_only=cloud.is_read_only,
        managed_service=listing.managed.service,
        managed_service_answered=bool(listing.managed.service) and not listing.managed.unanswered,
    )


def _group_loose_volumes(unmarked: Sequence[Resource]) -> Iterator[ClusterGroup]:
    """A CSI driver marks its volumes with a cluster's name only if it was told one."""
    by_region = defaultdict(list)
    for each in filter(is_loose_volume, unmarked):
        by_region[each.region].append(each)
    for region, volumes in by_region.items():
        yield ClusterGroup(name="", region=region, network="", resources=tuple(volumes))


def _judge_resources(
    group: ClusterGroup,
    status: Status,
    account: str,
    usage: Usage,
    prices: PriceList | None,
    shares: Mapping[str, str],
) -> tuple[AuditedResource, ...]:
    resources = [
        AuditedResource(
            resource=each,
            cluster=group.name,
            account=account,
            finding=(finding := usage.judge(each, cluster_is_unknown=status is Status.UNKNOWN)),
            monthly_cost=prices.monthly_cost(each) if prices else None,
            is_unattached=usage.is_unattached(each) and finding in FLAGGED,
            group=shares.get(each.id),
        )
        for each in group.resources
    ]
    return tuple(sorted(resources, key=lambda each: (-(each.monthly_cost or 0), each.resource.id)))


def _needs_scan(cluster: AuditedCluster) -> bool:
    return cluster.status is Status.KNOWN and ResourceKind.VM in cluster.summary.kinds


def _add_verdicts(cluster: AuditedCluster, orphans: Orphans) -> AuditedCluster:
    verdicts = [orphans.find(each.resource) for each in cluster.resources]
    resources = tuple(
        replace(each, finding=verdict) if verdict in FLAGGED else each
        for each, verdict in zip(cluster.resources, verdicts, strict=True)
    )
    return replace(
        cluster,
        resources=resources,
        summary=Summary.of(resources, cluster.summary.failed_kinds),
        unchecked=cluster.name in orphans.incomplete or not any(verdicts),
    )


def _find_misspelled(request: AuditRequest, names: Set[str], unknown: Set[str]) -> list[Problem]:
    """A name that the marks spell otherwise must not pass for a clean teardown.

    Azure's are in lower case. Gardener's begin with the project, and OpenStack's with the namespace.
    """
    spellings = {name.lower(): name for name in names}
    prefix = r".+-" if request.provider == "openstack" else r"shoot--.+--"
    problems = []
    for name in (each for each in request.clusters if each not in names):
        if other := spellings.get(name.lower()):
            message = f"the marks have it spelled {other}; pass that with --cluster"
            problems.append(Problem(f"cluster {name}", message))
        for other in sorted(unknown - set(request.clusters)):
            if re.fullmatch(prefix + re.escape(name), other):
                message = f"the marks may have it as {other}; pass that with --cluster, or else with --known"
                problems.append(Problem(f"cluster {name}", message))
    return problems
