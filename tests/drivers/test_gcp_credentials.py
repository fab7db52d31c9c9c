import json
import ssl
import traceback

import pytest
import trustme

from mcm.driver import ConfigurationError, PermissionDeniedError, UnavailableError
from mcm_gcp.credentials import read_identity
from tests.support.clouds.gce import GCE, PROJECT
from tests.support.clouds.gce_drivers import (  # noqa: F401
    class_driver,
    cloud_fixture,
    cluster_driver,
    listed,
)
from tests.support.clouds.server import Reply


def as_secret(info, key="serviceAccountJSON", **more):
    return {key: json.dumps(info).encode(), **more}


@pytest.fixture
def token_file(cloud, tmp_path, monkeypatch):
    monkeypatch.setenv("MCM_GCP_TOKEN_DIRECTORY", str(tmp_path))
    path = tmp_path / "token"
    path.write_text(cloud.accounts.subject_token)
    return path


def workload_driver(cloud, info):
    return class_driver(cloud, as_secret(info, "credentialsConfig", projectID=b"my-project\n"))


@pytest.fixture
def ambient(cloud, tmp_path, monkeypatch):
    path = tmp_path / "key.json"
    path.write_text(json.dumps(cloud.accounts.service_account()))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    return path


@pytest.mark.parametrize("key", ["serviceAccountJSON", "serviceaccount.json", "credentialsConfig"])
def test_a_service_account_signs_its_own_token_and_names_the_project(cloud, key):
    cloud.add_instance("worker")
    secret = {"serviceAccountJSON": b"\n", **cloud.secret(key), "projectID": b"other"}

    assert listed(class_driver(cloud, secret)) == ["worker"]
    assert len(cloud.requests) == 1


def test_an_unknown_key_is_denied(cloud):
    with pytest.raises(PermissionDeniedError, match="renew the credentials"):
        listed(class_driver(cloud, cloud.secret(valid=False)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "authorized_user"}, "no supported type"),
        ({"type": "impersonated_service_account"}, "no supported type"),
        ({"token_uri": "http://127.0.0.1:9/token"}, "token_uri that is not Google's"),
        ({"universe_domain": "localhost"}, "another universe_domain"),
        ({"client_email": None}, "has no client_email"),
        ({"private_key": ["hunter2"]}, "private_key that is not text"),
        ({"private_key": "hunter2"}, "credentials are damaged"),
        ({"project_id": ""}, "add the key projectID$"),
        ({"project_id": "hunter2/zones"}, "is not valid"),
    ],
)
def test_a_bad_service_account_is_refused_without_a_call_or_a_quote(cloud, change, message):
    secret = as_secret({**cloud.accounts.service_account(), **change})

    with pytest.raises(ConfigurationError, match=message) as raised:
        listed(class_driver(cloud, secret, ambient=True))

    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    assert cloud.requests == []


@pytest.mark.parametrize("value", [b"hunter2", b'["hunter2"]', b'{"private_key": "hunter2'])
def test_credentials_that_are_no_json_object_are_refused(cloud, value):
    with pytest.raises(
        ConfigurationError, match=r"^the Secret's key serviceAccountJSON is not a JSON object"
    ):
        class_driver(cloud, {"serviceAccountJSON": value})


def test_workload_identity_lists_and_deletes_on_one_token(cloud, token_file):
    cloud.add_instance("leaked")
    driver = workload_driver(cloud, cloud.accounts.external_account(token_file))

    driver.delete_vm(*driver.list_vms())

    assert cloud.names() == []
    assert list(cloud.accounts.issued.values()) == ["federated"]


def test_workload_identity_impersonates_a_service_account(cloud, token_file, tmp_path, monkeypatch):
    cloud.add_instance("leaked")
    info = cloud.accounts.external_account(token_file, impersonate=True)
    with pytest.raises(ConfigurationError, match=r"^MCM_GCP_IAM_ENDPOINT is not https"):
        workload_driver(cloud, info)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))

    with GCE(tls=tls) as iam:
        iam.accounts = cloud.accounts
        monkeypatch.setenv("MCM_GCP_IAM_ENDPOINT", iam.url)
        driver = workload_driver(cloud, info)
        cloud.accounts.may_impersonate = False
        with pytest.raises(PermissionDeniedError, match="PERMISSION_DENIED"):
            listed(driver)
        cloud.accounts.may_impersonate = True
        driver.delete_vm(*driver.list_vms())

    assert cloud.names() == []
    assert cloud.accounts.caller(cloud.requests[-1]) == cloud.accounts.email


def test_workload_identity_reads_a_rotated_token(cloud, token_file):
    cloud.add_instance("worker")
    driver = workload_driver(cloud, cloud.accounts.external_account(token_file))
    listed(driver)

    cloud.accounts.issued.clear()
    cloud.accounts.subject_token = "rotated"
    token_file.write_text("rotated")

    assert listed(driver) == ["worker"]


