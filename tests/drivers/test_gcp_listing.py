from datetime import UTC, datetime

import msgspec
import pytest
from google.cloud import compute_v1
from google.oauth2 import service_account

from mcm.driver import (
    KEEP_TAG,
    VM,
    Location,
    PowerState,
    Protection,
)
from mcm_gcp.compute.instance import Instance
from mcm_gcp.selection import GardenerSelector, describe
from tests.support.clouds.gce import PROJECT, PROJECT_NUMBER, ZONE, cluster_api_labels, gardener_tags
from tests.support.clouds.gce_drivers import class_driver, cloud_fixture, cluster_driver, listed  # noqa: F401

GROUP = {"created-by": f"projects/{PROJECT_NUMBER}/regions/europe-west1/instanceGroupManagers/pool-0"}


def test_describes_an_instance(cloud):
    instance = cloud.add_instance("worker", hostname="worker.example.com")

    assert list(class_driver(cloud).list_vms()) == [
        VM(
            provider_id="gce:///my-project/europe-west1-b/worker",
            machine_name="worker",
            uid=str(instance.id),
            node_names=(
                "worker",
                "worker.c.my-project.internal",
                "worker.europe-west1-b.c.my-project.internal",
                "worker.example.com",
            ),
            created=datetime(2025, 3, 1, 12, tzinfo=UTC),
            size="n2-standard-4",
        )
    ]


def test_reports_labels_network_and_zone(cloud):
    cloud.add_instance("worker", labels={"team": "a"}, network="other")

    [vm] = class_driver(cloud).list_vms()

    assert (vm.tags, vm.zone) == ({"team": "a"}, ZONE)
    assert vm.network == "projects/my-project/global/networks/other"
    with pytest.raises(TypeError):
        vm.tags["team"] = "b"


def test_reports_the_power_state(cloud):
    expected = {
        "running": PowerState.RUNNING,
        "staging": PowerState.RUNNING,
        "stopping": PowerState.STOPPING,
        "suspending": PowerState.STOPPING,
        "suspended": PowerState.STOPPED,
        "terminated": PowerState.STOPPED,
    }
    for name in expected:
        cloud.add_instance(name, status=name.upper())

    assert {vm.machine_name: vm.state for vm in class_driver(cloud).list_vms()} == expected


def test_says_why_a_vm_is_protected(cloud):
    for role in ("node", "control-plane", "bastion"):
        cloud.add_cluster_api_instance(role, "capi", role=role)
    cloud.add_cluster_api_instance("kept", "capi", labels={KEEP_TAG: ""})
    cloud.add_cluster_api_instance("protected", "capi", deletion_protection=True)

    assert {vm.machine_name: vm.protected and vm.protection for vm in cluster_driver(cloud).list_vms()} == {
        "node": False,
        "control-plane": Protection.NOT_A_WORKER,
        "bastion": Protection.NOT_A_WORKER,
        "kept": Protection.KEEP_TAG,
        "protected": Protection.DELETION_PROTECTION,
    }


def test_labels_that_all_machines_share_do_not_name_a_vm(cloud):
    for name in ("first", "second"):
        cloud.add_cluster_api_instance(name, "capi", labels={"name": "shared", "machinename": "shared"})

    assert listed(cluster_driver(cloud)) == ["first", "second"]


def test_states_its_location(cloud):
    place = {"account": PROJECT, "region": "europe-west1"}

    assert class_driver(cloud).location == Location(**place, cluster="shoot", tags=gardener_tags()[1:])
    assert cluster_driver(cloud).location == Location(
        **place, cluster="capi", tags=("capg-cluster-capi=owned",)
    )


