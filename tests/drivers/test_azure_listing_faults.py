import json
from contextlib import contextmanager

import pytest

from mcm.driver import (
    ConfigurationError,
    PermissionDeniedError,
    ThrottledError,
    UnavailableError,
)
from mcm.driver.calls import CallControl, current_call
from tests.support.clouds.arm import (
    LOCATION,
    Arm,
)
from tests.support.clouds.arm_api import SUBSCRIPTION, call, error, is_management, throttled
from tests.support.clouds.arm_drivers import arm_fixture, gardener, listed  # noqa: F401
from tests.support.clouds.arm_entra import json_reply
from tests.support.clouds.arm_resources import DISKS, NICS, VMS
from tests.support.clouds.server import Reply

VM_LIST = call("GET", "/virtualMachines")


@pytest.mark.parametrize("resource_type", [VMS, NICS, DISKS])
def test_a_reply_that_is_not_a_whole_page_fails_the_listing(arm, resource_type):
    arm.add_machine("worker")
    driver = gardener(arm)
    replies = [
        Reply(200, "<html>Sign in to the proxy</html>", {"Content-Type": "text/html"}),
        Reply(200, ""),
        Reply(200, b'{"value": [{"name": "\xff"}]}'),
        Reply(200, '{"value": ['),
        Reply(204),
        Reply(404, "<html>Not found</html>"),
        json_reply(200, {}),
        json_reply(200, []),
        json_reply(200, {"value": None}),
        json_reply(200, {"value": [], "error": {"code": "Partial"}}),
        json_reply(200, {"value": [], "@odata.nextLink": "more"}),
        json_reply(200, {"value": [], "nextLink": "not a link"}),
        json_reply(200, {"value": [{"name": "x", "location": LOCATION, "properties": {}}]}),
    ]
    for reply in replies:
        arm.fail(reply, when=call("GET", resource_type))
        with pytest.raises(UnavailableError, match=r"^[^\n]+; [^\n]+$"):
            listed(driver)

    assert list(listed(driver)) == ["worker"]


@pytest.mark.parametrize(
    "change",
    [
        lambda vm: vm.update(tags=["a"]),
        lambda vm: vm.update(managedBy={"id": "x"}),
        lambda vm: vm["properties"].update(vmId=""),
        lambda vm: vm["properties"].update(virtualMachineScaleSet="x"),
        lambda vm: vm["properties"].update(timeCreated="2025-01-01T00:00:00"),
    ],
)
def test_a_field_of_an_unknown_shape_fails_the_listing(arm, change):
    arm.add_machine("worker")
    with arm.edit(VMS, "worker") as vm:
        change(vm)

    with pytest.raises(UnavailableError, match=r"list the VMs .* cannot be read"):
        listed(gardener(arm))


def test_pages_that_run_in_a_circle_fail_the_listing(arm):
    page = {"value": [], "nextLink": f"{arm.url}/subscriptions/x/virtualMachines"}
    arm.fail(json_reply(200, page), when=VM_LIST, times=None)

    with pytest.raises(UnavailableError, match="circle"):
        listed(gardener(arm))


@contextmanager
def under(**control):
    token = current_call.set(CallControl(**control))
    yield
    current_call.reset(token)


def test_pages_with_ever_new_links_count_against_the_rate_limit_and_end_at_the_deadline(arm):
    arm.add_machine("worker")
    driver, waits = gardener(arm), []
    for number in range(20):
        link = f"{arm.url}/subscriptions/x/virtualMachines?page={number}"
        arm.fail(json_reply(200, {"value": [], "nextLink": link}), when=VM_LIST)

    control = under(wait_for_rate_limit=lambda: waits.append(1), expired=lambda: len(waits) >= 5)
    with control, pytest.raises(UnavailableError, match="deadline"):
        listed(driver)
    assert len([request for request in arm.requests if VM_LIST(request)]) == 5

    arm.clear_faults()
    waits.clear()
    with under(wait_for_rate_limit=lambda: waits.append(1)):
        assert list(listed(driver)) == ["worker"]
    assert len(waits) == 2  # for the NICs and the disks


