"""What differs between the controllers that make VMs: their tags, and their names for a machine's parts."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Protocol

from mcm_azure.place import Place
from mcm_azure.resources import Attachment, Kind, Part, Server, Tags


class Convention(Protocol):
    @property
    def selector(self) -> str:
        """For the scope: everything here that changes a listing or a deletion."""

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of part that a machine may have."""

    def provider_id(self, place: Place, name: str) -> str: ...

    def selects(self, tags: Tags) -> bool: ...

    def lists(self, server: Server) -> bool: ...

    def owner(self, resource: Server | Part) -> str: ...

    def is_worker(self, resources: Sequence[Server | Part]) -> bool:
        """Asked of a VM alone, or of all the leftovers of one machine."""

    def made_for(self, machine: str, name: str, attachment: Attachment) -> bool:
        """Whether the part of this name, attached to this machine, is named as its own."""

    def machine_of(self, part: Part, machines: Container[str] = ()) -> str:
        """Whose leftover an unattached part would be; empty in doubt. `machines` are known to exist."""

    def readings(self, part: Part) -> set[str]:
        """Every machine whose leftover the part could be, to this class or to any other."""


def other_controller(tags: Tags, *prefixes: str) -> str:
    """The tag by which another controller marks a resource as its own."""
    prefixes = ("aks-managed-", "karpenter.", *prefixes)
    return min([key for key in tags if key.startswith(prefixes)], default="")
