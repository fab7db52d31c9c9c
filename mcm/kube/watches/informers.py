"""One watch for each kind on an API server, shared by everything that needs it.

The kubernetes package's informer has no paging, synced signal or backoff, and its watch fails on a 410.
"""

import contextlib
import random
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec
import structlog

from mcm.errors import Failure, Problem
from mcm.kube.api import (
    Change,
    Client,
    Expired,
    Forbidden,
    Listing,
    Named,
    Resource,
    Throttled,
    Undecodable,
    Unreachable,
    decode,
)
from mcm.kube.watches.cache import Cache, Key, T, View, key_of
from mcm.runtime.ratelimit import backoff
from mcm.runtime.tasks import Loop, Tasks

ALL_NAMESPACES = "*"
_LONGEST_BACKOFF = 30.0
_Caches = dict[type[Any], Cache[Any]]


class Watches:
    """The watches on one API server. With `namespace`, a watch covers only what its subscribers ask for."""

    def __init__(self, client: Client, tasks: Tasks, namespace: str = "") -> None:
        self._client, self._tasks, self.namespace = client, tasks, namespace
        self._lock = threading.Lock()
        self._kinds: dict[tuple[Resource, str], _WatchedKind] = {}

    def subscribe(
        self,
        tasks: Tasks,
        resource: Resource,
        into: type[T],
        on_change: Callable[[T | None, T | None], object],
        namespace: str = "",
    ) -> View[T]:
        """Call `on_change(old, new)` for each change until `tasks` stop, and return a view of the objects.

        `old` is None for a new object, and `new` for a deleted one. Existing objects are announced as
        new, possibly before this method returns. `on_change` must not block, as subscribers take turns.
        `namespace` is one namespace, ALL_NAMESPACES, or empty for the namespace of these watches, if any.
        """
        namespace = namespace or self.namespace
        if namespace == ALL_NAMESPACES or not resource.namespaced:
            namespace = ""
        watched = namespace if self.namespace else ""
        with self._lock:
            if (resource, watched) not in self._kinds:
                self._kinds[resource, watched] = _WatchedKind(self._client, self._tasks, resource, watched)
            kind = self._kinds[resource, watched]
        view = kind.add(into, namespace, on_change)
        tasks.on_stop(partial(kind.remove, into, view))
        return view

    def cached(self, resource: Resource, into: type[Any], namespace: str = "") -> Listing[Any] | None:
        """The cached objects of a namespace, or of all, with their version. They can lag.

        None if nobody watches them as this type, they have not been listed yet, or one cannot be decoded.
        """
        with self._lock:
            kinds = [self._kinds.get((resource, watched)) for watched in (namespace, "")]
        for kind in filter(None, kinds):
            if (cache := kind.caches.get(into)) and cache.filled:
                with kind.announcing:
                    return (
                        None if cache.problems(namespace) else Listing(cache.items(namespace), cache.version)
                    )
        return None

    def cached_object(self, group: str, kind: str, into: type[T], name: str, namespace: str = "") -> T | None:
        """One cached object, whichever version is watched. It can lag, and is None if no cache has it."""
        caches = (each.caches.get(into) for each in self._watching(group, kind))
        return next((found for cache in caches if cache and (found := cache.get((namespace, name)))), None)

    def is_listing(self, resource: Resource, into: type[Any]) -> bool:
        """Whether the first list for a cache of this type is under way, in the namespace of these watches."""
        with self._lock:
            kind = self._kinds.get((resource, self.namespace))
        if kind is None or (cache := kind.caches.get(into)) is None:
            return False
        return not cache.filled and kind.watch is not None and kind.watch.listing

    def has_listed(self, group: str, kind: str) -> bool:
        return any(each.is_synced() for each in self._watching(group, kind))

    def _watching(self, group: str, kind: str) -> list["_WatchedKind"]:
        with self._lock:
            return [each for (it, _), each in self._kinds.items() if (it.group, it.kind) == (group, kind)]


