"""From a MachineClass and its Secret to a driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from mcm.driver import ConfigurationError, PermissionDeniedError, ThrottledError, UnavailableError
from tests.support.clouds.ec2 import ACCOUNT, EC2, action, gardener_tags
from tests.support.clouds.ec2_drivers import TAGS, gardener_driver, names
from tests.support.clouds.ec2_xml import ec2_error, sts_error
from tests.support.clouds.server import Reply

KEYS = {"accessKeyID": "id", "secretAccessKey": "hunter2"}
TOKEN = "aGVhZGVy.Y2xhaW1z.c2lnbmF0dXJl"
ARN = f"arn:aws:iam::{ACCOUNT}:role/mcm"


@pytest.fixture
def ec2(monkeypatch):
    """Its ambient credentials are another account's, so a driver that falls back on them is found out."""
    monkeypatch.setattr("mcm_aws.errors.sleep", lambda seconds: None)
    with EC2() as ec2:
        ambient = ec2.add_key("999999999999")
        monkeypatch.setenv("AWS_ENDPOINT_URL", ec2.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ambient.id)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", ambient.secret)
        ec2.add_instance("worker", TAGS)
        ec2.add_instance("ambient", TAGS, account=ambient.account)
        yield ec2


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "token"
    path.write_text(f"{TOKEN}\n")
    return path


@pytest.fixture
def workload_identity(ec2, token_file):
    return {"roleARN": ec2.add_role("mcm", trusts=TOKEN), "workloadIdentityTokenFile": str(token_file)}


def python(code):
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_leaves_another_providers_class_alone():
    assert gardener_driver({}, provider="GCP") is None


def test_building_a_driver_imports_no_sdk():
    loaded = python(
        "import sys; from tests.support.clouds.ec2_drivers import gardener_driver;"
        f"driver = gardener_driver({KEYS}); driver.scope; driver.vm_id('');"
        "print([name for name in sys.modules if name.startswith('boto')])"
    )
    assert loaded == "[]"


def test_names_the_extra_when_the_sdk_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ConfigurationError, match=r"mcm-safety\[aws\]"):
        gardener_driver(KEYS)


def test_a_fleet_of_drivers_shares_botocores_data_and_holds_no_connection(ec2):
    output = python(
        f"""
import gc, psutil
from tests.support.clouds.ec2_drivers import gardener_driver, names
process = psutil.Process()
names(gardener_driver({ec2.secret}))
before = process.memory_info().rss
drivers = [gardener_driver(secret) for secret in {[ec2.add_key().secret_data for _ in range(60)]}]
assert all(names(driver) == ["worker"] for driver in drivers)
gc.collect()
print((process.memory_info().rss - before) >> 20, len(process.net_connections()))
"""
    )
    mebibytes, connections = map(int, output.split())
    assert mebibytes < 30
    assert connections == 0


def test_a_full_class_works_and_its_other_fields_are_ignored(ec2):
    if samples := os.environ.get("MCM_TEST_SAMPLES"):
        text = Path(samples, "aws-machine-class.yaml").read_text()
        text = text.replace("YOUR_CLUSTER_NAME", "shoot").replace("YOUR_ROLE_NAME", "node")
        spec = yaml.safe_load(text)["providerSpec"]
    else:
        spec = {
            "region": "eu-north-1",
            "ami": "ami-1",
            "blockDevices": [{"ebs": {}}],
            "tags": TAGS | {"a": "b"},
        }
    ec2.add_instance("sample", spec["tags"], region=spec["region"])
    assert names(gardener_driver(ec2.secret, **spec)) == ["sample"]


def test_unquoted_tags_work(ec2):
    tags = dict(zip(TAGS, (1, None), strict=True)) | {7: True}
    assert names(gardener_driver(ec2.secret, tags=tags)) == ["worker"]


def test_neither_class_nor_secret_chooses_the_endpoint(ec2):
    with EC2() as other:
        secret = ec2.secret | {"endpoint": other.url, "AWS_ENDPOINT_URL": other.url}
        assert names(gardener_driver(secret, endpoint=other.url)) == ["worker"]
        assert other.requests == []


