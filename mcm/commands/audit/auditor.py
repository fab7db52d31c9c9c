"""An audit, step by step: list the accounts, sort what they hold into clusters, judge it and price it."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from mcm.cloud.inventory import CloudAccount, ListingProgress
from mcm.commands.audit.grouping import ClusterGroup, group_by_cluster
from mcm.commands.audit.orphans import Orphans
from mcm.commands.audit.prices import PriceList, PriceSource, needed_prices
from mcm.commands.audit.report import (
    AuditedAccount,
    AuditedCluster,
    AuditedResource,
    AuditReport,
    Finding,
    Status,
    Summary,
)
from mcm.driver import Resource, ResourceKind
from mcm.errors import Failure, Problem
from mcm.runtime.clock import Clock
from mcm.runtime.deadlines import in_parallel
from mcm.sources.known import KnownClusters

_PARALLEL_ACCOUNTS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditRequest:
    provider: str
    accounts: tuple[str, ...] = ("",)
    """Profiles, projects or subscriptions. An empty one is the SDK's default."""
    regions: tuple[str, ...] = ()
    """Empty for all of them, as are the next two."""
    networks: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class _Holdings:
    """What one account holds."""

    account: AuditedAccount
    groups: Sequence[ClusterGroup]
    managed: Set[str]
    """The names of the account's managed clusters, including those that the request leaves out."""
    prices: PriceList | None
    errors: Sequence[Problem]


@dataclass(frozen=True, slots=True, kw_only=True)
class Auditor:
    open_account: Callable[[str], CloudAccount]
    clock: Clock
    known: KnownClusters = field(default_factory=KnownClusters)
    prices: PriceSource | None = None
    find_orphans: Callable[[Set[str]], Orphans] = lambda names: Orphans()
    """Scans the known clusters of these names."""
    progress: ListingProgress = lambda done, planned: None

    def audit(self, request: AuditRequest) -> AuditReport:
        """Change nothing. What fails is in the report's `errors`, and the rest is still reported."""
        opened = in_parallel([partial(self._open, each) for each in request.accounts], _PARALLEL_ACCOUNTS)
        # Two profiles can lead to one account, which must not be counted twice.
        accounts = {each.id: each for each in reversed(opened) if isinstance(each, CloudAccount)}
        calls = [partial(self._list, accounts[id], request) for id in sorted(accounts)]
        results = in_parallel(calls, _PARALLEL_ACCOUNTS)
        holdings = [each for each in results if isinstance(each, _Holdings)]

        groups = [group for each in holdings for group in each.groups]
        names = {group.name for group in groups if self.known.find(group.name) and _has_vm(group)}
        orphans = self.find_orphans(names) if names else Orphans()
        clusters = [self._judge(group, each, orphans) for each in holdings for group in each.groups]

        errors = [each for each in (*opened, *results) if isinstance(each, Problem)]
        errors += [error for each in holdings for error in each.errors]
        price_warnings = [warning for each in holdings if each.prices for warning in each.prices.warnings]
        return AuditReport(
            provider=request.provider,
            time=self.clock.now(),
            accounts=tuple(each.account for each in holdings),
            clusters=tuple(sorted(clusters, key=lambda cluster: cluster.summary.rank)),
            checked=self.known.checked,
            price_source=self.prices.description if self.prices else "",
            missing_prices=tuple(sorted({key for each in holdings for key in _missing_prices(each)})),
            errors=tuple(dict.fromkeys((*errors, *orphans.errors))),
            warnings=tuple(dict.fromkeys((*self.known.warnings, *orphans.warnings, *price_warnings))),
        )

    def _open(self, selector: str) -> CloudAccount | Problem:
        try:
            return self.open_account(selector)
        except Failure as failure:
            return failure.problem

    def _list(self, account: CloudAccount, request: AuditRequest) -> _Holdings | Problem:
        try:
            listing = account.list_resources(request.regions, self.progress)
        except Failure as failure:
            return failure.problem
        # A resource with several marks is shown under the cluster that was asked for, or one that exists.
        prefer = request.clusters.__contains__ if request.clusters else self._is_known
        groups, unmarked = group_by_cluster(listing, prefer)
        managed = {group.name for group in groups if group.managed_by}
        misspelled = _find_misspelled(request.clusters, {group.name for group in groups})
        groups = [
            group
            for group in groups
            if group.name in (request.clusters or [group.name])
            and group.network in (request.networks or [group.network])
        ]
        keys = needed_prices(each for group in groups for each in group.resources)
        return _Holdings(
            account=AuditedAccount(
                id=account.id,
                selector=account.selector,
                regions=listing.regions,
                unmarked=Counter(each.kind for each in unmarked),
            ),
            groups=groups,
            managed=managed,
            prices=self.prices.look_up(account, keys) if self.prices else None,
            errors=[*(each.problem for each in listing.problems), *misspelled],
        )

    def _is_known(self, name: str) -> bool:
        return bool(self.known.find(name))

    def _judge(self, group: ClusterGroup, holdings: _Holdings, orphans: Orphans) -> AuditedCluster:
        evidence, account, prices = self.known.find(group.name), holdings.account.id, holdings.prices
        status = Status.KNOWN if evidence else Status.MANAGED if group.managed_by else Status.UNKNOWN
        other_managed = holdings.managed - {group.name}
        resources = [
            AuditedResource(
                each,
                group.name,
                account,
                self._choose_finding(each, status, other_managed, orphans),
                prices.monthly_cost(each) if prices else None,
            )
            for each in group.resources
        ]
        resources.sort(key=lambda each: (-(each.monthly_cost or 0), each.resource.id))
        return AuditedCluster(
            name=group.name,
            account=account,
            region=group.region,
            network=group.network,
            status=status,
            evidence=evidence or group.managed_by,
            resources=tuple(resources),
            summary=Summary.of(resources),
        )

    def _choose_finding(
        self, resource: Resource, status: Status, managed: Set[str], orphans: Orphans
    ) -> Finding:
        marks = resource.clusters
        if status is Status.UNKNOWN and managed.isdisjoint(marks) and not any(map(self._is_known, marks)):
            return Finding.UNKNOWN_CLUSTER
        if resource.kind != ResourceKind.VM:
            return Finding.IN_USE if resource.attached_to else Finding.UNATTACHED
        return Finding.ORPHAN if (resource.provider_id, resource.uid) in orphans.vms else Finding.IN_USE


def _find_misspelled(asked: Sequence[str], names: Set[str]) -> list[Problem]:
    """Azure's marks are in lower case. A name in another case must not pass for a clean teardown."""
    spellings = {name.lower(): name for name in names}
    return [
        Problem(f"cluster {name}", f"the marks have it spelled {other}; pass that with --cluster")
        for name in asked
        if name not in names and (other := spellings.get(name.lower()))
    ]


def _has_vm(group: ClusterGroup) -> bool:
    return any(each.kind == ResourceKind.VM for each in group.resources)


def _missing_prices(holdings: _Holdings) -> list[str]:
    if holdings.prices is None:
        return []
    needed = needed_prices(each for group in holdings.groups for each in group.resources)
    return [str(key) for key in needed - holdings.prices.prices.keys()]
