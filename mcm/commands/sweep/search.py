"""Finds the one cluster that a sweep is about."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from mcm.cloud.inventory import AccountListing, CloudAccount
from mcm.commands.audit.grouping import ClusterGroup, group_by_cluster
from mcm.commands.sweep.dependencies import NETWORK_KINDS, find_unlisted_networks, find_users
from mcm.commands.sweep.plan import Progress
from mcm.commands.sweep.witnesses import ClusterView
from mcm.driver import GLOBAL, VM, Resource, ResourceKind, Role
from mcm.errors import Failure, Problem
from mcm.model import ScopeListing, short_id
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
    listing: AccountListing
    group: ClusterGroup | None
    users: Mapping[str, Set[str]]
    """What uses each resource of the account, by ID."""
    excluded: Mapping[str, str]
    """Why the selector leaves out some of the resources, by ID."""
    warnings: tuple[str, ...]
    problems: tuple[Problem, ...]
    """What could not be listed. Only an undo goes on despite them."""

    @property
    def resources(self) -> Sequence[Resource]:
        return self.group.resources if self.group else ()

    @property
    def listed(self) -> Sequence[Resource]:
        """All that the account holds, whoever's it is."""
        return self.listing.resources

    @property
    def vms(self) -> list[Resource]:
        return [each for each in self.resources if each.kind == ResourceKind.VM]


class _Place(NamedTuple):
    account: CloudAccount
    listing: AccountListing
    group: ClusterGroup


def find_cluster(selector: Selector, progress: Progress, *, undo: bool) -> FoundCluster:
    """Raises Failure if a listing is incomplete, or the cluster is managed or is in several places."""
    name, subject = selector.cluster, f"cluster {selector.cluster}"
    # Two profiles can lead to one account, which must not count as two places.
    accounts = list({str(each): each for each in selector.accounts}.values())
    for account in (each for each in accounts if each.is_read_only):
        raise Failure(str(account), "its driver can only list it; remove what is left in the cloud's console")
    listings = {
        each: each.list_resources(selector.regions, lambda done, _: progress(done)) for each in accounts
    }
    problems = [each.problem for listing in listings.values() for each in listing.problems]
    if problems and not undo:
        more = f", and {len(problems) - 1} more failed" if len(problems) > 1 else ""
        raise Failure(
            subject,
            f"cannot be swept until everything is listed ({problems[0]}{more}). "
            "Correct that, or name the cluster's region with --region",
        )
    namesakes = [
        _Place(account, listing, group)
        for account, listing in listings.items()
        for group in group_by_cluster(listing, name.__eq__)[0]
        if group.name.lower() == name.lower()
    ]
    selected = _list_selected(selector)
    place = _choose_place(namesakes, selector, selected or {})
    account, listing, group = place or (accounts[0], listings[accounts[0]], None)
    services = [each.managed.service for each in listings.values() if each.managed.has(name)]
    if (service := next(iter(services), group and group.managed_by)) and not undo:
        cause = (
            "; delete it there" if services else f", which could not be asked about it{_name_cause(listing)}"
        )
        raise Failure(subject, f"is managed by {service}{cause}")
    warnings = [
        f"this sweep leaves out cluster {each.group.name} in {_describe(each)}"
        for each in namesakes
        if each is not place
    ]
    if group and not group.network and selector.networks and warnings:
        warnings.append(f"these resources have no network, so they may belong to any cluster named {name}")
    resources = group.resources if group else ()
    excluded = _exclude_unseen_networks(resources, listing, selector)
    return FoundCluster(
        searched=tuple(
            f"{each}, {_describe_regions(listed)}, for the marks of {subject}"
            for each, listed in listings.items()
        ),
        account=account,
        listing=listing,
        group=group,
        users=find_users(listing.resources),
        excluded=excluded if selected is None else excluded | _exclude(resources, selected),
        warnings=tuple(warnings),
        problems=tuple(problems),
    )


def _choose_place(
    namesakes: Sequence[_Place], selector: Selector, selected: Mapping[tuple[str, str], VM]
) -> _Place | None:
    places = [
        each
        for each in namesakes
        if each.group.name == selector.cluster
        if each.group.network in (selector.networks or [each.group.network])
    ]
    # The VMs that saved classes select show which of several namesakes is meant.
    places = [
        each for each in places if any(_identify(r) in selected for r in each.group.resources)
    ] or places
    if len(places) > 1:
        raise Failure(
            f"cluster {selector.cluster}",
            f"is in several places ({'; '.join(map(_describe, places))}), so several clusters may share its "
            "name. Narrow the sweep to one account, --region and --network",
        )
    return places[0] if places else None


def _exclude_unseen_networks(
    resources: Sequence[Resource], listing: AccountListing, selector: Selector
) -> dict[str, str]:
    """Leave out the parts of a network if the listing cannot show all that it holds."""
    spanning = [each for each in resources if each.kind in NETWORK_KINDS and each.region == GLOBAL]
    cause = "its network spans regions that were not listed; leave out --region"
    partial = {each.id: cause for each in spanning} if selector.regions else {}
    return find_unlisted_networks(resources, listing.resources) | partial


def _name_cause(listing: AccountListing) -> str:
    return "".join(f" ({each})" for each in listing.managed.problems[:1])


def _describe_regions(listing: AccountListing) -> str:
    return f"regions {', '.join(listing.regions)}" if listing.regions else "all regions"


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


def _describe(place: _Place) -> str:
    return f"{place.account} with --region={place.group.region} --network={place.group.network or NONE}"