@pytest.mark.parametrize("region", ["us-gov-west-1", "cn-northwest-1", "eusc-de-east-1", "us-isob-east-1"])
def test_takes_the_regions_of_every_partition(ec2, region):
    ec2.add_instance("far", TAGS, region=region)
    assert names(gardener_driver(ec2.secret, region=region)) == ["far"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"region": None}, "providerSpec.region is missing"),
        *(
            ({"region": region}, "is not an AWS region")
            for region in ("host.invalid/", "eu-west-1.invalid", "eu-west-1\n", "eu-west-1a", "EU-WEST-1", 1)
        ),
        ({"tags": None}, "no kubernetes.io/cluster/<name> key"),
        ({"tags": list(TAGS)}, "not a map"),
        ({"tags": {"kubernetes.io/cluster/a": "1"}}, "no kubernetes.io/role/<name> key"),
        ({"tags": TAGS | gardener_tags("other")}, "several kubernetes.io/cluster/"),
        ({"tags": TAGS | gardener_tags("shoot", "other")}, "several kubernetes.io/role/"),
    ],
)
def test_refuses_a_class_whose_place_or_tags_are_unclear(spec, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        gardener_driver(KEYS, **spec)
    assert "\n" not in str(raised.value)


def test_scopes_are_equal_only_where_listings_are():
    scope = gardener_driver(KEYS).scope
    word, rest = scope.split(" ", 1)
    assert rest == "eu-west-1 cluster=shoot role=node"
    assert gardener_driver(KEYS | {"userData": "other"}, tags=TAGS | {"pool": "b"}, ami="b").scope == scope

    same_account = [
        gardener_driver(KEYS, **spec).scope
        for spec in (
            {"region": "eu-west-2"},
            {"tags": gardener_tags("a role=b", "c")},
            {"tags": gardener_tags("a", "b role=c")},
        )
    ]
    others = [
        gardener_driver(secret, ambient=True).scope
        for secret in (
            KEYS | {"accessKeyID": "other"},
            KEYS | {"secretAccessKey": "other"},
            {"roleARN": ARN, "workloadIdentityTokenFile": "/token"},
            {},
        )
    ]
    assert len({scope, *same_account, *others}) == 8
    assert {each.split()[0] for each in same_account} == {word}
    assert [each.split()[0] for each in others[2:]] == [f"aws:{ACCOUNT}", "aws:ambient"]


@pytest.mark.parametrize(
    "tail", ["i-0123456789abcdef", "i-0123456789abcdef01", "worker-1", "fargate-ip-10-0-0-1"]
)
def test_a_damaged_provider_id_is_unreadable_and_not_another_vms(tail):
    assert gardener_driver(KEYS).vm_id(f"aws:///eu-west-1/{tail}") is None


@pytest.mark.parametrize("keys", [tuple(KEYS), ("providerAccessKeyId", "providerSecretAccessKey")])
def test_static_keys_go_before_ambient_ones(ec2, keys):
    secret = dict(zip(keys, (f"{ec2.key.id}\n", f"{ec2.key.secret}\r\n"), strict=True))
    assert names(gardener_driver(secret, ambient=True)) == ["worker"]


def test_a_wrong_key_fails_without_a_turn_to_ambient_ones(ec2):
    with pytest.raises(PermissionDeniedError, match="AuthFailure"):
        names(gardener_driver(ec2.secret | {"secretAccessKey": "wrong"}, ambient=True))


def test_ambient_credentials_need_the_flag(ec2):
    with pytest.raises(ConfigurationError, match="--ambient-credentials"):
        gardener_driver({"userData": "#!/bin/sh"})
    assert names(gardener_driver({"userData": "#!/bin/sh"}, ambient=True)) == ["ambient"]


def test_ambient_credentials_can_be_the_pods_role(ec2, workload_identity, token_file, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_ROLE_ARN", workload_identity["roleARN"])
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token_file))
    token_file.write_text("stale")
    with pytest.raises(PermissionDeniedError, match=r"sts:AssumeRoleWithWebIdentity.*trust policy"):
        names(gardener_driver({}, ambient=True))
    token_file.write_text(TOKEN)
    assert names(gardener_driver({}, ambient=True)) == ["worker"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_ACCESS_KEY_ID", "", "no ambient AWS credentials"),
        ("AWS_SECRET_ACCESS_KEY", "", "PartialCredentialsError.*AWS_\\* variables"),
        ("AWS_PROFILE", "absent", "ProfileNotFound.*AWS_\\* variables"),
        ("AWS_ENDPOINT_URL", "no url", "AWS_\\* variables"),
    ],
)
def test_a_broken_environment_is_a_configuration_error(ec2, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match=message):
        names(gardener_driver({}, ambient=True))


