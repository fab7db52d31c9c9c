"""The Inventory of one AWS account."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from mcm.driver import (
    SWEEP_TAG,
    ConfigurationError,
    ManagedCluster,
    Resource,
    UnavailableError,
    check_resource,
    confirm_deletion,
)
from mcm_aws import stopping
from mcm_aws.connection import Connection, check_region, load_settings
from mcm_aws.credentials import Credentials
from mcm_aws.errors import NotFoundError
from mcm_aws.inventory import accounts, kinds, managed, prices
from mcm_aws.inventory.compute import instance_of
from mcm_aws.inventory.kinds import KINDS, read_again
from mcm_aws.inventory.region import Region

if TYPE_CHECKING:
    from mcm_aws.sdk import Settings


class AWSInventory:
    lists_by_region = True
    kinds = tuple(KINDS)
    managed_service = "EKS"

    def __init__(self, log_in: Callable[[], Credentials]) -> None:
        """`log_in` is called at the first use, because it may ask AWS."""
        self._log_in = log_in
        self._login: tuple[Credentials, Settings] | None = None
        self._caller: tuple[str, str] | None = None
        self._connections: dict[str, Connection] = {}
        self._lock = threading.RLock()

    def account_id(self) -> str:
        return self._identify()[1]

    def list_regions(self) -> Sequence[str]:
        with self._open("") as home:
            names = home.list_parsed("ec2:DescribeRegions", "Regions", _name_if_enabled)
            if enabled := sorted(filter(None, names)):
                return enabled
        raise UnavailableError("ec2:DescribeRegions names no region; check AWS_ENDPOINT_URL and any proxy")

    def list_resources(self, kind: str, region: str) -> Iterator[Resource]:
        with self._open(check_region(region, "--region")) as opened:
            yield from KINDS[kind].find(opened, None)

    def list_managed_clusters(self, region: str) -> Iterator[ManagedCluster]:
        with self._open(check_region(region, "--region")) as opened:
            yield from managed.list_clusters(opened)

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        if (partition := self._identify()[0]) != "aws":
            raise ConfigurationError(
                f"credentials of the partition {partition} cannot read prices in USD; pass --prices=FILE"
            )
        with self._open(prices.API_REGION) as api:
            found = {item: set(KINDS[kind].price(api, region, item)) for item in sorted(items)}
        return {item: candidates.pop() for item, candidates in found.items() if len(candidates) == 1}

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        with self._open(resource.region, last_look=True) as region:
            kinds.delete(region, resource, along)

    def stop_resource(self, vm: Resource) -> None:
        with self._open(vm.region, last_look=True) as region:
            if current := read_again(region, vm):
                check_resource(vm, current)
                stopping.stop(region.aws, instance_of(current))

    def start_resource(self, vm: Resource) -> None:
        with self._open(vm.region) as region:
            stopping.start(region.aws, vm.id)

    def set_sweep_tag(self, resource: Resource, value: str) -> None:
        with self._open(resource.region, last_look=True) as region, suppress(NotFoundError):
            if (current := read_again(region, resource)) and (value or SWEEP_TAG in current.tags):
                if value:
                    check_resource(resource, current)
                confirm_deletion()
                KINDS[current.kind].set_tag(region.aws, current.id, SWEEP_TAG, value)

    @contextmanager
    def _open(self, region: str, *, last_look: bool = False) -> Iterator[Region]:
        """An empty `region` is the home region. Calls that overlap share their sockets."""
        with self._lock:
            credentials, settings = self._get_login()
            region = region or credentials.region
            if region not in self._connections:
                # A denial renews no keys: it is common in an audit, and a renewal can prompt for MFA.
                self._connections[region] = Connection(region, settings, credentials.keys)
        with self._connections[region] as aws:
            yield Region(aws, last_look, identify=self._identify)

    def _identify(self) -> tuple[str, str]:
        with self._lock:
            self._caller = self._caller or accounts.identify(self._get_login()[0])
            return self._caller

    def _get_login(self) -> tuple[Credentials, Settings]:
        if self._login is None:
            credentials = self._log_in()
            self._login = credentials, load_settings(credentials.profile)
        return self._login


def _name_if_enabled(region: Mapping[str, str]) -> str:
    return "" if region.get("OptInStatus") == "not-opted-in" else region["RegionName"]
