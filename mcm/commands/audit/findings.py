"""Decides each resource's finding, and whose share it is. Does no I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from mcm.commands.audit.grouping import ClusterGroup
from mcm.commands.audit.report import Finding
from mcm.commands.audit.scope import BY_ACCOUNT, AuditRequest
from mcm.driver import Resource, ResourceKind, Role
from mcm.sources.references import References

ATTACHABLE = frozenset((ResourceKind.DISK, ResourceKind.NIC, ResourceKind.IP, ResourceKind.LOAD_BALANCER))
"""The kinds that are of no use while nothing is attached. A network or a snapshot never has attachments."""


def is_loose_volume(resource: Resource) -> bool:
    return resource.kind == ResourceKind.DISK and resource.role is Role.VOLUME and not resource.attached_to


class Usage:
    """What uses the resources of one account."""

    def __init__(
        self,
        resources: Sequence[Resource],
        groups: Sequence[ClusterGroup],
        is_known: Callable[[str], object],
        references: Sequence[References],
    ) -> None:
        self._is_known, self._references = is_known, references
        self._managed: Set[str] = {group.name for group in groups if group.managed_by}
        self._used = {id for each in resources for id in each.uses}
        self._of_live_clusters = {
            each.id for group in groups if self._is_alive(group.name) for each in group.resources
        }

    def judge(self, resource: Resource, *, cluster_is_unknown: bool) -> Finding:
        """The finding of a resource on which no scan has a verdict."""
        # A live cluster's load balancer with nothing behind it is worth a finding, although it has a Service.
        if (cluster_is_unknown or resource.kind == ResourceKind.DISK) and self._is_named(resource):
            return Finding.IN_USE
        if cluster_is_unknown:
            return Finding.SHARED if self._is_shared(resource) else Finding.UNKNOWN_CLUSTER
        return Finding.UNATTACHED if self.is_unattached(resource) else Finding.IN_USE

    def is_unattached(self, resource: Resource) -> bool:
        return resource.kind in ATTACHABLE and not resource.attached_to and resource.id not in self._used

    def _is_named(self, resource: Resource) -> bool:
        return any(each.find(resource) for each in self._references)

    def _is_shared(self, resource: Resource) -> bool:
        """No sweep of its cluster would remove such a resource, so it must not fail a teardown check."""
        has_live_user = not self._of_live_clusters.isdisjoint(resource.attached_to)
        return resource.shared or has_live_user or any(map(self._is_alive, resource.clusters))

    def _is_alive(self, name: str) -> bool:
        return name in self._managed or bool(self._is_known(name))


def find_groups(request: AuditRequest, account: str, resources: Iterable[Resource]) -> Mapping[str, str]:
    """The value of `--group-by` for each resource that has one, by ID.

    Few tools tag a VM's root disk, NICs and addresses, so these follow their VM. Volumes and load balancers
    move among VMs, and count only by their own tags.
    """
    if request.group_by == BY_ACCOUNT:
        return {each.id: account for each in resources}
    if not (tag := request.tag):
        return {}
    groups, followers = {}, []
    for each in resources:
        if tag in each.tags:
            groups[each.id] = each.tags[tag]
        elif each.attached_to and each.kind != ResourceKind.LOAD_BALANCER and each.role is not Role.VOLUME:
            followers.append(each)
    # Addresses come last, because they follow a NIC that follows its VM.
    for each in sorted(followers, key=lambda each: each.kind == ResourceKind.IP):
        if each.kind in ATTACHABLE and each.attached_to[0] in groups:
            groups[each.id] = groups[each.attached_to[0]]
    return groups