@pytest.mark.parametrize("when", [VM_LIST, lambda request: request.path.endswith("/token")])
@pytest.mark.parametrize(("fault", "message"), [("trickle", "deadline"), ("endless", "larger than")])
def test_a_reply_that_does_not_end_fails_the_call_and_the_next_one_works(arm, when, fault, message):
    arm.add_machine("worker")
    driver = gardener(arm)
    reached = getattr(arm, fault)(when=when).reached

    control = under(expired=lambda: fault == "trickle" and reached.is_set())
    with control, pytest.raises(UnavailableError, match=message):
        listed(driver)

    assert list(listed(driver)) == ["worker"]


def test_a_trickling_reply_ends_on_a_thread_without_a_deadline_too(arm, monkeypatch):
    arm.add_machine("worker")
    driver = gardener(arm)
    listed(driver)
    monkeypatch.setattr("mcm_azure.transport.REPLY_SECONDS", 0.1)
    arm.trickle(when=VM_LIST)

    with pytest.raises(UnavailableError, match="did not end in time"):
        listed(driver)


def test_sends_nothing_to_another_host(arm):
    with Arm(ca=arm.ca) as other:
        link = f"{other.url}/subscriptions/{SUBSCRIPTION}"
        for reply in (
            json_reply(200, {"value": [], "nextLink": link}),
            json_reply(200, {"value": [], "nextLink": link.replace("https://", f"{arm.url}@")}),
            Reply(307, "", {"Location": link}),
        ):
            arm.fail(reply, when=VM_LIST)
            with pytest.raises(UnavailableError, match=r"host other than|HTTP 307"):
                listed(gardener(arm))
        assert other.requests == []


def test_retries_a_page_after_passing_faults(arm):
    arm.add_machine("worker")
    arm.fail(error(503, "ServiceUnavailable"), when=call("GET", NICS))
    arm.drop(when=call("GET", DISKS))
    arm.fail(Reply(200, json.dumps({"value": []}), {"Content-Length": "999"}), when=VM_LIST)

    assert list(listed(gardener(arm))) == ["worker"]


def test_waits_as_long_as_retry_after_says(arm, monkeypatch):
    arm.add_machine("worker")
    arm.fail(throttled(17), when=VM_LIST)
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)

    assert list(listed(gardener(arm))) == ["worker"]
    assert 17 in waits


def test_gives_up_at_once_if_retry_after_ends_past_the_deadline(arm):
    arm.fail(throttled(3600), when=is_management, times=None)

    with pytest.raises(ThrottledError):
        listed(gardener(arm))
    assert len([request for request in arm.requests if is_management(request)]) == 1


def test_backs_off_and_then_gives_up(arm, monkeypatch):
    arm.fail(error(500, "InternalServerError"), when=VM_LIST, times=None)
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)

    with pytest.raises(UnavailableError, match=r"cannot list the VMs .*InternalServerError"):
        listed(gardener(arm))
    assert len([request for request in arm.requests if VM_LIST(request)]) == 4
    assert waits[-2:] == [0.8, 1.6]


def test_a_missing_permission_is_named(arm):
    arm.actions = {f"{VMS}/read", f"{NICS}/read"}

    with pytest.raises(PermissionDeniedError, match=r"grant Microsoft\.Compute/disks/read on"):
        listed(gardener(arm))


def test_a_missing_group_or_subscription_is_not_an_empty_one(arm):
    with pytest.raises(ConfigurationError, match="ResourceGroupNotFound"):
        listed(gardener(arm, group="mistyped"))
    with pytest.raises(ConfigurationError, match="SubscriptionNotFound"):
        listed(gardener(arm, secret=arm.secret() | {"subscriptionID": b"mistyped"}))
