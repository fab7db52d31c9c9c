"""The Azure Retail Prices API. The meters have the API's shape and names; the prices are examples."""

import re
from urllib.parse import urlencode

from tests.support.clouds.arm_entra import json_reply

PRICES_PATH = "/api/retail/prices"
_FILTERS = {"serviceName", "armRegionName", "armSkuName", "skuName", "meterName", "productName", "priceType"}


def meter(service, product, sku, name, price, unit="1 Hour", *, region="westeurope", **more):
    return {
        "currencyCode": "USD",
        "tierMinimumUnits": 0.0,
        "retailPrice": price,
        "unitPrice": price,
        "armRegionName": region,
        "effectiveStartDate": "2025-01-01T00:00:00Z",
        "meterName": name,
        "productName": product,
        "skuName": sku,
        "serviceName": service,
        "unitOfMeasure": unit,
        "type": "Consumption",
        "isPrimaryMeterRegion": True,
        "armSkuName": "",
    } | more


def example_meters():
    def vm(product, suffix, price, **more):
        name = f"D4s v5{suffix}"
        return meter("Virtual Machines", product, name, name, price, armSkuName="Standard_D4s_v5", **more)

    def disk(product, sku, suffix, price, unit="1/Month"):
        return meter("Storage", product, sku, f"{sku} {suffix}", price, unit)

    def provisioned(product, sku, suffix, price, unit="1/Hour", **more):
        return meter("Storage", product, sku, f"{sku} Provisioned {suffix}", price, unit, **more)

    def everywhere(service, name, price, unit="1 Hour"):
        return meter(service, service, "Standard", f"Standard {name}", price, unit, region="Global")

    linux, windows = "Virtual Machines Dsv5 Series", "Virtual Machines Dsv5 Series Windows"
    return [
        vm(linux, " Spot", 0.04),
        vm(linux, " Low Priority", 0.046),
        vm(linux, "", 1200.0, type="Reservation", reservationTerm="1 Year"),
        vm(windows, "", 0.414),
        vm(windows, "", 0.23, type="DevTestConsumption"),
        vm(windows, " Spot", 0.08),
        vm("Dsv5 Series Cloud Services", "", 0.43),
        vm(linux, "", 0.23),
        vm(linux, "", 0.192, region="eastus"),
        disk("Standard SSD Managed Disks", "E6 LRS", "Disk Mount", 0.6),
        disk("Standard SSD Managed Disks", "E6 LRS", "Disk Operations", 0.002, "10K"),
        disk("Standard SSD Managed Disks", "E6 LRS", "Disk", 4.8),
        disk("Premium Page Blob", "P10 LRS", "Disk", 19.0),
        disk("Premium SSD Managed Disks", "P10 LRS", "Disk", 21.68),
        provisioned("Azure Premium SSD v2", "Premium LRS", "Capacity", 0.0001, "1 GiB/Hour"),
        provisioned("Azure Premium SSD v2", "Premium LRS", "IOPS", 0.0),
        provisioned("Azure Premium SSD v2", "Premium LRS", "IOPS", 0.00001, tierMinimumUnits=3000.0),
        provisioned("Ultra Disks", "Ultra LRS", "Capacity", 0.0002, "1 GiB/Hour"),
        provisioned("Ultra Disks", "Ultra LRS", "Throughput (MBps)", 0.0005),
        meter("Storage", "Standard HDD Managed Disks", "Snapshots LRS", "LRS Snapshots", 0.05, "1 GB/Month"),
        meter("Storage", "Premium SSD Managed Disks", "Snapshots LRS", "LRS Snapshots", 0.15, "1 GB/Month"),
        everywhere("Load Balancer", "Included LB Rules and Outbound Rules", 0.025),
        everywhere("Load Balancer", "Overage LB Rules and Outbound Rules", 0.01, "1/Hour"),
        everywhere("Load Balancer", "Data Processed", 0.005, "1 GB"),
        everywhere("NAT Gateway", "Gateway", 0.045),
        everywhere("NAT Gateway", "Data Processed", 0.045, "1 GB"),
        meter("Virtual Network", "IP Addresses", "Standard", "Standard IPv4 Static Public IP", 0.005),
    ]


def price_page(request, meters, url, page_size):
    conditions = [
        re.fullmatch(r"(\w+) eq '([^']*)'", each)
        for each in re.split(r"(?<=') and ", request.query["$filter"])
    ]
    if not all(each and each[1] in _FILTERS for each in conditions):
        return json_reply(
            400, {"Error": {"Code": "BadRequest", "Message": "Invalid OData parameters supplied"}}
        )
    wanted = {each[1].replace("priceType", "type"): each[2] for each in conditions}
    found = [each for each in meters if wanted.items() <= each.items()]
    start = int(request.query.get("$skip", 0))
    items, end = found[start : start + page_size], start + page_size
    link = f"{url}{PRICES_PATH}?{urlencode(request.query | {'$skip': end})}" if end < len(found) else None
    return json_reply(
        200, {"BillingCurrency": "USD", "Items": items, "NextPageLink": link, "Count": len(items)}
    )
