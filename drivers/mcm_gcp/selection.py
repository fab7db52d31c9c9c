"""Which instances are a cluster's, by Gardener's marks or Cluster API's, and what mcm is told of each."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

from mcm.driver import KEEP_TAG, VM
from mcm_gcp import names
from mcm_gcp.instance import Instance

CLUSTER_TAG = "kubernetes-io-cluster-"
ROLE_TAG = "kubernetes-io-role-"
_CLUSTER_LABEL = "capg-cluster-"

# GCE shows a deletion and a stop alike. A stop ends in TERMINATED, which is collected.
_GOING = frozenset({"PENDING_STOP", "STOPPING", "DEPROVISIONING"})
_STATUSES = _GOING | {"PENDING", "PROVISIONING", "STAGING", "RUNNING", "REPAIRING"}
_STATUSES |= {"STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED"}


@dataclass(frozen=True, slots=True, kw_only=True)
class GardenerSelector:
    zone: str
    cluster_tag: str
    role_tag: str

    def __str__(self) -> str:
        cluster, role = self.cluster_tag.removeprefix(CLUSTER_TAG), self.role_tag.removeprefix(ROLE_TAG)
        return f"{self.zone} cluster={cluster} role={role}"

    @property
    def server_filter(self) -> str:
        """None: the server cannot filter by network tag."""
        return ""

    def covers(self, zone: str) -> bool:
        return zone == self.zone

    def selects(self, instance: Instance) -> bool:
        return self.cluster_tag in instance.tags.items and self.role_tag in instance.tags.items

    def is_worker(self, instance: Instance) -> bool:
        return True

    def other_cluster(self, instance: Instance) -> str:
        # Network tags also select firewall rules, so another cluster's VM may carry ours.
        for tag in instance.tags.items:
            if tag.startswith(CLUSTER_TAG) and tag != self.cluster_tag:
                return f"cluster {tag.removeprefix(CLUSTER_TAG)}"
        return _cluster_api_owner(instance, "")

    def provider_id(self, project: str, zone: str, name: str) -> str:
        return f"gce:///{project}/{zone}/{name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterAPISelector:
    region: str
    cluster: str

    def __str__(self) -> str:
        return f"{self.region} capg-cluster={self.cluster}"

    @property
    def server_filter(self) -> str:
        return f'labels.{_CLUSTER_LABEL}{self.cluster} = "owned"'

    def covers(self, zone: str) -> bool:
        return zone.startswith(f"{self.region}-")

    def selects(self, instance: Instance) -> bool:
        return instance.labels.get(_CLUSTER_LABEL + self.cluster) == "owned"

    def is_worker(self, instance: Instance) -> bool:
        return instance.labels.get("capg-role") == "node"

    def other_cluster(self, instance: Instance) -> str:
        return _cluster_api_owner(instance, _CLUSTER_LABEL + self.cluster)

    def provider_id(self, project: str, zone: str, name: str) -> str:
        return f"gce://{project}/{zone}/{name}"


Selector = GardenerSelector | ClusterAPISelector


def describe(instance: Instance, selector: Selector, project: str, zone: str) -> VM:
    """Raises ValueError for an instance that makes no sense."""
    name = instance.name
    if not names.RESOURCE.fits(name) or not names.NUMBER.fits(instance.id):
        raise ValueError("an instance has no valid name or ID")
    if instance.status not in _STATUSES:
        raise ValueError(f"{name} has the unknown status {instance.status[:40]!r}")
    try:
        created = datetime.fromisoformat(instance.creation_timestamp)
    except ValueError:
        created = None
    if created is None or created.tzinfo is None:
        raise ValueError(f"{name} has no valid creation time")
    # The project example.com:shop is shop.example.com in host names.
    domain, _, short = project.rpartition(":")
    suffix = f"c.{short}.{domain}.internal" if domain else f"c.{short}.internal"
    node_names = (name, f"{name}.{suffix}", f"{name}.{zone}.{suffix}")
    return VM(
        provider_id=selector.provider_id(project, zone, name),
        machine_name=name,
        uid=instance.id,
        node_names=(*node_names, instance.hostname) if instance.hostname else node_names,
        created=created.astimezone(UTC),
        size=instance.machine_type.rpartition("/")[2],
        owner=_managed_group(instance) or selector.other_cluster(instance),
        protected=instance.deletion_protection
        or KEEP_TAG in instance.labels
        or KEEP_TAG in instance.tags.items
        or not selector.is_worker(instance),
        deleting=instance.status in _GOING,
    )


def _managed_group(instance: Instance) -> str:
    for item in instance.metadata.items:
        if item.key == "created-by" and "/instanceGroupManagers/" in item.value:
            return f"managed instance group {item.value.rpartition('/')[2]}"
    return ""


def _cluster_api_owner(instance: Instance, ours: str) -> str:
    others = [
        key
        for key, value in instance.labels.items()
        if value == "owned" and key != ours and key.startswith(_CLUSTER_LABEL)
    ]
    return f"Cluster API cluster {min(others).removeprefix(_CLUSTER_LABEL)}" if others else ""
