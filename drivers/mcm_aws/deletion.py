"""Terminates an instance that has passed its last look, for the collector and for a sweep alike."""

from collections.abc import Collection
from contextlib import nullcontext, suppress

from mcm.driver import LOCK_MARK, RefusedError, Role, confirm_deletion, was_made_with_vm
from mcm_aws import locking
from mcm_aws.connection import Connection
from mcm_aws.errors import NotFoundError
from mcm_aws.listing import Lister, list_persistent_spot_requests, read_parts
from mcm_aws.marks import read_marks
from mcm_aws.parsing.instances import Instance


def check_spot_request(aws: Connection, instance: Instance) -> None:
    request = instance.spot_request
    if request and request in list_persistent_spot_requests(Lister(aws, last_look=True)):
        raise RefusedError(
            f"the persistent Spot request {request} would replace {instance.id}; cancel it first"
        )


def find_parts_to_spare(aws: Connection, instance: Instance) -> list[str]:
    """The parts that must outlive an orphan: kept and shared ones, and volumes that are not its own."""
    parts = read_parts(aws, instance)

    def may_go(part_id: str, attachment: str) -> bool:
        marks, made = read_marks(parts[part_id]["Tags"]), parts[part_id].get("CreateTime")
        if marks["protection"] or marks["shared"] or marks["owner"] or marks["role"] is Role.VOLUME:
            return False
        is_essential = part_id.startswith("eni-") or attachment == instance.root_device
        return is_essential or was_made_with_vm(made, instance.created)

    return [part_id for part_id, attachment in instance.parts if not may_go(part_id, attachment)]


def terminate(aws: Connection, instance: Instance, spared: Collection[str]) -> None:
    """Keep the `spared` parts, lift mcm's lock and terminate. EC2 refuses if a person has locked it."""
    # This raises for a person's lock, so that a termination that EC2 would refuse changes nothing.
    locked = (spared or LOCK_MARK in instance.tags) and locking.check_lock(aws, instance)
    confirm_deletion()
    for part_id, attachment in instance.parts:
        if part_id in spared:
            _keep_after_termination(aws, instance.id, part_id, attachment)
    with suppress(NotFoundError), locking.lifted(aws, instance) if locked else nullcontext():
        if spared or locked:
            confirm_deletion()  # Those changes took time, in which a keep or a Machine may have appeared.
        aws.change("ec2:TerminateInstances", instance.id, InstanceIds=[instance.id])


def _keep_after_termination(aws: Connection, instance_id: str, part_id: str, attachment: str) -> None:
    if part_id.startswith("vol-"):
        devices = [{"DeviceName": attachment, "Ebs": {"DeleteOnTermination": False}}]
        aws.change(
            "ec2:ModifyInstanceAttribute", instance_id, InstanceId=instance_id, BlockDeviceMappings=devices
        )
    else:
        setting = {"AttachmentId": attachment, "DeleteOnTermination": False}
        aws.change(
            "ec2:ModifyNetworkInterfaceAttribute", part_id, NetworkInterfaceId=part_id, Attachment=setting
        )
