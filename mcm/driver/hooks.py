"""The hooks through which a plugin offers its drivers."""

from collections.abc import Mapping, Sequence

import pluggy

from mcm.driver.configuration import InfraCluster, MachineClass, References
from mcm.driver.health_checks import HealthCheckDriver
from mcm.driver.inventory import Inventory
from mcm.driver.vms import Driver

hookimpl = pluggy.HookimplMarker("mcm")
_hookspec = pluggy.HookspecMarker("mcm")


@_hookspec
def mcm_driver(machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool) -> Driver | None:
    """Build the driver of a Gardener MachineClass; None for another provider's class.

    Does no I/O and imports no SDK. The SDK's default credential chain may be used only if `ambient`.
    """


@_hookspec
def mcm_cluster_api_driver(cluster: InfraCluster, references: References, ambient: bool) -> Driver | None:
    """Optional: build the driver of a Cluster API cluster; None for another kind.

    Does no I/O but through `references`.
    """


@_hookspec
def mcm_health_check_driver(
    machine_class: MachineClass, secret: Mapping[str, bytes], ambient: bool
) -> HealthCheckDriver | None:
    """Optional: build what `l4-health-checks` calls, under the rules of `mcm_driver`."""


@_hookspec
def mcm_inventory(provider: str, account: str, role_name: str) -> Inventory | None:
    """Optional: build the inventory of one cloud account; None for another provider.

    `provider` is the value of `--provider` in lower case. `account` is a value of `--account`, `--profile`,
    `--project` or `--subscription`, or one that `mcm_accounts` gave. If it is empty, use the one that the
    SDK's configuration names; if there is none, `account_id` raises a ConfigurationError that names the flag.
    `role_name` is the role to assume in that account, or empty. A plugin may leave that parameter out.

    A person runs this with their own login, so the SDK's default credential chain is always allowed. Does no
    I/O and imports no SDK.
    """


@_hookspec
def mcm_accounts(provider: str, role_name: str) -> Sequence[str] | None:
    """Optional: list all active accounts that a person's login can see; None for another provider.

    Each is a value for the `account` of `mcm_inventory`. It is called for `--all-accounts`.
    """
