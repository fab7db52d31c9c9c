"""Turns what botocore raises into a one-line DriverError, and retries transient failures.

Only error codes and IDs are quoted. The messages of AWS, proxies and botocore can hold keys and signatures.
"""

import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import monotonic, sleep
from typing import Any, TypeVar

from mcm.driver import (
    ConfigurationError,
    DriverError,
    InUseError,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    UnavailableError,
    UnstoppableError,
)

T = TypeVar("T")

_ATTEMPTS = 5
_FIRST_DELAY = 0.25
_RETRY_WINDOW = 60
"""Seconds after a page's first attempt in which another may start."""

_THROTTLED = ("RequestLimitExceeded", "RequestThrottled", "Throttling", "ThrottlingException")
_DENIED = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")
_EXPIRED = ("RequestExpired", "ExpiredToken", "ExpiredTokenException")
_REJECTED = (
    "AuthFailure",
    "InvalidClientTokenId",
    "SignatureDoesNotMatch",
    "InvalidIdentityToken",
    "UnrecognizedClientException",
)
_DISABLED = ("OptInRequired", "Blocked", "PendingVerification", "RegionDisabledException")
_INVALID = ("ValidationError", "MalformedPolicyDocument", "PackedPolicyTooLarge", "InvalidParameterValue")
_NOT_FOUND = re.compile(r"(Invalid\w+\.|LoadBalancer|TargetGroup|NatGateway)NotFound")
_IN_USE = (
    "VolumeInUse",
    "InvalidNetworkInterface.InUse",
    "InvalidIPAddress.InUse",
    "ResourceInUse",
    "DependencyViolation",
    "InvalidSnapshot.InUse",
    "InvalidGroup.InUse",
)
_RESOURCE_ID = re.compile(r"\b[a-z]{1,8}-(?:[0-9a-f]{17}|[0-9a-f]{8})\b")
_CHECK_ROUTE = "check the region, AWS_ENDPOINT_URL and any proxy"


class NotFoundError(UnavailableError):
    """The resource does not exist. Only a call about that one resource may count this as a success."""


class UnreadableReplyError(Exception):
    """Says what was wrong with a reply without quoting it, because it could echo a credential."""


class _TransientError(DriverError):
    """A failure that another attempt may not meet."""

    retry_after = 0.0


class _ThrottledError(_TransientError, ThrottledError):
    pass


class _OutageError(_TransientError, UnavailableError):
    pass


@contextmanager
def translate_errors(call: str) -> Iterator[None]:
    """Raise any failure in the block as a DriverError that names `call`."""
    try:
        yield
    except DriverError:
        raise
    except Exception as error:
        raise _from_exception(call, error) from None


def with_retries(attempt: Callable[[], T]) -> T:
    """Retry transient failures with backoff. Unlike botocore's own retries, this honours Retry-After."""
    deadline = monotonic() + _RETRY_WINDOW
    for number in range(_ATTEMPTS - 1):
        try:
            return attempt()
        except _TransientError as error:
            delay = max(error.retry_after, _FIRST_DELAY * 2**number * random.uniform(0.5, 1))
            if monotonic() + delay > deadline:
                raise
        sleep(delay)
    return attempt()


def _from_reply(call: str, reply: Any) -> DriverError:
    metadata = reply.get("ResponseMetadata", {})
    status = metadata.get("HTTPStatusCode", 0)
    code = str(reply.get("Error", {}).get("Code") or "")
    if not re.fullmatch(r"(?=.*[a-z])[A-Za-z.]{1,64}", code):
        code = f"HTTP {status}"

    if code in _IN_USE:
        mentioned = _RESOURCE_ID.findall(str(reply["Error"].get("Message")))
        users = ", ".join(each for each in dict.fromkeys(mentioned[:4]) if each not in call)
        return InUseError(
            f"AWS refused {call} ({code}); it is in use by {users or 'something that AWS does not name'}"
        )
    transient: _TransientError
    if code in _THROTTLED or status == 429:
        transient = _ThrottledError(f"AWS throttled {call} ({code}); if it lasts, run passes less often")
    elif status >= 500 or status == 408 or code == "IDPCommunicationError":
        transient = _OutageError(f"AWS failed {call} ({code}); if it lasts, check the region's health")
    else:
        return _permanent_error(call, code, status)
    transient.retry_after = _parse_retry_after(metadata.get("HTTPHeaders", {}).get("retry-after", ""))
    return transient


