import json
import threading

import pytest
from google.cloud import compute_v1
from google.oauth2 import service_account

from mcm.driver import KEEP_TAG, LOCK_MARK, Lock, PermissionDeniedError, RefusedError, UnavailableError
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import PROJECT, ZONE, is_call, is_deletion, is_wait
from tests.support.clouds.gce_drivers import add_and_list, cloud_fixture, interrupt, under_control  # noqa: F401

GROUP = {"created-by": "projects/1/zones/z/instanceGroupManagers/g"}


def lock_of(driver):
    [lock] = driver.list_locks(list(driver.list_vms())).values()
    return lock


def writes(cloud):
    return [request for request in cloud.requests if request.method != "GET" and not is_wait(request)]


def test_marks_before_it_locks_and_unlocks_before_it_unmarks(cloud):
    instance, driver, vm = add_and_list(cloud, labels={"team": "a"})

    assert [driver.lock_vm(vm), driver.lock_vm(vm), lock_of(driver)] == [Lock.OURS] * 3
    locked = cloud.current(instance)
    assert (locked.deletion_protection, locked.labels) == (True, {"team": "a", LOCK_MARK: vm.uid})
    assert not next(driver.list_vms()).protected

    driver.unlock_vm(vm)
    driver.unlock_vm(vm)

    assert cloud.current(instance) == instance
    methods = [request.path.rpartition("/")[2] for request in writes(cloud)]
    assert methods == ["setLabels", "setDeletionProtection", "setDeletionProtection", "setLabels"]


def test_listing_locks_makes_no_request(cloud):
    _, driver, vm = add_and_list(cloud)
    cloud.requests.clear()

    assert driver.list_locks([vm]) == {vm.provider_id: Lock.NONE}
    assert cloud.requests == []


@pytest.mark.parametrize("labels", [{}, {LOCK_MARK: "true"}, {LOCK_MARK: "42"}], ids=str)
def test_a_persons_lock_is_never_adopted_or_lifted_even_with_a_copied_mark(cloud, labels):
    _, driver, vm = add_and_list(cloud, deletion_protection=True, labels=labels)

    assert lock_of(driver) == driver.lock_vm(vm) == Lock.FOREIGN
    driver.unlock_vm(vm)
    with pytest.raises(RefusedError, match="deletion protection"):
        driver.delete_vm(vm)

    assert writes(cloud) == []


def test_a_lock_that_a_person_sets_while_the_mark_is_written_stays_theirs(cloud):
    instance, driver, vm = add_and_list(cloud)

    def protect():
        cloud.update_instance(instance, deletion_protection=True)

    assert interrupt(cloud, is_call("setLabels"), driver.lock_vm, vm, protect) == Lock.FOREIGN
    assert lock_of(driver) == Lock.FOREIGN


def test_a_denied_lock_leaves_no_mark_that_could_claim_a_persons_later_lock(cloud):
    instance, driver, vm = add_and_list(cloud)
    cloud.denied.add("compute.instances.setDeletionProtection")
    with pytest.raises(PermissionDeniedError):
        driver.lock_vm(vm)

    cloud.denied.clear()
    cloud.update_instance(instance, deletion_protection=True)
    assert driver.lock_vm(vm) is Lock.FOREIGN
    driver.unlock_vm(vm)
    assert cloud.current(instance).deletion_protection


def test_a_label_that_is_set_meanwhile_survives(cloud):
    instance, driver, vm = add_and_list(cloud)

    def label(key):
        return lambda: cloud.update_instance(instance, labels=cloud.current(instance).labels | {key: ""})

    interrupt(cloud, is_call("setLabels"), driver.lock_vm, vm, label(KEEP_TAG))
    interrupt(cloud, is_call("setLabels"), driver.unlock_vm, *driver.list_vms(), label("team"))

    assert cloud.current(instance).labels == {KEEP_TAG: "", "team": ""}


def test_gives_up_on_labels_that_keep_changing(cloud):
    instance, driver, vm = add_and_list(cloud)
    cloud.fail(wire.error(412, "conditionNotMet", "Changed."), when=is_call("setLabels"), times=None)

    with pytest.raises(RefusedError, match="changed meanwhile"):
        driver.lock_vm(vm)

    assert (cloud.current(instance), len(writes(cloud))) == (instance, 3)


@pytest.mark.parametrize(("repair", "outcome"), [("lock_vm", Lock.OURS), ("unlock_vm", Lock.NONE)])
def test_a_failure_between_the_mark_and_the_lock_can_be_repaired(cloud, repair, outcome):
    _, driver, vm = add_and_list(cloud)
    cloud.drop(when=is_call("setDeletionProtection"))
    with pytest.raises(UnavailableError):
        driver.lock_vm(vm)
    assert lock_of(driver) == Lock.INCOMPLETE

    getattr(driver, repair)(vm)

    assert lock_of(driver) == outcome


@pytest.mark.parametrize("fields", [{"metadata": GROUP}, {"labels": {f"k{n}": "" for n in range(64)}}])
def test_a_group_member_or_a_vm_with_no_room_for_the_mark_cannot_be_locked(cloud, fields):
    _, driver, vm = add_and_list(cloud, **fields)

    assert lock_of(driver) == driver.lock_vm(vm) == Lock.UNSUPPORTED
    assert writes(cloud) == []


