"""What a resource is charged for, and the list price of each charge from the Azure Retail Prices API."""

import re
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from sys import intern
from urllib.parse import quote

from msgspec import field

from mcm.driver import HOURS_PER_MONTH, Charge
from mcm_azure.connection import Client
from mcm_azure.model.replies import Item, Page, Wire

# The largest size in GiB of each disk tier, and the tier's number.
_DISK_TIERS = (
    *((4, 1), (8, 2), (16, 3), (32, 4), (64, 6), (128, 10), (256, 15), (512, 20)),
    *((1024, 30), (2048, 40), (4096, 50), (8192, 60), (16384, 70), (32767, 80)),
)
_DISK_LETTERS = {"Premium": "P", "StandardSSD": "E", "Standard": "S"}
_PROVISIONED_DISKS = {"PremiumV2": ("Azure Premium SSD v2", "Premium"), "UltraSSD": ("Ultra Disks", "Ultra")}
_PROVISIONED = {None: "Capacity", "iops": "IOPS", "mbps": "Throughput (MBps)"}
_SNAPSHOT_PRODUCTS = {"Standard": "Standard HDD Managed Disks", "Premium": "Premium SSD Managed Disks"}
_INCLUDED_RULES = 5
_PER_MONTH = {
    **dict.fromkeys(("1 Hour", "1/Hour", "1 GiB/Hour"), HOURS_PER_MONTH),
    **dict.fromkeys(("1 Month", "1/Month", "1 GB/Month", "1 GiB/Month"), 1),
}


class _Meter(Wire, frozen=True):
    retail_price: float
    currency_code: str
    unit_of_measure: str
    product_name: str
    sku_name: str
    meter_name: str


class _PricePage(Page[_Meter], forbid_unknown_fields=False):
    value: list[_Meter] = field(name="Items")
    next_link: str | None = field(name="NextPageLink", default=None)


@dataclass(frozen=True, slots=True)
class Query:
    conditions: Mapping[str, str]
    """The API's filter. Values are case-sensitive."""
    applies: Callable[[_Meter], bool] = lambda meter: True
    """Tells the item's own meter from the others that the filter returns."""


def vm_charges(vm: Item) -> tuple[Charge, ...] | None:
    own, size = vm.properties, vm.properties.hardware_profile.vm_size
    windows = "/windows" if own.storage_profile.os_disk.os_type == "Windows" else ""
    spot = "/spot" if own.priority in ("Spot", "Low") else ""
    return (Charge(intern(f"{size}{windows}{spot}")),) if size else None


def vm_meter(item: str) -> Query:
    return Query(
        {"serviceName": "Virtual Machines", "armSkuName": item.partition("/")[0]},
        lambda meter: (
            not re.search(r"Cloud ?Services|Dedicated ?Host", meter.product_name)
            and "Low Priority" not in meter.sku_name
            and ("Windows" in meter.product_name) == ("/windows" in item)
            and ("Spot" in meter.sku_name) == ("/spot" in item)
        ),
    )


def disk_charges(disk: Item) -> tuple[Charge, ...] | None:
    own, sku = disk.properties, disk.sku.name
    if not sku or not own.gib:
        return None
    letter = _DISK_LETTERS.get(sku.partition("_")[0])
    if not letter:
        # Premium SSD v2 and Ultra disks are billed for what is provisioned. The former include a baseline.
        free_iops, free_mbps = (3000, 125) if sku.startswith("PremiumV2") else (0, 0)
        amounts = {sku: own.gib, f"{sku}/iops": own.iops - free_iops, f"{sku}/mbps": own.mbps - free_mbps}
        return tuple(Charge(name, amount) for name, amount in amounts.items() if amount > 0)
    billed = max(own.gib, 32) if letter == "S" else own.gib
    tier = own.tier or next((f"{letter}{number}" for size, number in _DISK_TIERS if billed <= size), "")
    return (Charge(intern(f"{sku}/{tier}")),) if tier else None


