"""Looks up monthly on-demand prices in USD with the Price List Query API."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Set

import msgspec

from mcm.driver import HOURS_PER_MONTH, ResourceKind
from mcm_aws.charges import LINUX, PUBLIC_ADDRESS, WINDOWS
from mcm_aws.connection import Connection
from mcm_aws.errors import UnreadableReplyError

API_REGION = "us-east-1"
"""One of the few regions that serve the API. It has the prices of all regions."""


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


def list_prices(api: Connection, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
    """The price of each item for which AWS lists exactly one."""
    candidates: list[tuple[str, float]] = []
    if kind == ResourceKind.VM:
        for item in sorted(items):
            candidates += _instance_prices(api, region, item)
    elif kind == ResourceKind.DISK:
        for volume_type in sorted({item.partition("/")[0] for item in items}):
            candidates += _volume_prices(api, region, volume_type)
    elif kind == ResourceKind.IP and PUBLIC_ADDRESS in items:
        rates = _rates(api, "AmazonVPC", regionCode=region, group="VPCPublicIPv4Address")
        candidates += [(PUBLIC_ADDRESS, usd * HOURS_PER_MONTH) for _, unit, usd in rates if unit == "hrs"]
    prices = {item: {usd for name, usd in candidates if name == item} for item in items}
    return {item: found.pop() for item, found in prices.items() if len(found) == 1}


def _instance_prices(api: Connection, region: str, item: str) -> Iterator[tuple[str, float]]:
    instance_type, *words = item.split("/")
    if (
        "spot" in words or "host" in words
    ):  # Spot has no list price, and a Dedicated Host is billed as a whole.
        return
    operation = next((word for word in words if word.startswith(LINUX)), LINUX)
    for attributes, unit, usd in _rates(
        api,
        "AmazonEC2",
        regionCode=region,
        instanceType=instance_type,
        operation=WINDOWS if "windows" in words else operation,
        tenancy="Dedicated" if "dedicated" in words else "Shared",
        capacitystatus="Used",
    ):
        if unit == "hrs" and attributes.get("marketoption", "OnDemand") == "OnDemand":
            yield item, usd * HOURS_PER_MONTH


def _volume_prices(api: Connection, region: str, volume_type: str) -> Iterator[tuple[str, float]]:
    iops_tiers = {"EBS IOPS": "iops", "EBS IOPS Tier 2": "iops-tier2", "EBS IOPS Tier 3": "iops-tier3"}
    for attributes, unit, usd in _rates(api, "AmazonEC2", regionCode=region, volumeApiName=volume_type):
        if unit in ("gb-mo", "gb-month"):
            yield volume_type, usd
        elif unit == "iops-mo" and attributes.get("group") in iops_tiers:
            yield f"{volume_type}/{iops_tiers[attributes['group']]}", usd
        elif unit == "gibps-mo":
            yield f"{volume_type}/throughput", usd / 1024  # A volume's throughput is in MiB/s.


def _rates(api: Connection, service: str, **fields: str) -> Iterator[tuple[Mapping[str, str], str, float]]:
    """The attributes, unit in lower case, and USD price of each on-demand rate of the matching products."""
    filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in fields.items()]
    for entry in api.list_parsed("pricing", "GetProducts", "PriceList", ServiceCode=service, Filters=filters):
        with api.translating("pricing:GetProducts"):
            try:
                product = msgspec.json.decode(entry, type=_Product)
            except msgspec.DecodeError:
                raise UnreadableReplyError("a product is malformed") from None
            rates = [
                (product.product.attributes, rate.unit.lower(), float(rate.price_per_unit.get("USD", 0)))
                for offer in product.terms.get("OnDemand", {}).values()
                for rate in offer.price_dimensions.values()
            ]
        yield from (rate for rate in rates if 0 < rate[2] < math.inf)
