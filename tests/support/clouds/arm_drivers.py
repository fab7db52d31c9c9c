"""Azure drivers on the emulator, built through the hooks as the core builds them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import MappingProxyType

import pytest

import mcm_azure
from mcm.driver import ConfigurationError, InfraCluster, MachineClass
from tests.support.clouds.arm import CLUSTER, Arm
from tests.support.clouds.arm_resources import DISKS, IPS, NICS, VMS

RUN_ROLE = {f"{each}/{verb}" for each in (VMS, NICS, DISKS, IPS) for verb in ("read", "delete")}


@pytest.fixture(name="arm")
def arm_fixture(monkeypatch):
    with Arm(page_size=3) as arm:
        for name, value in arm.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("mcm_azure.connection.POLL_SECONDS", 0.01)
        yield arm


@pytest.fixture(name="inventory")
def inventory_fixture(arm, monkeypatch):
    for name, value in arm.login_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MCM_AZURE_PRICES_ENDPOINT", raising=False)
    return mcm_azure.mcm_inventory("azure", "")


def frozen(value):
    if isinstance(value, dict):
        return MappingProxyType({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def gardener(arm, spec=None, *, secret=None, ambient=False, **options):
    spec = arm.provider_spec(**options) if spec is None else spec
    machine_class = MachineClass(name="pool", namespace="shoot", provider="Azure", provider_spec=frozen(spec))
    return mcm_azure.mcm_driver(machine_class, arm.secret() if secret is None else secret, ambient)


class References:
    def __init__(self, objects):
        self.objects = objects

    def identity(self, kind, name, namespace=""):
        if (kind, namespace, name) not in self.objects:
            raise ConfigurationError(f"{kind} {namespace}/{name} is missing")
        return frozen(self.objects[kind, namespace, name])

    def secret(self, name, namespace):
        return self.identity("Secret", name, namespace)


def cluster_api(
    arm,
    spec=None,
    *,
    identity=None,
    secret=None,
    ambient=False,
    identity_namespace="default",
    cluster_name=CLUSTER,
):
    cluster = InfraCluster(
        kind="AzureCluster",
        name="shoot-infra",
        namespace="default",
        cluster_name=cluster_name,
        spec=frozen(spec or arm.cluster_spec()),
    )
    objects = {
        ("AzureClusterIdentity", identity_namespace, "azure"): arm.identity_spec() | (identity or {}),
        ("Secret", "default", "azure"): arm.secret() if secret is None else secret,
    }
    return mcm_azure.mcm_cluster_api_driver(cluster, References(objects), ambient)


def listed(driver):
    vms = list(driver.list_vms())
    by_name = {vm.machine_name: vm for vm in vms}
    assert len(by_name) == len(vms)
    return by_name


def everything(inventory):
    return {each.name: each for kind in inventory.kinds for each in inventory.list_resources(kind, "")}


def collect(driver):
    for vm in listed(driver).values():
        driver.delete_vm(vm)


@contextmanager
def meanwhile(arm, driver, vm, when, skip=0):
    """Runs the block while a deletion waits for the answer to one of its calls."""
    pause = arm.hang(when=when, skip=skip)
    with ThreadPoolExecutor(1) as pool:
        deletion = pool.submit(driver.delete_vm, vm)
        try:
            assert pause.reached.wait(30)
            yield
        finally:
            pause.release()
        deletion.result()
