from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mcm.driver import (
    KEEP_TAG,
    ConfigurationError,
    PermissionDeniedError,
    PowerState,
    RefusedError,
    ThrottledError,
    UnavailableError,
)
from mcm_gcp import transport
from mcm_gcp.compute import operations
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import (
    ZONE,
    cluster_api_labels,
    gardener_tags,
    is_call,
    is_deletion,
    is_last_look,
    is_wait,
)
from tests.support.clouds.gce_drivers import (  # noqa: F401
    class_driver,
    cloud_fixture,
    cluster_driver,
    documented_role,
    interrupt,
)
from tests.support.clouds.server import Reply

VOLUME = "pvc-0b6f3f0e-52a1-4c57-9d0a-3f1e2d4c5b6a"


@pytest.fixture
def leak(cloud):
    return cloud.add_instance("leaked")


@pytest.fixture
def driver(cloud):
    return class_driver(cloud)


@pytest.fixture
def vm(driver, leak):
    [vm] = driver.list_vms()
    return vm


def test_deletes_by_numeric_id_with_a_request_id(cloud, driver, leak, vm):
    driver.delete_vm(vm)

    [request] = filter(is_deletion, cloud.requests)
    assert request.path.endswith(f"/instances/{leak.id}")
    assert request.query["requestId"]
    assert cloud.deleted == [leak]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        (VOLUME, {}),
        (VOLUME.replace("pvc-", "pv--"), {}),
        ("restored", {"description": '{"kubernetes.io/created-for/pv/name":"data"}'}),
        ("data", {"labels": {KEEP_TAG: ""}}),
        ("leaked", {"labels": {KEEP_TAG: ""}}),
        ("data", {"labels": {"capg-cluster-web": "shared"}}),
        ("data", {"creationTimestamp": "2025-03-01T11:59:00Z"}),
        ("data", {"creationTimestamp": "2025-03-02T12:00:00Z"}),
    ],
    ids=["pvc", "pv", "described", "kept", "a kept boot disk", "shared", "made before it", "made after it"],
)
def test_a_kept_disk_or_a_volume_outlives_its_vm(cloud, driver, name, fields):
    cloud.permissions = documented_role("SCAN") | documented_role("RUN")
    cloud.resources.add_disk(name, **fields)
    cloud.add_instance("leaked", disks={name: True, "scratch": True})

    driver.delete_vm(*driver.list_vms())

    assert (cloud.names(), cloud.resources.names("disks")) == ([], [name])


def test_a_boot_disk_goes_with_its_vm_whenever_it_was_made(cloud, driver):
    cloud.resources.add_disk("leaked", creationTimestamp="2025-02-01T12:00:00Z")
    cloud.add_instance("leaked")

    driver.delete_vm(*driver.list_vms())

    assert (cloud.names(), cloud.resources.names("disks")) == ([], [])


def test_a_disk_that_is_kept_while_the_lock_is_lifted_outlives_its_vm(cloud, driver, vm):
    driver.lock_vm(vm)

    def keep():
        cloud.resources.put(f"zones/{ZONE}/disks/leaked", labels={KEEP_TAG: ""})

    interrupt(cloud, is_call("setDeletionProtection"), driver.delete_vm, vm, keep)

    assert (cloud.names(), cloud.resources.names("disks")) == ([], ["leaked"])


@pytest.mark.parametrize("denied", ["compute.disks.get", "compute.instances.setDiskAutoDelete"])
def test_a_vm_stays_while_its_volume_cannot_be_read_or_saved(cloud, driver, denied):
    cloud.add_instance("leaked", disks={VOLUME: True})
    cloud.denied.add(denied)

    with pytest.raises(PermissionDeniedError, match=denied):
        driver.delete_vm(*driver.list_vms())
    cloud.denied.clear()
    driver.delete_vm(*driver.list_vms())

    assert (cloud.names(), cloud.resources.names("disks")) == ([], [VOLUME])


