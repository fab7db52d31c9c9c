"""The EC2 calls about instances. Only the listing retries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from mcm_aws.connection import Connection
from mcm_aws.errors import NotFoundError, UnreadableReplyError
from mcm_aws.instances import LISTED_STATES, Instance, from_botocore, from_xml

PAGE_SIZE = 1000


class EC2(Connection):
    def list_instances(
        self, filters: Mapping[str, Sequence[str]], *, page_size: int = PAGE_SIZE, retry: bool = True
    ) -> Iterator[Instance]:
        """The instances that pass the filters and are not terminated."""
        filters = {**filters, "instance-state-name": LISTED_STATES}
        wanted = [{"Name": name, "Values": list(values)} for name, values in filters.items()]
        arguments = {"Filters": wanted, "MaxResults": page_size}
        instances = self.list_ec2("DescribeInstances", arguments, from_xml, retry=retry)
        return (instance for instance in instances if instance.state != "terminated")

    def read_instance(self, instance_id: str) -> Instance | None:
        """One instance, or None if it is gone or shutting down.

        botocore parses this reply, so that a deletion never rests on the driver's own parser alone.
        """
        with suppress(NotFoundError), self._about("DescribeInstances", instance_id) as client:
            instances, token = from_botocore(client.describe_instances(InstanceIds=[instance_id]))
            if token or [each.id for each in instances] not in ([], [instance_id]):
                raise UnreadableReplyError("it is not about that one instance")
            if instances and instances[0].state not in ("shutting-down", "terminated"):
                return instances[0]
        return None

    def terminate(self, instance_id: str) -> None:
        with suppress(NotFoundError), self._about("TerminateInstances", instance_id) as client:
            reply = client.terminate_instances(InstanceIds=[instance_id])
            _require_confirmed(reply.get("TerminatingInstances", ()), instance_id)

    def stop(self, instance_id: str) -> None:
        with suppress(NotFoundError), self._about("StopInstances", instance_id) as client:
            reply = client.stop_instances(InstanceIds=[instance_id])
            _require_confirmed(reply.get("StoppingInstances", ()), instance_id)

    def start(self, instance_id: str) -> None:
        with self._about("StartInstances", instance_id) as client:
            reply = client.start_instances(InstanceIds=[instance_id])
            _require_confirmed(reply.get("StartingInstances", ()), instance_id)

    def has_instance_store(self, instance_type: str) -> bool:
        """Whether this type has local disks, which a stop erases."""
        with self._about("DescribeInstanceTypes", instance_type) as client:
            [found] = client.describe_instance_types(InstanceTypes=[instance_type])["InstanceTypes"]
            return bool(found["InstanceStorageSupported"])

    def has_termination_protection(self, instance_id: str) -> bool:
        with self._about("DescribeInstanceAttribute", instance_id) as client:
            reply = client.describe_instance_attribute(
                InstanceId=instance_id, Attribute="disableApiTermination"
            )
            return bool(reply["DisableApiTermination"]["Value"])

    def set_termination_protection(self, instance_id: str, protected: bool) -> None:
        self.change(
            "ModifyInstanceAttribute",
            instance_id,
            InstanceId=instance_id,
            DisableApiTermination={"Value": protected},
        )

    def set_tag(self, instance_id: str, key: str, value: str) -> None:
        self.change("CreateTags", instance_id, Resources=[instance_id], Tags=[{"Key": key, "Value": value}])

    def remove_tag(self, instance_id: str, key: str) -> None:
        self.change("DeleteTags", instance_id, Resources=[instance_id], Tags=[{"Key": key}])

    def _about(self, action: str, subject: str) -> AbstractContextManager[Any]:
        return self.calling("ec2", f"ec2:{action} on {subject}")


def _require_confirmed(changes: Sequence[Mapping[str, Any]], instance_id: str) -> None:
    if [change.get("InstanceId") for change in changes] != [instance_id]:
        raise UnreadableReplyError("it does not confirm the change")
