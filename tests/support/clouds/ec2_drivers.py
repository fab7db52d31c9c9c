"""Builds AWS drivers through the plugin's hooks, from input as read-only as the core's."""

from contextlib import suppress
from types import MappingProxyType

import mcm_aws
from mcm.driver import ConfigurationError, InfraCluster, MachineClass, RefusedError
from tests.support.clouds.ec2 import REGION, gardener_tags

TAGS = MappingProxyType(gardener_tags("shoot"))


def frozen(value):
    if isinstance(value, dict):
        return MappingProxyType({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def encoded(secret):
    return frozen({key: value.encode() for key, value in secret.items()})


def gardener_driver(secret, *, ambient=False, provider="AWS", **spec):
    spec = frozen({"region": REGION, "tags": TAGS} | spec)
    machine_class = MachineClass(name="pool", namespace="shoot", provider=provider, provider_spec=spec)
    return mcm_aws.mcm_driver(machine_class, encoded(secret), ambient)


def cluster_api_driver(
    references, *, ambient=False, kind="AWSCluster", namespace="team", cluster="prod", **spec
):
    spec = frozen({"region": REGION} | spec)
    infra = InfraCluster(kind=kind, name="prod-x7k2p", namespace=namespace, cluster_name=cluster, spec=spec)
    return mcm_aws.mcm_cluster_api_driver(infra, references, ambient)


def ambient_inventory(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return mcm_aws.mcm_inventory("aws", "", "")


def list_all(inventory):
    """The resources of all kinds in REGION, by ID."""
    return {each.id: each for kind in inventory.kinds for each in inventory.list_resources(kind, REGION)}


def delete_all(inventory):
    """Try to delete each resource that has a cluster mark, until no more go."""
    before = None
    while (listed := list_all(inventory)).keys() != before:
        before, marked = listed.keys(), [each for each in listed.values() if each.clusters]
        for each in marked:
            with suppress(RefusedError):
                inventory.delete_resource(each, marked)


def moto_client(service, url, region=REGION):
    import boto3  # not at the top, because a test checks that building a driver imports no SDK

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(service, region, endpoint_url=url, **keys)


class FakeReferences:
    def __init__(self):
        self.identities = {}
        self.secrets = {}

    def add(self, kind, name, **spec):
        """The reference to a new identity."""
        self.identities[kind, name, ""] = frozen(spec)
        return {"kind": kind, "name": name}

    def add_static(self, key, namespace="capa-system"):
        data = {"AccessKeyID": key.id, "SecretAccessKey": key.secret, "SessionToken": key.token}
        self.secrets["keys", namespace] = encoded(data)
        return self.add("AWSClusterStaticIdentity", "static", secretRef="keys")

    def identity(self, kind, name, namespace=""):
        if (kind, name, namespace) not in self.identities:
            raise ConfigurationError(f"{kind} {name} is missing or forbidden")
        return self.identities[kind, name, namespace]

    def secret(self, name, namespace):
        if (name, namespace) not in self.secrets:
            raise ConfigurationError(f"Secret {namespace}/{name} is missing")
        return self.secrets[name, namespace]


def names(driver):
    return [vm.machine_name for vm in driver.list_vms()]
