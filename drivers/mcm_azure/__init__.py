"""The Azure driver. Only the hooks and the names of its variables are public."""

import os
from collections.abc import Mapping, Sequence

from mcm.driver import Driver, InfraCluster, Inventory, MachineClass, References, hookimpl, require_extra
from mcm_azure.connection import Connection
from mcm_azure.conventions import cluster_api, gardener
from mcm_azure.credentials import Login, Method
from mcm_azure.driver import AzureDriver
from mcm_azure.inventory.account import AzureInventory
from mcm_azure.inventory.accounts import list_subscriptions
from mcm_azure.model.place import PUBLIC

VARIABLES = ("MCM_AZURE_AUTHORITY", "MCM_AZURE_ENDPOINT", "MCM_AZURE_PRICES_ENDPOINT")


@hookimpl
def mcm_driver(machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool) -> Driver | None:
    if machine_class.provider != "Azure":
        return None
    _require_sdk()
    return AzureDriver(*gardener.read_settings(machine_class.provider_spec, secret, ambient))


@hookimpl
def mcm_cluster_api_driver(cluster: InfraCluster, references: References, ambient: bool) -> Driver | None:
    if cluster.kind != "AzureCluster":
        return None
    _require_sdk()
    return AzureDriver(*cluster_api.read_settings(cluster, references, ambient))


@hookimpl
def mcm_inventory(provider: str, account: str) -> Inventory | None:
    if provider != "azure":
        return None
    return AzureInventory(_connect_as_user(), account or os.environ.get("AZURE_SUBSCRIPTION_ID", ""))


@hookimpl
def mcm_accounts(provider: str) -> Sequence[str] | None:
    return list_subscriptions(_connect_as_user()) if provider == "azure" else None


def _connect_as_user() -> Connection:
    _require_sdk()
    return Connection(PUBLIC.with_overrides(), Login(Method.AMBIENT))


def _require_sdk() -> None:
    require_extra("mcm-safety[azure]", "azure.identity", "azure.mgmt.core")
