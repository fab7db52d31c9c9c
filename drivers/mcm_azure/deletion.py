"""Deletes one machine: its VM, then its own parts. Azure deletes by name, so each step looks first."""

from __future__ import annotations

from dataclasses import dataclass

from mcm.driver import VM, RefusedError, UnavailableError, confirm_deletion
from mcm_azure.machines import Machines, listed_parts, mark
from mcm_azure.resources import Attachment, Kind, Part, Server
from mcm_azure.stock import Resources


@dataclass(frozen=True, slots=True)
class Deletion:
    machines: Machines
    azure: Resources
    name: str
    uid: str
    deadline: float

    def run(self) -> None:
        listed = listed_parts(self.name, self.uid)
        parts = self._check_leftovers(listed) if listed else self._delete_server()
        # A NIC holds its address. It is also the likeliest to be refused, and a machine that has lost
        # no part keeps its uid, and so its approval.
        order = self.machines.convention.kinds
        for number, part in enumerate(sorted(parts, key=lambda part: order.index(part.kind))):
            # Once the VM is gone its parts follow it, however long it took.
            self._delete_part(part, first=bool(listed) and not number)

    def _delete_server(self) -> list[Part]:
        """Returns the parts that were the VM's own. If it is gone already, a listing must judge them."""
        found = self._look()
        if not found:
            return []
        server, attachments = found
        own, address = self._own_parts(attachments), self._held_address()
        if foreign := self._endangered(attachments, own):
            self.azure.spare(server, foreign, self.deadline)

        found = self._look()
        if not found:
            return []
        if foreign := self._endangered(found[1], own):
            raise RefusedError(
                f"VM {self.name} would take disk {min(foreign).rpartition('/')[2]} with it, which is not "
                "its own; set that disk's delete option to Detach"
            )
        confirm_deletion()
        self.azure.delete(Kind.VM, self.name, self.deadline)
        found = self.azure.server(self.name, self.deadline)
        if found and found[0].uid == self.uid:
            raise UnavailableError(f"VM {self.name} is still there after its deletion; mcm will try again")
        return [*own.values(), *address]

    def _look(self) -> tuple[Server, list[Attachment]] | None:
        """The VM that was listed, if it still exists."""
        if not self.uid:
            raise RefusedError(f"VM {self.name} was given without its uid; list it again")
        found = self.azure.server(self.name, self.deadline)
        if not found or found[0].uid != self.uid:
            return None
        if not self.machines.covers(found[0]):
            raise self._changed("its tags or its scale set are no longer this scope's")
        self._check_free(self.machines.whole(found[0]))
        return found

    def _own_parts(self, attachments: list[Attachment]) -> dict[str, Part]:
        place, convention = self.machines.place, self.machines.convention
        own = {}
        for attachment in attachments:
            name = place.name_in(attachment.kind.resource_type, attachment.resource_id)
            part = self.azure.part(attachment.kind, name, self.deadline) if name else None
            if part is None or part.is_volume:
                continue
            if part.kept:
                raise self._changed(f"its {part.kind.noun} {name} has the keep tag")
            is_new_os_disk = attachment.born_with_vm and attachment.lun is None
            if is_new_os_disk or convention.made_for(self.name, name, attachment):
                own[attachment.resource_id] = part
        return own

    def _held_address(self) -> list[Part]:
        """The machine's public IP while it is in use. It goes only if deleting the NICs frees it."""
        convention = self.machines.convention
        if Kind.IP not in convention.kinds:
            return []
        address = self.azure.part(Kind.IP, f"pip-{self.name}", self.deadline)
        return [address] if address and address.in_use and convention.selects(address.tags) else []

    def _endangered(self, attachments: list[Attachment], own: dict[str, Part]) -> set[str]:
        """The disks that Azure would delete with the VM, though they were not made for it."""
        return {
            disk.resource_id
            for disk in attachments
            if disk.dies_with_vm and disk.resource_id not in own and not self._is_unreadable_own(disk)
        }

    def _is_unreadable_own(self, disk: Attachment) -> bool:
        """An ephemeral OS disk, or a disk of a failed creation, is referred to but is no resource."""
        name = self.machines.place.name_in(Kind.DISK.resource_type, disk.resource_id)
        return disk.born_with_vm and (
            self.azure.part(Kind.DISK, name, self.deadline) is None if name else not disk.resource_id
        )

    def _check_leftovers(self, listed: list[tuple[Kind, str, str]]) -> list[Part]:
        found = [(self.azure.part(kind, name, self.deadline), marked) for kind, name, marked in listed]
        parts = [part for part, marked in found if part and mark(part) == marked]
        if not parts:
            return []
        if any(part and mark(part) != marked for part, marked in found):
            raise self._changed("some of its parts were created anew")
        convention = self.machines.convention
        for part in parts:
            if not self.machines.may_be_leftover(part) or self.name not in convention.readings(part):
                raise self._changed(f"{part.kind.noun} {part.name} is in use or has other tags")
        self._check_free(self.machines.left_over(self.name, parts))
        return [*(part for part in parts if convention.machine_of(part) == self.name), *self._held_address()]

    def _delete_part(self, seen: Part, *, first: bool) -> None:
        part = self.azure.part(seen.kind, seen.name, self.deadline)
        if part is None or part.uid != seen.uid:
            return
        if self.azure.server(self.name, self.deadline):
            raise self._changed("a VM of its name exists now")
        if part.kind is Kind.IP and (part.kept or part.in_use):
            return
        if part.in_use or part.tags != seen.tags:
            raise self._changed(f"{part.kind.noun} {part.name} is in use or has other tags")
        if first:
            confirm_deletion()
        self.azure.delete(part.kind, part.name, self.deadline)
        part = self.azure.part(seen.kind, seen.name, self.deadline)
        if part and part.uid == seen.uid:
            raise UnavailableError(
                f"{part.kind.noun} {part.name} is still there after its deletion; mcm will try again"
            )

    def _check_free(self, vm: VM) -> None:
        if vm.owner:
            raise self._changed(f"{vm.owner} manages it")
        if vm.protected:
            raise self._changed("it has the keep tag or is not a worker")

    def _changed(self, why: str) -> RefusedError:
        return RefusedError(f"machine {self.name} is left as it is: {why}; the next pass judges it afresh")
