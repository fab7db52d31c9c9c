"""Tells which cluster a resource belongs to, from its tags, its names and its resource group."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from mcm.driver import ResourceKind, Role
from mcm_azure.conventions.cluster_api import CLUSTER_PREFIX as CAPZ_CLUSTER
from mcm_azure.conventions.cluster_api import ROLE_TAG as CAPZ_ROLE
from mcm_azure.conventions.convention import other_controller
from mcm_azure.conventions.gardener import CLUSTER_PREFIX as GARDENER_CLUSTER
from mcm_azure.model.records import Tags, has_volume_tags
from mcm_azure.model.replies import Item

_NAME_IN_KEY = (GARDENER_CLUSTER, CAPZ_CLUSTER, "kubernetes.io_cluster_")
_NAME_IN_VALUE = ("gardener-shoot-name", "aks-managed-cluster-name", "karpenter.azure.com_cluster")
# cloud-provider-azure's tags on a Service's public IP, each with its older spelling.
_SERVICE_CLUSTER = ("k8s-azure-cluster-name", "kubernetes-cluster-name")
_SERVICE = ("k8s-azure-service", "service")
# The cloud controller's default name. Every AKS cluster uses it, so it identifies no cluster.
_DEFAULT_NAME = "kubernetes"
_AKS = "/microsoft.containerservice/managedclusters/"
_SERVICE_FRONTEND = re.compile(r"a[0-9a-f]{31}(-.*)?")
_SHOOT_GROUP = re.compile(r"shoot--[a-z0-9-]+--[a-z0-9-]+")
# Velero (once Ark), Kasten, Veeam, Azure Backup and Site Recovery tag the disks and snapshots that they make.
_BACKUP_TOOLS = (
    "velero.io",
    "ark.heptio.com",
    "kasten",
    "kanister",
    "veeam",
    "rsvaultbackup",
    "asr-replicadisk",
)
# Cluster API gives its public IPs no role tag. These are their default names.
_CAPZ_ADDRESSES = {
    "pip-{}-apiserver": Role.CONTROL_PLANE,
    "pip-{}-controlplane-outbound": Role.CONTROL_PLANE,
    "{}-azure-bastion-pip": Role.BASTION,
}
_STORAGE = (ResourceKind.DISK, ResourceKind.SNAPSHOT)
_CAPZ_ROLES = {
    "node": Role.WORKER,
    "control-plane": Role.CONTROL_PLANE,
    "apiserver": Role.CONTROL_PLANE,
    "apiserver-internal": Role.CONTROL_PLANE,
    "controlplaneoutbound": Role.CONTROL_PLANE,
    "bastion": Role.BASTION,
}


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    tags: Tags = field(default_factory=dict)
    managed_by: str = ""

    @classmethod
    def of(cls, item: Item) -> Group:
        return cls(item.name.lower(), item.tags, (item.managed_by or "").lower())

    @property
    def is_shoots(self) -> bool:
        """Whether Gardener made it for a shoot, whose name it then has."""
        return bool(_SHOOT_GROUP.fullmatch(self.name))

    @property
    def aks_cluster_id(self) -> str:
        return self.managed_by if _AKS in self.managed_by else ""

    @property
    def aks_cluster(self) -> str:
        """The name of the AKS cluster whose node resource group this is; empty for any other group."""
        _, is_aks, name = self.managed_by.partition(_AKS)
        return name if is_aks else self.tags.get("aks-managed-cluster-name", "").lower()


@dataclass(frozen=True, slots=True, kw_only=True)
class Marks:
    clusters: tuple[str, ...]
    shared: bool
    role: Role
    is_aks: bool
    owner: str


def read_marks(kind: str, item: Item, tags: Tags, group: Group, gardener_name: str) -> Marks:
    """`gardener_name` is the pattern of the names that Gardener gives this kind, with {} for the shoot."""
    name, frontends = item.name.lower(), [each.name.lower() for each in item.properties.frontends]
    clusters, shared = _read_tags(tags)
    role = _role(kind, tags)
    if kind == ResourceKind.IP:
        roles = {form.format(each): role for form, role in _CAPZ_ADDRESSES.items() for each in clusters}
        role = roles.get(name, role)
    made_for_cluster = (kind in _STORAGE and has_volume_tags(tags)) or _is_gardener_bastion(tags)
    if gardener_name and group.is_shoots and re.fullmatch(gardener_name.format(group.name), name):
        clusters.add(group.name)

    if kind == ResourceKind.IP and (
        named := {tags[key].lower() for key in _SERVICE_CLUSTER if tags.get(key)}
    ):
        made_for_cluster = any(tags.get(key) for key in _SERVICE)
        # Without a Service's tag, the cloud controller takes the address for a user's and never deletes it.
        shared = shared or not (made_for_cluster or clusters)
        clusters |= named - {_DEFAULT_NAME}
    if not clusters and any(map(_SERVICE_FRONTEND.fullmatch, frontends)):
        # The cloud controller does not tag its load balancers, but names them after the cluster.
        made_for_cluster = True
        clusters = {name.removesuffix("-internal")} - {_DEFAULT_NAME}

    if group.aks_cluster:
        clusters = {group.aks_cluster}
    elif made_for_cluster and not clusters:
        # Volumes and bastions name no cluster. Gardener and Cluster API give each cluster a group of its own.
        clusters, group_is_shared = _read_tags(group.tags)
        clusters |= {group.name} if group.is_shoots else set()
        shared = shared or group_is_shared
    is_aks = bool(group.aks_cluster) or any(key.startswith("aks-managed-") for key in tags)
    owner = _backup_tool(kind, tags) or ("" if is_aks else group.managed_by or other_controller(tags))
    return Marks(clusters=tuple(sorted(clusters)), shared=shared, role=role, is_aks=is_aks, owner=owner)


def _read_tags(tags: Tags) -> tuple[set[str], bool]:
    """Return the clusters that the tags name, and whether any tag says `shared`."""
    clusters, shared = {tags[key].lower() for key in _NAME_IN_VALUE if key in tags}, False
    for key, value in tags.items():
        if key.startswith(_NAME_IN_KEY):
            clusters |= {key.removeprefix(prefix) for prefix in _NAME_IN_KEY if key.startswith(prefix)}
            shared = shared or value.lower() == "shared"
    return clusters - {""}, shared


def _backup_tool(kind: str, tags: Tags) -> str:
    if kind not in _STORAGE:
        return ""
    if tags.get("createdby", "").lower() == "azurebackup":
        return "Azure Backup"
    # A worker's disks inherit its pool's labels, which may opt out of backups.
    keys = [key for key in tags if key.startswith(_BACKUP_TOOLS) and "exclude" not in key]
    return f"a backup tool ({min(keys)})" if keys else ""


def _role(kind: str, tags: Tags) -> Role:
    if kind == ResourceKind.DISK and has_volume_tags(tags):
        return Role.VOLUME
    if _is_gardener_bastion(tags):
        return Role.BASTION
    if CAPZ_ROLE in tags:
        return _CAPZ_ROLES.get(tags[CAPZ_ROLE].lower(), Role.UNSPECIFIED)
    return Role.WORKER if "kubernetes.io-role-node" in tags else Role.UNSPECIFIED


def _is_gardener_bastion(tags: Tags) -> bool:
    return tags.get("type") == "gardenctl"
