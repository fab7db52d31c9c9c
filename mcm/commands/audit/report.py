"""The result of an audit, which every output format reads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Self

from mcm.driver import Resource
from mcm.errors import Problem


class Status(StrEnum):
    KNOWN = "known"
    MANAGED = "managed"
    UNKNOWN = "unknown"
    """Nothing that was checked shows the cluster. It may be alive elsewhere."""


class Finding(StrEnum):
    UNKNOWN_CLUSTER = "unknown-cluster"
    ORPHAN = "orphan"
    UNATTACHED = "unattached"
    IN_USE = "in-use"


@dataclass(frozen=True, slots=True)
class AuditedResource:
    resource: Resource
    cluster: str
    account: str
    finding: Finding
    monthly_cost: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """Counts and the total cost of some resources."""

    kinds: Mapping[str, int]
    findings: Mapping[Finding, int]
    monthly_cost: float | None
    """The sum of the known prices. None if only free resources have one, as zero would mislead."""
    unpriced: int
    """How many resources the sum leaves out."""

    @classmethod
    def of(cls, resources: Sequence[AuditedResource]) -> Self:
        costs = [each.monthly_cost for each in resources if each.monthly_cost is not None]
        total, unpriced = sum(costs), len(resources) - len(costs)
        return cls(
            kinds=Counter(each.resource.kind for each in resources),
            findings=Counter(each.finding for each in resources),
            monthly_cost=None if unpriced and not total else round(float(total), 2),
            unpriced=unpriced,
        )

    @property
    def rank(self) -> tuple[float, int]:
        """Sorts the most costly first, and then the largest."""
        return -(self.monthly_cost or 0), -sum(self.kinds.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditedCluster:
    name: str
    account: str
    region: str
    network: str
    status: Status
    evidence: str
    """What shows that it is known, or which service manages it."""
    resources: tuple[AuditedResource, ...]
    """The most costly first."""
    summary: Summary


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditedAccount:
    id: str
    selector: str
    """The profile, project or subscription that was given for it; empty for the default."""
    regions: tuple[str, ...]
    """Empty if the cloud listed all of them at once."""
    unmarked: Mapping[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Share:
    """The resources that have one value of a tag."""

    value: str | None
    """None for those without the tag."""
    resources: tuple[AuditedResource, ...]
    summary: Summary

    @property
    def clusters(self) -> list[str]:
        return sorted({each.cluster for each in self.resources})

    @property
    def flagged(self) -> Summary:
        return Summary.of([each for each in self.resources if each.finding is not Finding.IN_USE])


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditReport:
    provider: str
    time: datetime
    accounts: tuple[AuditedAccount, ...] = ()
    clusters: tuple[AuditedCluster, ...] = ()
    """The most costly first."""
    checked: tuple[str, ...] = ()
    """The kubeconfigs that were searched for clusters, and what each held."""
    price_source: str = ""
    """Empty if no prices were asked for."""
    missing_prices: tuple[str, ...] = ()
    """The keys that a price file would need to fill the gaps."""
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    def resources(self) -> Iterator[AuditedResource]:
        return (each for cluster in self.clusters for each in cluster.resources)

    def summarize(self, findings: Iterable[Finding] = Finding) -> Summary:
        wanted = set(findings)
        return Summary.of([each for each in self.resources() if each.finding in wanted])

    def shares(self, tag: str) -> list[Share]:
        """Split the resources by the value of a tag, the most costly share first."""
        by_value: dict[str | None, list[AuditedResource]] = defaultdict(list)
        for each in self.resources():
            by_value[each.resource.tags.get(tag)].append(each)
        shares = (Share(value=v, resources=tuple(r), summary=Summary.of(r)) for v, r in by_value.items())
        return sorted(shares, key=lambda share: (share.summary.rank, share.value or ""))
