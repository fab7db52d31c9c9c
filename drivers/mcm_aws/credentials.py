"""Turns an identity into keys to sign with."""

import os
import re
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

from mcm.driver import ConfigurationError
from mcm_aws.connection import Connection, load_settings
from mcm_aws.errors import translate_errors
from mcm_aws.identities import Ambient, Identity, Keys, Role, WebIdentity

_SESSION_NAME = "mcm-safety"
# The same keys sign a whole listing, so they are renewed well before they expire.
_MARGIN = timedelta(minutes=10)
_MAX_TOKEN_BYTES = 20_000


class Credentials:
    """Caches an identity's keys and renews them before they expire.

    botocore's refreshing credentials are not used, because they log STS's reply whenever a renewal fails.
    """

    def __init__(self, identity: Identity, region: str, source: "Credentials | None" = None) -> None:
        """`source` gives the keys of a role's source identity, if they are at hand already."""
        self._identity = identity
        self.region = region
        self._source = (
            (source or Credentials(identity.source, region)) if isinstance(identity, Role) else None
        )
        self.profile: str = identity.profile if isinstance(identity, Ambient) else ""
        if self._source:
            self.profile = self._source.profile
        self._lock = threading.Lock()
        self._ambient: tuple[Any, Any] | None = None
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
        from mcm_aws.sdk import find_default_credentials
        from mcm_aws.transport import Transport

        with translate_errors("loading ambient credentials"):
            if self._ambient is None:
                transport = Transport(load_settings(self.profile).ca_bundle)
                if (found := find_default_credentials(self.profile, self.region, transport)) is None:
                    raise ConfigurationError(
                        "no ambient AWS credentials were found; set AWS_PROFILE or AWS_ACCESS_KEY_ID, "
                        "or give the pod a role"
                    )
                self._ambient = found, transport
            with closing(self._ambient[1]):
                frozen = self._ambient[0].get_frozen_credentials()
        return Keys(frozen.access_key, frozen.secret_key, frozen.token or "")

    def _assume(self, identity: Role | WebIdentity) -> tuple[Keys, datetime]:
        arguments: dict[str, str | int] = {"RoleArn": identity.arn, "RoleSessionName": _SESSION_NAME}
        if isinstance(identity, Role):
            call = "sts:AssumeRole"
            arguments.update(identity.options)
        else:
            call = "sts:AssumeRoleWithWebIdentity"
            arguments["WebIdentityToken"] = _token(identity)
        source = self._source.keys() if self._source else None
        with Connection(self.region, load_settings(self.profile), lambda: source) as sts:
            return sts.read(call, identity.arn, _read_session, **arguments)


def _read_session(reply: Any) -> tuple[Keys, datetime]:
    issued = reply["Credentials"]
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
