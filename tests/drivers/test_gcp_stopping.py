from concurrent.futures import ThreadPoolExecutor

import pytest

from mcm.driver import KEEP_TAG, PermissionDeniedError, RefusedError, UnavailableError, UnstoppableError
from tests.support.clouds.gce import is_call, is_wait
from tests.support.clouds.gce_drivers import add_and_list, cloud_fixture, under_control  # noqa: F401


def test_stops_and_starts_only_that_vm_and_repeats_nothing(cloud):
    other = cloud.add_instance("other")
    instance, driver, vm = add_and_list(cloud)

    for call, status in ((driver.stop_vm, "TERMINATED"), (driver.start_vm, "RUNNING")):
        call(vm)
        call(vm)
        assert (cloud.current(instance).status, cloud.current(other)) == (status, other)

    assert cloud.calls["compute.instances.stop"] == cloud.calls["compute.instances.start"] == 1


def test_a_stop_returns_while_the_vm_is_stopping_and_a_start_is_refused_until_it_has_stopped(cloud):
    instance, driver, vm = add_and_list(cloud)
    cloud.operations.hold()

    driver.stop_vm(vm)
    with pytest.raises(RefusedError, match="still stopping"):
        driver.start_vm(vm)
    cloud.operations.release()
    driver.start_vm(vm)

    assert cloud.current(instance).status == "RUNNING"


def test_a_stop_does_not_return_while_the_vm_still_reads_as_running(cloud):
    instance, driver, vm = add_and_list(cloud)
    cloud.operations.queued = True
    cloud.operations.hold()
    second_poll = cloud.hang(when=is_wait, skip=1)

    with ThreadPoolExecutor(1) as pool:
        stopping = pool.submit(driver.stop_vm, vm)
        reached = second_poll.reached.wait(30)
        cloud.operations.release()
        second_poll.release()
        stopping.result()

    assert reached
    assert cloud.current(instance).status == "TERMINATED"


def test_a_failed_stop_or_start_is_reported(cloud):
    _, driver, vm = add_and_list(cloud)
    cloud.operations.fail_next()
    with pytest.raises(UnavailableError, match="cannot stop VM worker: Internal error"):
        driver.stop_vm(vm)
    driver.stop_vm(vm)

    cloud.operations.fail_next(503, "ZONE_RESOURCE_POOL_EXHAUSTED", "The zone has too few resources.")
    with pytest.raises(UnavailableError, match="cannot start VM worker: The zone has too few"):
        driver.start_vm(vm)


def test_a_vm_that_is_only_starting_does_not_count_as_started(cloud):
    instance, driver, vm = add_and_list(cloud, status="STAGING")

    with pytest.raises(RefusedError, match="STAGING and does not run yet"):
        driver.start_vm(vm)
    cloud.update_instance(instance, status="TERMINATED")
    driver.start_vm(vm)

    assert cloud.current(instance).status == "RUNNING"


def test_a_vm_with_a_local_ssd_cannot_be_stopped_but_can_be_deleted(cloud):
    instance, driver, vm = add_and_list(cloud, local_ssds=1)

    with pytest.raises(UnstoppableError, match="Local SSD"):
        driver.stop_vm(vm)
    assert cloud.current(instance) == instance

    driver.delete_vm(vm)
    assert cloud.names() == []


@pytest.mark.parametrize(
    "change", [{"tags": ()}, {"labels": {KEEP_TAG: ""}}, {"deletion_protection": True}, {"name": "adopted"}]
)
def test_a_stop_takes_a_last_look_and_a_start_does_not(cloud, change):
    instance, driver, vm = add_and_list(cloud)
    changed = cloud.update_instance(instance, **change)

    with pytest.raises(RefusedError):
        driver.stop_vm(vm)
    assert not any(map(is_call("stop"), cloud.requests))

    cloud.update_instance(changed, status="TERMINATED")
    driver.start_vm(vm)
    assert cloud.current(instance).status == "RUNNING"


def test_a_stop_can_be_called_off(cloud):
    instance, driver, vm = add_and_list(cloud)

    with pytest.raises(RefusedError, match="paused"):
        under_control(driver.stop_vm, vm, refusal=lambda: "it is paused")

    assert cloud.current(instance) == instance


@pytest.mark.parametrize("status", ["RUNNING", "TERMINATED"])
def test_a_later_vm_of_the_same_name_is_neither_stopped_nor_started(cloud, status):
    instance, driver, vm = add_and_list(cloud, status=status)
    successor = cloud.recreate_instance(instance)

    driver.stop_vm(vm)
    with pytest.raises(RefusedError, match="no longer exists"):
        driver.start_vm(vm)

    assert cloud.instances() == [successor]


def test_a_suspended_vm_counts_as_stopped_and_is_resumed(cloud):
    instance, driver, vm = add_and_list(cloud, status="SUSPENDED")

    driver.stop_vm(vm)
    assert cloud.current(instance) == instance
    driver.start_vm(vm)

    assert cloud.current(instance).status == "RUNNING"


@pytest.mark.parametrize(
    "missing", ["instances.get", "instances.stop", "instances.start", "zoneOperations.get"]
)
def test_the_documented_permissions_suffice_and_a_missing_one_is_named(cloud, missing):
    instance, driver, vm = add_and_list(cloud)
    cloud.permissions = {f"compute.instances.{verb}" for verb in ("get", "stop", "start")}
    cloud.permissions.add("compute.zoneOperations.get")
    cloud.denied = {f"compute.{missing}"}

    def stop_and_start():
        driver.stop_vm(vm)
        driver.start_vm(vm)

    with pytest.raises(PermissionDeniedError, match=f"grant the credentials compute.{missing}$"):
        stop_and_start()
    cloud.denied.clear()
    stop_and_start()

    assert cloud.current(instance).status == "RUNNING"
