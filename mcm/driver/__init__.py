"""All that a driver author imports. Import from this package, not from its modules."""

from mcm.driver.calls import confirm_deletion, paginate, read_reply
from mcm.driver.configuration import (
    InfraCluster,
    MachineClass,
    References,
    only_tag,
    require_extra,
    secret_text,
)
from mcm.driver.errors import (
    ConfigurationError,
    DriverError,
    InUseError,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    UnavailableError,
)
from mcm.driver.health_checks import FirewallRule, HealthCheck, HealthCheckDriver
from mcm.driver.hooks import hookimpl
from mcm.driver.last_look import check_last_look
from mcm.driver.locking import LOCK_MARK, Lock, LockingDriver
from mcm.driver.stopping import StoppingDriver, UnstoppableError
from mcm.driver.vms import KEEP_TAG, VM, Driver, LocatedDriver, Location, PowerState, Protection

__all__ = [
    "KEEP_TAG",
    "LOCK_MARK",
    "VM",
    "ConfigurationError",
    "Driver",
    "DriverError",
    "FirewallRule",
    "HealthCheck",
    "HealthCheckDriver",
    "InUseError",
    "InfraCluster",
    "LocatedDriver",
    "Location",
    "Lock",
    "LockingDriver",
    "MachineClass",
    "PermissionDeniedError",
    "PowerState",
    "Protection",
    "References",
    "RefusedError",
    "StoppingDriver",
    "ThrottledError",
    "UnavailableError",
    "UnstoppableError",
    "check_last_look",
    "confirm_deletion",
    "hookimpl",
    "only_tag",
    "paginate",
    "read_reply",
    "require_extra",
    "secret_text",
]
