"""Waits for a zonal, regional or global operation and reads its outcome."""

import time
from collections.abc import Callable

import msgspec

from mcm_gcp.compute import names
from mcm_gcp.errors import BadReplyError, Call, NotFoundError
from mcm_gcp.transport import API

DEADLINE = 480.0
"""Seconds to wait for an instance's deletion. mcm gives it 600."""
SHORT_DEADLINE = 100.0
"""Seconds to wait for any other change."""
_WAIT_TIMEOUT = 150.0  # The server holds a wait for up to two minutes.


class _Cause(msgspec.Struct):
    code: str = ""
    message: str = ""


class _Error(msgspec.Struct):
    errors: tuple[_Cause, ...] = ()


class Operation(msgspec.Struct, rename="camel"):
    name: str
    status: str
    error: _Error | None = None
    http_error_status_code: int = 0
    http_error_message: str = ""


def wait_until_done(
    api: API,
    operation: Operation,
    call: Call,
    place: str,
    seconds: float,
    or_until: Callable[[], bool] | None = None,
) -> None:
    """Return once the operation has succeeded, or `or_until()` is true. Raises the operation's error.

    `place` is `zones/ZONE`, `regions/REGION` or `global`.
    """
    deadline = time.monotonic() + seconds
    pause = 0.0
    while operation.status != "DONE":
        if not names.OPERATION.fits(operation.name):
            raise call.untrusted("the reply is not an operation")
        # A wait may return at once when the server is busy.
        time.sleep(pause)
        pause = min(2 * pause + 0.1, 5.0)
        left = deadline - time.monotonic()
        if left <= 0:
            raise BadReplyError(
                f"cannot {call.action}: {operation.name} is not done after {seconds:.0f} s; "
                "look it up with gcloud compute operations describe"
            )
        if or_until and or_until():
            return
        operation = _read(api, operation.name, call, place, None if or_until else min(left, _WAIT_TIMEOUT))
    if operation.error or operation.http_error_status_code >= 400:
        causes = operation.error.errors if operation.error else ()
        message = ", ".join(f"{cause.message} ({cause.code})" for cause in causes)
        raise call.failure(
            operation.http_error_status_code,
            [cause.code for cause in causes],
            message or operation.http_error_message or "the operation failed",
        )


def _read(api: API, name: str, call: Call, place: str, wait_seconds: float | None) -> Operation:
    level = place.partition("/")[0].removesuffix("s")
    reading = Call(f"confirm the call to {call.action}", f"compute.{level}Operations.get")
    path = f"{place}/operations/{name}"
    try:
        if wait_seconds is None:
            operation = api.request(reading, "GET", path, Operation)
        else:
            operation = api.request(reading, "POST", f"{path}/wait", Operation, timeout=wait_seconds)
    except NotFoundError:
        # Callers take NotFoundError to mean that their resource is gone.
        raise reading.untrusted(f"{name} was not found") from None
    if operation.name != name:
        raise reading.untrusted("the reply is not that operation")
    return operation
