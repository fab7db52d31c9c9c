"""Builds the OpenStack driver and inventory through the plugin's hooks."""

import yaml

import mcm_openstack
from mcm.driver import InfraCluster, MachineClass
from tests.support.openstack.cloud import REGION, gardener_marks

SHOOT = "shoot--dev--web"


def provider_spec(cluster=SHOOT):
    return {"spec": {"region": REGION, "tags": gardener_marks(cluster)}}


def gardener_driver(secret, cluster=SHOOT):
    pool = MachineClass(
        name="pool", namespace=cluster, provider="OpenStack", provider_spec=provider_spec(cluster)
    )
    return mcm_openstack.mcm_driver(pool, {key: value.encode() for key, value in secret.items()})


class _References:
    parse_yaml = staticmethod(yaml.safe_load)

    def __init__(self, clouds_yaml):
        self.secret = lambda name, namespace: {"clouds.yaml": clouds_yaml.encode()}


def cluster_api_driver(clouds_yaml, network, namespace="team", name="web", **spec):
    cluster = InfraCluster(
        kind="OpenStackCluster",
        name=name,
        namespace=namespace,
        cluster_name=name,
        spec={"identityRef": {"name": "cloud", "cloudName": "test"}, **spec},
        status={"network": {"id": network}} if network else {},
    )
    return mcm_openstack.mcm_cluster_api_driver(cluster, _References(clouds_yaml))


def open_inventory(clouds_yaml, folder, monkeypatch):
    (folder / "clouds.yaml").write_text(clouds_yaml)
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(folder / "clouds.yaml"))
    return mcm_openstack.mcm_inventory("openstack", "test")


def by_name(driver):
    return {vm.machine_name: vm for vm in driver.list_vms()}
