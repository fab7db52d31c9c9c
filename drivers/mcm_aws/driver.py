"""Lists, terminates, stops and locks the instances of one selector in one region."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from mcm.driver import (
    LOCK_MARK,
    VM,
    Location,
    Lock,
    RefusedError,
    check_last_look,
    confirm_deletion,
)
from mcm_aws import locks, power
from mcm_aws.errors import NotFoundError
from mcm_aws.identities import Identity, account_of
from mcm_aws.instances import INSTANCE_ID, Instance
from mcm_aws.inventory import AWSInventory
from mcm_aws.selectors import Selector

if TYPE_CHECKING:
    from mcm_aws.credentials import Credentials
    from mcm_aws.ec2 import EC2

# Before the ID comes a region, a zone or nothing. Kubernetes also accepts a bare instance ID.
_PROVIDER_ID = re.compile(rf"(?:aws://(?:[a-z0-9-]*/){{0,3}})?({INSTANCE_ID.pattern})/?")


class AWSDriver:
    """A Driver that is also a LocatedDriver, a StoppingDriver and a LockingDriver."""

    def __init__(self, region: str, selector: Selector, identity: Identity) -> None:
        self._region = region
        self._selector = selector
        self._identity = identity
        self._credentials: Credentials | None = None
        self._credentials_lock = threading.Lock()

    @property
    def scope(self) -> str:
        return f"aws:{account_of(self._identity)} {self._region} {self._selector}"

    @property
    def location(self) -> Location:
        return Location(
            account=account_of(self._identity),
            region=self._region,
            cluster=self._selector.cluster,
            tags=self._selector.tags,
        )

    @staticmethod  # so that a fleet's clusters share one index of its Machines
    def vm_id(provider_id: str) -> str | None:
        match = _PROVIDER_ID.fullmatch(provider_id.strip().lower())
        return match[1] if match else None

    def inventory(self) -> AWSInventory:
        return AWSInventory(self._identity, self._region)

    def list_vms(self) -> Iterator[VM]:
        with self._connect() as ec2:
            for instance in ec2.list_instances(self._selector.filters):
                # The selector checks the tags again. The filters only save work.
                if vm := self._selector.select(instance, self._region):
                    yield vm

    def delete_vm(self, vm: VM) -> None:
        with self._connect() as ec2:
            if instance := self._take_last_look(ec2, vm):
                locks.unlock_and_terminate(ec2, instance)

    def stop_vm(self, vm: VM) -> None:
        with self._connect() as ec2, suppress(NotFoundError):
            if instance := self._take_last_look(ec2, vm):
                power.stop(ec2, instance)

    def start_vm(self, vm: VM) -> None:
        with self._connect() as ec2:
            power.start(ec2, self._instance_id(vm))

    def list_locks(self, vms: Sequence[VM]) -> Mapping[str, Lock]:
        return {vm.provider_id: locks.listed_lock(vm.tags, spot=vm.original is True) for vm in vms}

    def lock_vm(self, vm: VM) -> Lock:
        with self._connect() as ec2, suppress(NotFoundError):
            instance = ec2.read_instance(self._instance_id(vm))
            if instance and self._selector.select(instance, self._region):
                return locks.lock(ec2, instance)
        return Lock.NONE

    def unlock_vm(self, vm: VM) -> None:
        with self._connect() as ec2, suppress(NotFoundError):
            instance = ec2.read_instance(self._instance_id(vm))
            if instance and LOCK_MARK in instance.tags:
                confirm_deletion()
                locks.unlock(ec2, instance)

    def _take_last_look(self, ec2: EC2, vm: VM) -> Instance | None:
        """The instance as it is now, or None if it is gone. Raises RefusedError if it has changed."""
        if instance := ec2.read_instance(self._instance_id(vm)):
            check_last_look(vm, self._selector.select(instance, self._region))
        return instance

    def _instance_id(self, vm: VM) -> str:
        instance_id = self.vm_id(vm.provider_id)
        if instance_id is None or vm.uid not in ("", instance_id):
            raise RefusedError(f"{vm.provider_id!r} is not an instance that this driver listed; scan again")
        return instance_id

    def _connect(self) -> EC2:
        # These import botocore, which only a cluster on AWS should pay for.
        from mcm_aws.credentials import Credentials
        from mcm_aws.ec2 import EC2

        with self._credentials_lock:
            self._credentials = self._credentials or Credentials(self._identity, self._region)
        return EC2(self._region, self._credentials)