@pytest.mark.parametrize(
    ("secret", "message"),
    [
        ({"accessKeyID": "hunter2"}, "no value for providerSecretAccessKey or secretAccessKey"),
        ({"secretAccessKey": "hunter2"}, "no value for providerAccessKeyId or accessKeyID"),
        (dict.fromkeys(KEYS, ""), "no value for"),
        (KEYS | {"accessKeyID": "hunter2\nhunter2"}, "store the bare key"),
        (KEYS | {"secretAccessKey": "hunter2ü"}, "store the bare key"),
        ({"roleARN": ARN}, "half a workload identity"),
        ({"workloadIdentityTokenFile": "/token"}, "roleARN is missing or malformed"),
        ({"workloadIdentityTokenFile": "/token", "roleARN": "hunter2"}, "roleARN is missing or malformed"),
    ],
)
def test_half_a_credential_is_an_error_even_where_ambient_ones_are_allowed(secret, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        gardener_driver(secret, ambient=True)
    assert "hunter2" not in str(raised.value)


def test_a_workload_identity_goes_first_and_its_session_is_reused(ec2, workload_identity):
    driver = gardener_driver(workload_identity | KEYS)
    assert ec2.requests == []
    assert names(driver) == names(driver) == ["worker"]
    [call] = ec2.calls("AssumeRoleWithWebIdentity")
    assert "Authorization" not in call.headers


@pytest.mark.parametrize("path", [{}, {"workloadIdentityTokenFile": "/var/run/secrets/gardener.cloud/token"}])
def test_the_token_in_the_secret_needs_no_file(ec2, path):
    secret = {"roleARN": ec2.add_role("mcm", trusts=TOKEN), "token": f"{TOKEN}\n"} | path
    driver = gardener_driver(secret)
    assert names(driver) == ["worker"]
    assert gardener_driver(secret | {"token": f"{TOKEN}2"}).scope == driver.scope


def test_a_token_in_the_secret_that_is_no_token_is_not_sent(ec2, workload_identity):
    with pytest.raises(ConfigurationError, match="key token holds no JSON Web Token") as raised:
        names(gardener_driver(workload_identity | {"token": "hunter2"}))
    assert ec2.requests == [] and "hunter2" not in str(raised.value)


def test_a_token_without_a_role_does_not_displace_static_keys(ec2):
    assert names(gardener_driver(ec2.secret | {"token": TOKEN})) == ["worker"]


def test_a_revoked_session_is_renewed_with_the_rotated_token(ec2, workload_identity, token_file):
    driver = gardener_driver(workload_identity)
    names(driver)
    token_file.write_text(f"{TOKEN}2")
    ec2.add_role("mcm", trusts=f"{TOKEN}2")
    ec2.fail(ec2_error(400, "RequestExpired"))
    with pytest.raises(PermissionDeniedError):
        names(driver)
    assert names(driver) == ["worker"]
    assert ec2.calls("AssumeRoleWithWebIdentity")[-1].form["WebIdentityToken"] == f"{TOKEN}2"


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (sts_error(403, "AccessDenied", TOKEN), PermissionDeniedError, f"{ARN}.*trust policy"),
        (sts_error(400, "InvalidIdentityToken", TOKEN), PermissionDeniedError, "rejected"),
        (sts_error(400, "Throttling"), ThrottledError, "sts:AssumeRoleWithWebIdentity"),
        (Reply(200, f"<html>{TOKEN}"), UnavailableError, "cannot be read"),
        (Reply(429, "Too many"), ThrottledError, "HTTP 429"),
        (Reply(200, "<html/>"), UnavailableError, "cannot be read"),
    ],
)
def test_a_failure_of_sts_is_named_without_the_token(ec2, workload_identity, reply, kind, message):
    ec2.fail(reply, times=None, when=action("AssumeRoleWithWebIdentity"))
    with pytest.raises(kind, match=message) as raised:
        names(gardener_driver(workload_identity, ambient=True))
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "does not exist"),
        (os.mkfifo, "does not exist"),
        (lambda path: path.write_text("password=hunter2"), "no JSON Web Token"),
        (lambda path: path.write_text(TOKEN + "a" * 20_000), "no JSON Web Token"),
    ],
)
def test_a_file_that_is_no_token_is_not_sent(ec2, workload_identity, token_file, make, message):
    token_file.unlink()
    make(token_file)
    with pytest.raises(ConfigurationError, match=message):
        names(gardener_driver(workload_identity))
    assert ec2.requests == []


def test_the_pods_own_token_counts_as_ambient(workload_identity, token_file, monkeypatch):
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token_file))
    with pytest.raises(ConfigurationError, match="--ambient-credentials"):
        names(gardener_driver(workload_identity))
    assert names(gardener_driver(workload_identity, ambient=True)) == ["worker"]
