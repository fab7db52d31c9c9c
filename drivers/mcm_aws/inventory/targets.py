"""Finds what is still behind a load balancer. AWS leaves targets registered after they are gone."""

import ipaddress
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from mcm_aws.errors import NotFoundError
from mcm_aws.inventory.region import WITH_MANAGED, Region
from mcm_aws.listing import as_filters
from mcm_aws.parsing.replies import child, items_of, required

_FILTER_VALUES = 200
_PREFIX_LENGTH = 28
"""The size of every IPv4 prefix that EC2 delegates to an interface."""


class TargetFinder:
    """Thread-safe. It remembers the addresses of each VPC, so use one for each inventory call."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._interfaces: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()

    def existing(self, instance_ids: Sequence[str]) -> list[str]:
        """Those of these instances that are not terminated."""
        found: set[str] = set()
        for start in range(0, len(instance_ids), _FILTER_VALUES):
            # Unlike a list of IDs, a filter does not fail on an instance that EC2 has forgotten.
            filters = {"instance-id": instance_ids[start : start + _FILTER_VALUES]}
            found.update(each.id for each in self._region.list_instances(filters, **WITH_MANAGED))
        return [each for each in instance_ids if each in found]

    def of_group(self, group: Mapping[str, Any]) -> list[str]:
        """The IDs of the instances, interfaces and other targets that are behind a target group."""
        call, arn = "elbv2:DescribeTargetHealth", group["TargetGroupArn"]
        try:
            targets = list(
                self._region.list_parsed(call, "TargetHealthDescriptions", dict, TargetGroupArn=arn)
            )
        except NotFoundError:
            return []
        failing = [each["Target"] for each in targets if _is_failing(each)]
        # A target that passes its health check exists, even where these credentials cannot see it.
        working = [each["Target"] for each in targets if not _is_failing(each)]
        if group.get("TargetType", "instance") == "instance":
            return [each["Id"] for each in working] + self.existing([each["Id"] for each in failing])
        if group["TargetType"] != "ip":
            return [each["Id"] for each in working + failing]
        users = [self._find_interface(group["VpcId"], each["Id"]) or each["Id"] for each in working]
        for target in failing:
            if target.get("AvailabilityZone") == "all" or ":" in target["Id"]:  # outside the VPC, or IPv6
                users.append(target["Id"])
            elif interface_id := self._find_interface(group["VpcId"], target["Id"]):
                users.append(interface_id)
        return users

    def _find_interface(self, vpc: str, address: str) -> str | None:
        with self._lock:
            if vpc not in self._interfaces:
                arguments = {"Filters": as_filters({"vpc-id": [vpc]}), **WITH_MANAGED}
                self._interfaces[vpc] = dict(
                    self._region.list_ec2(
                        "DescribeNetworkInterfaces", "networkInterfaceSet", _addresses, **arguments
                    )
                )
        prefix = str(ipaddress.ip_network(f"{address}/{_PREFIX_LENGTH}", strict=False))
        return self._interfaces[vpc].get(address) or self._interfaces[vpc].get(prefix)


def _is_failing(target: Mapping[str, Any]) -> bool:
    return target.get("TargetHealth", {}).get("State") in ("unhealthy", "unhealthy.draining", "unused")


def _addresses(item: Element) -> Iterator[tuple[str, str]]:
    """Each IPv4 address and prefix of an interface, with the interface's ID."""
    interface_id = required(item, "networkInterfaceId")
    for list_name, name in (("privateIpAddressesSet", "privateIpAddress"), ("ipv4PrefixSet", "ipv4Prefix")):
        for each in items_of(child(item, list_name)):
            yield required(each, name), interface_id
