"""Describes addresses and load balancers, which GCP calls forwarding rules."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from mcm.driver import Charge, Resource, ResourceKind
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Address, Document, ForwardingRule
from mcm_gcp.compute.names import Link
from mcm_gcp.inventory import ownership
from mcm_gcp.inventory.project import UNKNOWN_USER, Project
from mcm_gcp.inventory.resources import describe

_PLAIN_PURPOSES = ("", "GCE_ENDPOINT", "SHARED_LOADBALANCER_VIP")
_RULES_IN_MINIMUM = 5


class _Backend(msgspec.Struct, frozen=True):
    group: str = ""


class _Target(Document, frozen=True):
    """A target pool, a TCP proxy or a backend service."""

    instances: tuple[str, ...] = ()
    backup_pool: str = ""
    service: str = ""
    backends: tuple[_Backend, ...] = ()
    health_checks: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Topology:
    backends: tuple[str, ...]
    """The IDs of the VMs behind a rule, and of anything else there that the driver cannot see into."""
    pieces: tuple[Link, ...] = ()
    """What serves only this rule and so has its name, in the order in which it can be deleted."""
    groups: tuple[str, ...] = ()


def describe_address(address: Address, project: Project) -> Iterator[Resource]:
    if address.purpose == "NAT_AUTO":
        return  # It comes and goes with its NAT gateway, which is charged for it.
    users = tuple(map(names.path_of, address.users))
    yield describe(
        address,
        ResourceKind.IP,
        ownership.of_frontend(address, project),
        uses=[address.subnetwork],
        size=address.address_type.lower(),
        aliases=_aliases(address),
        attached_to=users or (() if address.status == "RESERVED" else UNKNOWN_USER),
        owner="" if address.purpose in _PLAIN_PURPOSES else f"a network service ({address.purpose})",
        charges=_address_charges(address),
    )


def describe_rule(rule: ForwardingRule, project: Project) -> Iterator[Resource]:
    marks = ownership.of_frontend(rule, project)
    topology = read_topology(rule, project) if marks.clusters else Topology(UNKNOWN_USER)
    yield describe(
        rule,
        ResourceKind.LOAD_BALANCER,
        marks,
        size=rule.load_balancing_scheme.lower(),
        aliases=_aliases(rule),
        attached_to=topology.backends,
        uses=[rule.subnetwork, *topology.groups],
        charges=_rule_charges(rule, project),
    )


def read_topology(rule: ForwardingRule, project: Project) -> Topology:
    own_project = rule.link.project
    backends: list[str] = []
    pieces: list[Link] = []
    groups: list[str] = []
    url = rule.target or rule.backend_service
    # A TCP proxy leads to a backend service. Nothing else leads further.
    for collections in (("targetPools", "backendServices", "targetTcpProxies"), ("backendServices",)):
        link = names.match_link(url)
        if link is None or link.project != own_project or link.collection not in collections:
            return Topology((names.path_of(url),) if url else UNKNOWN_USER)
        target = project.documents(link.parent, _Target, masked=False).get(link.name)
        if target is None:
            return Topology((names.path_of(url),) if url else UNKNOWN_USER)
        pieces += [link, *map(names.parse_link, target.health_checks)]
        backends += _read_backends(target, project)
        groups += (backend.group for backend in target.backends)
        if not (url := target.service):
            break
    pieces = [piece for piece in pieces if (piece.project, piece.name) == (own_project, rule.name)]
    return Topology(tuple(sorted(set(backends))), tuple(pieces), tuple(groups))


def _read_backends(target: _Target, project: Project) -> Iterator[str]:
    yield from project.existing_vms(target.instances)
    if target.backup_pool:
        yield names.path_of(target.backup_pool)
    for backend in target.backends:
        link = names.parse_link(backend.group)
        if (link.project, link.collection) == (target.link.project, "instanceGroups"):
            yield from project.group_members(link)
        else:
            yield names.path_of(backend.group)


def _aliases(document: Address | ForwardingRule) -> tuple[str, ...]:
    """A Service shows the IP address in its status, and its annotations give names."""
    return (document.name, document.address.partition("/")[0]) if document.address else (document.name,)


def _address_charges(address: Address) -> tuple[Charge, ...] | None:
    if address.address_type == "INTERNAL" or ":" in address.address:
        return ()
    if address.status == "RESERVED":
        return (Charge("unused"),)
    if any("/instances/" in user for user in address.users):
        return (Charge("on-vm"),)
    if any("/routers/" in user for user in address.users):
        return (Charge("on-nat"),)
    return () if any("/forwardingRules/" in user for user in address.users) else None


def _rule_charges(rule: ForwardingRule, project: Project) -> tuple[Charge, ...]:
    """One minimum charge covers the first five rules of a region. Each rule bears an equal share."""
    count = len(project.documents(rule.link.parent, Document)) or 1
    shares = {"minimum": 1 / count, "additional": (count - _RULES_IN_MINIMUM) / count}
    return tuple(Charge(item, share) for item, share in shares.items() if share > 0)
