import json
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from mcm.driver import (
    KEEP_TAG,
    ConfigurationError,
    PermissionDeniedError,
    ThrottledError,
    UnavailableError,
)
from mcm_gcp import transport
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import ZONE, gardener_tags, is_listing
from tests.support.clouds.gce_drivers import class_driver, cloud_fixture, cluster_driver, listed  # noqa: F401
from tests.support.clouds.server import Reply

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
    monkeypatch.setattr(transport, "time", Time)
    return noted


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
    monkeypatch.setattr(transport, "TIMEOUT", 0.05)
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
