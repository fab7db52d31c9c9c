"""Selects a cluster's instances by Gardener's network tags or Cluster API's labels, and describes them."""

from dataclasses import dataclass
from sys import intern
from types import MappingProxyType

from mcm.driver import VM, Lock, Protection
from mcm_gcp.compute import names
from mcm_gcp.compute.instance import Instance
from mcm_gcp.marks import CLUSTER_LABEL, CLUSTER_TAG, ROLE_LABEL, ROLE_TAG

# Karpenter puts this on its own VMs. Other karpenter-sh-* labels may come from a class.
_KARPENTER_LABEL = "karpenter-sh-nodepool"


@dataclass(frozen=True, slots=True, kw_only=True)
class GardenerSelector:
    zone: str
    cluster_tag: str
    role_tag: str

    def __str__(self) -> str:
        return f"{self.zone} cluster={self.cluster} role={self.role_tag.removeprefix(ROLE_TAG)}"

    @property
    def region(self) -> str:
        return names.region_of(self.zone)

    @property
    def cluster(self) -> str:
        return self.cluster_tag.removeprefix(CLUSTER_TAG)

    @property
    def tags(self) -> tuple[str, ...]:
        return self.cluster_tag, self.role_tag

    @property
    def server_filter(self) -> str:
        """Empty, because the server cannot filter by network tag."""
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
    def tags(self) -> tuple[str, ...]:
        return (f"{CLUSTER_LABEL}{self.cluster}=owned",)

    @property
    def server_filter(self) -> str:
        return f'labels.{CLUSTER_LABEL}{self.cluster} = "owned"'

    def covers(self, zone: str) -> bool:
        return zone.startswith(f"{self.region}-")

    def selects(self, instance: Instance) -> bool:
        return instance.labels.get(CLUSTER_LABEL + self.cluster) == "owned"

    def is_worker(self, instance: Instance) -> bool:
        return instance.labels.get(ROLE_LABEL) == "node"

    def other_cluster(self, instance: Instance) -> str:
        return _cluster_api_owner(instance, CLUSTER_LABEL + self.cluster)

    def provider_id(self, project: str, zone: str, name: str) -> str:
        return f"gce://{project}/{zone}/{name}"


Selector = GardenerSelector | ClusterAPISelector


def describe(instance: Instance, selector: Selector, project: str, zone: str) -> VM:
    """Turn an instance into a VM. Raises ValueError if the instance is malformed."""
    instance.validate()
    name, protection = instance.name, _protection(instance, selector)
    # The project example.com:shop is shop.example.com in host names.
    domain, _, short = project.rpartition(":")
    suffix = f"c.{short}.{domain}.internal" if domain else f"c.{short}.internal"
    node_names = (name, f"{name}.{suffix}", f"{name}.{zone}.{suffix}")
    return VM(
        provider_id=selector.provider_id(project, zone, name),
        machine_name=name,
        uid=instance.id,
        node_names=(*node_names, instance.hostname) if instance.hostname else node_names,
        created=instance.created,
        size=intern(names.last_part(instance.machine_type)),
        owner=other_manager(instance) or selector.other_cluster(instance),
        protected=protection is not None,
        protection=protection or Protection.UNSPECIFIED,
        deleting=instance.is_being_deleted,
        # Interned, because the VMs of a cluster repeat the same few texts.
        tags=MappingProxyType({intern(key): intern(value) for key, value in instance.labels.items()}),
        network=intern(instance.network),
        zone=zone,
        state=instance.power_state,
        original=instance.lock,
    )


def other_manager(instance: Instance, *, karpenter: bool = True) -> str:
    """The managed instance group or Karpenter node pool that an instance belongs to, if any."""
    if group := instance.managed_group:
        return f"managed instance group {group}"
    if karpenter and (pool := instance.labels.get(_KARPENTER_LABEL)):
        return f"Karpenter node pool {pool}"
    return ""


def _protection(instance: Instance, selector: Selector) -> Protection | None:
    if instance.has_keep_tag:
        return Protection.KEEP_TAG
    if not selector.is_worker(instance):
        return Protection.NOT_A_WORKER
    return Protection.DELETION_PROTECTION if instance.lock is Lock.FOREIGN else None


def _cluster_api_owner(instance: Instance, ours: str) -> str:
    others = [
        key
        for key, value in instance.labels.items()
        if value == "owned" and key != ours and key.startswith(CLUSTER_LABEL)
    ]
    return f"Cluster API cluster {min(others).removeprefix(CLUSTER_LABEL)}" if others else ""
