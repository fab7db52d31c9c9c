"""Which account `--account`, `--role-name` and `--all-accounts` reach."""

import pytest

import mcm_aws
from mcm.driver import ConfigurationError, PermissionDeniedError
from tests.support.clouds.ec2 import ACCOUNT, REGION

MEMBER = "222222222222"


@pytest.fixture(autouse=True)
def login(ec2, monkeypatch):
    for name, value in ec2.ambient_env.items():
        monkeypatch.setenv(name, value)


def reach(account, role_name=""):
    return mcm_aws.mcm_inventory("aws", account, role_name)


def test_lists_the_active_accounts_of_an_organisation(ec2):
    ec2.page_size = 1
    ec2.organisation = {MEMBER: "ACTIVE", "333333333333": "SUSPENDED", ACCOUNT: "ACTIVE"}
    assert mcm_aws.mcm_accounts("aws", "audit") == [ACCOUNT, MEMBER]
    assert mcm_aws.mcm_accounts("gcp", "") is None


@pytest.mark.parametrize(
    ("role_name", "fix"), [("", "add --role-name"), ("audit", "name each with --account")]
)
def test_says_why_it_cannot_list_an_organisation(role_name, fix):
    with pytest.raises(ConfigurationError, match=fix):
        mcm_aws.mcm_accounts("aws", role_name)


def test_assumes_the_role_once_in_the_account_of_that_number(ec2):
    ec2.add_member(MEMBER, "audit")
    theirs, _ = ec2.add_volume({}, account=MEMBER), ec2.add_volume({})
    inventory = reach(MEMBER, "audit")
    assert inventory.account_id() == MEMBER
    assert [each.id for each in inventory.list_resources("disk", REGION)] == [theirs.id]
    assert ec2.call_counts()["AssumeRole"] == 1


@pytest.mark.parametrize("role_name", ["", "absent"])
def test_the_logins_own_account_needs_no_role(role_name):
    assert reach(ACCOUNT, role_name).account_id() == ACCOUNT


@pytest.mark.parametrize(
    ("role_name", "error", "message"),
    [
        ("", ConfigurationError, f"login is of the account {ACCOUNT}; add --role-name"),
        ("absent", PermissionDeniedError, f"{MEMBER}:role/absent.*trust policy"),
        (f"arn:aws:iam::{MEMBER}:role/audit", ConfigurationError, "without its ARN"),
    ],
)
def test_an_account_that_cannot_be_reached_is_never_replaced_by_the_logins_own(role_name, error, message):
    with pytest.raises(error, match=message):
        list(reach(MEMBER, role_name).list_resources("disk", REGION))


def test_a_profile_may_be_named_after_its_account(ec2, monkeypatch, tmp_path):
    key = ec2.add_key(MEMBER)
    (tmp_path / "keys").write_text(
        f"[{MEMBER}]\naws_access_key_id={key.id}\naws_secret_access_key={key.secret}\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    assert reach(MEMBER).account_id() == MEMBER
