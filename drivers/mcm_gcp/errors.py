"""Turns what Google's APIs and google-auth report into the DriverError family."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from mcm.driver import (
    ConfigurationError,
    DriverError,
    InUseError,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    UnavailableError,
)

if TYPE_CHECKING:
    import requests

# Replies spell a reason as rateLimitExceeded and operations as RATE_LIMIT_EXCEEDED.
_THROTTLED = re.compile(r"limitexceeded|rateexceeded|quotaexceed|resourceexhausted")
_API_DISABLED = re.compile(r"accessnotconfigured|servicedisabled")
_NO_SUBJECT_TOKEN = ("File '", "Missing subject_token", "Unable to parse subject_token")
_OAUTH_CODE = re.compile(r"\b(?:invalid|unauthorized|unsupported|access)_[a-z_]{1,20}\b|PERMISSION_DENIED")


class NotFoundError(ConfigurationError):
    """Compute Engine's own error body says that something does not exist. A bare 404 is not enough."""

    def concerns(self, collection: str) -> bool:
        """Whether what is missing is one of `collection`, and not its project or zone."""
        return re.search(rf"'projects/[^' ]+/{collection}/[^' ]+'", str(self)) is not None


class BadReplyError(UnavailableError):
    """A request got no reply, a server error or a malformed reply. A read may be tried again."""


class StaleFingerprintError(RefusedError):
    """The resource changed after it was read."""


class LimitError(UnavailableError):
    """A list or a reply exceeded mcm's deadline or size limit."""


class _Reason(msgspec.Struct):
    reason: str = ""


class _Error(msgspec.Struct):
    message: str
    errors: tuple[_Reason, ...] = ()
    details: tuple[_Reason, ...] = ()


class _Body(msgspec.Struct):
    error: _Error


@dataclass(frozen=True, slots=True)
class Call:
    """What was tried, for the message of its failure."""

    action: str
    """Completes "cannot ...", as in "list the VMs of my-project/europe-west1-b"."""
    permission: str
    service: str = "Compute Engine"

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Turn any exception into a DriverError.

        The SDK's messages are dropped, because they quote whole replies, which may hold user data or tokens.
        """
        try:
            with self.naming_limits():
                yield
        except DriverError:
            raise
        except Exception as error:
            raise self._from_exception(error) from None

    @contextmanager
    def naming_limits(self) -> Iterator[None]:
        """Add the action to the errors of `paginate` and `read_reply`, which do not know it."""
        try:
            yield
        except (BadReplyError, LimitError):
            raise
        except UnavailableError as error:
            raise LimitError(f"cannot {self.action}: {error}") from None

    @contextmanager
    def validating(self) -> Iterator[None]:
        """Turn the ValueError of a malformed reply into a DriverError."""
        try:
            yield
        except (ValueError, RecursionError) as error:
            raise self.untrusted(f"the reply is unreadable ({error})") from None

    def from_response(self, response: requests.Response) -> DriverError:
        status = response.status_code
        try:
            error = msgspec.json.decode(response.content, type=_Body).error
        except ValueError:
            if status == 429:
                return self.failure(status, (), "HTTP 429")
            return self.untrusted(f"HTTP {status} without {self.service}'s error body")
        reasons = [entry.reason for entry in (*error.errors, *error.details)]
        return self.failure(status, reasons, f"{error.message} (HTTP {status})")

    def failure(self, status: int, reasons: Iterable[str], message: str) -> DriverError:
        """The error for a reply, or for an operation that ended badly."""
        reason = " ".join(reasons).replace("_", "").lower()
        cause = f"cannot {self.action}: {_one_line(message)}"
        if status == 429 or _THROTTLED.search(reason):
            return ThrottledError(f"{cause}; if it lasts, raise the project's API quota or the period")
        if _API_DISABLED.search(reason):
            return ConfigurationError(f"{cause}; enable the {self.service} API in the project")
        if status == 401:
            return PermissionDeniedError(f"{cause}; renew the credentials")
        if status == 403:
            return PermissionDeniedError(f"{cause}; grant the credentials {self.permission}")
        if status == 404 and "notfound" in reason:
            return NotFoundError(f"{cause}; check the project and the zone or region")
        if "resourceinuse" in reason:
            return InUseError(f"{cause}; delete or detach what uses it first")
        if status == 412 or "conditionnotmet" in reason:
            return StaleFingerprintError(f"{cause}; it was changed meanwhile, so try again")
        if status == 409 or "resourcenotready" in reason or "protected against deletion" in message:
            return RefusedError(f"{cause}; remove its protection, or wait for its current operation to end")
        if status == 400:
            return ConfigurationError(f"{cause}; check the project and the zone or region")
        return BadReplyError(f"{cause}; if it lasts, check Google Cloud's status")

    def untrusted(self, cause: str) -> BadReplyError:
        return BadReplyError(
            f"cannot {self.action}: {_one_line(cause)}; "
            "if it lasts, check the network, any proxy and the MCM_GCP_* endpoints"
        )

    def _from_exception(self, error: Exception) -> DriverError:
        import requests
        import urllib3
        from google.auth import exceptions as auth

        if isinstance(error, auth.TransportError):
            return self.untrusted("Google's token service did not answer")
        if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
            return self.untrusted("the call timed out")
        if isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError):
            return self.untrusted(f"the connection failed ({type(error).__name__})")
        if isinstance(error, auth.GoogleAuthError | OSError):
            return self._from_token_failure(error)
        return self.untrusted(f"the reply is unreadable ({type(error).__name__})")

    def _from_token_failure(self, error: Exception) -> DriverError:
        text = str(error)
        if isinstance(error, OSError) or text.startswith(_NO_SUBJECT_TOKEN):
            return ConfigurationError(
                f"cannot {self.action}: the workload identity's token file is missing or unreadable; "
                "mount it at the path in credential_source.file, or put the token in the Secret's key token"
            )
        if code := _OAUTH_CODE.search(text):
            return PermissionDeniedError(
                f"cannot {self.action}: Google issued no token ({code[0]}); "
                "renew the credentials, or check the workload identity's audience and bindings"
            )
        return self.untrusted(f"Google's token service gave no token ({type(error).__name__})")


def _one_line(text: str) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in text[:2000]).split())
    return line if len(line) <= 400 else f"{line[:400]}..."
