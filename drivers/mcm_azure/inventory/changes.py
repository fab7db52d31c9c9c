"""The changes that a sweep makes to one resource, each after a last look."""

from collections.abc import Sequence

from mcm.driver import (
    SWEEP_TAG,
    RefusedError,
    Resource,
    check_deletion,
    check_resource,
    confirm_deletion,
    parts_to_spare,
)
from mcm_azure import stopping
from mcm_azure.deletion import VMDeletion, delete
from mcm_azure.errors import ignore_gone
from mcm_azure.inventory.kinds import KINDS
from mcm_azure.inventory.reader import GROUP_TYPE, SubscriptionReader
from mcm_azure.model.records import Kind
from mcm_azure.model.replies import Item


class SweepChange:
    def __init__(self, reader: SubscriptionReader, listed: Resource) -> None:
        if not listed.id.startswith(f"{reader.scope}/resourcegroups/"):
            raise RefusedError(f"{listed.id} is not in {reader.scope}; list it again")
        self._reader = reader
        self._azure = reader.azure
        self._listed = listed
        self._type = KINDS[listed.kind].type

    def delete(self, along: Sequence[Resource]) -> None:
        def check_parts(vm: Item) -> set[str]:
            current = self._describe(vm)
            return {*current.parts} - {*parts_to_spare(current, along, self._reader.read_again)}

        if self._type is Kind.VM:
            VMDeletion(self._azure, self._check_deletion, check_parts).run(wait=False)
        elif item := self._check_deletion():
            confirm_deletion()
            delete(self._azure, self._type, item, wait=False)

    def stop(self) -> None:
        if vm := self._read():
            check_resource(self._listed, self._describe(vm))
            stopping.stop(self._azure, vm)

    def start(self) -> None:
        stopping.start(self._azure, self._listed.id, self._listed.uid)

    def set_sweep_tag(self, value: str) -> None:
        item = self._read()
        if item and value:
            check_resource(self._listed, self._describe(item))
        if not item or item.tags.get(SWEEP_TAG, "") == value:
            return
        confirm_deletion()
        # The Tags API changes one tag, and needs no permission to write the resource itself.
        url = self._azure.url(f"{item.id}/providers/Microsoft.Resources/tags/default", GROUP_TYPE.api_version)
        tags = {SWEEP_TAG: value or item.tags[SWEEP_TAG]}
        change = {"operation": "Merge" if value else "Delete", "properties": {"tags": tags}}
        doing = f"tag {self._type.noun} {item.name}"
        with ignore_gone():
            self._azure.change("PATCH", url, doing, change)
        while (item := self._read()) and item.tags.get(SWEEP_TAG, "") != value:
            self._azure.pause(doing)

    def _check_deletion(self) -> Item | None:
        item = self._read()
        if not item or item.deleting:
            return None
        check_deletion(self._listed, self._describe(item))
        return item

    def _read(self) -> Item | None:
        return self._azure.read(self._type, self._listed.id, self._listed.uid)

    def _describe(self, item: Item) -> Resource:
        return self._reader.describe(KINDS[self._listed.kind], item)