def _permanent_error(call: str, code: str, status: int) -> DriverError:
    if _NOT_FOUND.fullmatch(code):
        return NotFoundError(f"{call} failed ({code}); {_CHECK_ROUTE}")
    if code == "OperationNotPermitted":
        return RefusedError(
            f"AWS refused {call} ({code}); turn off its stop or termination protection, "
            "or tag it mcm-safety-keep"
        )
    if code == "UnsupportedOperation" and call.startswith("ec2:StopInstances"):
        return UnstoppableError(
            f"AWS refused {call} ({code}); it cannot stop this kind of instance, such as one-time Spot"
        )
    if code == "UnsupportedOperation":
        return RefusedError(f"AWS refused {call} ({code}); it is not possible for this kind of resource")
    if code == "TagLimitExceeded":
        return RefusedError(f"AWS refused {call} ({code}); remove one of its 50 tags")
    if code == "IncorrectInstanceState":
        return RefusedError(f"AWS refused {call} ({code}); it is tried again once the instance has settled")
    if code == "AWSOrganizationsNotInUseException":
        return ConfigurationError(
            f"{call} failed, as this account is in no organisation; name each with --account"
        )
    if code in _EXPIRED:
        return PermissionDeniedError(
            f"AWS found {call} expired ({code}); renew the token and check the clock"
        )
    if code in _DISABLED:
        return PermissionDeniedError(f"AWS blocked {call} ({code}); enable the region for this account")
    if code in _REJECTED or status == 401:
        return PermissionDeniedError(
            f"AWS rejected the credentials for {call} ({code}); "
            "check that they are current and that the account has this region enabled"
        )
    if code in _DENIED or status == 403:
        policy = "the role's trust policy" if call.startswith("sts:") else "the credentials' IAM policy"
        if call.startswith("organizations:"):
            policy += ", and log in to the account that manages the organisation"
        return PermissionDeniedError(f"AWS denied {call} ({code}); allow it in {policy}")
    if code in _INVALID:
        return ConfigurationError(
            f"AWS found {call} invalid ({code}); check the tags and the identity's fields"
        )
    return UnavailableError(f"{call} failed ({code}); {_CHECK_ROUTE}")


def _from_exception(call: str, error: Exception) -> DriverError:
    from botocore import exceptions, parsers

    if isinstance(error, exceptions.ClientError):
        if error.operation_name.startswith("AssumeRole") and not call.startswith("sts:"):
            call = f"sts:{error.operation_name} in {call}"
        return _from_reply(call, error.response)
    kind = type(error).__name__
    if isinstance(error, exceptions.SSLError):
        return _OutageError(f"TLS failed in {call}; set AWS_CA_BUNDLE if a proxy signs the certificates")
    if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
        return _OutageError(f"{call} timed out; {_CHECK_ROUTE}")
    if isinstance(
        error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError
    ):
        return _OutageError(f"{call} got no complete answer ({kind}); {_CHECK_ROUTE}")
    if isinstance(error, UnreadableReplyError):
        return UnavailableError(f"the reply to {call} cannot be trusted: {error}; {_CHECK_ROUTE}")
    if isinstance(error, exceptions.SSOError | exceptions.TokenRetrievalError):
        return ConfigurationError(f"{call} failed ({kind}); sign in again with `aws sso login`")
    if isinstance(error, exceptions.ParamValidationError):
        return ConfigurationError(f"{call} has an argument out of range; check the identity's fields")
    if isinstance(error, exceptions.BotoCoreError | OSError):
        return ConfigurationError(
            f"{call} failed ({kind}); check the AWS_* variables and the AWS config files"
        )
    # botocore's parser lets through whatever a strange reply makes it raise.
    kind = "broken XML" if isinstance(error, parsers.ResponseParserError) else kind
    return UnavailableError(f"the reply to {call} cannot be read ({kind}); {_CHECK_ROUTE}")


def _parse_retry_after(retry_after: str) -> float:
    with suppress(ValueError):
        return float(int(retry_after[:12]))
    with suppress(ValueError, TypeError, OverflowError):
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return 0.0
