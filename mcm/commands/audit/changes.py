"""Compares an audit with an earlier JSON report.

A resource is new or gone only if both audits examined its account, region, kind and cluster.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Self

import msgspec

from mcm.commands.audit.findings import find_groups
from mcm.commands.audit.report import (
    AuditedCluster,
    AuditedResource,
    AuditReport,
    Change,
    Changes,
    Finding,
    Status,
)
from mcm.commands.audit.scope import AuditedAccount, AuditRequest, Gap
from mcm.driver import BASIC_KINDS, PowerState, Resource, ResourceKind, Role
from mcm.errors import Failure, Problem
from mcm.text import parse_time


class _Stored(msgspec.Struct, frozen=True, rename="camel"):
    """A part of a JSON report. Keys that release 0.2.0 did not write have defaults."""


class _StoredAccount(_Stored, frozen=True):
    id: str
    regions: tuple[str, ...]
    kinds: tuple[str, ...] = BASIC_KINDS
    failed: tuple[Gap, ...] | None = None


class _StoredCluster(_Stored, frozen=True):
    name: str
    account: str
    network: str


class _StoredResource(_Stored, frozen=True):
    id: str
    kind: str
    cluster: str
    account: str
    region: str
    finding: Finding
    monthly_cost: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None
    created: str
    tags: dict[str, str]
    name: str
    size: str
    state: PowerState
    role: Role
    attached_to: tuple[str, ...]
    clusters: tuple[str, ...]
    shared: bool


class _Restriction(_Stored, frozen=True):
    clusters: tuple[str, ...]
    networks: tuple[str, ...]


class _StoredReport(_Stored, frozen=True):
    provider: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    accounts: tuple[_StoredAccount, ...]
    clusters: tuple[_StoredCluster, ...]
    resources: tuple[_StoredResource, ...]
    errors: tuple[Problem, ...]
    restriction: _Restriction | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class EarlierReport:
    time: datetime
    request: AuditRequest | None
    """None for a report of 0.2.0, which does not say whether `--cluster` or `--network` narrowed it."""
    accounts: Mapping[str, AuditedAccount]
    resources: Mapping[tuple[str, str], AuditedResource]
    """By account and ID."""
    networks: Mapping[tuple[str, str], Set[str]]
    """The networks of each cluster, by account and name."""
    has_errors: bool

    @classmethod
    def read(cls, path: Path, request: AuditRequest) -> Self:
        """Raises Failure. Its resources are grouped as `request` asks."""
        stored = _decode(path)
        if stored.provider != request.provider:
            message = f"it is a report on {stored.provider}; give one on {request.provider}"
            raise Failure(f"--compare={path}", message)
        networks = defaultdict(set)
        for cluster in stored.clusters:
            networks[cluster.account, cluster.name].add(cluster.network)
        only = stored.restriction
        return cls(
            time=stored.time,
            request=replace(request, clusters=only.clusters, networks=only.networks) if only else None,
            accounts={each.id: _restore_account(each, stored) for each in stored.accounts},
            resources=_restore_resources(stored, request),
            networks=dict(networks),
            has_errors=bool(stored.errors),
        )

    def would_show(self, cluster: AuditedCluster) -> Callable[[AuditedResource], bool]:
        """Return a test of whether this report would have had a resource of the cluster, had it existed."""
        account = self.accounts.get(cluster.account.id)
        # A cluster that existed and is not in a report of 0.2.0 may have been left out by `--cluster`.
        was_there = cluster.network in self.networks.get((cluster.account.id, cluster.name), ())
        was_left_out = not was_there and any(self._predates(each.resource) for each in cluster.resources)

        def test(audited: AuditedResource) -> bool:
            resource = audited.resource
            is_part_of_vm = cluster.name and not resource.clusters
            kinds = [resource.kind, ResourceKind.VM] if is_part_of_vm else [resource.kind]
            if account is None or not all(account.examined(kind, resource.region) for kind in kinds):
                return False
            if self.request:
                return self.request.includes(resource.clusters or [cluster.name], cluster.network)
            return not was_left_out or not (resource.created is None or self._predates(resource))

        return test

    def _predates(self, resource: Resource) -> bool:
        return resource.created is not None and resource.created < self.time


def compare(earlier: EarlierReport, report: AuditReport, listed: Mapping[str, Set[str]]) -> Changes:
    """`listed` has the IDs of all that each account holds, because what has lost its mark has not gone."""
    items, not_compared, missing = [], [], dict(earlier.resources)
    for cluster in report.clusters:
        would_show = earlier.would_show(cluster)
        for after in cluster.resources:
            change = Change(before := missing.pop((after.account, after.resource.id), None), after)
            if _is_in_doubt(before, after, cluster) if before else not would_show(after):
                not_compared.append(after)
            elif before is None or before.finding is not after.finding or change.monthly_cost:
                items.append(change)
    accounts = {each.id: each for each in report.accounts}
    for before in missing.values():
        resource, account = before.resource, accounts.get(before.account)
        marks = resource.clusters or [before.cluster]
        networks = earlier.networks.get((before.account, before.cluster), [""])
        was_sought = all(report.request.includes(marks, network) for network in networks)
        was_sought = was_sought and account is not None and account.examined(resource.kind, resource.region)
        if was_sought and resource.id not in listed[before.account]:
            items.append(Change(before, None))
        else:
            not_compared.append(before)
    return Changes(
        since=earlier.time,
        items=tuple(sorted(items, key=lambda each: -abs(each.monthly_cost or 0))),
        not_compared=tuple(not_compared),
        is_partial=bool(not_compared or earlier.has_errors or report.failed_kinds),
    )


def _is_in_doubt(before: AuditedResource, after: AuditedResource, cluster: AuditedCluster) -> bool:
    """Whether a finding may have vanished only because a scan or a managed service did not answer."""
    needs_answer = cluster.status is Status.MANAGED or before.finding in (Finding.ORPHAN, Finding.HELD)
    return cluster.unchecked and needs_answer and before.finding is not after.finding


def _decode(path: Path) -> _StoredReport:
    subject, fix = f"--compare={path}", "give the output of an earlier `mcm audit -o json`"
    try:
        content = path.read_bytes()
        if not content.strip():
            raise Failure(subject, f"it is empty; {fix}, and write the new report to another file")
        return msgspec.convert(json.loads(content), _StoredReport)
    except OSError as error:
        raise Failure(subject, f"it cannot be read ({error.strerror}); {fix}") from None
    except msgspec.ValidationError as error:
        raise Failure(subject, f"it is not an audit's report ({error}); {fix}") from None
    except (ValueError, RecursionError) as error:
        raise Failure(subject, f"it is not JSON ({error}); {fix}") from None


def _restore_account(account: _StoredAccount, report: _StoredReport) -> AuditedAccount:
    gaps = account.failed
    if gaps is None:
        # 0.2.0 names a failed listing only in an error's object: `aws account 1, eu-west-1, vm, disk`.
        subjects = (each.object.split(", ") for each in report.errors)
        places = (rest for name, *rest in subjects if name == f"{report.provider} account {account.id}")
        gaps = tuple(
            Gap(
                region=next((word for word in words if word not in account.kinds), ""),
                kinds=tuple(word for word in words if word in account.kinds) or account.kinds,
            )
            for words in places
        )
    return AuditedAccount(id=account.id, regions=account.regions, kinds=account.kinds, gaps=gaps)


def _restore_resources(
    report: _StoredReport, request: AuditRequest
) -> dict[tuple[str, str], AuditedResource]:
    by_account = defaultdict(list)
    for each in report.resources:
        by_account[each.account].append(each)
    restored = {}
    for account, stored in by_account.items():
        resources = list(map(_restore_resource, stored))
        groups = find_groups(request, account, resources)
        for each, resource in zip(stored, resources, strict=True):
            restored[account, each.id] = AuditedResource(
                resource=resource,
                cluster=each.cluster,
                account=account,
                finding=each.finding,
                monthly_cost=each.monthly_cost,
                group=groups.get(each.id),
            )
    return restored


def _restore_resource(stored: _StoredResource) -> Resource:
    return Resource(
        id=stored.id,
        kind=stored.kind,
        region=stored.region,
        name=stored.name,
        created=parse_time(stored.created),
        size=stored.size,
        tags=stored.tags,
        clusters=stored.clusters,
        shared=stored.shared,
        role=stored.role,
        attached_to=stored.attached_to,
        state=stored.state,
    )
