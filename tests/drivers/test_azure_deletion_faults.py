import pytest

from mcm.driver import (
    DriverError,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    UnavailableError,
)
from tests.support.clouds.arm import Arm
from tests.support.clouds.arm_api import call, error, is_management, throttled
from tests.support.clouds.arm_drivers import (  # noqa: F401
    RUN_ROLE,
    arm_fixture,
    cluster_api,
    collect,
    gardener,
    listed,
    meanwhile,
)
from tests.support.clouds.arm_entra import json_reply
from tests.support.clouds.server import Reply


@pytest.mark.parametrize("api", ["gardener", "cluster-api"])
def test_a_deletion_cut_off_at_any_call_finishes_later(arm, api):
    if api == "gardener":
        driver = gardener(arm, data_disks=[("etcd", 0)])
        add = lambda: arm.add_machine("m", data_disks=[("etcd", 0)], delete_option="Detach")  # noqa: E731
    else:
        driver = cluster_api(arm)
        add = lambda: arm.add_cluster_api_machine("m", data_disks=["etcd"], public_ip=True)  # noqa: E731

    for calls in range(100):
        add()
        vm = listed(driver)["m"]
        cut = arm.fail(error(403, "AuthorizationFailed"), when=is_management, skip=calls, times=None)
        try:
            driver.delete_vm(vm)
        except DriverError:
            arm.clear_faults()
            collect(driver)
        assert arm.names() == [], f"cut off after {calls} calls"
        if not cut.reached.is_set():
            break
    assert 15 < calls < 99


def test_waits_for_the_operation_and_lists_the_vm_as_deleting_meanwhile(arm):
    arm.add_machine("m")
    arm.operation_seconds = 3600
    driver = gardener(arm)
    poll = lambda request: "/operations/" in request.path  # noqa: E731

    with meanwhile(arm, driver, listed(driver)["m"], poll, skip=1):
        assert listed(driver)["m"].deleting
        arm.operation_seconds = 0

    assert arm.names() == []


def test_an_operation_that_outlasts_the_deadline_is_no_success(arm):
    arm.add_machine("warm-up")
    driver = gardener(arm)
    collect(driver)
    arm.add_machine("m")
    arm.operation_seconds = 3600
    driver.change_seconds = 1.5

    with pytest.raises(UnavailableError, match=r"still at work|did not finish"):
        collect(driver)


def test_a_role_that_cannot_read_operations_waits_on_the_resource_instead(arm):
    arm.actions = RUN_ROLE
    arm.add_machine("m", delete_option="Detach")
    arm.operation_seconds = 3600
    driver = gardener(arm)

    # Two reads come before the deletion, and the next ones find the VM still there.
    with meanwhile(arm, driver, listed(driver)["m"], call("GET", "/m"), skip=4):
        assert arm.calls["Microsoft.Compute/locations/operations/read"] == 1
        assert arm.deleted == []
        arm.operation_seconds = 0

    assert arm.names() == []


def test_a_failed_operation_is_an_error(arm):
    arm.add_machine("m")
    arm.failing_operations["m"] = "InternalExecutionError"
    driver = gardener(arm)

    with pytest.raises(UnavailableError, match="cannot delete VM m: InternalExecutionError"):
        collect(driver)
    collect(driver)

    assert arm.names() == []


@pytest.mark.parametrize(
    ("method", "reply", "raised"),
    [
        ("DELETE", throttled(60), ThrottledError),
        ("DELETE", error(503, "ServiceUnavailable"), UnavailableError),
        ("DELETE", error(403, "RequestDisallowedByPolicy"), RefusedError),
        ("DELETE", Reply(200, "<html>OK</html>"), UnavailableError),
        ("DELETE", Reply(404, "<html>Not found</html>"), UnavailableError),
        ("DELETE", None, UnavailableError),
        ("GET", throttled(60), ThrottledError),
        ("GET", Reply(200, "<html>OK</html>"), UnavailableError),
        ("GET", json_reply(200, {}), UnavailableError),
        ("GET", json_reply(200, {"name": "m", "location": "westeurope", "properties": {}}), UnavailableError),
        ("GET", Reply(404, "<html>Not found</html>"), UnavailableError),
        ("GET", error(401, "InvalidAuthenticationTokenTenant"), PermissionDeniedError),
    ],
)
def test_a_bad_answer_is_neither_retried_nor_taken_for_success(arm, method, reply, raised):
    arm.add_machine("m")
    driver = gardener(arm)
    arm.fail(reply, when=call(method, "/m"))

    with pytest.raises(raised, match=r"^[^\n]+; [^\n]+$"):
        collect(driver)
    assert arm.deleted == []

    collect(driver)
    assert arm.names() == []


def test_polls_no_other_host(arm):
    arm.add_machine("m")
    with Arm(ca=arm.ca) as other:
        arm.fail(Reply(202, "", {"Azure-AsyncOperation": f"{other.url}/operation"}), when=call("DELETE"))

        with pytest.raises(UnavailableError, match="host other than"):
            collect(gardener(arm))
        assert other.requests == []
