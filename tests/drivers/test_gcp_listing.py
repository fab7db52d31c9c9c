import json
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import msgspec
import pytest
from google.cloud import compute_v1
from google.oauth2 import service_account

from mcm.driver import (
    KEEP_TAG,
    VM,
    ConfigurationError,
    Location,
    PermissionDeniedError,
    PowerState,
    Protection,
    ThrottledError,
    UnavailableError,
)
from mcm_gcp import api
from mcm_gcp.instance import Instance
from mcm_gcp.selection import GardenerSelector, describe
from tests.clouds import gce_wire as wire
from tests.clouds.gce import PROJECT, PROJECT_NUMBER, ZONE, cluster_api_labels, gardener_tags, is_listing
from tests.clouds.gce_drivers import class_driver, cloud_fixture, cluster_driver, listed  # noqa: F401
from tests.clouds.server import Reply

GROUP = {"created-by": f"projects/{PROJECT_NUMBER}/regions/europe-west1/instanceGroupManagers/pool-0"}
ITEM = {
    "id": "7",
    "name": "worker",
    "status": "RUNNING",
    "creationTimestamp": "2025-03-01T05:00:00.000-07:00",
    "tags": {"items": gardener_tags()},
}


def page(**fields):
    return wire.reply({"kind": "compute#instanceList", **fields})


@pytest.fixture
def pauses(monkeypatch):
    """The listing's pauses, noted and not waited out."""

    class Time:
        monotonic = staticmethod(lambda: time.monotonic() + sum(noted))
        sleep = staticmethod(lambda seconds: noted.append(seconds))

    noted = []
    monkeypatch.setattr(api, "time", Time)
    return noted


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


def test_an_empty_page_with_a_token_is_not_the_end(cloud):
    cloud.add_instance("worker")
    cloud.fail(page(nextPageToken="YQ==", warning={"code": "NO_RESULTS_ON_PAGE"}))

    assert listed(class_driver(cloud)) == ["worker"]


def test_yields_a_page_before_asking_for_the_next(cloud):
    for number in range(4):
        cloud.add_instance(f"worker-{number}")
    vms = iter(class_driver(cloud).list_vms())

    next(vms)

    assert len(cloud.requests) == 1
    assert len(list(vms)) == 3


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, "<html>Sign in to the proxy</html>"),
        Reply(200, ""),
        Reply(200, "{}"),
        Reply(200, "[]"),
        Reply(200, b'{"kind":"compute#instanceList","nextPageToken":"\xff"}'),
        Reply(200, page(items=[ITEM]).body[:-2]),
        Reply(200, page().body, {"Content-Length": "999"}),
        Reply(204),
        Reply(302, "", {"Location": "/sign-in"}),
        Reply(403, "<html>Blocked</html>"),
        Reply(404, "<html>Not Found</html>"),
        wire.error(500, "backendError", "Internal error.\nPlease try again."),
        wire.reply({"kind": "compute#diskList"}),
        page(error={"code": 500}),
        page(items=[ITEM], warning={"code": "PARTIAL_SUCCESS", "message": "Some results are missing."}),
        page(warning={"code": "UNREACHABLE"}),
        page(warning={"code": "SOMETHING_NEW"}),
        page(unreachables=[f"zones/{ZONE}"]),
        page(nextPageToken="again"),
        page(items={}),
        page(items=[{**ITEM, "id": ""}]),
        page(items=[{**ITEM, "name": "../disks/a"}]),
        page(items=[{**ITEM, "status": "SOMETHING_NEW"}]),
        page(items=[{**ITEM, "creationTimestamp": "2025-03-01"}]),
        page(items=[{**ITEM, "deletionProtection": "true"}]),
        page(items=[{**ITEM, "labels": [KEEP_TAG]}]),
        page(items=[{"name": "worker"}]),
    ],
    ids=lambda reply: f"{reply.status}-{reply.body[-48:]!r}",
)
def test_a_second_page_that_cannot_be_trusted_fails_the_listing(cloud, pauses, reply):
    for number in range(4):
        cloud.add_instance(f"worker-{number}")
    cloud.fail(reply, skip=1, times=None)

    with pytest.raises(
        UnavailableError, match=r"^cannot list the VMs of my-project/europe-west1-b: .*; .*\Z"
    ):
        listed(class_driver(cloud))


