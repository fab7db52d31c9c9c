"""One cluster's health checks and firewall rules in the cloud. Changes are logged, counted and fenced."""

import structlog

from mcm.cloud.calls import CallFailed
from mcm.cloud.health_checks import Action, HealthCheckCalls, describe, kind_of
from mcm.controllers.base import Context
from mcm.controllers.healthchecks.blueprint import owner_id
from mcm.driver import FirewallRule, HealthCheck, InUseError
from mcm.errors import Failure


class StillInUse(Failure):
    """The cloud refused to delete a health check that a load balancer refers to."""


class Cloud:
    def __init__(self, context: Context, calls: HealthCheckCalls, cluster_uid: str) -> None:
        self._context, self._calls = context, calls
        self.scope = calls.scope
        self.owner = owner_id(cluster_uid, self.scope)
        self.read_check, self.read_rule = calls.read_check, calls.read_rule
        self._changes = context.metrics.counter(
            "l4_changes", "Changes made to health checks and firewall rules.", ["action", "resource"]
        )

    def change(self, action: Action, resource: HealthCheck | FirewallRule) -> None:
        log = structlog.get_logger().bind(object=describe(resource))
        if self._context.dry_run:
            log.info(f"dry run: would {action}")
            return
        try:
            self._calls.change(action, resource, self._context.refusal)
        except CallFailed as failure:
            if failure.caused_by(InUseError):
                raise StillInUse(failure.problem.object, failure.problem.message) from None
            raise
        self._changes.labels(action, kind_of(resource)).inc()
        log.info(f"{action}d")
