"""Turns VMs, and the parts that have no VM, into the machines that the core judges."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from mcm.driver import KEEP_TAG, VM
from mcm_azure.convention import Convention
from mcm_azure.place import Place
from mcm_azure.resources import Kind, Part, Server

_LEFTOVERS = "leftovers:"


@dataclass(frozen=True, slots=True)
class Machines:
    place: Place
    convention: Convention

    def of(self, servers: Iterable[Server], parts_of: Callable[[Kind], Iterable[Part]]) -> Iterator[VM]:
        # Parts are read first, so that one whose VM is created meanwhile is not taken for a leftover.
        loose: dict[tuple[Kind, str], Part] = {}
        kept: set[str] = set()
        for kind in self.convention.kinds:
            for part in parts_of(kind):
                if part.kept and not part.is_volume:
                    kept.add(self.place.name_in(Kind.VM.resource_type, part.vm))
                if self.may_be_leftover(part):
                    loose[kind, part.name] = part

        names: set[str] = set()
        for server in servers:
            # Pages shift while VMs come and go, so one may be served twice.
            if server.name not in names and self.covers(server):
                yield self.whole(server, kept=server.name in kept)
            names.add(server.name)

        yield from self._leftovers(list(loose.values()), names)

    def _leftovers(self, loose: Sequence[Part], servers: set[str]) -> Iterator[VM]:
        """Classes with other dataDisks list the same leftovers, and all must give them one uid.

        So a machine is every part that may be its own to any class. Its deletion takes those that this
        class knows, and what remains is listed afresh by the class that knows it.
        """
        convention = self.convention
        readings = [(part, convention.readings(part)) for part in loose]
        certain = servers | {name for _, names in readings if len(names) == 1 for name in names}
        possible: dict[str, list[Part]] = defaultdict(list)
        for part, names in readings:
            for name in names - servers:
                if certain.isdisjoint(names - {name}):
                    possible[name].append(part)
        known = certain | {convention.machine_of(part) for part in loose}
        for name, parts in possible.items():
            ours = [part for part in parts if convention.machine_of(part) == name]
            if ours and all(convention.machine_of(part, known) for part in ours):
                yield self.left_over(name, parts)

    def covers(self, server: Server) -> bool:
        return server.location == self.place.location and self.convention.lists(server)

    def may_be_leftover(self, part: Part) -> bool:
        return (
            not part.in_use
            and part.location == self.place.location
            and self.convention.selects(part.tags)
            and not part.is_volume
            # A copy or a restored disk is somebody's work, whatever name and tags it was given.
            and part.source in ("", "empty", "fromimage")
        )

    def whole(self, server: Server, kept: bool = False) -> VM:
        name, host = server.name, server.computer_name
        return VM(
            provider_id=self.convention.provider_id(self.place, name),
            machine_name=name,
            uid=server.uid,
            node_names=(name, host) if host and host != name else (name,),
            created=server.created,
            size=server.size,
            owner=self.convention.owner(server),
            protected=kept or KEEP_TAG in server.tags or not self.convention.is_worker([server]),
            deleting=server.deleting,
        )

    def left_over(self, name: str, parts: Sequence[Part]) -> VM:
        # The uid names each part and its incarnation, so a deletion takes exactly what was judged
        # without listing the group again.
        entries = sorted(f"{part.kind.name}/{part.name.replace(name, '*', 1)}/{mark(part)}" for part in parts)
        return VM(
            provider_id=self.convention.provider_id(self.place, name),
            machine_name=name,
            uid=_LEFTOVERS + ",".join(entries),
            node_names=(name,),
            created=min((part.created for part in parts if part.created), default=None),
            size="no VM",
            owner=max(self.convention.owner(part) for part in parts),
            protected=any(part.kept for part in parts) or not self.convention.is_worker(parts),
            deleting=all(part.deleting for part in parts),
        )


def mark(part: Part) -> str:
    return hashlib.sha256(part.uid.encode()).hexdigest()[:12]


def listed_parts(name: str, uid: str) -> list[tuple[Kind, str, str]]:
    """The kind, name and mark of each leftover that a uid stands for; none for a VM's uid."""
    if not uid.startswith(_LEFTOVERS):
        return []
    entries = (entry.split("/") for entry in uid.removeprefix(_LEFTOVERS).split(","))
    return [(Kind[kind], pattern.replace("*", name), marked) for kind, pattern, marked in entries]
