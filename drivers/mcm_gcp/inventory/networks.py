"""Describes networks and their parts.

Compute Engine deletes a firewall rule, route, router or instance group that is in use without a word, so
their users are looked up here. It refuses to delete a subnet or a network that is in use.
"""

from collections.abc import Iterator
from typing import Any

from mcm.driver import Resource, ResourceKind
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Document, Firewall, InstanceGroup, Network, Route, Router, Subnetwork
from mcm_gcp.inventory import ownership
from mcm_gcp.inventory.project import UNKNOWN_USER, Project
from mcm_gcp.inventory.resources import describe
from mcm_gcp.marks import CLUSTER_TAG, Marks


def describe_network(network: Network, project: Project) -> Iterator[Resource]:
    peers = tuple(names.path_of(peering.network) for peering in network.peerings)
    marks = ownership.of_network(network)
    yield describe_part(network, ResourceKind.NETWORK, marks, network.path, project, attached_to=peers)


def describe_subnet(subnet: Subnetwork, project: Project) -> Iterator[Resource]:
    network = project.network(subnet.network)
    # The subnets of a network in auto mode come and go with it.
    if not (network and network.auto_create_subnetworks and subnet.name == network.name):
        marks = ownership.of_subnet_or_router(subnet)
        yield describe_part(subnet, ResourceKind.SUBNET, marks, subnet.network, project)


def describe_router(router: Router, project: Project) -> Iterator[Resource]:
    users = [f"{router.path}/nats/{nat.get('name')}" for nat in router.nats]
    users += [f"{router.path}/interfaces/{each.get('name')}" for each in router.interfaces]
    marks = ownership.of_subnet_or_router(router)
    yield describe_part(router, ResourceKind.ROUTER, marks, router.network, project, attached_to=tuple(users))


def describe_firewall(rule: Firewall, project: Project) -> Iterator[Resource]:
    marks = ownership.of_firewall(rule, project)
    # Gardener's rules have no target, and are there for the shoot's own VMs.
    tags = rule.target_tags or [tag for name in marks.clusters for tag in (name, CLUSTER_TAG + name)]
    users = project.find_tagged_vms(rule.network, tags) if marks.clusters else UNKNOWN_USER
    yield describe_part(
        rule,
        ResourceKind.SECURITY_GROUP,
        marks,
        rule.network,
        project,
        size="firewall rule",
        attached_to=users,
    )


def describe_route(route: Route, project: Project) -> Iterator[Resource]:
    # Compute Engine's own routes come and go with their network, subnet or peering.
    if route.next_hop_network or route.next_hop_peering or route.name.startswith("default-route-"):
        return
    marks, hop = ownership.of_route(route, project), route.next_hop_instance
    users = project.existing_vms([hop]) if marks.clusters and hop else UNKNOWN_USER
    yield describe_part(
        route, ResourceKind.ROUTE_TABLE, marks, route.network, project, size="route", attached_to=users
    )


def describe_instance_group(group: InstanceGroup, project: Project) -> Iterator[Resource]:
    marks = ownership.of_instance_group(group, project)
    users = project.group_members(group.link) if marks.clusters else UNKNOWN_USER
    yield describe_part(
        group,
        ResourceKind.TARGET_GROUP,
        marks,
        group.network,
        project,
        size="instance group",
        attached_to=users,
    )


def describe_part(
    document: Document, kind: str, marks: Marks, network: str, project: Project, **fields: Any
) -> Resource:
    # In the host project of a Shared VPC, the VMs that need a part are in projects that are not listed.
    shared = bool(marks.clusters) and project.is_shared_vpc_host()
    marks = Marks(network=names.path_of(network), shared=shared) | marks
    return describe(document, kind, marks, charges=(), **fields)
