"""Monthly list prices from the Cloud Billing Catalog.

The catalog cannot be filtered, and its SKUs say what they are for only in their descriptions. So each
service's are downloaded once, and a description is matched whole, without its place and its filler words.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from types import MappingProxyType

import msgspec

from mcm.driver import GLOBAL, HOURS_PER_MONTH, DriverError, ResourceKind, ThrottledError, UnreachableRegion
from mcm_gcp.compute import names
from mcm_gcp.compute.pages import list_everywhere
from mcm_gcp.errors import Call
from mcm_gcp.transport import API

_COMPUTE_ENGINE = "services/6F81-5844-456A"
_NETWORKING = "services/E505-1604-58F8"
_FIELDS = (
    "nextPageToken,skus(description,category/usageType,serviceRegions,"
    "pricingInfo/pricingExpression(usageUnit,tieredRates))"
)
_PLACE = re.compile(r" (?:running )?in .*|(?<=rule minimum) .*|(?<=rule additional) .*")
_MULTI_REGION = re.compile(r".*snapshot.* in (us|eu|asia)(?:rope)?")
_FILLERS = frozenset(
    {"spot", "preemptible", "attached", "to", "vms", "instance", "predefined", "amd", "arm", "networking"}
)
_CUSTOM_TYPE = re.compile(r"(?:([a-z0-9]+)-)?custom-([0-9]+)-([0-9]+)")

# An item's SKU, where it does not follow from the item's name.
_SKUS = MappingProxyType(
    {
        "f1-micro": "micro with burstable cpu",
        "g1-small": "small with 1 vcpu",
        "local-ssd": "ssd backed local storage",
        "unused": "static ip charge",
        "on-vm": "external ip charge on a standard vm",
    }
)
_NETWORKING_SKUS = MappingProxyType(
    {
        "minimum": "cloud load balancer forwarding rule minimum",
        "additional": "cloud load balancer forwarding rule additional",
        "uptime": "cloud nat gateway uptime",
        "address": "cloud nat ip usage",
        "on-nat": "cloud nat ip usage",
    }
)
_DISK_TYPES = MappingProxyType(
    {
        "pd-standard": "storage pd",
        "pd-balanced": "balanced pd",
        "pd-ssd": "ssd backed pd",
        "pd-extreme": "extreme pd",
    }
)
_FAMILIES = MappingProxyType(
    {"c2": "compute optimized", "m1": "memory-optimized", "m3": "m3 memory-optimized"}
)
_BILLED_CORES = MappingProxyType({"e2-micro": 0.25, "e2-small": 0.5, "e2-medium": 1.0})

_Key = tuple[str, bool, str]
"""A SKU's shortened description, whether it is for Spot VMs, and a region."""


class _Money(msgspec.Struct, rename="camel"):
    currency_code: str = ""
    units: str | int = 0
    nanos: int = 0


class _Tier(msgspec.Struct, rename="camel"):
    unit_price: _Money
    start_usage_amount: float = 0


class _Expression(msgspec.Struct, rename="camel"):
    usage_unit: str = ""
    tiered_rates: tuple[_Tier, ...] = ()


class _Pricing(msgspec.Struct, rename="camel"):
    pricing_expression: _Expression


class _Category(msgspec.Struct, rename="camel"):
    usage_type: str = ""


class _Sku(msgspec.Struct, rename="camel"):
    description: str
    category: _Category
    service_regions: tuple[str, ...] = ()
    pricing_info: tuple[_Pricing, ...] = ()


class _Page(msgspec.Struct, rename="camel"):
    skus: tuple[_Sku, ...]
    next_page_token: str = ""


class _MachineType(msgspec.Struct, rename="camel"):
    name: str
    guest_cpus: int
    memory_mb: int
    is_shared_cpu: bool = False
    bundled_local_ssds: object = None


