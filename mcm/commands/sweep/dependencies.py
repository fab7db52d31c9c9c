"""What uses what, and so what must stay with what. Does no I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from mcm.driver import Resource, ResourceKind

ATTACHABLE = (ResourceKind.DISK, ResourceKind.NIC, ResourceKind.IP)
NETWORK_KINDS = (
    ResourceKind.NAT_GATEWAY,
    ResourceKind.VPC_ENDPOINT,
    ResourceKind.SECURITY_GROUP,
    ResourceKind.SUBNET,
    ResourceKind.ROUTE_TABLE,
    ResourceKind.ROUTER,
    ResourceKind.INTERNET_GATEWAY,
    ResourceKind.NETWORK,
)
"""A network, and what serves it."""


def find_users(listed: Sequence[Resource]) -> dict[str, set[str]]:
    """For each resource of an account, the IDs of what must go before it can."""
    users = defaultdict(set, {each.id: set(each.attached_to) for each in listed})
    networks = _index_networks(listed)
    for each in listed:
        for used in (*each.parts, *each.uses):
            users[used].add(each.id)
        # Most things must go before their network, but on Azure a gateway is attached to it and goes after.
        if (network := networks.get(each.network)) and network.id not in each.attached_to:
            users[network.id].add(each.id)
    hosts = _find_service_nics(listed)
    return {
        id: {host for user in direct for host in hosts.get(user, (user,))} - {id}
        for id, direct in users.items()
    }


def _find_service_nics(listed: Sequence[Resource]) -> dict[str, Sequence[str]]:
    """The NICs that the cloud keeps for a load balancer or gateway and deletes with it, each with that."""
    services = {each.id for each in listed if each.kind != ResourceKind.VM}
    return {
        each.id: each.attached_to
        for each in listed
        if each.kind == ResourceKind.NIC and each.owner
        if each.attached_to and services.issuperset(each.attached_to)
    }


def find_foreign_parts(
    listed: Sequence[Resource], users: Mapping[str, Set[str]], cluster: str
) -> dict[str, str]:
    """Why a resource must stay because something that is part of it has another cluster's mark, by ID."""
    return {
        user: f"its {each.kind} {each.id} belongs to cluster {other}"
        for each in listed
        if each.kind in (*ATTACHABLE, ResourceKind.TARGET_GROUP)
        for other in each.clusters
        if other != cluster
        for user in users[each.id]
    }


def find_needed(
    wanted: Set[str], listed: Sequence[Resource], users: Mapping[str, Set[str]], cluster: str
) -> dict[str, str]:
    """Which of the `wanted` IDs must stay because something that stays needs them, and why."""
    going = {*wanted, *(each.id for each in listed if each.deleting), *_find_service_nics(listed)}
    networks = _index_networks(listed)
    serving = [each for each in listed if each.id in wanted and _serves_network(each, networks, cluster)]
    needed: dict[str, str] = {}
    while True:
        held = dict(_find_held_networks(listed, going)) if serving else {}
        found = {each.id: held[each.network] for each in serving if each.id in going and each.network in held}
        found |= {
            id: f"{min(rest)} uses it, and stays" for id in wanted & going if (rest := users[id] - going)
        }
        if not found:
            return needed
        needed |= found
        going -= found.keys()


def find_unlisted_networks(resources: Sequence[Resource], listed: Sequence[Resource]) -> dict[str, str]:
    """Why a network's part must stay because nothing shows who else uses that network, by ID."""
    networks = _index_networks(listed)
    return {
        each.id: f"its network {each.network} was not listed, and may be shared"
        for each in resources
        if each.kind in NETWORK_KINDS and each.network and each.network not in networks
    }


def find_ready(pending: Set[str], present: Set[str], users: Mapping[str, Set[str]]) -> set[str]:
    """Which of the `pending` IDs can be deleted now, given all that is still `present`.

    Resources that wait only for each other, as security groups can, are ready together.
    """
    if ready := {id for id in pending if present.isdisjoint(users[id])}:
        return ready

    def find_blockers(id: str) -> set[str]:
        blockers, latest = set[str](), {id}
        while latest := {user for each in latest for user in users[each] & present} - blockers:
            blockers |= latest
        return blockers

    blockers = {id: find_blockers(id) for id in pending}
    return {id for id in pending if all(id in blockers.get(each, ()) for each in blockers[id])}


def _serves_network(resource: Resource, networks: Mapping[str, Resource], cluster: str) -> bool:
    """Whether it must stay for as long as its network does, even if the cloud shows no user of it.

    A cluster that was put into somebody else's network made its subnets, groups and NAT gateways for itself.
    """
    if resource.kind not in NETWORK_KINDS or (network := networks.get(resource.network)) is None:
        return False
    is_exit = resource.kind in (ResourceKind.INTERNET_GATEWAY, ResourceKind.ROUTER)
    return is_exit or network.shared or cluster in network.clusters


def _find_held_networks(listed: Sequence[Resource], going: Set[str]) -> Iterator[tuple[str, str]]:
    """Each network that is spared with all that serves it, and why. The best reason comes last."""
    staying = [each for each in listed if each.id not in going]
    for each in staying:
        if each.kind != ResourceKind.NETWORK:
            yield each.network, f"its network holds {each.id}, which stays"
    for name, network in _index_networks(staying).items():
        if network.shared:
            yield name, f"its network {network.id} is shared"
        elif network.clusters:
            yield name, f"its network {network.id} stays"


def _index_networks(listed: Sequence[Resource]) -> dict[str, Resource]:
    return {each.network or each.id: each for each in listed if each.kind == ResourceKind.NETWORK}
