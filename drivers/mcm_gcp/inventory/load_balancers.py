"""Describes addresses and load balancers, which GCP calls forwarding rules.

Neither Kubernetes' cloud controller nor Cluster API labels a forwarding rule or its address with the cluster.
Their firewall rules name it, and outlive the cluster's VMs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from mcm.driver import Charge, Resource, ResourceKind, Role
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Address, Document, Firewall, ForwardingRule
from mcm_gcp.compute.names import Link
from mcm_gcp.inventory.project import Project
from mcm_gcp.inventory.resources import UNKNOWN_USER, describe
from mcm_gcp.marks import Marks, read_marks

_SERVICE_KEY = 'kubernetes.io/service-name"'
_API_SERVER = re.compile(r"(.+)-(?:apiserver|api-internal)")
_GKE_NODES = re.compile(r"gke-(.+)-[0-9a-f]{8}-node")
_CLUSTER_API_NODES = re.compile(r"(.+?)(?:-node|-control-plane)?")
_PLAIN_PURPOSES = ("", "GCE_ENDPOINT", "SHARED_LOADBALANCER_VIP")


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


def describe_address(address: Address, project: Project) -> Resource:
    users = tuple(map(names.path_of, address.users))
    return describe(
        address,
        ResourceKind.IP,
        _read_marks(address, project),
        size=address.address_type.lower(),
        aliases=_aliases(address),
        attached_to=users or (() if address.status == "RESERVED" else UNKNOWN_USER),
        owner="" if address.purpose in _PLAIN_PURPOSES else f"a network service ({address.purpose})",
        charges=_address_charges(address),
    )


def describe_rule(rule: ForwardingRule, project: Project) -> Resource:
    marks = _read_marks(rule, project)
    return describe(
        rule,
        ResourceKind.LOAD_BALANCER,
        marks,
        size=rule.load_balancing_scheme.lower(),
        aliases=_aliases(rule),
        attached_to=read_topology(rule, project).backends if marks.clusters else UNKNOWN_USER,
    )


def read_topology(rule: ForwardingRule, project: Project) -> Topology:
    own_project = rule.link.project
    backends: list[str] = []
    pieces: list[Link] = []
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
        if not (url := target.service):
            break
    name = rule.name
    pieces = [piece for piece in pieces if (piece.project, piece.name) == (own_project, name)]
    if _SERVICE_KEY in rule.description:
        for firewall in (f"k8s-{name}-http-hc", f"{name}-hc", f"k8s-fw-{name}-deny", f"k8s-fw-{name}"):
            if found := _service_firewall(firewall, project):
                pieces.append(found.link)
    return Topology(tuple(sorted(set(backends))), tuple(pieces))


def _read_backends(target: _Target, project: Project) -> Iterator[str]:
    own_project = target.link.project
    for url in target.instances:
        # A target pool may go on naming an instance that was deleted.
        link = names.parse_link(url)
        if link.project != own_project or link.name in project.documents(link.parent, Document):
            yield names.path_of(url)
    if target.backup_pool:
        yield names.path_of(target.backup_pool)
    for backend in target.backends:
        link = names.parse_link(backend.group)
        if (link.project, link.collection) == (own_project, "instanceGroups"):
            yield from project.group_members(link)
        else:
            yield names.path_of(backend.group)


def _read_marks(document: Address | ForwardingRule, project: Project) -> Marks:
    marks = Marks(network=names.path_of(document.network)) | read_marks(document.labels)
    if _SERVICE_KEY in document.description:
        if firewall := _service_firewall(f"k8s-fw-{document.name}", project):
            for tag in firewall.target_tags:
                marks |= _read_node_tag(tag, names.path_of(firewall.network), project)
    elif (match := _API_SERVER.fullmatch(document.name)) and (network := _capg_network(match[1], project)):
        marks |= Marks(clusters=frozenset({match[1]}), role=Role.CONTROL_PLANE, network=network)
    return marks


def _read_node_tag(tag: str, network: str, project: Project) -> Marks:
    """The cluster whose nodes have this network tag. A tag of no known form names none."""
    if match := _GKE_NODES.fullmatch(tag):
        return Marks(clusters=frozenset({match[1]}), gke=True, network=network)
    if (match := _CLUSTER_API_NODES.fullmatch(tag)) and _capg_network(match[1], project) == network:
        return Marks(clusters=frozenset({match[1]}), network=network)
    # Gardener uses the shoot's technical ID.
    clusters = frozenset({tag}) if tag.startswith("shoot-") else read_marks({}, [tag]).clusters
    return Marks(clusters=clusters, network=network)


def _capg_network(cluster: str, project: Project) -> str | None:
    """The network of the Cluster API cluster of this name; None if no firewall rule shows one."""
    firewall = project.firewall(f"allow-{cluster}-cluster")
    if firewall is None or f"{cluster}-control-plane" not in firewall.target_tags:
        return None
    return names.path_of(firewall.network)


def _service_firewall(name: str, project: Project) -> Firewall | None:
    firewall = project.firewall(name)
    return firewall if firewall and _SERVICE_KEY in firewall.description else None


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
    # A forwarding rule's address is free. That of a NAT gateway is in another service's price list.
    return () if any("/forwardingRules/" in user for user in address.users) else None
