"""Reads a listed machine again, just before it is stopped or deleted."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

from mcm.driver import VM, RefusedError, check_last_look
from mcm_azure.machines import MachineBuilder, listed_parts, uid_digest
from mcm_azure.resources import Attachment, AzureVM, Kind, Part
from mcm_azure.sdk_client import ResourceClient


@dataclass(frozen=True, slots=True)
class LastLook:
    """Its methods raise RefusedError if the machine has changed in a way that could change its verdict."""

    builder: MachineBuilder
    azure: ResourceClient
    listed: VM
    name: str

    def check_vm(self, parts: Sequence[Part] = ()) -> tuple[AzureVM, list[Attachment]] | None:
        """Return the listed VM as it is now, or None if it is gone."""
        found = self.azure.read_vm(self.name)
        if not found or found[0].uid != self.listed.uid:
            return None
        vm = found[0]
        check_last_look(self.listed, self.builder.from_vm(vm, parts) if self.builder.covers(vm) else None)
        return found

    def read_attached(self, attachments: Sequence[Attachment]) -> dict[Attachment, Part]:
        """Read a VM's NICs and disks in the scope's group, except persistent volumes."""
        parts = {}
        for attachment in attachments:
            name = self.builder.place.name_in(attachment.kind.resource_type, attachment.resource_id)
            part = self.azure.read_part(attachment.kind, name) if name else None
            if part and not part.is_volume:
                parts[attachment] = part
        return parts

    def read_named(self, known: Sequence[Part]) -> list[Part]:
        """Read the other parts that are named for the machine, since a keep tag on one protects it."""
        skip: Container[tuple[Kind, str]] = {(part.kind, part.name) for part in known}
        names = [entry for entry in self.builder.convention.part_names(self.name) if entry not in skip]
        return [part for entry in names if (part := self.azure.read_part(*entry)) and not part.is_volume]

    def check_leftovers(self) -> tuple[list[Part], list[Part]]:
        """Return the listed leftovers that still exist, and the other parts named for the machine."""
        listed = listed_parts(self.name, self.listed.uid)
        found = [
            (part, digest) for kind, name, digest in listed if (part := self.azure.read_part(kind, name))
        ]
        parts = [part for part, digest in found if uid_digest(part) == digest]
        if not parts:
            return [], []
        if len(parts) != len(found):
            raise self.refusal("some of its parts were created anew")
        convention = self.builder.convention
        for part in parts:
            if not self.builder.may_be_leftover(part) or self.name not in convention.possible_machines(part):
                raise self.refusal(f"{part.kind.noun} {part.name} is in use or has other tags")
        others = self.read_named(parts)
        check_last_look(self.listed, self.builder.from_leftovers(self.name, parts, others))
        return parts, others

    def refusal(self, why: str) -> RefusedError:
        return RefusedError(f"machine {self.name} is left as it is: {why}; the next pass judges it afresh")
