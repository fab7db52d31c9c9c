"""Builds and calls the health-check drivers of a namespace's classes.

These changes do not pass the gate of `mcm/safety/`. Its vetoes concern VMs, disks and addresses, whereas a
health check or a firewall rule holds no data, and the controller makes it again from its Service.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeVar

from mcm.cloud.binder import locate
from mcm.cloud.calls import CallFailed, CloudCalls, Refusal, Timeouts
from mcm.cloud.plugins import Plugins
from mcm.driver import ConfigurationError, FirewallRule, HealthCheck, HealthCheckDriver, PermissionDeniedError
from mcm.errors import Failure, Problem
from mcm.model import ClassWithSecret, CloudAccess
from mcm.redaction import Redactor
from mcm.runtime.deadlines import Deadline, Overdue

T = TypeVar("T")
Action = Literal["create", "update", "delete"]

HEALTH_CHECK_TIMEOUTS = Timeouts(listing=180, deletion=180)
"""Shorter than a VM's deletion may take, because a call can hold a lock that all clusters share."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Binding(CloudAccess):
    driver: HealthCheckDriver = field(repr=False)


class HealthCheckCalls:
    """Calls the driver of one of a namespace's classes. Every method raises Failure."""

    def __init__(self, calls: CloudCalls, bindings: Sequence[_Binding]) -> None:
        self._calls, self._bindings = calls, tuple(bindings)
        self._lock = threading.Lock()
        self.scope = bindings[0].scope

    def read_check(self, like: HealthCheck) -> HealthCheck | None:
        return self._read(
            "read_health_check", lambda driver: driver.read_check(like.name, regional=like.regional)
        )

    def read_rule(self, like: FirewallRule) -> FirewallRule | None:
        return self._read("read_firewall_rule", lambda driver: driver.read_rule(like.name))

    def change(self, action: Action, resource: HealthCheck | FirewallRule, refusal: Refusal) -> None:
        """Create, update or delete a resource. `refusal` is asked after the wait for the rate limit."""

        def change_unless_refused(driver: HealthCheckDriver) -> None:
            if cause := refusal():
                raise Failure(describe(resource), f"was not {action}d: {cause}")
            getattr(driver, action)(resource)

        def call(binding: _Binding) -> None:
            self._calls.admit(binding)
            name = f"{action}_{kind_of(resource)}"
            self._calls.change(binding, name, partial(change_unless_refused, binding.driver), refusal)

        self._with_any_class(call)

    def _read(self, name: str, read: Callable[[HealthCheckDriver], T]) -> T:
        return self._with_any_class(lambda each: self._calls.call(each, name, partial(read, each.driver)))

    def _with_any_class(self, call: Callable[[_Binding], T]) -> T:
        """If a class's credentials fail, try the next class, whose Secret may have been renewed."""
        while True:
            binding = self._bindings[0]
            try:
                return call(binding)
            except CallFailed as failure:
                with self._lock:
                    others = tuple(each for each in self._bindings if each is not binding)
                    if not others or not failure.caused_by(PermissionDeniedError, ConfigurationError):
                        raise
                    self._bindings = others


class HealthCheckBinder:
    """Builds health-check drivers. It should have a `CloudCalls` to itself, with `HEALTH_CHECK_TIMEOUTS`."""

    def __init__(self, calls: CloudCalls, plugins: Plugins, *, ambient: bool) -> None:
        self._calls, self._plugins, self._ambient = calls, plugins, ambient
        self._deadline = Deadline(HEALTH_CHECK_TIMEOUTS.listing, 4, calls.runner)

    def bind(self, classes: Sequence[ClassWithSecret | Problem], namespace: str) -> HealthCheckCalls:
        """Raises Failure unless some class has a driver, and all that do have the same scope."""
        bindings, problems = [], [each for each in classes if isinstance(each, Problem)]
        for each in sorted((c for c in classes if isinstance(c, ClassWithSecret)), key=lambda c: c.object):
            redactor = Redactor(each.secret.values())
            try:
                if binding := self._deadline.call(partial(self._build, each, redactor)):
                    bindings.append(binding)
            except Overdue as error:
                hangs = f"building its driver hangs ({error}); report this to its authors"
                problems.insert(0, Problem(each.object, hangs))
            except Failure as failure:
                problems.insert(0, failure.problem)
            except (Exception, SystemExit) as error:
                problems.insert(0, Problem(each.object, redactor.describe(error)))
        if not bindings:
            if problems:
                raise Failure(problems[0].object, problems[0].message)
            raise Failure(
                f"namespace {namespace}",
                "has no MachineClass whose driver makes health checks; "
                "add a GCP class, or install that driver",
            )
        first = bindings[0]
        if other := next((each for each in bindings if each.scope != first.scope), None):
            raise Failure(
                other.object,
                f"is in {other.scope}, but {first.object} is in {first.scope}; give all classes one project,"
                " region and cluster tag",
            )
        self._calls.retain({first.scope})
        return HealthCheckCalls(self._calls, bindings)

    def _build(self, source: ClassWithSecret, redactor: Redactor) -> _Binding | None:
        machine_class = source.machine_class
        driver = self._plugins.ask(
            "mcm_health_check_driver",
            machine_class=machine_class,
            secret=source.secret,
            ambient=self._ambient,
        )
        if driver is None:
            return None
        return _Binding(
            object=source.object,
            provider=machine_class.provider.lower(),
            scope=driver.scope,
            location=locate(driver, driver.scope),
            redactor=redactor,
            driver=driver,
        )


def kind_of(resource: HealthCheck | FirewallRule) -> str:
    """The resource's kind, as a metric label."""
    return "health_check" if isinstance(resource, HealthCheck) else "firewall_rule"


def describe(resource: HealthCheck | FirewallRule) -> str:
    if isinstance(resource, FirewallRule):
        return f"firewall rule {resource.name}"
    return f"{'regional' if resource.regional else 'global'} health check {resource.name}"
