"""The GCE emulator as a pytest fixture, and real drivers that talk to it."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from types import MappingProxyType

import pytest

import mcm_gcp
from mcm.driver import ConfigurationError, InfraCluster, MachineClass
from mcm.driver.calls import CallControl, current_call
from tests.support.clouds.gce import GCE


@pytest.fixture(name="cloud")
def cloud_fixture(monkeypatch):
    with GCE(page_size=3) as cloud:
        for name, value in cloud.environment().items():
            monkeypatch.setenv(name, value)
        yield cloud


@pytest.fixture(name="inventory")
def inventory_fixture(cloud, tmp_path, monkeypatch):
    for name, value in cloud.login(tmp_path).items():
        monkeypatch.setenv(name, value)
    return mcm_gcp.mcm_inventory("gcp", cloud.project)


def frozen(value):
    if isinstance(value, dict):
        return MappingProxyType({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def class_driver(cloud, secret=None, *, ambient=False, provider="GCP", **spec):
    spec = frozen({**cloud.provider_spec(), **spec})
    machine_class = MachineClass(name="pool", namespace="shoot", provider=provider, provider_spec=spec)
    return mcm_gcp.mcm_driver(machine_class, cloud.secret() if secret is None else secret, ambient)


class _Secrets:
    def __init__(self, secrets):
        self._secrets = secrets

    def secret(self, name, namespace):
        if (namespace, name) not in self._secrets:
            raise ConfigurationError(f"the Secret {namespace}/{name} is missing")
        return self._secrets[namespace, name]


def cluster_driver(cloud, secret=None, *, ambient=False, kind="GCPCluster", cluster="capi", **spec):
    spec = frozen({**cloud.cluster_spec("gcp", "fleet"), **spec})
    infra = InfraCluster(kind=kind, name="infra", namespace="fleet", cluster_name=cluster, spec=spec)
    references = _Secrets({("fleet", "gcp"): cloud.secret("credentials") if secret is None else secret})
    return mcm_gcp.mcm_cluster_api_driver(infra, references, ambient)


def under_control(function, *args, **control):
    """Call a driver as mcm does, with these fields of CallControl."""
    context = copy_context()
    context.run(current_call.set, CallControl(**control))
    return context.run(function, *args)


def interrupt(cloud, moment, call, vm, meanwhile):
    """Run `meanwhile` just before the cloud serves the call's first request that matches `moment`."""
    held = cloud.hang(when=moment)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call, vm)
        assert held.reached.wait(30)
        meanwhile()
        held.release()
        return running.result()


def documented_role(variable):
    """The permissions that the manual's shell commands put into this variable."""
    manual = Path(__file__).parents[3].joinpath("docs/gcp.md").read_text()
    lines = re.findall(rf"^{variable}=.*", manual, re.MULTILINE)
    return set(re.findall(r"\w+\.\w+\.\w+", " ".join(lines)))


def by_name(inventory, kind):
    return {each.name: each for each in inventory.list_resources(kind, "")}


def listed(driver):
    return sorted(vm.machine_name for vm in driver.list_vms())


def add_and_list(cloud, name="worker", **fields):
    """Add an instance. Returns it, a driver, and the VM as that driver lists it."""
    instance, driver = cloud.add_instance(name, **fields), class_driver(cloud)
    return instance, driver, next(vm for vm in driver.list_vms() if vm.machine_name == name)
