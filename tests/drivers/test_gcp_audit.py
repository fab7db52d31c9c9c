"""mcm's auditor on the GCP inventory."""

from functools import partial

import pytest

import mcm_gcp
from mcm.cloud.inventory import AccountLimits, CloudAccount
from mcm.cloud.plugins import Plugins
from mcm.commands.audit.auditor import Auditor, AuditRequest
from mcm.commands.audit.prices import CloudPrices
from mcm.runtime.clock import SystemClock
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import gardener_tags
from tests.support.clouds.gce_drivers import cloud_fixture, inventory_fixture  # noqa: F401

SHOOT = "shoot--dev--a"


def audit(tmp_path):
    clock = SystemClock()
    open_account = partial(
        CloudAccount.open, Plugins({"gcp": mcm_gcp}), "gcp", clock=clock, limits=AccountLimits()
    )
    auditor = Auditor(open_account=open_account, clock=clock, prices=CloudPrices(tmp_path, clock))
    return auditor.audit(AuditRequest(provider="gcp"))


@pytest.mark.usefixtures("inventory")
def test_groups_and_prices_a_project_despite_throttling_and_an_unreachable_region(cloud, tmp_path):
    workers = [cloud.add_instance(f"worker-{number}", tags=gardener_tags(SHOOT)) for number in range(4)]
    cloud.resources.add_volume("volume", SHOOT, size=100)
    cloud.resources.add_service_load_balancer("web", SHOOT, workers)
    cloud.add_cluster_api_instance("control", "capi", role="control-plane", status="TERMINATED")
    cloud.resources.add_api_server_load_balancer("capi")
    cloud.add_instance("gke", tags=(), labels={"goog-k8s-cluster-name": "prod"}, status="TERMINATED")
    cloud.add_instance("unmarked", tags=())
    cloud.services.add_cluster("prod")
    cloud.resources.unreachable.add("us-central1")
    cloud.fail(wire.throttled(403, 0), times=2)

    report = audit(tmp_path)

    worker_cost = 730 * (4 * 0.035 + 16 * 0.005) + 5
    assert [
        (each.name, each.status, each.summary.kinds, each.summary.monthly_cost) for each in report.clusters
    ] == [
        (
            SHOOT,
            "unknown",
            {"vm": 4, "disk": 5, "load-balancer": 1, "security-group": 1},
            pytest.approx(4 * worker_cost + 10 + 18.25),
        ),
        (
            "capi",
            "unknown",
            {"vm": 1, "disk": 1, "ip": 1, "load-balancer": 1, "security-group": 1, "target-group": 1},
            5 + 18.25,
        ),
        ("prod", "managed", {"vm": 1, "disk": 1}, 5),
    ]
    assert report.accounts[0].unmarked == {"vm": 1, "disk": 1}
    assert report.errors
    assert all("us-central1" in each.message for each in report.errors)


@pytest.mark.usefixtures("inventory")
@pytest.mark.parametrize(("missing_zones", "status"), [([], "unknown"), (["europe-west1-b"], "managed")])
def test_a_deleted_gke_clusters_load_balancer_is_a_leak_once_gke_says_so(
    cloud, tmp_path, missing_zones, status
):
    for name in ("deleted", "live"):
        cloud.resources.add_service_load_balancer(name, f"gke-{name}-0a1b2c3d-node")
    cloud.services.add_cluster("live")
    cloud.services.missing_zones = missing_zones

    report = audit(tmp_path)

    assert {each.name: each.status for each in report.clusters} == {"deleted": status, "live": "managed"}
