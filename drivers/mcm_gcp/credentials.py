"""Reads Google credentials from a Secret.

Google's credential JSON can name URLs, files and commands, and whoever writes a Secret need not be
the operator. So the SDK never sees that JSON, only a copy of the fields that were checked here.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, cast

from mcm.driver import ConfigurationError, secret_text
from mcm_gcp import endpoints
from mcm_gcp.compute import names

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_TOKEN_URIS = (
    "https://oauth2.googleapis.com/token",
    "https://accounts.google.com/o/oauth2/token",
    "https://www.googleapis.com/oauth2/v4/token",
)
_STS_URL = "https://sts.googleapis.com/v1/token"
_IMPERSONATION_URL = re.compile(
    r"https://iamcredentials\.googleapis\.com"
    r"(/v1/projects/-/serviceAccounts/[-.\w]+(?:@[-.\w]+)?:generateAccessToken)",
    re.ASCII,
)
_TOKEN_DIRECTORY = "/var/run/secrets/gardener.cloud/workload-identity"


@dataclass(frozen=True, slots=True)
class Identity:
    """Checked credentials that are not loaded yet. `Identity()` is the SDK's default chain."""

    project: str = ""
    checked_json: str = field(default="", repr=False)
    subject_token: str = field(default="", repr=False)
    """A workload identity's token, if the Secret holds it. It takes the place of the token file."""

    def load(self) -> Credentials:
        from google.auth import identity_pool
        from google.auth.exceptions import GoogleAuthError
        from google.oauth2 import service_account

        credentials: Any
        if not self.checked_json:
            credentials, _ = _load_default()
        else:
            info = json.loads(self.checked_json)
            supplier = _SecretToken(self.subject_token) if self.subject_token else None
            options = {"subject_token_supplier": supplier} if supplier else {}
            build: Any = (
                service_account.Credentials.from_service_account_info
                if info["type"] == "service_account"
                else identity_pool.Credentials.from_info
            )
            try:
                credentials = build(info, scopes=_SCOPES, **options)
            except (GoogleAuthError, TypeError, ValueError):
                raise ConfigurationError(
                    "the Secret's credentials are damaged; store the JSON again as Google issued it"
                ) from None
        if hasattr(credentials, "with_always_use_jwt_access"):
            # As in the SDK's clients: a service account signs its own tokens and calls no token URL.
            credentials = credentials.with_always_use_jwt_access(True)
        return cast("Credentials", credentials)


def default_project() -> str:
    """The project that GOOGLE_CLOUD_PROJECT or Application Default Credentials name."""
    project = os.environ.get("GOOGLE_CLOUD_PROJECT") or _load_default()[1]
    if not project:
        raise ConfigurationError("the Google credentials name no project; pass --project")
    return names.PROJECT.check(project, "the default project, which --project replaces,")


def _load_default() -> tuple[Any, str | None]:
    import google.auth
    from google.auth.exceptions import GoogleAuthError

    try:
        return google.auth.default(scopes=_SCOPES)
    except (GoogleAuthError, OSError):
        raise ConfigurationError(
            "found no usable ambient Google credentials; run gcloud auth application-default login, "
            "or set GOOGLE_APPLICATION_CREDENTIALS to a credentials file"
        ) from None


@dataclass(frozen=True, slots=True)
class _SecretToken:
    """Gives google-auth the token. A rotation changes the Secret, so mcm then builds a new driver."""

    token: str = field(repr=False)

    def get_subject_token(self, context: object, request: object) -> str:
        return self.token


class _InvalidCredentialsError(Exception):
    """Completes "the Secret's key K ..."."""