def disk_meter(item: str) -> Query | None:
    if disk := re.fullmatch(r"\w+_([LZ]RS)/([PES][0-9]+)", item):
        # The other meters are page blobs, operations, and the mounts of a shared disk.
        return Query(
            {"serviceName": "Storage", "skuName": f"{disk[2]} {disk[1]}"},
            lambda meter: (
                meter.product_name.endswith("Managed Disks")
                and meter.meter_name.endswith((" Disk", " Disks"))
            ),
        )
    if disk := re.fullmatch(r"(PremiumV2|UltraSSD)_([LZ]RS)(?:/(iops|mbps))?", item):
        product, word = _PROVISIONED_DISKS[disk[1]]
        meter = f"{word} {disk[2]} Provisioned {_PROVISIONED[disk[3]]}"
        return Query({"serviceName": "Storage", "productName": product, "meterName": meter})
    return None


def snapshot_charges(snapshot: Item) -> tuple[Charge, ...] | None:
    """Azure bills the data in a snapshot but tells only its disk's size, so this is an upper bound."""
    sku, gib = snapshot.sku.name, snapshot.properties.gib
    return (Charge(intern(sku), gib),) if sku and gib else None


def snapshot_meter(item: str) -> Query | None:
    tier, _, redundancy = item.partition("_")
    if product := _SNAPSHOT_PRODUCTS.get(tier):
        return Query(
            {"serviceName": "Storage", "productName": product, "meterName": f"{redundancy} Snapshots"}
        )
    return None


def balancer_charges(balancer: Item) -> tuple[Charge, ...] | None:
    """A Standard load balancer is billed by its rules. The data that it processes is left out."""
    rules = len(balancer.properties.load_balancing_rules) + len(balancer.properties.outbound_rules)
    if balancer.sku.name == "Basic":
        return ()
    if balancer.sku.name != "Standard":
        return None
    sku = "Global" if balancer.sku.tier == "Global" else "Standard"
    amounts = {sku: min(rules, 1), f"{sku}/rule": rules - _INCLUDED_RULES}
    return tuple(Charge(name, amount) for name, amount in amounts.items() if amount > 0)


def balancer_meter(item: str) -> Query:
    sku, is_extra, _ = item.partition("/")
    meter = f"{sku} {'Overage' if is_extra else 'Included'} LB Rules and Outbound Rules"
    return Query({"serviceName": "Load Balancer", "armRegionName": "Global", "meterName": meter})


def gateway_charges(gateway: Item) -> tuple[Charge, ...] | None:
    return (Charge(gateway.sku.name),) if gateway.sku.name else None


def gateway_meter(item: str) -> Query:
    return Query({"serviceName": "NAT Gateway", "armRegionName": "Global", "meterName": f"{item} Gateway"})


def address_charges(address: Item) -> tuple[Charge, ...] | None:
    own, sku = address.properties, address.sku.name
    if own.ip_version == "IPv6":
        return ()
    return (Charge(intern(f"{sku}/{own.allocation.lower()}")),) if sku and own.allocation else None


def address_meter(item: str) -> Query:
    sku, _, allocation = item.partition("/")
    meter = f"{sku} IPv4 {allocation.title()} Public IP"
    return Query({"serviceName": "Virtual Network", "productName": "IP Addresses", "meterName": meter})


def list_prices(
    prices: Client, find_meter: Callable[[str], Query | None], region: str, items: Set[str]
) -> dict[str, float]:
    """Return the monthly price of each item that has exactly one. Each item takes one query."""
    found = {}
    for item in sorted(items):
        # Both end up between quotes in the filter.
        query = find_meter(item) if re.fullmatch(r"[\w/-]+", item + region) else None
        if not query:
            continue
        conditions = {"armRegionName": region, "priceType": "Consumption", **query.conditions}
        candidates = {
            meter.retail_price * _PER_MONTH[meter.unit_of_measure]
            for meter in _list_meters(prices, conditions)
            if meter.currency_code == "USD"
            and meter.unit_of_measure in _PER_MONTH
            and meter.retail_price > 0
            and query.applies(meter)
        }
        if len(candidates) == 1:
            found[item] = candidates.pop()
    return found


def _list_meters(prices: Client, conditions: Mapping[str, str]) -> Iterator[_Meter]:
    text = " and ".join(f"{key} eq '{value}'" for key, value in conditions.items())
    url = f"{prices.url('/api/retail/prices', '2023-01-01-preview')}&$filter={quote(text)}"
    return prices.list_pages(url, _PricePage, "read Azure's retail prices")
