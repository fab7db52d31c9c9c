"""The GCE emulator's machine types and Cloud Billing Catalog.

The SKUs have the catalog's shape and wording. Their prices are examples.
"""

import re

from tests.support.clouds import gce_wire as wire

PATH = "/v1/services/6F81-5844-456A/skus"
NETWORKING_PATH = "/v1/services/E505-1604-58F8/skus"
_REGIONS = ("europe-west1", "us-central1")
_MACHINE_TYPES = {
    "n1-standard-2": {"guestCpus": 2, "memoryMb": 7680},
    "n2-standard-4": {"guestCpus": 4, "memoryMb": 16384},
    "n2d-standard-2": {"guestCpus": 2, "memoryMb": 8192},
    "e2-small": {"guestCpus": 2, "memoryMb": 2048, "isSharedCpu": True},
    "c2-standard-4": {"guestCpus": 4, "memoryMb": 16384},
    "c3-standard-4-lssd": {"guestCpus": 4, "memoryMb": 16384, "bundledLocalSsds": {"partitionCount": 1}},
    "m2-ultramem-208": {"guestCpus": 208, "memoryMb": 6029312},
}


def is_catalog_read(request):
    return request.path in (PATH, NETWORKING_PATH)


class Catalog:
    def __init__(self, cloud):
        self.enabled = True
        self.page_size = 20
        self.skus = []
        self._cloud = cloud
        cloud.route("GET", "aggregated/machineTypes", "compute.machineTypes.list", self._machine_types)
        for family, core, ram in (
            ("N1 Predefined Instance", 0.03, 0.004),
            ("N2 Instance", 0.035, 0.005),
            ("N2 Custom Instance", 0.04, 0.006),
            ("N2 Sole Tenancy Instance", 0.05, 0.007),
            ("N2D AMD Instance", 0.025, 0.003),
            ("E2 Instance", 0.02, 0.002),
            ("C3 Instance", 0.036, 0.005),
            ("Custom Instance", 0.033, 0.0045),
            ("Compute optimized", 0.034, 0.0046),
            ("Memory-optimized Instance", 0.035, 0.005),
        ):
            for part, unit, price in (("Core", "h", core), ("Ram", "GiBy.h", ram)):
                self.add(f"{family} {part} running in EMEA", unit, price, regions=_REGIONS[:1])
                self.add(f"{family} {part} running in Americas", unit, price * 0.9, regions=_REGIONS[1:])
                spot = f"Spot Preemptible {family} {part} running in EMEA"
                self.add(spot, unit, price / 4, regions=_REGIONS[:1], usage="Preemptible")
        self.add("Commitment v1: N2 Cpu in EMEA for 1 Year", "h", 0.02, usage="Commit1Yr")
        self.add("Nvidia Tesla T4 GPU running in EMEA", "h", 0.35)
        self.add("Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in EMEA", "h", 0.1)
        self.add("SSD backed Local Storage", "GiBy.mo", 0.08)
        self.add("Storage PD Capacity", "GiBy.mo", 0.04, free=30)
        self.add("Balanced PD Capacity", "GiBy.mo", 0.1)
        self.add("Regional Balanced PD Capacity", "GiBy.mo", 0.2)
        self.add("SSD backed PD Capacity", "GiBy.mo", 0.17)
        self.add("Hyperdisk Balanced Capacity in Belgium", "GiBy.mo", 0.08, regions=_REGIONS[:1])
        self.add("Hyperdisk Balanced IOPS in Belgium", "mo", 0.005, regions=_REGIONS[:1])
        self.add("Hyperdisk Balanced Throughput in Belgium", "mo", 0.04, regions=_REGIONS[:1])
        self.add("Static Ip Charge", "h", 0.01, free=1)
        self.add("External IP Charge on a Standard VM", "h", 0.005, regions=["global"], free=744)
        self.add("Storage PD Snapshot", "GiBy.mo", 0.05)
        self.add("Storage PD Snapshot in US", "GiBy.mo", 0.065, regions=["us", "us-central1"])
        self.add("Regional Archive Snapshot Data Storage in Belgium", "GiBy.mo", 0.019, regions=_REGIONS[:1])
        for place, region in (("Global", "global"), ("for Belgium (europe-west1)", "europe-west1")):
            for tier, price in (("Minimum", 0.025), ("Additional", 0.01)):
                rule = f"Cloud Load Balancer Forwarding Rule {tier} {place}"
                self.add(rule, "h", price, regions=[region], service="Networking")
        for item, price in (
            ("Cloud Nat Gateway Uptime", 0.0014),
            ("Cloud NAT IP Usage", 0.005),
            ("Private Nat Gateway Uptime", 0.045),
        ):
            self.add(f"Networking {item}", "h", price, regions=["global"], service="Networking")

    def add(
        self,
        description,
        unit,
        price,
        *,
        regions=_REGIONS,
        usage="OnDemand",
        free=0,
        currency="USD",
        service="Compute Engine",
    ):
        """Add a SKU. The first `free` units cost nothing."""
        tiers = [
            {
                "startUsageAmount": start,
                "unitPrice": {
                    "currencyCode": currency,
                    "units": str(int(each)),
                    "nanos": round(each % 1 * 1e9),
                },
            }
            for start, each in {0: 0, free: price}.items()
        ]
        sku_id = f"0000-0000-{len(self.skus):04X}"
        expression = {"usageUnit": unit, "displayQuantity": 1, "tieredRates": tiers}
        self.skus.append(
            {
                "name": f"services/6F81-5844-456A/skus/{sku_id}",
                "skuId": sku_id,
                "description": description,
                "category": {"serviceDisplayName": service, "usageType": usage},
                "serviceRegions": list(regions),
                "pricingInfo": [{"pricingExpression": expression, "currencyConversionRate": 1}],
                "serviceProviderName": "Google",
            }
        )

    def handle(self, request):
        """The catalog's reply; None for a request to anything else."""
        if not is_catalog_read(request):
            return None
        if self._cloud.accounts.caller(request) is None:
            error = {"code": 401, "message": "Invalid credentials.", "status": "UNAUTHENTICATED"}
            return wire.reply({"error": error}, 401)
        if not self.enabled:
            message = "Cloud Billing API has not been used in this project before or it is disabled."
            details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "SERVICE_DISABLED"}]
            error = {"code": 403, "message": message, "status": "PERMISSION_DENIED", "details": details}
            return wire.reply({"error": error}, 403)
        service = "Compute Engine" if request.path == PATH else "Networking"
        by_id = {sku["skuId"]: sku for sku in self.skus if sku["category"]["serviceDisplayName"] == service}
        ids, more = wire.page_of(request, by_id, self.page_size)
        document = {"skus": [by_id[each] for each in ids], "nextPageToken": "", **more}
        return wire.reply(wire.masked(document, self._cloud.mask(request)))

    def _machine_types(self, request):
        wanted = re.fullmatch(r'name ?= ?"?([-\w]+)"?|', request.query.get("filter", ""))[1]
        types = [{"name": name, **size} for name, size in _MACHINE_TYPES.items() if wanted in (None, name)]
        entry = {"machineTypes": types} if types else {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        items = {f"zones/{zone}": entry for zone in self._cloud.zones()}
        document = {"kind": "compute#machineTypeAggregatedList", "items": items}
        return wire.reply(wire.masked(document, self._cloud.mask(request)))
