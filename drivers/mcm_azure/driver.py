"""The Driver: a place, a convention and a login. The SDK is loaded by the first call that needs it."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from mcm.driver import VM, RefusedError
from mcm_azure import lean
from mcm_azure.convention import Convention
from mcm_azure.login import Login
from mcm_azure.machines import Machines
from mcm_azure.place import Place
from mcm_azure.resources import Kind

if TYPE_CHECKING:
    from mcm_azure.arm import Connection
    from mcm_azure.stock import Resources


class AzureDriver:
    # A little under what the core allows, so that the error is ours and names the cause.
    listing_seconds = 110.0
    deletion_seconds = 570.0

    def __init__(self, place: Place, convention: Convention, login: Login) -> None:
        self._place = place
        self._login = login
        self._machines = Machines(place, convention)
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._resources: Resources | None = None

    @property
    def scope(self) -> str:
        return f"{self._place} {self._machines.convention.selector}"

    def vm_id(self, provider_id: str) -> str | None:
        name = self._place.vm_name(provider_id)
        return f"{self._place.path(Kind.VM.resource_type).lower()}/{name}" if name else None

    def list_vms(self) -> Iterator[VM]:
        fetch = partial(self._connect().page, deadline=time.monotonic() + self.listing_seconds)
        return self._machines.of(lean.servers(fetch), partial(lean.parts, fetch))

    def delete_vm(self, vm: VM) -> None:
        from mcm_azure.deletion import Deletion

        name = self._place.vm_name(vm.provider_id)
        if not name:
            raise RefusedError(f"{vm.provider_id} is not a VM of {self._place}; use the class that lists it")
        Deletion(
            self._machines, self._clients(), name, vm.uid, time.monotonic() + self.deletion_seconds
        ).run()

    def _connect(self) -> Connection:
        from mcm_azure.arm import Connection

        with self._lock:
            self._connection = self._connection or Connection(self._place, self._login)
            return self._connection

    def _clients(self) -> Resources:
        from mcm_azure.stock import Resources

        with self._lock:
            self._resources = self._resources or Resources(self._connect())
            return self._resources
