"""Finds the cluster of what carries no label, from the names and descriptions that its makers give it.

Kubernetes' cloud controller and Cluster API name the cluster only in their firewall rules, which outlive
its VMs. What owes its mark to such a rule `uses` it, so that a sweep deletes the rule last.
"""

import re

from mcm.driver import Role
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Address, Document, Firewall, ForwardingRule, InstanceGroup, Route
from mcm_gcp.inventory.project import Project
from mcm_gcp.marks import CLUSTER_LABEL, Marks, read_marks

_SERVICE_KEY = 'kubernetes.io/service-name"'
_SHOOT = r"(shoot--.+--.+?)"
"""The technical ID of a shoot, with which Gardener begins each name."""
_SHOOT_NETWORK = re.compile(_SHOOT)
_SHOOT_PART = re.compile(rf"{_SHOOT}-(?:nodes|internal|services|cloud-router)")
_SHOOT_RULE = re.compile(rf"{_SHOOT}-allow-(?:internal-access|external-access|health-checks)(?:-ipv6)?")
_GKE_NODES = re.compile(r"gke-(.+)-[0-9a-f]{8}-node")
_CAPG_DESCRIPTION = re.compile(rf"{CLUSTER_LABEL}([-.a-z0-9]+)")
_CAPG_NODES = re.compile(r"(.+?)(?:-node|-control-plane)?")
_CAPG_RULE = re.compile(r"allow-(.+)-(?:cluster|healthchecks)")
_CAPG_API_SERVER = re.compile(r"(.+)-(?:apiserver|api-internal)")
_RULES_FOR_NODES = ("k8s-", "k8s2-", "gke-", "mcm-l4-")


def of_frontend(document: Address | ForwardingRule, project: Project) -> Marks:
    marks = Marks(network=names.path_of(document.network)) | read_marks(document.labels)
    if _SERVICE_KEY not in document.description:
        return marks | _of_api_server(document.name, project)
    firewall = project.firewall(f"k8s-fw-{document.name}")
    if firewall is None or _SERVICE_KEY not in firewall.description:
        return marks
    return marks | of_firewall(firewall, project) | Marks(evidence=frozenset({firewall.path}))


def of_network(network: Document) -> Marks:
    """Gardener's own network has nothing but the shoot's name."""
    if network.description:
        return _of_name(_CAPG_DESCRIPTION, network.description)
    return _of_name(_SHOOT_NETWORK, network.name)


def of_subnet_or_router(document: Document) -> Marks:
    if document.description.startswith("gardener-managed "):
        return _of_name(_SHOOT_PART, document.name)
    return _of_name(_CAPG_DESCRIPTION, document.description)


def of_firewall(firewall: Firewall, project: Project) -> Marks:
    name, network = firewall.name, names.path_of(firewall.network)
    marks = Marks(network=network) | _of_name(_SHOOT_RULE, name)
    if name.startswith(_RULES_FOR_NODES) or _SERVICE_KEY in firewall.description:
        for tag in firewall.target_tags:
            marks |= _of_node_tag(tag, network, project)
    elif (match := _CAPG_RULE.fullmatch(name)) and f"{match[1]}-control-plane" in firewall.target_tags:
        marks |= _of_name(_CAPG_RULE, name)
    elif firewall.description == "Created by Cluster API GCP Provider":
        owner = _of_network_at(network, project)
        if name.startswith(tuple(owner.clusters)):
            marks |= owner
    return marks


def of_route(route: Route, project: Project) -> Marks:
    """The cloud controller's route to a node's pods. Gardener names each node after its shoot."""
    if route.description != "k8s-node-route":
        return Marks()
    words = names.last_part(route.next_hop_instance).split("-")
    for length in range(len(words) - 1, 0, -1):
        firewall = project.firewall(f"{'-'.join(words[:length])}-allow-internal-access")
        if firewall and firewall.network == route.network:
            return of_firewall(firewall, project) | Marks(evidence=frozenset({firewall.path}))
    return _of_network_at(route.network, project)


def of_instance_group(group: InstanceGroup, project: Project) -> Marks:
    """A group behind an API server or an internal Service. The latter's name holds only a random ID."""
    if group.name.startswith("k8s-ig--"):
        return _of_network_at(group.network, project)
    return _of_api_server(group.name.removesuffix(f"-{group.link.location}"), project)


def _of_name(pattern: re.Pattern[str], name: str) -> Marks:
    match = pattern.fullmatch(name)
    return Marks(clusters=frozenset(match.groups() if match else ()))


def _of_network_at(link: str, project: Project) -> Marks:
    network = project.network(link)
    return of_network(network) if network else Marks()


def _of_api_server(name: str, project: Project) -> Marks:
    match = _CAPG_API_SERVER.fullmatch(name)
    marks = _of_capg_cluster(match[1], project) if match else Marks()
    return marks | Marks(role=Role.CONTROL_PLANE) if marks.clusters else marks


def _of_node_tag(tag: str, network: str, project: Project) -> Marks:
    """The cluster whose nodes have this network tag. A tag of no known form names none."""
    if _GKE_NODES.fullmatch(tag):
        return _of_name(_GKE_NODES, tag) | Marks(gke=True)
    match = _CAPG_NODES.fullmatch(tag)
    if match and (marks := _of_capg_cluster(match[1], project)).network == network:
        return marks
    return Marks(clusters=frozenset({tag}) if tag.startswith("shoot-") else read_marks({}, [tag]).clusters)


def _of_capg_cluster(cluster: str, project: Project) -> Marks:
    """The marks of the Cluster API cluster of this name, if a firewall rule shows that there is one."""
    firewall = project.firewall(f"allow-{cluster}-cluster")
    if firewall is None or f"{cluster}-control-plane" not in firewall.target_tags:
        return Marks()
    network = names.path_of(firewall.network)
    return Marks(clusters=frozenset({cluster}), network=network, evidence=frozenset({firewall.path}))
