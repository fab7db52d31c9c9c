"""The GCE emulator as a pytest fixture, and real drivers that talk to it."""

from contextvars import copy_context
from types import MappingProxyType

import pytest

import mcm_gcp
from mcm.driver import ConfigurationError, InfraCluster, MachineClass
from mcm.driver.calls import CallControl, current_call
from tests.clouds.gce import GCE


@pytest.fixture(name="cloud")
def cloud_fixture(monkeypatch):
    with GCE(page_size=3) as cloud:
        for name, value in cloud.environment().items():
            monkeypatch.setenv(name, value)
        yield cloud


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


def listed(driver):
    return sorted(vm.machine_name for vm in driver.list_vms())


def add_and_list(cloud, name="worker", **fields):
    """Add an instance. Returns it, a driver, and the VM as that driver lists it."""
    instance, driver = cloud.add_instance(name, **fields), class_driver(cloud)
    return instance, driver, next(vm for vm in driver.list_vms() if vm.machine_name == name)