@pytest.mark.parametrize("path", ["/var/run/secrets/gardener.cloud/workload-identity/token", "/elsewhere"])
def test_workload_identity_takes_its_token_from_the_secret(cloud, path):
    cloud.add_instance("leaked")
    info, token = cloud.accounts.external_account(path), cloud.accounts.subject_token
    secret = as_secret(info, "credentialsConfig", projectID=b"my-project", token=f"{token}\n".encode())
    driver = class_driver(cloud, secret)

    driver.delete_vm(*driver.list_vms())

    assert cloud.names() == []
    assert token not in repr(read_identity(secret, "credentialsConfig"))


def test_a_rejected_token_in_the_secret_does_not_fall_back_on_the_file(cloud, token_file):
    info = cloud.accounts.external_account(token_file)
    secret = as_secret(info, "credentialsConfig", projectID=b"my-project", token=b"stale")

    with pytest.raises(PermissionDeniedError, match="invalid_grant"):
        listed(class_driver(cloud, secret))


def test_a_rejected_workload_identity_is_denied(cloud, token_file):
    token_file.write_text("stale")

    with pytest.raises(PermissionDeniedError, match="invalid_grant"):
        listed(workload_driver(cloud, cloud.accounts.external_account(token_file)))


def test_a_token_service_outage_is_not_a_denial_and_is_not_quoted(cloud, token_file):
    cloud.add_instance("worker")
    [vm] = class_driver(cloud).list_vms()
    cloud.fail(Reply(503, f"<html>{cloud.accounts.subject_token}</html>"))

    with pytest.raises(UnavailableError, match="token service") as raised:
        workload_driver(cloud, cloud.accounts.external_account(token_file)).delete_vm(vm)

    assert cloud.accounts.subject_token not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("name", ["missing", "."])
def test_an_unreadable_token_file_is_named(cloud, token_file, name):
    with pytest.raises(ConfigurationError, match="token file is missing or unreadable"):
        listed(workload_driver(cloud, cloud.accounts.external_account(token_file.parent / name)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"token_url": "http://127.0.0.1:9/v1/token"}, "token_url that is not Google's"),
        ({"service_account_impersonation_url": "http://127.0.0.1:9/"}, "url that is not Google's"),
        ({"universe_domain": "localhost"}, "another universe_domain"),
        ({"audience": ""}, "has no audience"),
        ({"credential_source": None}, "other than a file"),
        ({"credential_source": {"url": "http://127.0.0.1:9/"}}, "other than a file"),
        ({"credential_source": {"executable": {"command": "true"}}}, "other than a file"),
        ({"credential_source": {"file": "token", "executable": {"command": "true"}}}, "other than a file"),
    ],
)
def test_a_workload_identity_may_name_only_google_and_a_file(cloud, token_file, change, message):
    with pytest.raises(ConfigurationError, match=message):
        workload_driver(cloud, {**cloud.accounts.external_account(token_file), **change})


@pytest.mark.parametrize("path", ["{}/../token", "{}-other/token", "token"])
def test_a_token_file_must_be_in_the_operators_directory(cloud, token_file, path):
    with pytest.raises(ConfigurationError, match="MCM_GCP_TOKEN_DIRECTORY"):
        workload_driver(cloud, cloud.accounts.external_account(path.format(token_file.parent)))


def test_gardeners_token_path_needs_no_setting(cloud):
    info = cloud.accounts.external_account("/var/run/secrets/gardener.cloud/workload-identity/token")

    assert workload_driver(cloud, info).scope.startswith("gcp:my-project ")


def test_ambient_credentials_serve_only_when_allowed(cloud, ambient):
    cloud.add_instance("gardener")
    cloud.add_cluster_api_instance("capi", "capi")
    secret = {"projectID": PROJECT.encode()}

    with pytest.raises(ConfigurationError, match="--ambient-credentials"):
        class_driver(cloud, secret)
    with pytest.raises(ConfigurationError, match="--ambient-credentials"):
        cluster_driver(cloud, credentialsRef=None)
    assert listed(class_driver(cloud, secret, ambient=True)) == ["gardener"]
    assert listed(cluster_driver(cloud, credentialsRef=None, ambient=True)) == ["capi"]


def test_ambient_credentials_do_not_stand_in_for_rejected_ones(cloud, ambient):
    with pytest.raises(PermissionDeniedError):
        listed(class_driver(cloud, cloud.secret(valid=False), ambient=True))


def test_without_a_secret_the_environment_names_the_project(cloud, ambient, monkeypatch):
    cloud.add_instance("worker")
    with pytest.raises(ConfigurationError, match="GOOGLE_CLOUD_PROJECT"):
        class_driver(cloud, {}, ambient=True)

    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", PROJECT)

    assert listed(class_driver(cloud, {}, ambient=True)) == ["worker"]


def test_missing_ambient_credentials_are_named(cloud, ambient):
    ambient.unlink()

    with pytest.raises(ConfigurationError, match="no usable ambient Google credentials"):
        listed(cluster_driver(cloud, credentialsRef=None, ambient=True))
