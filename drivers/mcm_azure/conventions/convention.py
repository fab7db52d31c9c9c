"""What differs between the controllers that make VMs: their tags, and their names for a machine's parts."""

from collections.abc import Container, Sequence
from typing import Protocol

from mcm_azure.model.place import Place
from mcm_azure.model.records import Attachment, AzureVM, Kind, Part, Tags

# A class may set other karpenter.* tags, such as karpenter.sh_discovery. Only these mark Karpenter's own VMs.
_KARPENTER = frozenset(
    {
        "karpenter.sh_nodepool",
        "karpenter.sh_nodeclaim",
        "karpenter.sh_provisioner-name",
        "karpenter.azure.com_cluster",
        "karpenter.azure.com_managed-by",
    }
)


class Convention(Protocol):
    @property
    def cluster(self) -> str:
        """The cluster's name as the tags spell it."""

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags that select the cluster's VMs, for people to read."""

    @property
    def selector(self) -> str:
        """The convention's part of the scope: every setting that changes a listing or a deletion."""

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of part that a machine may have."""

    def provider_id(self, place: Place, name: str) -> str: ...

    def selects(self, tags: Tags) -> bool:
        """Whether a resource with these tags belongs to the cluster."""

    def lists(self, vm: AzureVM) -> bool:
        """Whether the VM belongs in this scope's listing."""

    def owner(self, resource: AzureVM | Part) -> str:
        """Name whatever else manages the resource; empty if nothing does."""

    def is_worker(self, resources: Sequence[AzureVM | Part]) -> bool:
        """Whether a VM, or all the leftovers of one machine, belong to a worker node."""

    def part_names(self, machine: str) -> list[tuple[Kind, str]]:
        """The parts whose names follow from the machine's name alone."""

    def is_named_for(self, machine: str, name: str, attachment: Attachment) -> bool:
        """Whether the part of this name, attached to this machine, is named as its own."""

    def machine_of(self, part: Part, machines: Container[str] = ()) -> str:
        """The machine that an unattached part was made for; empty in doubt. `machines` are known to exist."""

    def possible_machines(self, part: Part) -> set[str]:
        """Every machine that this class, or any other, could have made the part for."""


def other_controller(tags: Tags, *prefixes: str) -> str:
    """The tag by which another controller marks a resource as its own."""
    prefixes = ("aks-managed-", *prefixes)
    return min([key for key in tags if key in _KARPENTER or key.startswith(prefixes)], default="")
