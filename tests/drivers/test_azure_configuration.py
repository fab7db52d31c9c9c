import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from azure.core import AzureClouds
from azure.identity import AzureAuthorityHosts
from azure.mgmt.core.tools import get_arm_endpoints

import mcm_azure
from mcm.driver import (
    ConfigurationError,
    MachineClass,
    PermissionDeniedError,
    ThrottledError,
    UnavailableError,
)
from mcm_azure.model.place import CHINA, GOVERNMENT, PUBLIC
from tests.support.clouds.arm import GROUP
from tests.support.clouds.arm_api import SUBSCRIPTION, is_management
from tests.support.clouds.arm_drivers import arm_fixture, gardener, listed  # noqa: F401
from tests.support.clouds.arm_entra import CLIENT, CLIENT_SECRET, FEDERATED_TOKEN, TENANT, json_reply
from tests.support.clouds.server import Reply

OWN_SAMPLE = """
providerSpec:
  resourceGroup: <resource-group-name>
  location: westeurope
  tags: {kubernetes.io-role-node: "1", kubernetes.io-cluster-<name>: "1"}
  properties: {zone: 1, machineSet: {id: <string>}, somethingNew: [1]}
"""


def test_takes_no_other_provider():
    machine_class = MachineClass(name="a", namespace="b", provider="AWS", provider_spec={})
    assert mcm_azure.mcm_driver(machine_class, {}, True) is None


def test_the_sample_class_works_once_filled_in(arm):
    samples = os.environ.get("MCM_TEST_SAMPLES")
    text = Path(samples, "azure-machine-class.yaml").read_text() if samples else OWN_SAMPLE
    text = re.sub(r"<.*?>", "shoot", text.replace("<resource-group-name>", GROUP))
    arm.add_machine("leaked")
    driver = gardener(arm, yaml.safe_load(text)["providerSpec"])

    driver.delete_vm(listed(driver)["leaked"])

    assert arm.names() == []


