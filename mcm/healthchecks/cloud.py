"""The cloud of a namespace's classes, behind the dry run, the fence, deadlines and redaction."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import structlog

from mcm.cloud.plugins import Plugins
from mcm.controller import Context
from mcm.driver import (
    ConfigurationError,
    FirewallRule,
    HealthCheck,
    HealthCheckDriver,
    InUseError,
    PermissionDeniedError,
)
from mcm.errors import Failure, Problem
from mcm.healthchecks.blueprint import owner_id
from mcm.model import ClassWithSecret
from mcm.redaction import Redactor
from mcm.runtime.deadlines import Deadline, Overdue

T = TypeVar("T")


class StillInUse(Failure):
    pass


@dataclass(frozen=True, slots=True)
class Access:
    """A driver and the class it was built from."""

    object: str
    scope: str
    driver: HealthCheckDriver = field(repr=False)
    redactor: Redactor = field(repr=False)


def accesses(
    classes: Sequence[ClassWithSecret | Problem], plugins: Plugins, ambient: bool, namespace: str
) -> list[Access]:
    """At least one, and all of one scope. A broken class matters only if no other will do."""
    usable, problems = [], [each for each in classes if isinstance(each, Problem)]
    for each in sorted((c for c in classes if isinstance(c, ClassWithSecret)), key=lambda c: c.object):
        redactor = Redactor(each.secret.values())
        try:
            driver = plugins.ask(
                "mcm_health_check_driver",
                machine_class=each.machine_class,
                secret=each.secret,
                ambient=ambient,
            )
            if driver is not None:
                usable.append(Access(each.object, driver.scope, driver, redactor))
        except Exception as error:
            problems.insert(0, Problem(each.object, redactor.describe(error)))
    if not usable:
        if problems:
            raise Failure(problems[0].object, problems[0].message)
        raise Failure(
            f"namespace {namespace}",
            "has no MachineClass whose driver makes health checks; add a GCP class, or install that driver",
        )
    first = usable[0]
    if other := next((each for each in usable if each.scope != first.scope), None):
        raise Failure(
            other.object,
            f"is in {other.scope}, but {first.object} is in {first.scope}; give all classes one project,"
            " region and cluster tag",
        )
    return usable


class Cloud:
    def __init__(
        self, context: Context, usable: Sequence[Access], cluster_uid: str, deadline: Deadline
    ) -> None:
        self._context, self._usable, self._deadline = context, tuple(usable), deadline
        self._lock = threading.Lock()
        self.scope = usable[0].scope
        self.owner = owner_id(cluster_uid, self.scope)
        self._changes = context.metrics.counter(
            "l4_changes", "Changes made to health checks and firewall rules.", ["action", "resource"]
        )

    def read_check(self, like: HealthCheck) -> HealthCheck | None:
        return self._call(lambda driver: driver.read_check(like.name, regional=like.regional))

    def read_rule(self, like: FirewallRule) -> FirewallRule | None:
        return self._call(lambda driver: driver.read_rule(like.name))

    def change(
        self, action: Literal["create", "update", "delete"], resource: HealthCheck | FirewallRule
    ) -> None:
        log = structlog.get_logger().bind(object=describe(resource))
        if self._context.dry_run:
            log.info(f"dry run: would {action}")
            return

        def fenced(driver: HealthCheckDriver) -> None:
            if refusal := self._context.refusal():
                raise Failure(describe(resource), f"was not {action}d: {refusal}")
            getattr(driver, action)(resource)

        self._call(fenced)
        kind = "health_check" if isinstance(resource, HealthCheck) else "firewall_rule"
        self._changes.labels(action, kind).inc()
        log.info(f"{action}d")

    def _call(self, call: Callable[[HealthCheckDriver], T]) -> T:
        access = self._usable[0]
        try:
            return self._deadline.call(lambda: call(access.driver))
        except Failure:
            raise
        except Overdue as error:
            raise Failure(access.object, f"{error} from the cloud; if it lasts, check the network") from None
        except Exception as error:
            if isinstance(error, PermissionDeniedError | ConfigurationError) and self._drop(access):
                return self._call(call)
            kind = StillInUse if isinstance(error, InUseError) else Failure
            raise kind(access.object, access.redactor.describe(error)) from None

    def _drop(self, access: Access) -> bool:
        """Whether another class is left to try: its Secret may be the one that was renewed."""
        with self._lock:
            others = tuple(each for each in self._usable if each is not access)
            self._usable = others or self._usable
            return bool(others)


def describe(resource: HealthCheck | FirewallRule) -> str:
    if isinstance(resource, FirewallRule):
        return f"firewall rule {resource.name}"
    return f"{'regional' if resource.regional else 'global'} health check {resource.name}"
