"""Lists and replies that never end."""

import gzip
import itertools
import json
import time

import pytest

import mcm_gcp
from mcm.driver import MachineClass, UnavailableError, calls
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import is_deletion, is_last_look, is_listing, is_wait
from tests.support.clouds.gce_drivers import class_driver, cloud_fixture, listed, under_control  # noqa: F401
from tests.support.clouds.server import Reply


@pytest.fixture(autouse=True)
def small_replies(monkeypatch):
    monkeypatch.setattr(calls, "MAX_REPLY_BYTES", 2**20)


def soon_after(fault):
    """A deadline that passes shortly after the fault is first met."""
    times = []

    def expired():
        if fault.reached.is_set():
            times.append(time.monotonic())
        return bool(times) and times[-1] - times[0] > 0.05

    return expired


def is_token_exchange(request):
    return request.path == "/v1/token"


def test_empty_pages_with_ever_new_tokens_end_at_the_deadline_and_count_against_the_rate_limit(cloud):
    cloud.add_instance("worker")
    for number in range(50):
        cloud.fail(wire.reply({"kind": "compute#instanceList", "nextPageToken": f"page-{number}"}))
    driver, waits = class_driver(cloud), itertools.count()

    with pytest.raises(UnavailableError, match=r"^cannot list the VMs of [^:]*: the call has outlasted"):
        under_control(
            listed, driver, expired=lambda: len(cloud.requests) >= 5, wait_for_rate_limit=waits.__next__
        )

    assert (len(cloud.requests), next(waits)) == (5, 4)
    cloud.clear_faults()
    assert listed(driver) == ["worker"]


@pytest.mark.parametrize("step", [is_listing, is_last_look, is_deletion, is_wait])
@pytest.mark.parametrize(("fault", "message"), [("trickle", "deadline"), ("endless", "larger than 1 MiB")])
def test_a_reply_that_trickles_or_never_ends_fails_and_a_healed_cloud_is_used_again(
    cloud, step, fault, message
):
    cloud.add_instance("leaked")
    driver = class_driver(cloud)
    queued = getattr(cloud, fault)(when=step, times=None)
    expired = soon_after(queued) if fault == "trickle" else lambda: False

    with pytest.raises(UnavailableError, match=message):
        under_control(lambda: driver.delete_vm(*driver.list_vms()), expired=expired)

    asked_for_a_smaller_page = (step, fault) == (is_listing, "endless")
    assert len(list(filter(step, cloud.requests))) == 1 + asked_for_a_smaller_page
    cloud.clear_faults()
    for vm in driver.list_vms():
        driver.delete_vm(vm)
    assert cloud.names() == []


def test_vms_with_much_metadata_are_listed_in_smaller_pages(cloud):
    cloud.page_size = 500
    for number in range(250):
        cloud.add_instance(f"worker-{number}", metadata={"script": "#" * 6000})

    assert listed(class_driver(cloud)) == cloud.names()
    assert [request.query["maxResults"] for request in cloud.requests] == ["500", "100", "100", "100"]


def test_the_limit_applies_to_error_replies_and_after_decompression(cloud):
    cloud.add_instance("worker")
    cloud.endless(status=503, times=2)
    cloud.fail(Reply(200, gzip.compress(b" " * 2**22), {"Content-Encoding": "gzip"}), times=2)
    empty = gzip.compress(wire.encode({"kind": "compute#instanceList"}))
    cloud.fail(Reply(200, empty, {"Content-Encoding": "gzip"}))
    driver = class_driver(cloud)

    for _ in range(2):
        with pytest.raises(UnavailableError, match="larger than"):
            listed(driver)
    assert listed(driver) == []
    assert listed(driver) == ["worker"]


@pytest.mark.parametrize("step", [is_token_exchange, lambda request: request.method == "GET"])
@pytest.mark.parametrize("controller", ["orphan-vms", "l4-health-checks"])
def test_the_limit_applies_to_token_exchanges_and_health_checks(cloud, controller, step):
    secret = {
        "credentialsConfig": json.dumps(cloud.accounts.external_account("token")).encode(),
        "projectID": cloud.project.encode(),
        "token": cloud.accounts.subject_token.encode(),
    }
    machine_class = MachineClass(name="a", namespace="b", provider="GCP", provider_spec=cloud.provider_spec())

    def read():
        if controller == "orphan-vms":
            return listed(class_driver(cloud, secret))
        return mcm_gcp.mcm_health_check_driver(machine_class, secret, False).read_check("a", regional=False)

    cloud.endless(when=step, times=None)

    with pytest.raises(UnavailableError, match="larger than"):
        read()
    cloud.clear_faults()
    assert not read()
