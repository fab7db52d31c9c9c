"""A watched, read-only cache of one kind.

The kubernetes package's informer has no paging, synced signal or backoff, and its watch fails on a 410.
"""

import random
import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import structlog

from mcm.errors import Failure
from mcm.immutable import read_only
from mcm.kube.api import Client, Expired, Identity, Resource, Unreachable, decode
from mcm.runtime.ratelimit import backoff


class _HasIdentity(Protocol):
    @property
    def metadata(self) -> Identity: ...


T = TypeVar("T", bound=_HasIdentity)


class Informer(Generic[T]):
    """Calls `on_change(old, new)` from its own thread; `old` is None for a new object, `new` for a gone one.

    It can lag, so what it says may start work but never justify a deletion.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        into: type[T],
        namespace: str = "",
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
    ) -> None:
        self._client, self._resource, self._into, self._namespace = client, resource, into, namespace
        self._on_change = on_change
        self._objects: dict[tuple[str, str], T] = {}
        self._lock = threading.Lock()
        self.synced = threading.Event()
        """Set after the first list has been stored and its changes have been announced."""

    def get(self, name: str, namespace: str = "") -> T | None:
        with self._lock:
            return self._objects.get((namespace, name))

    def items(self) -> tuple[T, ...]:
        with self._lock:
            return tuple(self._objects.values())

    def run(self, stopping: threading.Event) -> None:
        """Blocks in the watch, so it returns only at the first change or time-out after `stopping`."""
        version, failures = "", 0
        while not stopping.is_set():
            try:
                version = version or self._list()
                seen = False
                for change in self._client.watch(
                    self._resource, self._namespace, version, random.randint(60, 120)
                ):
                    if stopping.is_set():
                        return
                    if change.type != "BOOKMARK":
                        item = read_only(decode(change.body, self._into, self._resource))
                        self._store(_key(item), None if change.type == "DELETED" else item)
                    version, failures, seen = change.resource_version, 0, True
                if not seen:  # a proxy that ends each watch at once must not make us spin
                    stopping.wait(1)
            except Failure as failure:
                failures += 1
                # After an outage the server may have been restored to an earlier version.
                if not isinstance(failure, Unreachable) or failures > 1:
                    version = ""
                if not isinstance(failure, Expired) and not stopping.is_set():
                    structlog.get_logger().warning("watch failed", error=str(failure))
                stopping.wait(backoff(failures, 0.2, 30))

    def _list(self) -> str:
        listing = self._client.list(self._resource, self._into, self._namespace)
        fresh = {_key(item): read_only(item) for item in listing.items}
        with self._lock:
            before, self._objects = self._objects, fresh
        for key in before.keys() | fresh.keys():
            if before.get(key) != fresh.get(key):
                self._on_change(before.get(key), fresh.get(key))
        self.synced.set()
        return listing.resource_version

    def _store(self, key: tuple[str, str], item: T | None) -> None:
        with self._lock:
            old = self._objects.pop(key, None)
            if item is not None:
                self._objects[key] = item
        if old != item:
            self._on_change(old, item)


def _key(item: _HasIdentity) -> tuple[str, str]:
    return item.metadata.namespace, item.metadata.name
