"""Lists, terminates, stops and locks the instances of one selector in one region."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from mcm.driver import VM, Location, Lock, RefusedError, check_last_look
from mcm_aws import deletion, locking, stopping
from mcm_aws.connection import Connection, load_settings
from mcm_aws.credentials import Credentials
from mcm_aws.errors import NotFoundError
from mcm_aws.identities import Identity, account_of
from mcm_aws.inventory.account import AWSInventory
from mcm_aws.listing import Lister, read_instance
from mcm_aws.parsing.instances import INSTANCE_ID, Instance
from mcm_aws.parsing.memo import Memo, Records, store
from mcm_aws.selection import Selector

if TYPE_CHECKING:
    from mcm_aws.sdk import Settings

# Before the ID comes a region, a zone or nothing. Kubernetes also accepts a bare instance ID.
_PROVIDER_ID = re.compile(rf"(?:aws://(?:[a-z0-9-]*/){{0,3}})?({INSTANCE_ID.pattern})/?")


class AWSDriver:
    """A Driver that is also a LocatedDriver, an InventoryDriver, a StoppingDriver and a LockingDriver."""

    def __init__(self, region: str, selector: Selector, identity: Identity) -> None:
        self._region = region
        self._selector = selector
        self._credentials = Credentials(identity, region)
        self._last_listed: Callable[[], Records[VM]] = dict
        account = account_of(identity)
        self.scope = f"aws:{account} {region} {selector}"
        self.location = Location(account=account, region=region, cluster=selector.cluster, tags=selector.tags)

    @staticmethod  # so that a fleet's clusters share one index of its Machines
    def vm_id(provider_id: str) -> str | None:
        match = _PROVIDER_ID.fullmatch(provider_id.strip().lower())
        return match[1] if match else None

    def inventory(self) -> AWSInventory:
        return AWSInventory(lambda: self._credentials)

    def list_vms(self) -> Iterator[VM]:
        # The selector checks the tags again. The filters only save work.
        select, memo = partial(self._selector.select, region=self._region), Memo(self._last_listed())
        with self._connect() as aws:
            yield from Lister(aws).select_instances(self._selector.filters, select, memo)
        if memo.current.keys() != memo.earlier.keys():
            self._last_listed = store(memo.current)

    def delete_vm(self, vm: VM) -> None:
        with self._connect() as aws:
            if instance := self._take_last_look(aws, vm):
                deletion.check_spot_request(aws, instance)
                deletion.terminate(aws, instance, deletion.find_parts_to_spare(aws, instance))

    def stop_vm(self, vm: VM) -> None:
        with self._connect() as aws:
            if instance := self._take_last_look(aws, vm):
                stopping.stop(aws, instance)

    def start_vm(self, vm: VM) -> None:
        with self._connect() as aws:
            stopping.start(aws, self._instance_id(vm))

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        return {
            vm.provider_id: Lock.UNSUPPORTED if vm.original else locking.listed_lock(vm.uid, vm.tags)
            for vm in vms
        }

    def lock_vm(self, vm: VM) -> Lock:
        with self._connect() as aws, suppress(NotFoundError):
            instance = read_instance(aws, self._instance_id(vm))
            if instance and self._selector.select(instance, self._region):
                return locking.lock(aws, instance)
        return Lock.NONE

    def unlock_vm(self, vm: VM) -> None:
        with self._connect() as aws, suppress(NotFoundError):
            if instance := read_instance(aws, self._instance_id(vm)):
                locking.unlock(aws, instance, vm)

    def _take_last_look(self, aws: Connection, vm: VM) -> Instance | None:
        """The instance as it is now, or None if it is gone. Raises RefusedError if it has changed."""
        if instance := read_instance(aws, self._instance_id(vm)):
            check_last_look(vm, self._selector.select(instance, self._region))
        return instance

    def _instance_id(self, vm: VM) -> str:
        instance_id = self.vm_id(vm.provider_id)
        if instance_id is None or vm.uid not in ("", instance_id):
            raise RefusedError(f"{vm.provider_id!r} is not an instance that this driver listed; scan again")
        return instance_id

    @cached_property
    def _settings(self) -> "Settings":
        return load_settings()

    def _connect(self) -> Connection:
        return Connection(self._region, self._settings, self._credentials.keys, self._credentials.forget)
