"""What tags say of a resource: its cluster, its role there and its manager. Also writes mcm's own tags."""

import sys
from collections.abc import Mapping
from typing import TypedDict

from mcm.driver import KEEP_TAG, SWEEP_TAG, Protection, Role
from mcm_aws.connection import Connection

CLUSTER_PREFIX = "kubernetes.io/cluster/"
ROLE_PREFIX = "kubernetes.io/role/"
CLUSTER_API_PREFIX = "sigs.k8s.io/cluster-api-provider-aws/"
CLUSTER_API_CLUSTER_PREFIX = f"{CLUSTER_API_PREFIX}cluster/"
CLUSTER_API_ROLE = f"{CLUSTER_API_PREFIX}role"

# Tags that a manager puts on its own instances. karpenter.sh/discovery is not one: users set it on anything.
_MANAGER_TAGS = (
    ("eks:nodegroup-name", "EKS node group {}"),
    ("aws:autoscaling:groupName", "Auto Scaling group {}"),
    ("karpenter.sh/nodepool", "Karpenter node pool {}"),
    ("karpenter.sh/nodeclaim", "Karpenter"),
    ("karpenter.sh/provisioner-name", "Karpenter"),
    ("karpenter.sh/managed-by", "Karpenter"),
    ("aws:ec2:fleet-id", "EC2 Fleet {}"),
    ("aws:ec2spot:fleet-request-id", "Spot Fleet {}"),
)

# In these the key ends in the cluster's name, and the value may be `shared`.
_NAME_PREFIXES = (CLUSTER_PREFIX, CLUSTER_API_CLUSTER_PREFIX)
# In these the value is the cluster's name.
_EKS_KEYS = frozenset(
    ("eks:cluster-name", "aws:eks:cluster-name", "eks:eks-cluster-name", "alpha.eksctl.io/cluster-name")
)
_NAME_KEYS = _EKS_KEYS | {
    "KubernetesCluster",  # the cloud controller's older mark, which the EBS CSI driver still sets
    "ebs.csi.aws.com/cluster-name",
    "elbv2.k8s.aws/cluster",  # the load balancer controller
    "ingress.k8s.aws/cluster",  # its predecessor
    "cluster.k8s.amazonaws.com/name",  # the VPC CNI
}
_VOLUME_KEYS = (
    "CSIVolumeName",
    "ebs.csi.aws.com/cluster",
    "kubernetes.io/created-for/pv/name",
    "kubernetes.io/created-for/pvc/name",
)
# A backup or a restore copies the tags of its source, so its cluster mark does not show who needs it.
_BACKUP_TOOLS = (
    ("velero.io/", "Velero"),
    ("aws:backup:", "AWS Backup"),
    ("aws:dlm:", "Data Lifecycle Manager"),
    ("kanister.io/", "Kasten"),
    ("kasten.io/", "Kasten"),
    ("k10.kasten.io/", "Kasten"),
)
_BACKUP_PREFIXES = tuple(prefix for prefix, _ in _BACKUP_TOOLS)
_MAX_TAGS = 50
_ROLE_PREFIXES = (ROLE_PREFIX, "k8s.io/role/")  # Gardener's and kOps's


class Marks(TypedDict):
    """The fields of a Resource that follow from its tags."""

    name: str
    tags: Mapping[str, str]
    clusters: tuple[str, ...]
    shared: bool
    managed_by: str
    role: Role
    protection: Protection | None
    owner: str
    taggable: bool


def read_marks(tags: Mapping[str, str], *, name: str = "", owner: str = "", eks_cluster: str = "") -> Marks:
    """The keywords give what something other than a tag says."""
    clusters, roles = {eks_cluster}, set()
    shared = False
    for key, value in tags.items():
        if key.startswith(_NAME_PREFIXES):
            clusters.add(key.partition("/cluster/")[2])
            shared = shared or value.lower() == "shared"
        elif key in _NAME_KEYS or (key == "io.cilium/cluster-name" and value != "default"):
            clusters.add(value)
        elif key.startswith(_ROLE_PREFIXES):
            roles.add(key.rpartition("/")[2])
        elif key == CLUSTER_API_ROLE:
            roles.add(value)
        elif key in _VOLUME_KEYS:
            roles.add("volume")
        elif key.startswith(_BACKUP_PREFIXES) and not owner:
            owner = next(tool for prefix, tool in _BACKUP_TOOLS if key.startswith(prefix))
    return {
        "name": tags.get("Name") or name,
        "tags": tags,
        "clusters": tuple(map(sys.intern, sorted(clusters - {""}))),
        "shared": shared,
        "managed_by": "EKS" if eks_cluster or not _EKS_KEYS.isdisjoint(tags) else "",
        "role": _choose_role(roles),
        "protection": Protection.KEEP_TAG if has_keep_tag(tags) else None,
        "owner": owner,
        "taggable": SWEEP_TAG in tags or sum(not key.startswith("aws:") for key in tags) < _MAX_TAGS,
    }


def has_keep_tag(tags: Mapping[str, str]) -> bool:
    """Any letter case counts, since a person who mistyped the case still wants the resource kept."""
    return KEEP_TAG in map(str.lower, tags)


def manager_of(tags: Mapping[str, str]) -> str:
    """The group that would replace an instance with these tags; empty if there is none."""
    return next((name.format(tags[key]).strip() for key, name in _MANAGER_TAGS if key in tags), "")


def set_tag(aws: Connection, resource_id: str, key: str, value: str) -> None:
    """Set a tag on a resource of EC2's. An empty value removes it."""
    call, tag = (
        ("ec2:CreateTags", {"Key": key, "Value": value}) if value else ("ec2:DeleteTags", {"Key": key})
    )
    aws.change(call, resource_id, Resources=[resource_id], Tags=[tag])


def _choose_role(names: set[str]) -> Role:
    """Of several roles, the one that a sweep is most careful with."""
    if "volume" in names:
        return Role.VOLUME
    if not names.isdisjoint(("control-plane", "master", "apiserver", "lb-apiserver")):
        return Role.CONTROL_PLANE
    if "bastion" in names:
        return Role.BASTION
    return Role.WORKER if "node" in names else Role.UNSPECIFIED
