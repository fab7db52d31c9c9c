"""The Inventory of an AWS account. Like the driver, it imports botocore only at its first call."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from mcm.driver import (
    SWEEP_TAG,
    Resource,
    ResourceKind,
    check_deletion,
    check_resource,
    confirm_deletion,
    parts_to_spare,
)
from mcm_aws import locks, power
from mcm_aws.errors import NotFoundError, UnreadableReplyError
from mcm_aws.identities import Identity
from mcm_aws.instances import Instance
from mcm_aws.regions import check_region
from mcm_aws.resources import calls_for, from_instance

if TYPE_CHECKING:
    from mcm_aws.account import Account
    from mcm_aws.ec2 import EC2

# Half of what EC2 allows, because dozens of pages are in memory at once.
_PAGE_SIZE = 500


class AWSInventory:
    lists_by_region = True

    def __init__(self, identity: Identity, home: str = "") -> None:
        self._identity, self._home = identity, home
        self._opened: Account | None = None
        self._lock = threading.Lock()

    def account_id(self) -> str:
        return self._account.identify()[1]

    def list_regions(self) -> Sequence[str]:
        return self._account.list_regions()

    def list_resources(self, kind: str, region: str) -> Iterator[Resource]:
        region = check_region(region, "--region")
        with self._account.connect(region) as ec2:
            if kind == ResourceKind.VM:
                for instance in ec2.list_instances({}, page_size=_PAGE_SIZE):
                    yield from_instance(instance, region)
            elif kind == ResourceKind.LOAD_BALANCER:
                yield from self._account.load_balancers(region, retry=True).list_all()
            else:
                calls, place = calls_for(kind), self._account.place(region)
                paging = {} if kind == ResourceKind.IP else {"MaxResults": _PAGE_SIZE}
                yield from ec2.list_ec2(calls.describe, paging, partial(calls.parse, place=place))

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        return self._account.list_prices(kind, region, items)

    def delete_resource(self, resource: Resource, along: Sequence[Resource] = ()) -> None:
        with self._account.connect(resource.region) as ec2:
            if resource.kind == ResourceKind.VM:
                self._delete_vm(ec2, resource, along)
            elif resource.kind == ResourceKind.LOAD_BALANCER:
                self._account.load_balancers(resource.region, retry=False).delete(resource)
            elif (current := self._read(ec2, resource)) and not current.deleting:
                check_deletion(resource, current)
                confirm_deletion()
                calls = calls_for(resource.kind)
                with suppress(NotFoundError):
                    ec2.change(calls.delete, resource.id, **{calls.id_argument: resource.id})

    def stop_resource(self, vm: Resource) -> None:
        with self._account.connect(vm.region) as ec2, suppress(NotFoundError):
            if instance := ec2.read_instance(vm.id):
                check_resource(vm, from_instance(instance, vm.region))
                power.stop(ec2, instance)

    def start_resource(self, vm: Resource) -> None:
        with self._account.connect(vm.region) as ec2:
            power.start(ec2, vm.id)

    def set_sweep_tag(self, vm: Resource, value: str) -> None:
        with self._account.connect(vm.region) as ec2, suppress(NotFoundError):
            instance = ec2.read_instance(vm.id)
            if instance and value:
                check_resource(vm, from_instance(instance, vm.region))
                confirm_deletion()
                ec2.set_tag(vm.id, SWEEP_TAG, value)
            elif instance and SWEEP_TAG in instance.tags:
                confirm_deletion()
                ec2.remove_tag(vm.id, SWEEP_TAG)

    def _delete_vm(self, ec2: EC2, vm: Resource, along: Sequence[Resource]) -> None:
        instance = ec2.read_instance(vm.id)
        if instance is None:
            return
        current = from_instance(instance, vm.region)
        check_deletion(vm, current)
        if spared := parts_to_spare(current, along, partial(self._read, ec2)):
            # Ask first, so that a termination that EC2 would refuse changes nothing on the instance.
            locks.refuse_foreign_lock(ec2, instance)
            confirm_deletion()
            _keep_after_termination(ec2, instance, spared)
        locks.unlock_and_terminate(ec2, instance)

    def _read(self, ec2: EC2, resource: Resource) -> Resource | None:
        """A disk, NIC or address as it is now; None if it is gone."""
        calls, place = calls_for(resource.kind), self._account.place(resource.region)
        arguments = {f"{calls.id_argument}s": [resource.id]}
        with suppress(NotFoundError), ec2.translating(f"ec2:{calls.describe} on {resource.id}"):
            found = list(
                ec2.list_ec2(calls.describe, arguments, partial(calls.parse, place=place), retry=False)
            )
            if [each.id for each in found] not in ([], [resource.id]):
                raise UnreadableReplyError("it is not about that one resource")
            return found[0] if found else None
        return None

    @property
    def _account(self) -> Account:
        from mcm_aws.account import Account

        with self._lock:
            self._opened = self._opened or Account(self._identity, self._home)
            return self._opened


def _keep_after_termination(ec2: EC2, instance: Instance, part_ids: Sequence[str]) -> None:
    """Turn off DeleteOnTermination for these volumes and interfaces. Any failure stops the termination."""
    for part_id, attachment in instance.parts:
        if part_id not in part_ids:
            continue
        if part_id.startswith("vol-"):
            mapping = {"DeviceName": attachment, "Ebs": {"DeleteOnTermination": False}}
            ec2.change(
                "ModifyInstanceAttribute", instance.id, InstanceId=instance.id, BlockDeviceMappings=[mapping]
            )
        else:
            setting = {"AttachmentId": attachment, "DeleteOnTermination": False}
            ec2.change(
                "ModifyNetworkInterfaceAttribute", part_id, NetworkInterfaceId=part_id, Attachment=setting
            )
