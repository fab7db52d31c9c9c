"""What AWS bills for a resource, and each item's monthly on-demand price from the Price List Query API."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from mcm.driver import HOURS_PER_MONTH, Charge
from mcm_aws.errors import UnreadableReplyError
from mcm_aws.listing import Lister
from mcm_aws.parsing.instances import Instance

PriceLookup = Callable[[Lister, str, str], Iterable[float]]
"""Gives each price that AWS lists for a region and an item. One counts only if it is the only one."""

API_REGION = "us-east-1"
"""One of the few regions that serve the API. It has the prices of all regions."""

_LINUX = "RunInstances"
_WINDOWS = "RunInstances:0002"
_GP3_FREE_IOPS = 3000
_GP3_FREE_THROUGHPUT = 125
_IO2_TIER = 32_000


class _Rate(msgspec.Struct, rename="camel"):
    unit: str
    price_per_unit: dict[str, str]


class _Offer(msgspec.Struct, rename="camel"):
    price_dimensions: dict[str, _Rate]


class _Description(msgspec.Struct):
    attributes: dict[str, str]


class _Product(msgspec.Struct):
    product: _Description
    terms: dict[str, dict[str, _Offer]]


def charge_instance(instance: Instance) -> tuple[Charge, ...]:
    """The item is the type, followed by whatever changes its price: `m5.large/windows/spot`."""
    words = [instance.type]
    if instance.usage_operation not in ("", _LINUX):
        words.append("windows" if instance.usage_operation == _WINDOWS else instance.usage_operation)
    if instance.tenancy not in ("", "default"):
        words.append(instance.tenancy)
    if instance.spot:
        words.append("spot")
    return (Charge(sys.intern("/".join(words))),)


def charge_volume(volume_type: str, gibibytes: int, iops: int, throughput: int) -> tuple[Charge, ...] | None:
    if not gibibytes:
        return None
    amounts = {"": gibibytes}
    if volume_type == "gp3":
        amounts |= {"/iops": iops - _GP3_FREE_IOPS, "/throughput": throughput - _GP3_FREE_THROUGHPUT}
    elif volume_type == "io1":
        amounts["/iops"] = iops
    elif volume_type == "io2":
        amounts["/iops"] = min(iops, _IO2_TIER)
        amounts["/iops-tier2"] = min(iops - _IO2_TIER, _IO2_TIER)
        amounts["/iops-tier3"] = iops - 2 * _IO2_TIER
    return tuple(
        Charge(sys.intern(volume_type + suffix), amount) for suffix, amount in amounts.items() if amount > 0
    )


def of_instance(api: Lister, region: str, item: str) -> Iterator[float]:
    instance_type, *words = item.split("/")
    if "spot" in words or "host" in words:
        return  # Spot has no list price, and a Dedicated Host is billed as a whole.
    operation = next((word for word in words if word.startswith(_LINUX)), _LINUX)
    for attributes, unit, usd in _rates(
        api,
        "AmazonEC2",
        regionCode=region,
        instanceType=instance_type,
        operation=_WINDOWS if "windows" in words else operation,
        tenancy="Dedicated" if "dedicated" in words else "Shared",
        capacitystatus="Used",
    ):
        if unit == "hrs" and attributes.get("marketoption", "OnDemand") == "OnDemand":
            yield usd * HOURS_PER_MONTH


def of_volume(api: Lister, region: str, item: str) -> Iterator[float]:
    volume_type, _, extra = item.partition("/")
    iops_group = "EBS " + extra.replace("iops", "IOPS").replace("-tier", " Tier ")
    for attributes, unit, usd in _rates(api, "AmazonEC2", regionCode=region, volumeApiName=volume_type):
        is_storage = not extra and unit in ("gb-mo", "gb-month")
        if is_storage or (unit == "iops-mo" and attributes.get("group") == iops_group):
            yield usd
        elif extra == "throughput" and unit == "gibps-mo":
            yield usd / 1024  # A volume's throughput is in MiB/s.


def of_address(api: Lister, region: str, item: str) -> Iterator[float]:
    rates = _rates(api, "AmazonVPC", regionCode=region, group="VPCPublicIPv4Address")
    return (usd * HOURS_PER_MONTH for _, unit, usd in rates if unit == "hrs" and item == "public")


def of_snapshot(api: Lister, region: str, item: str) -> Iterator[float]:
    usage = {"standard": "EBS:SnapshotUsage", "archive": "EBS:SnapshotArchiveStorage"}.get(item, "")
    return _of_usage(api, "AmazonEC2", region, "Storage Snapshot", usage)


def of_load_balancer(api: Lister, region: str, item: str) -> Iterator[float]:
    family = "Load Balancer" if item == "classic" else f"Load Balancer-{item.title()}"
    return _of_usage(api, "AWSELB", region, family, "LoadBalancerUsage")


def of_nat_gateway(api: Lister, region: str, item: str) -> Iterator[float]:
    return _of_usage(api, "AmazonEC2", region, "NAT Gateway", "NatGateway-Hours")


def of_endpoint(api: Lister, region: str, item: str) -> Iterator[float]:
    return _of_usage(api, "AmazonVPC", region, "VpcEndpoint", "VpcEndpoint-Hours")


def _of_usage(api: Lister, service: str, region: str, family: str, usage: str) -> Iterator[float]:
    """A usage type may begin with its region's code, such as `EUC1-`. `TS-` stands for a trust store."""
    pattern = re.compile(rf"(?!TS-)([A-Z]{{2,4}}[0-9]?-)?{re.escape(usage)}")
    for attributes, unit, usd in _rates(api, service, regionCode=region, productFamily=family):
        if pattern.fullmatch(attributes.get("usagetype", "")) and unit in ("hrs", "gb-mo"):
            yield usd * HOURS_PER_MONTH if unit == "hrs" else usd


def _rates(api: Lister, service: str, **fields: str) -> Iterator[tuple[Mapping[str, str], str, float]]:
    """The attributes, unit in lower case, and USD price of each on-demand rate of the matching products."""
    filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in fields.items()]
    for rates in api.list_parsed(
        "pricing:GetProducts", "PriceList", _read_rates, ServiceCode=service, Filters=filters
    ):
        yield from (rate for rate in rates if 0 < rate[2] < math.inf)


def _read_rates(entry: str) -> list[tuple[Mapping[str, str], str, float]]:
    try:
        product = msgspec.json.decode(entry, type=_Product)
    except msgspec.DecodeError:
        raise UnreadableReplyError("a product is malformed") from None
    return [
        (product.product.attributes, rate.unit.lower(), float(rate.price_per_unit.get("USD", 0)))
        for offer in product.terms.get("OnDemand", {}).values()
        for rate in offer.price_dimensions.values()
    ]
