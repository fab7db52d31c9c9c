"""What each machine API's tags mean: which instances are a cluster's, and which of those to leave alone."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from urllib.parse import quote

from mcm.driver import VM, Protection
from mcm_aws.marks import (
    CLUSTER_API_CLUSTER_PREFIX,
    CLUSTER_API_PREFIX,
    CLUSTER_API_ROLE,
    CLUSTER_PREFIX,
    ROLE_PREFIX,
    has_keep_tag,
    manager_of,
)
from mcm_aws.parsing.instances import Instance


@dataclass(frozen=True, slots=True)
class GardenerSelector:
    cluster_tag: str
    role_tag: str

    def __str__(self) -> str:
        return f"cluster={quote(self.cluster)} role={quote(self.role_tag.removeprefix(ROLE_PREFIX))}"

    @property
    def cluster(self) -> str:
        return self.cluster_tag.removeprefix(CLUSTER_PREFIX)

    @property
    def tags(self) -> tuple[str, ...]:
        return self.cluster_tag, self.role_tag

    @property
    def filters(self) -> Mapping[str, Sequence[str]]:
        return {f"tag:{key}": ("*",) for key in self.tags}

    def select(self, instance: Instance, region: str) -> VM | None:
        tags = instance.tags
        if self.cluster_tag not in tags or self.role_tag not in tags:
            return None
        if _has_prefix(tags, CLUSTER_API_PREFIX):
            owner = "Cluster API"
        else:
            owner = _second_cluster(tags, CLUSTER_PREFIX, self.cluster)
        return build_vm(instance, region, machine_name=tags.get("Name", ""), owner=owner, worker=True)


@dataclass(frozen=True, slots=True)
class ClusterAPISelector:
    namespace: str
    cluster: str
    """The name in the workers' tags: the Cluster's own, or on EKS the EKS cluster's."""
    bastion_cluster: str
    """The name in the bastion's tags, which is always the Cluster's own."""

    def __str__(self) -> str:
        bastion = "" if self.bastion_cluster == self.cluster else f" bastion={quote(self.bastion_cluster)}"
        return f"cluster-api={quote(self.namespace)}/{quote(self.cluster)}{bastion}"

    @property
    def tags(self) -> tuple[str, ...]:
        return (f"{CLUSTER_API_CLUSTER_PREFIX}{self.cluster}=owned",)

    @property
    def filters(self) -> Mapping[str, Sequence[str]]:
        keys = sorted({CLUSTER_API_CLUSTER_PREFIX + name for name in (self.cluster, self.bastion_cluster)})
        return {"tag-key": [re.sub(r"[*?\\]", r"\\\g<0>", key) for key in keys]}  # * and ? are wildcards

    def select(self, instance: Instance, region: str) -> VM | None:
        tags = instance.tags
        role = tags.get(CLUSTER_API_ROLE)
        cluster = self.bastion_cluster if role == "bastion" else self.cluster
        if tags.get(CLUSTER_API_CLUSTER_PREFIX + cluster) != "owned":
            return None
        name, other_names = tags.get("Name", ""), []
        owner = _second_cluster(tags, CLUSTER_API_CLUSTER_PREFIX, cluster)
        if "MachineName" in tags:
            namespace, _, machine = tags["MachineName"].partition("/")
            if namespace == self.namespace and machine:
                other_names = [machine]  # `additionalTags` can replace the Name tag, but not this one.
            else:  # A cluster in another namespace may have the same name, and so the same tag.
                owner = f"Machine {tags['MachineName']}"
        if _has_prefix(tags, f"{CLUSTER_API_PREFIX}bootstrap-data-"):  # set by a pool's launch template
            owner = "a MachinePool"
        vm = build_vm(instance, instance.zone, machine_name=name, owner=owner, worker=role == "node")
        return replace(vm, other_names=tuple(other_names))


Selector = GardenerSelector | ClusterAPISelector


def build_vm(instance: Instance, region_or_zone: str, *, machine_name: str, owner: str, worker: bool) -> VM:
    if has_keep_tag(instance.tags):
        protection = Protection.KEEP_TAG
    else:
        protection = Protection.UNSPECIFIED if worker else Protection.NOT_A_WORKER
    dns_name = instance.private_dns_name
    return VM(
        provider_id=f"aws:///{region_or_zone}/{instance.id}",
        machine_name=machine_name,
        uid=instance.id,
        node_names=tuple(dict.fromkeys(filter(None, (dns_name, dns_name.partition(".")[0], instance.id)))),
        created=instance.created,
        size=sys.intern(instance.type),
        owner=manager_of(instance.tags) or instance.operator or owner,
        protected=protection is not Protection.UNSPECIFIED,
        protection=protection,
        deleting=instance.state == "shutting-down",
        tags=instance.tags,
        network=sys.intern(instance.vpc),
        zone=sys.intern(instance.zone),
        state=instance.power_state,
        original=instance.spot,  # all that list_locks needs beyond the tags
    )


def _second_cluster(tags: Mapping[str, str], prefix: str, ours: str) -> str:
    others = [key for key in tags if key.startswith(prefix) and key != prefix + ours]
    return f"cluster {min(others).removeprefix(prefix)} too" if others else ""


def _has_prefix(tags: Mapping[str, str], prefix: str) -> bool:
    return any(map(str.startswith, tags, repeat(prefix)))