def test_the_item_that_those_pages_spoil_is_sound(cloud):
    cloud.fail(page(items=[ITEM]))

    assert listed(class_driver(cloud)) == ["worker"]


def test_one_unreachable_zone_fails_the_region(cloud, pauses):
    cloud.add_cluster_api_instance("worker", "capi")
    unreachable = wire.error(503, "backendError", "The zone is unavailable.")
    cloud.fail(unreachable, when=lambda request: "europe-west1-d" in request.path, times=None)

    with pytest.raises(UnavailableError, match="europe-west1-d"):
        listed(cluster_driver(cloud))


@pytest.mark.parametrize("zones", [[], ["zones/us-central1-a"], ["zones/europe-west1-b?x"]])
def test_a_region_without_its_own_zones_fails(cloud, zones):
    cloud.fail(wire.reply({"kind": "compute#region", "zones": zones}))

    with pytest.raises(UnavailableError, match="does not name the region's zones"):
        listed(cluster_driver(cloud))


@pytest.mark.parametrize(
    "reply", [wire.throttled(403), wire.throttled(429), wire.throttled(429, "soon"), Reply(503, "busy"), None]
)
def test_backs_off_and_repeats_only_the_failed_page(cloud, pauses, reply):
    for number in range(4):
        cloud.add_instance(f"worker-{number}")
    cloud.fail(reply, skip=1, times=3)

    assert listed(class_driver(cloud)) == cloud.names()
    assert len(cloud.requests) == 5
    assert 0.25 <= pauses[0] <= pauses[1] <= pauses[2] <= 2
    assert pauses[2] >= 1


def test_honours_retry_after_in_seconds_and_as_a_date(cloud, pauses):
    cloud.add_instance("worker")
    cloud.fail(wire.throttled(403, 7))
    cloud.fail(wire.throttled(429, format_datetime(datetime.now(UTC) + timedelta(seconds=45), usegmt=True)))

    assert listed(class_driver(cloud)) == ["worker"]
    assert pauses[0] == 7
    assert 10 < pauses[1] <= 45


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        (wire.throttled(403), 4),
        (Reply(429, "<html>Slow down</html>"), 4),
        (wire.throttled(429, 40), 2),
        (wire.throttled(429, 3600), 1),
        (page(warning={"code": "LIST_OVERHEAD_QUOTA_EXCEED"}), 1),
    ],
)
def test_gives_up_on_lasting_throttling_and_never_calls_early(cloud, pauses, reply, calls):
    cloud.fail(reply, times=None)

    with pytest.raises(ThrottledError, match="quota"):
        listed(class_driver(cloud))
    assert len(cloud.requests) == calls


def test_a_silent_server_times_out(cloud, pauses, monkeypatch):
    monkeypatch.setattr(api, "TIMEOUT", 0.05)
    cloud.hang(times=None, when=is_listing)

    with pytest.raises(UnavailableError, match="timed out"):
        listed(class_driver(cloud))


def test_the_documented_permissions_suffice_and_a_missing_one_is_named(cloud):
    cloud.add_cluster_api_instance("worker", "capi")
    needed = {"compute.regions.get", "compute.instances.list"}
    cloud.permissions = needed
    driver = cluster_driver(cloud)
    assert listed(driver) == ["worker"]

    for permission in needed:
        cloud.permissions = needed - {permission}
        with pytest.raises(PermissionDeniedError, match=f"grant the credentials {permission}$"):
            listed(driver)


def test_a_place_that_does_not_exist_is_not_an_empty_one(cloud):
    elsewhere = json.dumps({**cloud.accounts.service_account(), "project_id": "no-such"}).encode()

    for driver in (
        class_driver(cloud, zone="europe-west1-z"),
        class_driver(cloud, {"serviceAccountJSON": elsewhere}),
        cluster_driver(cloud, region="europe-west99"),
    ):
        with pytest.raises(ConfigurationError, match="check the project and the zone or region"):
            listed(driver)


def test_a_disabled_api_is_a_matter_of_configuration(cloud):
    cloud.fail(wire.error(403, "accessNotConfigured", "Compute Engine API has not been used in project"))

    with pytest.raises(ConfigurationError, match="enable the Compute Engine API"):
        listed(class_driver(cloud))