def test_returns_only_when_the_operation_is_done(cloud, driver, vm):
    cloud.operations.hold()
    cloud.operations.wait_seconds = 0
    third_wait = cloud.hang(when=is_wait, skip=2)

    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(driver.delete_vm, vm)
        assert third_wait.reached.wait(60)
        meanwhile = deleting.done(), [vm.state for vm in driver.list_vms()]
        cloud.operations.release()
        third_wait.release()
        deleting.result()

    assert meanwhile == (False, [PowerState.STOPPING])
    assert cloud.names() == []


def test_an_operation_that_never_ends_is_a_failure(cloud, driver, vm, monkeypatch):
    monkeypatch.setattr(operations, "DEADLINE", 0.3)
    cloud.operations.hold()
    cloud.operations.wait_seconds = 0

    with pytest.raises(UnavailableError, match=r"is not done after|timed out"):
        driver.delete_vm(vm)


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [
        (503, "INTERNAL_ERROR", UnavailableError),
        (403, "RATE_LIMIT_EXCEEDED", ThrottledError),
        (403, "RESOURCE_OPERATION_RATE_EXCEEDED", ThrottledError),
        (400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", RefusedError),
        (400, "RESOURCE_NOT_READY", RefusedError),
        (403, "PERMISSIONS_ERROR", PermissionDeniedError),
    ],
)
def test_a_failed_operation_fails_and_a_later_call_succeeds(cloud, driver, vm, status, code, error):
    cloud.operations.fail_next(status, code, "It went\nwrong.")

    with pytest.raises(error, match=rf"^cannot delete VM leaked: It went wrong. \({code}\); "):
        driver.delete_vm(vm)
    assert cloud.names() == ["leaked"]

    driver.delete_vm(vm)
    assert cloud.names() == []


def test_an_operation_that_finds_the_vm_gone_succeeds(cloud, driver, vm):
    gone = "The resource 'projects/my-project/zones/europe-west1-b/instances/leaked' was not found"
    cloud.operations.fail_next(404, "RESOURCE_NOT_FOUND", gone)

    driver.delete_vm(vm)

    assert any(map(is_wait, cloud.requests))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tags": ()}, "no longer has the cluster's tags"),
        ({"tags": gardener_tags("other")}, "no longer has the cluster's tags"),
        ({"tags": gardener_tags(role="bastion")}, "no longer has the cluster's tags"),
        ({"labels": {KEEP_TAG: ""}}, "keep tag"),
        ({"tags": (*gardener_tags(), KEEP_TAG)}, "keep tag"),
        ({"deletion_protection": True}, "deletion protection"),
        ({"metadata": {"created-by": "projects/1/zones/z/instanceGroupManagers/g"}}, "instance group g"),
        ({"name": "adopted"}, "renamed"),
    ],
)
def test_refuses_a_vm_that_changed_since_it_was_listed(cloud, driver, leak, change, cause):
    cloud.add_instance("unchanged", disks={f"pv--{VOLUME}": False, "scratch": True})
    changed, unchanged = driver.list_vms()
    cloud.update_instance(leak, **change)

    with pytest.raises(RefusedError, match=cause):
        driver.delete_vm(changed)
    driver.delete_vm(unchanged)

    assert [instance.name for instance in cloud.deleted] == ["unchanged"]
    assert len(list(filter(is_deletion, cloud.requests))) == 1


@pytest.mark.parametrize("labels", [cluster_api_labels("capi", "control-plane"), cluster_api_labels("other")])
def test_refuses_what_is_no_longer_a_node_of_the_cluster_api_cluster(cloud, labels):
    instance = cloud.add_cluster_api_instance("changed", "capi")
    cloud.add_cluster_api_instance("leaked", "capi", zone="europe-west1-d")
    driver = cluster_driver(cloud)
    changed, leaked = driver.list_vms()
    cloud.update_instance(instance, labels=labels)

    with pytest.raises(RefusedError):
        driver.delete_vm(changed)
    driver.delete_vm(leaked)

    assert cloud.names() == ["changed"]


