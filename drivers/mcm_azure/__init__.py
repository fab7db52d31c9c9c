"""The Azure driver. Only the hooks are public."""

from collections.abc import Mapping

from mcm.driver import Driver, InfraCluster, Inventory, MachineClass, References, hookimpl, require_extra
from mcm_azure.conventions import cluster_api, gardener
from mcm_azure.driver import AzureDriver
from mcm_azure.inventory.account import AzureInventory

__all__ = ["mcm_cluster_api_driver", "mcm_driver", "mcm_inventory"]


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
    _require_sdk()
    return AzureInventory.from_environment(account)


def _require_sdk() -> None:
    require_extra("mcm-safety[azure]", "azure.identity", "azure.mgmt.core")
