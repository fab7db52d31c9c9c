"""Reads and changes one resource. One that is addressed by its numeric ID cannot be a later namesake."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from mcm.driver import RefusedError
from mcm_gcp.compute import names, operations
from mcm_gcp.compute.documents import Document, Labelled
from mcm_gcp.errors import Call, NotFoundError, StaleFingerprintError
from mcm_gcp.transport import API

D = TypeVar("D", bound=Document)
L = TypeVar("L", bound=Labelled)

_LABEL_ATTEMPTS = 3
_HTTP_METHODS = (("create", "POST"), ("update", "PUT"), ("patch", "PATCH"), ("delete", "DELETE"))


class GoneError(RefusedError):
    """Compute Engine says that this very resource no longer exists."""


class Client(Generic[D]):
    """Every method but `find` and `delete` raises GoneError if the resource no longer exists."""

    def __init__(self, api: API, link: names.Link, shape: type[D], noun: str, numeric_id: str = "") -> None:
        self.api, self.link, self.subject = api, link, f"{noun} {link.name}"
        self._shape, self._id = shape, numeric_id
        self._path = f"{link.parent}/{numeric_id or link.name}"

    def read(self) -> D:
        with self._calling("read", "get") as call:
            document = self.api.request(call, "GET", self._path, self._shape)
        if document.id != self._id if self._id else document.name != self.link.name:
            raise call.untrusted(f"the reply is not {self.subject}")
        with call.validating():
            document.validate()
        return document

    def find(self) -> D | None:
        with suppress(GoneError):
            return self.read()
        return None

    def change(
        self,
        verb: str,
        method: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        *,
        or_until: Callable[[], bool] | None = None,
    ) -> None:
        """Call a method, named as in IAM, and wait for its operation. `verb` is for messages."""
        http_method, path = "POST", f"{self._path}/{method}"
        if standard := dict(_HTTP_METHODS).get(method):
            http_method, path = standard, self.link.parent if method == "create" else self._path
        slow = (self.link.collection, method) == ("instances", "delete")
        seconds = operations.DEADLINE if slow else operations.SHORT_DEADLINE
        query = {**(query or {}), "requestId": str(uuid.uuid4())}  # It makes a repeat harmless.
        with self._calling(verb, method) as call:
            operation = self.api.request(call, http_method, path, operations.Operation, query, body=body)
            operations.wait_until_done(self.api, operation, call, self.link.place, seconds, or_until)

    def delete(self) -> None:
        with suppress(GoneError):
            self.change("delete", "delete")

    def set_label(self: Client[L], document: L, key: str, value: str | None) -> None:
        """Set a label, or remove it if `value` is None. A fingerprint protects the other labels."""
        for attempt in range(1, _LABEL_ATTEMPTS + 1):
            labels = {name: text for name, text in document.labels.items() if name != key}
            if value is not None:
                labels[key] = value
            body: dict[str, Any] = {"labels": labels, "labelFingerprint": document.label_fingerprint}
            try:
                self.change("set the labels of", "setLabels", body=body)
                return
            except StaleFingerprintError:
                if attempt == _LABEL_ATTEMPTS:
                    raise
            document = self.read()

    @contextmanager
    def _calling(self, verb: str, method: str) -> Iterator[Call]:
        try:
            yield Call(f"{verb} {self.subject}", names.permission(self.link.parent, method))
        except NotFoundError as error:
            if error.concerns(self.link.collection):
                raise GoneError(f"{self.subject} no longer exists; nothing can be done") from None
            raise