@pytest.mark.parametrize("moment", [is_last_look, is_deletion])
def test_spares_a_vm_re_created_just_before(cloud, driver, leak, vm, moment):
    held = cloud.hang(when=moment)

    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(driver.delete_vm, vm)
        assert held.reached.wait(60)
        successor = cloud.recreate_instance(leak)
        held.release()
        deleting.result()

    assert cloud.instances() == [successor]
    driver.delete_vm(*driver.list_vms())
    assert cloud.deleted == [successor]


def test_protection_set_after_the_last_look_is_a_refusal(cloud, driver, leak, vm):
    held = cloud.hang(when=is_deletion)

    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(driver.delete_vm, vm)
        assert held.reached.wait(60)
        cloud.update_instance(leak, deletion_protection=True)
        held.release()

    assert isinstance(deleting.exception(), RefusedError)


@pytest.mark.parametrize(
    "change",
    [
        {"uid": ""},
        {"uid": "leaked"},
        {"provider_id": "gce:///other-project/europe-west1-b/leaked"},
        {"provider_id": "gce:///my-project/europe-west1-c/leaked"},
        {"provider_id": "aws:///eu-west-1/i-1"},
    ],
)
def test_refuses_without_a_call_what_it_cannot_have_listed(cloud, driver, vm, change):
    cloud.requests.clear()

    with pytest.raises(RefusedError):
        driver.delete_vm(replace(vm, **change))

    assert cloud.requests == []


@pytest.mark.parametrize("step", [is_last_look, is_deletion, is_wait])
@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(200, "<html>Sign in</html>"), UnavailableError),
        (Reply(200, "{}"), UnavailableError),
        (Reply(404, "<html>Not Found</html>"), UnavailableError),
        (Reply(400, '{"error": "bad"}'), UnavailableError),
        (wire.error(503, "backendError", "Try again."), UnavailableError),
        (None, UnavailableError),
        (wire.throttled(403), ThrottledError),
        (wire.throttled(429, 30), ThrottledError),
    ],
)
def test_a_fault_at_any_step_fails_at_once_and_a_later_call_succeeds(cloud, driver, vm, step, reply, error):
    cloud.fail(reply, when=step)

    with pytest.raises(error, match=r"^cannot .*VM leaked.*: .*; .*\Z"):
        driver.delete_vm(vm)
    assert step(cloud.requests[-1])
    assert len(list(filter(step, cloud.requests))) == 1

    driver.delete_vm(vm)
    assert cloud.names() == []


def test_a_missing_project_does_not_pass_for_a_deleted_vm(cloud, driver, vm):
    cloud.fail(wire.not_found("projects/my-project"))

    with pytest.raises(ConfigurationError):
        driver.delete_vm(vm)


def test_a_missing_operation_does_not_pass_for_a_deleted_vm(cloud, driver, vm):
    cloud.fail(wire.not_found("projects/my-project/zones/europe-west1-b/operations/o"), when=is_wait)

    with pytest.raises(UnavailableError, match="was not found"):
        driver.delete_vm(vm)


@pytest.mark.parametrize("step", [is_last_look, is_deletion])
def test_a_silent_server_times_out(cloud, driver, vm, monkeypatch, step):
    monkeypatch.setattr(transport, "TIMEOUT", 0.3)
    cloud.hang(when=step)

    with pytest.raises(UnavailableError, match="timed out"):
        driver.delete_vm(vm)


def test_the_documented_permissions_suffice_and_a_missing_one_is_named(cloud, driver):
    needed = {
        "compute.instances.get",
        "compute.disks.get",
        "compute.instances.delete",
        "compute.zoneOperations.get",
    }
    for number in range(5):
        cloud.add_instance(f"leaked-{number}")
    last, *others = driver.list_vms()

    for permission, vm in zip(needed, others, strict=True):
        cloud.permissions = needed - {permission}
        with pytest.raises(PermissionDeniedError, match=f"grant the credentials {permission}$"):
            driver.delete_vm(vm)
    cloud.permissions = needed
    driver.delete_vm(last)

    assert last.machine_name not in cloud.names()
