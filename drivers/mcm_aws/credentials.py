"""Turns an identity into keys to sign with."""

from __future__ import annotations

import os
import re
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

from mcm.driver import ConfigurationError
from mcm_aws import sdk
from mcm_aws.failures import translate_errors
from mcm_aws.identities import Ambient, Identity, Keys, Role, WebIdentity

_SESSION_NAME = "mcm-safety"
# The same keys sign a whole listing, so they are renewed well before they expire.
_MARGIN = timedelta(minutes=10)
_MAX_TOKEN_BYTES = 20_000


class Credentials:
    """Caches an identity's keys and renews them before they expire.

    botocore's refreshing credentials are not used, because they log STS's reply whenever a renewal fails.
    """

    def __init__(self, identity: Identity, region: str) -> None:
        self._identity = identity
        self._region = region
        self.profile = identity.profile if isinstance(identity, Ambient) else ""
        self._source = Credentials(identity.source, region) if isinstance(identity, Role) else None
        self._lock = threading.Lock()
        self._ambient: sdk.Session | None = None
        self._issued: tuple[Keys, datetime] | None = None

    def keys(self) -> Keys:
        identity = self._identity
        if isinstance(identity, Keys):
            return identity
        with self._lock:
            if isinstance(identity, Ambient):
                return self._ambient_keys()
            if self._issued is None or self._issued[1] - datetime.now(UTC) < _MARGIN:
                self._issued = self._assume(identity)
            return self._issued[0]

    def forget(self) -> None:
        """Drop the cached keys. A session can be revoked, and keys on disk can be rotated."""
        with self._lock:
            self._ambient = self._issued = None
        if self._source:
            self._source.forget()

    def _ambient_keys(self) -> Keys:
        with translate_errors("loading ambient credentials"):
            with closing(self._ambient or sdk.Session(self._region, self.profile)) as session:
                if (found := session.default_credentials()) is None:
                    raise ConfigurationError(
                        "no ambient AWS credentials were found; set AWS_PROFILE or AWS_ACCESS_KEY_ID, "
                        "or give the pod a role"
                    )
                frozen = found.get_frozen_credentials()
            self._ambient = session
        return Keys(frozen.access_key, frozen.secret_key, frozen.token or "")

    def _assume(self, identity: Role | WebIdentity) -> tuple[Keys, datetime]:
        arguments: dict[str, str | int] = {"RoleArn": identity.arn, "RoleSessionName": _SESSION_NAME}
        if isinstance(identity, Role):
            action, method = "sts:AssumeRole", "assume_role"
            arguments.update(identity.options)
        else:
            action, method = "sts:AssumeRoleWithWebIdentity", "assume_role_with_web_identity"
            arguments["WebIdentityToken"] = _token(identity)
        source = self._source.keys() if self._source else None
        with (
            translate_errors(f"{action} on {identity.arn}"),
            closing(sdk.Session(self._region)) as session,
        ):
            issued = getattr(session.client("sts", source), method)(**arguments)["Credentials"]
            keys = Keys(issued["AccessKeyId"], issued["SecretAccessKey"], issued["SessionToken"])
            return keys, issued["Expiration"]


def _token(identity: WebIdentity) -> str:
    if not identity.token:
        return _read_token_file(identity)
    if not _is_json_web_token(identity.token.encode()):
        raise ConfigurationError("the Secret's key token holds no JSON Web Token; let Gardener renew it")
    return identity.token


def _is_json_web_token(text: bytes) -> bool:
    return len(text) <= _MAX_TOKEN_BYTES and bool(re.fullmatch(rb"[\w-]+\.[\w-]+\.[\w-]+", text.strip()))


def _read_token_file(identity: WebIdentity) -> str:
    """Read with care: a Secret names the path, which may be a pipe or a file that must not be sent."""
    path = identity.token_file
    where = "the file that the Secret's workloadIdentityTokenFile names"
    if not os.path.isfile(path):
        raise ConfigurationError(f"{where} does not exist; mount the token at that path")
    own = os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE", "")
    if not identity.ambient and os.path.exists(own) and os.path.samefile(own, path):
        raise ConfigurationError(f"{where} is mcm's own token; name another, or pass --ambient-credentials")
    try:
        with open(path, "rb") as file:
            token = file.read(_MAX_TOKEN_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(
            f"{where} cannot be read ({error.strerror}); let mcm's user read it"
        ) from None
    if not _is_json_web_token(token):
        raise ConfigurationError(f"{where} holds no JSON Web Token; point it at the projected token")
    return token.strip().decode()
