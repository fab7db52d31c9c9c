"""Reads which cluster a resource belongs to from its labels, network tags and description."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from mcm.driver import Role
from mcm_gcp.compute.documents import Disk, Labelled

CLUSTER_TAG = "kubernetes-io-cluster-"
ROLE_TAG = "kubernetes-io-role-"
CLUSTER_LABEL = "capg-cluster-"
ROLE_LABEL = "capg-role"
# Gardener sets the first on VMs and disks, and has the PD CSI driver set it on volumes. GKE sets the second.
_NAME_LABELS = ("k8s-cluster-name", "goog-k8s-cluster-name")
_GKE_LABELS = ("goog-k8s-cluster-name", "goog-gke-node", "goog-gke-volume")
# The PD CSI driver and the in-tree provisioner write these keys into a disk's description, as JSON.
_VOLUME_KEYS = ('"kubernetes.io/created-for/', '"storage.gke.io/created-by"')
# A provisioned disk is named pvc-UUID, or pv--UUID by Gardener.
_VOLUME_NAME = re.compile(r"pv[-c]-[0-9a-f]{8}-[0-9a-f]{4}-")
# Velero writes its tags into the description of a snapshot, and of the disk that it restores from one.
_BACKUP_TOOLS = (("velero", "Velero"), ("kasten", "Kasten"), ("kanister", "Kanister"))
_ROLES = MappingProxyType(
    {
        "node": Role.WORKER,
        "control-plane": Role.CONTROL_PLANE,
        "master": Role.CONTROL_PLANE,
        "apiserver": Role.CONTROL_PLANE,
        "bastion": Role.BASTION,
    }
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Marks:
    clusters: frozenset[str] = frozenset()
    shared: bool = False
    gke: bool = False
    role: Role = Role.UNSPECIFIED
    network: str = ""
    evidence: frozenset[str] = frozenset()
    """The IDs of the other resources that these marks were read from."""

    def __or__(self, other: Marks) -> Marks:
        return Marks(
            clusters=self.clusters | other.clusters,
            shared=self.shared or other.shared,
            gke=self.gke or other.gke,
            role=self.role or other.role,
            network=self.network or other.network,
            evidence=self.evidence | other.evidence,
        )


def read_marks(labels: Mapping[str, str], network_tags: Iterable[str] = ()) -> Marks:
    clusters = {labels.get(key, "") for key in _NAME_LABELS}
    roles = {labels.get(ROLE_LABEL, "")}
    shared = False
    for key, value in labels.items():
        for prefix in (CLUSTER_LABEL, CLUSTER_TAG):
            if key.startswith(prefix) and value in ("owned", "shared"):
                clusters.add(key.removeprefix(prefix))
                shared |= value == "shared"
    for tag in network_tags:
        if tag.startswith(CLUSTER_TAG):
            clusters.add(tag.removeprefix(CLUSTER_TAG))
        elif tag.startswith(ROLE_TAG):
            roles.add(tag.removeprefix(ROLE_TAG))
    found = {_ROLES.get(role) for role in roles}
    # With several roles, the one that a sweep spares wins.
    ranked = (role for role in (Role.CONTROL_PLANE, Role.BASTION, Role.WORKER) if role in found)
    return Marks(
        clusters=frozenset(map(sys.intern, filter(None, clusters))),
        shared=shared,
        gke=any(key in labels for key in _GKE_LABELS),
        role=next(ranked, Role.UNSPECIFIED),
    )


def holds_volume(disk: Disk) -> bool:
    """Whether a disk is that of a PersistentVolume."""
    described = any(key in disk.description for key in _VOLUME_KEYS)
    return described or "goog-gke-volume" in disk.labels or _VOLUME_NAME.search(disk.name) is not None


def find_backup_tool(document: Labelled) -> str:
    """The backup tool that made or restored a disk or snapshot, which may keep the old cluster's marks."""
    for word, tool in _BACKUP_TOOLS:
        if f'"{word}.io/' in document.description or any(key.startswith(word) for key in document.labels):
            return f"the backup tool {tool}"
    return ""
