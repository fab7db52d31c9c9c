"""Finds the one cluster that a sweep of an account is about."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from mcm.cloud.inventory import CloudAccount
from mcm.commands.audit.grouping import ClusterGroup, group_by_cluster
from mcm.commands.sweep.plan import Progress
from mcm.commands.sweep.rules import Mode, SweepRequest, find_users
from mcm.driver import Resource, ResourceKind
from mcm.errors import Failure, Problem
from mcm.sources.connection import NONE


@dataclass(frozen=True, slots=True, kw_only=True)
class FoundCluster:
    searched: tuple[str, ...]
    account: CloudAccount
    resources: tuple[Resource, ...] = ()
    users: Mapping[str, Set[str]]
    """What uses each resource of the account, by ID."""
    listed_vms: Set[tuple[str, str]]
    """The ID and uid of every VM of the account."""
    warnings: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    """What could not be listed. Only an undo goes on despite them."""

    @property
    def vms(self) -> list[Resource]:
        return [each for each in self.resources if each.kind == ResourceKind.VM]


def find_cluster(accounts: Sequence[CloudAccount], request: SweepRequest, progress: Progress) -> FoundCluster:
    """Raises Failure if a listing is incomplete, or the cluster is managed or is in several places."""
    name, searched = request.cluster, []
    places: list[tuple[CloudAccount, ClusterGroup, Sequence[Resource]]] = []
    warnings: list[str] = []
    problems: list[Problem] = []
    for account in accounts:
        listing = account.list_resources(request.regions, lambda done, _: progress(done))
        problems += [each.problem for each in listing.problems]
        regions = f"regions {', '.join(listing.regions)}" if listing.regions else "all regions"
        searched.append(f"{account}, {regions}, for the marks of cluster {name}")
        for group in group_by_cluster(listing, name.__eq__)[0]:
            if group.name == name and group.network in (request.networks or [group.network]):
                places.append((account, group, listing.resources))
            elif group.name.lower() == name.lower():
                warnings.append(f"this sweep leaves out cluster {group.name} in {_describe(account, group)}")
    subject = f"cluster {name}"
    if problems and request.mode is not Mode.UNDO:
        more = f", and {len(problems) - 1} more failed" if len(problems) > 1 else ""
        raise Failure(
            subject,
            f"cannot be swept until everything is listed ({problems[0]}{more}). "
            "Correct that, or name the cluster's region with --region",
        )
    if len(places) > 1:
        where = "; ".join(_describe(account, group) for account, group, _ in places)
        raise Failure(
            subject,
            f"is in several places ({where}), so several clusters may share its name. "
            "Narrow the sweep to one account, --region and --network",
        )
    account, only, listed = places[0] if places else (accounts[0], None, ())
    if only and only.managed_by and request.mode is not Mode.UNDO:
        raise Failure(subject, f"is managed by {only.managed_by}; delete it there")
    if only and not only.network and request.networks and warnings:
        warnings.append(f"these resources have no network, so they may belong to any cluster named {name}")
    return FoundCluster(
        searched=tuple(searched),
        account=account,
        resources=only.resources if only else (),
        users=find_users(listed),
        listed_vms={(each.id, each.uid) for each in listed if each.kind == ResourceKind.VM},
        warnings=tuple(warnings),
        problems=tuple(problems),
    )


def _describe(account: CloudAccount, group: ClusterGroup) -> str:
    return f"{account} with --region={group.region} --network={group.network or NONE}"
