"""One region of an account, for the length of one inventory call, and the calls that make up a kind."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any, TypeVar, cast
from xml.etree.ElementTree import Element

from mcm.driver import Resource, confirm_deletion
from mcm_aws.errors import NotFoundError
from mcm_aws.listing import Lister, as_filters

T = TypeVar("T")

UNKNOWN_USER = ("unknown",)
PAGE_SIZE = 500
"""Half of what EC2 allows, because dozens of pages are in memory at once."""
WITH_MANAGED = MappingProxyType({"MaxResults": PAGE_SIZE, "IncludeManagedResources": True})
"""Without this, EC2 may hide the instances, volumes and NICs of EKS Auto Mode."""


@dataclass(kw_only=True)
class Region(Lister):
    identify: Callable[[], tuple[str, str]]
    """Gives the partition, such as `aws`, and the account's number."""
    _answers: dict[object, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.aws.region

    def once(self, read: Callable[["Region"], T]) -> T:
        """What `read` finds in this region. It is asked only when the first resource needs it."""
        if read not in self._answers:
            self._answers[read] = read(self)
        return cast(T, self._answers[read])

    def delete(self, call: str, subject: str, **arguments: object) -> None:
        """Make one call of a deletion, if mcm still wants it. What is gone already is a success."""
        confirm_deletion()
        with suppress(NotFoundError):
            self.aws.change(call, subject, **arguments)

    def has_zone(self, zone: str) -> bool:
        """False for Local Zones and Wavelength Zones, which have prices of their own."""
        return zone[:-1] == self.name

    def load_balancer_arn(self, path: str) -> str:
        partition, account = self.identify()
        return f"arn:{partition}:elasticloadbalancing:{self.name}:{account}:loadbalancer/{path}"


@dataclass(frozen=True, slots=True)
class Describe:
    """Lists a kind of EC2's, or `only` one resource of it."""

    action: str
    list_name: str
    ids_argument: str
    read_item: Callable[[Region, Element], Iterable[Resource]]
    arguments: Mapping[str, object] = field(default_factory=lambda: {"MaxResults": PAGE_SIZE})
    """Those of a whole listing."""
    network_filter: str = "vpc-id"

    def __call__(self, region: Region, only: Resource | None = None) -> Iterator[Resource]:
        arguments = {self.ids_argument: [only.id]} if only else self.arguments
        return region.list_ec2(self.action, self.list_name, partial(self.read_item, region), **arguments)

    def in_network(self, region: Region, vpc: str) -> Iterator[Resource]:
        filters = as_filters({self.network_filter: [vpc]} if self.network_filter and vpc else {})
        return replace(self, arguments={**self.arguments, "Filters": filters})(region)


@dataclass(frozen=True, slots=True)
class Delete:
    """Deletes a resource with one call."""

    call: str
    id_argument: str

    def __call__(self, region: Region, resource: Resource, along: Sequence[Resource] = ()) -> None:
        region.delete(self.call, resource.id, **{self.id_argument: resource.id})
