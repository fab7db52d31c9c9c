"""The Driver. Its methods import what they need, so that a scan never loads the SDK's clients."""

from __future__ import annotations

from collections.abc import Iterator

from mcm.driver import VM
from mcm_gcp import names
from mcm_gcp.connection import Connection
from mcm_gcp.selection import Selector


class GCPDriver:
    def __init__(self, connection: Connection, selector: Selector) -> None:
        self._connection = connection
        self._selector = selector

    @property
    def scope(self) -> str:
        return f"gcp:{self._connection.project} {self._selector}"

    def list_vms(self) -> Iterator[VM]:
        from mcm_gcp.listing import list_vms

        return list_vms(self._connection, self._selector)

    def delete_vm(self, vm: VM) -> None:
        from mcm_gcp.deletion import delete_vm

        delete_vm(self._connection, self._selector, vm)

    def vm_id(self, provider_id: str) -> str | None:
        place = names.locate(provider_id, self._connection.project)
        return None if place is None else "/".join(place)