class PriceList:
    """Holds each service's SKUs, or the failure to download them, and machine types. Thread-safe."""

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._catalogs: dict[str, dict[_Key, set[float]] | DriverError] = {}
        self._machine_types: dict[str, _MachineType | None] = {}

    def monthly_price(self, api: API, kind: str, region: str, item: str) -> float | None:
        """None unless each of the item's SKUs has exactly one price in the region."""
        catalog = self._load_catalog(api, _NETWORKING if item in _NETWORKING_SKUS else _COMPUTE_ENGINE)
        name, spot = item.removesuffix("/spot"), item.endswith("/spot")
        total = 0.0
        for sku, amount in self._skus_of(api, kind, name).items():
            prices = catalog.get((sku, spot, region)) or catalog.get((sku, spot, GLOBAL), set())
            if len(prices) != 1:
                return None
            total += amount * min(prices)
        return total or None

    def _skus_of(self, api: API, kind: str, item: str) -> dict[str, float]:
        """How much of which SKUs one unit of an item uses."""
        if sku := _SKUS.get(item) or _NETWORKING_SKUS.get(item):
            return {sku: 1}
        if kind == ResourceKind.SNAPSHOT:
            tier, _, multi_region = item.partition("/")
            archive = f"{'multi-regional' if multi_region else 'regional'} {tier} snapshot data storage"
            return {f"{'storage pd snapshot' if tier == 'standard' else archive} {multi_region}".strip(): 1}
        if kind == ResourceKind.DISK:
            disk_type, _, measure = item.partition("/")
            zonal = disk_type.removeprefix("regional-")
            prefix = "" if zonal == disk_type else "regional "
            return {f"{prefix}{_DISK_TYPES.get(zonal, zonal.replace('-', ' '))} {measure or 'capacity'}": 1}
        if kind != ResourceKind.VM:
            return {}
        if item.startswith("gpu/"):
            return {f"{item.removeprefix('gpu/').replace('-', ' ')} gpu": 1}
        if custom := _CUSTOM_TYPE.fullmatch(item):
            family = "custom" if custom[1] in (None, "n1") else f"{custom[1]} custom"
            return {f"{family} core": int(custom[2]), f"{family} ram": int(custom[3]) / 1024}
        found = self._load_machine_type(api, item)
        # Bundled Local SSDs have prices of their own in each family.
        if found is None or found.bundled_local_ssds or (found.is_shared_cpu and item not in _BILLED_CORES):
            return {}
        family = item.partition("-")[0]
        family = _FAMILIES.get(family, family)
        cores = _BILLED_CORES.get(item, found.guest_cpus)
        return {f"{family} core": cores, f"{family} ram": found.memory_mb / 1024}

    def _load_machine_type(self, api: API, name: str) -> _MachineType | None:
        if "custom" in name or not names.RESOURCE.fits(name):
            return None
        if name not in self._machine_types:
            fields = "name,guestCpus,memoryMb,isSharedCpu,bundledLocalSsds"
            listed = list_everywhere(api, "machineTypes", _MachineType, fields, f'name = "{name}"')
            # A type has the same size in every zone.
            found = (each for each in listed if not isinstance(each, UnreachableRegion) and each.name == name)
            self._machine_types[name] = next(found, None)
        return self._machine_types[name]

    def _load_catalog(self, api: API, service: str) -> dict[_Key, set[float]]:
        with self._lock:
            if service not in self._catalogs:
                try:
                    self._catalogs[service] = _index(self._download(api, service))
                except ThrottledError:
                    raise  # mcm waits and asks again.
                except DriverError as error:
                    self._catalogs[service] = error
            if isinstance(catalog := self._catalogs[service], DriverError):
                raise catalog
            return catalog

    def _download(self, api: API, service: str) -> Iterator[_Sku]:
        call = Call("read the Cloud Billing Catalog", "serviceusage.services.use", service="Cloud Billing")
        url = f"{self._endpoint}/v1/{service}/skus"
        query = {"currencyCode": "USD", "pageSize": "5000", "fields": _FIELDS}
        return api.read_pages(call, url, _Page, query, lambda page: (page.skus, page.next_page_token))


def _index(skus: Iterator[_Sku]) -> dict[_Key, set[float]]:
    catalog: dict[_Key, set[float]] = defaultdict(set)
    for sku in skus:
        if sku.category.usage_type in ("OnDemand", "Preemptible") and (price := _monthly_price(sku)):
            words = _PLACE.sub("", sku.description.lower()).split()
            name = " ".join(word for word in words if word not in _FILLERS)
            spot = sku.category.usage_type == "Preemptible" or "preemptible" in words
            regions = sku.service_regions
            if multi_region := _MULTI_REGION.fullmatch(sku.description.lower()):
                name, regions = f"{name} {multi_region[1]}", (GLOBAL,)
            for region in regions:
                catalog[name, spot, region].add(price)
    return dict(catalog)


def _monthly_price(sku: _Sku) -> float | None:
    if not sku.pricing_info:
        return None
    expression = sku.pricing_info[-1].pricing_expression
    period = expression.usage_unit.rpartition(".")[2]
    if period not in ("h", "mo") or not expression.tiered_rates:
        return None
    # Earlier tiers are a billing account's free allowance.
    money = max(expression.tiered_rates, key=lambda tier: tier.start_usage_amount).unit_price
    if money.currency_code != "USD" or not str(money.units).isdecimal():
        return None
    price = (int(money.units) + money.nanos / 1e9) * (HOURS_PER_MONTH if period == "h" else 1)
    return price if price > 0 else None
