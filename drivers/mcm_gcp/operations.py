"""Waits for a zonal, regional or global operation and reads its outcome.

The SDK's `result()` ignores the client's endpoint and can report a failed operation as a success.
"""

from __future__ import annotations

import time
from typing import Any

from google.cloud import compute_v1

from mcm.driver import UnavailableError
from mcm_gcp import names
from mcm_gcp.connection import Connection
from mcm_gcp.errors import Call, NotFoundError

DEADLINE = 480.0
"""Seconds to wait in all; mcm gives a deletion 600."""
_WAIT_TIMEOUT = 150.0  # The server holds a wait for up to two minutes.


def finish(
    connection: Connection,
    operation: compute_v1.Operation,
    call: Call,
    *,
    zone: str = "",
    region: str = "",
    seconds: float | None = None,
) -> None:
    """Return once the operation has succeeded. With neither zone nor region, it is a global one."""
    seconds = DEADLINE if seconds is None else seconds
    deadline = time.monotonic() + seconds
    pause = 0.0
    while operation.status != compute_v1.Operation.Status.DONE:
        if not names.OPERATION.fits(operation.name):
            raise call.untrusted("the reply is not an operation")
        # A wait may return at once when the server is busy.
        time.sleep(pause)
        pause = min(2 * pause + 0.1, 5.0)
        left = deadline - time.monotonic()
        if left <= 0:
            raise UnavailableError(
                f"cannot {call.action}: {operation.name} is not done after {seconds:.0f} s; "
                "look it up with gcloud compute operations describe"
            )
        operation = _wait(connection, operation.name, call, zone, region, min(left, _WAIT_TIMEOUT))
    errors = operation.error.errors
    if "error" in operation or operation.http_error_status_code >= 400:
        message = ", ".join(f"{error.message} ({error.code})" for error in errors)
        raise call.failure(
            operation.http_error_status_code,
            [error.code for error in errors],
            message or operation.http_error_message or "the operation failed",
        )


def _wait(
    connection: Connection, name: str, call: Call, zone: str, region: str, timeout: float
) -> compute_v1.Operation:
    kind: Any
    request = {"project": connection.project, "operation": name}
    if zone:
        kind, level, request["zone"] = compute_v1.ZoneOperationsClient, "zone", zone
    elif region:
        kind, level, request["region"] = compute_v1.RegionOperationsClient, "region", region
    else:
        kind, level = compute_v1.GlobalOperationsClient, "global"
    waiting = Call(f"confirm the call to {call.action}", f"compute.{level}Operations.get")
    try:
        with waiting.translated(), connection.client(kind) as client:
            operation: compute_v1.Operation = client.wait(request, retry=None, timeout=timeout)
    except NotFoundError:
        # Callers take NotFoundError to mean that their resource is gone.
        raise waiting.untrusted(f"{name} was not found") from None
    if operation.name != name:
        raise waiting.untrusted("the reply is not that operation")
    return operation
