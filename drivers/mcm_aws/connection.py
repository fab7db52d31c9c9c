"""Calls AWS in one region with one identity, and turns every failure into a DriverError."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from botocore import xform_name

from mcm.driver import PermissionDeniedError, paginate
from mcm_aws import sdk
from mcm_aws.credentials import Credentials
from mcm_aws.errors import UnreadableReplyError
from mcm_aws.failures import translate_errors, with_retries
from mcm_aws.identities import Keys
from mcm_aws.replies import replace_forbidden_characters, require_success

T = TypeVar("T")


class Connection:
    """Thread-safe. Use it in a `with` block: its sockets close whenever the last such block ends."""

    def __init__(self, region: str, credentials: Credentials, *, renew_when_denied: bool = True) -> None:
        self._region = region
        self._credentials = credentials
        self._renew_when_denied = renew_when_denied
        self._session: sdk.Session | None = None
        self._keys: Keys | None = None
        self._clients: dict[tuple[str, bool], Any] = {}
        self._users = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        with self._lock:
            self._users += 1
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._users -= 1
            if self._session and not self._users:
                self._session.close()

    @contextmanager
    def translating(self, call: str) -> Iterator[None]:
        """Raise any failure in the block as a DriverError that names `call`."""
        try:
            with translate_errors(call):
                yield
        except PermissionDeniedError:
            if self._renew_when_denied:
                self._credentials.forget()
            raise

    @contextmanager
    def calling(self, service: str, call: str, *, unparsed: bool = False) -> Iterator[Any]:
        """`translating`, with a client. The replies of an `unparsed` one hold only "Body", the raw XML."""
        with self.translating(call):
            yield self._client(service, unparsed)

    def list_ec2(
        self,
        action: str,
        arguments: Mapping[str, Any],
        parse: Callable[[bytes], tuple[list[T], str]],
        *,
        retry: bool = True,
    ) -> Iterator[T]:
        """Yield the items of all pages of an EC2 listing. `parse` gives a page's items and next token."""

        def fetch(token: str) -> tuple[list[T], str]:
            with self.calling("ec2", f"ec2:{action}", unparsed=True) as client:
                page = {"NextToken": token} if token else {}
                return parse(getattr(client, xform_name(action))(**arguments, **page).pop("Body", b""))

        return _all_pages(fetch, retry)

    def list_parsed(
        self, service: str, action: str, list_name: str, *, retry: bool = True, **arguments: object
    ) -> Iterator[Any]:
        """Yield the items of all pages as botocore parses them, which suits short lists."""
        sent, received = ("Marker", "NextMarker") if service.startswith("elb") else ("NextToken", "NextToken")

        def fetch(token: str) -> tuple[list[Any], str]:
            with self.calling(service, _permission(service, action)) as client:
                reply = getattr(client, xform_name(action))(**arguments, **({sent: token} if token else {}))
                if list_name not in reply:  # botocore makes an empty reply of what it does not know.
                    raise UnreadableReplyError("it is not the list that was asked for")
                return reply[list_name], reply.get(received, "")

        return _all_pages(fetch, retry)

    def change(self, action: str, subject: str, *, service: str = "ec2", **arguments: object) -> None:
        """Make a call whose reply has no content, once.

        botocore would take any XML from EC2 for a success, a proxy's login page included, so this checks it.
        """
        is_ec2 = service == "ec2"
        with self.calling(service, f"{_permission(service, action)} on {subject}", unparsed=is_ec2) as client:
            reply = getattr(client, xform_name(action))(**arguments)
            if is_ec2:
                require_success(reply.get("Body", b""), action)

    def _client(self, service: str, unparsed: bool) -> Any:
        with self._lock:
            if (keys := self._credentials.keys()) != self._keys:
                self._keys, self._clients = keys, {}
            if (service, unparsed) not in self._clients:
                self._session = self._session or sdk.Session(self._region, self._credentials.profile)
                client = self._clients[service, unparsed] = self._session.client(service, keys)
                client.meta.events.register("before-parse", _return_body if unparsed else _repair_body)
            return self._clients[service, unparsed]


def _all_pages(fetch: Callable[[str], tuple[Iterable[T], str]], retry: bool) -> Iterator[T]:
    return paginate((lambda token: with_retries(lambda: fetch(token))) if retry else fetch)


def _permission(service: str, action: str) -> str:
    """The action as an IAM policy names it."""
    return f"{'elasticloadbalancing' if service.startswith('elb') else service}:{action}"


def _repair_body(response_dict: dict[str, Any], **_: object) -> None:
    response_dict["body"] = replace_forbidden_characters(response_dict["body"])


def _return_body(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    """Pass a successful reply's body on to the caller, and give botocore an empty one to parse."""
    if response_dict["status_code"] == 200:
        customized_response_dict["Body"] = response_dict["body"]
        response_dict["body"] = b"<Response/>"
