"""The Inventory of one project. Like the driver, it imports the SDK only when it is called."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from mcm.driver import Resource, ResourceKind, UnreachableRegion
from mcm_gcp import endpoints, names
from mcm_gcp.connection import Connection
from mcm_gcp.credentials import Identity, default_project

if TYPE_CHECKING:
    from mcm_gcp.api import API
    from mcm_gcp.prices import PriceList


class GCPInventory:
    lists_by_region = False

    def __init__(self, project: str) -> None:
        """An empty `project` means that of Application Default Credentials."""
        self._project = project and names.PROJECT.check(project, "--project")
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._prices: PriceList | None = None
        self._pieces_left: dict[str, tuple[names.Link, ...]] = {}
        """For each forwarding rule that was deleted here, its pieces, until they are deleted too."""

    def account_id(self) -> str:
        return self._connect().project

    def list_regions(self) -> Sequence[str]:
        from mcm_gcp.inventory_listing import list_regions

        with self._open() as api:
            return list_regions(api)

    def list_resources(self, kind: str, region: str) -> Iterator[Resource | UnreachableRegion]:
        from mcm_gcp.inventory_listing import list_resources

        # A network interface is part of its instance, not a resource.
        if kind != ResourceKind.NIC:
            with self._open() as api:
                yield from list_resources(api, kind)

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        from mcm_gcp.prices import PriceList

        with self._lock:
            self._prices = prices = self._prices or PriceList(endpoints.billing())
        with self._open() as api:
            found = {item: prices.monthly_price(api, kind, region, item) for item in items}
        return {item: price for item, price in found.items() if price is not None}

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        from mcm_gcp import sweeping

        with self._open() as api:
            if resource.kind == ResourceKind.VM:
                sweeping.delete_vm(api, resource, along)
                return
            # Once a rule is gone, no read leads to its pieces, so a repeated call needs them from here.
            key = f"{resource.id} {resource.uid}"
            if key not in self._pieces_left:
                self._pieces_left[key] = sweeping.delete_leftover(api, resource)
            sweeping.delete_pieces(api, self._pieces_left.get(key, ()))
            self._pieces_left.pop(key, None)

    def stop_resource(self, vm: Resource) -> None:
        from mcm_gcp import sweeping

        with self._open() as api:
            sweeping.stop_vm(api, vm)

    def start_resource(self, vm: Resource) -> None:
        from mcm_gcp import sweeping

        with self._open() as api:
            sweeping.start_vm(api, vm)

    def set_sweep_tag(self, vm: Resource, value: str) -> None:
        from mcm_gcp import sweeping

        with self._open() as api:
            sweeping.set_sweep_tag(api, vm, value)

    def _connect(self) -> Connection:
        with self._lock:
            if self._connection is None:
                self._connection = Connection(self._project or default_project(), Identity())
            return self._connection

    def _open(self) -> AbstractContextManager[API]:
        from mcm_gcp.api import open_api

        return open_api(self._connect())
