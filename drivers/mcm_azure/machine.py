"""The collector's changes to one listed machine. Azure acts by name, so each step reads first."""

from collections.abc import Sequence

from mcm.driver import VM, Protection, RefusedError, check_last_look, confirm_deletion
from mcm_azure import stopping
from mcm_azure.connection import Client
from mcm_azure.deletion import VMDeletion, delete
from mcm_azure.model.records import Attachment, Kind, Part, attachments_of, part_record, vm_record
from mcm_azure.model.replies import Item
from mcm_azure.selection import MachineBuilder, listed_parts, uid_digest


class ListedMachine:
    """Its methods raise RefusedError if the machine has changed in a way that could change its verdict."""

    def __init__(self, builder: MachineBuilder, azure: Client, listed: VM, name: str) -> None:
        self._builder = builder
        self._convention = builder.convention
        self._azure = azure
        self._listed = listed
        self._name = name
        self._own_parts: list[Part] = []
        """What the latest look has found to delete once the VM is gone."""

    def stop(self) -> None:
        if vm := self._check_vm():
            self._check_parts(vm)
        if vm := self._check_vm():
            stopping.stop(self._azure, vm)

    def delete(self) -> None:
        """Delete the VM, and then its own parts. If it is gone already, the next listing judges them."""
        has_vm = not listed_parts(self._name, self._listed.uid)
        if has_vm:
            VMDeletion(self._azure, self._check_vm, self._check_parts).run(wait=True)
        parts = self._own_parts if has_vm else self._check_leftovers()
        # NICs go first. A NIC holds the public IP, and it is the likeliest part to be refused: a machine
        # that has lost no part still has its uid, and so its approval.
        order = self._convention.kinds
        for number, part in enumerate(sorted(parts, key=lambda part: order.index(part.kind))):
            # mcm can call the deletion off only before the first resource is deleted.
            self._delete_part(part, confirm=not has_vm and not number)

    def has_keep_tag(self, vm: Item) -> bool:
        """Whether the VM or, as they are now, one of its parts has the tag."""
        attached = list(self._read_attached(vm).values())
        current = self._builder.from_vm(vm_record(vm), [*attached, *self._read_named(attached)])
        return current.protection is Protection.KEEP_TAG

    def _check_vm(self) -> Item | None:
        vm = self._azure.read(Kind.VM, self._id(Kind.VM, self._name), self._listed.uid)
        if vm:
            self._judge(vm)
        else:
            self._own_parts = []
        return vm

    def _judge(self, vm: Item, parts: Sequence[Part] = ()) -> None:
        record = vm_record(vm)
        current = self._builder.from_vm(record, parts) if self._builder.covers(record) else None
        check_last_look(self._listed, current)

    def _check_parts(self, vm: Item) -> set[str]:
        """Return the IDs of the parts that may go with the VM: its own, and its other NICs in the group."""
        attached = self._read_attached(vm)
        named = self._read_named(list(attached.values()))
        self._judge(vm, [*attached.values(), *named])
        self._own_parts = self._address_in_use(named) + [
            part
            for attachment, part in attached.items()
            if (attachment.created_with_vm and attachment.lun is None)
            or self._convention.is_named_for(self._name, part.name, attachment)
        ]
        nics = [part for part in attached.values() if part.kind is Kind.NIC]
        return {self._id(part.kind, part.name) for part in (*self._own_parts, *nics)}

    def _check_leftovers(self) -> list[Part]:
        """Return the listed leftovers that still exist and that this class knows as the machine's."""
        listed = listed_parts(self._name, self._listed.uid)
        found = [(part, digest) for kind, name, digest in listed if (part := self._read_part(kind, name))]
        parts = [part for part, digest in found if uid_digest(part) == digest]
        if not parts:
            return []
        if len(parts) != len(found):
            raise self._refusal("some of its parts were created anew")
        for part in parts:
            is_named_for_it = self._name in self._convention.possible_machines(part)
            if not is_named_for_it or not self._builder.may_be_leftover(part):
                raise self._refusal(f"{part.kind.noun} {part.name} is in use or has other tags")
        named = self._read_named(parts)
        check_last_look(self._listed, self._builder.from_leftovers(self._name, parts, named))
        ours = [part for part in parts if self._convention.machine_of(part) == self._name]
        return ours + self._address_in_use(named)

    def _read_attached(self, vm: Item) -> dict[Attachment, Part]:
        attached: dict[Attachment, Part] = {}
        for attachment in attachments_of(vm):
            name = self._builder.place.name_in(attachment.kind.resource_type, attachment.resource_id)
            if name and (part := self._read_part(attachment.kind, name)) and not part.is_volume:
                attached[attachment] = part
        return attached

    def _read_named(self, known: Sequence[Part]) -> list[Part]:
        """Read the other parts that are named for the machine, since a keep tag on one protects it."""
        skip = {(part.kind, part.name) for part in known}
        names = [entry for entry in self._convention.part_names(self._name) if entry not in skip]
        return [part for entry in names if (part := self._read_part(*entry)) and not part.is_volume]

    def _address_in_use(self, named: Sequence[Part]) -> list[Part]:
        """The machine's public IP, if it is in use. It is deleted only if deleting the NICs frees it."""
        selects = self._convention.selects
        return [part for part in named if part.kind is Kind.IP and part.in_use and selects(part.tags)]

    def _delete_part(self, seen: Part, *, confirm: bool) -> None:
        item = self._azure.read(seen.kind, self._id(seen.kind, seen.name), seen.uid)
        if not item:
            return
        part = part_record(seen.kind, item)
        if self._azure.read(Kind.VM, self._id(Kind.VM, self._name)):
            raise self._refusal("a VM of its name exists now")
        if part.kind is Kind.IP and part.in_use and not part.has_keep_tag:
            return
        if part.in_use or part.tags != seen.tags:
            raise self._refusal(f"{part.kind.noun} {part.name} is in use or has other tags")
        if confirm:
            confirm_deletion()
        delete(self._azure, part.kind, item, wait=True)

    def _read_part(self, kind: Kind, name: str) -> Part | None:
        item = self._azure.read(kind, self._id(kind, name))
        return part_record(kind, item) if item else None

    def _id(self, kind: Kind, name: str) -> str:
        return self._builder.place.resource_id(kind.resource_type, name)

    def _refusal(self, why: str) -> RefusedError:
        return RefusedError(f"machine {self._name} is left as it is: {why}; the next pass judges it afresh")
