"""What the inventory changes, under the role that the manual gives a sweep."""

from dataclasses import replace

import pytest

from mcm.driver import (
    BASIC_KINDS,
    KEEP_TAG,
    LOCK_MARK,
    SWEEP_TAG,
    InUseError,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    UnstoppableError,
)
from tests.support.clouds import gce_wire as wire
from tests.support.clouds.gce import REGION, ZONE, gardener_tags, is_call, is_deletion
from tests.support.clouds.gce_drivers import (  # noqa: F401
    add_and_list,
    by_name,
    cloud_fixture,
    documented_role,
    interrupt,
    inventory_fixture,
)

VM, DISK, NIC, IP, BALANCER = BASIC_KINDS
SHOOT = "shoot--dev--a"


@pytest.fixture(autouse=True)
def least_privilege(cloud):
    cloud.permissions = documented_role("AUDIT") | documented_role("SWEEP")


def remaining(cloud):
    return sorted([*cloud.balancing.resources(), *cloud.resources.documents])


def test_both_steps_of_a_sweep_work_on_a_vm_that_has_our_lock(cloud, inventory):
    _, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)

    running = by_name(inventory, VM)["worker"]
    inventory.set_sweep_tag(running, "stopped")
    for change in (inventory.stop_resource, inventory.start_resource, inventory.stop_resource):
        change(running)
    inventory.delete_resource(by_name(inventory, VM)["worker"], list(by_name(inventory, DISK).values()))

    assert (cloud.names(), remaining(cloud)) == ([], [])


def test_marks_all_that_has_room_for_a_label(cloud, inventory):
    worker = cloud.add_instance("worker")
    cloud.resources.add_disk("regional", region=REGION)
    cloud.resources.add_disk("full", labels={f"label-{number}": "" for number in range(64)})
    cloud.resources.add_address("unused")
    cloud.resources.add_service_load_balancer("web", SHOOT, [worker])
    cloud.resources.add_api_server_load_balancer("capi")

    def list_all():
        return [each for kind in BASIC_KINDS for each in inventory.list_resources(kind, "")]

    for each in list_all():
        if each.taggable:
            inventory.set_sweep_tag(each, "marked")

    assert [each.name for each in list_all() if each.tags.get(SWEEP_TAG) != "marked"] == ["full"]


def test_refuses_a_vm_that_ran_again_since_it_was_listed(cloud, inventory):
    for name in ("restarted", "stopped"):
        cloud.add_instance(name, status="TERMINATED")
    restarted, stopped = by_name(inventory, VM).values()
    inventory.start_resource(restarted)
    inventory.stop_resource(restarted)

    with pytest.raises(RefusedError, match="was started since"):
        inventory.delete_resource(restarted)
    inventory.delete_resource(stopped)

    assert cloud.names() == ["restarted"]


def test_names_what_blocks_a_deletion_even_if_only_the_cloud_knows(cloud, inventory):
    cloud.resources.add_address("taken")

    def use():
        cloud.resources.put(f"regions/{REGION}/forwardingRules/late", IPAddress="198.51.100.1")

    with pytest.raises(InUseError, match="forwardingRules/late"):
        interrupt(cloud, is_deletion, inventory.delete_resource, by_name(inventory, IP)["taken"], use)


def test_a_failed_deletion_sets_our_lock_again(cloud, inventory):
    instance, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)
    cloud.denied.add("compute.instances.delete")

    with pytest.raises(PermissionDeniedError):
        inventory.delete_resource(by_name(inventory, VM)["worker"])

    assert cloud.calls["compute.instances.setDeletionProtection"] == 3
    assert cloud.current(instance).deletion_protection


def test_a_persons_lock_on_a_copy_that_inherited_our_mark_holds(cloud, inventory):
    _, driver, vm = add_and_list(cloud)
    driver.lock_vm(vm)
    copy = cloud.add_instance("copy", labels={LOCK_MARK: vm.uid})
    listed = by_name(inventory, VM)
    copy = cloud.update_instance(copy, deletion_protection=True)

    with pytest.raises(RefusedError, match="deletion protection"):
        inventory.delete_resource(listed["copy"])
    inventory.delete_resource(listed["worker"])

    assert cloud.instances() == [copy]