@pytest.mark.parametrize(
    "change", [{"id": 7}, {"tags": ()}, {"status": "PENDING_STOP", "shutdown_target": "DELETED"}]
)
def test_does_not_lock_a_vm_that_is_gone_has_left_or_is_being_deleted(cloud, change):
    instance, driver, vm = add_and_list(cloud)
    cloud.update_instance(instance, **change)

    assert driver.lock_vm(vm) == Lock.NONE
    assert writes(cloud) == []


def test_an_unlock_can_be_called_off_and_does_not_need_the_clusters_tags(cloud):
    instance, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)
    cloud.update_instance(instance, tags=())

    with pytest.raises(RefusedError, match="the lease was lost"):
        under_control(driver.unlock_vm, vm, refusal=lambda: "the lease was lost")
    assert cloud.current(instance).deletion_protection

    driver.unlock_vm(vm)
    assert not cloud.current(instance).deletion_protection


def test_an_unlock_succeeds_if_the_vm_is_deleted_before_the_mark_is_removed(cloud):
    instance, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)

    interrupt(cloud, is_call("setLabels"), driver.unlock_vm, vm, lambda: cloud.remove_instance(instance))

    assert cloud.names() == []


def test_our_lock_hinders_neither_our_stop_nor_our_deletion(cloud):
    instance, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)

    driver.stop_vm(vm)
    assert (cloud.current(instance).status, lock_of(driver)) == ("TERMINATED", Lock.OURS)
    driver.delete_vm(vm)

    assert cloud.names() == []


@pytest.mark.parametrize("cause", ["kept", "called off", "denied"])
def test_a_deletion_that_ends_after_lifting_the_lock_sets_it_again(cloud, cause):
    instance, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)
    refusals = []
    meanwhile = {
        "kept": lambda: cloud.update_instance(instance, tags=(*instance.tags, KEEP_TAG)),
        "called off": lambda: refusals.append("a Machine claims it"),
        "denied": lambda: cloud.denied.add("compute.instances.delete"),
    }

    def delete(vm):
        under_control(driver.delete_vm, vm, refusal=lambda: "".join(refusals))

    with pytest.raises((RefusedError, PermissionDeniedError)):
        interrupt(cloud, is_call("setDeletionProtection"), delete, vm, meanwhile[cause])

    assert lock_of(driver) == Lock.OURS
    assert any(map(is_deletion, cloud.requests)) == (cause == "denied")


def test_a_deletion_that_mcm_gives_up_after_lifting_the_lock_sets_it_again(cloud):
    _, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)
    given_up = threading.Event()

    def delete(vm):
        under_control(driver.delete_vm, vm, expired=given_up.is_set)

    with pytest.raises(UnavailableError):
        interrupt(cloud, is_call("setDeletionProtection"), delete, vm, given_up.set)

    assert lock_of(driver) == Lock.OURS


@pytest.mark.parametrize(
    "missing",
    ["instances.get", "instances.setLabels", "instances.setDeletionProtection", "zoneOperations.get"],
)
def test_the_documented_permissions_suffice_and_a_missing_one_is_named(cloud, missing):
    instance, driver, vm = add_and_list(cloud)
    cloud.permissions = {
        f"compute.instances.{verb}" for verb in ("get", "setLabels", "setDeletionProtection")
    }
    cloud.permissions.add("compute.zoneOperations.get")
    cloud.denied = {f"compute.{missing}"}

    with pytest.raises(PermissionDeniedError, match=f"grant the credentials compute.{missing}$"):
        driver.lock_vm(vm)
    cloud.denied.clear()
    assert driver.lock_vm(vm) == Lock.OURS
    driver.unlock_vm(vm)

    assert cloud.current(instance) == instance


def test_every_change_is_the_request_that_the_stock_sdk_sends(cloud):
    instance, driver, vm = add_and_list(cloud)
    target = {"project": PROJECT, "zone": ZONE, "request_id": "00000000-0000-0000-0000-000000000001"}

    def take_writes():
        sent = [
            (each.method, each.path, each.query.get("deletionProtection"), json.loads(each.body or "{}"))
            for each in writes(cloud)
        ]
        cloud.requests.clear()
        return sent

    for call in (driver.lock_vm, driver.stop_vm, driver.start_vm, driver.delete_vm):
        call(vm)
    ours = take_writes()

    cloud.fail(wire.reply({"name": "operation", "status": "DONE"}), times=None)
    credentials = service_account.Credentials.from_service_account_info(cloud.accounts.service_account())
    labels = {"labels": {LOCK_MARK: vm.uid}, "label_fingerprint": wire.label_fingerprint(instance.labels)}
    by_id = target | {"instance": vm.uid}
    with compute_v1.InstancesClient(
        credentials=credentials, client_options={"api_endpoint": cloud.url}
    ) as sdk:
        sdk.set_labels_unary(by_id | {"instances_set_labels_request_resource": labels})
        sdk.set_deletion_protection_unary(target | {"resource": vm.uid, "deletion_protection": True})
        sdk.stop_unary(by_id)
        sdk.start_unary(by_id)
        sdk.set_deletion_protection_unary(target | {"resource": vm.uid, "deletion_protection": False})
        sdk.delete_unary(by_id)

    assert ours == take_writes()
