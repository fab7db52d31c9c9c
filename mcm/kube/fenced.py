"""The client that controllers get: it writes only while we lead, and never in a dry run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Unpack

import structlog

from mcm.kube.api import ApiError, Change, Client, Listing, ListOptions, Resource, T
from mcm.kube.resources import EVENTS
from mcm.kube.transport import before_sending


class FencedClient:
    def __init__(self, client: Client, refusal: Callable[[], str], *, dry_run: bool) -> None:
        self._client, self._refusal, self._dry_run = client, refusal, dry_run

    def ping(self) -> None:
        self._client.ping()

    def find(self, group: str, kind: str) -> Resource | None:
        return self._client.find(group, kind)

    def list(
        self, resource: Resource, into: type[T], namespace: str = "", **options: Unpack[ListOptions]
    ) -> Listing[T]:
        return self._client.list(resource, into, namespace, **options)

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        return self._client.get(resource, into, name, namespace)

    def watch(self, resource: Resource, namespace: str, since: str, seconds: int) -> Iterator[Change]:
        return self._client.watch(resource, namespace, since, seconds)

    def create(self, resource: Resource, body: Mapping[str, Any], namespace: str = "") -> dict[str, Any]:
        name = body["metadata"].get("name", "")
        if self._is_real("create", resource, name, namespace):
            with self._fence(resource, name, namespace):
                return self._client.create(resource, body, namespace)
        return dict(body)

    def patch(
        self,
        resource: Resource,
        name: str,
        patch: Mapping[str, Any],
        namespace: str = "",
        *,
        version: str = "",
        status: bool = False,
    ) -> dict[str, Any]:
        if self._is_real("patch", resource, name, namespace):
            with self._fence(resource, name, namespace):
                return self._client.patch(resource, name, patch, namespace, version=version, status=status)
        return self._client.get(resource, dict[str, Any], name, namespace)

    def delete(self, resource: Resource, name: str, namespace: str = "", *, version: str = "") -> None:
        if self._is_real("delete", resource, name, namespace):
            with self._fence(resource, name, namespace):
                self._client.delete(resource, name, namespace, version=version)

    def _is_real(self, verb: str, resource: Resource, name: str, namespace: str) -> bool:
        """Whether the write is to be made. A dry run logs it instead."""
        if self._dry_run and resource != EVENTS:
            structlog.get_logger().info(f"dry run: would {verb}", object=resource.describe(name, namespace))
        return not self._dry_run

    @contextmanager
    def _fence(self, resource: Resource, name: str, namespace: str) -> Iterator[None]:
        """Check the lease now, and again after each wait for the rate limit or a Retry-After."""

        def check() -> None:
            own_reads = before_sending.set(lambda: None)  # `refusal` may make a request of its own
            try:
                refusal = self._refusal()
            finally:
                before_sending.reset(own_reads)
            if refusal:
                raise ApiError(resource.describe(name, namespace), f"was not written: {refusal}")

        check()
        token = before_sending.set(check)
        try:
            yield
        finally:
            before_sending.reset(token)
