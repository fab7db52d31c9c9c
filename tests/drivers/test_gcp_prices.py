from concurrent.futures import ThreadPoolExecutor

import pytest

from mcm.driver import BASIC_KINDS, ConfigurationError, ResourceKind, ThrottledError, UnavailableError
from mcm_gcp import endpoints
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import REGION
from tests.support.clouds.gce_catalog import is_catalog_read
from tests.support.clouds.gce_drivers import by_name, cloud_fixture, inventory_fixture  # noqa: F401

VM, DISK, NIC, IP, BALANCER = BASIC_KINDS
N2_HOUR = 4 * 0.035 + 16 * 0.005


def costs(inventory, kind):
    """Each resource's monthly cost by name; None if it is unknown."""

    def cost(resource):
        if resource.charges is None:
            return None
        prices = inventory.list_prices(kind, resource.region, {each.item for each in resource.charges})
        if len(prices) < len(resource.charges):
            return None
        return sum(prices[each.item] * each.quantity for each in resource.charges)

    return {name: cost(resource) for name, resource in by_name(inventory, kind).items()}


def test_prices_vms_by_their_cores_memory_and_extras(cloud, inventory):
    t4 = {"nvidia-tesla-t4": 2}
    hourly = {
        "plain": ({}, N2_HOUR),
        "elsewhere": ({"zone": "us-central1-a"}, N2_HOUR * 0.9),
        "spot": ({"spot": True, "gpus": t4}, N2_HOUR / 4 + 2 * 0.1),
        "gpu": ({"machine_type": "n1-standard-2", "gpus": t4}, 2 * 0.03 + 7.5 * 0.004 + 2 * 0.35),
        "local-ssd": ({"local_ssds": 2}, N2_HOUR + 750 * 0.08 / 730),
        "amd": ({"machine_type": "n2d-standard-2"}, 2 * 0.025 + 8 * 0.003),
        "c2": ({"machine_type": "c2-standard-4"}, 4 * 0.034 + 16 * 0.0046),
        "shared-core": ({"machine_type": "e2-small"}, 0.5 * 0.02 + 2 * 0.002),
        "custom": ({"machine_type": "n2-custom-6-3072"}, 6 * 0.04 + 3 * 0.006),
        "n1-custom": ({"machine_type": "custom-2-4096"}, 2 * 0.033 + 4 * 0.0045),
    }
    for name, (fields, _) in hourly.items():
        cloud.add_instance(name, **fields)

    assert costs(inventory, VM) == pytest.approx({name: price * 730 for name, (_, price) in hourly.items()})


def test_prices_disks_by_size_and_provisioned_performance(cloud, inventory):
    add = cloud.resources.add_disk
    add("balanced")
    add("standard", type="pd-standard", size=100)
    add("regional", region=REGION)
    add("hyper", type="hyperdisk-balanced", provisionedIops="4000", provisionedThroughput="140")
    add("pooled", type="hyperdisk-balanced", storagePool="pool")

    expected = {"balanced": 5, "standard": 4, "regional": 10, "hyper": 4 + 5, "pooled": None}
    assert costs(inventory, DISK) == pytest.approx(expected)


def test_prices_addresses_by_their_use(cloud, inventory):
    add, link = cloud.resources.add_address, cloud.resources.link
    add("unused")
    add("internal", addressType="INTERNAL")
    add("on-vm", users=[link(cloud.add_instance("worker").resource_id)])
    add("on-rule", users=[link(f"regions/{REGION}/forwardingRules/web")])
    add("on-nat", users=[link(f"regions/{REGION}/routers/nat")])

    expected = {"unused": 7.3, "internal": 0, "on-vm": 3.65, "on-rule": 0, "on-nat": 3.65}
    assert costs(inventory, IP) == pytest.approx(expected)


@pytest.mark.parametrize(("rules", "hourly"), [(1, 0.025), (5, 0.025), (8, 0.025 + 3 * 0.01)])
def test_a_regions_load_balancers_share_its_minimum_charge(cloud, inventory, rules, hourly):
    for number in range(rules):
        cloud.resources.add_service_load_balancer(f"web-{number}", "shoot--dev--a")
    cloud.resources.add_api_server_load_balancer("capi")

    found = costs(inventory, BALANCER)

    assert found.pop("capi-apiserver") == pytest.approx(0.025 * 730)
    assert list(found.values()) == pytest.approx([hourly * 730 / rules] * rules)


