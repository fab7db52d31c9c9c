"""The watched objects of one kind, decoded into one type, and each subscriber's view of them."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from mcm.errors import Problem
from mcm.immutable import read_only
from mcm.kube.api import Identity
from mcm.runtime.logs import log_failure


class HasIdentity(Protocol):
    @property
    def metadata(self) -> Identity: ...


T = TypeVar("T", bound=HasIdentity)
Key = tuple[str, str]
"""An object's namespace and name."""


def key_of(item: HasIdentity) -> Key:
    return item.metadata.namespace, item.metadata.name


class View(Generic[T]):
    """What one subscriber sees. It can lag, so it may start work but never justify a deletion."""

    def __init__(
        self, cache: "Cache[T]", namespace: str, on_change: Callable[[T | None, T | None], object]
    ) -> None:
        self._cache, self.namespace, self._on_change = cache, namespace, on_change
        self.synced = threading.Event()
        """Set once the first list has been stored and announced to this subscriber."""

    def get(self, name: str, namespace: str = "") -> T | None:
        return self._cache.get((namespace, name)) if self.namespace in ("", namespace) else None

    def items(self) -> tuple[T, ...]:
        return self._cache.items(self.namespace)

    def undecodable(self) -> tuple[Problem, ...]:
        """The objects that are missing or out of date here, because they cannot be decoded."""
        return self._cache.problems(self.namespace)

    def announce(self, old: T | None, new: T | None) -> None:
        try:
            self._on_change(old, new)
        except Exception as error:  # the other subscribers must still get the event
            log_failure("watch event not handled", error)


class Cache(Generic[T]):
    """Holds immutable objects. The caller makes sure that only one thread at a time changes them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._objects: dict[str, dict[str, T]] = {}
        self._problems: dict[Key, Problem] = {}
        self._views: dict[str, tuple[View[T], ...]] = {}
        self.filled = False
        self.version = ""
        """The resource version up to which all changes have been stored."""

    def get(self, key: Key) -> T | None:
        with self._lock:
            return self._objects.get(key[0], {}).get(key[1])

    def items(self, namespace: str) -> tuple[T, ...]:
        with self._lock:
            groups = [self._objects.get(namespace, {})] if namespace else self._objects.values()
            return tuple(item for group in groups for item in group.values())

    def problems(self, namespace: str) -> tuple[Problem, ...]:
        with self._lock:
            return tuple(problem for key, problem in self._problems.items() if namespace in ("", key[0]))

    def add_view(self, view: View[T]) -> None:
        with self._lock:
            self._views[view.namespace] = (*self._views.get(view.namespace, ()), view)

    def remove_view(self, view: View[T]) -> bool:
        """Return whether any view is left."""
        with self._lock:
            if others := tuple(each for each in self._views.pop(view.namespace) if each is not view):
                self._views[view.namespace] = others
            return bool(self._views)

    def replace(self, listed: dict[Key, T | Problem]) -> list[Problem]:
        """Store a whole list and announce the differences. Return the problems that are new."""
        gone = [key for key in (*map(key_of, self.items("")), *self._problems) if key not in listed]
        problems = self.update(dict.fromkeys(gone) | listed)
        self.filled = True
        with self._lock:
            views = [view for group in self._views.values() for view in group]
        for view in views:
            view.synced.set()
        return problems

    def update(self, changes: dict[Key, T | Problem | None]) -> list[Problem]:
        """Store all changes, then announce them. None deletes an object. Return the problems that are new.

        An object that cannot be decoded retains its last value, so that it is not mistaken for deleted.
        """
        problems, events = [], []
        for key, value in changes.items():
            with self._lock:
                if isinstance(value, Problem):
                    if self._problems.get(key) != value:
                        problems.append(value)
                    self._problems[key] = value
                    continue
                self._problems.pop(key, None)
            new = None if value is None else read_only(value)
            if (old := self.get(key)) != new:
                events.append((key, old, new))
        with self._lock:
            for (namespace, name), _, new in events:
                group = self._objects.setdefault(namespace, {})
                if new is None:
                    del group[name]
                else:
                    group[name] = new
                if not group:
                    del self._objects[namespace]
        for (namespace, _), old, new in events:
            for watched in dict.fromkeys(("", namespace)):
                for view in self._views.get(watched, ()):
                    view.announce(old, new)
        return problems
