"""Finds the one cluster that a sweep is about."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from mcm.cloud.inventory import CloudAccount
from mcm.commands.audit.grouping import ClusterGroup, group_by_cluster
from mcm.commands.sweep.dependencies import find_users
from mcm.commands.sweep.plan import Progress
from mcm.commands.sweep.witnesses import ClusterView
from mcm.driver import VM, Resource, ResourceKind, Role
from mcm.errors import Failure, Problem
from mcm.model import ScopeListing
from mcm.safety.claims import short_id
from mcm.sources.connection import NONE


@dataclass(frozen=True, slots=True, kw_only=True)
class Selector:
    """Which cluster to sweep, and with which credentials. Flags give it, or saved classes."""

    accounts: Sequence[CloudAccount]
    cluster: str
    aliases: tuple[str, ...] = ()
    """Other answers that confirm the sweep."""
    regions: Sequence[str] = ()
    networks: Sequence[str] = ()
    list_scopes: Callable[[], Sequence[ScopeListing]] | None = None
    """Lists the VMs that saved classes select. The cluster's other VMs are then spared."""
    find_cluster: Callable[[ClusterView], str] = lambda view: ""
    """Names an object that shows those classes or VMs in use."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FoundCluster:
    searched: tuple[str, ...]
    account: CloudAccount
    resources: tuple[Resource, ...] = ()
    users: Mapping[str, Set[str]]
    """What uses each resource of the account, by ID."""
    listed: Sequence[Resource]
    """All that the account holds, whoever's it is."""
    network: str = ""
    excluded: Mapping[str, str]
    """Why the selector leaves out some of the resources, by ID."""
    warnings: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    """What could not be listed. Only an undo goes on despite them."""

    @property
    def vms(self) -> list[Resource]:
        return [each for each in self.resources if each.kind == ResourceKind.VM]


def find_cluster(selector: Selector, progress: Progress, *, undo: bool) -> FoundCluster:
    """Raises Failure if a listing is incomplete, or the cluster is managed or is in several places."""
    name, searched = selector.cluster, []
    places: list[tuple[CloudAccount, ClusterGroup, Sequence[Resource]]] = []
    warnings: list[str] = []
    problems: list[Problem] = []
    # Two profiles can lead to one account, which must not count as two places.
    for account in {str(each): each for each in selector.accounts}.values():
        listing = account.list_resources(selector.regions, lambda done, _: progress(done))
        problems += [each.problem for each in listing.problems]
        regions = f"regions {', '.join(listing.regions)}" if listing.regions else "all regions"
        searched.append(f"{account}, {regions}, for the marks of cluster {name}")
        for group in group_by_cluster(listing, name.__eq__)[0]:
            if group.name == name and group.network in (selector.networks or [group.network]):
                places.append((account, group, listing.resources))
            elif group.name.lower() == name.lower():
                warnings.append(f"this sweep leaves out cluster {group.name} in {_describe(account, group)}")
    subject = f"cluster {name}"
    if problems and not undo:
        more = f", and {len(problems) - 1} more failed" if len(problems) > 1 else ""
        raise Failure(
            subject,
            f"cannot be swept until everything is listed ({problems[0]}{more}). "
            "Correct that, or name the cluster's region with --region",
        )
    selected = _list_selected(selector)
    if selected:  # a namesake elsewhere is none of their business
        places = [
            each for each in places if any(_identify(r) in selected for r in each[1].resources)
        ] or places
    if len(places) > 1:
        where = "; ".join(_describe(account, group) for account, group, _ in places)
        raise Failure(
            subject,
            f"is in several places ({where}), so several clusters may share its name. "
            "Narrow the sweep to one account, --region and --network",
        )
    account, only, listed = places[0] if places else (selector.accounts[0], None, ())
    if only and only.managed_by and not undo:
        raise Failure(subject, f"is managed by {only.managed_by}; delete it there")
    if only and not only.network and selector.networks and warnings:
        warnings.append(f"these resources have no network, so they may belong to any cluster named {name}")
    return FoundCluster(
        searched=tuple(searched),
        account=account,
        resources=only.resources if only else (),
        users=find_users(listed),
        listed=listed,
        network=only.network if only else "",
        excluded=_exclude(only.resources, selected) if only and selected is not None else {},
        warnings=tuple(warnings),
        problems=tuple(problems),
    )


def _list_selected(selector: Selector) -> dict[tuple[str, str], VM] | None:
    if selector.list_scopes is None:
        return None
    return {_identify(vm): vm for scope in selector.list_scopes() for _, vm in scope.vms}


def _identify(vm: VM | Resource) -> tuple[str, str]:
    return short_id(vm.provider_id), vm.uid


def _exclude(resources: Sequence[Resource], selected: Mapping[tuple[str, str], VM]) -> dict[str, str]:
    """Leave out the VMs that no class selects. If one may be a namesake's worker, so may each leftover."""
    vms = {each.id: each for each in resources if each.kind == ResourceKind.VM}
    excluded = {
        id: "no class in the input selects it" for id, vm in vms.items() if _identify(vm) not in selected
    }
    owners = {id: selected[_identify(vm)].owner for id, vm in vms.items() if id not in excluded}
    if strangers := [id for id in excluded if vms[id].role is Role.WORKER and not vms[id].owner]:
        ours = {id for vm in vms.values() for id in (vm.id, *vm.parts)}
        cause = f"it may be for {strangers[0]}, which no class in the input selects"
        excluded |= {each.id: cause for each in resources if each.id not in ours}
    return excluded | {id: f"it belongs to {owner}" for id, owner in owners.items() if owner}


def _describe(account: CloudAccount, group: ClusterGroup) -> str:
    return f"{account} with --region={group.region} --network={group.network or NONE}"
