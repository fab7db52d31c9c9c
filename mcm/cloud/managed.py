"""What a cloud's own Kubernetes service has answered about its clusters. Does no I/O."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from mcm.driver import GLOBAL, Resource
from mcm.errors import Problem


@dataclass(frozen=True, slots=True, kw_only=True)
class ManagedClusters:
    service: str = ""
    """`EKS`, `GKE` or `AKS`. Empty if the driver cannot ask one."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The region of each cluster that the service has, by each of its names in lower case."""
    unanswered: Set[str] = frozenset()
    """The regions for which it did not answer. An empty one stands for all of them."""
    problems: tuple[Problem, ...] = ()

    def has(self, name: str) -> bool:
        """Whether the service has a cluster of this name. That only protects, so any region counts."""
        return name.lower() in self.names

    def answered(self, region: str) -> bool:
        if not self.service:
            return False
        return not self.unanswered if region == GLOBAL else self.unanswered.isdisjoint(("", GLOBAL, region))

    def denies(self, name: str, resource: Resource) -> bool:
        """Whether the resource has the service's marks, and the service says that it has no such cluster."""
        return resource.managed_by == self.service and self.answered(resource.region) and not self.has(name)

    def note_if_abandoned(self, resource: Resource) -> Resource:
        """Set `abandoned_by` if the service denies each of the resource's clusters."""
        if resource.clusters and all(self.denies(name, resource) for name in resource.clusters):
            return replace(resource, abandoned_by=self.service)
        return resource
