"""The result of an audit, which every output format reads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Self, TypeVar

from mcm.commands.audit.scope import BY_ACCOUNT, AuditedAccount, AuditRequest
from mcm.driver import Resource, ResourceKind
from mcm.errors import Problem

T = TypeVar("T")


class Status(StrEnum):
    KNOWN = "known"
    MANAGED = "managed"
    UNKNOWN = "unknown"
    """Nothing that was checked shows the cluster. It may be alive elsewhere."""
    UNMARKED = "unmarked"
    """Not a cluster, but the loose volumes of one region that name none."""


class Finding(StrEnum):
    UNKNOWN_CLUSTER = "unknown-cluster"
    ORPHAN = "orphan"
    HELD = "held"
    UNATTACHED = "unattached"
    SHARED = "shared"
    IN_USE = "in-use"


FLAGGED = (Finding.UNKNOWN_CLUSTER, Finding.ORPHAN, Finding.HELD, Finding.UNATTACHED)
"""The findings that may be leaks."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditedResource:
    resource: Resource
    cluster: str
    """Empty for a loose volume with no mark."""
    account: str
    finding: Finding
    monthly_cost: float | None
    is_unattached: bool = False
    """Also if its finding is `unknown-cluster`."""
    group: str | None = None
    """Its value for `--group-by`; None if it lacks the tag."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """Counts and the total cost of some resources."""

    kinds: Mapping[str, int]
    findings: Mapping[Finding, int]
    monthly_cost: float | None
    """The sum of the known prices. None if only free resources have one, as zero would mislead."""
    unpriced: int
    """How many resources the sum leaves out."""
    failed_kinds: Set[str]
    """The kinds of which there may be more, because a listing failed."""

    @classmethod
    def of(cls, resources: Sequence[AuditedResource], failed_kinds: Set[str]) -> Self:
        costs = [each.monthly_cost for each in resources if each.monthly_cost is not None]
        total, unpriced = sum(costs), len(resources) - len(costs)
        return cls(
            kinds=Counter(each.resource.kind for each in resources),
            findings=Counter(each.finding for each in resources),
            monthly_cost=None if unpriced and not total else round(float(total), 2),
            unpriced=unpriced,
            failed_kinds=failed_kinds,
        )

    @property
    def rank(self) -> tuple[float, int]:
        """Sorts the most costly first, and then the largest."""
        return -(self.monthly_cost or 0), -sum(self.kinds.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class Collection:
    """Some resources that a report shows in one row."""

    resources: tuple[AuditedResource, ...]
    summary: Summary

    @property
    def flagged(self) -> Summary:
        flagged = [each for each in self.resources if each.finding in FLAGGED]
        return Summary.of(flagged, self.summary.failed_kinds)


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditedCluster(Collection):
    name: str
    account: AuditedAccount
    region: str
    network: str
    status: Status
    evidence: str
    """What shows that it is known, which service manages it, or which service says that it is gone."""
    unchecked: bool
    """No scan has judged the VMs of this known cluster, or the service of this managed one did not answer."""
    flags: tuple[str, ...]
    """The flags with which an audit or a sweep picks this cluster and no namesake."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Share(Collection):
    """The resources that have one value of `--group-by`."""

    value: str | None

    @property
    def name(self) -> str:
        return "(no such tag)" if self.value is None else self.value or "(empty)"

    @property
    def clusters(self) -> list[str]:
        return sorted({each.cluster for each in self.resources} - {""})


