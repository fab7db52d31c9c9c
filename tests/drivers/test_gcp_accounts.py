"""What GKE says about a project's clusters, and which projects a login can see."""

import pytest

import mcm_gcp
from mcm.driver import (
    ConfigurationError,
    ManagedCluster,
    ManagedInventory,
    PermissionDeniedError,
    UnavailableError,
    UnreachableRegion,
)
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import PROJECT, REGION, ZONE
from tests.support.clouds.gce_drivers import (  # noqa: F401
    cloud_fixture,
    documented_role,
    inventory_fixture,
)


@pytest.fixture(autouse=True)
def least_privilege(cloud):
    cloud.permissions = documented_role("AUDIT")


def test_lists_regional_and_zonal_clusters_in_any_state(cloud, inventory):
    assert isinstance(inventory, ManagedInventory)
    assert list(inventory.list_managed_clusters("")) == []
    cloud.services.add_cluster("prod")
    cloud.services.add_cluster("ci", ZONE, status="STOPPING", resourceLabels={"capg-cluster-b": "owned"})

    assert list(inventory.list_managed_clusters("")) == [
        ManagedCluster(name="prod", region=REGION),
        ManagedCluster(name="ci", region=REGION, other_names=("b",)),
    ]


def test_a_long_name_is_also_known_by_its_beginning(cloud, inventory):
    cloud.services.add_cluster("payments-production-europe-west1")

    [cluster] = inventory.list_managed_clusters("")

    assert "payments-production" in cluster.other_names
    assert "payments" not in cluster.other_names


def test_a_zone_that_gke_cannot_reach_is_no_answer(cloud, inventory):
    cloud.services.missing_zones.append("us-central1-a")

    [gap] = inventory.list_managed_clusters("")

    assert isinstance(gap, UnreachableRegion)
    assert gap.region == "us-central1"


@pytest.mark.parametrize("body", ["<html>", '{"message": "Sign in"}', '{"clusters": [{}]}'])
def test_a_strange_reply_is_not_an_empty_list(cloud, inventory, body):
    cloud.fail(wire.Reply(200, body), times=None)

    with pytest.raises(UnavailableError, match="cannot list the GKE clusters"):
        list(inventory.list_managed_clusters(""))
    with pytest.raises(UnavailableError, match="cannot list the projects"):
        mcm_gcp.mcm_accounts("gcp")


def test_a_service_that_refuses_or_is_disabled_is_a_failure(cloud, inventory):
    cloud.denied.add("container.clusters.list")
    with pytest.raises(PermissionDeniedError, match=r"grant the credentials container\.clusters\.list"):
        list(inventory.list_managed_clusters(""))

    cloud.services.gke_enabled = False
    with pytest.raises(ConfigurationError, match="enable the Kubernetes Engine API"):
        list(inventory.list_managed_clusters(""))


@pytest.mark.usefixtures("inventory")
def test_finds_the_active_projects_on_every_page(cloud):
    active = [f"team-{number}" for number in range(6)]
    cloud.services.projects |= dict.fromkeys(active, "ACTIVE") | {"old": "DELETE_REQUESTED"}

    assert mcm_gcp.mcm_accounts("gcp") == [PROJECT, *active]
    assert mcm_gcp.mcm_accounts("aws") is None
