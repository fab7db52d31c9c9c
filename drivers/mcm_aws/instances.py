"""Reads instances out of DescribeInstances replies: from botocore's parse, or at a fraction of its cost."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

INSTANCE_ID = re.compile(r"i-(?:[0-9a-f]{17}|[0-9a-f]{8})")
LISTED_STATES = ("pending", "running", "stopping", "stopped", "shutting-down")

_ROOT = re.compile(rb'\s*(?:<\?xml[^>]*\?>\s*)?<DescribeInstancesResponse(?:\s+xmlns="[^"]*")?\s*>')
# Small enough that a chunk's elements are freed before the garbage collector ages them.
_CHUNK = 8192


class UnreadableReplyError(Exception):
    """Says what was wrong without quoting the reply, which could echo a credential."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Instance:
    id: str
    state: str
    tags: Mapping[str, str]
    type: str
    zone: str
    private_dns_name: str
    created: datetime | None
    operator: str
    """The AWS service that manages it, if one does."""

    def __post_init__(self) -> None:
        if not INSTANCE_ID.fullmatch(self.id):
            raise UnreadableReplyError("an instance has no valid ID")
        if self.state not in LISTED_STATES and self.state != "terminated":
            raise UnreadableReplyError(f"{self.id} has no known state")


@dataclass(frozen=True, slots=True)
class Page:
    instances: tuple[Instance, ...]
    next_token: str


def from_stock(reply: Mapping[str, Any]) -> Page:
    # botocore makes an empty reply of any XML that it does not know, a proxy's HTML page included.
    if "Reservations" not in reply:
        raise UnreadableReplyError("it is not a list of instances")
    try:
        instances = [_stock_instance(item) for each in reply["Reservations"] for item in each["Instances"]]
    except (KeyError, TypeError):
        raise UnreadableReplyError("an instance is incomplete") from None
    return Page(tuple(instances), reply.get("NextToken", ""))


def _stock_instance(item: Mapping[str, Any]) -> Instance:
    times = [each.get("Attachment", {}).get("AttachTime") for each in item.get("NetworkInterfaces", ())]
    operator = item.get("Operator", {})
    return Instance(
        id=item["InstanceId"],
        state=item["State"]["Name"],
        tags={tag["Key"]: tag.get("Value", "") for tag in item.get("Tags", ())},
        type=item.get("InstanceType", ""),
        zone=item.get("Placement", {}).get("AvailabilityZone", ""),
        private_dns_name=item.get("PrivateDnsName", ""),
        # LaunchTime is the latest start, but the first interface stays attached through a stop.
        created=min(filter(None, [item.get("LaunchTime"), *times]), default=None),
        operator=(operator.get("Principal") or "an AWS service") if operator.get("Managed") else "",
    )


def from_xml(body: bytes) -> Page:
    """What `from_stock` gives for the same reply. Fields we do not use are skipped; all else must fit."""
    start = _ROOT.match(body)
    if not start:
        raise UnreadableReplyError("it is not a list of instances")
    builder = TreeBuilder()
    # An element opened by hand is a handle on the tree while it grows.
    document = builder.start("document", {})
    parser = XMLParser(target=builder)
    instances: list[Instance] = []
    try:
        # Starting here leaves no place for a DTD, and spares expat a namespace on every name.
        parser.feed(b"<DescribeInstancesResponse>")
        root = document[0]
        for offset in range(start.end(), len(body), _CHUNK):
            parser.feed(body[offset : offset + _CHUNK])
            if (growing := root.find("reservationSet")) is not None:
                instances += _instances(growing[:-1])
                del growing[:-1]
        parser.close()
    except ParseError:
        raise UnreadableReplyError("its XML is broken or cut off") from None

    reservations = _child(root, "reservationSet")
    # An unknown element here could be a token by another name, and the listing would end early.
    if reservations is None or any(
        each.tag not in ("requestId", "reservationSet", "nextToken") for each in root
    ):
        raise UnreadableReplyError("it is not a list of instances")
    instances += _instances(_items(reservations))
    return Page(tuple(instances), _text(root, "nextToken"))


def _instances(reservations: list[Element]) -> Iterator[Instance]:
    for reservation in reservations:
        members = _child(reservation, "instancesSet")
        if reservation.tag != "item" or members is None:
            raise UnreadableReplyError("a reservation has no instances")
        for item in _items(members):
            yield _instance(item)


def _instance(item: Element) -> Instance:
    tags = {_text(tag, "key"): _text(tag, "value") for tag in _items(_child(item, "tagSet"))}
    if "" in tags:
        raise UnreadableReplyError("a tag has no key")
    interfaces = _items(_child(item, "networkInterfaceSet"))
    times = [
        _text(item, "launchTime"),
        *(_text(_child(each, "attachment"), "attachTime") for each in interfaces),
    ]
    operator = _child(item, "operator")
    managed = _text(operator, "managed")
    if managed not in ("", "true", "false"):
        raise UnreadableReplyError("an instance is neither managed nor unmanaged")
    return Instance(
        id=_text(item, "instanceId"),
        state=_text(_child(item, "instanceState"), "name"),
        tags=tags,
        type=_text(item, "instanceType"),
        zone=_text(_child(item, "placement"), "availabilityZone"),
        private_dns_name=_text(item, "privateDnsName"),
        created=min(map(_time, filter(None, times)), default=None),
        operator=(_text(operator, "principal") or "an AWS service") if managed == "true" else "",
    )


def _child(parent: Element | None, name: str) -> Element | None:
    found = () if parent is None else parent.findall(name)
    if len(found) > 1:
        raise UnreadableReplyError(f"<{name}> is repeated")
    return found[0] if found else None


def _text(parent: Element | None, name: str) -> str:
    child = _child(parent, name)
    if child is None:
        return ""
    if len(child):
        raise UnreadableReplyError(f"<{name}> is not text")
    return child.text or ""


def _items(parent: Element | None) -> list[Element]:
    if parent is None:
        return []
    items = parent.findall("item")
    if len(items) != len(parent) or (parent.text or "").strip():
        raise UnreadableReplyError(f"<{parent.tag}> is not a list")
    return items


def _time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UnreadableReplyError("a time is malformed") from None
    if moment.tzinfo is None:
        raise UnreadableReplyError("a time has no zone")
    return moment
