"""Consistent reads of large kinds, at a cost that grows with the changes and not with the number of objects.

Three facts of the Kubernetes API make this equal to a list:

1. A list of one object is consistent, and states the current resource version and the number of objects.
2. A watch from an exact version delivers every later change in order, or fails.
3. Versions of one kind are ordered as integers, and a bookmark says that all earlier changes were sent.

So an earlier copy of the objects, plus the changes up to the current version, is what a list would return.
Wherever that cannot be shown in time, the objects are listed.
"""

import contextlib
import threading
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Unpack, cast

import structlog

from mcm.errors import Failure
from mcm.kube.api import CheapReads, Client, Expired, Listing, ListOptions, Resource, T, decode
from mcm.kube.watches.cache import key_of
from mcm.kube.watches.informers import Watches
from mcm.runtime.clock import Clock

_WAIT = 10.0
"""Seconds to wait for the proof. An old etcd reports its progress to the server only every few seconds."""
_WATCH_SECONDS = 3
"""The server sends a bookmark about two seconds before it ends a watch."""
_MAX_WATCHES = 8
_WAIT_FOR_WATCH = 60.0
_COPY_LIFE = 900.0
_RETRY_AFTER = 600.0


@dataclass(frozen=True, slots=True)
class _Copy:
    listing: Listing[Any]
    namespace: str
    taken_at: float = 0


class CatchingUpReader:
    """A Reader for Machines and Nodes. Other kinds, and small lists, go straight to the client."""

    def __init__(self, client: Client, clock: Clock, large: int) -> None:
        """`large` is the number of objects from which catching up is cheaper than listing."""
        self._client, self._clock, self._large = client, clock, large
        self.watches: Watches | None = None
        """If set, their caches serve as the earlier copy."""
        self._lock = threading.Lock()
        self._copies: dict[tuple[Resource, type[Any], str], _Copy] = {}
        self._no_retry_before: dict[tuple[Resource, str], float] = {}

    def find(self, group: str, kind: str) -> Resource | None:
        return self._client.find(group, kind)

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        return self._client.get(resource, into, name, namespace)

    def list(
        self, resource: Resource, into: type[T], namespace: str = "", **options: Unpack[ListOptions]
    ) -> Listing[T]:
        can_be_large = resource.kind.endswith(("Machine", "Node"))
        if any(options.values()) or not can_be_large or not isinstance(self._client, CheapReads):
            return self._client.list(resource, into, namespace, **options)
        self._wait_for_watch(resource, into, namespace)
        slot = (resource, into, namespace)
        with self._lock:
            last_read = self._copies.pop(slot, None)  # it is put back only after a read that succeeds
        watched = self._watched(resource, into, namespace)
        # A watch of just one namespace is the last choice for a read of all.
        earlier = watched if watched and (watched.namespace == namespace or not last_read) else last_read
        listing = earlier and self._try_catching_up(self._client, resource, into, namespace, earlier)
        if listing and earlier is watched:  # the watch stays up to date, so no copy is needed
            return listing
        del last_read, watched, earlier  # or two copies would be in memory during the list
        listing = listing or self._client.list(resource, into, namespace)
        if len(listing.items) >= self._large:
            with self._lock:
                self._copies[slot] = _Copy(listing, namespace, self._clock.monotonic())
        return listing

    def drop_copies(self) -> None:
        """Free the copies that no read has needed lately."""
        oldest = self._clock.monotonic() - _COPY_LIFE
        with self._lock:
            self._copies = {slot: each for slot, each in self._copies.items() if each.taken_at > oldest}

    def _wait_for_watch(self, resource: Resource, into: type[Any], namespace: str) -> None:
        """Let a watch finish listing the same objects. Listing beside it would double the load and memory."""
        watches, deadline = self.watches, self._clock.monotonic() + _WAIT_FOR_WATCH
        if watches and namespace in ("", watches.namespace):
            while watches.is_listing(resource, into) and self._clock.monotonic() < deadline:
                self._clock.sleep(0.05)

    def _watched(self, resource: Resource, into: type[Any], namespace: str) -> _Copy | None:
        if self.watches:
            for where in dict.fromkeys((namespace, namespace or self.watches.namespace)):
                listing = self.watches.cached(resource, into, where)
                if listing and len(listing.items) >= self._large:
                    return _Copy(listing, where)
        return None

    def _try_catching_up(
        self, server: CheapReads, resource: Resource, into: type[T], namespace: str, earlier: _Copy
    ) -> Listing[T] | None:
        if self._clock.monotonic() < self._no_retry_before.get((resource, namespace), 0):
            return None
        size = server.size(resource, namespace)
        if size is None or not (size.version.isdecimal() and earlier.listing.resource_version.isdecimal()):
            return None
        if int(earlier.listing.resource_version) > int(size.version):
            return None  # the server's storage has been restored to an earlier state
        if earlier.namespace != namespace and size.count > 1.1 * len(earlier.listing.items):
            return None  # the other namespaces have objects too
        try:
            items = self._apply_changes(resource, into, earlier, int(size.version))
        except Expired:
            return None
        except Failure as failure:
            self._no_retry_before[resource, namespace] = self._clock.monotonic() + _RETRY_AFTER
            structlog.get_logger().warning("listing instead of catching up", cause=str(failure))
            return None
        # This also shows that a copy of one namespace lacks nothing of the others.
        return Listing(items, size.version) if len(items) == size.count else None

    def _apply_changes(self, resource: Resource, into: type[T], earlier: _Copy, goal: int) -> tuple[T, ...]:
        """Return the objects as they were at the version `goal`. Raises Failure."""
        changed: dict[tuple[str, str], Any] = {}  # None for one that was deleted
        reached, deadline = int(earlier.listing.resource_version), self._clock.monotonic() + _WAIT
        for _ in range(_MAX_WATCHES):
            if reached >= goal or self._clock.monotonic() > deadline:
                break
            changes = self._client.watch(resource, earlier.namespace, str(reached), _WATCH_SECONDS)
            with contextlib.closing(cast("Generator[Any, None, None]", changes)):
                for change in changes:
                    if not change.resource_version.isdecimal():
                        raise Failure(resource.qualified, "the watch sent a version that is not a number")
                    reached = int(change.resource_version)
                    if change.type != "BOOKMARK" and reached <= goal:
                        new: Any = decode(change.body, into, resource)
                        changed[key_of(new)] = None if change.type == "DELETED" else new
                    if reached >= goal or change.type == "BOOKMARK":  # a new watch gets the next one sooner
                        break
        if reached < goal:
            raise Failure(resource.qualified, f"no bookmark confirmed version {goal} within {_WAIT:.0f}s")
        if not changed:
            return tuple(earlier.listing.items)
        objects = {key_of(each): each for each in earlier.listing.items} | changed
        return tuple(each for each in objects.values() if each is not None)