def test_a_class_needs_its_zone_and_both_its_tags(cloud):
    cloud.add_instance("ours")
    cloud.add_instance("other-zone", zone="europe-west1-c")
    cloud.add_instance("other-role", tags=gardener_tags(role="node-2"))
    cloud.add_instance("no-role", tags=gardener_tags()[:2])
    cloud.add_instance("untagged", tags=())

    assert listed(class_driver(cloud)) == ["ours"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": "TERMINATED"}, (False, "", False)),
        ({"status": "SUSPENDED"}, (False, "", False)),
        ({"status": "STOPPING"}, (False, "", False)),
        ({"status": "PENDING_STOP", "shutdown_target": "STOPPED"}, (False, "", False)),
        ({"status": "PENDING_STOP", "shutdown_target": "DELETED"}, (False, "", True)),
        ({"labels": {"karpenter-sh-discovery": "shoot"}}, (False, "", False)),
        ({"labels": {"karpenter-sh-nodepool": "spot"}}, (False, "Karpenter node pool spot", False)),
        ({"deletion_protection": True}, (True, "", False)),
        ({"labels": {KEEP_TAG: "false"}}, (True, "", False)),
        ({"tags": (*gardener_tags(), KEEP_TAG)}, (True, "", False)),
        ({"metadata": GROUP}, (False, "managed instance group pool-0", False)),
        ({"metadata": {"created-by": "a script"}}, (False, "", False)),
        ({"tags": (*gardener_tags(), "kubernetes-io-cluster-b")}, (False, "cluster b", False)),
        ({"labels": cluster_api_labels("b")}, (False, "Cluster API cluster b", False)),
    ],
)
def test_reports_protection_owner_and_state(cloud, fields, expected):
    cloud.add_instance("worker", **fields)

    [vm] = class_driver(cloud).list_vms()

    assert (vm.protected, vm.owner, vm.deleting) == expected


@pytest.mark.parametrize("honour_filters", [True, False])
def test_a_cluster_api_cluster_spans_its_region_and_only_nodes_are_collectable(cloud, honour_filters):
    cloud.honour_filters = honour_filters
    cloud.add_cluster_api_instance("node-b", "capi")
    cloud.add_cluster_api_instance("node-d", "capi", zone="europe-west1-d")
    cloud.add_cluster_api_instance("control", "capi", role="control-plane")
    cloud.add_cluster_api_instance("pooled", "capi", metadata=GROUP)
    cloud.add_cluster_api_instance("of-two", "capi", labels=cluster_api_labels("b"))
    cloud.add_instance("no-role", labels={"capg-cluster-capi": "owned"})
    cloud.add_instance("shared", labels={"capg-cluster-capi": "shared", "capg-role": "node"})
    cloud.add_cluster_api_instance("other-cluster", "capi-2")
    cloud.add_cluster_api_instance("other-region", "capi", zone="europe-west10-a")

    assert {vm.provider_id: (vm.protected, vm.owner) for vm in cluster_driver(cloud).list_vms()} == {
        "gce://my-project/europe-west1-b/node-b": (False, ""),
        "gce://my-project/europe-west1-d/node-d": (False, ""),
        "gce://my-project/europe-west1-b/control": (True, ""),
        "gce://my-project/europe-west1-b/no-role": (True, ""),
        "gce://my-project/europe-west1-b/pooled": (False, "managed instance group pool-0"),
        "gce://my-project/europe-west1-b/of-two": (False, "Cluster API cluster b"),
    }


@pytest.mark.parametrize("honour_field_masks", [True, False])
def test_the_lean_listing_agrees_with_the_stock_sdk(cloud, honour_field_masks):
    cloud.honour_field_masks = honour_field_masks
    for number, status in enumerate(list(compute_v1.Instance.Status)[1:]):
        cloud.add_instance(f"status-{number}", status=status.name)
    cloud.add_instance("protected", deletion_protection=True, hostname="p.example.com")
    cloud.add_instance("kept", labels={KEEP_TAG: "", "é": "ü"}, machine_type="custom-2-4096")
    cloud.add_instance("pooled", metadata={**GROUP, "script": 'echo "\\\u2603\n'}, disks={"data": False})
    credentials = service_account.Credentials.from_service_account_info(cloud.accounts.service_account())
    selector = GardenerSelector(zone=ZONE, cluster_tag=gardener_tags()[1], role_tag=gardener_tags()[2])

    with compute_v1.InstancesClient(
        credentials=credentials, client_options={"api_endpoint": cloud.url}
    ) as sdk:
        texts = map(compute_v1.Instance.to_json, sdk.list(project=PROJECT, zone=ZONE))
        stock = [
            describe(msgspec.json.decode(text, type=Instance), selector, PROJECT, ZONE) for text in texts
        ]

    assert len(stock) == len(cloud.names())
    lean = list(class_driver(cloud).list_vms())
    assert lean == stock
    for name in ("tags", "network", "state", "protection", "original"):
        assert [getattr(vm, name) for vm in lean] == [getattr(vm, name) for vm in stock]


def test_5000_vms_take_ten_calls(cloud):
    cloud.page_size = 500
    instances = [cloud.add_instance(f"worker-{number}") for number in range(5000)]

    assert listed(class_driver(cloud)) == cloud.names()
    assert len(cloud.requests) == 10
    assert len(instances[0].encoded({})) > 3000
