"""An API server in memory. One test suite runs on it and on a real server, so that the two agree."""

import builtins
import json
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Unpack

import msgspec

from mcm.immutable import to_json
from mcm.kube import api, resources
from mcm.kube.api import Change, Listing, ListOptions, Resource, T, decode, guess_resource
from mcm.kube.selectors import Selector
from mcm.runtime.clock import Clock
from mcm.testing.cluster_api_scene import CORE, INFRA, ClusterApiScene
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.scenery import Scenery
from mcm.text import format_time

_HISTORY = 10_000
_Key = tuple[str, str]


@dataclass(slots=True)
class _Fault:
    verb: str
    kind: str
    error: BaseException
    times: int | None
    takes_effect: bool


class _Store:
    """A client that stores objects in memory. Test set-up writes here directly, so no fault hits it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        known = (each for each in vars(resources).values() if isinstance(each, Resource))
        self._resources = {(each.group, each.kind): each for each in known}
        self._objects: dict[_Key, dict[_Key, bytes]] = {key: {} for key in self._resources}
        self._history: deque[tuple[_Key, _Key, Change, bytes]] = deque(maxlen=_HISTORY)
        """Each write's kind, object and change, and the object before it."""
        self._version = 1

    def install(self, resource: Resource) -> None:
        with self._changed:
            self._resources[resource.group, resource.kind] = resource
            self._objects.setdefault((resource.group, resource.kind), {})

    def uninstall(self, resource: Resource) -> None:
        with self._changed:
            del self._resources[resource.group, resource.kind], self._objects[resource.group, resource.kind]

    def compact(self) -> None:
        """Forget all past changes, so that watches from before get a 410."""
        with self._changed:
            self._history.clear()
            self._version += 1
            self._changed.notify_all()

    def ping(self) -> None:
        """Always succeeds."""

    def find(self, group: str, kind: str) -> Resource | None:
        return self._resources.get((group, kind))

    def list(
        self,
        resource: Resource,
        into: type[T],
        namespace: str = "",
        *,
        labels: str = "",
        not_older_than: str = "",
    ) -> Listing[T]:
        with self._changed:
            table, version = self._as_of(resource, int(not_older_than or self._version))
            stored = sorted(table.items())
        bodies = [body for (where, _), body in stored if not namespace or where in (namespace, "")]
        if labels:
            selector = Selector.parse(labels)
            bodies = [
                body for body in bodies if selector.matches(json.loads(body)["metadata"].get("labels", {}))
            ]
        return Listing(tuple(decode(body, into, resource) for body in bodies), str(version))

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        with self._changed:
            body = self._table(resource).get((namespace if resource.namespaced else "", name))
        if body is None:
            raise api.NotFound(resource.describe(name, namespace), "does not exist")
        return decode(body, into, resource)

    def create(self, resource: Resource, body: Mapping[str, Any], namespace: str = "") -> dict[str, Any]:
        new = _merge({"apiVersion": resource.api_version, "kind": resource.kind}, json.loads(to_json(body)))
        metadata = new["metadata"]
        metadata |= {
            "uid": str(uuid.uuid4()),
            "creationTimestamp": format_time(self._clock.now()),
            "generation": 1,
        }
        if resource.namespaced:
            metadata["namespace"] = namespace
        if resource.status_subresource and resource != resources.NODES:
            new.pop("status", None)
        with self._changed:
            if (metadata.get("namespace", ""), metadata["name"]) in self._table(resource):
                raise api.Conflict(resource.describe(metadata["name"], namespace), "exists already")
            return self._commit(resource, "ADDED", new)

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
        changes = json.loads(to_json(patch))
        if resource.status_subresource:
            changes = {key: value for key, value in changes.items() if (key == "status") == status}
        with self._changed:
            old = self._current(resource, name, namespace, version)
            new: dict[str, Any] = _merge(old, changes)
            new["metadata"] = {key: value for key, value in new["metadata"].items() if value not in ({}, [])}
            if new == old:
                return old
            if not status and new | {"metadata": None} != old | {"metadata": None}:
                new["metadata"]["generation"] += 1
            gone = "deletionTimestamp" in new["metadata"] and "finalizers" not in new["metadata"]
            return self._commit(resource, "DELETED" if gone else "MODIFIED", new)

    def delete(self, resource: Resource, name: str, namespace: str = "", *, version: str = "") -> None:
        with self._changed:
            old = self._current(resource, name, namespace, version)
            if not old["metadata"].get("finalizers"):
                self._commit(resource, "DELETED", old)
            elif "deletionTimestamp" not in old["metadata"]:
                old["metadata"]["deletionTimestamp"] = format_time(self._clock.now())
                old["metadata"]["generation"] += 1
                self._commit(resource, "MODIFIED", old)

    def watch(self, resource: Resource, namespace: str, since: str, seconds: int) -> Iterator[Change]:
        deadline, seen = time.monotonic() + seconds, int(since)
        while True:
            with self._changed:
                self._table(resource)
                if self._version == seen and (left := deadline - time.monotonic()) > 0:
                    self._changed.wait(left)
                missed = self._version - seen
                if missed > len(self._history):
                    raise api.Expired(resource.describe(), "the resource version is too old")
                changes, seen = [self._history[-back] for back in range(missed, 0, -1)], self._version
            for kind, (where, _), change, _ in changes:
                if kind == (resource.group, resource.kind) and (not namespace or where in (namespace, "")):
                    yield change
            if missed:
                yield Change("BOOKMARK", str(seen), b"{}")
            if time.monotonic() >= deadline:
                return

    def _table(self, resource: Resource) -> dict[_Key, bytes]:
        if (resource.group, resource.kind) not in self._objects:
            raise api.NotInstalled(resource.qualified, "the CRD is not installed in this cluster; install it")
        return self._objects[resource.group, resource.kind]

    def _as_of(self, resource: Resource, version: int) -> tuple[Mapping[_Key, bytes], int]:
        """The objects at `version`, as a cache that lags as far as it may would have them."""
        table, since = self._table(resource), self._version - version
        if not 0 < since <= len(self._history):
            return table, self._version
        table = dict(table)
        for kind, key, _, before in islice(reversed(self._history), since):
            if kind == (resource.group, resource.kind):
                table[key] = before
        return {key: body for key, body in table.items() if body}, version

    def _current(self, resource: Resource, name: str, namespace: str, version: str) -> dict[str, Any]:
        current = self.get(resource, dict[str, Any], name, namespace)
        if version and version != current["metadata"]["resourceVersion"]:
            raise api.Conflict(resource.describe(name, namespace), "was written by someone else meanwhile")
        return current

    def _commit(self, resource: Resource, type: str, new: dict[str, Any]) -> dict[str, Any]:
        self._version += 1
        metadata = {key: value for key, value in new["metadata"].items() if value not in ({}, [])}
        new["metadata"] = metadata | {"resourceVersion": str(self._version)}
        key, body = (metadata.get("namespace", ""), metadata["name"]), to_json(new)
        before = self._table(resource).get(key, b"")
        if type == "DELETED":
            del self._table(resource)[key]
        else:
            self._table(resource)[key] = body
        self._history.append(
            ((resource.group, resource.kind), key, Change(type, str(self._version), body), before)
        )
        self._changed.notify_all()
        return new