def test_a_vm_leaves_a_disk_that_was_kept_since_it_was_listed(cloud, inventory):
    cloud.add_instance("worker", disks={"data": True})
    disks = by_name(inventory, DISK)
    cloud.resources.put(disks["data"].id, labels={KEEP_TAG: ""})

    inventory.delete_resource(by_name(inventory, VM)["worker"], list(disks.values()))

    assert (cloud.names(), cloud.resources.names("disks")) == ([], ["data"])


def test_a_vm_takes_a_volume_along_only_if_the_sweep_includes_it(cloud, inventory):
    volumes = [f"pvc-0b6f3f0e-52a1-4c57-9d0a-{number}" for number in range(2)]
    cloud.add_instance("worker", disks=dict.fromkeys(volumes, True))

    inventory.delete_resource(by_name(inventory, VM)["worker"], [by_name(inventory, DISK)[volumes[0]]])

    assert (cloud.names(), cloud.resources.names("disks")) == ([], [volumes[1], "worker"])


def test_a_vm_stays_if_a_disk_cannot_be_spared_or_is_attached_meanwhile(cloud, inventory):
    instance = cloud.add_instance("worker")
    vm = by_name(inventory, VM)["worker"]
    cloud.denied.add("compute.instances.setDiskAutoDelete")
    with pytest.raises(PermissionDeniedError, match="setDiskAutoDelete"):
        inventory.delete_resource(vm)
    cloud.denied.clear()

    def attach():
        cloud.update_instance(instance, disks={"late": True})

    with pytest.raises(RefusedError, match=r"would take .*/late with it"):
        interrupt(cloud, is_call("setDiskAutoDelete"), inventory.delete_resource, vm, attach)
    assert cloud.names() == ["worker"]

    inventory.delete_resource(vm)
    assert cloud.names() == []


@pytest.mark.parametrize(
    "change",
    [{"name": "adopted"}, {"tags": gardener_tags("b")}, {"deletion_protection": True}, {"network": "b"}],
)
def test_refuses_a_vm_that_changed_since_it_was_listed(cloud, inventory, change):
    instance = cloud.add_instance("changed")
    cloud.add_instance("leaked")
    changed, leaked = by_name(inventory, VM).values()
    instance = cloud.update_instance(instance, **change)

    for call in (inventory.stop_resource, inventory.delete_resource):
        with pytest.raises(RefusedError):
            call(changed)
        call(leaked)

    assert cloud.instances() == [instance]


def test_does_not_stop_a_vm_with_a_local_ssd(cloud, inventory):
    cloud.add_instance("worker", local_ssds=1)

    with pytest.raises(UnstoppableError):
        inventory.stop_resource(by_name(inventory, VM)["worker"])


@pytest.mark.parametrize("internal", [False, True])
def test_a_services_load_balancer_goes_with_its_own_pieces_once_its_vms_are_gone(cloud, inventory, internal):
    worker = cloud.add_instance("worker")
    cloud.resources.add_service_load_balancer("web", SHOOT, [worker], internal=internal)
    cloud.resources.add_service_load_balancer("web-2", SHOOT, [worker], internal=internal)
    balancer = by_name(inventory, BALANCER)["web"]
    with pytest.raises(InUseError, match="worker"):
        inventory.delete_resource(balancer)
    cloud.remove_instance(worker)
    before = remaining(cloud)

    inventory.delete_resource(balancer)

    assert set(before) - set(remaining(cloud)) == {
        f"regions/{REGION}/forwardingRules/web",
        f"regions/{REGION}/{'backendServices' if internal else 'targetPools'}/web",
    }


