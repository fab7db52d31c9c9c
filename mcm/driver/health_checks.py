"""Optional: the health checks and firewall rules that the controller `l4-health-checks` manages."""

from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True, slots=True, kw_only=True)
class HealthCheck:
    """An HTTP probe of the cluster's nodes. Times are in seconds."""

    name: str
    description: str
    regional: bool
    port: int
    path: str
    interval: int
    timeout: int
    healthy_after: int
    unhealthy_after: int
    altered: bool = False
    """It differs from what the driver writes in a way that the other fields do not show."""
    link: str = field(default="", compare=False)
    """How a load balancer refers to it. Set by a read."""
    original: object = field(default=None, compare=False, repr=False)
    """Whatever the driver wants back from its read, so that an update preserves what mcm does not manage."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FirewallRule:
    """Lets the cloud's probers, and nobody else, reach one TCP port of the cluster's nodes."""

    name: str
    description: str
    port: int
    altered: bool = False
    """As in HealthCheck."""
    original: object = field(default=None, compare=False, repr=False)
    """As in HealthCheck."""


class HealthCheckDriver(Protocol):
    """Health checks and firewall rules of one cluster. Used from several threads.

    A read gives None only if the cloud says that there is none. A change returns once it is done.
    """

    @property
    def scope(self) -> str:
        """The account, region and cluster. Never change its format: names in the cloud derive from it."""

    def read_check(self, name: str, *, regional: bool) -> HealthCheck | None: ...

    def read_rule(self, name: str) -> FirewallRule | None: ...

    def create(self, resource: HealthCheck | FirewallRule) -> None:
        """Fails if the name is taken."""

    def update(self, resource: HealthCheck | FirewallRule) -> None: ...

    def delete(self, resource: HealthCheck | FirewallRule) -> None:
        """One that is already gone is a success. Raises InUseError if a load balancer refers to it."""