class _WatchedKind:
    """The subscribers of one kind, with a cache for each type that they decode it into."""

    def __init__(self, client: Client, tasks: Tasks, resource: Resource, namespace: str) -> None:
        self.client, self.resource, self.namespace = client, resource, namespace
        self._tasks = tasks
        self._watch_tasks: Tasks | None = None
        self.watch: _Watch | None = None
        self._lock = threading.Lock()
        self.announcing = threading.RLock()
        """Held while the caches change and subscribers are told, so that events stay in order."""
        self.caches: _Caches = {}
        """Replaced and never changed, so that it can be read without a lock."""

    def is_synced(self) -> bool:
        return bool(self.caches) and all(cache.filled for cache in self.caches.values())

    def add(
        self, into: type[T], namespace: str, on_change: Callable[[T | None, T | None], object]
    ) -> View[T]:
        with self.announcing:
            with self._lock:
                if into not in self.caches:
                    self._restart_watch()
                    self.caches = {**self.caches, into: Cache()}
                cache: Cache[T] = self.caches[into]
                view = View(cache, namespace, on_change)
                cache.add_view(view)
            if cache.filled:
                for item in view.items():
                    view.announce(None, item)
                view.synced.set()
        return view

    def remove(self, into: type[T], view: View[T]) -> None:
        with self._lock:
            if not self.caches[into].remove_view(view):
                self.caches = {each: cache for each, cache in self.caches.items() if each is not into}
            if not self.caches and self._watch_tasks:
                self._watch_tasks.stop()

    def _restart_watch(self) -> None:
        """Begin again with a list. A new type needs one, because raw objects are not stored."""
        tasks = self._tasks.child()
        watch = _Watch(self, tasks.stopping)
        tasks.start(watch.loop, join=False)
        if self._watch_tasks:
            self._watch_tasks.stop()
        self.watch, self._watch_tasks = watch, tasks


class _Watch:
    """Lists a kind and follows its changes. Once stopped, it ends at the next event or time-out."""

    def __init__(self, kind: _WatchedKind, stopping: threading.Event) -> None:
        self._kind, self._resource, self._stopping = kind, kind.resource, stopping
        self._version, self._failures = "", 0
        self.listing = False
        self.loop = Loop(f"watch {kind.resource.qualified}", self._step, _LONGEST_BACKOFF, timed=False)

    def _step(self) -> None:
        try:
            self._version = self._version or self._list()
            # The wait avoids spinning when a proxy ends each watch at once.
            self.loop.wake(0 if self._follow() else 1)
        except Failure as failure:
            self._failures += 1
            # After an outage the server may have been restored to an earlier version.
            # But if RBAC only lacks `watch`, listing again and again would just load the server.
            if type(failure) is not Forbidden and (
                not isinstance(failure, Unreachable) or self._failures > 1
            ):
                self._version = ""
            if not isinstance(failure, Expired) and not self._stopping.is_set():
                structlog.get_logger().warning("watch failed", error=str(failure))
            asked = failure.retry_after if isinstance(failure, Throttled) else 0
            self.loop.wake(max(asked, backoff(self._failures, 0.2, _LONGEST_BACKOFF)))
        except Exception:
            self._version = ""  # the same event would fail again
            raise

    def _list(self) -> str:
        with self._kind.announcing:  # waits for the subscriber that started this watch
            caches = self._kind.caches
        self.listing = True
        try:
            version, listed = self._read(list(caches))
            with self._kind.announcing:
                for into, cache in caches.items():
                    if not self._stopping.is_set():
                        _report(cache.replace(listed.pop(into)))
                        cache.version = version
        finally:
            self.listing = False
        return version

    def _read(self, types: list[type[Any]]) -> tuple[str, dict[type[Any], dict[Key, Any]]]:
        client, namespace = self._kind.client, self._kind.namespace
        if len(types) == 1:  # decoding page by page takes far less memory than holding all raw objects
            with contextlib.suppress(Undecodable):
                listing = client.list(self._resource, types[0], namespace)
                return listing.resource_version, {types[0]: {key_of(item): item for item in listing.items}}
        raw = client.list(self._resource, msgspec.Raw, namespace)
        listed = {into: dict(self._decode(body, into) for body in raw.items) for into in types}
        return raw.resource_version, listed

    def _follow(self) -> bool:
        """Apply the events of one watch call, and return whether there were any."""
        if self._stopping.is_set():
            return False
        seconds, any_event = random.randint(60, 120), False  # spreads the reconnections
        for change in self._kind.client.watch(self._resource, self._kind.namespace, self._version, seconds):
            with self._kind.announcing:
                if self._stopping.is_set():
                    break
                if change.type != "BOOKMARK":
                    self._apply(change)
                for cache in self._kind.caches.values():
                    cache.version = change.resource_version
            self._version, self._failures, any_event = change.resource_version, 0, True
        return any_event

    def _apply(self, change: Change) -> None:
        for into, cache in self._kind.caches.items():
            key, value = self._decode(change.body, into)
            _report(cache.update({key: None if change.type == "DELETED" else value}))

    def _decode(self, body: bytes | msgspec.Raw, into: type[T]) -> tuple[Key, T | Problem]:
        try:
            item = decode(body, into, self._resource)
        except Undecodable as failure:
            return key_of(decode(body, Named, self._resource)), failure.problem
        return key_of(item), item


def _report(problems: Iterable[Problem]) -> None:
    for problem in problems:
        structlog.get_logger().warning("watched object ignored", error=str(problem))
