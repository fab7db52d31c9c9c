"""A cloud of health checks and firewall rules in memory. It is also a plugin, for the provider `Fake`."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

from mcm.driver import (
    FirewallRule,
    HealthCheck,
    HealthCheckDriver,
    InUseError,
    MachineClass,
    RefusedError,
    hookimpl,
)

_Resource = HealthCheck | FirewallRule


class FakeHealthChecks:
    """A resource is known by its path: `global/NAME`, `regional/NAME` or `rule/NAME`."""

    def __init__(self, scope: str = "fake") -> None:
        self.scope = scope
        self.lock = threading.Lock()
        """The lock to pass to the controllers that use this fake, so that tests do not share one."""
        self._guard = threading.Lock()
        self._resources: dict[str, _Resource] = {}
        self._in_use: set[str] = set()
        self._observers: list[Callable[[str, str], object]] = []

    @hookimpl
    def mcm_health_check_driver(self, machine_class: MachineClass) -> HealthCheckDriver | None:
        return self if machine_class.provider == "Fake" else None

    def resources(self) -> Mapping[str, _Resource]:
        with self._guard:
            return dict(self._resources)

    def put(self, resource: _Resource) -> None:
        """Add or replace a resource as if someone else had done it."""
        with self._guard:
            self._put(resource)

    def remove(self, path: str) -> None:
        with self._guard:
            del self._resources[path]

    def set_in_use(self, *paths: str) -> None:
        """Set the checks that load balancers refer to, which cannot be deleted."""
        with self._guard:
            self._in_use = set(paths)

    def on_call(self, observer: Callable[[str, str], object]) -> None:
        """Call `observer(verb, path)` before each read, create, update and delete. It may raise or block."""
        self._observers.append(observer)

    def read_check(self, name: str, *, regional: bool) -> HealthCheck | None:
        path = self._notify("read", _check_path(name, regional))
        found = self.resources().get(path)
        return found if isinstance(found, HealthCheck) else None

    def read_rule(self, name: str) -> FirewallRule | None:
        path = self._notify("read", f"rule/{name}")
        found = self.resources().get(path)
        return found if isinstance(found, FirewallRule) else None

    def create(self, resource: _Resource) -> None:
        path = self._notify("create", _path(resource))
        with self._guard:
            if path in self._resources:
                raise RefusedError(f"{path} exists already")
            self._put(resource)

    def update(self, resource: _Resource) -> None:
        path = self._notify("update", _path(resource))
        with self._guard:
            if path not in self._resources:
                raise RefusedError(f"{path} does not exist")
            self._put(resource)

    def delete(self, resource: _Resource) -> None:
        path = self._notify("delete", _path(resource))
        with self._guard:
            if path in self._in_use:
                raise InUseError(f"{path} is in use; remove it from its load balancer")
            self._resources.pop(path, None)

    def _notify(self, verb: str, path: str) -> str:
        for observer in tuple(self._observers):
            observer(verb, path)
        return path

    def _put(self, resource: _Resource) -> None:
        path = _path(resource)
        self._resources[path] = (
            replace(resource, link=path) if isinstance(resource, HealthCheck) else resource
        )


def _check_path(name: str, regional: bool) -> str:
    return f"{'regional' if regional else 'global'}/{name}"


def _path(resource: _Resource) -> str:
    if isinstance(resource, HealthCheck):
        return _check_path(resource.name, resource.regional)
    return f"rule/{resource.name}"
