"""Calls AWS in one region with one identity, and turns every failure into a DriverError.

botocore is imported only here and at the first call, so that only a cluster on AWS pays for it.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from mcm.driver import ConfigurationError, PermissionDeniedError
from mcm_aws.errors import translate_errors
from mcm_aws.identities import Keys
from mcm_aws.parsing.replies import replace_forbidden_characters, require_success

if TYPE_CHECKING:
    from mcm_aws.sdk import Settings

T = TypeVar("T")


def check_region(value: object, source: str) -> str:
    """Return the region, which becomes part of a host name, or raise an error that names its source."""
    if isinstance(value, str) and re.fullmatch(r"[a-z]{2,8}(-[a-z]{1,16}){1,3}-[0-9]{1,2}", value):
        return value
    problem = f"{value!r:.60} is not an AWS region" if value else "is missing"
    raise ConfigurationError(f"{source} {problem}; set it to one such as eu-west-1")


def load_settings(profile: str = "") -> Settings:
    from mcm_aws.sdk import Settings

    with translate_errors(f"loading the profile {profile}" if profile else "loading the AWS configuration"):
        return Settings(profile)


class Connection:
    """Thread-safe. Use it in a `with` block: its sockets close whenever the last such block ends.

    A `call` is a service and an action, as in `elbv2:DescribeTags`. Errors name it and its `subject`.
    """

    def __init__(
        self,
        region: str,
        settings: Settings,
        keys: Callable[[], Keys | None],
        on_denied: Callable[[], None] = lambda: None,
    ) -> None:
        from mcm_aws.transport import Transport

        self.region = region
        self._settings, self._keys, self._on_denied = settings, keys, on_denied
        self._transport = Transport(settings.ca_bundle)
        self._users = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        with self._lock:
            self._users += 1
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._transport.close()

    def read(self, call: str, subject: str, read: Callable[[Any], T], **arguments: object) -> T:
        """What `read` makes of the reply, as botocore parses it."""
        from mcm_aws.sdk import parse

        with self._sending(call, subject, arguments) as response:
            service, action = call.split(":")
            return read(parse(service, action, response, replace_forbidden_characters(response.content)))

    def read_xml(self, call: str, subject: str, read: Callable[[bytes], T], **arguments: object) -> T:
        with self._sending(call, subject, arguments) as response:
            return read(response.content)

    def change(self, call: str, subject: str, **arguments: object) -> None:
        """Make a call once. botocore would take any XML for a success, a proxy's login page included."""
        with self._sending(call, subject, arguments) as response:
            require_success(response.content, call.partition(":")[2])

    @contextmanager
    def _sending(self, call: str, subject: str, arguments: dict[str, object]) -> Iterator[Any]:
        from mcm_aws.sdk import raise_for_status

        service, action = call.split(":")
        permission = f"elasticloadbalancing:{action}" if service.startswith("elb") else call
        try:
            with translate_errors(f"{permission} on {subject}" if subject else permission):
                request = self._settings.build_request(service, action, arguments, self.region, self._keys())
                response = self._transport.send(request)
                raise_for_status(service, action, response)
                yield response
        except PermissionDeniedError:
            self._on_denied()
            raise
