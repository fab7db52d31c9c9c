"""Who the driver calls AWS as, read from a Gardener Secret or a Cluster API identity."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcm.driver import ConfigurationError, References, secret_text

_ROLE_ARN = re.compile(r"arn:aws[a-z-]*:iam::[0-9]{12}:role/[!-~]{1,600}")
_CONTROLLER = "AWSClusterControllerIdentity"
_STATIC = "AWSClusterStaticIdentity"
_ROLE = "AWSClusterRoleIdentity"
_MAX_ROLES = 10


@dataclass(frozen=True, slots=True, repr=False)
class Keys:
    id: str
    secret: str
    token: str = ""


@dataclass(frozen=True, slots=True)
class Ambient:
    """The SDK's default credential chain."""

    profile: str = ""


@dataclass(frozen=True, slots=True)
class WebIdentity:
    arn: str
    token: str = field(repr=False)
    """The token itself, if the Secret holds it. Otherwise it is read from `token_file` for each session."""
    token_file: str
    ambient: bool
    """Whether the token may be the one of mcm's own pod."""


@dataclass(frozen=True, slots=True)
class Role:
    arn: str
    source: Identity
    options: tuple[tuple[str, str | int], ...] = field(repr=False)
    """Further arguments of AssumeRole."""


Identity = Keys | Ambient | WebIdentity | Role


def account_of(identity: Identity) -> str:
    """The account's number if the identity shows it, and otherwise a stand-in that reveals no key."""
    if isinstance(identity, Keys):
        return hashlib.sha256(f"{identity.id} {identity.secret} {identity.token}".encode()).hexdigest()[:12]
    return "ambient" if isinstance(identity, Ambient) else identity.arn.split(":")[4]


def from_secret(secret: Mapping[str, bytes], ambient: bool) -> Identity:
    arn, token_file = secret_text(secret, "roleARN"), secret_text(secret, "workloadIdentityTokenFile")
    token = secret_text(secret, "token") if arn else ""
    if token or token_file:
        return WebIdentity(_role_arn(arn, "the Secret's roleARN"), token, token_file, ambient)
    id_keys = ("providerAccessKeyId", "accessKeyID")
    secret_keys = ("providerSecretAccessKey", "secretAccessKey")
    # Incomplete keys are an error. Falling back on ambient credentials could reach another account.
    if any(key in secret for key in id_keys + secret_keys):
        return Keys(_key(secret, "the Secret", *id_keys), _key(secret, "the Secret", *secret_keys))
    if "roleARN" in secret or "workloadIdentityTokenFile" in secret:
        raise ConfigurationError(
            "the Secret has half a workload identity; set roleARN, and token or workloadIdentityTokenFile"
        )
    if not ambient:
        raise ConfigurationError(
            "the Secret has no AWS credentials; add accessKeyID and secretAccessKey, "
            "or roleARN and token, or pass --ambient-credentials"
        )
    return Ambient()


def from_reference(
    ref: object, references: References, ambient: bool, roles: tuple[str, ...] = ()
) -> Identity:
    """Follow an `identityRef`. `roles` are the role identities that led to it."""
    where = f"{_ROLE} {roles[-1]}: sourceIdentityRef" if roles else "spec.identityRef"
    if ref is None:
        return _ambient(ambient, f"{where} is not set, which")
    kind, name = (ref.get("kind"), ref.get("name")) if isinstance(ref, Mapping) else (None, None)
    if kind not in (_CONTROLLER, _STATIC, _ROLE) or not name or not isinstance(name, str):
        raise ConfigurationError(
            f"{where} names no AWS identity; give it a name and the kind {_CONTROLLER}, {_STATIC} or {_ROLE}"
        )
    if kind == _CONTROLLER and name != "default":
        raise ConfigurationError(f"{where} names the {_CONTROLLER} {name}; the only valid name is default")
    if kind == _ROLE and (name in roles or len(roles) == _MAX_ROLES):
        problem = "is a cycle" if name in roles else f"has over {_MAX_ROLES} roles"
        raise ConfigurationError(
            f"the {_ROLE} chain {' -> '.join((*roles, name))} {problem}; "
            "end it at a static or controller identity"
        )

    spec = references.identity(kind, name)
    if kind == _CONTROLLER:
        return _ambient(ambient, f"{kind} {name}")
    if kind == _STATIC:
        return _static(name, spec, references)
    return Role(
        _role_arn(spec.get("roleARN"), f"{kind} {name}: roleARN"),
        from_reference(spec.get("sourceIdentityRef"), references, ambient, (*roles, name)),
        _role_options(name, spec),
    )


def _ambient(allowed: bool, subject: str) -> Ambient:
    if not allowed:
        raise ConfigurationError(
            f"{subject} stands for the controller's own credentials; "
            "give mcm AWS credentials and pass --ambient-credentials"
        )
    return Ambient()


def _static(name: str, spec: Mapping[str, Any], references: References) -> Keys:
    secret_name = spec.get("secretRef")
    if not secret_name or not isinstance(secret_name, str):
        raise ConfigurationError(f"{_STATIC} {name}: secretRef is not a name; set it to that of a Secret")
    # The identity names no namespace, because the provider reads the Secret from its own.
    namespace = os.environ.get("MCM_AWS_IDENTITY_NAMESPACE") or "capa-system"
    secret = references.secret(secret_name, namespace)
    where = f"Secret {namespace}/{secret_name}"
    token = _key(secret, where, "SessionToken") if secret_text(secret, "SessionToken") else ""
    return Keys(_key(secret, where, "AccessKeyID"), _key(secret, where, "SecretAccessKey"), token)


def _role_options(name: str, spec: Mapping[str, Any]) -> tuple[tuple[str, str | int], ...]:
    options = []
    for key, argument, kind in (
        ("sessionName", "RoleSessionName", str),
        ("externalID", "ExternalId", str),
        ("inlinePolicy", "Policy", str),
        ("durationSeconds", "DurationSeconds", int),
    ):
        if value := spec.get(key):
            if type(value) is not kind:
                wanted = "a quoted string" if kind is str else "a number"
                raise ConfigurationError(f"{_ROLE} {name}: {key} has the wrong type; make it {wanted}")
            options.append((argument, value))
    return tuple(options)


def _role_arn(value: object, where: str) -> str:
    if isinstance(value, str) and _ROLE_ARN.fullmatch(value):
        return value
    raise ConfigurationError(f"{where} is missing or malformed; set it to arn:aws:iam::ACCOUNT:role/NAME")


def _key(secret: Mapping[str, bytes], where: str, *keys: str) -> str:
    value = secret_text(secret, *keys)
    if not value:
        raise ConfigurationError(f"{where} has no value for {' or '.join(keys)}; add it")
    if not re.fullmatch(r"[!-~]+", value):
        raise ConfigurationError(
            f"{where} has spaces or characters beyond ASCII in {' or '.join(keys)}; store the bare key again"
        )
    return value
