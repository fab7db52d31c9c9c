import json
import ssl

import pytest
import trustme

import mcm_openstack
from mcm.driver import ConfigurationError, DriverError, PermissionDeniedError, UnavailableError
from tests.support.openstack.cloud import gardener_marks
from tests.support.openstack.drivers import (
    SHOOT,
    by_name,
    cluster_api_driver,
    gardener_driver,
    open_inventory,
)
from tests.support.openstack.proxy import Proxy


def test_an_application_credential_works_by_id_and_by_name_and_asks_for_no_scope(project):
    project.add_server("worker", gardener_marks(SHOOT))
    path, body = f"/users/{project.member.id}/application_credentials", {"name": "mcm"}
    made = project.member.call("keystone", "POST", path, {"application_credential": body})
    made = made["application_credential"]
    secret = project.secret() | {"password": "", "applicationCredentialSecret": made["secret"]}

    for name in ({"applicationCredentialID": made["id"]}, {"applicationCredentialName": "mcm"}):
        assert list(by_name(gardener_driver(secret | name))) == ["worker"]


def test_a_project_and_domains_may_be_named_by_id(project):
    project.add_server("worker", gardener_marks(SHOOT))
    secret = project.secret() | {"tenantName": "", "domainName": "", "userDomainID": "default"}

    assert list(by_name(gardener_driver(secret | {"tenantID": project.id}))) == ["worker"]


@pytest.mark.parametrize("ending", ["", "/", "/v3", "/v3/"])
def test_the_endpoint_may_be_spelled_with_or_without_its_version(project, ending):
    secret = project.secret(auth_url=project.cloud.urls["keystone"] + ending)

    assert by_name(gardener_driver(secret)) == {}


def test_an_endpoint_that_the_operator_has_not_listed_is_not_contacted(project, proxy, monkeypatch):
    listed = project.cloud.auth_url
    monkeypatch.setenv("MCM_OPENSTACK_AUTH_URLS", listed)
    tricks = (
        proxy.auth_url,
        f"{listed}/../x",
        f"{listed}?x",
        proxy.auth_url.replace("//", f"//{listed[7:]}@"),
    )

    for url in tricks:
        with pytest.raises(ConfigurationError, match="not listed in MCM_OPENSTACK_AUTH_URLS"):
            by_name(gardener_driver(project.secret(auth_url=url)))
        with pytest.raises(ConfigurationError, match="not listed in MCM_OPENSTACK_AUTH_URLS"):
            by_name(cluster_api_driver(project.clouds_yaml(auth_url=url), "net"))
    assert proxy.requests == []


def test_a_tenants_clouds_yaml_cannot_name_other_endpoints(project, proxy):
    clouds = json.loads(project.clouds_yaml())
    clouds["clouds"]["test"] |= {
        "compute_endpoint_override": f"{proxy.url}/nova/",
        "profile": f"{proxy.url}/x/",
    }

    assert by_name(cluster_api_driver(json.dumps(clouds), "net")) == {}
    assert proxy.requests == []


@pytest.mark.parametrize("part", ["/auth/tokens", "/servers"])
def test_a_redirect_is_not_followed(project, proxy, part):
    with Proxy(project.cloud) as elsewhere:
        proxy.answer(part, 307, headers={"Location": f"{elsewhere.auth_url}/auth/tokens"})

        with pytest.raises(DriverError):
            by_name(gardener_driver(project.secret(auth_url=proxy.auth_url)))
        assert elsewhere.requests == []


def test_the_secrets_ca_and_client_certificate_are_used(project, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    project.add_server("worker", gardener_marks(SHOOT))
    with Proxy(project.cloud, tls) as proxy:
        monkeypatch.setenv("MCM_OPENSTACK_AUTH_URLS", proxy.auth_url)
        secret, ca = project.secret(auth_url=proxy.auth_url), {"caCert": authority.cert_pem.bytes().decode()}

        with pytest.raises(UnavailableError, match="certificate is not trusted"):
            by_name(gardener_driver(secret))
        with pytest.raises(ConfigurationError, match="not valid PEM"):
            by_name(gardener_driver(secret | {"caCert": "rubbish"}))
        assert list(by_name(gardener_driver(secret | ca))) == ["worker"]

        authority.configure_trust(tls)
        tls.verify_mode = ssl.CERT_REQUIRED
        client = authority.issue_cert("client.example")
        pair = {"clientCert": client.cert_chain_pems[0].bytes(), "clientKey": client.private_key_pem.bytes()}
        with pytest.raises(UnavailableError):
            by_name(gardener_driver(secret | ca))
        assert list(by_name(gardener_driver(secret | ca | {k: v.decode() for k, v in pair.items()}))) == [
            "worker"
        ]


def test_a_wrong_password_and_half_a_login_are_named(project):
    with pytest.raises(PermissionDeniedError, match="the login failed with HTTP 401; check the credentials"):
        by_name(gardener_driver(project.secret() | {"password": "wrong"}))
    with pytest.raises(ConfigurationError, match="no whole login"):
        gardener_driver(project.secret() | {"tenantName": ""})


def test_a_reader_can_list_but_not_delete(project):
    server = project.add_server("leaked", gardener_marks(SHOOT))
    driver = gardener_driver(project.secret(project.add_user("reader")))

    with pytest.raises(PermissionDeniedError, match="role member"):
        driver.delete_vm(by_name(driver)["leaked"])
    assert project.server(server)


def test_an_inventory_takes_the_os_variables(project, monkeypatch):
    for name, value in json.loads(project.clouds_yaml())["clouds"]["test"]["auth"].items():
        monkeypatch.setenv(f"OS_{name.upper()}", value)

    assert mcm_openstack.mcm_inventory("openstack", "").account_id() == project.id


def test_an_inventory_names_what_is_wrong_with_clouds_yaml(project, tmp_path, monkeypatch):
    assert open_inventory(project.clouds_yaml(), tmp_path, monkeypatch).account_id() == project.id
    assert mcm_openstack.mcm_accounts("openstack") == ["test"]
    with pytest.raises(ConfigurationError, match="no such entry; choose --account from these: test"):
        mcm_openstack.mcm_inventory("openstack", "tset").account_id()
    with pytest.raises(ConfigurationError, match=r"clouds\.yaml cannot be read as YAML") as raised:
        open_inventory("clouds: {test: {auth: {password: hunter2 ]", tmp_path, monkeypatch).account_id()
    assert "hunter2" not in str(raised.value)


def test_a_mistyped_file_name_does_not_lead_to_another_clouds_yaml(project, tmp_path, monkeypatch):
    (tmp_path / "clouds.yaml").write_text(project.clouds_yaml())
    monkeypatch.setattr("openstack.config.loader.CONFIG_FILES", [str(tmp_path / "clouds.yaml")])
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(tmp_path / "stagign.yaml"))

    with pytest.raises(ConfigurationError, match=r"stagign\.yaml \(OS_CLIENT_CONFIG_FILE\) is no file"):
        mcm_openstack.mcm_inventory("openstack", "test").account_id()
