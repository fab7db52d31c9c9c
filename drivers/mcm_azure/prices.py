"""What a resource is charged for, and the list price of each charge from the Azure Retail Prices API."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from sys import intern
from urllib.parse import quote

from msgspec import Struct

from mcm.driver import HOURS_PER_MONTH, Charge, ResourceKind, paginate
from mcm_azure.connection import Connection
from mcm_azure.errors import translate_errors
from mcm_azure.fast_listing import Wire, decode
from mcm_azure.inventory_replies import Item

# The largest size in GiB of each disk tier, and the tier's number.
_DISK_TIERS = (
    *((4, 1), (8, 2), (16, 3), (32, 4), (64, 6), (128, 10), (256, 15), (512, 20)),
    *((1024, 30), (2048, 40), (4096, 50), (8192, 60), (16384, 70), (32767, 80)),
)
_DISK_LETTERS = {"Premium": "P", "StandardSSD": "E", "Standard": "S"}
_PER_MONTH = {"1 Hour": HOURS_PER_MONTH, "1/Hour": HOURS_PER_MONTH, "1/Month": 1, "1 Month": 1}


class _Meter(Wire, frozen=True):
    retail_price: float
    currency_code: str
    unit_of_measure: str
    product_name: str
    sku_name: str
    meter_name: str


class _PricePage(Struct, rename="pascal"):
    items: list[_Meter]
    next_page_link: str | None = None


def charges_of(kind: str, item: Item) -> tuple[Charge, ...] | None:
    own = item.properties
    if kind == ResourceKind.NIC or own.ip_version == "IPv6":
        return ()
    if kind == ResourceKind.VM and own.hardware_profile.vm_size:
        windows = "/windows" if own.storage_profile.os_disk.os_type == "Windows" else ""
        spot = "/spot" if own.priority in ("Spot", "Low") else ""
        return (Charge(intern(f"{own.hardware_profile.vm_size}{windows}{spot}")),)
    if kind == ResourceKind.IP and item.sku.name and own.allocation:
        return (Charge(intern(f"{item.sku.name}/{own.allocation.lower()}")),)
    if kind == ResourceKind.DISK and item.sku.name and own.gib:
        return _disk_charges(item)
    return None


def _disk_charges(disk: Item) -> tuple[Charge, ...] | None:
    own, sku = disk.properties, disk.sku.name
    letter = _DISK_LETTERS.get(sku.partition("_")[0])
    if not letter:
        # Premium SSD v2 and Ultra disks are billed for what is provisioned. The former include a baseline.
        free_iops, free_mbps = (3000, 125) if sku.startswith("PremiumV2") else (0, 0)
        amounts = {sku: own.gib, f"{sku}/iops": own.iops - free_iops, f"{sku}/mbps": own.mbps - free_mbps}
        return tuple(Charge(name, amount) for name, amount in amounts.items() if amount > 0)
    billed = max(own.gib, 32) if letter == "S" else own.gib
    tier = own.tier or next((f"{letter}{number}" for size, number in _DISK_TIERS if billed <= size), "")
    return (Charge(intern(f"{sku}/{tier}")),) if tier else None


def list_prices(
    connection: Connection, kind: str, region: str, items: Set[str], deadline: float
) -> dict[str, float]:
    """Return the monthly price of each item that has exactly one. Each item takes one query."""
    found = {}
    for item in sorted(items):
        conditions = _conditions(kind, item)
        if not conditions or not re.fullmatch(r"[a-z0-9]+", region):
            continue
        conditions |= {"armRegionName": region, "priceType": "Consumption"}
        candidates = {
            meter.retail_price * _PER_MONTH[meter.unit_of_measure]
            for meter in _query(connection, conditions, deadline)
            if meter.currency_code == "USD"
            and meter.unit_of_measure in _PER_MONTH
            and meter.retail_price > 0
            and _applies(kind, item, meter)
        }
        if len(candidates) == 1:
            found[item] = candidates.pop()
    return found


def _conditions(kind: str, item: str) -> dict[str, str]:
    """The API's filter for an item; empty if mcm cannot look it up. Values are case-sensitive."""
    if kind == ResourceKind.VM and (vm := re.fullmatch(r"([\w-]+)(/windows)?(/spot)?", item)):
        return {"serviceName": "Virtual Machines", "armSkuName": vm[1]}
    if kind == ResourceKind.DISK and (disk := re.fullmatch(r"\w+_([LZ]RS)/([PES][0-9]+)", item)):
        return {"serviceName": "Storage", "skuName": f"{disk[2]} {disk[1]}"}
    if kind == ResourceKind.IP and (address := re.fullmatch(r"(\w+)/(static|dynamic)", item)):
        meter = f"{address[1]} IPv4 {address[2].title()} Public IP"
        return {"serviceName": "Virtual Network", "meterName": meter}
    return {}


def _applies(kind: str, item: str, meter: _Meter) -> bool:
    """Tell the item's own meter from the others that its query returns."""
    product = meter.product_name
    if kind == ResourceKind.VM:
        return (
            not re.search(r"Cloud ?Services|Dedicated ?Host", product)
            and "Low Priority" not in meter.sku_name
            and ("Windows" in product) == ("/windows" in item)
            and ("Spot" in meter.sku_name) == ("/spot" in item)
        )
    if kind == ResourceKind.DISK:
        # The others are page blobs, operations, and the mounts of a shared disk.
        return product.endswith("Managed Disks") and meter.meter_name.endswith((" Disk", " Disks"))
    return product == "IP Addresses"


def _query(connection: Connection, conditions: dict[str, str], deadline: float) -> Iterator[_Meter]:
    text = " and ".join(f"{key} eq '{value}'" for key, value in conditions.items())
    url = f"{connection.url('/api/retail/prices', '2023-01-01-preview')}&$filter={quote(text)}"

    def fetch(link: str) -> tuple[list[_Meter], str | None]:
        with translate_errors("read Azure's retail prices"):
            page = decode(connection.get(link or url, deadline), _PricePage, "price list")
        return page.items, page.next_page_link

    return paginate(fetch)