class FakeCluster(Scenery):
    """A cluster client with methods that add objects and make calls fail. It validates no schema."""

    def __init__(self, clock: Clock | None = None, namespace: str = "default") -> None:
        clock = clock or FakeClock()
        self._store = _Store(clock)
        super().__init__(self._store, clock, namespace)
        self.install, self.uninstall = self._store.install, self._store.uninstall
        self.compact = self._store.compact
        self._lock = threading.Lock()
        self._faults: list[_Fault] = []
        self._observers: list[Callable[[str, str], object]] = []
        self.writes = 0
        """How many creates, patches and deletes were attempted, not counting test set-up."""

    def in_namespace(self, namespace: str) -> Scenery:
        return Scenery(self._store, self._clock, namespace)

    def add_cluster_api_cluster(
        self,
        name: str,
        *,
        namespace: str = "",
        provider: str = "Fake",
        spec: Mapping[str, Any] | None = None,
        target: Scenery | None = None,
    ) -> ClusterApiScene:
        """Add a Cluster and an infrastructure cluster with this `spec`, installing the kinds that they need.

        The scene's Nodes go into `target`, or else into this cluster.
        """
        infra_kinds = [(INFRA, f"{provider}Cluster"), (INFRA, f"{provider}Machine")]
        for group, kind in [(CORE, "Cluster"), (CORE, "Machine"), *infra_kinds]:
            if self._store.find(group, kind) is None:
                self.install(replace(guess_resource(group, "v1beta2", kind), status_subresource=True))
        scene = ClusterApiScene(self._store, self._clock, namespace or self.namespace, name, provider, target)
        return scene.create(spec or {})

    def fail(
        self,
        verb: str = "*",
        kind: str = "*",
        error: BaseException | None = None,
        *,
        times: int | None = 1,
        takes_effect: bool = False,
    ) -> None:
        """Fail the next calls of a verb, such as "list", on a kind, such as "Machine".

        `times=None` fails every call. With `takes_effect`, a write is made before the error is raised.
        """
        error = error or api.Unreachable("API server", "no answer; check that it is up")
        with self._lock:
            self._faults.append(_Fault(verb, kind, error, times, takes_effect))

    def clear_faults(self) -> None:
        with self._lock:
            self._faults.clear()

    def on_call(self, observer: Callable[[str, str], object]) -> None:
        """Call `observer(verb, kind)` before each call."""
        self._observers.append(observer)

    @contextmanager
    def _call(self, verb: str, kind: str) -> Iterator[None]:
        for observer in tuple(self._observers):
            observer(verb, kind)
        with self._lock:
            self.writes += verb in ("create", "patch", "delete")
            fault = next((f for f in self._faults if f.verb in (verb, "*") and f.kind in (kind, "*")), None)
            if fault and fault.times is not None:
                fault.times -= 1
                if fault.times <= 0:
                    self._faults.remove(fault)
        if fault and not fault.takes_effect:
            raise fault.error.with_traceback(None)
        yield
        if fault:
            raise fault.error.with_traceback(None)

    def ping(self) -> None:
        with self._call("ping", ""):
            self._store.ping()

    def find(self, group: str, kind: str) -> Resource | None:
        with self._call("find", kind):
            return self._store.find(group, kind)

    def list(
        self, resource: Resource, into: type[T], namespace: str = "", **options: Unpack[ListOptions]
    ) -> Listing[T]:
        with self._call("list", resource.kind):
            return self._store.list(resource, into, namespace, **options)

    def get(self, resource: Resource, into: type[T], name: str, namespace: str = "") -> T:
        with self._call("get", resource.kind):
            return self._store.get(resource, into, name, namespace)

    def create(self, resource: Resource, body: Mapping[str, Any], namespace: str = "") -> dict[str, Any]:
        with self._call("create", resource.kind):
            return self._store.create(resource, body, namespace)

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
        with self._call("patch", resource.kind):
            return self._store.patch(resource, name, patch, namespace, version=version, status=status)

    def delete(self, resource: Resource, name: str, namespace: str = "", *, version: str = "") -> None:
        with self._call("delete", resource.kind):
            self._store.delete(resource, name, namespace, version=version)

    def size(self, resource: Resource, namespace: str = "") -> api.Size:
        with self._call("size", resource.kind):
            listing = self._store.list(resource, msgspec.Raw, namespace)
        return api.Size(len(listing.items), listing.resource_version)

    def cached_columns(
        self, resource: Resource, namespace: str = "", *, labels: str = ""
    ) -> builtins.list[dict[str, Any]]:
        """Only the columns that mcm uses."""
        with self._call("columns", resource.kind):
            found = self._store.list(resource, dict[str, Any], namespace, labels=labels).items
        return [
            {
                "name": each["metadata"]["name"],
                "providerid": each.get("spec", {}).get("providerID"),
                "node": each["metadata"].get("labels", {}).get("node")
                or each.get("status", {}).get("nodeRef", {}).get("name"),
            }
            for each in found
        ]

    def watch(self, resource: Resource, namespace: str, since: str, seconds: int) -> Iterator[Change]:
        """With `seconds=0` it yields the changes that are pending and never blocks."""
        with self._call("watch", resource.kind):
            yield from self._store.watch(resource, namespace, since, seconds)


def _merge(target: Any, patch: Any) -> Any:
    """Apply a JSON merge patch (RFC 7386)."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value)
    return merged
