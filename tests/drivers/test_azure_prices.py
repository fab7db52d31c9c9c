import pytest

import mcm_azure
from mcm.driver import Charge, ResourceKind, ThrottledError, UnavailableError
from tests.support.clouds.arm import LOCATION, Arm
from tests.support.clouds.arm_api import throttled
from tests.support.clouds.arm_drivers import arm_fixture, inventory_fixture  # noqa: F401
from tests.support.clouds.arm_entra import json_reply
from tests.support.clouds.arm_prices import meter
from tests.support.clouds.arm_resources import BALANCERS, DISKS, VMS

VM, DISK, IP = ResourceKind.VM, ResourceKind.DISK, ResourceKind.IP
BALANCER, GATEWAY, SNAPSHOT = ResourceKind.LOAD_BALANCER, ResourceKind.NAT_GATEWAY, ResourceKind.SNAPSHOT
SIZE = "Standard_D4s_v5"


def charges(inventory, kind):
    return {each.name: each.charges for each in inventory.list_resources(kind, "")}


def test_names_the_charges_of_each_kind(arm, inventory):
    arm.add_machine("linux")
    arm.add_machine("windows-spot")
    with arm.edit(VMS, "windows-spot") as vm:
        vm["properties"]["priority"] = "Spot"
        vm["properties"]["storageProfile"]["osDisk"]["osType"] = "Windows"
    arm.add_public_ip("address", {})
    arm.add_load_balancer("balancer")
    arm.add_nat_gateway("gateway")
    arm.add_snapshot("snapshot", gib=2000)
    arm.add_network("network")

    assert charges(inventory, VM) == {
        "linux": (Charge(SIZE),),
        "windows-spot": (Charge(f"{SIZE}/windows/spot"),),
    }
    assert charges(inventory, IP) == {"address": (Charge("Standard/static"),)}
    assert set(charges(inventory, ResourceKind.NIC).values()) == {()}
    assert charges(inventory, ResourceKind.LOAD_BALANCER) == {"balancer": (Charge("Standard"),)}
    assert charges(inventory, GATEWAY) == {"gateway": (Charge("Standard"),)}
    assert charges(inventory, SNAPSHOT) == {"snapshot": (Charge("Standard_LRS", 2000),)}
    assert charges(inventory, ResourceKind.NETWORK) == {"network": ()}


def test_a_load_balancer_is_charged_for_its_rules(arm, inventory):
    balancers = {
        "idle": ("Standard", 0),
        "busy": ("Standard", 4),
        "basic": ("Basic", 4),
        "other": ("Gateway", 1),
    }
    for name, (sku, rules) in balancers.items():
        arm.add_load_balancer(name)
        with arm.edit(BALANCERS, name) as balancer:
            balancer["sku"]["name"] = sku
            balancer["properties"] |= dict.fromkeys(("loadBalancingRules", "outboundRules"), [{}] * rules)

    assert charges(inventory, BALANCER) == {
        "idle": (),
        "busy": (Charge("Standard"), Charge("Standard/rule", 3)),
        "basic": (),
        "other": None,
    }


def test_a_disk_is_charged_for_its_tier(arm, inventory):
    disks = {
        "exact": ("Premium_LRS", {"diskSizeGB": 128}),
        "above": ("StandardSSD_ZRS", {"diskSizeGB": 129}),
        "small-hdd": ("Standard_LRS", {"diskSizeGB": 1}),
        "raised": ("Premium_LRS", {"diskSizeGB": 64, "tier": "P30"}),
        "v2": ("PremiumV2_LRS", {"diskSizeGB": 10, "diskIOPSReadWrite": 4000, "diskMBpsReadWrite": 125}),
    }
    for name, (sku, properties) in disks.items():
        arm.add_disk(name)
        with arm.edit(DISKS, name) as disk:
            disk["sku"]["name"] = sku
            disk["properties"] |= properties

    assert charges(inventory, DISK) == {
        "exact": (Charge("Premium_LRS/P10"),),
        "above": (Charge("StandardSSD_ZRS/E15"),),
        "small-hdd": (Charge("Standard_LRS/S4"),),
        "raised": (Charge("Premium_LRS/P30"),),
        "v2": (Charge("PremiumV2_LRS", 10), Charge("PremiumV2_LRS/iops", 1000)),
    }


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (VM, {SIZE: 167.9, f"{SIZE}/spot": 29.2, f"{SIZE}/windows": 302.22, f"{SIZE}/windows/spot": 58.4}),
        (DISK, {"StandardSSD_LRS/E6": 4.8, "Premium_LRS/P10": 21.68}),
        (DISK, {"PremiumV2_LRS": 0.073, "PremiumV2_LRS/iops": 0.0073}),
        (DISK, {"UltraSSD_LRS": 0.146, "UltraSSD_LRS/mbps": 0.365}),
        (SNAPSHOT, {"Standard_LRS": 0.05, "Premium_LRS": 0.15}),
        (BALANCER, {"Standard": 18.25, "Standard/rule": 7.3}),
        (GATEWAY, {"Standard": 32.85}),
        (IP, {"Standard/static": 3.65}),
    ],
)
def test_picks_each_items_own_meter_and_sends_no_token(arm, inventory, kind, expected):
    assert inventory.list_prices(kind, LOCATION, set(expected)) == pytest.approx(expected)
    assert not any("Authorization" in request.headers for request in arm.requests)


def test_leaves_out_a_price_that_is_missing_zero_or_ambiguous(arm, inventory):
    for size, price in [("Twice", 1.0), ("Twice", 2.0), ("Free", 0.0)]:
        arm.meters.append(
            meter("Virtual Machines", "Series", size, size, price, region="eastus", armSkuName=size)
        )
    items = {SIZE, "Twice", "Free", "Missing", "it's odd"}

    assert inventory.list_prices(VM, "eastus", items) == pytest.approx({SIZE: 140.16})


@pytest.mark.parametrize(
    ("reply", "raised"), [(throttled(3600), ThrottledError), (json_reply(200, {}), UnavailableError)]
)
def test_a_failing_price_list_is_an_error(arm, inventory, reply, raised):
    arm.fail(reply)

    with pytest.raises(raised):
        inventory.list_prices(VM, LOCATION, {SIZE})


def test_the_price_list_can_have_an_address_of_its_own(arm, monkeypatch):
    with Arm(ca=arm.ca) as other:
        monkeypatch.setenv("MCM_AZURE_PRICES_ENDPOINT", other.url)

        assert SIZE in mcm_azure.mcm_inventory("azure", "").list_prices(VM, LOCATION, {SIZE})
        assert (len(arm.requests), len(other.requests)) == (0, 1)