def test_prices_snapshots_by_their_stored_size_tier_and_location(cloud, inventory):
    add = cloud.resources.add_snapshot
    add("regional", size=2048, location="us-central1")
    add("multi-regional", size=100, location="us")
    add("archive", size=100, snapshotType="ARCHIVE")
    add("no-sku", location="asia")

    expected = {"regional": 102.4, "multi-regional": 6.5, "archive": 1.9, "no-sku": None}
    assert costs(inventory, ResourceKind.SNAPSHOT) == pytest.approx(expected)


@pytest.mark.parametrize(("running", "billed"), [(0, 0), (3, 3), (40, 32)])
def test_prices_a_nat_gateway_by_its_running_vms_and_its_own_addresses(cloud, inventory, running, billed):
    cloud.page_size = 500
    stopped = cloud.update_instance(cloud.networks.add_shoot("shoot--dev--a"), status="TERMINATED")
    for number in range(running):
        cloud.add_instance(f"worker-{number}", network=stopped.network, subnetwork=stopped.subnetwork)

    [cost] = costs(inventory, ResourceKind.NAT_GATEWAY).values()

    assert cost == pytest.approx((billed * 0.0014 + 0.005) * 730)
    assert costs(inventory, IP) == {}


def test_prices_a_volume_that_names_no_cluster(cloud, inventory):
    cloud.resources.add_disk("loose", size=2000, description='{"storage.gke.io/created-by":"pd.csi"}')

    disk = by_name(inventory, DISK)["loose"]

    assert (disk.clusters, disk.role, costs(inventory, DISK)) == ((), "volume", {"loose": 200})


def test_leaves_out_what_it_would_have_to_guess(cloud, inventory):
    cloud.catalog.add("N2D AMD Instance Core running in Belgium", "h", 0.026)
    cloud.catalog.add("Nvidia L4 GPU running in EMEA", "h", 0)
    cloud.catalog.add("Nvidia Tesla P4 GPU running in EMEA", "h", 1, currency="EUR")
    cloud.catalog.add("Nvidia Tesla P100 GPU running in EMEA", "count", 1)
    unknown = {
        "n2d-standard-2",
        "m2-ultramem-208",
        "c3-standard-4-lssd",
        "n2-custom-2-65536-ext",
        "z9-new",
        'a"b',
    }
    unknown |= {"gpu/nvidia-l4", "gpu/nvidia-tesla-p4", "gpu/nvidia-tesla-p100"}

    assert inventory.list_prices(VM, REGION, {"n2-standard-4", *unknown}).keys() == {"n2-standard-4"}
    assert inventory.list_prices(VM, "europe-west10", {"n2-standard-4"}) == {}


def test_downloads_the_catalog_once_for_all_threads(cloud, inventory):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: inventory.list_prices(DISK, REGION, {"pd-ssd"}), range(4)))

    assert found == [{"pd-ssd": 0.17}] * 4
    tokens = [request.query.get("pageToken") for request in cloud.requests]
    assert len(tokens) == len(set(tokens)) > 1


def test_a_disabled_billing_api_is_named_and_asked_only_once(cloud, inventory):
    cloud.catalog.enabled = False

    for _ in range(2):
        with pytest.raises(ConfigurationError, match="enable the Cloud Billing API"):
            inventory.list_prices(DISK, REGION, {"pd-ssd"})

    assert len(cloud.requests) == 1


def test_a_throttled_download_is_repeated_and_half_a_catalog_is_never_used(cloud, inventory):
    cloud.fail(wire.throttled(429, 3600), when=is_catalog_read, skip=1)
    with pytest.raises(ThrottledError):
        inventory.list_prices(DISK, REGION, {"pd-ssd"})

    cloud.fail(wire.reply({}), when=is_catalog_read, skip=1)
    with pytest.raises(UnavailableError, match="cannot read the Cloud Billing Catalog"):
        inventory.list_prices(DISK, REGION, {"pd-ssd"})


def test_the_billing_endpoint_follows_that_of_compute_engine_unless_it_is_set(monkeypatch):
    monkeypatch.delenv("MCM_GCP_ENDPOINT", raising=False)
    assert endpoints.billing() == "https://cloudbilling.googleapis.com"
    for variable, port in (("MCM_GCP_ENDPOINT", 1), ("MCM_GCP_BILLING_ENDPOINT", 2)):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{port}")
        assert endpoints.billing() == f"http://127.0.0.1:{port}"
