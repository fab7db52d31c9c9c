"""What the marks of Gardener, Cluster API and Kubernetes say about a resource. It does no I/O."""

import re

from mcm.driver import KEEP_TAG, Role
from mcm_openstack.wire import Neutron, Server, Volume, Wire

CLUSTER_PREFIX, ROLE_PREFIX = "kubernetes.io-cluster-", "kubernetes.io-role-"

_CSI_CLUSTER = "cinder.csi.openstack.org/cluster"
_VOLUME_KEYS = ("cinder.csi.openstack.org/", "csi.storage.k8s.io/", "kubernetes.io/created-for/")
_VOLUME_NAME = re.compile(r"(pvc|pv|kubernetes-dynamic)-")
_DESCRIPTION = re.compile(r"(?:cluster-api-provider-openstack|from) cluster (\S+)\Z")
_CLUSTER_API_GROUP = re.compile(r"k8s-cluster-(.+)-secgroup-(controlplane|worker|bastion)")
_WORKER_WORDS = frozenset(("md", "worker", "workers"))
_SHOOT = re.compile(r"shoot--[a-z0-9-]+--[a-z0-9-]+")
_NO_NAME = "kubernetes"
"""The default name in the charts of the cloud controller and the CSI driver. It identifies no cluster."""
_OWNERS = (("metering.stack", "a Heat stack"), ("cluster_node_id", "Senlin"), ("velero.io/", "Velero"))


def is_kept(resource: Wire) -> bool:
    return any(key.lower() == KEEP_TAG for key in resource.labels)


def is_persistent(volume: Volume) -> bool:
    """Whether this is a PersistentVolume's disk."""
    by_key = any(key.startswith(_VOLUME_KEYS) for key in volume.labels)
    return by_key or bool(_VOLUME_NAME.match(volume.name or ""))


def is_boot_volume(volume: Volume) -> bool:
    """Whether Gardener made this as a machine's boot volume. A copy of one inherits its marks, and is not."""
    marked = any(key.startswith(ROLE_PREFIX) for key in volume.labels)
    is_copy = volume.snapshot_id or volume.source_volid
    from_image = volume.bootable == "true" or volume.status == "error"
    return marked and from_image and not is_copy and not is_persistent(volume)


def find_owner(resource: Wire) -> str:
    return next((name for prefix, name in _OWNERS for key in resource.labels if key.startswith(prefix)), "")


def find_clusters(resource: Wire) -> set[str]:
    """The clusters that a resource's own tags, metadata and description name."""
    labels = resource.labels
    names = {key.removeprefix(CLUSTER_PREFIX) for key in labels if key.startswith(CLUSTER_PREFIX)}
    names.add(labels.get(_CSI_CLUSTER, ""))
    if isinstance(resource, Neutron):
        names.add(described_cluster(resource))
    return names - {"", _NO_NAME}


def described_cluster(resource: Neutron) -> str:
    match = _DESCRIPTION.search(resource.description or "")
    return match[1] if match else ""


def named_cluster(resource: Neutron) -> set[str]:
    """The cluster that a network, router or security group is named for. They have no other mark."""
    if match := _CLUSTER_API_GROUP.fullmatch(resource.name or ""):
        return {match[1]}
    return {resource.name} if resource.name and _SHOOT.fullmatch(resource.name) else set()


def guess_role(server: Server, cluster: str) -> Role:
    """The role of a Cluster API server, from its security groups and its name.

    A control plane can have any name, so a server counts as one unless something shows that it is a worker.
    """
    groups = (_CLUSTER_API_GROUP.fullmatch(each.get("name", "")) for each in server.security_groups)
    roles, name = {match[2] for match in groups if match}, server.name or ""
    if "bastion" in roles or name.endswith("-bastion"):
        return Role.BASTION
    if "controlplane" in roles or re.search("control-?plane", name):
        return Role.CONTROL_PLANE
    own_words = set(name.split("-")).difference(cluster.split("-"))
    return Role.WORKER if roles or own_words & _WORKER_WORDS else Role.CONTROL_PLANE
