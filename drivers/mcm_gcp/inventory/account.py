"""The Inventory of one project."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext

import msgspec

from mcm.driver import ManagedCluster, Resource, ResourceKind, UnreachableRegion
from mcm_gcp import endpoints
from mcm_gcp.compute import names
from mcm_gcp.compute.pages import list_collection
from mcm_gcp.connection import Connection
from mcm_gcp.errors import Call
from mcm_gcp.inventory.kinds import ABSENT_KINDS, KINDS
from mcm_gcp.inventory.managed import list_clusters
from mcm_gcp.inventory.prices import PriceList
from mcm_gcp.inventory.project import Project
from mcm_gcp.inventory.sweeping import Target, delete_pieces
from mcm_gcp.transport import API, open_api


class _Region(msgspec.Struct):
    name: str


class GCPInventory:
    lists_by_region = False
    kinds = (*KINDS, *ABSENT_KINDS)
    managed_service = "GKE"

    def __init__(self, connect: Callable[[], Connection]) -> None:
        """`connect` is called on first use, because finding the default project takes I/O."""
        self._make_connection = connect
        self._lock = threading.Lock()
        self._router_lock = threading.Lock()
        self._connection: Connection | None = None
        self._prices = PriceList(endpoints.billing())
        self._pieces_left: dict[str, tuple[names.Link, ...]] = {}
        """For each forwarding rule that was deleted here, its pieces, until they are deleted too."""

    def account_id(self) -> str:
        return self._connect().project

    def list_regions(self) -> Sequence[str]:
        with self._open() as api:
            call = Call(f"list the regions of {api.project}", "compute.regions.list")
            return sorted(each.name for each in list_collection(api, call, "regions", _Region, "name"))

    def list_resources(self, kind: str, region: str) -> Iterator[Resource | UnreachableRegion]:
        if kind in KINDS:
            with self._open() as api:
                yield from KINDS[kind].list_resources(Project(api))

    def list_managed_clusters(self, region: str) -> Iterator[ManagedCluster | UnreachableRegion]:
        with self._open() as api:
            yield from list_clusters(api)

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        with self._open() as api:
            found = {item: self._prices.monthly_price(api, kind, region, item) for item in items}
        return {item: price for item, price in found.items() if price is not None}

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        # Once a rule is gone, no read leads to its pieces, so a repeated call needs them from here.
        key = f"{resource.id} {resource.uid}"
        # Two gateways that left one router at once would each put the other back.
        turn = self._router_lock if resource.kind == ResourceKind.NAT_GATEWAY else nullcontext()
        with turn, self._open() as api:
            if key not in self._pieces_left:
                self._pieces_left[key] = Target(api, resource).delete(along)
            delete_pieces(api, self._pieces_left.get(key, ()))
            self._pieces_left.pop(key, None)

    def stop_resource(self, vm: Resource) -> None:
        with self._open() as api:
            Target(api, vm).stop()

    def start_resource(self, vm: Resource) -> None:
        with self._open() as api:
            Target(api, vm).start()

    def set_sweep_tag(self, resource: Resource, value: str) -> None:
        with self._open() as api:
            Target(api, resource).set_sweep_tag(value)

    def _connect(self) -> Connection:
        with self._lock:
            if self._connection is None:
                self._connection = self._make_connection()
            return self._connection

    def _open(self) -> AbstractContextManager[API]:
        return open_api(self._connect())
