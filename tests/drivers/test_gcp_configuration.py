import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import mcm_gcp
from mcm.driver import ConfigurationError, MachineClass
from tests.support.clouds.gce import PROJECT_NUMBER, gardener_tags
from tests.support.clouds.gce_drivers import (  # noqa: F401
    class_driver,
    cloud_fixture,
    cluster_driver,
    frozen,
    listed,
)

OWN_SAMPLE = """
provider: GCP
providerSpec:
  zone: europe-west1-b
  disks: [{boot: true, sizeGb: 20}]
  tags: [test-mc, kubernetes-io-role-mcm, kubernetes-io-cluster-test-mc]
"""


def test_leaves_other_providers_and_kinds_alone(cloud):
    assert class_driver(cloud, {}, provider="AWS") is None
    assert cluster_driver(cloud, {}, kind="GCPManagedCluster") is None


def test_the_scope_starts_with_the_project(cloud):
    assert class_driver(cloud).scope == "gcp:my-project europe-west1-b cluster=shoot role=node"
    assert cluster_driver(cloud).scope == "gcp:my-project europe-west1 capg-cluster=capi"


def test_the_sample_class_works(cloud):
    samples = os.environ.get("MCM_TEST_SAMPLES")
    sample = yaml.safe_load(Path(samples, "gcp-machine-class.yaml").read_text() if samples else OWN_SAMPLE)
    spec = frozen(sample["providerSpec"])
    machine_class = MachineClass(name="a", namespace="b", provider=sample["provider"], provider_spec=spec)
    cloud.add_instance("leaked", tags=gardener_tags("test-mc", "mcm"))
    cloud.add_instance("other")
    driver = mcm_gcp.mcm_driver(machine_class, cloud.secret(), False)

    driver.delete_vm(*driver.list_vms())

    assert cloud.names() == ["other"]


def test_building_imports_no_sdk_and_no_vm_call_imports_the_sdk_clients(cloud):
    cloud.add_instance("worker")
    script = """
import json, sys, mcm_gcp
from mcm.driver import MachineClass
spec, key = json.load(sys.stdin)
machine_class = MachineClass(name="a", namespace="b", provider="GCP", provider_spec=spec)
driver = mcm_gcp.mcm_driver(machine_class, {"serviceAccountJSON": json.dumps(key).encode()}, False)
sdk = ("requests", "google.auth", "google.cloud.compute_v1")
print(driver.vm_id("gce://a/us-east1-b/c"), [name for name in sdk if name in sys.modules])
vms = list(driver.list_vms())
for call in (driver.lock_vm, driver.unlock_vm, driver.stop_vm, driver.start_vm, driver.delete_vm):
    call(*vms)
print(len(vms), [name for name in sdk if name in sys.modules])
"""
    given = json.dumps([cloud.provider_spec(), cloud.accounts.service_account()])

    output = subprocess.check_output([sys.executable, "-c", script], input=given, text=True)

    assert output.splitlines() == ["a/us-east1-b/c []", "1 ['requests', 'google.auth']"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"zone": None}, "providerSpec.zone is missing"),
        ({"zone": "europe-west1"}, "providerSpec.zone is not valid"),
        ({"zone": "europe-west1-b/../x"}, "providerSpec.zone is not valid"),
        ({"zone": "europe-west1-b\n"}, "providerSpec.zone is not valid"),
        ({"zone": 1}, "providerSpec.zone is not valid"),
        ({"tags": None}, "no kubernetes-io-cluster-<name>"),
        ({"tags": {"a": "b"}}, "not a list"),
        ({"tags": ["kubernetes-io-cluster-a", 1]}, "no kubernetes-io-role-<name>"),
        ({"tags": [*gardener_tags("a"), *gardener_tags("b")]}, "several kubernetes-io-cluster-<name>"),
        ({"tags": list(gardener_tags("A b"))}, "cluster tag in providerSpec.tags is not valid"),
    ],
)
def test_a_bad_class_is_refused(cloud, spec, message):
    with pytest.raises(ConfigurationError, match=message):
        class_driver(cloud, **spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"project": ""}, "spec.project is missing"),
        ({"project": "a/zones"}, "spec.project is not valid"),
        ({"region": "europe-west1-b"}, "spec.region is not valid"),
        ({"cluster": "a.b"}, "Cluster's name is not valid"),
        ({"credentialsRef": {}}, "credentialsRef has no name"),
        ({"credentialsRef": {"name": "gcp", "namespace": "other"}}, "other/gcp is missing"),
        ({"secret": {"key.json": b"{}"}}, "fleet/gcp has no key credentials"),
    ],
)
def test_a_bad_cluster_is_refused_even_with_ambient_credentials(cloud, spec, message):
    with pytest.raises(ConfigurationError, match=message):
        cluster_driver(cloud, ambient=True, **spec)


def test_a_cluster_does_not_choose_the_endpoint_nor_its_key_the_project(cloud):
    cloud.add_cluster_api_instance("worker", "capi")
    secret = {"credentials": json.dumps({**cloud.accounts.service_account(), "project_id": "keys"}).encode()}

    driver = cluster_driver(cloud, secret, serviceEndpoints={"compute": f"{cloud.url}/elsewhere"})

    assert listed(driver) == ["worker"]


def test_a_bad_endpoint_is_named(cloud, monkeypatch):
    monkeypatch.setenv("MCM_GCP_ENDPOINT", cloud.url.removeprefix("http://"))

    with pytest.raises(ConfigurationError, match="MCM_GCP_ENDPOINT is not valid"):
        class_driver(cloud)


@pytest.mark.parametrize(
    ("provider_id", "expected"),
    [
        ("gce:///my-project/europe-west1-b/a", "my-project/europe-west1-b/a"),
        ("gce://my-project/europe-west1-c/a", "my-project/europe-west1-c/a"),
        ("gce://other/europe-west1-b/a", "other/europe-west1-b/a"),
        ("gce://example.com:shop/europe-west1-b/a", "example.com:shop/europe-west1-b/a"),
        ("gce://123456/europe-west1-b/a", "my-project/europe-west1-b/a"),
        # Each of these may mean one of our VMs, so none may be read as another's.
        ("gce://my-project/europe-west1-b/4242", None),
        ("gce://my-project/europe-west1/a", None),
        ("gce://my-project//a", None),
        ("gce:///europe-west1-b/a", None),
        ("gce://example.com%3Ashop/europe-west1-b/a", None),
        ("gce://projects/my-project/zones/europe-west1-b/instances/a", None),
    ],
)
def test_reads_provider_ids(cloud, provider_id, expected):
    assert class_driver(cloud).vm_id(provider_id) == expected


def test_a_project_given_by_number_knows_its_vms_by_project_id_too(cloud):
    instance = cloud.add_cluster_api_instance("worker", "capi")
    driver = cluster_driver(cloud, project=PROJECT_NUMBER)

    [vm] = driver.list_vms()
    driver.delete_vm(vm)

    assert driver.vm_id(vm.provider_id) == driver.vm_id(instance.node_provider_id) is not None
    assert cloud.deleted == [instance]
