"""Sorts an account's resources into clusters. Does no I/O.

Names get reused, so a cluster here is a name in one region and one network.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mcm.cloud.inventory import AccountListing
from mcm.driver import GLOBAL, Resource

_Place = tuple[str, str]
"""A region and a network."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterGroup:
    name: str
    region: str
    network: str
    """Empty if none of these resources shows one."""
    managed_by: str = ""
    """The service that has a cluster of this name, or that marks name and that could not be asked."""
    abandoned_by: str = ""
    """The service whose marks the resources have, if it has answered that it has no such cluster."""
    resources: tuple[Resource, ...]
    """Those with its mark, and the unmarked `parts` of its VMs."""


def group_by_cluster(
    listing: AccountListing, prefer: Callable[[str], bool] = lambda name: False
) -> tuple[list[ClusterGroup], list[Resource]]:
    """Return the clusters, and the resources that belong to none.

    Each resource is in one group. One with several marks goes to the first name that `prefer` accepts, or
    else to its first name.
    """
    resources, managed = listing.resources, listing.managed
    networks = _find_networks(resources)
    inherited = {part: vm.clusters for vm in resources if vm.clusters for part in vm.parts}
    by_name: dict[str, dict[_Place, list[Resource]]] = defaultdict(lambda: defaultdict(list))
    managers: dict[str, dict[str, str]] = defaultdict(dict)
    denials: dict[str, dict[str, str]] = defaultdict(dict)
    unmarked = []
    for each in resources:
        names = each.clusters or inherited.get(each.id)
        if not names:
            unmarked.append(each)
            continue
        name = names[0] if len(names) == 1 else next(filter(prefer, names), names[0])
        by_name[name][each.region, networks.get(each.id, "")].append(each)
        if each.managed_by:
            for marked in names:
                services = denials if managed.denies(marked, each) else managers
                services[marked][each.region] = each.managed_by
    groups = [
        ClusterGroup(
            name=name,
            region=region,
            network=network,
            managed_by=managed.service if managed.has(name) else _find_service(managers[name], region),
            abandoned_by=_find_service(denials[name], region),
            resources=tuple(members),
        )
        for name, places in sorted(by_name.items())
        for (region, network), members in sorted(_merge_places(places).items())
    ]
    return groups, unmarked


def _find_networks(resources: Sequence[Resource]) -> dict[str, str]:
    """Each resource's network by ID: its own, or that of something it is attached to or that uses it."""
    networks = {each.id: each.network for each in resources if each.network}
    listed = {each.id for each in resources}
    # Twice, so that a NIC's network reaches its VM and then the VM's disks, in whatever order they come.
    for _ in range(2):
        for each in resources:
            for other in each.attached_to:
                if other in networks:
                    networks.setdefault(each.id, networks[other])
                elif other in listed and each.id in networks:
                    networks[other] = networks[each.id]
    return networks


def _merge_places(places: dict[_Place, list[Resource]]) -> dict[_Place, list[Resource]]:
    """Move resources that have no network, or no region, to the only place that they can belong to."""
    for region in {region for region, network in places if not network}:
        others = [place for place in places if place[0] == region and place[1]]
        if len(others) == 1:
            places[others[0]] += places.pop((region, ""))
    networks = [network for region, network in places if network]
    regions = [region for region, _ in places if region != GLOBAL]
    if len(networks) == len(regions) == 1 and (regions[0], "") in places:  # its only network is a global one
        places[regions[0], networks[0]] = places.pop((regions[0], ""))
    for place in [place for place in places if place[0] == GLOBAL]:
        others = [other for other in places if other[0] != GLOBAL and place[1] in ("", other[1])]
        if len(others) == 1:
            places[others[0]] += places.pop(place)
    return places


def _find_service(by_region: Mapping[str, str], region: str) -> str:
    if region == GLOBAL:
        return next(iter(by_region.values()), "")
    return by_region.get(region) or by_region.get(GLOBAL, "")
