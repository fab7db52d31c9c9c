"""Calls AWS in one region with one identity, and turns every failure into a DriverError."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from botocore import xform_name

from mcm.driver import PermissionDeniedError, paginate
from mcm_aws import sdk
from mcm_aws.credentials import Credentials
from mcm_aws.failures import translate_errors, with_retries

T = TypeVar("T")


class Connection:
    """Thread-safe. It lasts for one driver call, so that an idle driver holds no socket."""

    def __init__(self, region: str, credentials: Credentials) -> None:
        self.region = region
        self._credentials = credentials
        self._session: sdk.Session | None = None
        self._clients: dict[tuple[str, bool], Any] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._session:
            self._session.close()

    @contextmanager
    def calling(self, service: str, description: str, *, unparsed: bool = False) -> Iterator[Any]:
        """Yield a client. Errors in the block are translated, and name the call by its `description`.

        The replies of an `unparsed` client hold only "Body", the XML as it came.
        """
        try:
            with translate_errors(description):
                yield self._client(service, unparsed)
        except PermissionDeniedError:
            self._credentials.forget()
            raise

    def list_ec2(
        self, action: str, arguments: Mapping[str, Any], parse: Callable[[bytes], tuple[list[T], str]]
    ) -> Iterator[T]:
        """Yield the items of all pages of an EC2 listing. `parse` gives a page's items and next token."""

        def fetch(token: str) -> tuple[list[T], str]:
            with self.calling("ec2", f"ec2:{action}", unparsed=True) as client:
                page = {"NextToken": token} if token else {}
                return parse(getattr(client, xform_name(action))(**arguments, **page).pop("Body", b""))

        return paginate(lambda token: with_retries(lambda: fetch(token)))

    def _client(self, service: str, unparsed: bool) -> Any:
        with self._lock:
            if (service, unparsed) not in self._clients:
                keys = self._credentials.keys()
                self._session = self._session or sdk.Session(self.region, self._credentials.profile)
                client = self._clients[service, unparsed] = self._session.client(service, keys)
                if unparsed:
                    client.meta.events.register("before-parse", _return_body)
            return self._clients[service, unparsed]


def _return_body(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Pass a successful reply's body on to the caller, and give botocore an empty one to parse."""
    if response_dict["status_code"] == 200:
        customized_response_dict["Body"] = response_dict["body"]
        response_dict["body"] = b"<Response/>"
