"""Stops and starts an instance, for a quarantine and for a sweep alike."""

from contextlib import suppress
from time import sleep

from mcm.driver import RefusedError, UnavailableError, UnstoppableError, confirm_deletion
from mcm_aws import locking
from mcm_aws.connection import Connection
from mcm_aws.errors import NotFoundError
from mcm_aws.listing import read_instance
from mcm_aws.parsing.instances import Instance

_START_READS = 45
_LAGGING_READS = 3
"""EC2 may still call an instance stopped in this many reads after it has accepted a start."""
_SECONDS_BETWEEN_READS = 2


def stop(aws: Connection, instance: Instance) -> None:
    """Stop an instance that has passed its last look."""
    if instance.state in ("stopping", "stopped"):
        return
    with suppress(NotFoundError):
        # EC2 would stop it, but whoever protected it against termination wants it to run.
        locking.check_lock(aws, instance)
        if aws.read(
            "ec2:DescribeInstanceTypes",
            instance.type,
            lambda reply: reply["InstanceTypes"][0]["InstanceStorageSupported"],
            InstanceTypes=[instance.type],
        ):
            raise UnstoppableError(
                f"{instance.id} is not stopped, because that would erase its instance store volumes"
            )
        confirm_deletion()
        aws.change("ec2:StopInstances", instance.id, InstanceIds=[instance.id])


def start(aws: Connection, instance_id: str) -> None:
    """Return once the instance runs. EC2 can accept a start, and then put the instance back to stopped."""
    for reads in range(_START_READS):
        instance = read_instance(aws, instance_id)
        if instance is None:
            raise RefusedError(f"{instance_id} has been terminated, so it cannot be started")
        if instance.state == "running":
            return
        if instance.state == "stopping" and not reads:
            raise RefusedError(f"{instance_id} is still stopping; start it once it has stopped")
        if instance.state == "stopped" and not reads:
            aws.change("ec2:StartInstances", instance_id, InstanceIds=[instance_id])
        elif instance.state != "pending" and reads > _LAGGING_READS:
            raise UnavailableError(
                f"{instance_id} stopped again after EC2 accepted its start; "
                "check the zone's capacity, and that these credentials may use its volumes' KMS key"
            )
        else:
            sleep(_SECONDS_BETWEEN_READS)
    raise UnavailableError(f"{instance_id} is still starting; try again to see whether it has come up")