def test_building_a_driver_imports_no_sdk(arm):
    script = f"""
import sys, mcm_azure, mcm.driver
spec = {arm.provider_spec()!r}
pool = mcm.driver.MachineClass(name="a", namespace="b", provider="Azure", provider_spec=spec)
driver = mcm_azure.mcm_driver(pool, {arm.secret()!r}, False)
assert driver.scope and driver.vm_id("azure:///westeurope/a")
print([name for name in sys.modules if name.startswith(("azure.core", "azure.identity", "msal", "requests"))])
list(driver.list_vms())
print([name for name in sys.modules if name.startswith(("azure.mgmt.compute", "azure.mgmt.network"))])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n[]\n", "")


def test_scopes_are_equal_where_listings_are(arm):
    respelled = arm.provider_spec(group=GROUP.upper()) | {"location": "West Europe"}
    respelled["properties"]["zone"] = 3
    respelled["tags"]["worker.gardener.cloud_pool"] = "other"
    different = [
        gardener(arm),
        gardener(arm, cluster="other"),
        gardener(arm, group="other"),
        gardener(arm, data_disks=[("etcd", 0)]),
        gardener(arm, data_disks=[("", 0)]),
        gardener(arm, scale_set="vmo"),
        gardener(arm, arm.provider_spec() | {"location": "eastus"}),
        gardener(arm, arm.provider_spec() | {"cloudConfiguration": {"name": "azurechina"}}),
        gardener(arm, arm.provider_spec() | {"cloudConfiguration": {"name": "AzureGovernment"}}),
    ]

    assert gardener(arm).scope == f"azure:{SUBSCRIPTION} shoot-group/westeurope cluster=shoot role=node"
    assert gardener(arm, respelled).scope == gardener(arm).scope
    assert len({driver.scope for driver in different}) == len(different)


@pytest.mark.parametrize(
    ("cloud", "name"),
    [(PUBLIC, "AZURE_PUBLIC_CLOUD"), (CHINA, "AZURE_CHINA"), (GOVERNMENT, "AZURE_GOVERNMENT")],
)
def test_the_three_clouds_have_the_addresses_that_the_sdk_gives(cloud, name):
    known = {"AZURE_CHINA": "AZURE_CHINA_CLOUD", "AZURE_GOVERNMENT": "AZURE_US_GOVERNMENT"}.get(name, name)
    endpoints = get_arm_endpoints(AzureClouds[known])

    assert cloud.endpoint == endpoints["resource_manager"].rstrip("/")
    assert cloud.authority == f"https://{getattr(AzureAuthorityHosts, name)}"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resourceGroup": None}, "providerSpec.resourceGroup is missing"),
        ({"resourceGroup": ".."}, "resourceGroup is not a name"),
        ({"resourceGroup": "a/providers/b?c"}, "resourceGroup is not a name"),
        ({"location": 5}, "location is not a string"),
        ({"tags": ["a"]}, "tags is not an object"),
        ({"tags": {"kubernetes.io-role-node": "1"}}, "no kubernetes.io-cluster-<name>"),
        ({"tags": {"kubernetes.io-cluster-a": "1"}}, "no kubernetes.io-role-<name>"),
        ({"tags": {"kubernetes.io-cluster-a": "1", "Kubernetes.io-Cluster-b": "1"}}, "several"),
        ({"cloudConfiguration": {"name": "https://127.0.0.1"}}, "no known cloud"),
        ({"properties": {"storageProfile": {"dataDisks": "a"}}}, "dataDisks is not a list"),
        ({"properties": {"storageProfile": {"dataDisks": [{"lun": "0"}]}}}, r"dataDisks\[0\].lun"),
    ],
)
def test_names_what_is_wrong_with_a_class(arm, change, message):
    with pytest.raises(ConfigurationError, match=message):
        gardener(arm, arm.provider_spec() | change)


@pytest.mark.parametrize("key", ["subscriptionID", "tenantID", "clientID"])
@pytest.mark.parametrize("value", [b"", b"../misplaced", b"misplaced~secret"])
def test_names_a_bad_key_of_the_secret_but_not_its_value(arm, key, value):
    with pytest.raises(ConfigurationError, match=key) as raised:
        gardener(arm, secret=arm.secret() | {key: value})
    assert "misplaced" not in str(raised.value)


@pytest.mark.parametrize("variable", ["MCM_AZURE_ENDPOINT", "MCM_AZURE_AUTHORITY"])
def test_an_endpoint_must_be_https(arm, monkeypatch, variable):
    monkeypatch.setenv(variable, arm.url.replace("https", "http"))
    with pytest.raises(ConfigurationError, match=variable):
        gardener(arm)


def test_reads_the_older_keys_and_signs_in_once(arm):
    arm.add_machine("worker")
    keys = ["azureSubscriptionId", "azureTenantId", "azureClientId", "azureClientSecret"]
    driver = gardener(arm, secret=dict(zip(keys, arm.secret().values(), strict=True)))

    driver.delete_vm(listed(driver)["worker"])

    assert listed(driver) == {}
    assert len(arm.entra.tokens) == 1


def test_signs_in_with_a_workload_identity_and_sends_nothing_but_a_token(arm, tmp_path):
    arm.add_machine("worker")
    (tmp_path / "prose").write_text("not: a token\n")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "token").write_text(f"{FEDERATED_TOKEN}\n")

    def driver(name):
        return gardener(arm, secret=arm.secret() | {"workloadIdentityTokenFile": bytes(tmp_path / name)})

    for name in ("absent", "prose", "pipe", "."):
        with pytest.raises(ConfigurationError, match="token file is unreadable"):
            listed(driver(name))
    assert arm.requests == []
    assert list(listed(driver("token"))) == ["worker"]


@pytest.mark.parametrize("path", [b"/var/run/secrets/only/in/gardeners/pod", b""])
def test_signs_in_with_the_workload_identity_token_in_the_secret(arm, path):
    arm.add_machine("worker")
    keys = {"clientSecret": b"", "workloadIdentityTokenFile": path, "token": f"{FEDERATED_TOKEN}\n".encode()}

    assert list(listed(gardener(arm, secret=arm.secret() | keys))) == ["worker"]
    with pytest.raises(PermissionDeniedError, match="AADSTS700211"):
        listed(gardener(arm, secret=arm.secret() | keys | {"token": b"expired"}))


def test_uses_ambient_credentials_only_if_allowed_and_the_secret_has_none(arm, monkeypatch):
    arm.add_machine("worker")
    monkeypatch.setenv("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION)
    with pytest.raises(ConfigurationError, match="no ambient credential works"):
        listed(gardener(arm, secret={}, ambient=True))
    for name, value in {"TENANT_ID": TENANT, "CLIENT_ID": CLIENT, "CLIENT_SECRET": CLIENT_SECRET}.items():
        monkeypatch.setenv(f"AZURE_{name}", value)

    assert list(listed(gardener(arm, secret={}, ambient=True))) == ["worker"]
    with pytest.raises(ConfigurationError, match="--ambient-credentials"):
        gardener(arm, secret={"subscriptionID": SUBSCRIPTION.encode()})
    with pytest.raises(ConfigurationError, match="remove its clientID"):
        gardener(arm, secret=arm.secret() | {"clientSecret": b""}, ambient=True)
    with pytest.raises(PermissionDeniedError):
        listed(gardener(arm, secret=arm.secret() | {"clientSecret": b"wrong"}, ambient=True))


@pytest.mark.parametrize(
    ("key", "number"), [("clientSecret", 7000215), ("clientID", 700016), ("tenantID", 90002)]
)
def test_rejected_credentials_are_not_echoed(arm, key, number):
    with pytest.raises(PermissionDeniedError, match=rf"^[^\n]*\(AADSTS{number}\); check[^\n]*$") as raised:
        listed(gardener(arm, secret=arm.secret() | {key: b"misplaced-secret"}))
    assert "misplaced" not in str(raised.value)


@pytest.mark.parametrize("path", ["/token", "/openid-configuration"])
@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (json_reply(429, {"error": "temporarily_unavailable"}, {"Retry-After": "3600"}), ThrottledError),
        (json_reply(503, {"error": "server_error", "error_description": "AADSTS90033: x"}), UnavailableError),
        (Reply(200, "<html>Sign in to the proxy</html>"), UnavailableError),
        (None, UnavailableError),
    ],
)
def test_an_outage_of_entra_is_not_blamed_on_the_credentials(arm, path, reply, raised):
    arm.fail(reply, when=lambda request: request.path.endswith(path), times=None)

    with pytest.raises(raised):
        listed(gardener(arm))
    assert not any(map(is_management, arm.requests))


def test_an_untrusted_certificate_is_named(arm, monkeypatch):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    with pytest.raises(UnavailableError, match="REQUESTS_CA_BUNDLE"):
        listed(gardener(arm))


def test_what_the_sdk_logs_of_a_failed_sign_in_stays_out_of_the_output(arm):
    script = f"""
import mcm_azure, mcm.driver, mcm.runtime.logs
mcm.runtime.logs.configure_logs()
spec = {arm.provider_spec()!r}
pool = mcm.driver.MachineClass(name="a", namespace="b", provider="Azure", provider_spec=spec)
try:
    list(mcm_azure.mcm_driver(pool, {arm.secret() | {"clientID": b"misplaced-secret"}!r}, False).list_vms())
except mcm.driver.PermissionDeniedError:
    print("denied")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("denied\n", "")
