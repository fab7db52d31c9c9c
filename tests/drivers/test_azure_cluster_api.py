import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA1

import mcm_azure
from mcm.driver import KEEP_TAG, ConfigurationError, InfraCluster, Protection, RefusedError
from tests.support.clouds.arm import CAPZ_CLUSTER, CAPZ_ROLE
from tests.support.clouds.arm_api import SUBSCRIPTION
from tests.support.clouds.arm_drivers import References, arm_fixture, cluster_api, listed  # noqa: F401
from tests.support.clouds.arm_entra import FEDERATED_TOKEN
from tests.support.clouds.arm_resources import IPS

OWNED = {f"{CAPZ_CLUSTER}shoot": "owned"}


def test_takes_no_other_kind():
    cluster = InfraCluster(kind="AzureManagedCluster", name="a", namespace="b", cluster_name="a", spec={})
    assert mcm_azure.mcm_cluster_api_driver(cluster, References({}), True) is None


def test_the_scope_names_the_cluster_and_the_group_defaults_to_the_object_name(arm):
    driver = cluster_api(arm, arm.cluster_spec(group="") | {"azureEnvironment": "AzureChinaCloud"})
    assert driver.scope == f"azure:{SUBSCRIPTION} shoot-infra/westeurope cloud=AzureChina cluster-api=shoot"


def test_only_nodes_are_collectable(arm):
    provider_id = arm.add_cluster_api_machine("node")
    arm.add_cluster_api_machine("control", role="control-plane")
    arm.add_cluster_api_machine("roleless", role=None)
    arm.add_cluster_api_machine("pool_0a1b2c3d", scale_set="pool")
    arm.add_cluster_api_machine("theirs", cluster="shoot-2")
    arm.add_cluster_api_machine("shared", tags={f"{CAPZ_CLUSTER}shoot": "shared"})
    arm.add_machine("gardener")
    driver = cluster_api(arm)

    vms = listed(driver)

    assert {name: (vm.protected, bool(vm.owner)) for name, vm in vms.items()} == {
        "node": (False, False),
        "control": (True, False),
        "roleless": (True, False),
        "pool_0a1b2c3d": (False, True),
    }
    assert vms["control"].protection is Protection.NOT_A_WORKER
    assert vms["node"].provider_id.lower() == provider_id.lower()
    driver.delete_vm(vms.pop("node"))
    for vm in vms.values():
        with pytest.raises(RefusedError):
            driver.delete_vm(vm)
    assert arm.deleted == ["node", "node-nic", "node_osdisk"]


def test_deletes_a_machine_with_its_address_and_disks_but_no_volume(arm):
    arm.add_cluster_api_machine("win-pool-x7k2p", data_disks=["data", "more_data"], public_ip=True)
    arm.attach_volume("win-pool-x7k2p", "win-pool-x7k2p_static", csi=False, delete_option="Delete")
    driver = cluster_api(arm)

    driver.delete_vm(listed(driver)["win-pool-x7k2p"])

    assert arm.names() == ["win-pool-x7k2p_static"]


def test_collects_the_leftovers_of_nodes_only(arm):
    arm.add_nic("failed-nic-0", OWNED, public_ip=arm.add_public_ip("pip-failed", OWNED))
    arm.add_nic("failed-nic-1", OWNED)
    arm.add_disk("failed_OSDisk", OWNED | {CAPZ_ROLE: "node", "Name": "failed"})
    arm.add_nic("quota-nic", OWNED | {"Name": "quota-nic"})
    arm.add_nic("control-nic", OWNED)
    arm.add_disk("control_etcddisk", OWNED | {CAPZ_ROLE: "control-plane"})
    arm.add_disk("roleless_data", OWNED)
    arm.add_public_ip("pip-shoot-apiserver", OWNED)
    arm.add_disk("pool_pool_0_OsDisk_1_0a1b", OWNED | {CAPZ_ROLE: "node", "Name": "pool"})
    arm.add_disk("backup_1", OWNED | {CAPZ_ROLE: "node", "Name": "worker"})
    driver = cluster_api(arm)

    vms = listed(driver)

    assert {name: vm.protected for name, vm in vms.items()} == {
        "failed": False,
        "quota": False,
        "control": True,
        "roleless": True,
        "shoot-apiserver": True,
    }
    assert all(vm.parts_only for vm in vms.values())
    driver.delete_vm(vms["failed"])
    driver.delete_vm(vms["quota"])
    assert arm.deleted == ["failed-nic-0", "failed-nic-1", "pip-failed", "failed_osdisk", "quota-nic"]


