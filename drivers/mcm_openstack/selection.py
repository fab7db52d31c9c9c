"""Which servers, and which of their ports and volumes, are one cluster's. It does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcm.driver import ConfigurationError, InfraCluster, MachineClass, Role, only_tag
from mcm_openstack import marks
from mcm_openstack.wire import Port, Server, Volume

Part = Port | Volume


class Membership(NamedTuple):
    """What a selector says of a server that it selects."""

    is_worker: bool = True
    doubt: str = ""
    """Who else may own it."""


@dataclass(frozen=True, slots=True)
class GardenerSelector:
    tags: tuple[str, str]
    """The keys that name the cluster and the role."""
    collects_parts = True

    @property
    def cluster(self) -> str:
        return self.tags[0].removeprefix(marks.CLUSTER_PREFIX)

    def select(self, server: Server, ports: Sequence[Port]) -> Membership | None:
        if not all(tag in (server.metadata or {}) for tag in self.tags):
            return None
        others = sorted(marks.find_clusters(server) - {self.cluster})
        return Membership(doubt=f"cluster {others[0]} as well" if others else "")

    def made(self, part: Part) -> bool:
        """Whether Gardener made this port or volume for one of this cluster's machines, and for no other."""
        if not all(tag in part.labels for tag in self.tags) or marks.find_clusters(part) - {self.cluster}:
            return False
        return not marks.find_owner(part) and (isinstance(part, Port) or marks.is_boot_volume(part))


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterApiSelector:
    """Cluster API's servers carry no mark, so the port's description and the network must both agree."""

    cluster: str
    """NAMESPACE-NAME, as the provider writes it."""
    name: str
    network: str
    collects_parts = False

    @property
    def tags(self) -> tuple[str, ...]:
        return f"port=cluster:{self.cluster}", f"network={self.network or 'unknown'}"

    def select(self, server: Server, ports: Sequence[Port]) -> Membership | None:
        if marks.find_clusters(server):  # Gardener's
            return None
        described = {marks.described_cluster(each) for each in ports} - {""}
        if not any(map(self.made, ports)):
            if self.cluster in described:
                return Membership(doubt="another cluster, perhaps: it is not in this one's network")
            if not described and any(each.network_id == self.network for each in ports):
                return Membership(doubt="somebody else, perhaps: its port does not name the cluster")
            return None
        # The clusters a-b/c and a/b-c have the same description, and the provider gives them one network.
        ambiguous = self.cluster.count("-") > 1
        if len(described) > 1 or (ambiguous and not (server.name or "").startswith(f"{self.name}-")):
            return Membership(doubt="another cluster, perhaps: its marks fit more than one")
        return Membership(is_worker=marks.guess_role(server, self.cluster) is Role.WORKER)

    def made(self, part: Part) -> bool:
        if not isinstance(part, Port):
            return False
        return (marks.described_cluster(part), part.network_id) == (self.cluster, self.network)


Selector = GardenerSelector | ClusterApiSelector


def of_class(machine_class: MachineClass) -> tuple[str, GardenerSelector]:
    """The region and the selector of a class."""
    spec = machine_class.provider_spec.get("spec")
    region = spec.get("region") if isinstance(spec, Mapping) else None
    if not isinstance(spec, Mapping) or not isinstance(region, str) or not region:
        raise ConfigurationError("providerSpec.spec.region is not set; name the region of its servers")
    tags = spec.get("tags") or ()
    return region, GardenerSelector((only_tag(tags, marks.CLUSTER_PREFIX), only_tag(tags, marks.ROLE_PREFIX)))


def of_cluster(cluster: InfraCluster) -> ClusterApiSelector:
    return ClusterApiSelector(
        cluster=f"{cluster.namespace}-{cluster.cluster_name}",
        name=cluster.cluster_name,
        network=(cluster.status.get("network") or cluster.spec.get("network") or {}).get("id", ""),
    )
