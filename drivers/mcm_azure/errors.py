"""Maps Azure's refusals and the SDK's exceptions to DriverErrors of one line, without secrets."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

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

_IN_USE = r"NicReservedForAnotherVm|.*InUse.*|PublicIPAddressCannotBeDeleted|OperationNotAllowed"
_BUSY = r"Conflict|PreconditionFailed|AnotherOperationInProgress|OperationPreempted"
_NOT_FOUND = ("resourcenotfound", "notfound", "parentresourcenotfound")


class LockedError(RefusedError):
    """A management lock covers the resource."""


class _GoneError(UnavailableError):
    """Azure says that the resource does not exist. A proxy's 404 never becomes this error."""


class _GroupGoneError(ConfigurationError):
    """Azure says that the resource group does not exist."""


def ignore_gone() -> AbstractContextManager[None, bool]:
    """Leave the block quietly if Azure answers that the resource no longer exists."""
    return suppress(_GoneError, _GroupGoneError)


@contextmanager
def translate_errors(doing: str) -> Iterator[None]:
    earlier = sys.exception()
    try:
        yield
    except DriverError:
        raise
    except Exception as error:
        # Not chained: the SDK's messages quote requests and replies.
        raise _translate(error, list(_causes(error, earlier)), f"cannot {doing}") from None


def _translate(error: Exception, causes: list[BaseException], failed: str) -> DriverError:
    from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError, ServiceResponseError

    for cause in causes:
        if isinstance(cause, DriverError):
            return cause
    if any(isinstance(cause, ServiceRequestError | ServiceResponseError) for cause in causes):
        if any("CERTIFICATE_VERIFY_FAILED" in str(cause) for cause in causes):
            return UnavailableError(
                f"{failed}: the server's certificate is not trusted; set REQUESTS_CA_BUNDLE"
            )
        return UnavailableError(
            f"{failed}: no answer from Azure ({type(causes[-1]).__name__}); check the network and any proxy"
        )
    if isinstance(error, ClientAuthenticationError):
        return _sign_in(error, error.status_code, causes, failed)
    return UnavailableError(
        f"{failed}: Azure's answer cannot be read ({type(error).__name__}); "
        "if it lasts, check for a proxy in between"
    )


def _causes(error: BaseException | None, earlier: BaseException | None) -> Iterator[BaseException]:
    """Yield the chain of causes, up to an exception that the caller was already handling."""
    for _ in range(20):
        if error is None or error is earlier:
            return
        yield error
        error = error.__cause__ or error.__context__


def _sign_in(error: Exception, status: int | None, causes: list[BaseException], failed: str) -> DriverError:
    from azure.identity import CredentialUnavailableError

    # Entra echoes what it was sent, so only its error number is passed on.
    number = re.search(r"AADSTS[0-9]+", " ".join(map(str, causes)))
    if number or status in (400, 401, 403):
        return PermissionDeniedError(
            f"{failed}: the credentials were rejected ({number[0] if number else f'HTTP {status}'}); "
            "check the tenant, the client ID and its secret or federated credential"
        )
    if isinstance(error, CredentialUnavailableError) or "DefaultAzureCredential" in str(error):
        return ConfigurationError(
            f"{failed}: no ambient credential works; run `az login` or, in a cluster, give mcm a workload or "
            "managed identity or use a Secret"
        )
    return UnavailableError(
        f"{failed}: Microsoft Entra gave no usable answer; if it lasts, check the tenant ID and any proxy"
    )


def _details(body: bytes) -> tuple[str, str]:
    try:
        error = msgspec.json.decode(body)["error"]
        return re.sub(r"[^\w.]", "", error["code"])[:80], str(error.get("message", ""))
    except Exception:
        return "", ""


def _describe_use(message: str, doing: str) -> str:
    """Pass on the other resources that Azure's message names. Its free text is not passed on."""
    named = re.findall(r"(?i)/resourceGroups/[\w.()-]+/providers/([\w.]+/\w+/[\w.-]*\w)", message)
    own_name = doing.rpartition(" ")[2].lower()
    users = {name.partition("/")[2]: None for name in named if not name.lower().endswith(f"/{own_name}")}
    return f"it is in use by {', '.join(list(users)[:3])}" if users else "it is reserved or in use"


def reply_error(status: int, body: bytes, doing: str) -> DriverError:
    """The error for a reply that refuses a request, or that reports a failed operation."""
    code, message = _details(body)
    cause = f"cannot {doing}: {code or f'HTTP {status}'}"
    if code == "ScopeLocked":
        return LockedError(f"{cause}; remove the lock on it, its group or its subscription to let it go")
    if status == 404 and code.lower() in _NOT_FOUND:
        return _GoneError(f"{cause}; mcm will look again")
    if status == 404 and code.lower() == "resourcegroupnotfound":
        return _GroupGoneError(f"{cause}; check the subscription, the resource group and the cloud")
    if status == 429 or code == "TooManyRequests":
        return ThrottledError(f"{cause}; Azure is throttling the subscription, and mcm will try again")
    if code in ("RequestDisallowedByPolicy", "DenyAssignmentAuthorizationFailed"):
        return RefusedError(f"{cause}; exempt it from the policy or deny assignment to let it go")
    if status == 401:
        return PermissionDeniedError(f"{cause}; check that the tenant and the cloud are the subscription's")
    if status == 403:
        action = re.search(r"action(?:\(s\))? '(Microsoft\.[\w./]+)'", message)
        return PermissionDeniedError(
            f"{cause}; grant {action[1] if action else 'the role in docs/azure.md'} "
            "on the resource group or its subscription"
        )
    if re.search(r"ResourceGroup(NotFound|$)|Subscription(NotFound|Id$|Registration)", code):
        return ConfigurationError(f"{cause}; check the subscription, the resource group and the cloud")
    if re.fullmatch(_IN_USE, code, re.IGNORECASE):
        return InUseError(f"{cause}; {_describe_use(message, doing)}, and mcm will try again")
    if re.fullmatch(_BUSY, code, re.IGNORECASE):
        return RefusedError(f"{cause}; it is being changed, and mcm will try again")
    return UnavailableError(f"{cause}; mcm will try again, and if it lasts, see Azure's activity log")