def test_a_keep_tag_on_the_public_ip_protects_the_machine(arm):
    for name in ("kept", "plain"):
        arm.add_cluster_api_machine(name, public_ip=True)
    driver = cluster_api(arm)
    vms = listed(driver)
    with arm.edit(IPS, "pip-kept") as address:
        address["tags"][KEEP_TAG] = ""

    driver.delete_vm(vms["plain"])
    with pytest.raises(RefusedError, match="keep tag"):
        driver.delete_vm(vms["kept"])

    assert {name: vm.protection for name, vm in listed(driver).items()} == {"kept": Protection.KEEP_TAG}


def test_reads_an_identity_of_another_namespace(arm):
    arm.add_cluster_api_machine("node")
    spec = arm.cluster_spec()
    spec["identityRef"]["namespace"] = "identities"

    assert list(listed(cluster_api(arm, spec, identity_namespace="identities"))) == ["node"]


def test_signs_in_with_a_certificate(arm):
    arm.add_cluster_api_machine("node")
    certificate = trustme.CA().issue_cert("mcm.example", key_type=trustme.KeyType.RSA)
    pem = certificate.private_key_and_cert_chain_pem.bytes()
    arm.entra.thumbprints.add(x509.load_pem_x509_certificate(pem).fingerprint(SHA1()))
    identity = {"type": "ServicePrincipalCertificate"}

    assert list(listed(cluster_api(arm, identity=identity, secret={"clientSecret": pem}))) == ["node"]
    with pytest.raises(ConfigurationError, match="not a certificate"):
        listed(cluster_api(arm, identity=identity))


@pytest.mark.parametrize("kind", ["WorkloadIdentity", "UserAssignedMSI"])
def test_uses_its_own_identity_only_if_allowed(arm, kind, monkeypatch, tmp_path):
    arm.add_cluster_api_machine("node")
    (tmp_path / "token").write_text(FEDERATED_TOKEN)
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("IDENTITY_ENDPOINT", f"{arm.url}/msi/token")
    monkeypatch.setenv("IDENTITY_HEADER", "header")

    with pytest.raises(ConfigurationError, match="--ambient-credentials"):
        cluster_api(arm, identity={"type": kind})
    assert list(listed(cluster_api(arm, identity={"type": kind}, ambient=True))) == ["node"]


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ({"identityRef": None}, {}, "identityRef is missing"),
        ({"identityRef": {"kind": "Secret", "name": "azure"}}, {}, "identityRef.kind"),
        ({"identityRef": {"name": "absent"}}, {}, "default/absent is missing"),
        ({"subscriptionID": ""}, {}, "spec.subscriptionID is missing"),
        ({"resourceGroup": "a/../b"}, {}, "spec.resourceGroup is not a name"),
        ({"azureEnvironment": "AzureGermanCloud"}, {}, "no known cloud"),
        ({}, {"identity": {"tenantID": "a/b"}}, "default/azure: spec.tenantID is not"),
        ({}, {"identity": {"type": "UserAssignedIdentityCredential"}}, "cannot use"),
        ({}, {"identity": {"type": "ServicePrincipalCertificate", "certPath": "/x"}}, "cannot use"),
        ({}, {"secret": {}}, "Secret default/azure has no key clientSecret"),
    ],
)
def test_names_what_is_wrong(arm, spec, options, message):
    with pytest.raises(ConfigurationError, match=message):
        cluster_api(arm, arm.cluster_spec() | spec, **options)


def test_leaves_an_address_that_something_else_holds(arm):
    arm.add_cluster_api_machine("node")
    arm.add_nic("elsewhere", {}, public_ip=arm.add_public_ip("pip-node", OWNED))
    driver = cluster_api(arm)

    driver.delete_vm(listed(driver)["node"])

    assert arm.names() == ["elsewhere", "pip-node"]
