"""The login that a Secret describes. A tenant may control the Secret, so only known fields are read."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from mcm.driver import ConfigurationError, InfraCluster, References, secret_text
from mcm_openstack.connection import Session

AUTH_URLS = "MCM_OPENSTACK_AUTH_URLS"

_GARDENER_KEYS = (
    ("auth_url", "authURL"),
    ("username", "username"),
    ("password", "password"),
    ("application_credential_id", "applicationCredentialID"),
    ("application_credential_name", "applicationCredentialName"),
    ("application_credential_secret", "applicationCredentialSecret"),
    ("domain_name", "domainName"),
    ("domain_id", "domainID"),
    ("project_name", "tenantName"),
    ("project_id", "tenantID"),
    ("user_domain_name", "userDomainName"),
    ("user_domain_id", "userDomainID"),
)
_SECRET_FIELDS = ("password", "application_credential_secret")


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    options: Mapping[str, str] = field(repr=False)
    """The arguments of the SDK's password or application credential plugin."""
    ca: str = field(default="", repr=False)
    client_pem: str = field(default="", repr=False)
    verify: bool = True
    interface: str = "public"

    @property
    def account(self) -> str:
        """A hash, because the project's ID takes a request to find out and its name is in a Secret."""
        public = sorted(each for each in self.options.items() if each[0] not in _SECRET_FIELDS)
        return hashlib.sha256(msgspec.json.encode(public)).hexdigest()[:12]

    def open_session(self) -> Session:
        from keystoneauth1.identity import v3

        from mcm_openstack.transport import open_session

        plugin = v3.Password if "password" in self.options else v3.ApplicationCredential
        options: Mapping[str, Any] = self.options
        return Session(open_session(plugin(**options), self.ca, self.client_pem, self.verify), self.interface)


def of_secret(secret: Mapping[str, bytes]) -> Login:
    """Read the Secret of a Gardener class."""
    pem = "\n".join(filter(None, (secret_text(secret, "clientCert"), secret_text(secret, "clientKey"))))
    return Login(
        options=_choose_options({option: secret_text(secret, key) for option, key in _GARDENER_KEYS}),
        ca=secret_text(secret, "caCert"),
        client_pem=pem,
        verify=secret_text(secret, "insecure").lower() != "true",
    )


class _Cloud(msgspec.Struct):
    auth: dict[str, str | int | None]
    region_name: str = ""
    verify: bool = True
    interface: str = "public"


class _CloudsFile(msgspec.Struct):
    clouds: dict[str, Any]


def of_cluster(cluster: InfraCluster, references: References) -> tuple[str, Login]:
    """Read the region and the login of an OpenStackCluster, from the `clouds.yaml` in its Secret."""
    reference = cluster.spec.get("identityRef") or {}
    name, namespace, cloud_name = reference.get("name"), cluster.namespace, reference.get("cloudName")
    if not name or not cloud_name:
        raise ConfigurationError("spec.identityRef lacks name or cloudName; set both")
    if reference.get("type") == "ClusterIdentity":
        identity = references.identity("OpenStackClusterIdentity", name, admitted_by="namespaceSelector")
        stated = identity.get("secretRef") or {}
        name, namespace = stated.get("name", ""), stated.get("namespace", "")
    secret = references.secret(name, namespace)
    try:
        clouds = references.parse_yaml(secret.get("clouds.yaml", b""))
        cloud = msgspec.convert(msgspec.convert(clouds, _CloudsFile).clouds[cloud_name], _Cloud)
    except (KeyError, ValueError, msgspec.ValidationError):
        raise ConfigurationError(
            f"Secret {namespace}/{name} has no valid clouds.yaml with the cloud {cloud_name!r}; correct it"
        ) from None
    login = Login(
        options=_choose_options({key: str(value) for key, value in cloud.auth.items() if value is not None}),
        ca=secret_text(secret, "cacert"),
        verify=cloud.verify,
        interface=cloud.interface,
    )
    return reference.get("region") or cloud.region_name, login


def _choose_options(given: Mapping[str, str]) -> dict[str, str]:
    def first(*choices: tuple[str, str]) -> dict[str, str]:
        """The first choice of (option, field) whose field has a value."""
        return next(({option: given[key]} for option, key in choices if given.get(key)), {})

    def own(*keys: str) -> dict[str, str]:
        return first(*((key, key) for key in keys))

    def domain(of: str) -> dict[str, str]:
        by_id, by_name = f"{of}_domain_id", f"{of}_domain_name"
        return own(by_id, by_name) or first((by_id, "domain_id"), (by_name, "domain_name"))

    options = {"auth_url": _check_auth_url(given.get("auth_url", ""))}
    user = own("user_id") or (own("username") and own("username") | domain("user"))
    # An application credential has its scope already, and is refused if it asks for one.
    if secret := own("application_credential_secret"):
        if by_id := own("application_credential_id"):
            return options | secret | by_id
        if user and (by_name := own("application_credential_name")):
            return options | secret | by_name | user
    elif user and (password := own("password")):
        by_name = own("project_name") and own("project_name") | (domain("project") or _same_domain(user))
        if project := own("project_id") or by_name:
            return options | user | password | project
    raise ConfigurationError(
        "the Secret has no whole login; store a user with a password and a project, or an application "
        "credential's ID and secret"
    )


def _same_domain(user: Mapping[str, str]) -> dict[str, str]:
    return {key.replace("user_", "project_"): value for key, value in user.items() if "domain" in key}


def _check_auth_url(stated: str) -> str:
    """Return the operator's own spelling of the endpoint, so that no text of the Secret is ever contacted."""
    if not stated:
        raise ConfigurationError("the Secret names no identity endpoint; store it as authURL or auth_url")
    for allowed in os.environ.get(AUTH_URLS, "").replace(",", " ").split():
        if _without_version(allowed).lower() == _without_version(stated).lower():
            return f"{_without_version(allowed)}/v3"
    raise ConfigurationError(
        f"the Secret's identity endpoint is not listed in {AUTH_URLS}, so mcm does not contact it; "
        "if you trust it, add it there, or to the chart's openstack.authURLs"
    )


def _without_version(url: str) -> str:
    return re.sub(r"(/v3)?/*\Z", "", url, count=1)
