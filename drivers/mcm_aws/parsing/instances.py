"""The Instance record, read from a DescribeInstances reply as XML or as botocore has parsed it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Any
from xml.etree.ElementTree import Element

import msgspec

from mcm.driver import PowerState
from mcm_aws.errors import UnreadableReplyError
from mcm_aws.parsing.replies import child, items_of, parse_time, required, tags_of, text

INSTANCE_ID = re.compile(r"i-(?:[0-9a-f]{17}|[0-9a-f]{8})")
_POWER_STATES = MappingProxyType(
    {
        "pending": PowerState.RUNNING,
        "running": PowerState.RUNNING,
        "stopping": PowerState.STOPPING,
        "stopped": PowerState.STOPPED,
        "shutting-down": PowerState.STOPPING,
    }
)
LISTED_STATES = tuple(_POWER_STATES)


class Instance(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    id: str
    state: str
    tags: Mapping[str, str]
    type: str
    zone: str
    vpc: str
    private_dns_name: str
    created: datetime | None
    started: datetime | None
    spot: bool
    spot_request: str
    tenancy: str
    usage_operation: str
    """The billing code of its operating system, such as RunInstances:0002 for Windows."""
    root_device: str
    parts: tuple[tuple[str, str], ...]
    """The volumes and NICs that its termination would delete, each with its device name or attachment ID."""
    operator: str
    """The AWS service that manages it, if one does."""

    def __post_init__(self) -> None:
        if not INSTANCE_ID.fullmatch(self.id):
            raise UnreadableReplyError("an instance has no valid ID")
        if self.state not in LISTED_STATES and self.state != "terminated":
            raise UnreadableReplyError(f"{self.id} has no known state")

    @property
    def power_state(self) -> PowerState:
        return _POWER_STATES.get(self.state, PowerState.UNKNOWN)


def from_botocore(reply: Mapping[str, Any]) -> tuple[list[Instance], str]:
    """A page's instances and the next page's token."""
    # botocore makes an empty reply of any XML that it does not know, a proxy's HTML page included.
    if "Reservations" not in reply:
        raise UnreadableReplyError("it is not a list of instances")
    instances = [_from_dict(item) for each in reply["Reservations"] for item in each["Instances"]]
    return instances, reply.get("NextToken", "")


def _from_dict(item: Mapping[str, Any]) -> Instance:
    times = [each.get("Attachment", {}).get("AttachTime") for each in item.get("NetworkInterfaces", ())]
    parts = [
        (each["Ebs"]["VolumeId"], each["DeviceName"])
        for each in item.get("BlockDeviceMappings", ())
        if each.get("Ebs", {}).get("DeleteOnTermination")
    ] + [
        (each["NetworkInterfaceId"], each["Attachment"]["AttachmentId"])
        for each in item.get("NetworkInterfaces", ())
        if each.get("Attachment", {}).get("DeleteOnTermination")
    ]
    operator = item.get("Operator", {})
    return Instance(
        id=item["InstanceId"],
        state=item["State"]["Name"],
        tags=tags_from_botocore(item.get("Tags", ())),
        type=item.get("InstanceType", ""),
        zone=item.get("Placement", {}).get("AvailabilityZone", ""),
        vpc=item.get("VpcId", ""),
        private_dns_name=item.get("PrivateDnsName", ""),
        # LaunchTime is the latest start, but the first interface stays attached through a stop.
        created=min(filter(None, [item.get("LaunchTime"), *times]), default=None),
        started=item.get("LaunchTime"),
        spot=item.get("InstanceLifecycle") == "spot",
        spot_request=item.get("SpotInstanceRequestId", ""),
        tenancy=item.get("Placement", {}).get("Tenancy", ""),
        usage_operation=item.get("UsageOperation", ""),
        root_device=item.get("RootDeviceName", ""),
        parts=tuple(parts),
        operator=(operator.get("Principal") or "an AWS service") if operator.get("Managed") else "",
    )


def tags_from_botocore(tags: Iterable[Mapping[str, str]]) -> Mapping[str, str]:
    return MappingProxyType({tag["Key"]: tag.get("Value", "") for tag in tags})


def from_reservation(reservation: Element) -> Iterator[Instance]:
    """Gives what `from_botocore` gives for the same reservation."""
    members = child(reservation, "instancesSet")
    if members is None:
        raise UnreadableReplyError("a reservation has no instances")
    return map(_from_element, items_of(members))


def _from_element(item: Element) -> Instance:
    times, parts = [text(item, "launchTime")], []
    for device in items_of(child(item, "blockDeviceMapping")):
        if text(volume := child(device, "ebs"), "deleteOnTermination") == "true":
            parts.append((required(volume, "volumeId"), required(device, "deviceName")))
    for interface in items_of(child(item, "networkInterfaceSet")):
        attachment = child(interface, "attachment")
        times.append(text(attachment, "attachTime"))
        if text(attachment, "deleteOnTermination") == "true":
            parts.append((required(interface, "networkInterfaceId"), required(attachment, "attachmentId")))
    placement = child(item, "placement")
    return Instance(
        id=text(item, "instanceId"),
        state=text(child(item, "instanceState"), "name"),
        tags=tags_of(item),
        type=text(item, "instanceType"),
        zone=text(placement, "availabilityZone"),
        vpc=text(item, "vpcId"),
        private_dns_name=text(item, "privateDnsName"),
        created=min(map(parse_time, filter(None, times)), default=None),
        started=parse_time(times[0]) if times[0] else None,
        spot=text(item, "instanceLifecycle") == "spot",
        spot_request=text(item, "spotInstanceRequestId"),
        tenancy=text(placement, "tenancy"),
        usage_operation=text(item, "usageOperation"),
        root_device=text(item, "rootDeviceName"),
        parts=tuple(parts),
        operator=operator_of(item),
    )


def operator_of(item: Element) -> str:
    """The AWS service that manages an instance, volume or network interface; empty if none does."""
    operator = child(item, "operator")
    managed = text(operator, "managed")
    if managed not in ("", "true", "false"):
        raise UnreadableReplyError("<managed> is neither true nor false")
    return (text(operator, "principal") or "an AWS service") if managed == "true" else ""
