"""Stopping and starting a freshly read instance, for a quarantine and for a sweep."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mcm.driver import RefusedError, UnstoppableError, confirm_deletion
from mcm_aws import locks

if TYPE_CHECKING:
    from mcm_aws.ec2 import EC2
    from mcm_aws.instances import Instance


def stop(ec2: EC2, instance: Instance) -> None:
    if instance.state in ("stopping", "stopped"):
        return
    # EC2 would stop it, but whoever protected it against termination wants it to run.
    locks.refuse_foreign_lock(ec2, instance)
    if ec2.has_instance_store(instance.type):
        raise UnstoppableError(
            f"{instance.id} is not stopped, because that would erase its instance store volumes"
        )
    confirm_deletion()
    ec2.stop(instance.id)


def start(ec2: EC2, instance_id: str) -> None:
    instance = ec2.read_instance(instance_id)
    if instance is None:
        raise RefusedError(f"{instance_id} has been terminated, so it cannot be started")
    if instance.state == "stopping":
        raise RefusedError(f"{instance_id} is still stopping; start it once it has stopped")
    if instance.state == "stopped":
        ec2.start(instance_id)
