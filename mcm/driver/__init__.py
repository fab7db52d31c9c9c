"""Everything that a driver author imports. Import from this package, not from its modules."""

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
from mcm.driver.inventory import (
    Inventory,
    InventoryDriver,
    ManagedCluster,
    ManagedInventory,
    SweepingInventory,
    UnreachableRegion,
)
from mcm.driver.last_look import check_last_look, check_unlock, was_made_with_vm
from mcm.driver.locking import LOCK_MARK, Lock, LockingDriver
from mcm.driver.resource_checks import check_deletion, check_resource, parts_to_spare
from mcm.driver.resources import (
    BASIC_KINDS,
    GLOBAL,
    HOURS_PER_MONTH,
    SWEEP_TAG,
    Charge,
    Resource,
    ResourceKind,
    Role,
)
from mcm.driver.stopping import StoppingDriver, UnstoppableError
from mcm.driver.vms import KEEP_TAG, VM, Driver, LocatedDriver, Location, PowerState, Protection

__all__ = [
    "BASIC_KINDS",
    "GLOBAL",
    "HOURS_PER_MONTH",
    "KEEP_TAG",
    "LOCK_MARK",
    "SWEEP_TAG",
    "VM",
    "Charge",
    "ConfigurationError",
    "Driver",
    "DriverError",
    "FirewallRule",
    "HealthCheck",
    "HealthCheckDriver",
    "InUseError",
    "InfraCluster",
    "Inventory",
    "InventoryDriver",
    "LocatedDriver",
    "Location",
    "Lock",
    "LockingDriver",
    "MachineClass",
    "ManagedCluster",
    "ManagedInventory",
    "PermissionDeniedError",
    "PowerState",
    "Protection",
    "References",
    "RefusedError",
    "Resource",
    "ResourceKind",
    "Role",
    "StoppingDriver",
    "SweepingInventory",
    "ThrottledError",
    "UnavailableError",
    "UnreachableRegion",
    "UnstoppableError",
    "check_deletion",
    "check_last_look",
    "check_resource",
    "check_unlock",
    "confirm_deletion",
    "hookimpl",
    "only_tag",
    "paginate",
    "parts_to_spare",
    "read_reply",
    "require_extra",
    "secret_text",
    "was_made_with_vm",
]
