"""The Inventory of one subscription. Like the Driver, it imports the SDK on first use."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING

from mcm.driver import ConfigurationError, Resource
from mcm_azure.fields import checked
from mcm_azure.login import Login, Method
from mcm_azure.place import ID, PUBLIC, price_list

if TYPE_CHECKING:
    from mcm_azure.connection import Connection
    from mcm_azure.inventory_changes import SweepChange
    from mcm_azure.inventory_reader import SubscriptionReader


class AzureInventory:
    lists_by_region = False
    call_seconds = 570.0

    def __init__(self, subscription: str) -> None:
        self._subscription = (subscription or os.environ.get("AZURE_SUBSCRIPTION_ID", "")).strip().lower()
        self._cloud = PUBLIC.with_overrides()
        self._price_list = price_list()
        self._mutex = threading.Lock()
        self._connection: Connection | None = None

    def account_id(self) -> str:
        if not self._subscription:
            raise ConfigurationError(
                "no subscription is named; pass --subscription or set AZURE_SUBSCRIPTION_ID"
            )
        return checked(self._subscription, "--subscription", ID)

    def list_regions(self) -> Sequence[str]:
        return self._reader().list_regions()

    def list_resources(self, kind: str, region: str) -> Iterable[Resource]:
        return self._reader().list_resources(kind)

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        from mcm_azure.connection import Connection
        from mcm_azure.prices import list_prices

        connection = Connection(self._price_list, login=None)
        return list_prices(connection, kind, region, items, time.monotonic() + self.call_seconds)

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        self._change(resource).delete(along)

    def stop_resource(self, vm: Resource) -> None:
        self._change(vm).stop()

    def start_resource(self, vm: Resource) -> None:
        self._change(vm).start()

    def set_sweep_tag(self, vm: Resource, value: str) -> None:
        self._change(vm).set_sweep_tag(value)

    def _reader(self) -> SubscriptionReader:
        from mcm_azure.connection import Connection
        from mcm_azure.inventory_reader import SubscriptionReader

        subscription = self.account_id()
        with self._mutex:
            self._connection = self._connection or Connection(self._cloud, Login(Method.AMBIENT))
            return SubscriptionReader(self._connection, subscription, time.monotonic() + self.call_seconds)

    def _change(self, resource: Resource) -> SweepChange:
        from mcm_azure.inventory_changes import SweepChange

        return SweepChange(self._reader(), self._cloud, resource)
