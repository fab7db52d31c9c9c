"""The GCE emulator's long-running operations: zonal, regional and global."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from tests.support.clouds.gce_wire import LINK


@dataclass
class Operation:
    name: str
    place: str
    """`projects/P/zones/Z`, `projects/P/regions/R` or `projects/P/global`."""
    type: str
    target: str
    due: float
    finish: Callable[[bool], None]
    """Called once, with whether the operation succeeded."""
    failure: tuple[int, str, str] | None
    done: bool = False

    def document(self):
        document = {
            "kind": "compute#operation",
            "name": self.name,
            "operationType": self.type,
            "targetLink": f"{LINK}/{self.target}",
            "status": "DONE" if self.done else "RUNNING",
            "progress": 100 if self.done else 0,
            "selfLink": f"{LINK}/{self.place}/operations/{self.name}",
        }
        for level in ("zone", "region"):
            if f"/{level}s/" in self.place:
                document[level] = f"{LINK}/{self.place}"
        if self.done and self.failure:
            status, code, message = self.failure
            document["error"] = {"errors": [{"code": code, "message": message}]}
            document["httpErrorStatusCode"] = status
            document["httpErrorMessage"] = HTTPStatus(status).phrase.upper()
        return document


class Operations:
    """An operation is never done in the reply that starts it. `changed` is the cloud's own lock."""

    def __init__(self, changed):
        self.seconds = 0.0
        """How long an operation takes."""
        self.wait_seconds = 120.0
        """How long a wait is held before it answers with an unfinished operation."""
        self.queued = False
        """Whether an instance keeps its status until its operation is done, as when that waits in a queue."""
        self._changed = changed
        self._held = False
        self._failures = []
        self._all = {}
        self._running = []
        self._by_request_id = {}

    def fail_next(self, status=503, code="INTERNAL_ERROR", message="Internal error. Please try again."):
        """The next operation is accepted, and ends with this error and no effect."""
        self._failures.append((status, code, message))

    def hold(self):
        """No operation finishes until `release()`."""
        self._held = True

    def release(self):
        with self._changed:
            self._held = False
            self._changed.notify_all()

    def repeated(self, request):
        """The operation that an earlier request with this one's `requestId` started."""
        return self._by_request_id.get(request.query.get("requestId"))

    def start(self, request, place, type, target, finish):
        name = f"operation-{time.time_ns() // 10**6}-{uuid.uuid4()}"
        failure = self._failures.pop(0) if self._failures else None
        operation = Operation(name, place, type, target, time.monotonic() + self.seconds, finish, failure)
        self._all[place, name] = operation
        self._running.append(operation)
        if "requestId" in request.query:
            self._by_request_id[request.query["requestId"]] = operation
        return operation

    def find(self, place, name):
        return self._all.get((place, name))

    def settle(self):
        if self._held:
            return
        now = time.monotonic()
        for operation in [operation for operation in self._running if operation.due <= now]:
            self._running.remove(operation)
            operation.done = True
            operation.finish(operation.failure is None)

    def wait(self, operation):
        end = time.monotonic() + self.wait_seconds
        while not operation.done and time.monotonic() < end:
            self._changed.wait((end if self._held else min(end, operation.due)) - time.monotonic())
            self.settle()