def read_identity(secret: Mapping[str, bytes], *keys: str) -> Identity | None:
    """The credentials under the first of `keys` that has a value; None if none has."""
    key = next((key for key in keys if secret_text(secret, key)), None)
    if key is None:
        return None
    try:
        info = json.loads(secret_text(secret, key))
    except (ValueError, RecursionError):
        info = None
    try:
        if not isinstance(info, dict):
            raise _InvalidCredentialsError(
                "is not a JSON object; store the credentials file as Google issued it"
            )
        # Gardener stores the token here. The file that the JSON names exists only in Gardener's own pods.
        token = secret_text(secret, "token") if info.get("type") == "external_account" else ""
        return Identity(_text(info, "project_id"), json.dumps(_checked(info, bool(token))), token)
    except _InvalidCredentialsError as error:
        raise ConfigurationError(f"the Secret's key {key} {error}") from None


def _checked(info: dict[str, Any], has_token: bool) -> dict[str, Any]:
    if _text(info, "universe_domain") not in ("", "googleapis.com"):
        raise _InvalidCredentialsError("has another universe_domain; use credentials for googleapis.com")
    match info.get("type"):
        case "service_account":
            return _service_account(info)
        case "external_account":
            return _external_account(info, has_token)
    raise _InvalidCredentialsError(
        "has no supported type; use service_account or external_account credentials"
    )


def _service_account(info: dict[str, Any]) -> dict[str, Any]:
    if _text(info, "token_uri") not in ("", *_TOKEN_URIS):
        raise _InvalidCredentialsError(f"has a token_uri that is not Google's; use {_TOKEN_URIS[0]}")
    return {
        "type": "service_account",
        "client_email": _required(info, "client_email"),
        "private_key": _required(info, "private_key"),
        "private_key_id": _text(info, "private_key_id") or None,
        "token_uri": _TOKEN_URIS[0],
    }


def _external_account(info: dict[str, Any], has_token: bool) -> dict[str, Any]:
    if _text(info, "token_url") not in ("", _STS_URL):
        raise _InvalidCredentialsError(f"has a token_url that is not Google's; use {_STS_URL}")
    checked: dict[str, Any] = {
        "type": "external_account",
        "audience": _required(info, "audience"),
        "subject_token_type": _required(info, "subject_token_type"),
        "token_url": f"{endpoints.sts()}/v1/token",
    }
    if not has_token:
        checked["credential_source"] = _token_source(info.get("credential_source"))
    if url := _text(info, "service_account_impersonation_url"):
        match = _IMPERSONATION_URL.fullmatch(url)
        if match is None:
            raise _InvalidCredentialsError(
                "has a service_account_impersonation_url that is not Google's; "
                "use the generateAccessToken URL at iamcredentials.googleapis.com"
            )
        checked["service_account_impersonation_url"] = endpoints.iam() + match[1]
    return checked


def _token_source(source: object) -> dict[str, Any]:
    if not isinstance(source, dict) or "file" not in source or source.keys() - {"file", "format"}:
        raise _InvalidCredentialsError(
            "has a credential_source other than a file; name a token file and no URL or executable"
        )
    # A file elsewhere might be mcm's own token, which a Secret may use only with --ambient-credentials.
    directory = os.path.abspath(os.environ.get("MCM_GCP_TOKEN_DIRECTORY") or _TOKEN_DIRECTORY)
    path = os.path.normpath(_required(source, "file"))
    if not PurePath(path).is_relative_to(directory):
        raise _InvalidCredentialsError(
            f"names a token file outside {directory}; mount the token there, or set MCM_GCP_TOKEN_DIRECTORY"
        )
    token_format = source.get("format") or {"type": "text"}
    if not isinstance(token_format, dict):
        raise _InvalidCredentialsError("has a credential_source.format that is not an object; remove it")
    return {"file": path, "format": token_format}


def _text(info: dict[str, Any], name: str) -> str:
    value = info.get(name) or ""
    if not isinstance(value, str):
        raise _InvalidCredentialsError(f"has a {name} that is not text; store the file as Google issued it")
    return value.strip()


def _required(info: dict[str, Any], name: str) -> str:
    if value := _text(info, name):
        return value
    raise _InvalidCredentialsError(f"has no {name}; store the whole credentials file")
