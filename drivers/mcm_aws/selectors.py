"""What each machine API's tags mean: which instances are a cluster's, and which to leave alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from mcm.driver import KEEP_TAG, VM
from mcm_aws.instances import Instance

CLUSTER_PREFIX = "kubernetes.io/cluster/"
ROLE_PREFIX = "kubernetes.io/role/"
_CLUSTER_API = "sigs.k8s.io/cluster-api-provider-aws/"
_MANAGERS = (
    ("eks:nodegroup-name", "EKS node group"),
    ("aws:autoscaling:groupName", "Auto Scaling group"),
    ("karpenter.sh/nodepool", "Karpenter node pool"),
    ("aws:ec2:fleet-id", "EC2 Fleet"),
    ("aws:ec2spot:fleet-request-id", "Spot Fleet"),
)


@dataclass(frozen=True, slots=True)
class GardenerSelector:
    cluster_tag: str
    role_tag: str

    def __str__(self) -> str:
        cluster, role = self.cluster_tag.removeprefix(CLUSTER_PREFIX), self.role_tag.removeprefix(ROLE_PREFIX)
        return f"cluster={quote(cluster)} role={quote(role)}"

    @property
    def filters(self) -> Mapping[str, str]:
        # Not `tag-key`: there the key is a value, in which * and ? are wildcards.
        return {f"tag:{self.cluster_tag}": "*", f"tag:{self.role_tag}": "*"}

    def select(self, instance: Instance, region: str) -> VM | None:
        tags = instance.tags
        if self.cluster_tag not in tags or self.role_tag not in tags:
            return None
        owner = _other_cluster(tags, CLUSTER_PREFIX, self.cluster_tag)
        owner = "Cluster API" if _has_prefix(tags, _CLUSTER_API) else owner
        return _vm(instance, region, owner=owner, worker=True)


@dataclass(frozen=True, slots=True)
class ClusterAPISelector:
    namespace: str
    cluster: str

    def __str__(self) -> str:
        return f"cluster-api={quote(self.namespace)}/{quote(self.cluster)}"

    @property
    def filters(self) -> Mapping[str, str]:
        return {f"tag:{_CLUSTER_API}cluster/{self.cluster}": "owned"}

    def select(self, instance: Instance, region: str) -> VM | None:
        tags = instance.tags
        if tags.get(f"{_CLUSTER_API}cluster/{self.cluster}") != "owned":
            return None
        owner = _other_cluster(tags, f"{_CLUSTER_API}cluster/", f"{_CLUSTER_API}cluster/{self.cluster}")
        # The cluster's tag holds only its name, which a cluster in another namespace may have too.
        if "MachineName" in tags and not tags["MachineName"].startswith(f"{self.namespace}/"):
            owner = f"Machine {tags['MachineName']}"
        elif _has_prefix(tags, f"{_CLUSTER_API}bootstrap-data-"):  # Only a pool's launch template sets these.
            owner = "a MachinePool"
        return _vm(instance, instance.zone, owner=owner, worker=tags.get(f"{_CLUSTER_API}role") == "node")


def _vm(instance: Instance, place: str, *, owner: str, worker: bool) -> VM:
    dns_name = instance.private_dns_name
    return VM(
        provider_id=f"aws:///{place}/{instance.id}",
        machine_name=instance.tags.get("Name", ""),
        uid=instance.id,
        node_names=tuple(dict.fromkeys(filter(None, (dns_name, dns_name.partition(".")[0], instance.id)))),
        created=instance.created,
        size=instance.type,
        owner=_manager(instance) or owner,
        # Whoever typed the tag in another letter case meant it all the same.
        protected=not worker or KEEP_TAG in map(str.lower, instance.tags),
        deleting=instance.state == "shutting-down",
    )


def _manager(instance: Instance) -> str:
    for key, kind in _MANAGERS:
        if key in instance.tags:
            return f"{kind} {instance.tags[key]}".strip()
    return "Karpenter" if _has_prefix(instance.tags, "karpenter.sh/") else instance.operator


def _other_cluster(tags: Mapping[str, str], prefix: str, ours: str) -> str:
    others = [key for key in tags if key.startswith(prefix) and key != ours]
    return f"cluster {min(others).removeprefix(prefix)} too" if others else ""


def _has_prefix(tags: Mapping[str, str], prefix: str) -> bool:
    return any(key.startswith(prefix) for key in tags)
