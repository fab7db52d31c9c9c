"""Finds the accounts that a person's login can see, and the credentials that reach one of them."""

import re
from collections.abc import Mapping
from typing import Any

from mcm.driver import ConfigurationError, PermissionDeniedError
from mcm_aws.connection import Connection, check_region, load_settings
from mcm_aws.credentials import Credentials
from mcm_aws.errors import with_retries
from mcm_aws.identities import Ambient, Role
from mcm_aws.listing import Lister


def list_accounts(role_name: str) -> list[str]:
    """The numbers of the organisation's active accounts."""
    if not role_name:
        raise ConfigurationError(
            "--all-accounts needs the role to assume in each account of the organisation; "
            "add --role-name, such as --role-name=OrganizationAccountAccessRole"
        )

    def read(account: Mapping[str, str]) -> str:
        return account["Id"] if (account.get("State") or account["Status"]) == "ACTIVE" else ""

    with _connect(_use_profile("")) as aws:
        return sorted(filter(None, Lister(aws).list_parsed("organizations:ListAccounts", "Accounts", read)))


def log_in(account: str, role_name: str) -> Credentials:
    """`account` is a profile, an account's number, or empty for the SDK's default."""
    if role_name and not re.fullmatch(r"[\w+=,.@/-]{1,576}", role_name, re.ASCII):
        raise ConfigurationError("--role-name is not a role's name; give the name alone, without its ARN")
    is_number = bool(re.fullmatch(r"[0-9]{12}", account)) and account not in load_settings().profiles
    own = _use_profile("" if is_number else account)
    if not (is_number or role_name):
        return own
    partition, own_number = identify(own)
    number = account if is_number else own_number
    if role_name:
        role = Role(f"arn:{partition}:iam::{number}:role/{role_name}", Ambient(own.profile), ())
        assumed = Credentials(role, own.region, own)
        try:
            with_retries(assumed.keys)
            return assumed
        except PermissionDeniedError:
            # An organisation puts its role into every account but the one that manages it.
            if number != own_number:
                raise
    if number != own_number:
        raise ConfigurationError(
            f"the AWS login is of the account {own_number}; "
            f"add --role-name to reach {number}, or name a profile"
        )
    return own


def identify(credentials: Credentials) -> tuple[str, str]:
    """The partition, such as `aws`, and the account's number."""

    def read(caller: Mapping[str, Any]) -> tuple[str, str]:
        return caller["Arn"].split(":")[1], caller["Account"]

    with _connect(credentials) as aws:
        return with_retries(lambda: aws.read("sts:GetCallerIdentity", "", read))


def _use_profile(profile: str) -> Credentials:
    # Any region of the account's partition can name the account and list its regions.
    home = check_region(load_settings(profile).region or "us-east-1", "the configured default region")
    return Credentials(Ambient(profile), home)


def _connect(credentials: Credentials) -> Connection:
    return Connection(credentials.region, load_settings(credentials.profile), credentials.keys)
