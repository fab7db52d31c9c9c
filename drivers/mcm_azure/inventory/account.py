"""The Inventory of one subscription."""

from collections.abc import Iterable, Mapping, Sequence, Set

from mcm.driver import ConfigurationError, ManagedCluster, Resource, UnreachableRegion
from mcm_azure.connection import CHANGE_SECONDS, Connection
from mcm_azure.conventions.fields import checked
from mcm_azure.inventory.changes import SweepChange
from mcm_azure.inventory.kinds import ABSENT_KINDS, KINDS
from mcm_azure.inventory.managed import list_aks_clusters
from mcm_azure.inventory.prices import list_prices
from mcm_azure.inventory.reader import SubscriptionReader
from mcm_azure.model.place import ID, price_list


class AzureInventory:
    lists_by_region = False
    kinds = (*KINDS, *ABSENT_KINDS)
    managed_service = "AKS"

    def __init__(self, connection: Connection, subscription: str) -> None:
        self._connection = connection
        self._subscription = subscription.strip().lower()
        self._price_list = Connection(price_list(), login=None)

    def account_id(self) -> str:
        if not self._subscription:
            raise ConfigurationError(
                "no subscription is named; pass --subscription or set AZURE_SUBSCRIPTION_ID"
            )
        return checked(self._subscription, "--subscription", ID)

    def list_regions(self) -> Sequence[str]:
        return self._reader().list_regions()

    def list_resources(self, kind: str, region: str) -> Iterable[Resource | UnreachableRegion]:
        return self._reader().list_resources(KINDS[kind]) if kind in KINDS else ()

    def list_managed_clusters(self, region: str) -> Iterable[ManagedCluster]:
        return list_aks_clusters(self._reader())

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        return list_prices(self._price_list.client(CHANGE_SECONDS), KINDS[kind].meter, region, items)

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        SweepChange(self._reader(), resource).delete(along)

    def stop_resource(self, vm: Resource) -> None:
        SweepChange(self._reader(), vm).stop()

    def start_resource(self, vm: Resource) -> None:
        SweepChange(self._reader(), vm).start()

    def set_sweep_tag(self, resource: Resource, value: str) -> None:
        SweepChange(self._reader(), resource).set_sweep_tag(value)

    def _reader(self) -> SubscriptionReader:
        return SubscriptionReader(
            f"/subscriptions/{self.account_id()}", self._connection.client(CHANGE_SECONDS)
        )