def test_an_api_servers_load_balancer_frees_its_address_but_does_not_delete_it(cloud, inventory):
    cloud.resources.add_api_server_load_balancer("capi")
    [balancer], [address] = by_name(inventory, BALANCER).values(), by_name(inventory, IP).values()
    with pytest.raises(InUseError):
        inventory.delete_resource(address)

    inventory.delete_resource(balancer)
    assert cloud.resources.names("addresses") == ["capi-apiserver"]
    inventory.delete_resource(address)

    assert remaining(cloud) == [
        "global/firewalls/allow-capi-cluster",
        f"zones/{ZONE}/instanceGroups/capi-apiserver-{ZONE}",
    ]


def test_pieces_that_another_rule_uses_stay(cloud, inventory):
    resources = cloud.resources
    resources.add_service_load_balancer("web", SHOOT)
    resources.put(
        f"regions/{REGION}/forwardingRules/b", target=resources.link(f"regions/{REGION}/targetPools/web")
    )
    before = remaining(cloud)

    inventory.delete_resource(by_name(inventory, BALANCER)["web"])

    assert set(before) - set(remaining(cloud)) == {f"regions/{REGION}/forwardingRules/web"}


def test_a_repeated_call_deletes_the_pieces_that_a_throttled_one_left(cloud, inventory):
    cloud.resources.add_service_load_balancer("web", SHOOT)
    balancer = by_name(inventory, BALANCER)["web"]
    cloud.fail(wire.throttled(), when=is_deletion, skip=1)

    with pytest.raises(ThrottledError, match="targetPools entry web"):
        inventory.delete_resource(balancer)
    inventory.delete_resource(balancer)

    assert remaining(cloud) == ["global/firewalls/k8s-fw-web", f"global/httpHealthChecks/k8s-{SHOOT}-node"]


@pytest.mark.parametrize("change", ["firewall", "keep", "re-created"])
def test_leaves_a_load_balancer_that_changed_and_all_its_pieces(cloud, inventory, change):
    rule = cloud.resources.add_service_load_balancer("web", SHOOT)
    cloud.resources.add_service_load_balancer("leaked", SHOOT)
    listed = by_name(inventory, BALANCER)
    inventory.delete_resource(listed["leaked"])
    before = remaining(cloud)

    if change == "re-created":
        cloud.resources.put(rule, id="7")
        inventory.delete_resource(listed["web"])
    else:
        if change == "firewall":
            cloud.balancing.put("global/firewalls/k8s-fw-web", targetTags=["shoot--dev--b"])
        else:
            cloud.resources.put(rule, labels={KEEP_TAG: ""})
        with pytest.raises(RefusedError):
            inventory.delete_resource(listed["web"])

    assert (remaining(cloud), cloud.resources.names("forwardingRules")) == (before, ["web"])


def test_deletes_a_regional_disk_and_address_but_no_disk_re_created_after_the_last_look(cloud, inventory):
    cloud.resources.add_disk("regional", region=REGION)
    cloud.resources.add_address("unused")
    again = cloud.resources.add_disk("again")
    disks = by_name(inventory, DISK)

    inventory.delete_resource(disks["regional"])
    inventory.delete_resource(by_name(inventory, IP)["unused"])
    interrupt(
        cloud,
        is_deletion,
        inventory.delete_resource,
        disks["again"],
        lambda: cloud.resources.put(again, id="7"),
    )

    assert remaining(cloud) == [f"zones/{ZONE}/disks/again"]


@pytest.mark.parametrize(
    "change",
    [
        {"uid": "data"},
        {"kind": IP},
        {"kind": NIC},
        {"id": f"projects/other/zones/{ZONE}/disks/data"},
        {"id": f"projects/my-project/zones/{ZONE}/disks/../instances/data"},
    ],
)
def test_refuses_without_a_call_what_it_cannot_have_listed(cloud, inventory, change):
    cloud.resources.add_disk("data")
    disk = by_name(inventory, DISK)["data"]
    cloud.requests.clear()

    with pytest.raises(RefusedError):
        inventory.delete_resource(replace(disk, **change))

    assert cloud.requests == []
