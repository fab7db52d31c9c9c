"""The OpenStack driver: Gardener's and Cluster API's servers, and the inventory of a project."""

from collections.abc import Mapping, Sequence

from mcm.driver import Driver, InfraCluster, Inventory, MachineClass, References, hookimpl, require_extra
from mcm_openstack import credentials, selection
from mcm_openstack.connection import Connection
from mcm_openstack.driver import OpenStackDriver
from mcm_openstack.inventory.account import OpenStackInventory
from mcm_openstack.inventory.accounts import list_clouds, open_cloud

VARIABLES = ("MCM_OPENSTACK_AUTH_URLS",)


@hookimpl
def mcm_driver(machine_class: MachineClass, secret: Mapping[str, bytes]) -> Driver | None:
    if machine_class.provider != "OpenStack":
        return None
    require_extra("openstack", "openstack")
    region, selector = selection.of_class(machine_class)
    login = credentials.of_secret(secret)
    return OpenStackDriver(Connection(login.open_session), login.account, region, selector)


@hookimpl
def mcm_cluster_api_driver(cluster: InfraCluster, references: References) -> Driver | None:
    if cluster.kind != "OpenStackCluster":
        return None
    require_extra("openstack", "openstack")
    region, login = credentials.of_cluster(cluster, references)
    connection = Connection(login.open_session)
    return OpenStackDriver(connection, login.account, region, selection.of_cluster(cluster))


@hookimpl
def mcm_inventory(provider: str, account: str) -> Inventory | None:
    if provider != "openstack":
        return None
    require_extra("openstack", "openstack")
    return OpenStackInventory(Connection(lambda: open_cloud(account)))


@hookimpl
def mcm_accounts(provider: str) -> Sequence[str] | None:
    if provider != "openstack":
        return None
    require_extra("openstack", "openstack")
    return list_clouds()
