"""Lists and terminates the instances of one selector in one region."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mcm.driver import VM, RefusedError, confirm_deletion
from mcm_aws.identities import Identity, account
from mcm_aws.instances import INSTANCE_ID
from mcm_aws.selectors import ClusterAPISelector, GardenerSelector

if TYPE_CHECKING:
    from mcm_aws.credentials import Credentials
    from mcm_aws.ec2 import EC2

# The place may be a region, a zone or empty; Kubernetes also takes a bare instance ID.
_PROVIDER_ID = re.compile(rf"(?:aws://(?:[a-z0-9-]*/){{0,3}})?({INSTANCE_ID.pattern})/?")


class AWSDriver:
    def __init__(
        self, region: str, selector: GardenerSelector | ClusterAPISelector, identity: Identity
    ) -> None:
        self._region = region
        self._selector = selector
        self._identity = identity
        self._credentials: Credentials | None = None
        self._lock = threading.Lock()

    @property
    def scope(self) -> str:
        return f"aws:{account(self._identity)} {self._region} {self._selector}"

    def vm_id(self, provider_id: str) -> str | None:
        match = _PROVIDER_ID.fullmatch(provider_id.strip().lower())
        return match[1] if match else None

    def list_vms(self) -> Iterator[VM]:
        with self._connect() as ec2:
            for instance in ec2.instances(self._selector.filters):
                # The selector checks the tags again: a filter only saves work.
                if instance.state != "terminated" and (vm := self._selector.select(instance, self._region)):
                    yield vm

    def delete_vm(self, vm: VM) -> None:
        instance_id = self.vm_id(vm.provider_id)
        if instance_id is None or vm.uid not in ("", instance_id):
            raise RefusedError(f"{vm.provider_id!r} is not an instance that this driver listed; scan again")
        with self._connect() as ec2:
            instance = ec2.instance(instance_id)
            if instance is None or instance.state in ("shutting-down", "terminated"):
                return
            if change := _change(vm, self._selector.select(instance, self._region)):
                raise RefusedError(f"{instance_id} {change}; the next pass judges it afresh")
            confirm_deletion()
            ec2.terminate(instance_id)

    def _connect(self) -> EC2:
        from mcm_aws.credentials import Credentials
        from mcm_aws.ec2 import EC2

        with self._lock:
            self._credentials = self._credentials or Credentials(self._identity, self._region)
        return EC2(self._region, self._credentials)


def _change(listed: VM, now: VM | None) -> str:
    if now is None:
        return "no longer has the cluster's tags"
    if now.protected:
        return "has the keep tag or is not a worker"
    if now.owner:
        return f"belongs to {now.owner!r}"
    if now.machine_name != listed.machine_name:
        return f"was renamed to {now.machine_name!r} since it was listed"
    return ""
