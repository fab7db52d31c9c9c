"""The changes that a sweep makes to one resource, each after a last look."""

from __future__ import annotations

import time
from collections.abc import Sequence

from mcm.driver import (
    SWEEP_TAG,
    RefusedError,
    Resource,
    ResourceKind,
    check_deletion,
    check_resource,
    confirm_deletion,
    parts_to_spare,
)
from mcm_azure import power
from mcm_azure.errors import LockedError, ignore_gone, translate_errors
from mcm_azure.inventory_reader import RESOURCES_API_VERSION, SubscriptionReader
from mcm_azure.inventory_records import KINDS, group_name, is_deleted_with_vm
from mcm_azure.locks import LockClient
from mcm_azure.place import Cloud, Place
from mcm_azure.resources import Kind
from mcm_azure.sdk_client import ResourceClient


class SweepChange:
    def __init__(self, reader: SubscriptionReader, cloud: Cloud, listed: Resource) -> None:
        place = Place.of(cloud, reader.subscription, group_name(listed.id), listed.region)
        self._name = place.name_in(KINDS[listed.kind].resource_type, listed.id)
        if not self._name:
            raise RefusedError(f"{listed.id} is not in subscription {place.subscription}; list it again")
        self._reader = reader
        self._listed = listed
        self._azure = ResourceClient(reader.connection, place, reader.deadline)
        self._locks = LockClient(reader.connection, place, reader.deadline)

    def delete(self, along: Sequence[Resource]) -> None:
        try:
            self._check_and_delete(along)
        except LockedError:
            if self._listed.kind != ResourceKind.VM or not self._locks.lift_for_deletion(self._name):
                raise
            with self._locks.relocking_if_refused(self._name, self._listed.uid):
                self._check_and_delete(along)

    def stop(self) -> None:
        found = self._azure.read_vm(self._name)
        current = self._reader.read_again(self._listed)
        if found and current:
            check_resource(self._listed, current)
            power.deallocate(found[0], self._azure, self._locks)

    def start(self) -> None:
        power.start(self._name, self._listed.uid, self._azure)

    def set_sweep_tag(self, value: str) -> None:
        current = self._reader.read_again(self._listed)
        if current and value:
            check_resource(self._listed, current)
        if not current or current.tags.get(SWEEP_TAG, "") == value:
            return
        confirm_deletion()
        # The Tags API changes one tag, and needs no permission to write the VM itself.
        tags = {SWEEP_TAG: value or current.tags[SWEEP_TAG]}
        change = {"operation": "Merge" if value else "Delete", "properties": {"tags": tags}}
        connection = self._reader.connection
        url = connection.url(
            f"{current.id}/providers/Microsoft.Resources/tags/default", RESOURCES_API_VERSION
        )
        with ignore_gone(), translate_errors(f"tag VM {self._name}"):
            connection.patch(url, change, self._reader.deadline)
        # The VM may show the change only a moment later. The call's deadline ends the wait.
        while (current := self._reader.read_again(self._listed)) and current.tags.get(SWEEP_TAG, "") != value:
            time.sleep(1)

    def _check_and_delete(self, along: Sequence[Resource]) -> None:
        current = self._look_before_deletion()
        if current and current.kind == ResourceKind.VM:
            self._refuse_to_lose_an_address()
            if endangered := self._endangered_parts(current, along):
                confirm_deletion()
                self._azure.set_to_detach(self._name, current.uid, endangered)
            # Reading the parts took time, so the VM is read once more.
            current = self._look_before_deletion()
            if current and (endangered := self._endangered_parts(current, along)):
                raise RefusedError(
                    f"VM {self._name} would take {min(endangered).rpartition('/')[2]} with it; "
                    "set its delete option to Detach"
                )
        if current:
            confirm_deletion()
            self._azure.begin_deletion(KINDS[current.kind], self._name)

    def _look_before_deletion(self) -> Resource | None:
        current = self._reader.read_again(self._listed)
        if not current or current.deleting:
            return None
        check_deletion(self._listed, current)
        return current

    def _endangered_parts(self, vm: Resource, along: Sequence[Resource]) -> set[str]:
        """The parts that exist and that Azure would delete with the VM, though they must stay."""
        return {
            part
            for part in parts_to_spare(vm, along, self._reader.read_again)
            if self._reader.read_item(Kind.DISK if "/microsoft.compute/" in part else Kind.NIC, part)
        }

    def _refuse_to_lose_an_address(self) -> None:
        """A public IP can be set to go with the VM. Only its NIC shows that, so no sweep has judged it."""
        vm = self._reader.read_item(Kind.VM, self._listed.id)
        for reference in vm.properties.network_profile.network_interfaces if vm else ():
            nic = self._reader.read_item(Kind.NIC, reference.id.lower())
            for configuration in nic.properties.ip_configurations if nic else ():
                address = configuration.properties and configuration.properties.public_ip
                if address and is_deleted_with_vm(address.properties):
                    raise RefusedError(
                        f"VM {self._name} would take public IP {address.id.rpartition('/')[2]} with it; "
                        "set the address's delete option to Detach"
                    )
