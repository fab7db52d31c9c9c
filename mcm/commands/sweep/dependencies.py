"""What uses what, and so what must stay with what. Does no I/O."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from mcm.driver import Resource, ResourceKind

ATTACHABLE = (ResourceKind.DISK, ResourceKind.NIC, ResourceKind.IP)


def find_users(listed: Sequence[Resource]) -> dict[str, set[str]]:
    """For each resource of an account, the IDs of what must go before it can."""
    users = defaultdict(set, {each.id: set(each.attached_to) for each in listed})
    for each in listed:
        for used in (*each.parts, *each.uses):
            users[used].add(each.id)
    hosts = find_service_nics(listed)
    return {
        id: {host for user in direct for host in hosts.get(user, (user,))} - {id}
        for id, direct in users.items()
    }


def find_service_nics(listed: Sequence[Resource]) -> dict[str, Sequence[str]]:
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
    wanted: Set[str], listed: Sequence[Resource], users: Mapping[str, Set[str]]
) -> dict[str, str]:
    """Which of the `wanted` IDs must stay because something that stays needs them, and why."""
    going = set(wanted) | {each.id for each in listed if each.deleting}
    needed: dict[str, str] = {}
    while True:
        found = {
            id: f"{min(users[id] - going)} uses it, and stays" for id in wanted & going if users[id] - going
        }
        if not found:
            return needed
        needed |= found
        going -= found.keys()
