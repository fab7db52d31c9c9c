"""Deletes one machine: its VM, then its own parts. Azure deletes by name, so each step reads first."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from mcm.driver import RefusedError, UnavailableError, confirm_deletion
from mcm_azure.errors import LockedError
from mcm_azure.last_look import LastLook
from mcm_azure.locks import LockClient
from mcm_azure.machines import listed_parts
from mcm_azure.resources import Attachment, Kind, Part
from mcm_azure.sdk_client import ResourceClient


@dataclass(frozen=True, slots=True)
class Deletion:
    look: LastLook
    azure: ResourceClient
    locks: LockClient

    def run(self) -> None:
        has_vm = not listed_parts(self.look.name, self.look.listed.uid)
        parts = self._delete_vm() if has_vm else self._leftovers()
        # NICs go first. A NIC holds the public IP, and it is the likeliest part to be refused: a machine
        # that has lost no part still has its uid, and so its approval.
        order = self.look.builder.convention.kinds
        for number, part in enumerate(sorted(parts, key=lambda part: order.index(part.kind))):
            # mcm can call the deletion off only before the first resource is deleted.
            self._delete_part(part, confirm=not has_vm and not number)

    def _delete_vm(self) -> list[Part]:
        """Delete the VM and return its own parts. If it is gone already, the next listing judges them."""
        found = self.look.check_vm()
        if not found:
            return []
        vm, attachments = found
        attached = self.look.read_attached(attachments)
        named = self.look.read_named(list(attached.values()))
        parts, own = [*attached.values(), *named], self._own_parts(attached)
        if (foreign := self._foreign_disks(attachments, own)) and self.look.check_vm(parts):
            self.azure.set_to_detach(vm.name, vm.uid, foreign)
        try:
            deleted = self._check_and_delete(parts, own)
        except LockedError:
            # Locks are read only now, so a role without lock permissions can delete unlocked VMs.
            if not self.locks.lift_for_deletion(vm.name):
                raise
            with self.locks.relocking_if_refused(vm.name, vm.uid):
                deleted = self._check_and_delete(parts, own)
        return [*own.values(), *self._address_in_use(named)] if deleted else []

    def _check_and_delete(self, parts: Sequence[Part], own: Container[str]) -> bool:
        found = self.look.check_vm(parts)
        if not found:
            return False
        vm, attachments = found
        if foreign := self._foreign_disks(attachments, own):
            raise RefusedError(
                f"VM {vm.name} would take disk {min(foreign).rpartition('/')[2]} with it, which is not "
                "its own; set that disk's delete option to Detach"
            )
        confirm_deletion()
        self.azure.delete(Kind.VM, vm.name)
        found = self.azure.read_vm(vm.name)
        if found and found[0].uid == vm.uid:
            raise UnavailableError(f"VM {vm.name} is still there after its deletion; mcm will try again")
        return True

    def _own_parts(self, attached: Mapping[Attachment, Part]) -> dict[str, Part]:
        """The attached parts that were made for this VM, by resource ID."""
        convention = self.look.builder.convention
        return {
            attachment.resource_id: part
            for attachment, part in attached.items()
            if (attachment.created_with_vm and attachment.lun is None)
            or convention.is_named_for(self.look.name, part.name, attachment)
        }

    def _address_in_use(self, named: Sequence[Part]) -> list[Part]:
        """The machine's public IP, if it is in use. It is deleted only if deleting the NICs frees it."""
        selects = self.look.builder.convention.selects
        return [part for part in named if part.kind is Kind.IP and part.in_use and selects(part.tags)]

    def _foreign_disks(self, attachments: Sequence[Attachment], own: Container[str]) -> set[str]:
        """The disks that Azure would delete with the VM, though they were not made for it."""
        return {
            disk.resource_id
            for disk in attachments
            if disk.deleted_with_vm and disk.resource_id not in own and not self._is_no_resource(disk)
        }

    def _is_no_resource(self, disk: Attachment) -> bool:
        """Whether this is an ephemeral OS disk or the disk of a failed creation. Neither can be read."""
        name = self.look.builder.place.name_in(Kind.DISK.resource_type, disk.resource_id)
        return disk.created_with_vm and (
            self.azure.read_part(Kind.DISK, name) is None if name else not disk.resource_id
        )

    def _leftovers(self) -> list[Part]:
        parts, named = self.look.check_leftovers()
        ours = [part for part in parts if self.look.builder.convention.machine_of(part) == self.look.name]
        return [*ours, *self._address_in_use(named)]

    def _delete_part(self, seen: Part, *, confirm: bool) -> None:
        part = self.azure.read_part(seen.kind, seen.name)
        if part is None or part.uid != seen.uid:
            return
        if self.azure.read_vm(self.look.name):
            raise self.look.refusal("a VM of its name exists now")
        if part.kind is Kind.IP and part.in_use and not part.has_keep_tag:
            return
        if part.in_use or part.tags != seen.tags:
            raise self.look.refusal(f"{part.kind.noun} {part.name} is in use or has other tags")
        if confirm:
            confirm_deletion()
        self.azure.delete(part.kind, part.name)
        part = self.azure.read_part(seen.kind, seen.name)
        if part and part.uid == seen.uid:
            raise UnavailableError(
                f"{part.kind.noun} {part.name} is still there after its deletion; mcm will try again"
            )
