"""The emulator's Price List Query API. Its products have the real shape, and one price in all regions."""

import hashlib
import json

from tests.support.clouds.ec2_actions import ApiError
from tests.support.clouds.server import Reply

HOURLY = {"t3.medium": 0.0416, "m5.large": 0.096, "m5.xlarge": 0.192, "m5d.large": 0.113, "c5.2xlarge": 0.34}
WINDOWS_SURCHARGE = 0.092
PER_GIB = {"gp3": 0.08, "gp2": 0.1, "io1": 0.125, "io2": 0.125, "st1": 0.045, "standard": 0.05}
ADDRESS_HOURLY = 0.005
BALANCER_HOURLY = {"classic": 0.028, "application": 0.0252, "network": 0.0253, "gateway": 0.014}
NAT_HOURLY = 0.048
ENDPOINT_HOURLY = 0.011
SNAPSHOT_PER_GIB = {"standard": 0.05, "archive": 0.0125}
_JSON = {"Content-Type": "application/x-amz-json-1.1"}


def product(family, unit, usd, service="AmazonEC2", **attributes):
    """An entry for `EC2.products`."""
    return {"family": family, "unit": unit, "usd": usd, "attributes": {"servicecode": service, **attributes}}


def standard_products():
    """Beside each product that a bill would use are the near misses that the real list has."""
    for name, usd in HOURLY.items():
        linux = {"instanceType": name, "operatingSystem": "Linux", "operation": "RunInstances"}
        linux |= {"tenancy": "Shared", "capacitystatus": "Used", "marketoption": "OnDemand"}
        for price, differences in (
            (usd * 1.1, {"tenancy": "Dedicated"}),
            (0, {"capacitystatus": "AllocatedCapacityReservation"}),
            (0, {"marketoption": "CapacityBlock"}),
            (usd + WINDOWS_SURCHARGE, {"operatingSystem": "Windows", "operation": "RunInstances:0002"}),
            (usd, {}),
        ):
            yield product("Compute Instance", "Hrs", price, **linux | differences)
    for name, usd in PER_GIB.items():
        yield product("Storage", "GB-month" if name == "io2" else "GB-Mo", usd, volumeApiName=name)
    for name, group, usd in (
        ("gp3", "EBS IOPS", 0.005),
        ("io1", "EBS IOPS", 0.065),
        ("io2", "EBS IOPS", 0.065),
        ("io2", "EBS IOPS Tier 2", 0.0455),
        ("io2", "EBS IOPS Tier 3", 0.03185),
    ):
        yield product("System Operation", "IOPS-Mo", usd, volumeApiName=name, group=group)
    yield product("System Operation", "IOs", 5e-8, volumeApiName="standard", group="EBS I/O Requests")
    yield product("Provisioned Throughput", "GiBps-mo", 40.96, volumeApiName="gp3", group="EBS Throughput")
    for use in ("InUse", "Idle"):
        attributes = {"group": "VPCPublicIPv4Address", "usagetype": f"PublicIPv4:{use}Address"}
        yield product(None, "Hrs", ADDRESS_HOURLY, "AmazonVPC", **attributes)
    for name, usd in BALANCER_HOURLY.items():
        family = "Load Balancer" if name == "classic" else f"Load Balancer-{name.title()}"
        for usage, price in (
            ("EU-LoadBalancerUsage", usd),
            ("EU-Outposts-LoadBalancerUsage", 1),
            ("TS-LoadBalancerUsage", 2),
        ):
            yield product(family, "Hrs", price, "AWSELB", usagetype=usage)
    for family, unit, usd, usage in (
        ("NAT Gateway", "Hrs", NAT_HOURLY, "EU-NatGateway-Hours"),
        ("NAT Gateway", "Hrs", 1, "EU-RegionalNatGateway-Hours"),
        ("NAT Gateway", "GB", 0.048, "EU-NatGateway-Bytes"),
        ("Storage Snapshot", "GB-Mo", SNAPSHOT_PER_GIB["standard"], "EU-EBS:SnapshotUsage"),
        ("Storage Snapshot", "GB-Mo", 0.027, "EU-EBS:SnapshotUsage.outposts"),
        ("Storage Snapshot", "GB-Mo", SNAPSHOT_PER_GIB["archive"], "EU-EBS:SnapshotArchiveStorage"),
    ):
        yield product(family, unit, usd, usagetype=usage)
    for usage, usd in (("EU-VpcEndpoint-Hours", ENDPOINT_HOURLY), ("EU-VpcEndpoint-GWLBE-Hours", 1)):
        yield product("VpcEndpoint", "Hrs", usd, "AmazonVPC", usagetype=usage)


def json_error(status, code, message=""):
    return Reply(status, json.dumps({"__type": code, "Message": message}), _JSON)


def get_products(cloud, request, region):
    if region not in ("us-east-1", "eu-central-1", "ap-south-1"):
        raise ApiError("UnrecognizedClientException", "The Price List API has no endpoint in this region")
    query = json.loads(request.body)
    wanted = {each["Field"].lower(): each["Value"] for each in query.get("Filters", ())}
    wanted["servicecode"] = query["ServiceCode"]
    region_code = wanted.pop("regioncode")

    def fits(entry):
        fields = {key.lower(): value for key, value in entry["attributes"].items()}
        return wanted.items() <= (fields | {"productfamily": entry["family"]}).items()

    found = list(filter(fits, cloud.products))
    start = int(query.get("NextToken", 0))
    end = start + min(query.get("MaxResults", 100), cloud.page_size)
    reply = {
        "FormatVersion": "aws_v1",
        "PriceList": [_render(each, region_code) for each in found[start:end]],
    }
    return Reply(200, json.dumps(reply | ({"NextToken": str(end)} if end < len(found) else {})), _JSON)


def _render(entry, region):
    """A product as the API sends it: JSON inside a JSON string."""
    sku = hashlib.sha256(f"{entry} {region}".encode()).hexdigest()[:16].upper()

    def term(code, usd):
        rate = {"unit": entry["unit"], "beginRange": "0", "endRange": "Inf", "appliesTo": []}
        rate["pricePerUnit"] = {"USD": f"{usd:.10f}"}
        dimensions = {f"{sku}.{code}.6YS6EN2CT7": rate}
        return {f"{sku}.{code}": {"priceDimensions": dimensions, "sku": sku, "offerTermCode": code}}

    terms = {"OnDemand": term("JRTCKXETXF", entry["usd"])}
    if entry["family"] == "Compute Instance":
        terms["Reserved"] = term("4NA7Y494T4", entry["usd"] * 0.6)
    described = {"attributes": entry["attributes"] | {"regionCode": region}, "sku": sku}
    described |= {"productFamily": entry["family"]} if entry["family"] else {}
    return json.dumps(
        {"product": described, "serviceCode": entry["attributes"]["servicecode"], "terms": terms}
    )
