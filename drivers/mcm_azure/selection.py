"""Which machines a scope selects: its VMs, and the parts whose VM does not exist."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from msgspec.structs import replace

from mcm.driver import KEEP_TAG, VM, Protection
from mcm_azure.conventions.convention import Convention
from mcm_azure.model.place import Place
from mcm_azure.model.records import AzureVM, Kind, Part, Tags, power_state

_LEFTOVERS = "leftovers:"
_NO_TAGS: Tags = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class MachineBuilder:
    place: Place
    convention: Convention

    def build_all(self, resources: Iterable[AzureVM | Part]) -> Iterator[VM]:
        """Yield the scope's machines, given every VM and part of the resource group."""
        # By name, because pages shift while resources come and go, and one may be served twice.
        vms: dict[str, AzureVM] = {}
        loose: dict[tuple[Kind, str], Part] = {}
        parts_of: dict[str, list[Part]] = defaultdict(list)
        vms_path = self.place.path(Kind.VM.resource_type).lower()
        for resource in resources:
            if isinstance(resource, AzureVM):
                vms[resource.name] = resource
                continue
            machines = self._machines_with(resource, vms_path)
            if self.may_be_leftover(resource):
                loose[resource.kind, resource.name] = resource
            elif not resource.has_keep_tag:
                # Nothing below reads these fields of such a part, and they are most of its memory.
                resource = replace(resource, tags=_NO_TAGS, uid="", vm="", created=None)
            for name in machines:
                parts_of[name].append(resource)

        for name, vm in vms.items():
            if self.covers(vm):
                yield self.from_vm(vm, parts_of.pop(name, ()))
        for name, parts in self._group_leftovers(list(loose.values()), set(vms)):
            yield self.from_leftovers(name, parts, parts_of[name])

    def _machines_with(self, part: Part, vms_path: str) -> set[str]:
        """The machine that a part is attached to and, if it has the keep tag, those it is named for."""
        if part.is_volume:
            return set()
        parent, _, name = part.vm.lower().rpartition("/")
        attached_to = name if parent == vms_path else ""
        named_for = self.convention.possible_machines(part) if part.has_keep_tag else set()
        return {attached_to} if attached_to in named_for else {attached_to, *named_for} - {""}

    def _group_leftovers(self, loose: Sequence[Part], vms: set[str]) -> Iterator[tuple[str, list[Part]]]:
        """Group unattached parts by the machine that they were made for.

        Classes with different dataDisks list the same leftovers, and must all give them the same uid. So a
        machine gets every part that any class could count as its own. A deletion takes the parts that this
        class knows, and the rest is listed again by the class that knows it.
        """
        convention = self.convention
        candidates = [(part, convention.possible_machines(part)) for part in loose]
        certain = vms | {name for _, names in candidates if len(names) == 1 for name in names}
        possible: dict[str, list[Part]] = defaultdict(list)
        for part, names in candidates:
            for name in names - vms:
                if certain.isdisjoint(names - {name}):
                    possible[name].append(part)
        known = certain | {convention.machine_of(part) for part in loose}
        for name, parts in possible.items():
            ours = [part for part in parts if convention.machine_of(part) == name]
            if ours and all(convention.machine_of(part, known) for part in ours):
                yield name, parts

    def covers(self, vm: AzureVM) -> bool:
        return vm.location == self.place.location and self.convention.lists(vm)

    def may_be_leftover(self, part: Part) -> bool:
        return (
            not part.in_use
            and part.location == self.place.location
            and self.convention.selects(part.tags)
            and not part.is_volume
            # A person made any copied or restored disk, whatever name and tags it has.
            and part.source in ("", "empty", "fromimage")
        )

    def from_vm(self, vm: AzureVM, parts: Sequence[Part] = ()) -> VM:
        name, host = vm.name, vm.computer_name
        protection = self._protection([vm], parts)
        return VM(
            provider_id=self.convention.provider_id(self.place, name),
            machine_name=name,
            uid=vm.uid,
            node_names=(name, host) if host and host != name else (name,),
            created=vm.created,
            size=vm.size,
            owner=self.convention.owner(vm),
            protected=bool(protection),
            deleting=vm.deleting,
            protection=protection,
            tags=MappingProxyType(vm.tags),
            network=network_of(parts),
            zone=vm.zone,
            state=power_state(vm, parts),
        )

    def from_leftovers(self, name: str, parts: Sequence[Part], related: Sequence[Part] = ()) -> VM:
        """`related` are further parts named for the machine. They count only if they have the keep tag."""
        # The uid names each part and its own uid, so a deletion takes exactly what was judged without
        # listing the group again.
        entries = [f"{part.kind.name}/{part.name.replace(name, '*', 1)}/{uid_digest(part)}" for part in parts]
        protection = self._protection(parts, related)
        return VM(
            provider_id=self.convention.provider_id(self.place, name),
            machine_name=name,
            uid=_LEFTOVERS + ",".join(sorted(entries)),
            node_names=(name,),
            created=min((part.created for part in parts if part.created), default=None),
            size="no VM",
            owner=max(self.convention.owner(part) for part in parts),
            protected=bool(protection),
            deleting=all(part.deleting for part in parts),
            protection=protection,
            tags=MappingProxyType({key: value for part in parts for key, value in part.tags.items()}),
            network=network_of(parts),
            zone=max(part.zone for part in parts),
            parts_only=True,
        )

    def _protection(self, resources: Sequence[AzureVM | Part], related: Sequence[Part]) -> Protection:
        if any(KEEP_TAG in resource.tags for resource in (*resources, *related)):
            return Protection.KEEP_TAG
        return Protection.UNSPECIFIED if self.convention.is_worker(resources) else Protection.NOT_A_WORKER


def network_of(parts: Iterable[Part]) -> str:
    """Azure requires all NICs of a VM to be in one virtual network."""
    return max((part.network for part in parts), default="")


def uid_digest(part: Part) -> str:
    return hashlib.sha256(part.uid.encode()).hexdigest()[:12]


def listed_parts(name: str, uid: str) -> list[tuple[Kind, str, str]]:
    """The kind, name and uid digest of each leftover in a machine's uid. A VM's uid has none."""
    if not uid.startswith(_LEFTOVERS):
        return []
    entries = (entry.split("/") for entry in uid.removeprefix(_LEFTOVERS).split(","))
    return [(Kind[kind], pattern.replace("*", name), digest) for kind, pattern, digest in entries]