@dataclass(frozen=True, slots=True)
class Change:
    """One resource in an earlier report and in this one. At least one side is there."""

    before: AuditedResource | None
    after: AuditedResource | None

    @property
    def name(self) -> str:
        return "gone" if self.after is None else "new" if self.before is None else "changed"

    @property
    def latest(self) -> AuditedResource:
        return next(filter(None, (self.after, self.before)))

    @property
    def monthly_cost(self) -> float | None:
        """By how much the cost has risen. None if a side has no price."""
        before, after = (side.monthly_cost if side else 0.0 for side in (self.before, self.after))
        return None if before is None or after is None else round(after - before, 4)


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    since: datetime
    items: tuple[Change, ...]
    """The largest change in cost first."""
    not_compared: tuple[AuditedResource, ...]
    """Those in one report that the other could not have shown."""
    is_partial: bool
    """Whether a listing failed in either report, or some resources were not compared."""

    @property
    def monthly_cost(self) -> float | None:
        """The sum of the known changes in cost. None if zero would only mean that prices are missing."""
        total = round(float(sum(each.monthly_cost or 0 for each in self.items)), 2)
        return None if self.unpriced and not total else total

    @property
    def unpriced(self) -> int:
        return sum(each.monthly_cost is None for each in self.items)


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditReport:
    request: AuditRequest
    time: datetime
    accounts: tuple[AuditedAccount, ...] = ()
    failed_accounts: tuple[str, ...] = ()
    """The selectors of the accounts of which nothing could be listed."""
    clusters: tuple[AuditedCluster, ...] = ()
    """The most costly first, as are the resources of each."""
    checked: tuple[str, ...] = ()
    """The kubeconfigs that were searched for clusters, and what each held."""
    is_blind: bool = False
    """Whether none of them has any kind that could show a cluster."""
    price_source: str = ""
    """Empty if no prices were asked for."""
    missing_prices: tuple[str, ...] = ()
    """The keys that a price file would need to fill the gaps."""
    changes: Changes | None = None
    share: str = ""
    """Names the share that `split` has cut this report down to."""
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    @property
    def kinds(self) -> list[str]:
        """The kinds that the driver lists."""
        return list(dict.fromkeys(kind for each in self.accounts for kind in each.kinds))

    @property
    def skipped_kinds(self) -> list[str]:
        listed = self.kinds
        return [kind for kind in ResourceKind if kind not in listed]

    @property
    def failed_kinds(self) -> set[str]:
        if self.failed_accounts or not self.accounts:
            return set(self.kinds or ResourceKind)
        return {kind for each in self.accounts for kind in each.failed_kinds()}

    def resources(self) -> Iterator[AuditedResource]:
        return (each for cluster in self.clusters for each in cluster.resources)

    def summarize(self, findings: Iterable[Finding] = Finding) -> Summary:
        wanted = set(findings)
        return Summary.of([each for each in self.resources() if each.finding in wanted], self.failed_kinds)

    def shares(self) -> list[Share]:
        """Split the resources by `--group-by`, the most costly share first.

        An account with nothing in it has an empty share, and so has a team whose resources have all gone.
        """
        accounts = {each.id: each for each in self.accounts if self.request.group_by == BY_ACCOUNT}
        by_value = _by_group(self.resources(), lambda each: each)
        for value in (
            *accounts,
            *(each.latest.group for each in (self.changes.items if self.changes else ())),
        ):
            by_value.setdefault(value, [])
        anywhere, shares = self.failed_kinds, []
        for value, members in by_value.items():
            failed = accounts[value].failed_kinds() if value in accounts else anywhere
            shares.append(Share(value=value, resources=tuple(members), summary=Summary.of(members, failed)))
        return sorted(shares, key=lambda share: (share.summary.rank, share.value or ""))

    def split(self) -> Iterator[tuple[Share, Self]]:
        """Yield each share with a report of that share alone."""
        clusters = defaultdict(list)
        for cluster in self.clusters:
            for value, own in _by_group(cluster.resources, lambda each: each).items():
                summary = Summary.of(own, cluster.summary.failed_kinds)
                clusters[value].append(replace(cluster, resources=tuple(own), summary=summary))
        changes, by_account = self.changes, self.request.group_by == BY_ACCOUNT
        items = _by_group(changes.items if changes else (), lambda change: change.latest)
        not_compared = _by_group(changes.not_compared if changes else (), lambda each: each)
        for share in self.shares():
            value = share.value
            accounts = (each for each in self.accounts if not by_account or each.id == value)
            report = replace(
                self,
                request=replace(self.request, group_by=""),
                accounts=tuple(replace(each, unmarked={}) for each in accounts),
                failed_accounts=() if by_account else self.failed_accounts,
                clusters=tuple(sorted(clusters[value], key=lambda cluster: cluster.summary.rank)),
                changes=changes
                and replace(changes, items=tuple(items[value]), not_compared=tuple(not_compared[value])),
                share=self.name_share(share),
            )
            yield share, report

    def name_share(self, share: Share) -> str:
        return f"{self.request.tag or BY_ACCOUNT}: {share.name}"


def _by_group(items: Iterable[T], resource_of: Callable[[T], AuditedResource]) -> dict[str | None, list[T]]:
    """Sort items by their resource's value for `--group-by`. A value that none has gives an empty list."""
    groups = defaultdict(list)
    for each in items:
        groups[resource_of(each).group].append(each)
    return groups
